"""The driver, on real threads: its timer, leases, batches and shutdown. tests/faults has it in real processes."""

import itertools
import os
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

from schedule_core import verify
from tests.rigs.driving import Host, be_impatient, drained, due, kinds, write_lock
from tests.rigs.stores import crash, eventually, sql

HOUR = 3600


@pytest.fixture
def host():
    yield (executor := Host())
    executor.let_go.set()


@pytest.fixture
def whole_batches(monkeypatch):
    """Claim more than there are slots for, as the driver does after a run of quick work."""
    monkeypatch.setattr("schedule_core._worker.pacing.BatchSizer.ahead_of", lambda *_: 10)


@pytest.fixture(params=["driver", "sweep", "dispose"])
def hold(request, host, clock, registries):
    """Starts a long run, in each of the three situations in which a lease must renew itself."""
    threads = []

    def start(db, **options):
        registry = registries(db, executor=host, now=clock, autostart=False, **options)
        (id,) = due(registry, "hold")
        clock.advance(1)
        threads.append(threading.Thread(target=registry.sweep if request.param == "sweep" else registry.start))
        threads[-1].start()
        host.wait()
        if request.param == "dispose":
            threads.append(threading.Thread(target=registry.dispose, args=(120,)))
            threads[-1].start()
        return id

    yield start
    host.let_go.set()
    for thread in threads:
        thread.join()


def test_runs_that_are_under_way_in_a_crash_can_no_longer_be_missed(db, host, clock, registries):
    registry = registries(db, executor=host, now=clock, autostart=False, lease=HOUR, poll=HOUR)
    ids = due(registry, "hold", "hold", "hold", max_lateness=30)
    clock.advance(1)
    registry.start()
    eventually(lambda: len(host.calls) == 3 and not sql(db, "SELECT id FROM schedules WHERE unconfirmed = 1"))
    successor, taken = registries(db, now=lambda: clock() + 2 * HOUR), []
    # The holder is not really dead, and on PostgreSQL a claim passes over rows while it looks at them.
    eventually(lambda: taken.extend(successor.claim(3)) or len(taken) == 3)
    assert sorted(rec.id for rec in taken) == ids


def test_nor_can_one_that_a_sweep_has_started_beside_other_work(db, host, clock, registries):
    registry = registries(db, executor=host, now=clock, autostart=False, lease=HOUR, poll=HOUR)
    ids = due(registry, "hold", "hold", max_lateness=30)
    clock.advance(1)
    for count in (1, 2):
        threading.Thread(target=registry.sweep).start()
        host.wait(count)
    eventually(lambda: not sql(db, "SELECT id FROM schedules WHERE unconfirmed = 1"))
    assert [rec.id for rec in registries(db, now=lambda: clock() + 2 * HOUR).claim(2)] == ids


# The timer


def test_the_timer_needs_no_poll_and_is_never_early(db, registries):
    starts = {}
    registry = registries(db, executor=lambda rec: starts.update({rec.id: time.time()}), poll=HOUR, lease=HOUR)
    records = [registry.create("x", after=after) for after in (0.2, 0.05, 0.1)]
    drained(registry)
    assert all(starts[rec.id] >= rec.scheduled_at.timestamp() for rec in records)


def test_work_that_fell_due_while_the_machine_slept_starts_at_the_next_poll(db, registries, host, clock):
    registry = registries(db, executor=host, now=clock, poll=0.02, lease=HOUR)
    registry.create("later", after=2 * HOUR)
    registry.create("first", after=1)
    clock.advance(1)
    host.wait()
    clock.advance(4 * HOUR)
    assert host.wait(2).prompt == "later"


def test_a_board_that_boots_in_1970_runs_once_when_its_clock_is_set(db, registries, host, clock):
    clock.set(10)
    registry = registries(db, executor=host, now=clock, poll=0.02)
    rec = registry.create("x", every=300)
    clock.set("2030-01-01T00:01:00Z")
    eventually(lambda: registry.get(rec.id).scheduled_at > clock.now)
    assert [call.occurrence_at for call in host.calls] == [datetime(2030, 1, 1, 0, 0, 10, tzinfo=UTC)]
    assert kinds(registry, rec.id) == ["create", "claim", "dispatch"]


def test_a_one_shot_that_always_fails_is_spaced_out_and_the_driver_stays_idle(path, registries):
    readings, tries = [], []
    registry = registries(
        path, executor=lambda rec: tries.append(time.time()) or "retry", now=lambda: readings.append(0) or time.time()
    )
    due(registry, "x")
    eventually(lambda: len(tries) >= 2)
    assert tries[1] - tries[0] >= 0.999
    assert len(readings) < 100  # every turn reads the clock, so a driver that spun would read it thousands of times


# Leases


