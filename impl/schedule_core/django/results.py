"""Django's `TaskResult`, read from a schedule and its runs.

Its id is the schedule's id, a dot, and either a secret or the time of one occurrence of a recurring task. The secret
keeps a result from being guessed, and from being confused with one that has taken its id after a rollback.
"""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.tasks import TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.utils import timezone

from .. import GiveUp, Retry, Run, ScheduleRecord, Status
from .calls import AnyTask

if TYPE_CHECKING:
    AnyResult = TaskResult[..., Any]
else:
    AnyResult = TaskResult

ID = re.compile(r"(?P<schedule>sch-[1-9][0-9]{0,17})\.(?P<part>[0-9a-zA-Z]+)")
_FAILURES = {"retry", "lost", "failed", "missed", "stopped"}
_NO_ATTEMPT = {"snoozed", "interrupted", "missed"}
_AFTER = {
    "running": TaskResultStatus.RUNNING,
    "done": TaskResultStatus.SUCCESSFUL,
    **dict.fromkeys(("failed", "missed", "stopped"), TaskResultStatus.FAILED),
}


def recurs(record: ScheduleRecord) -> bool:
    return record.cron is not None or record.every is not None


def stamp(occurrence: datetime | None) -> str:
    return "" if occurrence is None else str(round(occurrence.timestamp() * 1000))


def second_part(record: ScheduleRecord) -> str:
    """Of the id of the result that it is working on."""
    return stamp(record.occurrence_at) if recurs(record) else record.payload["secret"] or "0"


def build(task: AnyTask, record: ScheduleRecord, part: str, runs: Sequence[Run]) -> AnyResult:
    """`runs` are those of this result, newest first."""
    attempts = [run for run in reversed(runs) if run.outcome not in _NO_ATTEMPT]
    newest = runs[0] if runs else None
    status = _AFTER.get(newest.outcome, TaskResultStatus.READY) if newest else TaskResultStatus.READY
    errors = [_error(run) for run in reversed(runs) if run.outcome in _FAILURES]
    if record.status is Status.CANCELLED and status is not TaskResultStatus.SUCCESSFUL:
        status, errors = TaskResultStatus.FAILED, [*errors, TaskError(**_stated(GiveUp, "it was deleted"))]
    ended = status in (TaskResultStatus.FAILED, TaskResultStatus.SUCCESSFUL)
    result: AnyResult = TaskResult(
        task=task,
        id=f"{record.id}.{part}",
        status=status,
        enqueued_at=_local((newest or record).occurrence_at if recurs(record) else record.created_at),
        started_at=_local(attempts[0].started_at) if attempts else None,
        last_attempted_at=_local(attempts[-1].started_at) if attempts else None,
        finished_at=_local(newest.ended_at) if newest and ended else None,
        args=record.payload["args"],
        kwargs=record.payload["kwargs"],
        backend=task.backend,
        errors=errors,
        worker_ids=[run.worker or "" for run in attempts],
    )
    return amend(result, _return_value=newest and newest.result)


def amend(result: AnyResult, **values: object) -> AnyResult:
    """A result is frozen, and Django's own backends change it in this way."""
    for name, value in values.items():
        object.__setattr__(result, name, value)
    return result


def _local(moment: datetime | None) -> datetime | None:
    """Of the kind that `timezone.now()` gives."""
    if moment is None or settings.USE_TZ:
        return moment
    return timezone.make_naive(moment, timezone.get_default_timezone())


def _error(run: Run) -> TaskError:
    """An exception is stored as Python prints it. What a task or the store merely states names no class."""
    named = re.search(r"^[\w.<>]+(?=:|$)", run.error or "", re.MULTILINE)
    if named and run.traceback and re.search(rf"^[ |]*{re.escape(named[0])}(:|$)", run.traceback, re.MULTILINE):
        path = named[0] if "." in named[0] else f"builtins.{named[0]}"
        return TaskError(exception_class_path=path, traceback=run.traceback)
    stated = _stated(GiveUp if run.outcome in _AFTER else Retry, run.error or run.outcome)
    return TaskError(**stated | ({"traceback": run.traceback} if run.traceback else {}))


def _stated(kind: type[Exception], reason: str) -> dict[str, str]:
    path = f"schedule_core.{kind.__name__}"
    return {"exception_class_path": path, "traceback": f"{path}: {reason}\n"}
