"""`next_times`: when a stored schedule will run."""

import pytest

from schedule_core import InputError, Retry


@pytest.mark.parametrize(
    "rule", [{"every": "1h"}, {"cron": "10 * * * *", "time_zone": "Asia/Kolkata", "spread": "20m"}]
)
@pytest.mark.slow_on_postgres
def test_the_next_times_are_when_it_then_runs(db, registries, clock, rule):
    ran = []
    reg = registries(db, executor=lambda rec: ran.append(clock.now), now=clock, autostart=False, lease="1h")
    id = reg.create("work", **rule).id
    for event in ("none", "run_now", "running", "retry", "long retry", "edit"):
        clock.set(reg.get(id).scheduled_at)
        claims = reg.claim() if "retry" in event or event == "running" else reg.sweep()
        clock.advance("13m")
        if event == "edit":
            reg.update(id, every="90m")
        elif event == "run_now":
            reg.run_now(id)
        elif "retry" in event:
            reg.retry(claims[0], Retry(after="7m" if event == "retry" else "150m"))
        foretold = reg.next_times(id, 3)
        if event == "running":
            reg.complete(claims[0])
        ran.clear()
        clock.run(reg, "5h")
        assert foretold == sorted(set(ran))[:3] and len(foretold) == 3, event


def test_only_the_first_time_is_past_and_what_will_not_run_has_none(db, registries, clock):
    reg = registries(db, now=clock)
    hourly, once = reg.create("work", every="1h", key="k", until="2030-01-01T05:00:00Z"), reg.create("once", after=9)
    clock.advance("210m")
    assert [time.hour for time in reg.next_times("k")] == [1, 4, 5]
    assert reg.next_times(once.id) == [once.scheduled_at]
    reg.pause(hourly.id)
    reg.delete(once.id)
    assert reg.next_times("k") == reg.next_times(once.id) == reg.next_times("sch-99") == []
    for count in (-1, 10**6):
        with pytest.raises(InputError, match="count"):
            reg.next_times("k", count)
