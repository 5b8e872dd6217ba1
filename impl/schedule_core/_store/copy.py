"""Moving a whole store to another database."""

from collections.abc import Callable
from contextlib import closing
from itertools import islice

from .._db import Location
from .._db.tables import EVENTS, SCHEDULES
from .._model.errors import InputError, ScheduleError
from .._runtime.clock import Clock
from . import Store
from . import read as reading
from .transaction import Transaction

_TABLES = {"schedules": (tuple(SCHEDULES), "sch-"), "schedule_events": (tuple(EVENTS), "entry ")}


def copy(source: Location, target: Location, *, progress: Callable[[int], None] | None = None) -> int:
    """Copy every schedule and log entry, with their ids, into an empty store. Returns how many schedules.

    It copies one moment of the source, all or nothing. `progress` hears how many more rows are written.
    """
    origin = Store(source, Clock(None), create=False)
    with closing(origin.database):
        destination = Store(target, Clock(None))
        with closing(destination.database):
            copier = _Copier(progress)
            try:
                return origin.snapshot(lambda reader: destination.edit(None, copier.fill, reader))
            except ScheduleError as error:
                if copier.writing is None:
                    raise
                # SQLite keeps damaged values that PostgreSQL refuses, and its refusal names no row.
                raise ScheduleError(error.code, f"{error} (while writing {copier.writing})") from None


class _Copier:
    def __init__(self, progress: Callable[[int], None] | None) -> None:
        self._progress = progress
        self.writing: str | None = None

    def fill(self, tx: Transaction, reader: Transaction) -> int:
        self.writing = None
        tx.session.lock_all()
        if any(tx.column(f"SELECT 1 FROM {table} LIMIT 1") for table in _TABLES):
            raise InputError("store_error", "the target already holds schedules: copy into an empty store")
        for table in _TABLES:  # so that no number is reused, not even by a process that already has the target open
            tx.session.last_number(table, reader.session.last_number(table))
        copied = dict.fromkeys(_TABLES, 0)
        for table, (columns, label) in _TABLES.items():
            rows = reading.table(reader, table, columns)
            while chunk := list(islice(rows, 200)):
                self.writing = f"{label}{chunk[0][0]} to {label}{chunk[-1][0]}"
                tx.session.insert(table, columns, chunk)
                self.writing = None
                copied[table] += len(chunk)
                if self._progress is not None:
                    self._progress(len(chunk))
        return copied["schedules"]
