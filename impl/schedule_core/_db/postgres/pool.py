"""A few connections, and a queue of the callers that wait for one."""

import threading
from bisect import insort
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import psycopg
from psycopg.errors import ConnectionTimeout

from ..._model.errors import ScheduleError
from ..._runtime.clock import monotonic
from ..._runtime.forking import no_fork
from ..base import PATIENCE
from .channel import notifications

Connection = psycopg.Connection[Any]

LONGEST_WAIT = 3 * PATIENCE  # seconds in the queue
_GIVE_WAY_FOR = PATIENCE / 2  # seconds for which newcomers go before a caller that has given way
_GROWTH_PAUSE = 1.0  # seconds for which no connection is opened, once the server has refused one


@dataclass(eq=False)
class Loan:
    place: float  # in the queue
    thread: int
    served: threading.Event = field(default_factory=threading.Event)
    connection: Connection | None = None  # once served, None means that it may open one
    failure: psycopg.Error | None = None
    reused: bool = False  # so the server may have dropped it unnoticed
    may_wait: bool = False  # for a lock, keeping its connection meanwhile


class Pool:
    """At most `size` connections, of which only `lock_waiters` may wait for a lock, so that the rest keep moving.

    Everything happens inside `no_fork`, so the child of a fork finds no lock held and nobody in the queue.
    """

    def __init__(
        self, connect: Callable[[], Connection], reusable: Callable[[Connection], bool], *, size: int, lock_waiters: int
    ) -> None:
        self._connect, self._reusable, self._size, self._lock_waiters = connect, reusable, size, lock_waiters
        self.idle: list[Connection] = []
        self._loans: list[Loan] = []
        self._queue: list[Loan] = []
        self._lock = threading.RLock()
        self._caller = threading.local()
        self._grow_after = 0.0
        self._closed = False

    @contextmanager
    def borrow(self) -> Iterator[tuple[Connection, Loan]]:
        gave_way = vars(self._caller).pop("gave_way", False)
        loan = Loan(place=monotonic() + (_GIVE_WAY_FOR if gave_way else 0), thread=threading.get_ident())
        with no_fork:
            try:
                yield self._acquire(loan), loan
            finally:
                self._release(loan)

    def give_way(self) -> None:
        """This thread has met a lock that it may not wait for. Its next try lets other callers go first."""
        self._caller.gave_way = True

    def drop_idle(self) -> None:
        with no_fork, self._lock:
            while self.idle:
                self.idle.pop().close()

    def close(self) -> None:
        """Calls that have begun may finish."""
        self._closed = True
        self.drop_idle()

    def _acquire(self, loan: Loan) -> Connection:
        with self._lock:
            # A call made inside another must not queue: all of the connections may be held by callers like it.
            if nested := any(other.thread == loan.thread for other in self._loans):
                self._lend(loan)
            else:
                self._enqueue(loan)
        deadline, first_try = monotonic() + LONGEST_WAIT, True
        while True:
            if not loan.served.wait(deadline - monotonic()):
                raise ScheduleError("store_busy", f"no connection came free in {LONGEST_WAIT:g} s: try again")
            if loan.failure is not None:
                raise psycopg.OperationalError(str(loan.failure))
            try:
                loan.connection = loan.connection or self._connect()
                return loan.connection
            except psycopg.Error as error:
                if nested:
                    raise
                with self._lock:
                    # The server may only be full. If another caller has a connection, or is getting one, share that.
                    may_get_one = first_try and len(self._loans) > 1 and not isinstance(error, ConnectionTimeout)
                    if not (may_get_one or self.idle or any(other.connection for other in self._loans)):
                        self._fail_queue(error)
                        raise
                    first_try = False
                    self._grow_after = monotonic() + _GROWTH_PAUSE
                    self._loans.remove(loan)
                    loan.served.clear()
                    self._enqueue(loan)

    def _fail_queue(self, error: psycopg.Error) -> None:
        """Give every waiting caller this error. Otherwise each in turn would wait for its own time-out."""
        while self._queue:
            waiting = self._queue.pop()
            waiting.failure = error
            waiting.served.set()

    def _enqueue(self, loan: Loan) -> None:
        insort(self._queue, loan, key=lambda waiting: waiting.place)
        self._serve()

    def _serve(self) -> None:
        while self._queue and len(self._loans) < self._size:
            if self._loans and not self.idle and monotonic() < self._grow_after:
                return
            self._lend(self._queue.pop(0))

    def _lend(self, loan: Loan) -> None:
        loan.connection = self.idle.pop() if self.idle else None
        loan.reused = loan.connection is not None
        loan.may_wait = sum(other.may_wait for other in self._loans) < self._lock_waiters
        self._loans.append(loan)
        loan.served.set()

    def _release(self, loan: Loan) -> None:
        with self._lock:
            for holder in (self._loans, self._queue):
                if loan in holder:
                    holder.remove(loan)
            if (connection := loan.connection) is not None:
                wanted = len(self.idle) + len(self._loans) < self._size and not self._closed
                if wanted and self._reusable(connection):
                    notifications(connection.pgconn)  # behind a pooler, what other programs listen for comes to us
                    self.idle.append(connection)
                else:
                    connection.close()  # which rolls back
            self._serve()
