"""How long a schedule waits before another try. The rules give bounds, and the library chooses within them."""

from typing import NamedTuple

from .state import Constants, Delay, Schedule


class Bounds(NamedTuple):
    least: int
    most: int

    def delay(self, chosen: int | None, now: int) -> Delay:
        return Delay(now, now + (self.most if chosen is None else max(self.least, min(chosen, self.most))))


def after_failure(s: Schedule, raised: bool, c: Constants) -> Bounds:
    """After an exception the wait differs between schedules, so that what fails together does not return together."""
    if s.terms.backoff:
        length = s.terms.backoff[min(s.failures, len(s.terms.backoff) - 1)]
        return Bounds(length, length)
    if raised:
        length = _doubled(c.first_delay, s.failures, c.longest_backoff)
        return Bounds(length - length // 4, length)
    length = _doubled(c.first_delay, s.attempt - 1, c.longest_delay)
    return Bounds(length, length)


def after_loss(s: Schedule, c: Constants) -> Bounds | None:
    """None the first time. After that, schedules that crashed together drift apart, and a killer dies alone."""
    return None if s.losses == 0 else Bounds(0, _doubled(c.first_delay, s.losses, c.longest_delay))


def _doubled(length: int, times: int, longest: int) -> int:
    while times > 0 and length < longest:
        length, times = length * 2, times - 1
    return min(length, longest)
