"""The store's statements in SQLite's words, on one connection."""

import re
import sqlite3
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain, compress, cycle
from typing import Any

from ..session import Parameters, Rows, Session

WORDS = {
    "number": "INTEGER PRIMARY KEY AUTOINCREMENT",
    "integer": "INTEGER CHECK ({0} = CAST({0} AS INTEGER))",  # one time typed as text would stall its queue
    "json": "TEXT",
    "id": "",  # every index ends in the row's number as it is
    "seq": "",
}

_CHUNK = 128  # rows to a statement, where there are that many


@lru_cache(maxsize=512)
def _translate(sql: str) -> str:
    sql = re.sub(r"\bIN (:\w+)", r"IN (SELECT value FROM json_each(\1))", sql)
    return re.sub(r"FOR UPDATE( SKIP LOCKED)?", "", sql)  # the one writer holds every row


def _values(bound: Sequence[bool], count: int) -> str:
    return "VALUES " + ",".join([f"({','.join('?' if given else 'NULL' for given in bound)})"] * count)


@lru_cache(maxsize=512)
def _insert(table: str, columns: Sequence[str], bound: Sequence[bool], count: int) -> str:
    return f"INSERT INTO {table} ({','.join(columns)}) {_values(bound, count)}"


@lru_cache(maxsize=512)
def _update(table: str, columns: Sequence[str], bound: Sequence[bool], count: int) -> str:
    if count == 1:
        *changes, which = (f"{name} = {'?' if given else 'NULL'}" for name, given in zip(columns, bound, strict=True))
        return f"UPDATE {table} SET {', '.join(changes)} WHERE {which}"
    *changes, which = (f"{name} = column{n}" for n, name in enumerate(columns, 1))
    return f"UPDATE {table} SET {', '.join(changes)} FROM ({_values(bound, count)}) WHERE {which}"


class SQLiteSession(Session):
    due: int | None = None

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._cursor = connection.cursor()
        self._cursor.row_factory = None  # an application's connection may have its own

    def execute(self, sql: str, parameters: Parameters) -> int:
        return self._cursor.execute(_translate(sql), parameters).rowcount

    def column(self, sql: str, parameters: Parameters) -> list[Any]:
        return [row[0] for row in self._cursor.execute(_translate(sql), parameters)]

    def insert(self, table: str, columns: Sequence[str], rows: Rows) -> Sequence[int]:
        self._for_each(_insert, table, columns, rows)
        return self._numbers(len(rows))

    def update(self, columns: Sequence[str], rows: Rows) -> None:
        self._for_each(_update, "schedules", (*columns, "id"), rows)

    def _for_each(self, statement: Callable[..., str], table: str, columns: Sequence[str], rows: Rows) -> None:
        # sqlite3 takes ten times as long to bind None as to bind text, so a column that is all None is spelled NULL.
        columns, start = tuple(columns), 0
        while start < len(rows):
            chunk = rows[start : start + (_CHUNK if len(rows) - start >= _CHUNK else 1)]
            bound = tuple([values.count(None) < len(chunk) for values in zip(*chunk, strict=True)])
            values = tuple(compress(chain.from_iterable(chunk), cycle(bound)))
            self._cursor.execute(statement(table, columns, bound, len(chunk)), values)
            start += len(chunk)

    def append(self, sql: str, parameters: Parameters) -> Sequence[int]:
        return self._numbers(self.execute(sql, parameters))

    def _numbers(self, count: int) -> range:
        end = (self._cursor.lastrowid or 0) + 1
        return range(end - count, end)

    def announce(self, due: int) -> None:
        self.due = due

    def tables(self) -> list[str]:
        return self.column("SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'schedule%'", {})

    def last_number(self, table: str, at_least: int = 0) -> int:
        values = {"table": table, "floor": at_least}
        last: int = max(self.column("SELECT seq FROM sqlite_sequence WHERE name = :table", values), default=0)
        if last < at_least:
            self.execute("DELETE FROM sqlite_sequence WHERE name = :table", values)
            self.execute("INSERT INTO sqlite_sequence VALUES (:table, :floor)", values)
        return max(last, at_least)
