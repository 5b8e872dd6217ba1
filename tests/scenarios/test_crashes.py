"""Lost leases and shutdowns hold up nothing else. tests/faults has them in real processes."""

import signal
import sys
from datetime import timedelta

import pytest

from tests.scenarios.kit import HOUR, prompts


def test_schedules_that_keep_crashing_together_drift_apart(worker, clock):
    worker().create_many([{"prompt": "p", "after": 0}] * 100)
    assert len(worker(lease=1).claim(100)) == 100
    clock.advance(1)
    assert len(worker(lease=1).claim(100)) == 100, "the first loss brings no delay"
    clock.advance(1)
    (reg := worker()).claim(1)
    delays = [e.details["retry_at"] - e.at for e in reg.events() if e.kind == "release" and e.token == 2]
    assert len(set(delays)) > 90 and max(delays) <= timedelta(seconds=2)


def test_a_worker_holds_one_suspect_and_ordinary_work_passes_the_rest(worker, clock):
    reg = worker()
    reg.create_many([{"prompt": "suspect", "after": 0, "max_attempts": 1}] * 3)
    for _ in range(5):
        assert len(worker(lease=1).claim(9)) == 3
        clock.advance(1)
        reg.set_queue("default", paused=True)
        reg.claim()  # it ends the expired leases, and takes nothing
        reg.set_queue("default", paused=False)
        clock.advance(20)
    reg.create_many([{"prompt": "ordinary", "after": 0}] * 2)
    first, *rest = reg.claim(9)
    assert (first.prompt, prompts(rest), reg.claim()) == ("suspect", ["ordinary"] * 2, [])
    assert prompts(worker().claim(9)) == ["suspect"]
    assert reg.complete(first) and prompts(reg.claim(9)) == ["suspect"]


def test_after_a_crash_a_claim_that_may_not_have_started_can_still_be_missed(worker, clock):
    reg = worker()
    reg.create_many({"prompt": name, "after": 0, "max_lateness": 30} for name in ("first", "waiting", "renewed"))
    assert reg.renew(reg.claim(3)[-1])
    clock.advance(HOUR)
    assert prompts(worker().claim(3)) == ["first", "renewed"]
    assert [run.outcome for run in reg.runs("sch-2")] == ["missed", "lost"]


def test_any_number_of_shutdowns_cost_no_attempt_and_hold_up_nothing(worker, host, clock):
    host.answers = [KeyboardInterrupt()] * 12
    worker().create("long", after=0, max_attempts=1, max_lateness=1)
    for _ in range(12):
        with pytest.raises(KeyboardInterrupt):
            worker(host).sweep()
        clock.advance(HOUR)
    reg = worker()
    reg.create("other", after=0)
    assert [(rec.prompt, rec.attempt) for rec in reg.claim(9)] == [("long", 1), ("other", 1)]
    assert [run.outcome for run in reg.runs("sch-1")] == ["running"] + ["interrupted"] * 12


def test_a_signal_handler_that_exits_during_a_sweep_is_a_shutdown(reg, host):
    host.answers = [lambda rec: signal.raise_signal(signal.SIGTERM)]
    reg.create("p", after=0, max_attempts=1)
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        with pytest.raises(SystemExit):
            reg.sweep()
    finally:
        signal.signal(signal.SIGTERM, before)
    assert reg.sweep() == 1
