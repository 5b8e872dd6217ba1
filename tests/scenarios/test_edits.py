"""An edit never costs a run."""

import pytest

from tests.scenarios.kit import DAY, HOUR, kinds, t

NINE = {"cron": "0 9 * * *", "time_zone": "UTC"}


def ran(host):
    return [(run.prompt, run.occurrence_at) for run in host.runs]


@pytest.mark.parametrize("line", ["0 9 * * *", "0 9 * * 0-6", "30 8 * * *"])
@pytest.mark.parametrize("call", ["update", "create"])
def test_what_is_due_still_runs_and_the_new_rule_governs_what_follows(front, reg, host, clock, call, line):
    reg.create("old", key="k", **NINE)
    clock.advance(9 * HOUR + 5)
    if call == "update":
        reg.update("k", prompt="new", cron=line)
    else:
        reg.create("new", key="k", cron=line, time_zone="UTC")
    clock.run(reg, DAY)
    assert ran(host) == [("new", t(9 * HOUR)), ("new", t(DAY + (8.5 if line[0] == "3" else 9) * HOUR))]


def test_after_days_of_downtime_the_latest_time_of_the_old_rule_runs(reg, host, clock):
    reg.create("p", key="k", cron="0 2 * * *", time_zone="UTC")
    clock.advance(3 * DAY + 12 * HOUR)
    reg.create("p", key="k", cron="30 2 * * *", time_zone="UTC")
    assert reg.events()[-1].details["skipped_from"] == t(2 * HOUR)
    clock.run(reg, DAY)
    assert host.occurrences == [t(3 * DAY + 2 * HOUR), t(4 * DAY + 2.5 * HOUR)]


def test_an_occurrence_in_retry_keeps_its_delay_and_its_attempts(reg, host, clock):
    host.otherwise = "retry"
    rec = reg.create("p", **NINE, backoff=["10m"], max_attempts=2)
    clock.run(reg, 9 * HOUR + 5)
    reg.update(rec.id, cron="0 7 * * *")
    assert reg.next_due() == t(9 * HOUR + 600)
    clock.run(reg, HOUR)
    assert [(run.occurrence_at, run.attempt) for run in host.runs] == [(t(9 * HOUR), 1), (t(9 * HOUR), 2)]
    assert kinds(reg)[-1] == "failed" and reg.next_due() == t(DAY + 7 * HOUR)


def test_a_schedule_that_becomes_a_one_shot_still_runs_what_it_owed(reg, host, clock):
    rec = reg.create("p", every=HOUR, catch_up="all", max_attempts=1)
    clock.advance(2 * HOUR)
    reg.update(rec.id, after=60)
    assert reg.update(rec.id, after=120).catch_up == "latest"
    clock.run(reg, DAY)
    assert host.occurrences == [t(HOUR), t(2 * HOUR), t(2 * HOUR + 120)] and reg.get(rec.id).status == "dispatched"


def test_the_same_at_again_changes_nothing_even_when_it_is_past(reg, clock):
    rec = reg.create("p", at=t(60))
    clock.advance(HOUR)
    assert reg.update(rec.id, at=t(60)).scheduled_at == t(60) and kinds(reg) == ["create"]
    assert reg.update(rec.id, at=t(60), prompt="q").prompt == "q" and reg.sweep() == 1


@pytest.mark.parametrize("until", [2.5 * HOUR, HOUR], ids=["later", "sooner"])
def test_moving_until_during_a_run_keeps_that_run_and_the_grid(reg, host, clock, until):
    rec = reg.create("p", every=HOUR, until=t(HOUR if until > HOUR else DAY))
    host.answers = [lambda _: (clock.advance(60), reg.update(rec.id, until=t(until)), "retry")[-1]]
    clock.run(reg, DAY)
    assert host.occurrences == [t(HOUR), t(HOUR), *[t(2 * HOUR)] * (until > HOUR)]


@pytest.mark.parametrize("ending", ["done", "retry", "crash"])
@pytest.mark.parametrize("rule", [{"after": 600}, {"at": t(600)}], ids=["after", "at"])
def test_other_content_for_a_running_one_shot_brings_another_run(front, reg, worker, host, clock, rule, ending):
    first = reg.create("index", key="doc:1", payload={"rev": 1}, max_attempts=1, **rule)
    clock.advance(600)
    (held,) = (holder := worker()).claim()
    assert reg.create("index", key="doc:1", payload={"rev": 2}, max_attempts=1, **rule).id == first.id
    assert clock.run(reg, 30) == 0
    assert ending == "crash" or (holder.complete if ending == "done" else holder.retry)(held)
    clock.run(reg, HOUR)
    assert [(run.id, run.payload, run.attempt) for run in host.runs] == [(first.id, {"rev": 2}, 1)]
    assert "at" in rule or host.occurrences == [t(1200)]


def test_a_job_can_save_its_progress_without_running_again(reg, host, clock):
    host.answers = [lambda rec: reg.update(rec.id, payload={"page": 7})]
    rec = reg.create("p", after=0, key="k")
    assert clock.run(reg, DAY) == 1 and reg.get(rec.id).payload == {"page": 7}


def test_after_zero_is_due_at_once(front, reg):
    assert reg.create("p", after=0).status == "overdue" and reg.sweep() == 1


@pytest.mark.parametrize("rule", [{"every": HOUR}, {"cron": "0 * * * *", "time_zone": "UTC"}], ids=["every", "cron"])
def test_a_later_until_counts_even_if_the_last_run_is_still_waiting(reg, host, clock, rule):
    rec = reg.create("p", **rule, until=t(HOUR))
    clock.advance(HOUR + 5)
    reg.update(rec.id, until=t(3 * HOUR))
    clock.run(reg, DAY)
    assert host.occurrences == [t(HOUR), t(2 * HOUR), t(3 * HOUR)]


def test_moving_until_back_and_forth_keeps_the_grid(reg, host, clock):
    rec = reg.create("p", every=HOUR, until=t(HOUR))
    clock.advance(HOUR + 600)
    (held,) = reg.claim(1)
    for until in (5 * HOUR, 1.5 * HOUR, 2.5 * HOUR):
        reg.update(rec.id, until=t(until))
    reg.complete(held)
    assert reg.next_due() == t(2 * HOUR)


def test_a_corrected_clock_brings_back_no_time_that_lies_after_until(reg, host, clock):
    rec = reg.create("p", every=HOUR)
    clock.run(reg, HOUR + 5)
    clock.advance(DAY)
    reg.update(rec.id, until=t(HOUR + 600))
    clock.advance(-DAY)
    clock.run(reg, 2 * HOUR)
    assert host.occurrences == [t(HOUR)]
