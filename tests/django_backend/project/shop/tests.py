"""The contract of django.tasks, as a project's own tests. `manage.py test` runs them."""

import sys
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

from django.contrib.contenttypes.models import ContentType
from django.core.management import CommandError, call_command
from django.db import connection, transaction
from django.tasks import default_task_backend, task
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist, TaskResultMismatch
from django.tasks.signals import task_enqueued, task_finished, task_started
from django.test import TestCase, TransactionTestCase, override_settings
from django.utils import timezone

from schedule_core import GiveUp, JobSpec, verify
from schedule_core.django import Backend, database
from schedule_core.django.worker import Worker

from . import tasks
from .models import Order


def with_options(**options):
    return override_settings(TASKS={"default": {"BACKEND": "schedule_core.django.Backend", "OPTIONS": options}})


def run(*arguments):
    call_command("run_tasks", "--once", *arguments)


def finished(result):
    run()
    result.refresh()
    return result


class Enqueuing(TestCase):
    def test_a_result_can_be_read_inside_the_transaction(self):
        later = timezone.now() + timedelta(days=1)
        result = tasks.echo.using(queue_name="mail", run_after=later).enqueue((1, 2), by={3: b"x"})
        assert (result.status, result.args, result.kwargs) == ("READY", [[1, 2]], {"by": {"3": "x"}})
        assert (result.attempts, result.started_at, result.finished_at, result.backend) == (0, None, None, "default")
        assert abs(result.enqueued_at - timezone.now()) < timedelta(minutes=1) and len(result.id) < 64
        assert tasks.echo.get_result(result.id) == result
        with self.assertRaises(TaskResultMismatch):
            tasks.order.get_result(result.id)

    def test_a_task_that_was_rolled_back_has_no_result_even_if_its_number_is_used_again(self):
        with transaction.atomic():
            undone = tasks.echo.enqueue()
            transaction.set_rollback(True)
        kept = tasks.echo.enqueue()
        schedule, _ = kept.id.split(".")
        for id in (undone.id, schedule, f"{schedule}.0", "", "sch-0.x", f"sch-{'9' * 30}.x", "\0", 7, None):
            with self.assertRaises(TaskResultDoesNotExist):
                default_task_backend.get_result(id)

    def test_what_a_worker_could_not_run_is_refused(self):
        with self.assertRaises(TypeError):
            tasks.echo.enqueue(timezone.now())
        with self.assertRaisesRegex(InvalidTask, "is not a task"):
            task(tasks.plain).enqueue()
        with self.assertRaisesRegex(TypeError, "shop.tasks.order: .*'item'"):
            tasks.order.enqueue()
        assert not default_task_backend.supports_priority
        for with_priority in (lambda: tasks.echo.using(priority=1), lambda: task(priority=-1)(tasks.plain)):
            with self.assertRaisesRegex(InvalidTask, "does not support setting priority"):
                with_priority()
        with default_task_backend.registry() as registry:
            assert registry.get("sch-1", connection=connection) is None

    def test_a_worker_says_why_it_cannot_run_here(self):
        with self.assertRaisesRegex(CommandError, "TransactionTestCase"):
            run()


class Fixtures(TestCase):
    def test_the_database_has_what_was_written_after_the_backends_tables(self):
        assert ContentType.objects.filter(app_label="shop").exists()


