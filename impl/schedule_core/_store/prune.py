"""Removing old finished schedules and old log entries, in small transactions.

A schedule has nothing to prune until one of its entries grows old. So a prune follows the log, from where the last one
stopped to where the entries are recent, and looks only at the schedules that it meets there.
"""

from collections.abc import Callable
from typing import NamedTuple

from .._model.checks import compact
from . import counters, cursors, edit, rules
from .chores import Chore
from .schema import AT_PLACES, value_of
from .store import Store
from .transaction import Transaction

# What the rules read, and so what `verify` needs to go on from.
SNAPSHOT = (
    *("status", "scheduled_at", "next_at", "owed", "spread_by", "occurrence_at", "claimed_by", "lease_until"),
    *("stopping", "abandoned", "unconfirmed", "delayed_until", "timed_at", "pinned", "token", "attempt", "failures"),
    *("losses", "dispatch_count", "dispatched_at", "previous_at", "high_water", "stretches", "undeclared_at"),
    *("pause_kept", "tried_at", "rule", "limits"),
)
# Follow it with a condition on `schedules`.
LOG_SNAPSHOTS = f"""
    INSERT INTO schedule_events (schedule, place, kind, at, token, occurrence_at, scheduled_at, next_at, details)
    SELECT id, $PLACE, 'snapshot', $now, token, occurrence_at, scheduled_at, next_at,
        CAST($OBJECT({", ".join(f"'{name}', {value_of(name)}" for name in SNAPSHOT)}) AS TEXT)
    FROM """

_WINDOW = 250  # entries whose schedules are looked at together
_CHUNK = 2000  # entries removed together
_SHORT = _CHUNK // _WINDOW  # a log that can go in one piece with its schedule

_IS_OLD = "(at <= $cutoff AND seq + 0 <= $passed)"  # and neither the counters nor a cursor still need it
# Spelled so that it leads the planner to no index.
_OF_CREATOR = "(CAST($created_by AS TEXT) IS NULL OR created_by || '' = $created_by)"
_UNDECLARED = f"""schedules WHERE id IN (SELECT schedule_id FROM schedule_sets WHERE declared = 1)
    AND undeclared_at <= $now - $age AND {_OF_CREATOR} $LOCK_OR_SKIP"""
_FINISHED = "status NOT IN ('scheduled', 'paused')"
_NEXT_ENTRIES = f"""
    SELECT $ARRAY(seq, at, (SELECT $PLACE FROM schedules
        WHERE $PLACE = entry.place AND {_OF_CREATOR} AND (at <= $cutoff OR {_FINISHED}))) AS line
    FROM schedule_events AS entry WHERE seq > $after AND seq <= $passed ORDER BY seq LIMIT $window"""
_CENSUS = f"""
    SELECT $ARRAY(looked_at.place, finished, count(seq),
        count(CASE WHEN NOT {_IS_OLD} AND kind <> 'snapshot' THEN 1 END),
        count(CASE WHEN {_IS_OLD} THEN 1 END),
        count(CASE WHEN {_IS_OLD} AND kind NOT IN ('create', 'snapshot') THEN 1 END)) AS line
    FROM (SELECT $PLACE AS place, {_FINISHED} AS finished FROM {AT_PLACES}) AS looked_at
    LEFT JOIN schedule_events ON schedule_events.place = looked_at.place
    GROUP BY looked_at.place, finished"""
_OLD = f"SELECT seq FROM schedule_events WHERE place ${{AMONG places}} AND {_IS_OLD} ORDER BY seq"


class _Entry(NamedTuple):
    seq: int
    at: int
    place: int | None  # of its schedule, if that may have something to prune


