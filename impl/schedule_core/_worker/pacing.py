"""The driver's two judgements: how much to claim, and when an expired lease may be taken."""

import math

from .._runtime.clock import monotonic

BATCH_TIME = 0.02  # seconds that a batch should last
FLUSH_TIME = 0.04  # outcomes are recorded, and waiting claims handed back, at least this often
_JITTER = 0.02  # seconds of lateness or clock movement that mean nothing


class Pace:
    """Sizes each batch by how fast the last one was finished.

    The store's own time is left out: a slow commit or a distant server calls for larger batches, not smaller.
    """

    def __init__(self) -> None:
        self.begin()

    def begin(self) -> None:
        self._since, self._finished = monotonic(), 0

    def count(self, finished: int) -> None:
        self._finished += finished

    def next_batch(self, free: int) -> int:
        rate = self._finished / max(monotonic() - self._since, 1e-6)
        return max(free, min(int(rate * BATCH_TIME), 4 * self._finished))


class Vigil:
    """Notices a sleep, a clock step or a long wait for a lock.

    Each of those can expire every lease at once, though the holders are alive. So after one, the others
    get two polls to renew before their leases are taken.
    """

    def __init__(self, poll: float) -> None:
        self._poll = poll
        self._last: tuple[float, int] | None = None  # monotonic() and the wall clock, at the last reading
        self._expected = math.inf  # the first reading is never late
        self._grace: tuple[float, int] | None = None  # when it ends, and the wall clock as it began
        self._again = False  # there has been another upset during the grace
        self.expired_by: int | None = None  # leases that ended by this time may be taken

    def expect(self, wait: float) -> None:
        """The next reading should come within this many seconds."""
        self._expected = monotonic() + wait

    def observe(self, now: int) -> bool:
        """Take a reading of the wall clock. True if something has upset the leases since the last."""
        tick = monotonic()
        late = tick - self._expected
        step = (now - self._last[1]) / 1000 - (tick - self._last[0]) if self._last else 0
        self._last, self._expected = (tick, now), tick
        upset = late > _JITTER or step > _JITTER
        if upset and (self._grace is None or late > self._poll):  # so late that the grace was no use to anyone
            self._grace, self._again, self.expired_by = (tick + 2 * self._poll, now), False, None
        elif upset:
            self._again = True
        if self._grace is not None and tick >= self._grace[0]:
            # Steady upsets must not put takeovers off for ever: what had expired by then has had its chance.
            self.expired_by = self._grace[1]
            self._grace, self._again = (tick + 2 * self._poll, now) if self._again else None, False
        if self._grace is None:
            self.expired_by = now
        elif self.expired_by is not None:
            self.expired_by = min(self.expired_by, now)
        return upset
