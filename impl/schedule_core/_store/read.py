"""Reading records, and counting them."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from .._model.checks import compact
from .._model.records import COLUMNS, ScheduleRecord, Stats, Status
from .._model.times import MS
from .schema import DELAYED, HELD, NOT_DISPATCHED, READY_AT, WAITING, array
from .transaction import Reference, Transaction, named

RECORD = array(COLUMNS)
NO_LIMIT = 2**62
RUNNING = "running"  # `list` takes it as a status
_FEW = 2000

_READY = f"{WAITING} AND queue = $queue AND {READY_AT} <= $now"
# Whatever is overdue is ready in some queue, or is one of these.
_OVERDUE_UNREADY = (
    f"{HELD} AND status <> 'paused' AND scheduled_at <= $now",
    f"{DELAYED} AND status <> 'paused' AND scheduled_at <= $now AND delayed_until > $now",
)


def get(tx: Transaction, reference: Reference) -> ScheduleRecord | None:
    found = tx.arrays(f"SELECT {RECORD} FROM {named(reference)}", reference=reference)
    return ScheduleRecord(found[0], tx.now) if found else None


def page(
    tx: Transaction, statuses: Collection[str], created_by: str | None, after: int, limit: int
) -> list[ScheduleRecord]:
    """Records in creation order. Each stored status is read through its own part of an index."""
    source = f"schedules ${{USING schedules_status}} WHERE {NOT_DISPATCHED} AND"
    if created_by is not None:
        source = "schedules ${USING schedules_creator} WHERE created_by = $created_by AND"
    waiting, parts, few = {Status.SCHEDULED, Status.OVERDUE}, [], None
    for status in sorted(set(statuses) - waiting):
        if status == RUNNING:
            parts.append(
                f"{HELD} AND lease_until > $now {'' if created_by is None else 'AND created_by = $created_by'}"
            )
        elif status == Status.DISPATCHED and created_by is None:
            parts.append("schedules WHERE status = 'dispatched'")  # most rows are, so they have no index
        else:
            parts.append(f"{source} status = '{status}'")
    if waiting <= set(statuses):
        parts.append(f"{source} status = 'scheduled'")
    elif Status.SCHEDULED in statuses:
        parts.append(f"{source} status = 'scheduled' AND scheduled_at > $now")
    elif Status.OVERDUE in statuses:
        # A few overdue among many are quicker to find by their times than by walking past the rest.
        few = _few_overdue(tx) if created_by is None else None
        found = f"{source} status" if few is None else "schedules WHERE id ${AMONG few} AND status || ''"
        parts.append(f"{found} = 'scheduled' AND scheduled_at <= $now")
    if Status.DISPATCHED in statuses and set(Status) <= set(statuses) and created_by is None:
        parts = ["schedules WHERE TRUE"]
    firsts = " UNION ".join(
        f"SELECT id FROM (SELECT id FROM {part} AND id > $after ORDER BY id LIMIT $limit) AS part" for part in parts
    )
    sql = f"""SELECT (SELECT {RECORD} FROM schedules WHERE id = page.id)
        FROM ({firsts} ORDER BY id LIMIT $limit) AS page ORDER BY page.id"""
    stored = tx.arrays(sql, created_by=created_by, after=after, limit=limit, few=compact(few)) if parts else []
    return [ScheduleRecord(values, tx.now) for values in stored]


def stats(tx: Transaction) -> Stats:
    counts = dict.fromkeys(Status, 0)
    sql = f"""SELECT $ARRAY(status, count(*)) FROM schedules ${{USING schedules_status}}
        WHERE {NOT_DISPATCHED} GROUP BY status"""
    counts.update((Status(status), count) for status, count in tx.arrays(sql) if status in counts)
    counts[Status.DISPATCHED] = tx.column("SELECT count(*) FROM schedules")[0] - sum(counts.values())
    due: list[int] = []
    unclaimed: list[int] = []
    for source, queue in _overdue_sources(tx):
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


def queues_with_work(tx: Transaction) -> Iterator[str]:
    """Those in which something is waiting, due or not. It costs one step through an index for each."""
    queues = [""]
    while queues := tx.column(
        f"SELECT queue FROM {WAITING} AND queue > $queue ORDER BY queue LIMIT 1", queue=queues[0]
    ):
        yield queues[0]


def _overdue_sources(tx: Transaction) -> Iterator[tuple[str, str | None]]:
    yield from ((source, None) for source in _OVERDUE_UNREADY)
    yield from ((_READY, queue) for queue in queues_with_work(tx))


def _few_overdue(tx: Transaction) -> list[int] | None:
    found: list[int] = []
    for source, queue in _overdue_sources(tx):
        found += tx.column(f"SELECT id FROM {source} LIMIT {_FEW}", queue=queue)
        if len(found) >= _FEW:
            return None
    return found
