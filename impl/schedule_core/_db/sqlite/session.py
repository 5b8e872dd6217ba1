"""The store's statements in SQLite's words, on one connection."""

import sqlite3
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import chain, compress, cycle
from operator import itemgetter
from typing import Any

from ..dialect import Dialect, Pieces
from ..session import Added, Parameters, Rows, Session

DIALECT = Dialect(
    Pieces(
        ARRAY="json_array",
        OBJECT="json_object",
        JOIN="group_concat",
        IS_JSON="json_valid({0})",
        AMONG="IN (SELECT value FROM json_each({1}))",
        EACH="json_each({1})",
        PLACE="place",
        BY_PLACE="NOT INDEXED",
        USING="INDEXED BY {0}",
        LOCK="",  # the one writer holds every row
        LOCK_OR_SKIP="",
    ),
    parameter=":{}",
    percent="%",
    types={
        "id": "INTEGER NOT NULL",
        "number": "INTEGER PRIMARY KEY AUTOINCREMENT",
        "integer": "INTEGER CHECK ({0} = CAST({0} AS INTEGER))",  # one time typed as text would stall its queue
        "json": "TEXT",
    },
)

_CHUNK = 128  # rows to a statement, where there are that many
_LAST_ID = """SELECT max(coalesce((SELECT max(id) FROM schedules), 0),
    coalesce((SELECT CAST(value AS INTEGER) FROM schedule_meta WHERE name = 'last_id'), 0))"""


def place_of(id: int, due: int) -> int:
    """Rows are stored in the order of their first due times, so that what runs together shares pages.

    The time is kept to 16 ms, between 1970 and 2248. The id's last 24 bits tell rows apart within that.
    """
    return (due >> 4 if 0 <= due < 1 << 43 else (1 << 39) - 1) << 24 | id & 0xFFFFFF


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
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection, self._cursor = connection, connection.cursor()
        self._cursor.row_factory = None  # an application's connection may have its own

    def execute(self, sql: str, parameters: Parameters) -> int:
        return self._cursor.execute(DIALECT.render(sql), parameters).rowcount

    def column(self, sql: str, parameters: Parameters) -> list[Any]:
        return [row[0] for row in self._cursor.execute(DIALECT.render(sql), parameters)]

    def add_schedules(self, columns: Sequence[str], rows: Rows) -> Added:
        if "id" not in columns:
            first = self.last_number("schedules") + 1
            columns, rows = (*columns, "id"), [(*row, id) for id, row in enumerate(rows, first)]
        ids, dues = (list(map(itemgetter(columns.index(name)), rows)) for name in ("id", "scheduled_at"))
        places = list(map(place_of, ids, dues))
        order = sorted(range(len(rows)), key=places.__getitem__)
        for start in range(0, len(rows), _CHUNK):
            chunk = order[start : start + _CHUNK]
            try:
                self._in_one_statement(
                    _insert, "schedules", (*columns, "place"), [(*rows[n], places[n]) for n in chunk]
                )
            except sqlite3.IntegrityError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_CONSTRAINT_PRIMARYKEY:
                    raise
                for n in chunk:  # one of them met a row that is due with it, and some 16 million ids older
                    places[n] = -ids[n]
                self._for_each(_insert, "schedules", (*columns, "place"), [(*rows[n], places[n]) for n in chunk])
        return Added(ids, places)

    def update_schedules(self, columns: Sequence[str], rows: Rows) -> None:
        self._for_each(_update, "schedules", (*columns, "place"), rows)

    def insert(self, table: str, columns: Sequence[str], rows: Rows) -> Sequence[int]:
        self._for_each(_insert, table, tuple(columns), rows)
        return self._numbers(len(rows))

    def _for_each(self, statement: Callable[..., str], table: str, columns: Sequence[str], rows: Rows) -> None:
        start = 0
        while start < len(rows):  # only a few lengths, so that each statement is prepared once
            count = next(count for count in (_CHUNK, 16, 1) if count <= len(rows) - start)
            self._in_one_statement(statement, table, columns, rows[start : start + count])
            start += count

    def _in_one_statement(self, statement: Callable[..., str], table: str, columns: Sequence[str], rows: Rows) -> None:
        # sqlite3 takes ten times as long to bind None as to bind text, so a column that is all None is spelled NULL.
        bound = tuple([values.count(None) < len(rows) for values in zip(*rows, strict=True)])
        values = tuple(compress(chain.from_iterable(rows), cycle(bound)))
        self._cursor.execute(statement(table, columns, bound, len(rows)), values)

    def append(self, sql: str, parameters: Parameters) -> Sequence[int]:
        return self._numbers(self.execute(sql, parameters))

    def _numbers(self, count: int) -> range:
        end = (self._cursor.lastrowid or 0) + 1
        return range(end - count, end)

    def create_table(self, table: str, columns: Mapping[str, str]) -> None:
        lines = [f"{name} {DIALECT.column_type(kind, name)}" for name, kind in columns.items()]
        if table == "schedules":
            lines = ["place INTEGER PRIMARY KEY", *lines, "UNIQUE (id)"]
        body = ",\n  ".join(lines)
        self._cursor.execute(f"CREATE TABLE {table} (\n  {body}\n)")

    def tables(self) -> list[str]:
        return self.column("SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'schedule%'", {})

    def last_number(self, table: str, at_least: int = 0) -> int:
        values = {"table": table, "floor": at_least}
        sql = _LAST_ID if table == "schedules" else "SELECT seq FROM sqlite_sequence WHERE name = $table"
        last: int = max(self.column(sql, values), default=0)
        if last < at_least and table == "schedules":
            self.execute("REPLACE INTO schedule_meta VALUES ('last_id', $floor)", values)
        elif last < at_least:
            self.execute("DELETE FROM sqlite_sequence WHERE name = $table", values)
            self.execute("INSERT INTO sqlite_sequence VALUES ($table, $floor)", values)
        return max(last, at_least)

    def keep_ids(self) -> None:
        self.execute(f"REPLACE INTO schedule_meta VALUES ('last_id', ({_LAST_ID}))", {})
