"""`serve`, queue limits and pauses, `rerun`, `stop`, and runs that are asked to end."""

import asyncio
import threading
import time
from contextlib import suppress

import pytest

from schedule_core import AsyncScheduleRegistry, GiveUp, Stopping, raise_if_stopping
from tests.rigs.stores import eventually
from tests.scenarios.kit import DAY, HOUR, kinds, prompts, refused, t

NEVER = {"poll": HOUR, "lease": DAY}


def test_serve_changes_the_queues_at_once_and_work_that_nobody_serves_costs_nothing(front, worker, host):
    reg = worker(host, queues=[], autostart=True, **NEVER)
    reg.create_many([{"prompt": name, "after": 0, "queue": name} for name in ("chat-1", "chat-2")])
    reg.serve(["chat-2"])
    eventually(lambda: len(reg.list()) == 1)
    assert prompts(host.runs) == ["chat-2"] and kinds(reg, "sch-1") == ["create"]
    assert [list(each.queues) for each in reg.workers()] == [["chat-2"]]


def test_a_limit_holds_across_workers_and_holds_up_no_other_queue(front, worker):
    a, b = (worker(queues=["api", "default"]) for _ in range(2))
    a.set_queue("api", limit=2)
    a.create_many([{"prompt": "call", "after": 0, "queue": "api"}] * 4 + [{"prompt": "other", "after": 0}])
    (first,) = a.claim()
    assert (prompts(b.claim(9)), a.claim(9), a.next_due()) == (["call", "other"], [], None)
    assert a.complete(first) and prompts(b.claim(9)) == ["call"]
    a.set_queue("api", on_demand=True)
    assert a.claim() == []
    a.set_queue("api", limit=None)
    assert prompts(a.claim(9)) == ["call"]


def test_an_expired_lease_gives_up_its_place_and_cannot_get_it_back(worker, clock):
    a, b = worker(), worker()
    a.set_queue("default", limit=1)
    a.create_many([{"prompt": "p", "after": 0}] * 2)
    (stale,) = a.claim(2)
    clock.advance(60)
    assert len(b.claim(2)) == 1 and not a.renew(stale)


def test_moving_a_running_schedule_neither_frees_its_place_nor_takes_one_elsewhere(worker):
    reg = worker(queues=["a", "b"])
    for queue in "ab":
        reg.set_queue(queue, limit=1)
    reg.create_many([{"prompt": queue, "after": 0, "queue": queue} for queue in "aab"])
    reg.update(reg.claim()[0].id, queue="b")
    assert prompts(reg.claim(9)) == ["b"]


def test_a_paused_queue_waits_and_its_work_starts_as_soon_as_it_is_resumed(front, worker, host):
    operator, reg = worker(), worker(host, autostart=True, **NEVER)
    operator.set_queue("default", paused=True)
    rec = operator.create("p", after=0)
    assert (operator.claim(), reg.sweep(), reg.get(rec.id).status) == ([], 0, "overdue")
    operator.set_queue("default", paused=False)
    eventually(lambda: not reg.list())


@pytest.mark.parametrize("settings", [{"limit": 0}, {"limit": "2"}, {"paused": "no"}, {"paused": True, "on_demand": 1}])
def test_a_bad_queue_setting_changes_nothing(reg, settings):
    reg.create("p", after=0)
    with refused("invalid_rule"):
        reg.set_queue("default", **settings)
    assert reg.sweep() == 1


def test_rerun_repeats_a_finished_one_shot_as_a_new_one_and_the_log_links_them(front, reg, host, clock):
    host.answers = [GiveUp("no")]
    old = reg.create("p", after=60, key="k", payload=[1], created_by="ann", max_lateness=5)
    with refused("invalid_rule", "run_now"):
        reg.rerun("k")
    clock.run(reg, DAY)
    new = reg.rerun("k")
    assert (new.id, new.key, new.created_by, new.scheduled_at) == ("sch-2", None, "ann", t(DAY))
    assert reg.sweep() == 1 and (host.runs[1].payload, host.runs[1].occurrence_at) == ([1], t(60))
    assert (reg.events(old.id)[-1].details["rerun_as"], reg.events(new.id)[0].details["rerun_of"]) == (new.id, old.id)
    assert reg.get(old.id).status == "failed"


@pytest.mark.parametrize("rule", [{"every": HOUR}, {"cron": "@hourly", "time_zone": "UTC"}], ids=["every", "cron"])
def test_rerun_takes_only_a_real_and_past_occurrence_of_a_recurring_schedule(reg, host, clock, rule):
    rec = reg.create("p", **rule, spread=1)
    clock.advance(3.5 * HOUR)
    reg.sweep()
    for given, mentioning in ((None, "03:00:00"), (t(4 * HOUR), "not got past"), (t(90), "not an occurrence")):
        with refused("invalid_rule", mentioning):
            reg.rerun(rec.id, occurrence_at=given)
    with refused("schedule_not_found"):
        reg.rerun("sch-9")
    assert reg.rerun(rec.id, occurrence_at="2030-01-01T02:00:00Z").every is None  # one that was skipped
    assert reg.sweep() == 1 and host.occurrences == [t(3 * HOUR), t(2 * HOUR)]


