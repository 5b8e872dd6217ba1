"""A durable scheduler that lives inside your process, on SQLite or PostgreSQL."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._model.errors import ErrorCode, InputError, ScheduleError
from ._model.monitoring import (
    Found,
    Histogram,
    Metrics,
    Problem,
    ProblemCode,
    QueueRecord,
    Run,
    RunOutcome,
    WorkerRecord,
)
from ._model.outcomes import Done, GiveUp, Retry, Snooze, Stopping
from ._model.passwords import hide_passwords
from ._model.previews import check_schedule, preview
from ._model.records import Action, Event, JobSpec, Rule, ScheduleRecord, Stats, Status
from ._model.sets import Change
from ._model.times import parse_duration
from ._model.zones import find_zone
from ._worker.executor import raise_if_stopping
from .registry import ScheduleRegistry

__all__ = [
    "Action",
    "AsyncScheduleRegistry",
    "Change",
    "Done",
    "ErrorCode",
    "Event",
    "Found",
    "GiveUp",
    "Histogram",
    "InputError",
    "JobSpec",
    "Metrics",
    "Problem",
    "ProblemCode",
    "QueueRecord",
    "Retry",
    "Rule",
    "Run",
    "RunOutcome",
    "ScheduleError",
    "ScheduleRecord",
    "ScheduleRegistry",
    "Snooze",
    "Stats",
    "Status",
    "Stopping",
    "Violation",
    "WorkerRecord",
    "check_schedule",
    "copy",
    "find_zone",
    "hide_passwords",
    "migrate",
    "parse_duration",
    "preview",
    "raise_if_stopping",
    "verify",
]

# Loaded on first use, so that a program pays for asyncio or the spec only if it wants them.
_LAZY = {
    "AsyncScheduleRegistry": "aio",
    "Violation": "audit",
    "verify": "audit",
    "copy": "_store.copy",
    "migrate": "_store.migrations.explicit",
}

if TYPE_CHECKING:
    from ._store.copy import copy
    from ._store.migrations.explicit import migrate
    from .aio import AsyncScheduleRegistry
    from .audit import Violation, verify
else:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
