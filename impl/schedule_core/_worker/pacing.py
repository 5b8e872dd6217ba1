"""Three of the core's judgements: how much to claim, when to try again, and when an expired lease may be taken."""

import math
from collections.abc import Collection

from .._model.requests import Takeover
from .protocol import Now

BATCH_TIME = 0.02  # seconds that a batch should last


class BatchSizer:
    """Sizes each batch by how fast the last one was finished.

    The store's own time is left out: a slow commit or a distant server calls for larger batches, not smaller.
    """

    def __init__(self) -> None:
        self.begin(0)

    def begin(self, tick: float) -> None:
        self._since, self.finished = tick, 0

    def ahead_of(self, free: int, tick: float) -> int:
        """How many to claim beyond the free slots."""
        rate = self.finished / max(tick - self._since, 1e-6)
        return max(0, min(int(rate * BATCH_TIME), 4 * self.finished) - free)


class Backoff:
    """A wait that doubles with each miss in a row."""

    def __init__(self, first: float, longest: float) -> None:
        self._first, self._longest = first, longest
        self.reset()

    def reset(self) -> None:
        self.misses, self.until = 0, -math.inf

    def miss(self, tick: float) -> None:
        self.until = tick + min(self._first * 2 ** min(self.misses, 20), self._longest)
        self.misses += 1


class TakeoverGrace:
    """Notices a sleep, a clock step or a store that was out of reach.

    Each of those can expire every lease at once, though the holders are alive. So after one, the others
    get two polls to renew before their leases are taken. So does a holder whose row was locked.
    """

    def __init__(self, poll: float, tolerance: float) -> None:
        self._poll, self._tolerance = poll, tolerance  # a shorter upset cannot cost a healthy worker its lease
        self._last: Now | None = None
        self._expected = math.inf  # the first reading is never late
        self._grace: Now | None = None  # the moment at which it began
        self._again = False  # there has been another upset since
        self._forfeit_by: int | None = None  # leases that ran out by this time have had their grace
        self._locked: dict[int, float] = {}  # when each expired lease was last found locked

    def expect(self, tick: float) -> None:
        """The next reading should come by then."""
        self._expected = tick

    def observe(self, now: Now) -> bool:
        """True if something has upset the leases since the last reading."""
        late = now.tick - self._expected
        step = (now.wall - self._last.wall) / 1000 - (now.tick - self._last.tick) if self._last else 0
        self._last, self._expected = now, now.tick
        upset = late > self._tolerance or abs(step) > self._tolerance
        if upset and (self._grace is None or late > self._poll):  # so late that the grace was no use to anyone
            self.begin(now)
        elif upset:
            self._again = True
        if self._grace is not None and now.tick >= self._grace.tick + 2 * self._poll:
            # Steady upsets must not put takeovers off for ever: what had expired by then has had its chance.
            self._forfeit_by = int(self._grace.wall)
            self._grace, self._again = now if self._again else None, False
        return upset

    def begin(self, now: Now) -> None:
        self._grace, self._again, self._forfeit_by = now, False, None

    def found_locked(self, ids: Collection[int], tick: float) -> None:
        self._locked.update(dict.fromkeys(ids, tick))

    def permit(self, expiry: int, now: Now) -> Takeover | None:
        """What may be taken over now, given that the first lease runs out at `expiry`."""
        self._locked = {id: tick for id, tick in self._locked.items() if now.tick < tick + 2 * self._poll}
        if self._forfeit_by is not None and expiry <= self._forfeit_by:
            return Takeover(expired_by=self._forfeit_by, spare=self._locked)
        if self._grace is None:
            return Takeover(not_after=int(now.wall + 1000 * self._tolerance), spare=self._locked)
        return None
