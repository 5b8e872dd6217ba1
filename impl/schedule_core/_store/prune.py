"""Removing old finished schedules and old log entries, in small transactions."""

import threading
from collections.abc import Callable
from functools import partial

from .._db.tables import SCHEDULES
from .._model.errors import ScheduleError
from .._runtime.logs import logger
from . import Store
from .schema import array
from .transaction import Transaction, compact

SNAPSHOT = (*tuple(SCHEDULES)[1 : tuple(SCHEDULES).index("created_at")], "rule", "limits")

_WINDOW = 250  # schedules looked at together
_CHUNK = 2000  # entries removed together
_SHORT = _CHUNK // _WINDOW  # a log that can go in one piece with its schedule

_CENSUS = f"""
    SELECT json_array(id, status NOT IN ('scheduled', 'paused'), (
        SELECT json_array(
            count(*),
            count(CASE WHEN at > :cutoff AND kind <> 'snapshot' THEN 1 END),
            count(CASE WHEN at <= :cutoff THEN 1 END),
            count(CASE WHEN at <= :cutoff AND kind NOT IN ('create', 'snapshot') THEN 1 END))
        FROM schedule_events WHERE schedule_id = schedules.id))
    FROM schedules WHERE id > :after ORDER BY id LIMIT {_WINDOW}"""
_OLD = "SELECT seq FROM schedule_events WHERE schedule_id IN :ids AND at <= :cutoff ORDER BY seq"


def prune(store: Store, age: int, progress: Callable[[int], None] | None = None) -> int:
    """Returns how many schedules were removed. `progress` hears how many more have been looked at."""
    cutoff = store.read(lambda tx: tx.now) - age
    removed = after = 0
    while census := store.read(Transaction.arrays, _CENSUS, cutoff=cutoff, after=after):
        after = census[-1][0]
        spent, trimmed = [], []
        for number, finished, (entries, recent, old, old_steps) in census:
            if is_spent := finished and not recent:
                spent.append(number)
            # A lone opening entry stays: a snapshot in its place would save nothing.
            if entries > _SHORT if is_spent else old_steps or old > 1:
                trimmed.append(number)
        if trimmed:
            old = store.read(Transaction.column, _OLD, ids=compact(trimmed), cutoff=cutoff)
            store.write(_snapshot, trimmed)  # first, so that the log can be verified at every moment
            for start in range(0, len(old), _CHUNK):
                sql = "DELETE FROM schedule_events WHERE seq IN :seqs"
                store.write(Transaction.execute, sql, seqs=compact(old[start : start + _CHUNK]))
        if spent:
            removed += store.write(_remove, spent)
        if progress is not None:
            progress(len(census))
    return removed


def _snapshot(tx: Transaction, numbers: list[int]) -> None:
    pairs = ", ".join(f"'{name}', {array([name]).removeprefix('json_array')}" for name in SNAPSHOT)
    details = f"CAST(json_object({pairs}) AS TEXT)"
    tx.note_all("snapshot", "id IN :ids ORDER BY id FOR UPDATE", details, ids=compact(numbers))


def _remove(tx: Transaction, numbers: list[int]) -> int:
    removed = tx.execute("DELETE FROM schedules WHERE id IN :ids", ids=compact(numbers))
    tx.execute("DELETE FROM schedule_events WHERE schedule_id IN :ids", ids=compact(numbers))
    return removed


class Retention:
    """Prunes from time to time: ten times in each period, but at least hourly and at most once a second."""

    def __init__(self, store: Store, age: int) -> None:
        self._prune = partial(prune, store, age)
        self._interval = max(1000, min(age // 10, 3_600_000))
        self._last: int | None = None
        self._thread: threading.Thread | None = None

    def enforce(self, now: int, *, wait: bool) -> None:
        if self._last is not None and abs(now - self._last) < self._interval:
            return
        if wait:
            self._last = now
            self._prune()
        elif self._thread is None or not self._thread.is_alive():
            self._last = now
            self._thread = threading.Thread(target=self._in_background, name="schedule-pruner", daemon=True)
            self._thread.start()

    def _in_background(self) -> None:
        try:
            self._prune()
        except ScheduleError as error:  # the driver reports a store that is in trouble
            logger.debug("pruning stopped early: %s", error)
