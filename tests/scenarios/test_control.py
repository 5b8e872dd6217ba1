"""`update`, `pause`, `resume` and `run_now`, also while a run is in flight."""

import pytest

from schedule_core import JobSpec
from tests.scenarios.kit import DAY, HOUR, kinds, refused, t


def test_an_unknown_or_finished_schedule_is_not_found(front, reg, clock):
    done, gone = reg.create("p", after=1), reg.create("p", after=1)
    reg.delete(gone.id)
    clock.run(reg, 1)
    for call in (reg.pause, reg.resume, reg.run_now, lambda id: reg.update(id, after=5)):
        for id in (done.id, gone.id, "sch-9", "no-such-key"):
            with refused("schedule_not_found", id):
                call(id)


def test_update_changes_what_it_names_and_none_clears(front, reg, clock):
    old = reg.create("p", every=HOUR, job=JobSpec("sh", "ls"), payload=[1], max_attempts=2, timeout=1.5)
    clock.advance(60)
    new = reg.update(old.id, prompt="q", job=None, max_attempts=None)
    assert new.to_dict() == old.to_dict() | {"prompt": "q", "job": None, "action": "remind", "max_attempts": None}
    assert reg.events()[-1].details["changed"] == ["prompt", "job", "limits"]
    assert reg.update(old.id) == reg.update(old.id, prompt="q") == new and kinds(reg) == ["create", "update"]


def test_a_new_rule_replaces_the_old_and_counts_from_now(reg, clock):
    rec = reg.create("p", cron="0 9 * * *", time_zone="Europe/Berlin", until=t(9 * DAY))
    clock.advance(60)
    assert reg.update(rec.id, cron="0 10 * * *").scheduled_at == t(9 * HOUR)
    assert reg.update(rec.id, time_zone="UTC").scheduled_at == t(10 * HOUR)
    rec = reg.update(rec.id, every=HOUR)
    assert (rec.rule, rec.cron, rec.until, rec.scheduled_at) == ("every", None, t(9 * DAY), t(HOUR + 60))
    rec = reg.update(rec.id, after=5)
    assert (rec.rule, rec.every, rec.until, rec.scheduled_at) == ("after", None, None, t(65))
    assert clock.run(reg, DAY) == 1


def test_moving_until_keeps_the_grid(reg, host, clock):
    rec = reg.create("p", every=HOUR, until=t(HOUR))
    clock.advance(60)
    reg.update(rec.id, until=t(2 * HOUR))
    clock.run(reg, DAY)
    assert host.occurrences == [t(HOUR), t(2 * HOUR)]


def test_min_interval_holds_for_a_change_of_zone_only_if_the_rule_is_new(worker):
    rec = worker(min_interval=1).create("p", cron="* * * * *", time_zone="UTC")
    assert worker().update(rec.id, time_zone="Asia/Tokyo").cron == "* * * * *"
    with refused("frequency_too_high"):
        worker().update(rec.id, cron="*/2 * * * *")


def test_a_paused_one_shot_runs_when_it_is_resumed(front, reg, clock):
    rec = reg.create("p", after=5)
    assert reg.pause(rec.id).status == reg.pause(rec.id).status == "paused"
    assert clock.run(reg, HOUR) == 0 and reg.get(rec.id).status == "paused"
    assert reg.resume(rec.id).status == reg.resume(rec.id).status == "overdue"
    assert reg.sweep() == 1 and kinds(reg) == ["create", "pause", "resume", "claim", "dispatch"]


def test_a_recurring_schedule_does_not_make_up_for_its_pause(reg, host, clock):
    rec, ended = reg.create("p", every=HOUR), reg.create("p", every=HOUR, until=t(2 * HOUR))
    reg.pause(rec.id), reg.pause(ended.id)
    clock.run(reg, 3.5 * HOUR)
    assert reg.resume(rec.id).scheduled_at == t(4 * HOUR)
    assert reg.events()[-1].details == {"skipped_from": t(HOUR), "skipped_to": t(3 * HOUR)}
    assert reg.resume(ended.id).status == "dispatched"
    clock.run(reg, HOUR)
    assert host.occurrences == [t(4 * HOUR)]


def test_run_now_makes_a_one_shot_due_even_during_a_retry_delay(front, reg, host, clock):
    host.answers = ["retry"]
    rec = reg.create("p", after=DAY)
    assert reg.run_now(rec.id).status == "overdue"
    assert [reg.sweep(), reg.sweep(), len(host.runs)] == [0, 0, 1]
    reg.run_now(rec.id)
    assert reg.sweep() == 1 and clock.run(reg, 2 * DAY) == 0


def test_run_now_gives_a_recurring_schedule_one_extra_occurrence_off_its_grid(reg, host, clock):
    rec = reg.create("p", every=HOUR)
    clock.advance(100)
    reg.run_now(rec.id), reg.run_now(rec.id)
    clock.run(reg, 2 * HOUR)
    assert host.occurrences == [t(100), t(HOUR), t(2 * HOUR)]


def test_run_now_on_a_paused_schedule_waits_for_resume(reg, clock):
    rec = reg.pause(reg.create("p", every=HOUR).id)
    assert reg.run_now(rec.id).status == "paused" and clock.run(reg, 60) == 0
    reg.resume(rec.id)
    assert reg.sweep() == 1


@pytest.mark.parametrize("outcome", ["complete", "retry"])
@pytest.mark.parametrize("rule", [{"after": HOUR}, {"every": HOUR}], ids=["once", "every"])
class TestWithARunInFlight:
    @pytest.fixture
    def run(self, rule, reg, clock):
        reg.create("p", **rule)
        clock.advance(HOUR)
        (run,) = reg.claim()
        clock.advance(1)
        return run

    def test_a_new_time_stands_and_does_not_overlap_it(self, run, outcome, reg, worker, host, clock):
        worker().update(run.id, prompt="q", after=5)
        clock.advance(10)
        assert worker().claim() == [] and getattr(reg, outcome)(run)
        clock.run(reg, 1)
        still_owed = [("q", t(HOUR), 2)] if (outcome, run.rule) == ("retry", "every") else []
        assert [(rec.prompt, rec.occurrence_at, rec.attempt) for rec in host.runs] == [
            *still_owed,
            ("q", t(HOUR + 6), 1),
        ]

    def test_a_pause_stands_unless_the_work_is_all_done(self, run, outcome, reg, clock):
        assert reg.pause(run.id).claimed_by == run.claimed_by
        assert reg.renew(run) and getattr(reg, outcome)(run)
        finished = outcome == "complete" and run.rule == "after"
        assert reg.get(run.id).status == ("dispatched" if finished else "paused")
        assert clock.run(reg, DAY) == 0

    def test_run_now_runs_it_once_more_afterwards(self, run, outcome, reg, worker, host, clock):
        reg.run_now(run.id)
        assert worker().claim() == [] and getattr(reg, outcome)(run)
        clock.run(reg, 60)
        assert host.occurrences == [t(HOUR + 1)]


def test_an_occurrence_that_was_begun_before_a_pause_is_still_owed(db, clock, registries):
    registry = registries(db, now=clock)
    id = registry.create("report", every=600).id
    clock.advance(600)
    assert registry.retry(*registry.claim())
    for seconds, status, attempt in ((10, "overdue", 1), (600, "scheduled", 0)):
        registry.pause(id)
        clock.advance(seconds)
        record = registry.resume(id)
        assert (record.status, record.attempt) == (status, attempt)