class Running(TransactionTestCase):
    def setUp(self):
        with default_task_backend.registry() as registry:
            assert registry.list(status="all") == []  # whatever the test before has left
        self.heard = []
        for name, signal in {"enqueued": task_enqueued, "started": task_started, "finished": task_finished}.items():

            def hear(sender, task_result, name=name, **_):
                self.heard.append((name, task_result.status, sender))

            signal.connect(hear, weak=False)
            self.addCleanup(signal.disconnect, hear)

    def tearDown(self):
        assert verify(database.location("default")) == []

    def test_a_task_shares_the_fate_of_atomic(self):
        with transaction.atomic():
            tasks.order.enqueue("kept")
            with self.assertRaises(KeyError), transaction.atomic():
                tasks.order.enqueue("undone")
                raise KeyError
        with self.assertRaises(KeyError), transaction.atomic():
            tasks.order.enqueue("undone")
            raise KeyError
        run()
        assert [order.item for order in Order.objects.all()] == ["kept"]

    def test_success_is_signalled_and_kept(self):
        result = finished(tasks.order.enqueue("tea" * 50_000))
        assert (result.status, result.attempts, result.errors) == ("SUCCESSFUL", 1, [])
        assert result.return_value == "tea" * 50_000
        assert result.enqueued_at <= result.started_at == result.last_attempted_at <= result.finished_at
        statuses = {"enqueued": "READY", "started": "RUNNING", "finished": "SUCCESSFUL"}
        assert self.heard == [(name, status, Backend) for name, status in statuses.items()]

    def test_the_word_retry_is_a_return_value_like_any_other(self):
        assert finished(tasks.order.enqueue("retry")).return_value == "retry"

    def test_an_async_task_runs(self):
        assert finished(tasks.order_later.enqueue("tea")).return_value == "tea"

    async def test_async_code_can_enqueue_and_look(self):
        result = await tasks.order.aenqueue("tea")
        assert await tasks.order.aget_result(result.id) == result

    def test_a_failure_keeps_its_class_and_traceback(self):
        classes = {"builtin": ValueError, "own": tasks.OutOfStock, "exit": SystemExit, "group": ExceptionGroup}
        for how, kind in (classes | {"give up": GiveUp}).items():
            with self.subTest(how), self.assertLogs("django.tasks", "ERROR") as logs, self.assertLogs("schedule_core"):
                result = finished(tasks.fail.enqueue(how))
                (error,) = result.errors
                assert (result.status, error.exception_class) == ("FAILED", kind)
                assert "in fail" in error.traceback and result.finished_at
                assert logs.records[0].exc_info[0] is kind

    @with_options(max_attempts=5, backoff="1ms")
    def test_a_return_value_that_is_not_json_fails_the_task_without_repeating_it(self):
        with self.assertLogs():
            result = finished(tasks.fail.enqueue("return"))
        assert (result.status, result.errors[0].exception_class, result.attempts) == ("FAILED", TypeError, 1)

    @with_options(MAX_ATTEMPTS=3, BACKOFF="1ms")
    def test_attempts_are_counted_and_only_the_last_is_signalled_as_finished(self):
        result = tasks.third_time_lucky.enqueue()
        with self.assertLogs("schedule_core"):
            while not finished(result).is_finished:
                assert result.status == "READY"
        assert (result.return_value, result.attempts) == ([result.id, 2, "RUNNING"], 3)
        assert [error.exception_class for error in result.errors] == [tasks.OutOfStock] * 2
        assert [name for name, *_ in self.heard] == ["enqueued", *["started"] * 3, "finished"]

    def test_a_snooze_is_no_attempt(self):
        result = finished(tasks.fail.enqueue("snooze"))
        assert (result.status, result.attempts, result.errors) == ("READY", 0, [])

    def test_a_receiver_that_raises_does_not_fail_the_task(self):
        def broken(**_):
            raise KeyError

        task_started.connect(broken)
        task_finished.connect(broken)
        self.addCleanup(task_started.disconnect, broken)
        self.addCleanup(task_finished.disconnect, broken)
        with self.assertLogs("django.dispatch"):
            assert finished(tasks.order.enqueue("tea")).status == "SUCCESSFUL"

    def test_a_deferred_task_waits_and_one_whose_time_has_passed_does_not(self):
        for days, status in ((1, "READY"), (-1, "SUCCESSFUL")):
            deferred = tasks.echo.using(run_after=timezone.now() + timedelta(days=days))
            assert finished(deferred.enqueue()).status == status

    @override_settings(USE_TZ=False)
    def test_without_time_zones_times_are_the_projects_own(self):
        result = tasks.echo.using(run_after=datetime(2100, 1, 1, 9)).enqueue()
        assert abs(result.enqueued_at - datetime.now()) < timedelta(minutes=1)
        with default_task_backend.registry() as registry:
            assert registry.list()[0].scheduled_at == datetime(2100, 1, 1, tzinfo=UTC)

    def test_a_worker_takes_only_its_queues(self):
        mail, other = tasks.echo.using(queue_name="mail").enqueue(), tasks.echo.enqueue()
        run("--queue", "mail")
        assert [tasks.echo.get_result(each.id).status for each in (mail, other)] == ["SUCCESSFUL", "READY"]
        with self.assertRaisesRegex(CommandError, "default, mail"):
            run("--queue", "male")

    def test_a_deleted_task_has_failed(self):
        result = tasks.echo.enqueue()
        with default_task_backend.registry() as registry:
            registry.delete(result.id.partition(".")[0])
        assert finished(result).status == "FAILED" and "deleted" in result.errors[0].traceback

    def test_a_stored_name_runs_only_a_task_and_imports_only_the_project(self):
        names = ["shop.tasks.plain", "shop.tasks.gone", "shop.gone.task", "shop.tasks.time.time", "colorsys.ONE_SIXTH"]
        names += ["shop.__main__.x", "..tasks.order", "order", "shop.broken.task"]
        tasks.echo.enqueue()
        with default_task_backend.registry() as registry:
            (model,) = registry.list()
            sys.modules.pop("colorsys", None)
            for name in names:
                registry.create(name, after=0, job=JobSpec("django", name), payload=model.payload, queue=model.queue)
            with self.assertLogs("schedule_core") as logs:
                run()
            assert [run.outcome for run in registry.runs()] == ["snoozed"] * len(names) + ["done"]
        assert len(logs.records) == len(names) and "colorsys" not in sys.modules and not Order.objects.exists()

    def test_health_reports_a_task_that_no_worker_has_until_one_has_it(self):
        first = tasks.echo.enqueue()
        tasks.echo.using(run_after=timezone.now() + timedelta(days=1)).enqueue()
        with Worker(default_task_backend, ["default"]).registry as registry:
            with patch.dict(vars(tasks), echo=None), self.assertLogs("schedule_core"):
                registry.sweep()
            (problem,) = registry.health()
            assert problem.code == "no_worker" and "'shop.tasks.echo'" in problem.message
            registry.run_now(first.id.partition(".")[0])
            assert (registry.sweep(), registry.health()) == (1, [])

    def test_arguments_from_other_code_wait_an_hour_for_it_and_then_fail(self):
        result = tasks.order.enqueue("tea")
        id = result.id.partition(".")[0]
        with default_task_backend.registry() as registry, self.assertLogs():
            registry.update(id, payload=registry.get(id).payload | {"kwargs": {"size": 2}})
            assert (finished(result).status, result.attempts) == ("READY", 0)
            registry.run_now(id)
            with patch("schedule_core.django.worker.datetime") as clock:
                clock.now.return_value = timezone.now() + timedelta(minutes=61)
                assert (finished(result).status, result.errors[0].exception_class) == ("FAILED", TypeError)

    def test_a_task_outside_the_apps_needs_its_package_named(self):
        from outside import stray

        with self.assertRaisesRegex(InvalidTask, "add 'outside' to"):
            stray.enqueue()
        with with_options(packages="outside"):
            assert finished(stray.enqueue()).return_value == "found"

    @with_options(recurring={"nightly": {"task": "shop.tasks.tick", "cron": "0 2 * * *", "args": ["tock"]}})
    def test_each_occurrence_of_a_recurring_task_has_its_own_result(self):
        with default_task_backend.registry() as registry:
            for _ in range(2):
                run()
                assert registry.run_now("nightly").time_zone == "Asia/Tokyo"
            run()
        first, second = (tasks.tick.get_result(order.item) for order in Order.objects.all())
        assert first.id != second.id
        assert [(each.return_value, each.attempts) for each in (first, second)] == [("tock", 1)] * 2
        for part in ("1", "x", "9" * 13, "9" * 30):
            with self.assertRaises(TaskResultDoesNotExist):
                tasks.tick.get_result(f"{first.id.partition('.')[0]}.{part}")
