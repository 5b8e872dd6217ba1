"""For testing programs that use schedule-core, without waiting for real time."""

import math
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol, runtime_checkable

from ._model.times import Duration, Moment, duration, instant, to_datetime
from ._worker.executor import errors_seen

_MOST_REPEATS = 1000  # sweeps at one instant. A job that always makes another at once would never let time pass


class _Worker(Protocol):
    """A `ScheduleRegistry`, or a `Scheduler` of tasks."""

    def sweep(self) -> int: ...
    def next_due(self) -> datetime | None: ...


class _AsyncWorker(Protocol):
    def sweep(self) -> Awaitable[int]: ...
    def next_due(self) -> Awaitable[datetime | None]: ...


@runtime_checkable
class _HasAsyncWorker(Protocol):
    async def async_worker(self) -> _AsyncWorker: ...


@dataclass
class _Journey:
    end: int
    dispatched: int = 0
    repeats: int = 0
    errors: list[BaseException] = field(default_factory=list)  # what jobs have raised


class ManualClock:
    """A wall clock that moves only when told to. Pass it as `now=`, usually with `autostart=False`."""

    def __init__(self, start: Moment | float = "2030-01-01T00:00:00Z") -> None:
        self.set(start)

    def __call__(self) -> float:
        seconds = self._ms / 1000
        # Centuries from 1970 a float is coarser than a microsecond, and must not fall into the millisecond before.
        return math.nextafter(seconds, math.inf) if abs(seconds) > 2**32 and self._ms % 1000 else seconds

    @property
    def now(self) -> datetime:
        return to_datetime(self._ms)

    def set(self, time: Moment | float) -> None:
        """Jump, in either direction, to an aware datetime, an RFC 3339 string or POSIX seconds."""
        if isinstance(time, datetime | str):
            self._ms = instant(time, "time", None)
        else:
            self._ms = duration(time, "time", least=None)

    def advance(self, by: Duration) -> None:
        """Jump ahead, as if the machine had slept."""
        self._ms += duration(by, "by", least=None)

    def rewind(self, by: Duration) -> None:
        self._ms -= duration(by, "by", least=None)

    def run(self, registry: _Worker, span: Duration) -> int:
        """Live through `span`, sweeping at each due time on the way. Returns how many were dispatched.

        If an `assert` fails in a job, it stops there and raises that error.
        """
        with self._set_out(span) as journey:
            while self._step(journey, registry.sweep(), registry.next_due()):
                pass
        return journey.dispatched

    async def run_async(self, registry: _AsyncWorker | _HasAsyncWorker, span: Duration) -> int:
        """`run`, for the asyncio front, or for tasks that must run on the caller's loop."""
        worker = await registry.async_worker() if isinstance(registry, _HasAsyncWorker) else registry
        with self._set_out(span) as journey:
            while self._step(journey, await worker.sweep(), await worker.next_due()):
                pass
        return journey.dispatched

    @contextmanager
    def _set_out(self, span: Duration) -> Iterator[_Journey]:
        journey = _Journey(end=self._ms + duration(span, "span", least=0))
        before = errors_seen.set(journey.errors)
        try:
            yield journey
        finally:
            errors_seen.reset(before)

    def _step(self, journey: _Journey, dispatched: int, due: datetime | None) -> bool:
        while journey.errors:
            if isinstance(error := journey.errors.pop(0), AssertionError):
                raise error
            journey.errors += error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        journey.dispatched += dispatched
        target = journey.end if due is None else instant(due, "due", None)
        if dispatched and due is not None and target <= self._ms and journey.repeats < _MOST_REPEATS:
            journey.repeats += 1  # a schedule is catching up, or a run has made more work
            return True
        if self._ms >= journey.end:
            return False
        # What a sweep has left due is waiting for something else, so go on at the driver's pace.
        self._ms, journey.repeats = min(journey.end, target if target > self._ms else self._ms + 1000), 0
        return True
