"""Calling the host's executor, and reading what it meant."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from inspect import isasyncgenfunction, isawaitable, iscoroutine, iscoroutinefunction, isgeneratorfunction
from typing import Any, Protocol

from .._model.errors import InputError, shown
from .._model.outcomes import (
    COMPLETED,
    Done,
    Failed,
    GiveUp,
    Interrupted,
    Outcome,
    Retry,
    Snooze,
    Stopping,
    StopReason,
    completed,
    kept_output,
    not_completed,
)
from .._model.records import Action, ScheduleRecord
from .._model.requests import Claim
from .._runtime.clock import monotonic
from .._runtime.logs import logger


class Host(Protocol):
    def execute_job(self, rec: ScheduleRecord, /) -> object: ...
    def deliver_reminder(self, rec: ScheduleRecord, /) -> object: ...


Executor = Host | Callable[[ScheduleRecord], object]


class Attempt:
    """One run, as it is seen from inside. `asked` is its pool's list of the runs that should end."""

    __slots__ = ("asked", "claim", "deadline")

    def __init__(self, claim: Claim, asked: Mapping[Claim, StopReason]) -> None:
        self.claim, self.asked = claim, asked
        self.deadline = None if claim.timeout is None else monotonic() + claim.timeout / 1000

    @property
    def stop_reason(self) -> StopReason | None:
        timed_out = self.deadline is not None and monotonic() >= self.deadline
        return self.asked.get(self.claim) or ("timeout" if timed_out else None)


current_attempt: ContextVar[Attempt | None] = ContextVar("current_attempt", default=None)
errors_seen: ContextVar[list[BaseException] | None] = ContextVar("errors_seen", default=None)  # for `ManualClock`


def raise_if_stopping() -> None:
    """Raise `Stopping` if the run that calls this should end. Outside a run it does nothing.

    A thread cannot be stopped from outside, so a long job calls this between its steps.
    """
    attempt = current_attempt.get()
    if attempt is not None and (reason := attempt.stop_reason) is not None:
        raise Stopping(reason)


def is_async(function: object) -> bool:
    return iscoroutinefunction(function) or iscoroutinefunction(type(function).__call__)


class Caller:
    """An executor of either shape, as one function."""

    def __init__(self, executor: Any, *, may_be_async: bool) -> None:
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
        if not may_be_async and any(map(is_async, functions)):
            raise InputError("invalid_rule", "executor is async: use AsyncScheduleRegistry")
        self.all_async = all(map(is_async, functions))
        self._executor = executor
        self._has_methods = bool(methods)
        self.call: Callable[[ScheduleRecord], Any] = (lambda rec: self.function_for(rec)(rec)) if methods else executor

    def function_for(self, record: ScheduleRecord) -> Any:
        if not self._has_methods:
            return self._executor
        return self._executor.execute_job if record.action is Action.JOB else self._executor.deliver_reminder


def returned(result: object) -> Outcome:
    if isinstance(result, str):
        return Failed() if result.strip().lower() == "retry" else COMPLETED
    if isinstance(result, Done):
        return completed(result)
    if isinstance(result, Retry | Snooze | GiveUp):  # an easy slip, which must not pass for done
        raise result
    if isawaitable(result):
        if iscoroutine(result):
            result.close()
        raise TypeError(
            "the executor returned an awaitable that nothing awaits: use AsyncScheduleRegistry, and await it"
        )
    return COMPLETED


def raised(attempt: Attempt, error: BaseException) -> Outcome:
    if (seen := errors_seen.get()) is not None:
        seen.append(error)
    while isinstance(error, BaseExceptionGroup) and (told := error.subgroup((Stopping, Retry, Snooze, GiveUp))):
        if len(error.exceptions) > 1 and len(told.exceptions) < len(error.exceptions):
            break  # something else went wrong too
        error = told.exceptions[0]  # a TaskGroup has wrapped what the job meant to say
    if isinstance(error, Stopping) and (reason := attempt.stop_reason) is not None:
        if reason != "timeout":
            return Interrupted(kept_output(error.output))  # the store knows if a user stopped it, or its lease is gone
        error = TimeoutError(f"stopped at its timeout of {(attempt.claim.timeout or 0) / 1000:g} s")
    try:
        outcome = not_completed(error)
    except Exception as unprintable:  # the reason's own __str__ has raised
        outcome = not_completed(unprintable)
    if isinstance(outcome, Failed):
        record, expected = attempt.claim.record, isinstance(error, Retry | GiveUp)
        details = None if expected else error
        logger.warning("%s failed attempt %d: %s", record.id, record.attempt, shown(outcome.error), exc_info=details)
    return outcome
