"""`verify`: holds a whole store to the spec, one schedule at a time."""

from collections.abc import Callable, Iterator
from heapq import merge
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from ._db import Location
from ._replay import check
from ._runtime.clock import Clock
from ._store import log, read
from ._store.prune import SNAPSHOT
from ._store.store import Store
from ._store.transaction import Transaction


class Violation(NamedTuple):
    schedule_id: str
    seq: int | None  # the entry that breaks a rule, or None if it is the row that disagrees with its log
    message: str

    def __str__(self) -> str:
        return f"{self.schedule_id}{'' if self.seq is None else f', entry {self.seq}'}: {self.message}"


def verify(db: Location, *, progress: Callable[[int], None] | None = None) -> list[Violation]:
    """Check that the log obeys the rules, and that every row is what its log makes it. Empty if all is well.

    It reads one moment of the store, a little at a time, and is safe to run beside live workers. Each
    schedule is reported at most once. `progress` hears of each schedule checked.
    """
    store = Store(db, Clock(None), create=False)
    try:
        found = store.snapshot(lambda tx: dict(_violations(tx, progress)))
    finally:
        store.database.close()
    return [found[id] for id in sorted(found)]


def _violations(tx: Transaction, progress: Callable[[int], None] | None) -> Iterator[tuple[int, Violation]]:
    columns = ("$PLACE", "id", *SNAPSHOT)
    entries = (((entry.place, entry.schedule), entry) for entry in log.histories(tx))
    stored = (dict(zip(columns, values, strict=True)) for values in read.table(tx, "schedules", columns))
    rows = (((row["$PLACE"], row["id"]), row) for row in stored)
    both: Iterator[tuple[tuple[int, int], Any]] = merge(entries, rows, key=itemgetter(0))
    for (_, id), items in groupby(both, itemgetter(0)):
        if fault := check(item for _, item in items):
            yield id, Violation(f"sch-{id}", *fault)
        if progress is not None:
            progress(1)