def test_a_job_that_takes_ten_leases_runs_once(db, registries, hold, host, clock):
    id = hold(db, lease=0.03, poll=HOUR)
    rival = registries(db, now=clock)
    for _ in range(20):
        clock.advance(0.015)  # too little to count as a step, so it is the timer that renews
        eventually(lambda: rival.get(id).lease_until > clock.now + timedelta(seconds=0.015))
        assert rival.claim() == []
    host.let_go.set()
    drained(rival)
    assert kinds(rival, id) == ["create", "claim", "dispatch"]
    assert verify(db) == []


def test_a_driver_that_sees_the_clock_step_renews_its_own_leases(db, registries, hold, clock):
    id = hold(db, lease=HOUR, poll=0.02)
    reader = registries(db, now=clock)
    eventually(lambda: clock.advance(HOUR) or time.sleep(0.05) or reader.get(id).lease_until > clock.now)
    assert reader.claim() == []


def test_after_a_clock_step_other_holders_get_two_polls_to_renew(db, registries, host, clock):
    holder = registries(db, now=clock)
    id, _ = due(holder, "held", "first")
    clock.advance(1)
    holder.claim()
    registries(db, executor=host, now=clock, poll=0.15)
    eventually(lambda: len(holder.list()) == 1)
    stepped = time.monotonic()
    clock.advance(HOUR)
    assert host.wait(2).id == id
    assert host.times[1] - stepped >= 0.3
    assert verify(db) == []


@pytest.mark.parametrize("patience", [10, 0.02], ids=["one long wait", "many refusals"])
def test_after_a_long_lock_other_holders_get_two_polls_to_renew(path, registries, host, monkeypatch, patience):
    holder = registries(path, lease=0.001)
    due(holder, "held")
    eventually(holder.claim)
    be_impatient(monkeypatch, patience)
    waiting = threading.Event()
    with write_lock(path):
        monkeypatch.setattr("schedule_core._db.sqlite.turns.sleep", lambda pause: waiting.set() or time.sleep(pause))
        registries(path, executor=host, poll=0.15)
        assert waiting.wait(20)
        time.sleep(0.4)
        unlocked = time.monotonic()
    assert host.wait().attempt == 2
    assert host.times[0] - unlocked >= 0.3


def test_a_clock_that_never_stops_stepping_does_not_put_takeovers_off_for_ever(db, registries, host):
    seconds = itertools.count(2_000_000_000)
    holder = registries(db, now=seconds.__next__, lease=20)
    due(holder, "held")
    holder.claim()
    registries(db, executor=host, now=seconds.__next__, poll=0.05, lease=HOUR)
    assert host.wait().attempt == 2


def test_a_registry_does_not_claim_what_it_is_still_running(db, registries, host, clock):
    registry, rival = registries(db, executor=host, now=clock, poll=HOUR, lease=HOUR), registries(db, now=clock)
    registry.run_now(registry.create("hold", after=1).id)
    host.wait()

    def take_over():  # a late wake-up may let the holder notice one step, and renew
        clock.advance(2 * HOUR)
        return rival.claim()

    assert rival.retry(*eventually(take_over))
    clock.advance(HOUR)
    registry.run_now(registry.create("behind it", after=1).id)
    assert host.wait(2).prompt == "behind it"
    assert registry.sweep() == 0
    assert host.prompts == ["hold", "behind it"]


def test_without_fifos_workers_poll_and_wait_for_expiry(path, registries, host, clock, monkeypatch):
    monkeypatch.delattr(os, "mkfifo")
    doomed, producer = registries(path, now=clock), registries(path, now=clock)
    (id,) = due(producer, "orphan")
    clock.advance(1)
    doomed.claim()
    crash(doomed)
    registries(path, executor=host, now=clock, poll=0.02)
    for count in (1, 2):
        producer.run_now(producer.create("polled", after=1).id)
        assert host.wait(count).prompt == "polled"
    clock.advance(60)
    drained(producer)
    assert kinds(producer, id) == ["create", "claim", "expired", "claim", "dispatch"]
    assert not os.path.exists(f"{path}-workers")
    assert verify(path) == []


# Slots and batches


def test_a_slow_job_holds_up_no_other(db, registries, host):
    registry = registries(db, executor=host, concurrency=2, poll=HOUR, lease=HOUR)
    (slow,) = due(registry, "hold")
    host.wait()
    due(registry, *["quick"] * 50)
    eventually(lambda: [rec.id for rec in registry.list()] == [slow])
    assert verify(db) == []


def test_a_worker_with_no_free_slot_leaves_new_work_to_one_that_has(db, registries, host):
    busy = registries(db, executor=host, concurrency=2, poll=0.01)
    due(busy, "hold", "hold")
    host.wait(2)
    (id,) = due(busy, "next")
    time.sleep(0.1)
    registries(db, executor=(other := Host()))
    assert other.wait().id == id
    assert other.calls[0].token == 1


