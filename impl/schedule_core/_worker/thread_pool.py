"""Where claimed work runs: the hand-over between the driver and at most `size` runs at a time."""

import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from .._model.records import ScheduleRecord
from .._runtime.clock import monotonic
from .executor import Caller, Failure, failed, working_for


class Slots:
    """Runs work on threads, which are started as they are needed and never keep the process alive.

    The queues are the only state that both sides touch, so the hot path takes no lock.
    """

    def __init__(self, caller: Caller, size: int, ring: Callable[[], None]) -> None:
        self.caller, self.size = caller, size
        self._ring = ring  # wakes the driver
        self.waiting: SimpleQueue[ScheduleRecord | None] = SimpleQueue()
        self.finished: deque[tuple[ScheduleRecord, Failure]] = deque()
        self.unstarted: deque[ScheduleRecord] = deque()
        self.changed: set[int] = set()  # what this registry has edited, and so must not start
        self.deadlines: dict[ScheduleRecord, float] = {}  # of running work that has a timeout
        self.closed = False
        self.pid = os.getpid()
        self._threads = 0

    def submit(self, records: list[ScheduleRecord], outstanding: int) -> None:
        """`outstanding` counts everything that is running or waiting, these included."""
        for record in records:
            self.waiting.put(record)
        try:
            self._staff(min(outstanding, self.size))
        except RuntimeError:  # no thread can be started, or the event loop has closed
            if not self._threads:
                self.take_back(0)  # or their leases would be renewed for ever, with nothing to run them
            raise

    def _staff(self, wanted: int) -> None:
        while self._threads < wanted:
            threading.Thread(target=self._work, name=f"schedule-slot-{self._threads}", daemon=True).start()
            self._threads += 1

    def take_back(self, keep: int) -> None:
        """Move what is waiting to `unstarted`, but for `keep` that have a free slot."""
        with suppress(Empty):
            while self.waiting.qsize() > keep and (record := self.waiting.get_nowait()) is not None:
                self.unstarted.append(record)

    def close(self) -> None:
        self.closed = True
        for _ in range(self._threads):
            self.waiting.put(None)

    def attempt(self, record: ScheduleRecord) -> Failure:
        """Run the executor on this thread, with the driver watching its timeout."""
        if not record._limited or record.timeout is None:
            return self.caller.attempt(record)
        self.deadlines[record] = monotonic() + record.timeout.total_seconds()
        self._ring()
        try:
            return self.caller.attempt(record)
        finally:
            self.deadlines.pop(record, None)

    def _work(self) -> None:
        working_for.set(self)
        while not self.closed:  # it is closed, too, in the child of a fork made by the executor
            try:
                record = self.waiting.get_nowait()
            except Empty:
                self._ring()
                record = self.waiting.get()
            if record is None:
                return
            if record._number in self.changed:
                self.unstarted.append(record)
                continue
            try:
                failure = self.attempt(record)
            except KeyboardInterrupt as error:
                failure = failed(record, error)
            self.finished.append((record, failure))
