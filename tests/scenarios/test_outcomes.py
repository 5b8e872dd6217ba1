"""`Done`, `Retry`, `Snooze`, `GiveUp` and `backoff`: what a job can say, and what follows."""

import logging
from contextvars import ContextVar
from datetime import timedelta
from itertools import pairwise

import pytest

from schedule_core import Done, GiveUp, Retry, Snooze
from tests.rigs.stores import eventually
from tests.scenarios.kit import DAY, HOUR, kinds, refused, t


def waits(reg, id="sch-1"):
    claims = [event.at for event in reg.events(id) if event.kind == "claim"]
    return [(later - earlier).total_seconds() for earlier, later in pairwise(claims)]


def errors(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno == logging.ERROR]


def test_done_keeps_its_result_and_output_and_no_other_return_value_is_stored(front, reg, host, clock):
    host.answers = [Done({"sent": 3}, "three mails\n"), {"secret": 1}]
    reg.create_many([{"prompt": "p", "after": 0}] * 2)
    assert reg.sweep() == 2
    assert [(run.result, run.output) for run in reg.runs()] == [(None, None), ({"sent": 3}, "three mails\n")]


@pytest.mark.parametrize("result", [object(), float("nan"), {1: 2}, "x" * 2**21], ids=["object", "nan", "key", "huge"])
def test_a_result_that_cannot_be_stored_does_not_undo_the_work(reg, host, result):
    host.answers = [Done(result, "\0\ud800" + "é" * 20_000 + "end")]
    reg.create("p", after=0)
    assert reg.sweep() == 1
    (run,) = reg.runs()
    assert run.outcome == "done" and run.result.startswith("(not stored: result")
    assert run.output.endswith("éend") and 16_000 < len(run.output.encode()) <= 16_384


def test_retry_after_replaces_the_backoff_and_uses_an_attempt(front, reg, host, clock):
    host.otherwise = Retry("429 from the API", after="10m")
    rec = reg.create("p", after=0, backoff=[1], max_attempts=3)
    clock.run(reg, DAY)
    assert waits(reg) == [600, 600] and [run.attempt for run in host.runs] == [1, 2, 3]
    assert (reg.get(rec.id).status, reg.get(rec.id).last_error) == ("failed", "429 from the API")


def test_a_retry_after_that_has_passed_means_at_once(reg, host):
    host.answers = [Retry(after=timedelta(seconds=-3))]
    reg.create("p", after=0)
    assert [reg.sweep(), reg.sweep()] == [0, 1]


def test_a_snooze_uses_no_attempt_and_cannot_be_missed(front, reg, host, clock, caplog):
    host.answers = [Snooze("1h")] * 3
    rec = reg.create("p", after=0, max_attempts=1, max_lateness=1)
    assert clock.run(reg, DAY) == 1
    assert [(run.attempt, run.occurrence_at) for run in host.runs] == [(1, t(0))] * 4 and waits(reg) == [HOUR] * 3
    assert (reg.get(rec.id).last_error, caplog.records) == (None, [])


def test_giving_up_ends_a_one_shot_and_one_occurrence_of_a_recurring_schedule(front, reg, host, clock):
    host.answers = [GiveUp("404"), GiveUp("404")]
    once, hourly = reg.create("p", after=0), reg.create("p", every=HOUR)
    assert clock.run(reg, 2 * HOUR) == 1
    assert (reg.get(once.id).status, reg.get(once.id).last_error) == ("failed", "404")
    assert kinds(reg, hourly.id) == ["create", "claim", "failed", "claim", "dispatch"]


def test_an_outcome_that_is_returned_or_wrapped_in_a_group_still_counts(reg, host):
    host.answers = [lambda rec: Snooze(5), ExceptionGroup("tasks", [GiveUp("no")])]
    host.answers += [ExceptionGroup("tasks", [Snooze(5), OSError()])]
    reg.create_many([{"prompt": "p", "after": 0}] * 3)
    assert reg.sweep() == 0
    assert [run.outcome for run in reg.runs()] == ["retry", "failed", "snoozed"]


def test_a_host_with_its_own_loop_passes_the_same_outcomes(front, reg):
    reg.create_many([{"prompt": "p", "after": 0}] * 4)
    done, retried, snoozed, hopeless = reg.claim(4)
    with refused("invalid_rule", "Done"):
        reg.complete(done, {"n": 1})
    assert reg.complete(done, Done(1)) and reg.retry(retried, Retry("busy", after=30))
    assert reg.retry(snoozed, Snooze(60)) and reg.retry(hopeless, GiveUp("gone"))
    assert [(run.outcome, run.result) for run in reg.runs()][::-1] == [
        *(("done", 1), ("retry", None), ("snoozed", None), ("failed", None))
    ]
    assert reg.next_due() == t(30)


def test_a_delay_that_is_no_duration_is_refused_where_it_is_written():
    for make in (lambda: Snooze("soon"), lambda: Retry(after="Wed, 21 Oct"), lambda: Snooze(None)):
        with refused("invalid_rule", "after"):
            make()


@pytest.mark.parametrize("answer", ["retry", OSError()], ids=["retry", "exception"])
def test_backoff_gives_each_delay_and_the_last_repeats(reg, host, clock, answer):
    host.otherwise = answer
    rec = reg.create("p", after=0, backoff=["10s", 60, timedelta(hours=1)], max_attempts=5)
    clock.run(reg, DAY)
    assert waits(reg) == [10, 60, HOUR, HOUR] and rec.backoff[0] == timedelta(seconds=10)


