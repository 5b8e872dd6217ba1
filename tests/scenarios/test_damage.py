"""One damaged row is kept, with a visible reason, and holds up no other."""

import pytest

from schedule_core import JobSpec
from tests.rigs.stores import sql
from tests.scenarios.kit import HOUR, prompts

CRON = {"cron": "@hourly", "time_zone": "Europe/Berlin"}
# What is done to the row, the rule that it had, and the update that mends it.
DAMAGE = {
    "payload": ("""payload = '{"cut'""", {"after": HOUR}, {"payload": 1}),
    "payload bytes": ("payload = x'ff00fe'", {"after": HOUR}, {"payload": 1}),
    "job": ("job = 'shell'", CRON, {"job": JobSpec("shell", "ls")}),
    "job shape": ("job = '[1]'", {"after": HOUR}, {"job": None}),
    "zone": ("rule = replace(rule, 'Berlin', 'Atlantis')", CRON, {"time_zone": "UTC"}),
    "cron line": ("rule = replace(rule, '@hourly', '61 * * * *')", CRON, {"cron": "@hourly"}),
    "interval": ("""rule = '{"every":0}'""", {"every": HOUR}, {"every": HOUR}),
    "rule": ("rule = 'hourly'", CRON, CRON),
    "limits": ("limits = '[1'", {"after": HOUR}, {"max_attempts": 3}),
}
UNSTORABLE = {"payload", "payload bytes", "job"}  # PostgreSQL itself refuses what is not JSON


@pytest.mark.parametrize(
    ("store", "what"),
    [("sqlite", what) for what in DAMAGE]
    + [pytest.param("postgres", what, marks=pytest.mark.postgres) for what in DAMAGE if what not in UNSTORABLE],
)
def test_a_damaged_row_is_set_aside_with_a_reason_until_it_is_mended(what, db, registries, host, clock):
    change, rule, mend = DAMAGE[what]
    reg = registries(db, executor=host, now=clock, autostart=False)
    _, damaged, _ = (reg.create(prompt, **rule) for prompt in ("before", "damaged", "after"))
    sql(db, f"UPDATE schedules SET {change} WHERE id = 2")
    assert [rec.to_dict()["prompt"] for rec in reg.list()] == ["before", "damaged", "after"]
    assert clock.run(reg, HOUR + 60) == 2 and prompts(host.runs) == ["before", "after"]
    kept = reg.get(damaged.id)
    assert (kept.status, kept.claimed_by, reg.stats().counts["paused"]) == ("paused", None, 1)
    assert kept.last_error and reg.events(damaged.id)[-1].details["error"] == kept.last_error
    reg.update(damaged.id, **mend)
    reg.resume(damaged.id)
    clock.run(reg, HOUR)
    assert prompts(host.runs).count("damaged") == 1


def test_a_damaged_row_can_be_deleted_and_pruned(db, registries, clock):
    reg = registries(db, now=clock)
    rec = reg.create("p", **CRON)
    sql(db, "UPDATE schedules SET rule = 'hourly', limits = '[1'")
    assert "damaged" in reg.get(rec.id).last_error and rec.id in repr(reg.get(rec.id))
    assert reg.delete(rec.id) and reg.prune(0) == 1