class Patient:
    """A job that checks until it is told to stop."""

    def __init__(self):
        self.started, self.reasons = threading.Event(), []

    def __call__(self, rec):
        self.started.set()
        try:
            with suppress(Exception):  # which must not swallow it
                eventually(raise_if_stopping)
        except Stopping as stopping:
            self.reasons.append(stopping.reason)
            raise


@pytest.mark.parametrize(
    ("reason", "outcome", "status"),
    [
        ("stop", "stopped", "failed"),
        ("timeout", "failed", "failed"),
        ("delete", "stopped", "cancelled"),
        ("lease_lost", "lost", "overdue"),
        ("shutdown", "interrupted", "overdue"),
    ],
)
def test_a_thread_learns_why_it_should_end_and_is_never_done(worker, clock, reason, outcome, status):
    ahead = DAY if reason == "lease_lost" else 0
    job, other = Patient(), worker(now=lambda: clock() + ahead, lease=DAY)
    reg = worker(job, poll=0.02, autostart=True)
    rec = reg.create("p", after=0, max_attempts=1, timeout=0.05 if reason == "timeout" else None)
    assert job.started.wait(20) and (reason == "timeout" or reg.get(rec.id).running)
    if reason in ("stop", "delete"):
        assert getattr(other, reason)(rec.id)
    elif reason == "lease_lost":
        reg.serve([])  # or it could win the job back, between the other's ending of the lease and its claim
        eventually(other.claim)
    elif reason == "shutdown":
        reg.dispose(0.4)
    eventually(lambda: job.reasons and outcome in [run.outcome for run in other.runs()])
    assert (job.reasons, other.get(rec.id).status, other.get(rec.id).dispatch_count) == ([reason], status, 0)


def test_outside_a_run_there_is_nothing_to_stop():
    assert raise_if_stopping() is None


def test_a_stopped_run_that_completes_counts_and_any_other_gives_up_only_its_occurrence(front, reg, clock):
    rec = reg.create("p", every=HOUR)
    assert not reg.stop(rec.id) and reg.list(status="running") == []
    for ending in (reg.complete, reg.retry):
        clock.advance(HOUR)
        (run,) = reg.claim()
        assert reg.list(status="running") == [run] and reg.stop(rec.id) and reg.stop(rec.id) and ending(run)
    assert kinds(reg) == ["create", "claim", "stop", "dispatch", "claim", "stop", "stopped"]
    assert reg.next_due() == t(3 * HOUR)
    with refused("schedule_not_found"):
        reg.stop("nothing")


@pytest.mark.parametrize("shape", ["async", "mixed"])
def test_stop_cancels_a_coroutine_in_another_registry(db, worker, clock, shape):
    async def main():
        started, cleaned_up = asyncio.Event(), asyncio.Event()

        class Host:
            execute_job = print

            async def deliver_reminder(self, rec):
                started.set()
                try:
                    await asyncio.Event().wait()
                except asyncio.CancelledError:
                    await asyncio.sleep(0.1)  # several polls, none of which may cancel it again
                    cleaned_up.set()
                    raise OSError("what a library makes of it") from None

        executor = Host() if shape == "mixed" else Host().deliver_reminder
        async with AsyncScheduleRegistry(db, executor=executor, now=clock, poll=0.02) as reg:
            await reg.create("p", after=0)
            await started.wait()
            assert worker().stop("sch-1")
            await cleaned_up.wait()

    asyncio.run(asyncio.wait_for(main(), 30))
    assert [run.outcome for run in worker().runs()] == ["stopped"]


def test_stop_reaches_a_thread_that_a_cancelled_coroutine_was_waiting_for(path, registries):
    def job(rec):
        started.set()
        eventually(lambda: operator.get(rec.id).status == "failed")
        time.sleep(0.1)  # several polls after the run has been recorded as over
        with pytest.raises(Stopping):
            raise_if_stopping()
        told.set()

    async def main():
        async with AsyncScheduleRegistry(path, executor=lambda rec: asyncio.to_thread(job, rec), poll=0.02) as reg:
            await reg.create("p", after=0)
            await asyncio.to_thread(started.wait, 20)
            assert await reg.stop("sch-1") and await asyncio.to_thread(told.wait, 20)

    started, told, operator = threading.Event(), threading.Event(), registries(path)
    asyncio.run(main())


def test_a_run_whose_lease_has_run_out_is_not_running_and_cannot_be_stopped(reg, clock):
    rec = reg.create("p", after=0)
    reg.claim()
    clock.advance(60)
    assert not reg.get(rec.id).running and not reg.stop(rec.id) and reg.sweep() == 1
