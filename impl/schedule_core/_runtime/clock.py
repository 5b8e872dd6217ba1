"""The only module that reads a clock."""

import time
from collections.abc import Callable
from threading import Event
from time import monotonic

from .._model.errors import InputError, shown
from .._model.times import FIRST, LAST

__all__ = ["Clock", "monotonic", "sleep"]


def sleep(seconds: float) -> None:
    Event().wait(seconds)  # time.sleep raises under libfaketime, with which hosts test their clocks


class Clock:
    """The wall clock: the caller's `now` if there is one, else the database server's, else this machine's."""

    def __init__(self, now: Callable[[], float] | None) -> None:
        if now is not None and not callable(now):
            raise InputError("invalid_rule", f"now must be a function that returns POSIX seconds, not {shown(now)}")
        self._now = now
        self._server: tuple[float, float] | None = None  # its last reading, and monotonic() at the time

    def read(self, server: float | None = None) -> int:
        """Milliseconds, rounded so that nothing is ever early. `server` is the server's reading, if any."""
        if server is None or self._now is not None:
            seconds = self.seconds()
        else:
            seconds, self._server = server, (server, monotonic())
        if not isinstance(seconds, float | int):
            raise InputError("invalid_rule", f"now must return POSIX seconds, as time.time does, not {shown(seconds)}")
        if not FIRST / 1000 <= seconds < (LAST + 1) / 1000:
            raise InputError("time_out_of_range", f"the clock reads {shown(seconds)}, outside the years 1 to 9999")
        # Round to the microsecond first: 1.001 is stored as 1.000999..., and must not read as 1000 ms.
        whole, fraction = divmod(seconds, 1)
        return int(whole) * 1000 + round(fraction * 1e6) // 1000

    @property
    def is_given(self) -> bool:
        return self._now is not None

    def wait_for(self, ms: int, patience: float) -> bool:
        """Spin until the clock reads `ms`, since a sleep would overshoot. False if `patience` seconds pass first."""
        deadline = monotonic() + patience
        while self.read() < ms:
            if monotonic() > deadline:
                return False
        return True

    def seconds(self) -> float:
        """The time for setting timers. Where a server decides, it is an estimate from its last reading."""
        if self._now is not None:
            return self._now()
        if self._server is None:
            return time.time()
        reading, taken = self._server
        return reading + monotonic() - taken
