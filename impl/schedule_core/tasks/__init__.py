"""Typed functions that run later, or on a schedule. It is built on the registry's public calls, and holds no rules.

A call is stored as a schedule: its job names the task, and its payload holds the arguments.
"""

try:
    import pydantic as _pydantic  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("tasks need pydantic: pip install 'pydantic>=2.12,<3'", name=error.name) from None

from .. import Done, GiveUp, Retry, Snooze, Stopping, raise_if_stopping
from .running import TaskRun, current_run
from .scheduler import Scheduler
from .task import Task

__all__ = [
    "Done",
    "GiveUp",
    "Retry",
    "Scheduler",
    "Snooze",
    "Stopping",
    "Task",
    "TaskRun",
    "current_run",
    "raise_if_stopping",
]
