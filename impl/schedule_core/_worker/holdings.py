"""The driver's books: the claims that a worker holds, and what the store has still to be told about them."""

import math
from collections import deque
from typing import TypeVar

from .._model.records import ScheduleRecord
from .._runtime.clock import monotonic
from .._runtime.logs import logger
from .._store import finish as outcomes
from .._store.transaction import Transaction
from .executor import INTERRUPTED, Failure
from .pacing import FLUSH_TIME
from .thread_pool import Slots

T = TypeVar("T")


class Holdings:
    """Only the driver's thread changes these, but for `swept`, which belongs to the threads that sweep."""

    def __init__(self, worker: str, slots: Slots) -> None:
        self._worker, self._slots = worker, slots
        # Claims whose outcomes are not yet stored, by schedule number.
        self._claims: dict[int, ScheduleRecord] = {}
        self.swept: dict[int, ScheduleRecord] = {}
        # The news. A failed write leaves it for the next turn.
        self._finished: list[tuple[ScheduleRecord, Failure]] = []
        self._unstarted: list[ScheduleRecord] = []
        self._overran: list[ScheduleRecord] = []
        self._ended: set[int] = set()  # the numbers in the first two
        self._flush_at = math.inf

    def __bool__(self) -> bool:
        return bool(self._claims or self.swept)

    @property
    def has_news(self) -> bool:
        return bool(self._ended or self._overran)

    def numbers(self) -> list[int]:
        return [*self._claims.copy(), *self.swept.copy()]

    def running(self) -> dict[int, ScheduleRecord]:
        """What will still be held once the news is stored."""
        held = self._claims | self.swept
        return {number: held[number] for number in held.keys() - self._ended}

    def free_slots(self) -> int:
        """Negative while claims are waiting for a slot."""
        return self._slots.size - len(self._claims.keys() - self._ended)

    def collect_at(self) -> float:
        """When there may be news that no slot will ring for."""
        return min([self._flush_at, *self._slots.deadlines.copy().values()])

    def add(self, records: list[ScheduleRecord]) -> None:
        self._claims.update({record._number: record for record in records})
        self._flush_at = monotonic() + FLUSH_TIME
        self._slots.submit(records, len(self._claims))

    def collect(self, *, stopping: bool) -> int:
        """Gather what the slots have to report. Returns how many runs have finished."""
        slots, tick = self._slots, monotonic()
        if slots.waiting.empty():  # looked at first: a slot that finishes after this finds nothing to do, and rings
            self._flush_at = math.inf
        finished = _drain(slots.finished)
        self._finished += finished
        self._ended.update([record._number for record, _ in finished])
        if stopping:
            slots.take_back(0)
        elif tick >= self._flush_at:
            slots.take_back(max(0, self.free_slots() + slots.waiting.qsize()))
            self._flush_at = tick + FLUSH_TIME
        unstarted = _drain(slots.unstarted)
        self._unstarted += unstarted
        self._ended.update([record._number for record in unstarted])
        if slots.changed:  # an edit spoils only the claim that was made before it
            slots.changed -= slots.changed.copy() - (self._claims.keys() - self._ended)
        for record, deadline in slots.deadlines.copy().items():
            if tick >= deadline and slots.deadlines.pop(record, None) is not None:
                logger.warning("%s has outlasted its timeout, but a thread cannot be stopped", record.id)
                self._overran.append(record)
        return len(finished)

    def report(self, tx: Transaction) -> None:
        outcomes.overrun(tx, self._worker, self._overran)
        self.record(tx, self._finished)
        outcomes.hand_back(tx, self._worker, self._unstarted)

    def reported(self) -> None:
        """The transaction that was given the news has committed."""
        for number in self._ended:
            if self._claims.pop(number, None) is None:
                self.swept.pop(number, None)
        self._finished, self._unstarted, self._overran, self._ended = [], [], [], set()

    def record(self, tx: Transaction, finished: list[tuple[ScheduleRecord, Failure]]) -> int:
        """Store these outcomes. Returns how many were accepted."""
        done = [record for record, failure in finished if failure is None]
        failed = {record: failure or None for record, failure in finished if failure is not None}
        cut_short = [record for record, failure in failed.items() if failure == INTERRUPTED]
        accepted = outcomes.complete(tx, self._worker, done) + outcomes.abandon(tx, self._worker, cut_short)
        accepted += outcomes.retry(tx, self._worker, failed)  # those just abandoned are no longer held
        if accepted < len(finished):
            logger.info("%d outcomes came after their leases had ended, and were refused", len(finished) - accepted)
        return accepted


def _drain(queue: deque[T]) -> list[T]:
    return [queue.popleft() for _ in range(len(queue))]
