"""From format 1: the tables, then what each schedule owes, then what its log tells."""

from ..._db.migration import Changes
from ..._db.tables import TABLES
from ..row import COLUMNS, UNREADABLE, Occurrence, Row
from ..schema import FORMAT_1_TABLES, INDEXES, UNFINISHED, value_of
from ..transaction import Transaction
from . import history

_OLD_INDEXES = (
    *(f"schedules_{name}" for name in ("ready", "held", "delayed", "leapt", "status", "creator", "key")),
    "schedule_events_schedule",
)
_SCHEDULES = {
    "owed": f"CASE WHEN {UNFINISHED} THEN '[[' || extra_at || ',' || extra_at || ']]' END",  # what run_now added
    "claimed_at": "CASE WHEN claimed_by IS NOT NULL THEN timed_at END",  # unless the log still has the claim
    "losses": "0",  # they included shutdowns, which are no ground for suspicion
    # Nothing says by which zone data the time was found, so a worker will check it.
    "zone_data": f"""CASE WHEN {UNFINISHED} AND next_at IS NOT NULL AND rule LIKE '%"cron":%' THEN 0 END""",
    "size": " + ".join(f"coalesce(length(CAST({name} AS TEXT)), 0)" for name in ("prompt", "job", "payload")),
}
_EVENTS = {
    # 0.1 worked this out whenever it read a claim.
    "details": """CASE WHEN kind = 'claim' AND occurrence_at > scheduled_at
        THEN '{"skipped_from":' || scheduled_at || '}' ELSE details END"""
}

_BEFORE_ANY_PLACE = -(2**63) + 1
_NOT_CAST_ELSEWHERE = ("status", "queue", "claimed_by")  # one damaged row must not stop the migration
_ROW = ", ".join(
    "$PLACE" if name == "place" else f"CAST({name} AS TEXT)" if name in _NOT_CAST_ELSEWHERE else value_of(name)
    for name in COLUMNS
)
_BEGUN = f"""SELECT $ARRAY({_ROW}) FROM schedules $BY_PLACE
    WHERE $PLACE > $after AND {UNFINISHED} AND (claimed_by IS NOT NULL OR attempt > 0 OR owed IS NOT NULL)
    ORDER BY $PLACE LIMIT 200"""


def run(changes: Changes, tx: Transaction) -> None:
    for index in _OLD_INDEXES:
        tx.execute(f"DROP INDEX IF EXISTS {index}")
    changes.rename_column("schedules", "retry_at", "delayed_until")
    changes.rename_column("schedules", "created_at", "added_at")
    changes.rename_column("schedule_events", "schedule_id", "schedule")
    changes.reshape("schedules", _SCHEDULES, dropped=["extra_at"])
    changes.reshape("schedule_events", _EVENTS)
    for table in TABLES:
        if table not in FORMAT_1_TABLES:
            changes.add_table(table)
    for index in INDEXES:
        tx.execute(index)

    after = _BEFORE_ANY_PLACE
    while rows := [Row(*values) for values in tx.arrays(_BEGUN, after=after)]:
        for row in rows:
            try:
                _owe_what_is_begun(row)
            except UNREADABLE:
                continue  # it is kept as it is, and set aside when it falls due
            tx.save(row)
        after = rows[-1].place
    tx.flush()
    history.carry_over(changes, tx)
    tx.execute("UPDATE schedule_meta SET value = '2' WHERE name = 'format'")


def _owe_what_is_begun(row: Row) -> None:
    """In format 1, `next_at` stayed on an occurrence until that was settled."""
    taken, leased = row.occurrence_at, row.claimed_by is not None
    if leased and row.attempt == 0:  # it was given a new time during this run, which must not settle that
        if not row.recurs and row.scheduled_at == taken:
            row.owing = [Occurrence(row.scheduled_at + 1, row.scheduled_at + 1)]
            row.aim()
        return
    if row.recurs and taken is not None and row.attempt > 0 and (leased or row.scheduled_at <= taken):
        row.accrue(taken, max(taken, row.timed_at or taken))
        row.owing = [Occurrence(taken, taken), *(later for later in row.owing if later.at > taken)]
    if row.tried_at is not None and not row.owes(row.tried_at):
        row.tried_at = None
    if not leased:
        row.aim()
