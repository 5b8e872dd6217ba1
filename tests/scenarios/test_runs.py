"""`runs` and `last_outcomes`: what became of each attempt."""

from datetime import timedelta

import pytest

from schedule_core import Done, GiveUp, Snooze
from tests.scenarios.kit import HOUR, prompts, refused, t


def outcomes(runs):
    return [run.outcome for run in runs]


def test_a_run_tells_when_where_and_how_it_went(front, reg, host, clock):
    def work(rec):
        clock.advance(3)
        return Done({"sent": 2}, "all well")

    host.answers = [ValueError("no such user"), work]
    made = reg.create("mail", after=10, key="mail:1")
    for _ in range(2):
        clock.advance(10)
        reg.sweep()
    done, retried = reg.runs("mail:1")
    assert (done.schedule_id, done.key, done.prompt, done.queue) == (made.id, "mail:1", "mail", "default")
    assert (done.outcome, done.attempt, done.result, done.output) == ("done", 2, {"sent": 2}, "all well")
    assert (done.occurrence_at, done.started_at, done.ended_at) == (t(10), t(20), t(23))
    assert (done.duration, done.worker, done.error) == (timedelta(seconds=3), reg.workers()[0].name, None)
    assert (retried.outcome, retried.attempt, retried.error) == ("retry", 1, "ValueError: no such user")
    assert "raise answer" in retried.traceback
    assert reg.runs() == reg.runs(made.id) == [done, retried]
    assert reg.runs("sch-99") == reg.runs("no such key") == []
    assert reg.last_outcomes(["mail:1", "sch-99"]) == {"mail:1": ["done", "retry"], "sch-99": []}
    assert reg.last_outcomes(made.id, limit=1) == {made.id: ["done"]}


def test_each_way_to_end_has_its_outcome(worker, clock):
    reg, other = worker(), worker()
    reg.create("missed", after=0, max_lateness=1)
    reg.create_many({"prompt": prompt, "after": 1} for prompt in ("snoozed", "failed", "stopped", "lost"))
    clock.advance(5)
    snoozed, failed, stopped, _ = reg.claim(4)
    reg.retry(snoozed, Snooze(HOUR))
    reg.retry(failed, GiveUp("never"))
    reg.stop(stopped.id)
    reg.retry(stopped)
    clock.advance(61)
    other.claim()
    clock.advance(2)
    running, *ended = reg.runs()
    assert outcomes(ended) == prompts(ended) == ["lost", "stopped", "failed", "snoozed", "missed"]
    assert (running.outcome, running.attempt, running.ended_at) == ("running", 2, None)
    assert running.duration == timedelta(seconds=2)
    assert "lease" in ended[0].error and "late" in ended[-1].error and ended[-1].started_at is None
    assert outcomes(reg.runs(outcome=[" Failed", "missed"])) == ["failed", "missed"]
    assert reg.runs(outcome="running") == reg.runs(running.schedule_id, outcome="running") == [running]
    assert reg.runs(failed.id, outcome="running") == reg.runs(outcome=[]) == reg.runs(queue="other") == []


def test_a_run_stays_in_the_queue_where_it_ran(worker, host, clock):
    reg = worker(host, queues=["a", "b"])
    reg.create("moves", every=HOUR, key="k", queue="a")
    reg.create("once", after=1, queue="a")
    clock.run(reg, HOUR)
    reg.update("k", queue="b")
    clock.run(reg, HOUR)
    assert [run.queue for run in reg.runs("k")] == ["b", "a"]
    assert sorted(prompts(reg.runs(queue="a"))) == ["moves", "once"]
    assert [run.occurrence_at for run in reg.runs("k", queue="b")] == [t(2 * HOUR)]
    assert reg.metrics().runs == {"a": {"done": 2}, "b": {"done": 1}}


def test_pages_of_runs_join_up(worker, clock):
    reg = worker()
    reg.create_many({"prompt": str(n), "after": 0} for n in range(9))
    for n in range(9):
        (rec,) = reg.claim()
        if n % 3:
            reg.complete(rec) if n % 3 == 1 else reg.retry(rec, GiveUp("no"))
    seen = reg.runs(limit=2)
    while page := reg.runs(limit=2, before=seen[-1]):
        seen += page
    assert prompts(seen) == list("876543210")
    assert reg.runs(before=seen[3].seq) == seen[4:]
    assert reg.runs(limit=0) == []


def test_since_takes_a_time_or_a_duration(reg, clock):
    reg.create("hourly", every=HOUR)
    clock.run(reg, 30 * HOUR)
    for since in (t(28 * HOUR), "2030-01-02T04:00:00Z", "2h", 7200, "7200", timedelta(hours=2)):
        assert [run.ended_at for run in reg.runs(since=since)] == [t(n * HOUR) for n in (30, 29, 28)]
    assert len(reg.runs(since="2d", limit=None)) == 30
    assert len(reg.runs(since="2d", limit=1)) == 1


def test_a_run_in_flight_is_listed_after_its_log_is_pruned(worker, clock):
    reg = worker()
    reg.create("x" * 20_000, after=0)
    reg.claim()
    clock.advance(10)
    reg.prune(0)
    (run,) = reg.runs()
    assert (run.outcome, run.started_at, len(run.prompt)) == ("running", t(0), 16 << 10)


@pytest.mark.parametrize(
    ("given", "mentioning"),
    [
        ({"outcome": "dispatched"}, "one of running, done"),
        ({"since": "yesterday"}, "not a duration"),
        ({"since": "2030-01-01"}, "must look like"),
        ({"since": -5}, "zero or more"),
        ({"before": "sch-1"}, "whole number"),
    ],
)
def test_a_bad_filter_is_refused_by_name(reg, given, mentioning):
    with refused("invalid_rule", mentioning):
        reg.runs(**given)
