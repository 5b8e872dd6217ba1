"""Our part of a transaction on the application's own connection."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self, cast

from ..borrowing import Borrowed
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
    undo = ["ROLLBACK"] if began else []
    try:
        # This takes the lock, which a deferred BEGIN has not. Unless it autocommits, the driver begins for it too.
        connection.execute("DELETE FROM schedule_meta WHERE 0")
        autocommits = not connection.in_transaction
        connection.execute("BEGIN IMMEDIATE" if autocommits else "SAVEPOINT schedule_core")
        undo = undo or ["ROLLBACK TO schedule_core", "RELEASE schedule_core"]
        yield
        connection.execute("COMMIT" if autocommits else "RELEASE schedule_core")
    except BaseException:
        if connection.in_transaction:
            for statement in undo:
                connection.execute(statement)
        raise


@contextmanager
def as_sqlite3(borrowed: Borrowed) -> Iterator[sqlite3.Connection]:
    """Meanwhile it reads text as text."""
    connection = borrowed.connection
    theirs, connection.text_factory = connection.text_factory, str
    try:
        yield cast(sqlite3.Connection, _Aiosqlite(borrowed) if borrowed.driver.is_async else connection)
    finally:
        connection.text_factory = theirs


class _Aiosqlite:
    """As much of sqlite3's connection and cursor as we use. Each statement is one visit to the loop."""

    row_factory = None

    def __init__(self, borrowed: Borrowed) -> None:
        self._borrowed = borrowed
        self._rows: list[Any] = []

    @property
    def in_transaction(self) -> bool:
        return bool(self._borrowed.connection.in_transaction)

    def cursor(self) -> "_Aiosqlite":
        return _Aiosqlite(self._borrowed)

    def execute(self, sql: str, parameters: Any = ()) -> Self:
        self._borrowed.loan.wait(self._execute(sql, parameters))
        return self

    async def _execute(self, sql: str, parameters: Any) -> None:
        async with self._borrowed.connection.execute(sql, parameters) as cursor:
            cursor.row_factory = None
            self._rows = await cursor.fetchall()
            self.rowcount, self.lastrowid = cursor.rowcount, cursor.lastrowid

    def fetchall(self) -> list[Any]:
        return self._rows

    def __iter__(self) -> Iterator[Any]:
        return iter(self._rows)
