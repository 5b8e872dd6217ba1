"""SQLite: one file, one writer at a time, any number of processes on one machine."""

import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any

from ..._model.errors import InputError, ScheduleError
from ..._model.requests import Wake
from ..._runtime.clock import monotonic, sleep
from ..._runtime.forking import no_fork
from ..base import PATIENCE, Database, Mode
from ..borrowing import AIOSQLITE, SQLITE3, borrow
from ..migration import Migration
from ..session import Session
from . import application
from .connection import Connection
from .errors import busy, is_busy, mapped, mapping_errors, unusable
from .files import identity, require_file
from .locks import close_spare_descriptors
from .migration import migration
from .presence import Presence
from .session import SQLiteSession
from .turns import Turns
from .wal import WAL_LIMIT, Checkpointer

_SETTINGS = (
    "wal_autocheckpoint=0",
    f"journal_size_limit={WAL_LIMIT}",
    "fullfsync=1",
    "foreign_keys=OFF",  # the default, in most builds. A migration drops tables that others may refer to
    "temp_store=MEMORY",
    "cache_size=-6000",
)
_GAP = 0.00002  # seconds for which an application that writes flat out, and takes no turns, leaves the lock free


class SQLite(Database):
    def __init__(self, path: str, *, create: bool) -> None:
        with mapping_errors(path):
            self.name = os.path.realpath(os.path.expanduser(path))
            require_file(self.name, create=create)
            self._file = identity(self.name)
        self._displaced: str | None = None  # the first of its files that was found deleted, moved or replaced
        self._presence = Presence(self.name)
        self._wake: Callable[[Wake], None] | None = None  # this registry's own worker
        self._turns = Turns(self.name)
        self._checkpointer = Checkpointer(self.name, self._checkpoint)
        super().__init__()
        self._close_spare_descriptors()  # those of registries that were dropped without being disposed

    def _connect(self) -> Connection:
        self._refuse_if_displaced(None if identity(self.name) == self._file else self.name)
        return Connection(self.name, self._file)

    def _reusable(self, connection: Connection) -> bool:
        return self._displaced is None and not connection.in_transaction

    @contextmanager
    def _connection(self, deadline: float) -> Iterator[Connection]:
        try:
            with self.borrow() as connection:
                if not connection.configured:
                    for setting in _SETTINGS:
                        self._retry_while_busy(connection, f"PRAGMA {setting}", deadline)
                    connection.configured = True
                if not connection.uses_wal:
                    self._turns.retry_while_busy(connection.attach_to_wal, deadline)
                try:
                    yield connection
                except sqlite3.DatabaseError:  # a changed file may be the cause, and is the better thing to report
                    connection.look_for_overwriting()
                    self._refuse_if_displaced(connection.displaced_file())
                    raise
        except (sqlite3.Error, OSError) as error:
            if not is_busy(error):
                with no_fork:
                    self.drop_idle()  # one that was opened while the file was read-only would stay so
            raise mapped(error, self.name) from error

    def _retry_while_busy(self, connection: Connection, sql: str, deadline: float) -> None:
        self._turns.retry_while_busy(lambda: connection.attempt(sql), deadline)

    def _refuse_if_displaced(self, file: str | None) -> None:
        """It is for good: ids and leases from before would mean other things in another file."""
        if file := self._displaced or file:
            self._displaced = file
            self.drop_idle()
            what = "it" if file == self.name else os.path.basename(file)
            raise unusable(
                self.name, f"{what} was deleted, moved or replaced while it was open: restart, or open a new registry"
            )

    def prepare(self) -> None:
        deadline = monotonic() + PATIENCE
        with self._connection(deadline) as connection:
            # A commit writes whole pages, and ours touch a little of many. A file that has tables ignores this.
            connection.execute("PRAGMA page_size=2048")
            self._retry_while_busy(connection, "PRAGMA journal_mode=WAL", deadline)
            if not connection.uses_wal:
                self._turns.retry_while_busy(connection.attach_to_wal, deadline)

    def session(self, mode: Mode, *, for_worker: bool = False) -> AbstractContextManager[Session]:
        return self._read() if mode is Mode.READ or mode is Mode.SNAPSHOT else self._write(mode)

    @contextmanager
    def _read(self) -> Iterator[Session]:
        deadline = monotonic() + PATIENCE
        with self._connection(deadline) as connection:
            self._refuse_if_displaced(connection.displaced_file())
            connection.execute("BEGIN")
            try:
                # A reader can be refused too, while a WAL is being recovered or removed.
                self._retry_while_busy(connection, "PRAGMA schema_version", deadline)
                yield SQLiteSession(connection)
            finally:
                connection.rollback()

    @contextmanager
    def _write(self, mode: Mode) -> Iterator[Session]:
        deadline, turns, durable = monotonic() + PATIENCE, self._turns, mode is Mode.DURABLE
        turns.take(deadline)
        try:
            if mode is not Mode.URGENT:
                self._checkpointer.before_write()
            with self._connection(deadline) as connection:
                if connection.durable is not durable:
                    level = "FULL" if durable else "NORMAL"
                    self._retry_while_busy(connection, f"PRAGMA synchronous={level}", deadline)
                    connection.durable = durable
                try:
                    turns.retry_while_busy(connection.begin_writing, deadline)
                    self._refuse_if_displaced(self.name if connection.overwritten else None)
                    yield (session := SQLiteSession(connection))
                    self._refuse_if_displaced(connection.displaced_file())
                    connection.execute("COMMIT")
                finally:
                    connection.end()
            if session.wake is not None:
                self._presence.announce(session.wake)
            self._checkpointer.after_commit()
        finally:
            turns.give_back()

    def _checkpoint(self, wait: float) -> bool:
        """Move the WAL into the file, and return whether all of it went. See `has_reset_bug` for why it locks."""
        deadline = monotonic() + wait
        with self._connection(deadline) as holder:
            self._refuse_if_displaced(holder.displaced_file())
            with self._connection(deadline) as mover:
                try:
                    while not holder.begin_writing():
                        if monotonic() >= deadline:
                            raise busy(self.name)
                        sleep(_GAP)
                    self._refuse_if_displaced(holder.displaced_file())
                    ((blocked, frames, moved),) = mover.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                finally:
                    holder.end()
        return not blocked and frames == moved

    def migration(self) -> AbstractContextManager[Migration]:
        return migration(self, self.drop_idle)

    def maintain(self) -> None:
        self._checkpointer.notice_other_writers()

    @contextmanager
    def join(self, connection: Any, *, writes: bool = True) -> Iterator[Session]:
        borrowed = borrow(connection, SQLITE3, AIOSQLITE)
        with mapping_errors(self.name), application.as_sqlite3(borrowed) as theirs:
            with self._connection(monotonic() + PATIENCE) as ours:
                ours.look_for_overwriting()
                self._refuse_if_displaced(ours.displaced_file())
            if not application.is_connected_to(theirs, self.name):
                raise InputError("invalid_rule", f"connection is not to this registry's database, {self.name}")
            if not writes:
                yield SQLiteSession(theirs)
                return
            if not theirs.in_transaction:
                self._checkpointer.empty_if_long()
            # It holds the write lock by then, so no statement waits.
            with application.savepoint(theirs), borrowed.loan.cancellable(in_mid_statement=False):
                self._require_write_lock_is_taken()
                yield (session := SQLiteSession(theirs))
            self._checkpointer.before_application_commit()
            if session.wake is not None and theirs.in_transaction:
                borrowed.on_commit(partial(self._wake_here_too, session.wake))
            elif session.wake is not None:
                self._wake_here_too(session.wake)

    def announce(self, wake: Wake) -> None:
        self._presence.announce(wake)

    def _wake_here_too(self, wake: Wake) -> None:
        self._presence.announce(wake)
        if self._wake is not None:
            self._wake(wake._replace(to_few=False))

    def _require_write_lock_is_taken(self) -> None:
        with self._connection(monotonic() + PATIENCE) as ours:
            if ours.attempt("BEGIN IMMEDIATE"):  # so its lock is on another file, which once had this name
                ours.rollback()
                raise unusable(self.name, "connection was opened before the file was replaced: connect again")

    def listen(self, worker: str, wake: Callable[[Wake], None]) -> None:
        self._wake = wake
        self._presence.listen(worker, wake)

    def enrol(self, worker: str) -> None:
        self._presence.enrol(worker)

    def dead(self) -> list[str]:
        return self._presence.dead()

    def forget(self, dead: Iterable[str]) -> None:
        self._presence.forget(dead)

    def close(self, leases_last: float = 0) -> None:
        self._wake = None
        self._checkpointer.flush()
        super().close()
        self._presence.leave(leases_last)

    def drop_idle(self) -> None:
        super().drop_idle()
        self._close_spare_descriptors()  # the last connection deletes -shm, so its spares would never be used again

    @staticmethod
    def _close_spare_descriptors() -> None:
        with no_fork, suppress(OSError):  # they are tried again when the next registry opens or closes
            close_spare_descriptors()

    def __del__(self) -> None:
        if hasattr(self, "_idle") and self._checkpointer.cancel() is not None:  # it was whole, and never closed
            with suppress(ScheduleError):
                self._checkpoint(0)

    def before_fork(self) -> None:
        self._checkpointer.flush()  # a program that has started no thread may fork without one
        super().before_fork()

    def in_child(self) -> None:
        self._turns, self._wake = Turns(self.name), None
        self._checkpointer.in_child()
