"""A key lets every process declare the same schedule at start-up."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Barrier

from tests.scenarios.kit import DAY, HOUR, kinds, refused, t


def test_declaring_it_again_unchanged_moves_nothing(front, reg, clock):
    first = reg.create("p", after=HOUR, key="k", payload={"a": 1, "b": 2})
    clock.advance(60)
    assert reg.create("p", after=timedelta(hours=1), key=" k ", payload={"b": 2, "a": 1}) == first
    assert kinds(reg) == ["create"]


def test_a_weekly_schedule_declared_at_each_daily_restart_runs_on_days_7_and_14(worker, host, clock):
    for _ in range(15):
        reg = worker(host)
        reg.create("report", every=7 * DAY, key="weekly")
        clock.run(reg, DAY)
        reg.dispose()
    assert host.occurrences == [t(7 * DAY), t(14 * DAY)]


def test_a_paused_one_stays_paused_whether_or_not_it_has_changed(reg):
    reg.pause(reg.create("p", every=DAY, key="k").id)
    assert reg.create("p", every=DAY, key="k").status == reg.create("q", every=HOUR, key="k").status == "paused"


def test_an_overdue_one_can_be_declared_again_though_its_time_is_past(reg, clock):
    once, often = {"at": t(60), "key": "once"}, {"every": 600, "until": t(600), "key": "often"}
    ids = [reg.create("p", **rule).id for rule in (once, often)]
    clock.advance(HOUR)
    assert [reg.create("p", **rule).id for rule in (once, often)] == ids
    with refused("not_future"):
        reg.create("p", at=t(61), key="once")
    assert reg.sweep() == 2


def test_a_changed_definition_updates_it_and_only_a_changed_rule_moves_it(front, reg, clock):
    first = reg.create("p", every=HOUR, key="k", payload=1, max_attempts=2)
    clock.advance(60)
    second = reg.create("q", every=HOUR, key="k", payload=True)
    assert (second.id, second.prompt, second.max_attempts, second.scheduled_at) == (first.id, "q", None, t(HOUR))
    assert second.payload is True
    assert reg.create("q", every=DAY, key="k").scheduled_at == t(DAY + 60)
    assert kinds(reg) == ["create", "update", "update"]


def test_a_key_is_free_again_once_its_schedule_has_finished(reg, clock):
    reg.create("p", after=1, key="k")
    clock.run(reg, 1)
    assert reg.get("k") is None
    assert reg.create("p", after=1, key="k").id == "sch-2" and reg.delete("k")
    assert reg.create("p", after=1, key="k").id == "sch-3"


def test_every_call_takes_a_key_for_an_id(front, reg):
    rec = reg.create("p", every=HOUR, key="k")
    assert {call("k").id for call in (reg.get, reg.pause, reg.resume, reg.run_now)} == {rec.id}
    assert reg.update("k", key="renamed").id == rec.id and reg.get("k") is None
    assert kinds(reg, "renamed") == ["create", "pause", "resume", "run_now", "update"]


def test_an_update_cannot_take_another_schedules_key(reg):
    reg.create("p", after=1, key="taken")
    other = reg.create("q", after=1)
    with refused("invalid_rule", "sch-1"):
        reg.update(other.id, key="taken")
    assert reg.get(other.id) == other


def test_a_key_repeated_in_one_batch_is_one_schedule(reg):
    items = [{"prompt": prompt, "after": 1, "key": key} for prompt, key in ("ak", "bj", "ck")]
    assert reg.create_many(items) == ["sch-1", "sch-2", "sch-1"] and reg.get("k").prompt == "c"


def test_five_registries_opening_a_new_store_and_declaring_at_once_make_one_schedule(worker, host, clock):
    together = Barrier(5)

    def start_up(_):
        together.wait(20)
        reg = worker(host)
        together.wait(20)
        return reg, reg.create("p", every=HOUR, key="report").id

    with ThreadPoolExecutor(5) as pool:
        registries, ids = zip(*pool.map(start_up, range(5)), strict=True)
        clock.advance(HOUR)
        assert sum(pool.map(lambda reg: reg.sweep(), registries)) == len(host.runs) == len(set(ids)) == 1