@pytest.mark.usefixtures("whole_batches")
def test_behind_a_slow_job_outcomes_are_stored_and_waiting_claims_handed_back_at_no_cost(db, registries, host):
    registry = registries(db, executor=host, concurrency=1, poll=HOUR, lease=HOUR)
    first, _, last = due(registry, "quick", "hold", "waiting", max_attempts=1)
    eventually(lambda: "hold" in host.prompts and registry.get(first).status == "dispatched")
    eventually(lambda: kinds(registry, last)[-1] == "unstarted")
    (rec,) = registries(db).claim()
    assert (rec.id, rec.attempt) == (last, 1)
    assert verify(db) == []


@pytest.mark.usefixtures("whole_batches")
def test_a_waiting_claim_that_was_deleted_or_changed_is_not_started(db, registries, host, monkeypatch):
    monkeypatch.setattr("schedule_core._worker.core.FLUSH_TIME", HOUR)
    registry = registries(db, executor=host, concurrency=1)
    _, deleted, paused, moved, reworded, _ = due(registry, "hold", "deleted", "paused", "moved", "old", "untouched")
    host.wait()
    assert all(rec.claimed_by for rec in registry.list())
    registry.delete(deleted)
    registry.pause(paused)
    registry.update(moved, after=HOUR)
    registry.update(reworded, prompt="new")
    host.let_go.set()
    eventually(lambda: [(rec.id, rec.claimed_by) for rec in registry.list()] == [(paused, None), (moved, None)])
    assert [(rec.prompt, rec.attempt) for rec in host.calls] == [("hold", 1), ("untouched", 1), ("new", 1)]
    assert verify(db) == []


def test_claims_that_no_thread_can_be_started_for_are_handed_back(path, registries, host, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    registry = registries(path, executor=host, poll=0.02)
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        (id,) = due(registry, "x")
        eventually(lambda: "unstarted" in kinds(registry, id))
    assert host.wait().attempt == 1


@pytest.mark.parametrize("error", [RuntimeError, SystemExit, KeyboardInterrupt, GeneratorExit, MemoryError])
def test_nothing_that_an_executor_or_hook_raises_stops_the_driver(path, registries, error):
    def fail(_):
        raise error("on purpose")

    registry = registries(path, executor=lambda rec: rec.prompt == "good" or fail(rec), on_event=fail, concurrency=1)
    bad, good = due(registries(path), "bad", "good", max_attempts=1)
    drained(registry)
    assert registry.get(bad).last_error == f"{error.__name__}: on purpose"
    assert registry.get(good).status == "dispatched"


def test_executors_on_many_threads_may_edit_anything_and_their_completions_undo_none_of_it(db, registries):
    def execute(rec):
        registry.list()
        registry.create("made", after=HOUR)
        registry.delete(rec.id) if rec.prompt == "delete" else registry.update(rec.id, prompt="moved", after=HOUR)

    registry = registries(db, executor=execute)
    due(registry, *["delete", "update"] * 8)
    eventually(lambda: len(registry.list(status="scheduled")) == 24 and not registry.stats().leases)
    assert sorted(rec.prompt for rec in registry.list()) == ["made"] * 16 + ["moved"] * 8
    assert len(registry.list(status="cancelled")) == 8
    assert verify(db) == []


# Shutting down


@pytest.mark.usefixtures("whole_batches")
def test_dispose_waits_for_running_work_and_hands_back_the_rest(db, registries, host, monkeypatch):
    monkeypatch.setattr("schedule_core._worker.core.FLUSH_TIME", HOUR)
    before = set(threading.enumerate())
    registry, reader = registries(db, executor=host, concurrency=1), registries(db)
    running, waiting = due(registry, "hold", "waiting")
    host.wait()
    (disposing := threading.Thread(target=registry.dispose, args=(120,))).start()
    eventually(lambda: "unstarted" in kinds(reader, waiting))
    assert disposing.is_alive()
    host.let_go.set()
    disposing.join()
    assert (reader.get(running).status, reader.get(waiting).attempt, host.prompts) == ("dispatched", 0, ["hold"])
    eventually(lambda: set(threading.enumerate()) <= before)
    assert verify(db) == []


def test_work_that_outlives_dispose_keeps_its_lease_until_it_expires(db, registries, host, clock):
    registry, rival = registries(db, executor=host, now=clock), registries(db, now=clock)
    registry.run_now(registry.create("hold", after=1).id)
    host.wait()
    registry.dispose(0.05)
    assert rival.claim() == []
    clock.advance(60)
    assert [rec.attempt for rec in rival.claim()] == [1]
    assert kinds(rival, "sch-1")[2:] == ["claim", "interrupted", "interrupted", "claim"]


def test_an_executor_may_dispose_of_its_own_registry_which_ends_run_forever(db, registries):
    registry = registries(db, executor=lambda rec: registry.dispose(HOUR), autostart=False)
    (id,) = due(registry, "x")
    registry.run_forever()
    assert registries(db).get(id).status == "dispatched"
