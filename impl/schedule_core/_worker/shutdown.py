"""The timetable of a shutdown."""

import math

CANCEL_TIME = 0.5  # seconds for a cancelled coroutine to clean up
LAST_TRIES = 8  # at storing outcomes that the store has refused, once the time is up


class Drain:
    """Each `time_to_` question is answered yes just once."""

    def __init__(self, can_cancel: bool) -> None:
        self._can_cancel = can_cancel
        self._ask_at = self._cancel_at = self._over_at = math.inf
        self.said_goodbye = False
        self._tries_left = LAST_TRIES

    def end_within(self, timeout: float, tick: float) -> None:
        """A second shutdown can only shorten the first."""
        if (over_at := tick + timeout + CANCEL_TIME * self._can_cancel) < self._over_at:
            self._over_at = over_at
            self._ask_at = min(self._ask_at, tick + timeout / 2)
            self._cancel_at = tick + timeout

    @property
    def next_step(self) -> float:
        return min(self._ask_at, self._cancel_at, self._over_at)

    def time_to_ask(self, tick: float) -> bool:
        if due := tick >= self._ask_at:
            self._ask_at = math.inf
        return due

    def time_to_cancel(self, tick: float) -> bool:
        if due := tick >= self._cancel_at:
            self._cancel_at = math.inf
        return due

    def is_over(self, tick: float) -> bool:
        return tick >= self._over_at

    def may_try_again(self) -> bool:
        self._tries_left -= 1
        return self._tries_left >= 0
