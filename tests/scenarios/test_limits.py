"""`max_attempts`, `max_lateness`, and `timeout` for a thread. A coroutine's timeout is in test_asyncio.py."""

from threading import Event

import pytest

from tests.rigs.stores import eventually
from tests.scenarios.kit import DAY, HOUR, kinds, t


def test_a_one_shot_fails_for_good_when_its_attempts_are_used_up(front, reg, host, clock):
    host.answers, host.otherwise = ["retry"], OSError("no route")
    rec = reg.create("p", after=1, max_attempts=3)
    clock.run(reg, DAY)
    rec = reg.get(rec.id)
    assert (rec.status, rec.last_error, rec.claimed_by, len(host.runs)) == ("failed", "OSError: no route", None, 3)
    assert kinds(reg) == ["create", "claim", "retry", "claim", "retry", "claim", "failed"]
    assert reg.list() == [] and not reg.delete(rec.id)


def test_the_last_attempt_may_still_succeed(reg, host, clock):
    host.answers = ["retry"]
    reg.create("p", after=1, max_attempts=2)
    assert clock.run(reg, 9) == 1


def test_a_recurring_schedule_logs_the_failure_and_starts_afresh_at_its_next_occurrence(reg, host, clock):
    host.answers = ["retry"] * 3
    rec = reg.create("p", every=HOUR, max_attempts=2)
    assert clock.run(reg, 2.5 * HOUR) == 1
    tries = [(run.occurrence_at, run.attempt) for run in host.runs]
    assert tries == [(t(HOUR), 1), (t(HOUR), 2), (t(2 * HOUR), 1), (t(2 * HOUR), 2)]
    assert [event.occurrence_at for event in reg.events() if event.kind == "failed"] == [t(HOUR)]
    assert reg.get(rec.id).scheduled_at == t(3 * HOUR)


def test_a_lost_lease_does_not_use_up_the_only_attempt(reg, worker, clock):
    reg.create("p", after=1, max_attempts=1, max_lateness=5)
    clock.advance(1)
    assert worker().claim()
    clock.advance(60)
    assert reg.sweep() == 1


def test_a_one_shot_that_cannot_start_in_time_is_missed_and_failed(front, reg, host, clock):
    late, just = reg.create("late", after=9.999, max_lateness=60), reg.create("just", after=10, max_lateness=60)
    clock.advance(70)
    assert reg.sweep() == 1 and [run.id for run in host.runs] == [just.id]
    assert reg.get(late.id).status == "failed" and "max_lateness" in reg.get(late.id).last_error
    assert kinds(reg, late.id) == ["create", "missed"]


def test_a_missed_occurrence_is_logged_and_the_next_one_runs(reg, host, clock):
    reg.create("p", every=HOUR, max_lateness=60)
    clock.advance(2.5 * HOUR)
    clock.run(reg, HOUR)
    missed = reg.events()[1]
    assert (missed.kind, missed.occurrence_at, missed.details) == ("missed", t(2 * HOUR), {"skipped_from": t(HOUR)})
    assert host.occurrences == [t(3 * HOUR)]


def test_lateness_limits_only_the_first_attempt(reg, host, clock):
    host.answers = ["retry"] * 5
    reg.create("p", after=1, max_lateness=0)
    assert clock.run(reg, HOUR) == 1


def test_missed_work_does_not_hide_what_is_behind_it_from_claim(reg, clock):
    reg.create_many([{"prompt": "late", "after": 1, "max_lateness": 1}] * 3 + [{"prompt": "patient", "after": 2}])
    clock.advance(9)
    assert [rec.prompt for rec in reg.claim()] == ["patient"]


@pytest.mark.parametrize(("answer", "outcome"), [("done", "dispatch"), ("retry", "retry")])
def test_a_thread_that_overruns_keeps_its_slot_and_lease_and_its_outcome_counts(answer, outcome, worker, host, clock):
    release = Event()
    host.answers = [lambda rec: release.wait(20) and answer]
    reg = worker(host, concurrency=1)
    slow, behind = reg.create("slow", after=1, timeout=0.02), reg.create("behind", after=2)
    clock.advance(2)
    reg.start()
    eventually(lambda: host.runs and "timeout" in kinds(reg, slow.id))
    assert reg.get(slow.id).claimed_by and len(host.runs) == 1
    release.set()
    eventually(lambda: reg.get(behind.id).status == "dispatched")
    assert kinds(reg, slow.id) == ["create", "claim", "timeout", outcome]


def test_an_overrun_in_a_sweep_is_logged_too(reg, host, clock):
    host.answers = [lambda rec: eventually(lambda: "timeout" in kinds(reg))]
    reg.create("p", after=1, timeout=0.02)
    assert clock.run(reg, 1) == 1