@pytest.mark.slow_on_postgres
def test_an_exception_backs_off_to_an_hour_less_up_to_a_quarter(reg, host, clock):
    host.otherwise = OSError("down")
    reg.create("p", after=0)
    clock.run(reg, DAY)
    assert 30 < len(host.runs) < 45
    assert all(0.75 <= wait / min(2**n, HOUR) <= 1 for n, wait in enumerate(waits(reg)))
    assert "in __call__" in reg.runs()[0].traceback


def test_what_fails_together_does_not_return_together(reg):
    reg.create_many([{"prompt": "p", "after": 0}] * 100)
    assert all(reg.retry(rec, OSError()) for rec in reg.claim(100))
    assert len({event.details["retry_at"] for event in reg.events() if event.kind == "retry"}) > 70


def test_the_next_occurrence_ends_a_backoff_and_has_fresh_attempts(reg, host, clock):
    host.otherwise = OSError()
    reg.create("p", every=HOUR, backoff=["40m"], max_attempts=3)
    clock.run(reg, 2 * HOUR)
    assert [(run.occurrence_at, run.attempt) for run in host.runs] == [(t(HOUR), 1), (t(HOUR), 2), (t(2 * HOUR), 1)]


@pytest.mark.parametrize("asked", [Snooze(2.5 * HOUR), Retry(after=2.5 * HOUR)], ids=["snooze", "retry"])
def test_a_delay_that_the_run_asks_for_outlasts_the_next_occurrence_and_keeps_its_own(reg, host, clock, asked):
    host.answers = [asked]
    reg.create("p", every=HOUR)
    clock.run(reg, 3.4 * HOUR)
    assert host.occurrences == [t(HOUR)]
    clock.run(reg, 0.2 * HOUR)
    assert host.occurrences == [t(HOUR), t(HOUR), t(3 * HOUR)]


@pytest.mark.slow_on_postgres
def test_giving_up_missing_and_the_fifth_failure_are_logged_as_errors(reg, host, clock, caplog):
    host.otherwise = lambda rec: "retry"
    reg.create("send the invoice", after=0, key="invoice", max_attempts=1)
    reg.create("place a bid", after=0, max_lateness=0)
    reg.create("poll\x1b[2J the feed", after=0)
    clock.advance(1)
    clock.run(reg, HOUR)
    gave_up, missed, failing = errors(caplog)
    assert gave_up == "sch-1 (key 'invoice', prompt 'send the invoice') was given up"
    assert missed.startswith("sch-2 (prompt 'place a bid') was missed")
    assert failing == "sch-3 (prompt 'poll\\x1b[2J the feed') has failed 5 times in a row"


@pytest.mark.parametrize("driven", [True, False], ids=["driver", "sweep"])
def test_no_run_sees_a_context_variable_that_another_has_set(front, worker, driven):
    tenant, seen = ContextVar("tenant", default=None), []
    reg = worker(lambda rec: (seen.append(tenant.get()), tenant.set(rec.prompt)), concurrency=1)
    reg.create_many([{"prompt": name, "after": 0} for name in ("ann", "bob", "eve")])
    reg.start() if driven else reg.sweep()
    eventually(lambda: not reg.list())
    assert seen == [None] * 3 and tenant.get() is None


@pytest.mark.parametrize(
    ("arguments", "code", "mentioning"),
    [
        ({"after": 1, "backoff": []}, "invalid_rule", "at least one"),
        ({"after": 1, "backoff": [1, -1]}, "invalid_rule", "backoff"),
        ({"after": 1, "backoff": "1m, 1h"}, "invalid_rule", "give a list"),
        ({"after": 1, "backoff": [1] * 101}, "too_large", "100"),
        ({"after": 1, "spread": 60}, "invalid_rule", "every or cron"),
        ({"after": 1, "catch_up": "all", "max_attempts": 1}, "invalid_rule", "every or cron"),
        ({"every": HOUR, "catch_up": "all"}, "invalid_rule", "max_attempts"),
        ({"every": HOUR, "catch_up": True, "max_attempts": 1}, "invalid_rule", "'latest' or 'all'"),
        ({"every": HOUR, "spread": -1}, "invalid_rule", "spread"),
    ],
)
def test_a_bad_option_is_refused_and_changes_nothing(reg, arguments, code, mentioning):
    kept = reg.create("p", every=DAY)
    for call in (lambda: reg.create("p", **arguments), lambda: reg.update(kept.id, **arguments)):
        with refused(code, mentioning):
            call()
    assert reg.list() == [kept]


def test_retry_takes_a_retry_after_header_in_either_form(reg):
    reg.create_many([{"prompt": "p", "after": 0}] * 3)
    headers = ("120", "Tue, 01 Jan 2030 00:05:00 GMT", "Mon, 31 Dec 2029 00:00:00 GMT")
    assert all(reg.retry(rec, Retry(after=header)) for rec, header in zip(reg.claim(3), headers, strict=True))
    assert [event.details["retry_at"] for event in reg.events() if event.kind == "retry"] == [t(120), t(300), t(0)]
