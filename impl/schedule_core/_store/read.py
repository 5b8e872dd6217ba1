"""Reading records, and counting them."""

from collections.abc import Iterator, Sequence
from typing import Any

from .._model.checks import compact
from .._model.records import COLUMNS, ScheduleRecord, Stats, Status
from .._model.times import MS
from .schema import DELAYED, HELD, NOT_DISPATCHED, READY_AT, WAITING, array
from .transaction import Reference, Transaction, named

RECORD = array(COLUMNS)
NO_LIMIT = 2**62

READY = f"{WAITING} AND queue = $queue AND {READY_AT} <= $now"
# The queues in which something is waiting, due or not. It costs one step through an index for each.
WITH_WORK = f"""
    WITH RECURSIVE found (name) AS (
        SELECT (SELECT queue FROM {WAITING} ORDER BY queue LIMIT 1)
        UNION ALL
        SELECT (SELECT queue FROM {WAITING} AND queue > name ORDER BY queue LIMIT 1) FROM found WHERE name IS NOT NULL)
    SELECT name FROM found WHERE name IS NOT NULL"""
# Whatever is overdue is ready in some queue, or is one of these.
_OVERDUE_UNREADY = (
    f"{HELD} AND status <> 'paused' AND scheduled_at <= $now",
    f"{DELAYED} AND status <> 'paused' AND scheduled_at <= $now AND delayed_until > $now",
)


def get(tx: Transaction, reference: Reference) -> ScheduleRecord | None:
    found = tx.arrays(f"SELECT {RECORD} FROM {named(reference)}", reference=reference)
    return ScheduleRecord(found[0], tx.now) if found else None


def get_many(tx: Transaction, ids: Sequence[int]) -> list[ScheduleRecord]:
    """By id."""
    found = tx.unordered(f"SELECT {RECORD} AS line FROM schedules WHERE id ${{AMONG ids}}", ids=compact(ids))
    return [ScheduleRecord(values, tx.now) for values in sorted(found)]


def stats(tx: Transaction) -> Stats:
    counts = dict.fromkeys(Status, 0)
    sql = f"""SELECT $ARRAY(status, count(*)) FROM schedules ${{USING schedules_status}}
        WHERE {NOT_DISPATCHED} GROUP BY status"""
    counts.update((Status(status), count) for status, count in tx.arrays(sql) if status in counts)
    counts[Status.DISPATCHED] = tx.column("SELECT count(*) FROM schedules")[0] - sum(counts.values())
    due: list[int] = []
    unclaimed: list[int] = []
    for source, queue in overdue_sources(tx):
        sql = f"SELECT $ARRAY(count(*), min(scheduled_at), min({READY_AT})) FROM {source}"
        ((count, first_due, first_ready),) = tx.arrays(sql, queue=queue)
        counts[Status.OVERDUE] += count
        counts[Status.SCHEDULED] -= count
        due += [first_due] if count else []
        unclaimed += [first_ready] if count and queue is not None else []
    sql = f"SELECT lease_until FROM {HELD} AND status <> 'paused' AND lease_until <= $now ORDER BY 1 LIMIT 1"
    unclaimed += tx.column(sql)
    ages = ((tx.now - min(times)) * MS if times else None for times in (due, unclaimed))
    leases = dict(tx.arrays(f"SELECT $ARRAY(claimed_by, count(*)) FROM {HELD} GROUP BY claimed_by"))
    return Stats(counts, next(ages), next(ages), leases)


def table(tx: Transaction, name: str, columns: Sequence[str]) -> Iterator[list[Any]]:
    """Every row of a table, in the order of its first column, a few at a time."""
    sql = f"SELECT {array(columns)} FROM {name} WHERE {columns[0]} > $after ORDER BY {columns[0]} LIMIT 200"
    after = -(2**63) + 1
    while rows := tx.arrays(sql, after=after):
        yield from rows
        after = rows[-1][0]


def overdue_sources(tx: Transaction) -> Iterator[tuple[str, str | None]]:
    """What follows FROM, each with its `$queue`."""
    yield from ((source, None) for source in _OVERDUE_UNREADY)
    yield from ((READY, queue) for queue in tx.column(WITH_WORK))
