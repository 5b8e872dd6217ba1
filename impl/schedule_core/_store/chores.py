"""Upkeep that a worker starts from its poll, and that must not hold up its claims."""

import threading
from collections.abc import Callable

from .._model.errors import ScheduleError
from .._runtime.logs import logger


class Chore:
    def __init__(self, name: str, work: Callable[[], object], interval: int) -> None:
        self._name, self._work, self._interval = name, work, interval
        self._last: int | None = None
        self._thread: threading.Thread | None = None

    def is_due(self, now: int) -> bool:
        """True once in each interval, unless it is still going on."""
        if self._last is not None and abs(now - self._last) < self._interval:
            return False
        if self._thread is not None and self._thread.is_alive():
            return False
        self._last = now
        return True

    def start(self, *, wait: bool) -> None:
        if wait:
            self._work()
        else:
            self._thread = threading.Thread(target=self._in_background, name=f"schedule-{self._name}", daemon=True)
            self._thread.start()

    def _in_background(self) -> None:
        try:
            self._work()
        except ScheduleError as error:  # the driver reports a store that is in trouble
            logger.debug("the %s stopped early: %s", self._name, error)
