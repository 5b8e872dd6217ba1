"""`stats`, `prune`, `retention` and `on_event`."""

import logging
from contextlib import closing
from datetime import timedelta

import pytest

from schedule_core import verify
from schedule_core._store import prune
from tests.rigs.stores import connect, eventually
from tests.scenarios.kit import DAY, HOUR, kinds, prompts, t


def test_stats_are_enough_for_a_health_check_from_elsewhere(front, reg, worker, host, clock):
    monitor = worker()
    idle = monitor.stats()
    assert (sum(idle.counts.values()), idle.oldest_overdue, idle.oldest_unclaimed, idle.leases) == (0, None, None, {})
    reg.create("dispatched", after=1)
    reg.create("failed", after=1, max_attempts=1)
    reg.delete(reg.create("cancelled", after=1).id)
    reg.pause(reg.create("paused", after=1).id)
    reg.create("running", after=10)
    reg.create("nobody works here", after=20, queue="other")
    reg.create("scheduled", after=DAY)
    host.answers = ["done", "retry"]
    clock.run(reg, 1)
    clock.advance(29)
    (run,) = reg.claim()
    stats = monitor.stats()
    assert stats.counts == {"overdue": 2, "scheduled": 1, "paused": 1, "dispatched": 1, "cancelled": 1, "failed": 1}
    assert (stats.oldest_overdue, stats.oldest_unclaimed) == (timedelta(seconds=20), timedelta(seconds=10))
    assert stats.leases == {run.claimed_by: 1}


def test_prune_removes_what_is_old_and_finished_and_nothing_else(front, db, reg, clock):
    reg.create("old", after=1)
    reg.delete(reg.create("old and cancelled", after=1).id)
    reg.create("made long ago, just finished", after=9.5 * DAY)
    reg.pause(reg.create("paused", after=1).id)
    reg.create("overdue", after=1, queue="other")
    daily = reg.create("daily", every=DAY)
    clock.run(reg, 10 * DAY)
    unfinished = reg.list()
    assert len(reg.list(status="all")) == 6
    assert [reg.prune(timedelta(days=2)), reg.prune(2 * DAY)] == [2, 0]
    assert reg.list() == unfinished and prompts(reg.list(status="dispatched")) == ["made long ago, just finished"]
    assert reg.get("sch-1") is None and reg.events("sch-1") == []
    assert kinds(reg, daily.id) == ["claim", "dispatch", "claim", "dispatch", "snapshot"]
    assert verify(db) == [] and clock.run(reg, DAY) == 1


def test_a_run_in_flight_survives_a_prune(reg, clock):
    reg.create("p", after=1)
    clock.advance(1)
    (run,) = reg.claim()
    assert reg.prune(0) == 0 and reg.complete(run)


def test_ids_and_log_numbers_are_not_reused_after_a_prune(reg, clock):
    reg.create_many([{"prompt": "p", "after": 1, "max_lateness": 0}] * 600)
    clock.advance(2)
    assert reg.claim(600) == []
    last, progress = reg.events()[-1].seq, []
    assert reg.prune(0, progress=progress.append) == sum(progress) == 600 and reg.events() == []
    assert reg.create("p", after=1).id == "sch-601" and reg.events("sch-601")[0].seq > last


def test_a_prune_does_not_look_again_at_what_had_nothing_to_prune(reg, clock, monkeypatch):
    def looked_at(age, **options):
        reg.prune(age, progress=(counts := []).append, **options)
        return sum(counts)

    monkeypatch.setattr(prune, "_WINDOW", 4)
    ids = reg.create_many([{"prompt": "p", "after": 100 * DAY, "created_by": "ann"}] * 20)
    assert looked_at(DAY) == 0
    clock.advance(DAY)
    assert [looked_at(DAY, created_by="bob"), looked_at(DAY), looked_at(DAY), looked_at(0)] == [0, 20, 0, 0]
    reg.delete(ids[0])
    assert reg.prune(DAY) == 0
    clock.advance(DAY)
    assert reg.prune(DAY) == 1


def test_entries_from_a_false_future_hold_up_no_prune_and_go_in_their_turn(reg, clock, monkeypatch):
    monkeypatch.setattr(prune, "_WINDOW", 2)
    clock.advance(100 * DAY)
    for _ in range(3):
        reg.delete(reg.create("ahead", after=1).id)
    clock.rewind(100 * DAY)
    reg.delete(reg.create("after the correction", after=1).id)
    clock.advance(DAY)
    assert reg.prune(DAY) == 1
    clock.advance(100 * DAY)
    assert reg.prune(DAY) == 3


@pytest.mark.postgres
def test_a_prune_leaves_what_an_application_has_locked_for_the_next_one(server, registries):
    reg = registries(db := server.new_store())
    finished, free, paused = reg.create_many([{"prompt": "p", "after": DAY}] * 3)
    reg.delete(finished), reg.delete(free), reg.pause(paused)
    with closing(connect(db)) as application:
        application.execute("SELECT 1 FROM schedules WHERE id IN (1, 3) FOR KEY SHARE")
        assert reg.prune(0) == 1
        assert (kinds(reg, finished), kinds(reg, paused)) == (["create", "delete"], ["create", "pause"])
        application.rollback()
    assert reg.prune(0) == 1 and kinds(reg) == ["snapshot"] and verify(db) == []


def test_retention_prunes_by_itself_and_only_if_asked_for(worker, host, clock):
    keeper = worker(host)
    keeper.create("old", after=1)
    keeper.create("recent", after=400 * DAY)
    clock.run(keeper, 400 * DAY)
    assert len(keeper.list(status="all")) == 2
    assert worker(host, retention=DAY).sweep() == 0
    assert prompts(keeper.list(status="all")) == ["recent"]
    worker(host, retention=DAY, autostart=True, poll=0.02)
    clock.advance(DAY + HOUR)
    eventually(lambda: not keeper.list(status="all"))


def test_on_event_hears_each_entry_that_its_own_registry_commits(front, worker, host, clock):
    heard = []
    reg, other = worker(host, on_event=heard.append), worker()
    host.answers = ["retry"]
    other.create("not ours", after=DAY)
    reg.create_many([{"prompt": "p", "after": 1, "key": "k"}, {"prompt": "p", "every": HOUR}])
    reg.pause("k"), reg.update("k", prompt="q"), reg.resume("k"), reg.run_now("k")
    clock.run(reg, HOUR)
    reg.delete("sch-3")
    reg.dispose()
    assert heard == other.events()[1:] and heard[-1].at == t(HOUR)


def test_a_hook_sees_what_is_committed_and_may_use_the_registry(worker):
    seen = []
    reg = worker(on_event=lambda event: seen.append(reg.delete(event.schedule_id)))
    reg.create("p", after=1)
    assert seen == [False, True] and kinds(reg) == ["create", "delete"]


def test_a_failing_hook_is_logged_and_harms_nothing(front, worker, host, clock, caplog):
    reg = worker(host, on_event=lambda event: 1 / 0)
    reg.create("p", after=1)
    assert clock.run(reg, 1) == 1
    reg.dispose()
    logged = [(record.name, record.levelno, record.exc_info[0]) for record in caplog.records]
    assert logged == [("schedule_core", logging.ERROR, ZeroDivisionError)] * 3
