"""Taking turns to migrate a file, and seeing who else has it open."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress

from ..._runtime.clock import monotonic, sleep
from ..._runtime.forking import no_fork
from ..base import PATIENCE, Database, Mode
from ..migration import SETTLING, TURN_RETRY_INTERVAL, Changes, Migration
from ..session import Session
from ..tables import TABLES
from . import locks
from .errors import is_busy, mapping_errors, unusable
from .files import identity
from .reshaping import SQLiteChanges


@contextmanager
def migration(database: Database, disconnect: Callable[[], None]) -> Iterator[Migration]:
    with no_fork, mapping_errors(database.name):
        disconnect()  # or whoever has the turn would see us
        if not (os.access(database.name, os.W_OK) and os.access(os.path.dirname(database.name), os.W_OK)):
            raise unusable(database.name, "it or its folder is read-only: get write access, or open a copy")
        with _turn(f"{database.name}-migration"):
            try:
                yield _Migration(database, disconnect)
            finally:
                disconnect()  # that connection's settings were for the migration alone


@contextmanager
def _turn(path: str) -> Iterator[None]:
    """Hold a lock that ends with the process, on any system: SQLite's, on an empty file.

    The store's own write lock would not do. Whoever waits for that cannot tell a migration from a stuck transaction.
    """
    while True:
        with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as connection:
            if _lock(connection, path):
                try:
                    yield
                finally:
                    with suppress(OSError):
                        os.unlink(path)
                return
        sleep(TURN_RETRY_INTERVAL)


def _lock(connection: sqlite3.Connection, path: str) -> bool:
    file = identity(path)
    try:
        connection.execute("PRAGMA journal_mode=MEMORY")
        connection.execute("BEGIN IMMEDIATE")
    except sqlite3.OperationalError as error:
        if is_busy(error) or identity(path) != file or file is None:
            return False
        raise
    return file is not None and identity(path) == file  # the last holder may have removed it meanwhile


class _Migration(Migration):
    sees_every_worker = hasattr(os, "mkfifo")

    def __init__(self, database: Database, disconnect: Callable[[], None]) -> None:
        self._database, self._disconnect, self._path = database, disconnect, database.name

    def read(self) -> AbstractContextManager[Session]:
        return self._database.session(Mode.READ)

    def sign_of_old_release(self) -> str | None:
        with suppress(OSError):  # a worker of ours enrols only once it has opened the store
            for worker in sorted(set(os.listdir(f"{self._path}-workers")) - set(self._database.dead())):
                return f"the worker {worker} is alive"
        with self.read() as session:
            tables = session.column("SELECT name FROM sqlite_master WHERE type = 'table'", {})
        # Locks do not say whose they are. An application has its own file open whichever release it runs.
        shared = any(table not in TABLES and not table.startswith("sqlite_") for table in tables)
        return "another program has the file open" if not shared and self._is_open_elsewhere() else None

    def _is_open_elsewhere(self) -> bool:
        self._disconnect()
        began = last_saw_ours = monotonic()
        while monotonic() < min(last_saw_ours + SETTLING, began + PATIENCE):
            with locks.exclude_others(self._path) as alone:
                if alone:
                    return False
            if locks.side_files_are_held(self._path):  # another opener, which lets go once it has read the format
                last_saw_ours = monotonic()
            sleep(0.01)
        return True

    @contextmanager
    def changes(self) -> Iterator[Changes]:
        self._database.prepare()
        # Or a table would be sorted in memory, and what a statement overwrites kept there. The second is settled as a
        # transaction begins. The store is not open yet, so it has only this one connection.
        with self.read() as session:
            session.execute("PRAGMA temp_store=FILE", {})
        with self._database.session(Mode.DURABLE) as session:
            yield (changes := SQLiteChanges(session))
            changes.finish()
