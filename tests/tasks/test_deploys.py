"""Old and new code on one store."""

from schedule_core.tasks import current_run
from tests.scenarios.kit import DAY, HOUR, t


def define(app, calls, name, **options):
    return app.task(name=name, **options)(lambda: calls.append((name, current_run().occurrence_at)))


def test_a_recurring_task_runs_on_its_schedule_and_can_be_enqueued_besides(app, clock, calls):
    billing = define(app, calls, "billing", cron="0 2 * * *", time_zone="UTC", catch_up="all")
    billing.enqueue()
    clock.run(app, 0)
    clock.advance(2 * DAY)
    clock.run(app, 0)
    assert [at for _, at in calls] == [t(0), t(2 * HOUR), t(DAY + 2 * HOUR)]


def test_an_old_worker_leaves_a_new_task_alone(apps, clock, calls):
    old, new = apps(), apps()
    define(old, calls, "old")
    record = define(new, calls, "new").enqueue()
    assert clock.run(old, HOUR) == 0 and [event.kind for event in old.registry.events(record.id)] == ["create"]
    assert clock.run(new, 0) == 1


def test_in_a_shared_queue_an_unknown_task_waits_and_is_reported_until_a_worker_knows_it(apps, clock, calls):
    old, new = apps(), apps()
    define(old, calls, "old", queue="mail").using(after=DAY).enqueue()
    record = define(new, calls, "new", queue="mail", max_attempts=1).enqueue()
    assert clock.run(old, 30) == 0
    (problem,) = old.registry.health()
    assert (problem.code, problem.queue, problem.schedule_id) == ("no_worker", "mail", record.id)
    assert "'new'" in problem.message
    new.sweep()
    assert old.registry.health() == []
    assert clock.run(new, 30) == 1 and [name for name, _ in calls] == ["new"]


def test_health_looks_for_unknown_tasks_only_at_the_front_of_a_long_queue(apps, clock, calls, monkeypatch):
    monkeypatch.setattr("schedule_core._store.declared._FRONT", 2)
    old, new = apps(), apps()
    define(new, calls, "new", queue="mail").using(after=DAY).enqueue()
    known = define(old, calls, "old", queue="mail")
    for after in (10, 20):
        known.using(after=after).enqueue()
    old.sweep()
    assert old.registry.health() == []
    assert clock.run(old, 10) == 1
    assert [problem.schedule_id for problem in old.registry.health()] == ["sch-1"]


def test_a_renamed_task_keeps_its_stored_calls_and_its_one_schedule(apps, clock, calls):
    old, new = apps(), apps()
    define(old, calls, "bill", every="1h").using(after=60).enqueue()
    define(new, calls, "invoice", every="1h", aliases=["bill"], queue="money")
    old.sweep(), new.sweep(), old.close()
    clock.run(new, HOUR)
    assert calls == [("invoice", t(60)), ("invoice", t(HOUR))]
    assert [(rec.id, rec.key, rec.queue) for rec in new.registry.list()] == [("sch-2", "invoice", "money")]


def test_a_limit_is_its_queues_and_a_worker_can_serve_some_queues(apps, clock, calls):
    app = apps(queues=["api"])
    define(app, calls, "call", queue="api", limit=2).enqueue()
    define(app, calls, "other").enqueue()
    clock.run(app, 0)
    assert [name for name, _ in calls] == ["call"]
    assert {queue.name: queue.limit for queue in app.registry.queues()}["api"] == 2


def test_retention_removes_only_what_tasks_made_and_in_the_end_what_no_code_declares(apps, clock, calls):
    old, new = apps(), apps()
    define(old, calls, "gone", every="90d")
    define(old, calls, "once").enqueue()
    theirs = old.registry.create("not a task", after=60).id
    old.registry.delete(theirs)
    clock.run(old, 0), old.close()
    for days, left in [(0, ["dispatched", "paused"]), (29, ["dispatched", "paused"]), (2, ["cancelled"]), (31, [])]:
        clock.advance(days * DAY)
        new.sweep()
        assert [rec.status for rec in new.registry.list(status="all") if rec.id != theirs] == left
    assert len(new.registry.events(theirs)) == 2
