"""Running a stored call, with the signals and the care for connections that Django gives a request."""

import logging
import threading
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from traceback import format_exception
from typing import Any

from django.db import close_old_connections
from django.tasks import TaskContext, TaskResultStatus
from django.tasks.base import TaskError
from django.tasks.exceptions import InvalidTask
from django.tasks.signals import task_finished, task_started
from django.utils import timezone

from .. import Done, GiveUp, Retry, ScheduleError, ScheduleRecord, ScheduleRegistry, Snooze, Stopping
from . import database, recurring, results
from .backend import Backend, runs_of
from .calls import AnyTask, as_json, misfit
from .results import AnyResult

logger = logging.getLogger("schedule_core")

_LONGEST_SNOOZE = 60  # seconds
_LONGEST_DEPLOY = timedelta(hours=1)  # after that, arguments that do not fit fail their task


class Worker:
    def __init__(self, backend: Backend, queues: Iterable[str], **options: Any) -> None:
        """`options` are the registry's. It is not yet started."""
        self._backend, calls = backend, backend.calls
        self._schedules = recurring.schedules(backend.alias, backend.settings)
        self._unknown, self._declaring = set[str](), threading.Lock()
        self.registry: ScheduleRegistry = database.open_registry(
            backend.settings.database,
            executor=self._execute,
            autostart=False,
            queues=[calls.queue(name) for name in queues],
            retention=backend.settings.retention,
            retention_created_by=calls.owner,
            **options,
        )
        try:
            self.registry.declare(calls.owner, self._schedules)
        except BaseException:
            self.registry.dispose()
            raise

    def _execute(self, record: ScheduleRecord) -> Done:
        close_old_connections()
        try:
            return self._run(record, self._begin(record, self._find(record)))
        finally:
            close_old_connections()

    def _find(self, record: ScheduleRecord) -> AnyTask:
        """What this code cannot run is put back, since in a deploy another worker may be able to."""
        try:
            task = self._backend.calls.task_of(record)
        except InvalidTask as error:
            self._declare(record.prompt, is_unknown=True)
            raise _put_back(record, str(error)) from None
        if record.prompt in self._unknown:
            self._declare(record.prompt, is_unknown=False)
        fault = misfit(task, record.payload["args"], record.payload["kwargs"])
        if fault and datetime.now(UTC) < (record.occurrence_at or record.scheduled_at) + _LONGEST_DEPLOY:
            raise _put_back(record, fault)
        return task

    def _declare(self, prompt: str, *, is_unknown: bool) -> None:
        """For `health`. Django has no list of a project's tasks, so a worker learns one by one which it lacks."""
        with self._declaring, suppress(ScheduleError):  # the next heartbeat will carry it
            if is_unknown != (prompt in self._unknown):
                self._unknown ^= {prompt}
                self.registry.declare(self._backend.calls.owner, self._schedules, unknown=self._unknown)

    def _begin(self, record: ScheduleRecord, task: AnyTask) -> AnyResult:
        part, now = results.second_part(record), timezone.now()
        runs = runs_of(self.registry, record, part) if record.attempt > 1 else []
        result = results.build(task, record, part, [run for run in runs if run.outcome != "running"])
        result.worker_ids.append(record.claimed_by or "")
        running = TaskResultStatus.RUNNING
        results.amend(result, status=running, started_at=result.started_at or now, last_attempted_at=now)
        # Robustly: a receiver's mistake must not fail a task, or run it again.
        task_started.send_robust(type(self._backend), task_result=result)
        return result

    def _run(self, record: ScheduleRecord, result: AnyResult) -> Done:
        task, has_returned = result.task, False
        context = [TaskContext(task_result=result)] if task.takes_context else []
        try:
            value = task.call(*context, *result.args, **result.kwargs)
            if isinstance(value, Retry | Snooze | GiveUp):  # an easy slip, which must not pass for done
                raise value
            has_returned = True
            value = as_json(value)
        except BaseException as error:
            if has_returned or _is_last(record, error):
                path, text = f"{type(error).__module__}.{type(error).__qualname__}", "".join(format_exception(error))
                result.errors.append(TaskError(exception_class_path=path, traceback=text))
                self._finish(result, TaskResultStatus.FAILED)  # here, where Django's logger can see the exception
            if has_returned:  # another attempt would do the work again
                raise GiveUp(error) from error
            raise
        self._finish(results.amend(result, _return_value=value), TaskResultStatus.SUCCESSFUL)
        return Done(value)

    def _finish(self, result: AnyResult, status: TaskResultStatus) -> None:
        results.amend(result, status=status, finished_at=timezone.now())
        task_finished.send_robust(type(self._backend), task_result=result)


def _put_back(record: ScheduleRecord, why: str) -> Snooze:
    logger.warning("%s waits for a worker that can run it: %s", record.id, why)
    return Snooze(min(record.token, _LONGEST_SNOOZE))  # a token counts claims


def _is_last(record: ScheduleRecord, error: BaseException) -> bool:
    """Whether the task has now failed for good."""
    if isinstance(error, Stopping) and error.reason != "timeout":
        return error.reason in ("stop", "delete")
    if isinstance(error, Snooze | KeyboardInterrupt):
        return False
    return isinstance(error, GiveUp) or (record.max_attempts is not None and record.attempt >= record.max_attempts)
