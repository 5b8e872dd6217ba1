"""What runs, when, and what the executor's answer means."""

import asyncio
from datetime import timedelta

import pytest

from schedule_core import JobSpec, ScheduleRegistry
from tests.rigs.stores import crash, is_postgres, sql
from tests.scenarios.kit import DAY, HOUR, kinds, prompts, refused, t


def test_nothing_runs_early_and_a_one_shot_runs_once(front, reg, host, clock):
    rec = reg.create("p", after=59.9991)
    clock.advance(59.999)
    assert (reg.sweep(), reg.get(rec.id).status, reg.next_due()) == (0, "scheduled", t(60))
    clock.advance(0.001)
    assert [reg.get(rec.id).status, reg.sweep(), reg.sweep(), reg.next_due()] == ["overdue", 1, 0, None]
    done = reg.get(rec.id)
    assert (done.status, done.dispatched_at, done.dispatch_count) == ("dispatched", t(60), 1)
    assert (done.claimed_by, done.lease_until) == (None, None)
    assert [(run.attempt, run.token, run.occurrence_at) for run in host.runs] == [(1, 1, t(60))]


def test_a_rewind_undoes_overdue(reg, clock):
    rec = reg.create("p", after=60)
    clock.advance(90)
    assert reg.list(status="overdue") == [reg.get(rec.id)]
    clock.rewind(60)
    assert (reg.get(rec.id), reg.sweep(), kinds(reg)) == (rec, 0, ["create"])


def test_jobs_and_reminders_go_to_their_own_methods(worker, clock):
    heard = []

    class Both:
        def execute_job(self, rec):
            heard.append(("job", rec.prompt))

        def deliver_reminder(self, rec):
            heard.append(("reminder", rec.prompt))

    reg = worker(Both())
    reg.create("a", after=1, job=JobSpec("shell", "true"))
    reg.create("b", after=2)
    clock.run(reg, 2)
    assert heard == [("job", "a"), ("reminder", "b")]


def test_the_claim_is_committed_before_the_executor_runs_and_the_dispatch_only_after(front, reg, host, worker, clock):
    onlooker, seen = worker(), []
    host.answers = [lambda rec: seen.append((onlooker.get(rec.id).status, kinds(onlooker)))]
    reg.create("p", after=1)
    assert clock.run(reg, 1) == 1
    assert seen == [("overdue", ["create", "claim"])]


def test_retry_and_any_exception_keep_the_work_and_any_other_answer_is_done(front, reg, host, clock):
    host.answers = ["retry", ValueError("bad \ud800\0"), " Retry\n", False]
    rec = reg.create("p", after=1)
    assert clock.run(reg, 2) == 0
    waiting = reg.get(rec.id)
    assert (waiting.status, waiting.claimed_by, waiting.attempt, waiting.dispatch_count) == ("overdue", None, 2, 0)
    assert waiting.last_error.startswith("ValueError: bad")
    assert clock.run(reg, 60) == 1
    assert [run.attempt for run in host.runs] == [1, 2, 3, 4] and set(host.occurrences) == {t(1)}
    assert reg.get(rec.id).last_error is None


def test_an_executor_that_exits_has_only_failed(reg, host, clock):
    host.answers = [SystemExit(1)]
    reg.create("p", after=1)
    assert [clock.run(reg, 1), clock.run(reg, 1)] == [0, 1]


def test_an_awaitable_is_never_mistaken_for_done(reg, host, clock):
    host.otherwise = lambda rec: asyncio.sleep(0)
    rec = reg.create("p", after=1)
    assert clock.run(reg, 1) == 0
    assert "AsyncScheduleRegistry" in reg.get(rec.id).last_error


def test_a_one_shot_that_always_fails_is_tried_ever_more_slowly_without_end(reg, host, clock):
    host.otherwise = "retry"
    reg.create("p", after=1)
    clock.run(reg, 250)
    tries = [event.at for event in reg.events() if event.kind == "claim"]
    assert tries == [t(1 + wait) for wait in (0, 1, 3, 7, 15, 31, 63, 123, 183, 243)]
    assert reg.next_due() == t(304) and reg.sweep() == 0


def test_work_runs_in_the_order_that_it_became_claimable_so_failures_starve_nothing(reg, host, clock):
    for prompt, after in (("third", 3), ("failing", 1), ("second", 1.5)):
        reg.create(prompt, after=after)
    host.answers = ["retry"]
    clock.run(reg, 1)
    clock.advance(10)
    assert reg.sweep() == 3
    assert prompts(host.runs) == ["failing", "second", "failing", "third"]


def test_a_registry_with_no_executor_consumes_nothing(front, worker, clock):
    reg = worker(autostart=True)
    rec = reg.create("p", after=1)
    clock.advance(5)
    reg.start()
    assert (reg.sweep(), reg.get(rec.id).status, kinds(reg)) == (0, "overdue", ["create"])


def test_a_sweep_leaves_what_falls_due_during_it(reg, host, clock):
    host.otherwise = lambda rec: (reg.create("next", after=1), clock.advance(5))
    reg.create("first", after=1)
    clock.advance(1)
    assert reg.sweep() == 1 and prompts(reg.list(status="overdue")) == ["next"]


