"""Calling the host's executor, and reading what it meant."""

import os
import traceback
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from inspect import isasyncgenfunction, isawaitable, iscoroutine, iscoroutinefunction, isgeneratorfunction
from typing import Any, Protocol

from .._model.errors import InputError, shown
from .._model.records import Action, ScheduleRecord
from .._runtime.logs import logger

# What came of a claim: None if it is done, else why it must be tried again ("" for a plain "retry").
Failure = str | None
INTERRUPTED = "\0interrupted"  # by a shutdown, and so not the work's fault; no error's text holds a NUL

# The slots of the driver on whose behalf this thread or task is working, if any.
working_for: ContextVar[Any] = ContextVar("working_for", default=None)

_MAX_ERROR = 8000


class Host(Protocol):
    def execute_job(self, rec: ScheduleRecord, /) -> object: ...
    def deliver_reminder(self, rec: ScheduleRecord, /) -> object: ...


Executor = Host | Callable[[ScheduleRecord], object]


def is_async(function: object) -> bool:
    return iscoroutinefunction(function) or iscoroutinefunction(type(function).__call__)


class Caller:
    """An executor of either shape, as one function. `bridge` runs an awaitable for a thread that waits."""

    def __init__(self, executor: Any, bridge: Callable[[Awaitable[object], ScheduleRecord], Failure] | None) -> None:
        methods = [getattr(executor, name) for name in ("execute_job", "deliver_reminder") if hasattr(executor, name)]
        functions = methods or [executor]
        if isinstance(executor, type) or not all(map(callable, functions)):
            raise InputError(
                "invalid_rule",
                f"executor must be a function, or have execute_job and deliver_reminder, not {shown(executor)}",
            )
        if any(isgeneratorfunction(function) or isasyncgenfunction(function) for function in functions):
            raise InputError(
                "invalid_rule", "executor is a generator, whose body would never run: use return, not yield"
            )
        if bridge is None and any(map(is_async, functions)):
            raise InputError("invalid_rule", "executor is async: use AsyncScheduleRegistry")
        self.all_async = all(map(is_async, functions))
        self._executor, self._bridge = executor, bridge
        self.call: Callable[[ScheduleRecord], Any] = self._by_action if methods else executor

    def _by_action(self, record: ScheduleRecord) -> object:
        if record.action is Action.JOB:
            return self._executor.execute_job(record)
        return self._executor.deliver_reminder(record)

    def attempt(self, record: ScheduleRecord) -> Failure:
        """Run the executor on this thread. Only KeyboardInterrupt gets out, or the end of a child that it forked."""
        try:
            result = self.call(record)
            if result is None:
                return None
            if self._bridge is not None and isawaitable(result):
                return self._bridge(result, record)
            return verdict(result)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            if (slots := working_for.get()) is not None and slots.pid != os.getpid():
                raise  # or the child would go on to run the rest of its parent's program
            return failed(record, error)


def verdict(result: object) -> Failure:
    if isinstance(result, str):
        return "" if result.strip().lower() == "retry" else None
    if isawaitable(result):
        if iscoroutine(result):
            result.close()
        raise TypeError(
            "the executor returned an awaitable that nothing awaits: use AsyncScheduleRegistry, and await it"
        )
    return None


def failed(record: ScheduleRecord, error: BaseException) -> str:
    reason = describe(error)
    logger.warning("%s failed attempt %d: %s", record.id, record.attempt, shown(reason), exc_info=error)
    return reason


def describe(error: BaseException | str) -> str:
    """An error as text that any database can store. Of a long one, the start and the end are kept."""
    text = error if isinstance(error, str) else "".join(traceback.format_exception_only(error)).strip()
    if len(text) > _MAX_ERROR:
        text = f"{text[: _MAX_ERROR // 2]} ... {text[-_MAX_ERROR // 2 :]}"
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
