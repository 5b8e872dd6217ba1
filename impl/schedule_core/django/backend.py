"""What `django.tasks` calls."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, ParamSpec, TypeVar, cast

from django.core.checks import CheckMessage
from django.db import connections
from django.tasks import Task, TaskResult
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from django.utils import timezone
from django.utils.crypto import constant_time_compare, get_random_string

from .. import ErrorCode, InputError, Run, ScheduleRecord, ScheduleRegistry
from . import checks, database, results
from .calls import Calls
from .options import Options
from .results import AnyResult

P = ParamSpec("P")
R = TypeVar("R")


class Backend(BaseTaskBackend):
    """Stores tasks in the project's own database, as part of whatever transaction is open there."""

    supports_defer = supports_async_task = supports_get_result = True

    @cached_property
    def settings(self) -> Options:
        return Options.read(self.options)

    @cached_property
    def calls(self) -> Calls:
        return Calls(self.alias, self.settings.packages)

    def registry(self) -> AbstractContextManager[ScheduleRegistry]:
        """For every other call, such as `delete`, `runs` and `health`. It runs nothing."""
        return database.registry(self.settings.database)

    def enqueue(self, task: "Task[P, R]", args: Sequence[Any], kwargs: Mapping[str, Any]) -> "TaskResult[P, R]":
        self.validate_task(task)
        secret, at = get_random_string(24), task.run_after
        arguments = self.calls.content(task, args, kwargs, secret) | self.settings.limits
        arguments["connection"] = connections[self.settings.database]
        if at is not None and timezone.is_naive(at):
            at = timezone.make_aware(at, timezone.get_default_timezone())
        with self.registry() as registry:
            try:
                record = registry.create(**arguments, at=at, after=0 if at is None else None)
            except InputError as error:  # only the store's clock can say that a time has passed
                if error.code is not ErrorCode.NOT_FUTURE:
                    raise
                record = registry.create(**arguments, after=0)
        result = cast("TaskResult[P, R]", results.build(task, record, secret, []))
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> AnyResult:
        if not (id := results.ID.fullmatch(str(result_id))):
            raise TaskResultDoesNotExist(result_id)
        with self.registry() as registry:
            record = registry.get(id["schedule"], connection=connections[self.settings.database])
            if record is None or record.created_by != self.calls.owner:
                raise TaskResultDoesNotExist(result_id)
            runs = runs_of(registry, record, id["part"])
        if not (runs if results.recurs(record) else constant_time_compare(id["part"], results.second_part(record))):
            raise TaskResultDoesNotExist(result_id)
        try:
            return results.build(self.calls.task_of(record), record, id["part"], runs)
        except InvalidTask as error:
            raise TaskResultDoesNotExist(f"{result_id}: {error}") from error

    def check(self, **kwargs: Any) -> list[CheckMessage]:
        return list(checks.problems(self.alias, self.options))


def runs_of(registry: ScheduleRegistry, record: ScheduleRecord, part: str) -> list[Run]:
    """Those of one result, newest first."""
    if not results.recurs(record):
        return registry.runs(record.id, limit=None)
    if not part.isdecimal() or len(part) > 13:
        return []
    since = datetime.fromtimestamp(int(part) // 1000, UTC)
    return [
        run for run in registry.runs(record.id, since=since, limit=None) if results.stamp(run.occurrence_at) == part
    ]
