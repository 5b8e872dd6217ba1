"""What the store needs from a database, and a pool for connections that cost too little to need a cap."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from enum import Enum
from typing import Any

from .._model.errors import ScheduleError
from .._model.requests import Wake
from .._runtime.forking import ForkAware, no_fork, watch
from .migration import Migration
from .session import Session

PATIENCE = 10.0  # seconds that a caller waits for a lock before store_busy


class Mode(Enum):
    READ = "each statement sees what is committed"
    SNAPSHOT = "all statements see one moment"
    WRITE = "may be synced later, where losing it only repeats a run"
    URGENT = "like WRITE, and work is waiting for it, so no upkeep may come first"
    DURABLE = "survives power loss once committed"


class Conflict(ScheduleError):
    """The transaction lost a race and changed nothing. Running it again may succeed."""


class Database(ForkAware, ABC):
    name: str  # for messages; never holds a password
    has_clock = False  # its sessions have a `server_time`

    def __init__(self) -> None:
        self._idle: list[Any] = []
        self._closed = False
        watch(self)

    @abstractmethod
    def session(self, mode: Mode, *, for_worker: bool = False) -> AbstractContextManager[Session]:
        """A transaction that commits unless the block raises. Failures become ScheduleErrors.

        One that is `for_worker` never waits for a connection behind the application's calls.
        """

    @abstractmethod
    def join(self, connection: Any, *, writes: bool = True) -> AbstractContextManager[Session]:
        """An all-or-nothing part of the transaction on the application's own connection. See `borrowing`."""

    @abstractmethod
    def migration(self) -> AbstractContextManager[Migration]:
        """Wait for the turn to migrate, however long another has it. Failures become ScheduleErrors."""

    @abstractmethod
    def _connect(self) -> Any: ...

    @abstractmethod
    def listen(self, worker: str, wake: Callable[[Wake], None]) -> None:
        """Pass what others announce to `wake`, from a thread, until `close`."""

    def announce(self, wake: Wake) -> None:
        """Tell every other worker. Only a database that sends wake-ups `to_few` is asked to."""

    def prepare(self) -> None:
        """Called once the database is known to be one that we may change."""

    def maintain(self) -> None:
        """Called at each poll."""

    def enrol(self, worker: str) -> None:
        """Called before each claim: make it possible to prove this worker's death."""

    def dead(self) -> list[str]:
        """The workers that are provably gone."""
        return []

    def forget(self, dead: Iterable[str]) -> None:
        """Called once the leases of these dead workers have been released."""

    def close(self, leases_last: float = 0) -> None:
        """`leases_last` is for how many more seconds this worker's work may still be running."""
        self._closed = True
        with no_fork:
            self.drop_idle()

    def before_fork(self) -> None:
        self.drop_idle()

    def require_open(self) -> None:
        if self._closed:
            raise ScheduleError("store_error", "this registry has been disposed: open a new one")

    @contextmanager
    def borrow(self) -> Iterator[Any]:
        self.require_open()
        with no_fork:
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = self._connect()
            try:
                yield connection
            finally:
                if self._closed or len(self._idle) >= 8 or not self._reusable(connection):
                    connection.close()
                else:
                    self._idle.append(connection)

    @abstractmethod
    def _reusable(self, connection: Any) -> bool:
        """Whether it is sound and outside any transaction. Closing one that is not rolls it back."""

    def drop_idle(self) -> None:
        while True:
            try:
                self._idle.pop().close()
            except IndexError:
                return