def prune(store: Store, age: int, progress: Callable[[int], None] | None = None, created_by: str | None = None) -> int:
    """Returns how many schedules were removed. `progress` hears how many more have been looked at."""
    now, cursor = store.read(lambda tx: tx.now), f"{cursors.OURS}prune {created_by or ''}"
    old = {"cutoff": now - age, "passed": store.read(cursors.passed_by_all, counters.fold(store))}
    start = settled = after = store.read(cursors.position, cursor)
    removed, given = 0, {"created_by": created_by, "window": _WINDOW, **old}
    while found := store.read(Transaction.unordered, _NEXT_ENTRIES, after=after, **given):
        entries = sorted(_Entry(*values) for values in found)
        places = {entry.place for entry in entries if entry.place is not None}
        count, locked = _prune_schedules(store, list(places), old)
        removed += count
        if progress is not None:
            progress(len(places))
        for entry in entries:
            if settled == after and entry.at <= now - age and entry.place not in locked:
                settled = entry.seq
            after = entry.seq
        # Times follow the log's order only roughly, and a clock that was ahead may have dated some in the future.
        if all(now - age < entry.at <= now for entry in entries):
            break
    if settled > start:
        store.write(cursors.put, cursor, settled)
    return removed


def _prune_schedules(store: Store, places: list[int], old: dict[str, int]) -> tuple[int, set[int]]:
    """Returns how many were removed, and the places of those that had to be left because somebody has them locked."""
    census = store.read(Transaction.unordered, _CENSUS, places=compact(places), **old) if places else []
    spent, to_trim = set[int](), set[int]()
    for place, finished, entries, recent, old_entries, old_steps in census:
        if finished and not recent:
            spent.add(place)
            if entries > _SHORT:
                to_trim.add(place)
        elif old_steps or old_entries > 1:  # a lone opening entry stays: a snapshot in its place would save nothing
            to_trim.add(place)
    # The snapshots come first, so that the log can be verified at every moment.
    trimmed = store.write(_log_snapshots, to_trim) if to_trim else []
    seqs = store.read(Transaction.column, _OLD, places=compact(trimmed), **old) if trimmed else []
    for start in range(0, len(seqs), _CHUNK):
        sql = "DELETE FROM schedule_events WHERE seq ${AMONG seqs}"
        store.write(Transaction.execute, sql, seqs=compact(seqs[start : start + _CHUNK]))
    removed = store.write(_remove, spent) if spent else []
    return len(removed), to_trim.difference(trimmed) | spent.difference(removed)


def _lock(tx: Transaction, places: set[int]) -> list[int]:
    return tx.unordered(f"SELECT $PLACE AS line FROM {AT_PLACES} $LOCK_OR_SKIP", places=compact(list(places)))


def _log_snapshots(tx: Transaction, places: set[int]) -> list[int]:
    ours = _lock(tx, places)
    tx.append(f"{LOG_SNAPSHOTS}{AT_PLACES} ORDER BY id", places=compact(ours))
    return ours


def _remove(tx: Transaction, places: set[int]) -> list[int]:
    ours = _lock(tx, places)
    tx.session.keep_ids()
    tx.execute(f"DELETE FROM {AT_PLACES}", places=compact(ours))
    tx.execute("DELETE FROM schedule_events WHERE place ${AMONG places}", places=compact(ours))
    return ours


def _cancel_undeclared(tx: Transaction, age: int, created_by: str | None) -> None:
    """No code has declared these for so long that no rollback will."""
    for row in tx.rows(_UNDECLARED, age=age, created_by=created_by):
        edit.change(tx, row, rules.delete)


class Retention:
    """Prunes from time to time: ten times in each period, but at least hourly and at most once a second."""

    def __init__(self, store: Store, age: int, created_by: str | None = None) -> None:
        def work() -> None:
            store.write(_cancel_undeclared, age, created_by)
            prune(store, age, created_by=created_by)

        self._chore = Chore("pruner", work, interval=max(1000, min(age // 10, 3_600_000)))

    def enforce(self, now: int, *, wait: bool) -> None:
        if self._chore.is_due(now):
            self._chore.start(wait=wait)
