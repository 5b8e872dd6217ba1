"""The background thread that claims work when it is due, keeps its leases alive and records its outcomes.

It holds one timer, for the earliest thing that it has to do, and rereads the wall clock each time it wakes.
Whatever has piled up since the last turn goes to the store in one transaction.
"""

import math
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from queue import Empty, SimpleQueue

from .._model.errors import ScheduleError
from .._model.records import ScheduleRecord
from .._runtime.clock import monotonic
from .._runtime.logs import logger
from .._store import Store
from .._store import claim as claiming
from .._store import finish as outcomes
from .._store.claim import Batch, Worker
from .._store.maintain import Survey
from .._store.transaction import Transaction
from .executor import INTERRUPTED, working_for
from .holdings import Holdings
from .pacing import Pace, Vigil
from .thread_pool import Slots

_NEVER = math.inf
_LONGEST_WAIT = 3600.0  # far longer ones overflow
_LEAD = 0.0002  # a sleeping thread wakes about this late, so the last of a wait is spent awake


class Driver:
    def __init__(
        self,
        store: Store,
        worker: Worker,
        make_slots: Callable[[Callable[[], None]], Slots],
        poll: float,
        tend: Callable[[], Survey],
    ) -> None:
        self._store, self._worker, self._poll, self._tend = store, worker, poll, tend
        self._inbox: SimpleQueue[float] = SimpleQueue()  # due times to wake for; _NEVER just wakes it
        self.slots = make_slots(lambda: self._inbox.put(_NEVER))
        self.claiming = False
        self._lock = threading.Lock()  # guards starting the thread, and its decision to end
        self._thread: threading.Thread | None = None
        self._stop_by = _NEVER
        self._held = Holdings(worker.name, self.slots)
        self._due = _NEVER  # by the wall clock, in ms; the other times are monotonic seconds
        self._poll_at = self._renew_at = 0.0
        self._renew_every = worker.lease / 1000 / 3
        self._takeovers = False  # some lease had run out at the last poll
        self._pace, self._vigil = Pace(), Vigil(poll)

    # Called from other threads

    def start(self) -> None:
        with self._lock:
            if self.claiming or self.stopping:
                return
            self.claiming = True
            self._store.observer = self._notice
            self._store.database.listen(self._worker.name, self._inbox.put)
            self._ensure_thread()
        self._inbox.put(_NEVER)

    @property
    def stopping(self) -> bool:
        return self._stop_by != _NEVER

    def busy(self) -> list[int]:
        """What the executor is running or is about to, which this registry must not claim again."""
        return self._held.numbers()

    def _notice(self, due: int | None, edited: Collection[int]) -> None:
        self.slots.changed.update(edited)
        if due is not None:
            self._inbox.put(due)

    def run_here(self, record: ScheduleRecord) -> bool:
        """Run a sweep's claim on the caller's thread, while the driver's keeps its lease. True if dispatched."""
        with self._lock:
            if not (too_late := self.stopping):
                self._held.swept[record._number] = record
                self._ensure_thread(record._read_at)
        if too_late:  # dispose has not waited for this claim, so it must not start
            with suppress(ScheduleError):
                self._store.write(outcomes.hand_back, self._worker.name, [record])
            return False
        mark, interrupt = working_for.set(self.slots), None
        try:
            failure = self.slots.attempt(record)
        except KeyboardInterrupt as error:
            failure, interrupt = INTERRUPTED, error
        finally:
            working_for.reset(mark)
        if self.slots.closed:
            return False  # disposed meanwhile, or this is the child of a fork
        try:
            accepted = self._store.write(self._held.record, [(record, failure)])
        except BaseException:
            self.slots.finished.append((record, failure))  # the write is tried again, not the executor
            self._inbox.put(_NEVER)
            raise
        del self._held.swept[record._number]
        if self.stopping:
            self._inbox.put(_NEVER)
        if interrupt is not None:
            raise interrupt
        return failure is None and accepted == 1

    def stop(self, timeout: float) -> None:
        """Claim no more, and give running work this long to finish."""
        with self._lock:
            self.claiming = False
            self._stop_by = min(self._stop_by, monotonic() + timeout)
        self._inbox.put(_NEVER)

    def join(self) -> None:
        thread = self._thread
        if thread is not None:  # the extra second is for the last write, which may meet a locked store
            thread.join(min(max(0, self._stop_by - monotonic()) + 1, threading.TIMEOUT_MAX))
        self.slots.close()

    def _ensure_thread(self, now: int | None = None) -> None:
        if self._thread is None:
            self._vigil = Vigil(self._poll)  # the time since the last sweep is no upset
            if now is not None:
                self._vigil.observe(now)
            self._renew_at = monotonic() + self._renew_every
            self._thread = threading.Thread(target=self._run, name="schedule-driver", daemon=True)
            self._thread.start()

    # The driver's own thread

    def _run(self) -> None:
        working_for.set(self.slots)
        troubles = 0
        if not self.claiming:  # a sweep has just claimed, and will most likely be done before anything is due
            wait = min(self._renew_every, self._poll, _LONGEST_WAIT)
            self._vigil.expect(wait)
            self._sleep(wait)
        while not self.slots.closed:
            last_turn = monotonic() >= self._stop_by
            try:
                self._turn()
                wait = self._wait()
            except BaseException as error:  # nothing may stop the driver
                if not troubles and not self.slots.closed:
                    unexpected = not isinstance(error, ScheduleError)
                    logger.error("the driver cannot work, and will keep trying: %s", error, exc_info=unexpected)
                troubles += 1
                waited = isinstance(error, ScheduleError) and error.code == "store_busy"
                if not last_turn:
                    self._back_off(0 if waited else min(0.05 * 2 ** min(troubles, 10), self._poll, 2))
                wait = 0
            else:
                if troubles:
                    logger.warning("the driver is working again")
                troubles = 0
                self._vigil.expect(wait)  # not after a failure: that time counts as a long wait for the lock
            if last_turn or (self.stopping and self._retire()):
                return
            self._sleep(wait)
            if not self.claiming and self._retire():
                return

    def _retire(self) -> bool:
        with self._lock:
            idle = not (self.claiming or self._held)
            if idle and not self.stopping:
                self._thread = None  # the next sweep starts another
            return idle

    def _sleep(self, wait: float) -> None:
        with suppress(Empty):
            self._due = min(self._due, self._inbox.get(timeout=wait))
            while True:
                self._due = min(self._due, self._inbox.get_nowait())

    def _back_off(self, wait: float) -> None:
        until = monotonic() + wait
        while (left := min(until, self._stop_by) - monotonic()) > 0:
            self._sleep(left)

    def _wait(self) -> float:
        tick = monotonic()
        # A clock step must be noticed without anybody ringing, so no wait is longer than a poll.
        wait = min(min(self._renew_at, self._stop_by, self._held.collect_at()) - tick, self._poll, _LONGEST_WAIT)
        if self.claiming:
            wait = min(wait, self._poll_at - tick)
            if self._due != _NEVER and self._held.free_slots() > 0:
                wait = min(wait, self._due / 1000 - self._store.clock.seconds() - _LEAD)
        return max(wait, 0)

    def _turn(self) -> None:
        held = self._held
        self._pace.count(held.collect(stopping=self.stopping))
        if self.claiming:
            if monotonic() >= self._poll_at:
                self._look_around()
        elif held or not self.stopping:
            self._observe(self._store.read(lambda tx: tx.now))
        if monotonic() >= self._renew_at and not held:
            self._renew_at = monotonic() + self._renew_every
        free = held.free_slots() if self.claiming else 0
        # With a transaction to make anyway, look for work too: an outcome may have unblocked the line.
        claim = free > 0 and (held.has_news or self._due <= self._store.clock.read())
        if held.has_news or claim or monotonic() >= self._renew_at:
            self._exchange(self._pace.next_batch(free) if claim else 0)

    def _observe(self, now: int) -> None:
        if self._vigil.observe(now):
            self._renew_at = 0

    def _look_around(self) -> None:
        survey = self._tend()
        self._observe(survey.now)
        ready = self._store.read(claiming.next_ready, self._worker, self.busy())
        expiry = _NEVER if survey.first_expiry is None else survey.first_expiry
        self._takeovers = expiry <= survey.now
        self._due = -_NEVER if self._takeovers else _NEVER if ready is None else ready
        self._poll_at = monotonic() + min(self._poll, _NEVER if self._takeovers else (expiry - survey.now) / 1000)

    def _exchange(self, wanted: int) -> None:
        """Tell the store what has happened, and claim up to `wanted` schedules."""
        if wanted:
            self._store.database.enrol(self._worker.name)
        batch, self._due, renewed = self._store.write(self._transact, wanted)
        self._held.reported()
        if renewed is not None:
            self._renew_at = renewed + self._renew_every
        if batch is not None:
            self._pace.begin()
            self._takeovers &= batch.more or batch.blocked
            if batch.records:
                self._held.add(batch.records)

    def _transact(self, tx: Transaction, wanted: int) -> tuple[Batch | None, float, float | None]:
        """Returns the batch, when to claim next, and when the leases were renewed, if they were."""
        worker, running = self._worker, self._held.running()
        self._observe(tx.now)
        renewed = tick if (tick := monotonic()) >= self._renew_at else None
        if renewed is not None:
            outcomes.renew(tx, worker.name, running.values(), worker.lease)
        self._held.report(tx)
        if not (wanted and self.claiming):  # it may have been stopped while it waited for the lock
            return None, self._due, renewed
        expired_by = self._vigil.expired_by if self._takeovers else None
        batch = claiming.claim(tx, worker, wanted, busy=running, expired_by=expired_by)
        if batch.more or batch.blocked:
            return batch, -_NEVER if batch.more else _NEVER, renewed
        ready = claiming.next_ready(tx, worker, running)
        # What is due and was not claimed is locked by another transaction: look again soon, not at once.
        return batch, _NEVER if ready is None else ready if ready > tx.now else tx.now + 20, renewed
