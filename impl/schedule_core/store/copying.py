"""Moving a whole store to another database."""

from collections.abc import Callable
from itertools import islice

from ..clock import Clock
from ..databases import Location
from ..databases.tables import EVENTS, SCHEDULES
from ..errors import InputError
from . import Store, reading
from .transaction import Transaction

_TABLES = {"schedules": tuple(SCHEDULES), "schedule_events": tuple(EVENTS)}


def copy(source: Location, target: Location, *, progress: Callable[[int], None] | None = None) -> int:
    """Copy every schedule and log entry, with their ids, into an empty store. Returns how many schedules.

    It copies one moment of the source, all or nothing. `progress` hears how many more rows are written.
    """
    origin = Store(source, Clock(None), create=False)
    try:
        destination = Store(target, Clock(None))
        try:
            return origin.snapshot(lambda reader: destination.edit(None, _fill, reader, progress))
        finally:
            destination.database.close()
    finally:
        origin.database.close()


def _fill(tx: Transaction, reader: Transaction, progress: Callable[[int], None] | None) -> int:
    tx.session.lock_all()
    if any(tx.column(f"SELECT 1 FROM {table} LIMIT 1") for table in _TABLES):
        raise InputError("store_error", "the target already holds schedules: copy into an empty store")
    copied = dict.fromkeys(_TABLES, 0)
    for table, columns in _TABLES.items():
        rows = reading.table(reader, table, columns)
        while chunk := list(islice(rows, 200)):
            tx.session.insert(table, columns, chunk)
            copied[table] += len(chunk)
            if progress is not None:
                progress(len(chunk))
        tx.session.last_number(table, reader.session.last_number(table))  # so that no id is ever reused
    return copied["schedules"]