def test_an_executor_may_list_create_update_and_delete_and_its_completion_undoes_none_of_it(front, reg, host, clock):
    host.answers = [
        lambda rec: reg.delete(rec.id),
        lambda rec: reg.update(rec.id, prompt="moved", after=HOUR),
        lambda rec: (reg.create(f"one of {len(reg.list())}", after=HOUR), reg.delete("victim")),
    ]
    reg.create("deletes itself", every=600)
    reg.create("moves itself", after=600)
    reg.create("meddles", after=600)
    reg.create("victim", after=600, key="victim")
    clock.run(reg, 600)
    assert len(host.runs) == 3
    assert [(rec.prompt, rec.scheduled_at) for rec in reg.list()] == [("moved", t(4200)), ("one of 3", t(4200))]
    assert prompts(reg.list(status="cancelled")) == ["deletes itself", "victim"]


def test_work_that_was_claimed_by_a_worker_that_crashed_runs_again(db, worker, host, clock):
    doomed = worker()
    rec = doomed.create("p", after=1)
    clock.advance(1)
    doomed.claim()
    crash(doomed)
    clock.advance(60 if is_postgres(db) else 0)  # only a shared file system can prove a death
    assert worker(host).sweep() == 1
    assert [(run.id, run.attempt, run.occurrence_at) for run in host.runs] == [(rec.id, 2, t(1))]


def test_a_lease_has_one_holder_until_it_expires_and_then_the_old_one_is_refused(front, worker, clock):
    old, new = worker(lease=30), worker()
    old.create("p", after=1)
    clock.advance(1)
    (first,) = old.claim(5)
    clock.advance(20)
    assert first.lease_until == t(31) and old.renew(first) and not new.complete(first)
    clock.advance(29.999)
    assert new.claim() == []
    clock.advance(0.001)
    (second,) = new.claim()
    assert (second.token, second.attempt) == (2, 2) and second.claimed_by != first.claimed_by
    assert [old.renew(first), old.complete(first), old.retry(first)] == [False] * 3
    assert [new.complete(second), new.complete(second)] == [True, False]
    assert kinds(new) == ["create", "claim", "release", "claim", "dispatch"]


def test_an_outcome_counts_past_the_lease_if_nobody_took_over_but_not_for_an_earlier_claim(reg, clock):
    reg.create("p", after=1)
    clock.advance(1)
    (first,) = reg.claim()
    assert reg.retry(first, "not yet") and reg.get(first.id).last_error == "not yet"
    clock.advance(1)
    (second,) = reg.claim()
    clock.advance(DAY)
    assert [reg.complete(first), reg.complete(second)] == [False, True]


def test_a_cancelled_schedule_holds_no_lease_and_its_run_is_refused(front, reg, clock):
    reg.create("p", every=600)
    clock.advance(600)
    (run,) = reg.claim()
    assert reg.delete(run.id)
    assert [reg.renew(run), reg.complete(run), reg.retry(run)] == [False] * 3
    rec = reg.get(run.id)
    assert (rec.status, rec.claimed_by, rec.lease_until, reg.stats().leases) == ("cancelled", None, None, {})


@pytest.mark.parametrize("table", ["schedules", "schedule_events"])
def test_a_row_and_its_log_entry_commit_together_or_not_at_all(table, db, reg, clock):
    held, waiting, paused = (reg.create("p", after=after) for after in (1, 2, 3))
    reg.pause(paused.id)
    clock.advance(2)
    (held,) = reg.claim()
    before = reg.list(), reg.events()
    if is_postgres(db):
        sql(db, f"ALTER TABLE {table} ADD CHECK (false) NOT VALID")
    for verb in () if is_postgres(db) else ("INSERT", "UPDATE"):
        sql(db, f"CREATE TRIGGER no_{verb} BEFORE {verb} ON {table} BEGIN SELECT RAISE(FAIL, 'no'); END")
    for change in (
        lambda: reg.create("p", after=1),
        lambda: reg.update(waiting.id, prompt="q"),
        lambda: reg.delete(waiting.id),
        lambda: reg.pause(waiting.id),
        lambda: reg.resume(paused.id),
        lambda: reg.run_now(paused.id),
        lambda: reg.complete(held),
        lambda: reg.retry(held),
        reg.claim,
    ):
        with refused("store_error"):
            change()
    assert (reg.list(), reg.events()) == before


def test_a_worker_claims_only_from_its_own_queues(front, worker, host, clock):
    plain, special = worker(host), worker(queues=["mail", "pdf"])
    for after, queue in enumerate(["pdf", "default", "mail", "nobody's"], 1):
        plain.create(queue, after=after, queue=queue)
    assert (plain.next_due(), special.next_due()) == (t(2), t(1))
    clock.advance(9)
    assert (plain.sweep(), prompts(host.runs), prompts(special.claim(9))) == (1, ["default"], ["pdf", "mail"])
    clock.advance(timedelta(hours=1))
    assert plain.sweep() == 0  # not even their expired leases
    plain.update("sch-4", queue="default")
    assert plain.sweep() == 1


def test_missing_folders_are_made_and_a_disposed_registry_says_so(tmp_path):
    with ScheduleRegistry(tmp_path / "a" / "b?#%" / "s.db") as reg:
        assert reg.list() == []
    reg.dispose()
    with refused("store_error", "disposed"):
        reg.create("p", after=1)


def test_an_exception_that_quotes_a_prompt_cannot_act_on_the_logs_reader(path, clock, registries, caplog):
    def execute(rec):
        raise ValueError(rec.prompt)

    registry = registries(path, executor=execute, now=clock, autostart=False)
    registry.create("\x1b[2J\nERROR forged 会议", after=1)
    clock.advance(1)
    registry.sweep()
    assert "ValueError: \\x1b[2J\n  ERROR forged 会议" in caplog.text
