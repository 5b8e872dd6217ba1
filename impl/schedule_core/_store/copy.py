"""Moving a whole store to another database."""

from collections.abc import Callable, Collection
from contextlib import closing
from itertools import islice
from typing import Any

from .._db import Location
from .._db.tables import EVENTS, SCHEDULES, TABLES
from .._model.checks import compact, flag
from .._model.errors import InputError, ScheduleError
from .._runtime.clock import Clock
from . import read, roster
from .schema import array
from .store import Store
from .transaction import Transaction

_NUMBERED = {"schedules": (tuple(SCHEDULES), "sch-"), "schedule_events": (tuple(EVENTS), "entry ")}
_STAYS_BEHIND = ("schedule_workers", "schedule_meta")  # they are about the old database itself
_OWNER, _PLACE = tuple(EVENTS).index("schedule"), tuple(EVENTS).index("place")


def copy(
    source: Location, target: Location, *, progress: Callable[[int], None] | None = None, replace: bool = False
) -> int:
    """Copy every schedule and log entry, with their ids, into an empty store. Returns how many schedules.

    It copies one moment of the source, all or nothing. `progress` hears how many more rows are written.
    With `replace`, what the target holds is dropped in the same transaction, unless it has a live worker.
    """
    origin = Store(source, Clock(None), create=False)
    with closing(origin.database):
        destination = Store(target, Clock(None))
        with closing(destination.database):
            copier = _Copier(progress)

            def fill(tx: Transaction, reader: Transaction) -> int:
                if flag(replace, "replace"):
                    _empty(tx, destination.database.dead())
                return copier.fill(tx, reader)

            try:
                return origin.snapshot(lambda reader: destination.edit(None, fill, reader))
            except ScheduleError as error:
                if copier.writing is None:
                    raise
                # SQLite keeps damaged values that PostgreSQL refuses, and its refusal names no row.
                raise ScheduleError(error.code, f"{error} (while writing {copier.writing})") from None


def _empty(tx: Transaction, dead: Collection[str]) -> None:
    tx.session.lock_all()
    if alive := roster.workers(tx, dead):
        names = ", ".join(f"pid {worker.pid} on {worker.host}" for worker in alive[:5])
        raise ScheduleError("store_busy", f"the store cannot be replaced while workers are alive: stop {names}")
    for table in _NUMBERED:
        last = tx.session.last_number(table)
        tx.execute(f"DELETE FROM {table}")
        tx.session.last_number(table, last)  # an id that was given out must never come to mean another schedule


class _Copier:
    def __init__(self, progress: Callable[[int], None] | None) -> None:
        self._progress = progress
        self.writing: str | None = None

    def fill(self, tx: Transaction, reader: Transaction) -> int:
        self.writing = None
        tx.session.lock_all()
        if any(tx.column(f"SELECT 1 FROM {table} LIMIT 1") for table in _NUMBERED):
            raise InputError("store_error", "the target already holds schedules: copy into an empty store")
        for table in _NUMBERED:  # so that no number is reused, not even by a process that already has the target open
            tx.session.last_number(table, reader.session.last_number(table))
        copied = self._copy_numbered(tx, reader, "schedules")
        self._copy_numbered(tx, reader, "schedule_events")
        for table in TABLES.keys() - {*_NUMBERED, *_STAYS_BEHIND}:  # the small ones
            tx.execute(f"DELETE FROM {table}")
            tx.session.insert(table, tuple(TABLES[table]), reader.arrays(f"SELECT {array(TABLES[table])} FROM {table}"))
        return copied

    def _copy_numbered(self, tx: Transaction, reader: Transaction, table: str) -> int:
        (columns, label), copied = _NUMBERED[table], 0
        rows = read.table(reader, table, columns)
        while chunk := list(islice(rows, 200)):
            self.writing = f"{label}{chunk[0][0]} to {label}{chunk[-1][0]}"
            if table == "schedules":
                tx.session.add_schedules(columns, chunk)
            else:
                tx.session.insert(table, columns, _with_new_places(tx, chunk))
            self.writing = None
            copied += len(chunk)
            if self._progress is not None:
                self._progress(len(chunk))
        return copied


def _with_new_places(tx: Transaction, entries: list[list[Any]]) -> list[list[Any]]:
    sql = "SELECT $ARRAY(id, $PLACE) AS line FROM schedules WHERE id ${AMONG ids}"
    places = dict(tx.unordered(sql, ids=compact([entry[_OWNER] for entry in entries])))
    for entry in entries:
        entry[_PLACE] = places.get(entry[_OWNER], -entry[_OWNER])  # a row may have been deleted by hand
    return entries
