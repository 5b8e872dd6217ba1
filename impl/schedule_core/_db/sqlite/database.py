"""SQLite: one file, one writer at a time, any number of processes on one machine."""

import os
import re
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ..._model.errors import InputError, ScheduleError
from ..._runtime.clock import monotonic, sleep
from ..._runtime.forking import no_fork
from ..base import PATIENCE, Database, Mode
from ..session import Session
from .presence import Presence
from .session import WORDS, SQLiteSession

WAL_LIMIT = 4 << 20
KNOCK = 0.0004  # seconds between tries at a lock that is taken
LONGEST_TURN = 0.1  # seconds of unbroken writing, after which a writer lets others in


class _Connection(sqlite3.Connection):
    durable: bool | None = None


class SQLite(Database):
    words = WORDS

    def __init__(self, path: str, *, create: bool) -> None:
        with self._errors(path):
            self.name = os.path.realpath(os.path.expanduser(path))
            _require_file(self.name, create)
        self._presence = Presence(self.name)
        self._writer = threading.Lock()
        self._turn_began = self._wrote = self._crowded_until = self._checked = 0.0
        self._commits = 0
        self._checkpointed = 0  # the size of the WAL at the last checkpoint, if it has not shrunk since
        super().__init__()

    def _connect(self) -> _Connection:
        # mode=rw: a file that has been removed is an error, not an invitation to make an empty one.
        address = re.sub("[%?#]", lambda mark: f"%{ord(mark[0]):X}", self.name.replace(os.sep, "/"))
        uri = f"file:///{address.lstrip('/')}?mode=rw"
        connection = sqlite3.connect(
            uri,
            timeout=0,
            isolation_level=None,
            cached_statements=256,
            check_same_thread=False,
            uri=True,
            factory=_Connection,
        )
        connection.text_factory = lambda data: data.decode(errors="replace")  # one damaged row must not hide the rest
        settings = f"wal_autocheckpoint=0 journal_size_limit={WAL_LIMIT} fullfsync=1 temp_store=MEMORY cache_size=-6000"
        for setting in settings.split():
            self._insist(connection, f"PRAGMA {setting}", monotonic() + PATIENCE)
        return connection

    def _reusable(self, connection: _Connection) -> bool:
        return not connection.in_transaction

    def prepare(self) -> None:
        with self._errors(self.name), self._borrow() as connection:
            # A commit writes whole pages, and ours touch a little of many. A file that has tables ignores this.
            connection.execute("PRAGMA page_size=2048")
            self._insist(connection, "PRAGMA journal_mode=WAL", monotonic() + PATIENCE)

    @contextmanager
    def session(self, mode: Mode, *, for_worker: bool = False) -> Iterator[Session]:
        deadline = monotonic() + PATIENCE
        writes = mode is Mode.WRITE or mode is Mode.DURABLE
        if writes:
            self._take_turn(deadline)
        try:
            with self._borrow() as connection:
                if writes:
                    if connection.durable is not (durable := mode is Mode.DURABLE):
                        self._insist(connection, f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}", deadline)
                        connection.durable = durable
                    self._insist(connection, "BEGIN IMMEDIATE", deadline)
                else:  # a reader can be refused too, while a WAL is being recovered or removed
                    connection.execute("BEGIN")
                    self._insist(connection, "PRAGMA schema_version", deadline)
                try:
                    yield (session := SQLiteSession(connection))
                    connection.execute("COMMIT")
                finally:
                    connection.rollback()
            if session.due is not None:
                self._presence.announce(session.due)
            if writes:
                self._commits += 1
                # Not at every commit: a page that is rewritten meanwhile has to be moved only once.
                if self._commits % 16 == 0 or monotonic() > self._checked + 0.5:
                    self._checkpoint()
        except sqlite3.Error as error:
            if not _is_busy(error):
                with no_fork:
                    self._drop_idle()  # one that was opened while the file was read-only would stay so
            raise _mapped(error, self.name) from error
        finally:
            if writes:
                self._wrote = monotonic()
                self._writer.release()

    # SQLite's own busy handler backs off so far that a busy writer starves the rest, renewals included.
    # Here waiters knock at a steady pace, and a writer that comes straight back stands aside for one
    # knock: always if it has lately had to wait itself, and otherwise once in every LONGEST_TURN.

    def _take_turn(self, deadline: float) -> None:
        now = monotonic()
        if now - self._wrote > KNOCK:
            self._turn_began = now
        elif now < self._crowded_until or now - self._turn_began > LONGEST_TURN:
            sleep(KNOCK if now < self._crowded_until else 3 * KNOCK)
            self._turn_began = now
        if not self._writer.acquire(blocking=False):
            self._crowded_until = now + LONGEST_TURN
            if not self._writer.acquire(timeout=max(0, deadline - monotonic())):
                raise _busy(self.name)

    def _insist(self, connection: sqlite3.Connection, sql: str, deadline: float) -> None:
        while True:
            try:
                connection.execute(sql).fetchall()
                return
            except sqlite3.OperationalError as error:
                now = monotonic()
                if not _is_busy(error) or now > deadline:
                    raise
            self._crowded_until = now + LONGEST_TURN
            sleep(KNOCK if deadline - now > PATIENCE - 1 else 2 * KNOCK)

    def _checkpoint(self) -> None:
        """Empty a long WAL into the file, holding the write lock meanwhile.

        Before SQLite 3.51.3, a commit that restarts the WAL just as another connection begins a checkpoint
        can lose rows (sqlite.org/wal.html, "The WAL-Reset Bug"). Under the lock there is no such commit.
        A restart cuts the WAL back to WAL_LIMIT, so only a longer one needs this.
        """
        with suppress(OSError, sqlite3.Error, ScheduleError):  # the data is safe; a later write tries again
            size = os.stat(f"{self.name}-wal").st_size
            if size <= WAL_LIMIT:
                self._checkpointed = 0
            elif not 0 <= size - self._checkpointed < WAL_LIMIT // 4:  # a long reader may have held it back
                with self._borrow() as holder, self._borrow() as mover:
                    mover.execute("PRAGMA schema_version").fetchall()
                    holder.execute("BEGIN IMMEDIATE")
                    try:
                        mover.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                    finally:
                        holder.rollback()
                self._checkpointed = size
        self._checked = monotonic()

    def maintain(self) -> None:
        self._checkpoint()  # for applications' connections, which `join` has told to leave it to us

    @contextmanager
    def join(self, connection: Any) -> Iterator[Session]:
        if not isinstance(connection, sqlite3.Connection):
            raise InputError(
                "invalid_rule", f"connection must be a sqlite3.Connection, not {type(connection).__name__}"
            )
        with self._errors(self.name):
            session = SQLiteSession(connection)
            (path,) = session.column("SELECT file FROM pragma_database_list WHERE name = 'main'", {})
            if not path or not os.path.samefile(path, self.name):
                raise InputError("invalid_rule", f"connection is not to this registry's database, {self.name}")
            connection.execute("PRAGMA wal_autocheckpoint=0")  # see _checkpoint
            began = not connection.in_transaction
            if began:
                self._checkpoint()
                connection.execute("BEGIN IMMEDIATE")
            connection.execute("SAVEPOINT schedule_core")
            try:
                session.execute("DELETE FROM schedule_meta WHERE 0", {})  # a deferred BEGIN has no lock yet
                yield session
                connection.execute("RELEASE schedule_core")
                if began and _autocommits(connection):
                    connection.execute("COMMIT")
            except BaseException:
                if connection.in_transaction:
                    for undo in ["ROLLBACK"] if began else ["ROLLBACK TO schedule_core", "RELEASE schedule_core"]:
                        connection.execute(undo)
                raise

    @staticmethod
    @contextmanager
    def _errors(name: str) -> Iterator[None]:
        try:
            yield
        except ScheduleError:
            raise
        except (sqlite3.Error, OSError, ValueError) as error:
            raise _mapped(error, name) from error

    def listen(self, worker: str, wake: Callable[[int], None]) -> None:
        self._presence.listen(worker, wake)

    def enrol(self, worker: str) -> None:
        self._presence.enrol(worker)

    def dead(self) -> list[str]:
        return self._presence.dead()

    def forget(self, dead: Iterable[str]) -> None:
        self._presence.forget(dead)

    def close(self, leases_last: float = 0) -> None:
        super().close()
        self._presence.leave(leases_last)

    def in_child(self) -> None:
        self._writer = threading.Lock()


_making = threading.Lock()


def _require_file(path: str, create: bool) -> None:
    # Closing any descriptor of a file drops this process's SQLite locks on it. So only a file that did
    # not exist is opened here, and no other thread gets past this point before it is closed again.
    with no_fork, _making:
        if create and not os.path.exists(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    if not os.path.isfile(path):
        raise ScheduleError("store_error", f"there is no database file at {path}")
    if os.path.getsize(path) == 1:  # SQLite takes such a file for an empty one, and would overwrite it
        raise ScheduleError("store_error", f"cannot use {path}: file is not a database")


def _autocommits(connection: sqlite3.Connection) -> bool:
    setting = getattr(connection, "autocommit", None)  # new in Python 3.12
    return setting if isinstance(setting, bool) else connection.isolation_level is None


def _is_busy(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)


def _busy(name: str) -> ScheduleError:
    return ScheduleError("store_busy", f"another writer is holding {name}: end its transaction, or try again")


def _mapped(error: Exception, name: str) -> ScheduleError:
    return _busy(name) if _is_busy(error) else ScheduleError("store_error", f"cannot use {name}: {error}")
