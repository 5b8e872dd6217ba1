"""`verify` passes an honest history, and catches an edit that breaks a rule."""

import gc
import os
import tracemalloc

import pytest

from schedule_core import ScheduleError, verify
from tests.rigs.stores import sql

ONCE, EVERY, CRON, DELETED = (f"schedule = {number}" for number in (1, 2, 3, 4))
EDITS = {
    "a claim before its time": (1, f"UPDATE schedule_events SET at = scheduled_at - 1 WHERE kind = 'claim' AND {ONCE}"),
    "a retry inside its delay": (
        1,
        f"UPDATE schedule_events SET at = at - 1 WHERE kind = 'claim' AND token = 2 AND {ONCE}",
    ),
    "a stale completion": (1, f"UPDATE schedule_events SET token = 1 WHERE kind = 'dispatch' AND {ONCE}"),
    "another's completion": (1, f"UPDATE schedule_events SET worker = 'x' WHERE kind = 'dispatch' AND {ONCE}"),
    "two holders": (1, f"DELETE FROM schedule_events WHERE kind = 'retry' AND {ONCE}"),
    "a second completion": (
        1,
        "INSERT INTO schedule_events (schedule, place, kind, at, worker, token, occurrence_at, scheduled_at) "
        "SELECT schedule, place, kind, at, worker, token, occurrence_at, scheduled_at "
        f"FROM schedule_events WHERE kind = 'dispatch' AND {ONCE}",
    ),
    "a lost completion": (1, f"DELETE FROM schedule_events WHERE kind = 'dispatch' AND {ONCE}"),
    "a lost creation": (2, f"DELETE FROM schedule_events WHERE kind = 'create' AND {EVERY}"),
    "a lost log": (2, f"DELETE FROM schedule_events WHERE {EVERY}"),
    "a lost row": (2, "DELETE FROM schedules WHERE id = 2"),
    "an unknown kind": (4, f"UPDATE schedule_events SET kind = 'erase' WHERE kind = 'delete' AND {DELETED}"),
    "damaged details": (2, f"UPDATE schedule_events SET details = '[' WHERE kind = 'create' AND {EVERY}"),
    "an old occurrence": (
        2,
        f"UPDATE schedule_events SET occurrence_at = scheduled_at WHERE kind = 'claim' AND {EVERY}",
    ),
    "an early cron run": (3, f"UPDATE schedule_events SET occurrence_at = at + 1 WHERE kind = 'claim' AND {CRON}"),
    "a drifted grid": (2, "UPDATE schedules SET scheduled_at = scheduled_at + 1, next_at = next_at + 1 WHERE id = 2"),
    "another interval": (2, """UPDATE schedules SET rule = '{"every":1}' WHERE id = 2"""),
    "a damaged rule": (2, "UPDATE schedules SET rule = '{' WHERE id = 2"),
    "a fallen count": (2, "UPDATE schedules SET dispatch_count = 0 WHERE id = 2"),
    "a fallen token": (2, "UPDATE schedules SET token = 0 WHERE id = 2"),
    "a revived schedule": (4, "UPDATE schedules SET status = 'scheduled' WHERE id = 4"),
    "a lease on a finished one": (4, "UPDATE schedules SET claimed_by = 'x', lease_until = 1 WHERE id = 4"),
}


@pytest.fixture
def registry(db, clock, registries):
    registry = registries(
        db, now=clock, executor=lambda r: "retry" if r.id == "sch-1" and r.attempt == 1 else None, autostart=False
    )
    registry.create("once", after=10)
    registry.create("every", every=300)
    registry.create("cron", cron="*/5 * * * *", time_zone="UTC")
    registry.delete(registry.create("deleted", after=10).id)
    for seconds in (1_000, 1):
        clock.advance(seconds)
        registry.sweep()
    assert verify(db) == []
    return registry


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.slow_on_postgres
def test_an_edit_that_breaks_a_rule_is_caught(db, registry, edit):
    number, statement = EDITS[edit]
    sql(db, statement)
    assert [violation.schedule_id for violation in verify(db)] == [f"sch-{number}"]


def test_a_pruned_log_is_checked_from_its_snapshot(db, registry, clock):
    assert registry.prune(0) == 2
    clock.advance(300)
    assert registry.sweep() == 2
    assert verify(db) == []
    sql(db, "UPDATE schedules SET dispatch_count = 1 WHERE id = 2")
    assert [str(violation) for violation in verify(db)] == ["sch-2: the row has dispatch_count 1 where its log gives 2"]


def test_it_makes_no_database(path):
    with pytest.raises(ScheduleError, match="no database file"):
        verify(path)
    assert not os.path.exists(path)


@pytest.mark.slow
def test_its_memory_does_not_grow_with_the_store(path, registries):
    registry, peaks = registries(path), []
    for more in (4_000, 12_000):
        registry.create_many([{"prompt": "a", "after": 60}] * more)
        gc.collect()  # which empties the interpreter's free lists, so that both readings include filling them
        tracemalloc.start()
        assert verify(path) == []
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]
