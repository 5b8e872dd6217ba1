"""Cursors and counters: what follows the log, and what a prune must leave them."""

import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from schedule_core import GiveUp, Retry, Snooze, copy, verify
from schedule_core._model.outcomes import Unstarted
from schedule_core._store import counters, cursors
from tests.rigs.stores import connect, sql
from tests.scenarios.kit import DAY, HOUR, refused, t


def fail(registry, count=1):
    ids = registry.create_many([{"prompt": "x", "after": 0}] * count)
    for rec in registry.claim(count):
        registry.retry(rec, GiveUp("no"))
    return ids


def handle_all(registry, cursor="alerts"):
    handled = []
    while event := registry.next_event(cursor, kind="failed"):
        assert registry.acknowledge(cursor, event)
        handled.append(event.schedule_id)
    return handled


def test_a_cursor_starts_from_now_and_outlives_its_reader(front, worker, monkeypatch):
    monkeypatch.setattr(cursors, "STRIDE", 1)
    first = worker()
    fail(first)
    assert handle_all(first) == []
    ids = fail(first, 3)
    first.dispose()
    assert handle_all(worker(), "another") == []
    assert handle_all(worker()) == ids
    assert handle_all(worker()) == []


def test_the_fifth_failure_and_a_run_in_the_way_of_the_next_each_reach_a_cursor_once(db, worker, clock):
    reg, heard = worker(), []
    reg.next_event("alerts")
    reg.create("x", every=HOUR, catch_up="all", max_attempts=100)
    clock.advance(HOUR)
    for _ in range(7):
        reg.retry(*reg.claim(), Retry('"alarm":', after=0))
    (held,) = reg.claim()
    for _ in range(5):
        clock.advance(HOUR / 2)
        reg.renew(held)
    while event := reg.next_event("alerts", kind=["overlap", "alarm"]):
        heard.append((event.kind, event.details.get("alarm"), event.token, event.at))
        reg.acknowledge("alerts", event)
    assert heard == [("retry", "failing", 5, t(HOUR)), ("overlap", None, 8, t(2 * HOUR))]
    assert verify(db) == []


def test_an_entry_is_one_readers_until_its_lease_ends(worker, clock):
    slow, other = worker(), worker()
    handle_all(slow)
    _, second = fail(slow, 2)
    event = slow.next_event("alerts", kind="failed", lease=30)
    clock.advance(20)
    assert slow.next_event("alerts", kind="failed", lease=30) == event
    clock.advance(29)
    assert other.next_event("alerts", kind="failed") is None
    clock.advance(1)
    assert other.next_event("alerts", kind="failed") == event
    assert other.acknowledge("alerts", event)
    assert other.next_event("alerts", kind="failed").schedule_id == second
    assert not slow.acknowledge("alerts", event)
    assert slow.next_event("alerts", kind="failed") is None


def test_readers_that_race_share_the_entries(worker):
    readers = [worker() for _ in range(3)]
    handle_all(readers[0])
    ids = fail(readers[0], 20)
    with ThreadPoolExecutor() as pool:
        assert sorted(id for handled in pool.map(handle_all, readers) for id in handled) == sorted(ids)


def test_a_prune_waits_for_a_cursor_in_use_but_not_for_ever(worker, clock):
    reg = worker()
    handle_all(reg)
    clock.advance(6 * DAY)
    handle_all(reg)
    ids = fail(reg, 2)
    clock.advance(6 * DAY)
    assert reg.prune(0) == 0
    assert handle_all(reg) == ids
    assert reg.prune(0) == 2
    fail(reg)
    clock.advance(7 * DAY)
    assert reg.prune(0) == 1
    ids = fail(reg)
    assert handle_all(reg) == ids


def test_a_mistyped_kind_is_refused(reg):
    with refused("invalid_rule", "kind must be one of"):
        reg.next_event("alerts", kind="fail")
    with refused("invalid_rule", "from next_event"):
        reg.acknowledge("alerts", 5)


def test_metrics_count_runs_their_lateness_and_their_duration(front, worker, clock):
    reg = worker()
    reg.create("too late", after=0, max_lateness=1)
    reg.create("x", after=1)
    clock.advance(3)
    (rec,) = reg.claim()
    clock.advance(0.5)
    reg.retry(rec, Snooze(HOUR))
    clock.advance(HOUR)
    (rec,) = reg.claim()
    clock.advance(20)
    reg.complete(rec)
    found = reg.metrics()
    assert found.runs == {"default": {"missed": 1, "snoozed": 1, "done": 1}}
    assert (found.lateness.count, found.lateness.sum) == (1, 2), "the wait that it asked for is not lateness"
    assert [found.duration.buckets[bound] for bound in (0.1, 0.5, 10, 30, math.inf)] == [0, 1, 1, 2, 2]
    assert found.duration.sum == 20.5
    assert len(found.hourly) == 24
    assert list(found.hourly.items())[-2:] == [(t(0), {"missed": 1, "snoozed": 1}), (t(HOUR), {"done": 1})]


def test_a_claim_that_was_handed_back_is_no_first_try(worker, clock):
    reg = worker()
    reg.create("x", after=0)
    assert reg._worker.client.report(*reg.claim(), Unstarted())
    clock.advance(7)
    reg.complete(*reg.claim())
    assert (reg.metrics().lateness.count, reg.metrics().lateness.sum) == (1, 7)


def test_no_total_changes_with_a_prune_or_a_copy(db, reg, host, clock, tmp_path, registries, monkeypatch):
    monkeypatch.setattr(cursors, "STRIDE", 4)
    reg.create("hourly", every=HOUR, spread="10m")
    for rounds in (1, 2):
        reg.create("once", after=1)
        host.answers = ["retry"]
        clock.run(reg, 3 * HOUR + 600)
        before = reg.metrics()
        assert before.runs == {"default": {"done": 4 * rounds, "retry": rounds}}
        assert (before.lateness.count, before.lateness.sum) == (4 * rounds, 0)
        assert reg.prune(0) == 1 and reg.runs() == []
        assert reg.metrics() == before
    copy(db, tmp_path / "copy.db")
    assert registries(tmp_path / "copy.db", now=clock).metrics() == before


def test_workers_fold_the_log_and_count_each_run_once(db, worker, host, clock, monkeypatch):
    monkeypatch.setattr(counters, "WORTH_FOLDING", 10)
    monkeypatch.setattr(cursors, "STRIDE", 5)
    workers = [worker(host) for _ in range(3)]
    fail(workers[0], 20)
    clock.advance(2)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda each: each.sweep(), workers))
    assert sql(db, "SELECT total FROM schedule_counters WHERE measure = 'runs'") == [(20,)]
    assert workers[0].metrics().runs == {"default": {"failed": 20}}


@pytest.mark.postgres
def test_an_entry_that_commits_late_is_neither_passed_nor_left_uncounted(server, registries):
    db = server.new_store()
    reg = registries(db)
    assert reg.next_event("all", kind="delete") is None
    reg.create_many([{"prompt": "x", "after": 0}] * 2)
    early, late = reg.claim(2)
    with closing(connect(db)) as application:
        reg.delete(late.id, connection=application)
        reg.delete(early.id)
        assert reg.next_event("all", kind="delete") is None
        assert reg.prune(HOUR) == 0  # which folds what it can
        application.commit()
    assert reg.next_event("all", kind="delete").schedule_id == late.id
    assert reg.metrics().runs == {"default": {"stopped": 2}}
