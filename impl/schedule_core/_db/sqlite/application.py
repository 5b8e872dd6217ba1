"""Our part of a transaction on the application's own connection."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .wal import WAL_LIMIT, has_reset_bug


def is_connected_to(connection: sqlite3.Connection, path: str) -> bool:
    cursor = connection.cursor()
    cursor.row_factory = None
    # Not as a SELECT. That would take a read snapshot, after which a write fails at once if the lock is taken.
    files = {number: file for number, _, file in cursor.execute("PRAGMA database_list")}
    with suppress(FileNotFoundError):
        return os.path.samefile(files[0], path)
    return False


@contextmanager
def savepoint(connection: sqlite3.Connection) -> Iterator[None]:
    """An all-or-nothing part of its transaction, which holds the write lock."""
    if has_reset_bug():  # its own checkpoints would not hold the write lock, so it has to leave them to us
        connection.execute("PRAGMA wal_autocheckpoint=0").fetchall()
        connection.execute(f"PRAGMA journal_size_limit={WAL_LIMIT}").fetchall()
    began = not connection.in_transaction
    if began:
        connection.execute("BEGIN IMMEDIATE")
    connection.execute("SAVEPOINT schedule_core")
    try:
        connection.execute("DELETE FROM schedule_meta WHERE 0")  # a deferred BEGIN has no lock yet
        yield
        connection.execute("RELEASE schedule_core")
        if began and _autocommits(connection):
            connection.execute("COMMIT")
    except BaseException:
        if connection.in_transaction:
            for undo in ["ROLLBACK"] if began else ["ROLLBACK TO schedule_core", "RELEASE schedule_core"]:
                connection.execute(undo)
        raise


def _autocommits(connection: sqlite3.Connection) -> bool:
    setting = getattr(connection, "autocommit", None)  # new in Python 3.12
    return setting if isinstance(setting, bool) else connection.isolation_level is None
