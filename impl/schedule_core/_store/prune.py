"""Removing old finished schedules and old log entries, in small transactions."""

from collections.abc import Callable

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

_WINDOW = 250  # schedules looked at together
_CHUNK = 2000  # entries removed together
_SHORT = _CHUNK // _WINDOW  # a log that can go in one piece with its schedule

_IS_OLD = "(at <= $cutoff AND seq + 0 <= $passed)"  # and neither the counters nor a cursor still need it
# Spelled so that it uses no index: by the creator's, each window would have to sort all of that creator's rows.
_OF_CREATOR = "(CAST($created_by AS TEXT) IS NULL OR created_by || '' = $created_by)"
_UNDECLARED = f"""schedules WHERE id IN (SELECT schedule_id FROM schedule_sets WHERE declared = 1)
    AND undeclared_at <= $now - $age AND {_OF_CREATOR} $LOCK_OR_SKIP"""
_CENSUS = f"""
    SELECT $ARRAY(looked_at.place, finished, count(seq),
        count(CASE WHEN NOT {_IS_OLD} AND kind <> 'snapshot' THEN 1 END),
        count(CASE WHEN {_IS_OLD} THEN 1 END),
        count(CASE WHEN {_IS_OLD} AND kind NOT IN ('create', 'snapshot') THEN 1 END)) AS line
    FROM (
        SELECT $PLACE AS place, status NOT IN ('scheduled', 'paused') AS finished
        FROM schedules WHERE $PLACE > $after AND {_OF_CREATOR} ORDER BY $PLACE LIMIT {_WINDOW}) AS looked_at
    LEFT JOIN schedule_events ON schedule_events.place = looked_at.place
    GROUP BY looked_at.place, finished"""
_OLD = f"SELECT seq FROM schedule_events WHERE place ${{AMONG places}} AND {_IS_OLD} ORDER BY seq"


def prune(store: Store, age: int, progress: Callable[[int], None] | None = None, created_by: str | None = None) -> int:
    """Returns how many schedules were removed. `progress` hears how many more have been looked at."""
    cutoff = store.read(lambda tx: tx.now) - age
    passed = store.read(cursors.passed_by_all, counters.fold(store))
    removed, after = 0, -(2**63) + 1
    given = {"cutoff": cutoff, "passed": passed, "created_by": created_by}
    while census := store.read(Transaction.unordered, _CENSUS, after=after, **given):
        spent, trimmed = [], []
        for place, finished, entries, recent, old, old_steps in census:
            after = max(after, place)
            if is_spent := finished and not recent:
                spent.append(place)
            # A lone opening entry stays: a snapshot in its place would save nothing.
            if entries > _SHORT if is_spent else old_steps or old > 1:
                trimmed.append(place)
        if trimmed:
            old = store.read(Transaction.column, _OLD, places=compact(trimmed), cutoff=cutoff, passed=passed)
            # First, so that the log can be verified at every moment.
            store.write(Transaction.append, f"{LOG_SNAPSHOTS}{AT_PLACES} ORDER BY id $LOCK", places=compact(trimmed))
            for start in range(0, len(old), _CHUNK):
                sql = "DELETE FROM schedule_events WHERE seq ${AMONG seqs}"
                store.write(Transaction.execute, sql, seqs=compact(old[start : start + _CHUNK]))
        if spent:
            removed += store.write(_remove, compact(spent))
        if progress is not None:
            progress(len(census))
    return removed


def _remove(tx: Transaction, places: str) -> int:
    tx.session.keep_ids()
    removed = tx.execute(f"DELETE FROM {AT_PLACES}", places=places)
    tx.execute("DELETE FROM schedule_events WHERE place ${AMONG places}", places=places)
    return removed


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
