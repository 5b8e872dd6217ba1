"""The queries that change nothing: records, the log, and the store's health."""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from .._db.tables import EVENTS
from .._model.records import COLUMNS, Event, ScheduleRecord, Stats, Status
from .._model.times import MS, to_datetime
from .schema import DELAYED, FREE, HELD, IN_LINE, READY_AT, array
from .transaction import Transaction, compact, where

RECORD = array(COLUMNS)
ENTRY = array(EVENTS)
NO_LIMIT = 2**62
_FEW = 2000

_READY = f"{IN_LINE} AND {READY_AT} <= :now"
# Whatever is overdue is ready in some queue, or is one of these.
_OVERDUE_UNREADY = (
    f"{HELD} AND status <> 'paused' AND scheduled_at <= :now",
    f"{DELAYED} AND status <> 'paused' AND scheduled_at <= :now AND retry_at > :now",
)


def get(tx: Transaction, reference: int | str) -> ScheduleRecord | None:
    lines = tx.column(f"SELECT {RECORD} {where(reference)}", reference=reference)
    return ScheduleRecord(lines[0], tx.now) if lines else None


def page(
    tx: Transaction, statuses: Collection[Status], created_by: str | None, after: int, limit: int
) -> list[ScheduleRecord]:
    """Records in creation order. Each stored status is read through its own part of an index."""
    source = "INDEXED BY schedules_status WHERE"
    if created_by is not None:
        source = "INDEXED BY schedules_creator WHERE created_by = :created_by AND"
    waiting = {Status.SCHEDULED, Status.OVERDUE}
    parts = [f"{source} status = '{status}'" for status in sorted(set(statuses) - waiting)]
    few = None
    if waiting <= set(statuses):
        parts.append(f"{source} status = 'scheduled'")
    elif Status.SCHEDULED in statuses:
        parts.append(f"{source} status = 'scheduled' AND scheduled_at > :now")
    elif Status.OVERDUE in statuses:
        # A few overdue among many are quicker to find by their times than by walking past the rest.
        few = _few_overdue(tx) if created_by is None else None
        found = f"{source} status" if few is None else "WHERE id IN :few AND status || ''"  # hidden from its index
        parts.append(f"{found} = 'scheduled' AND scheduled_at <= :now")
    firsts = " UNION ALL ".join(
        f"SELECT id FROM (SELECT id FROM schedules {part} AND id > :after ORDER BY id LIMIT :limit) AS part"
        for part in parts
    )
    sql = f"SELECT {RECORD} FROM schedules WHERE id IN ({firsts}) ORDER BY id LIMIT :limit"
    lines = tx.column(sql, created_by=created_by, after=after, limit=limit, few=compact(few)) if parts else []
    return [ScheduleRecord(line, tx.now) for line in lines]


def events(tx: Transaction, reference: int | str | None, after: int, limit: int) -> list[Event]:
    # One schedule's entries commit in order, under its row's lock. The whole log's may not.
    which = "seq <= :horizon" if reference is None else f"schedule_id = (SELECT id {where(reference)})"
    horizon = tx.session.log_horizon() if reference is None else None
    sql = f"SELECT {ENTRY} FROM schedule_events WHERE {which} AND seq > :after ORDER BY seq LIMIT :limit"
    return [_event(*entry) for entry in tx.arrays(sql, reference=reference, horizon=horizon, after=after, limit=limit)]


def logged(tx: Transaction) -> list[Event]:
    """The entries that this transaction has written."""
    tx.flush()
    seqs = [seq for numbers in tx.logged for seq in numbers]
    sql = f"SELECT {ENTRY} FROM schedule_events WHERE seq IN :seqs ORDER BY seq"
    return [_event(*entry) for entry in tx.arrays(sql, seqs=compact(seqs))] if seqs else []


def stats(tx: Transaction) -> Stats:
    counts = dict.fromkeys(Status, 0)
    sql = "SELECT json_array(status, count(*)) FROM schedules INDEXED BY schedules_status GROUP BY status"
    counts.update((Status(status), count) for status, count in tx.arrays(sql))
    due: list[int] = []
    unclaimed: list[int] = []
    for source, queue in _overdue_sources(tx):
        sql = f"SELECT json_array(count(*), min(scheduled_at), min({READY_AT})) {source}"
        ((count, first_due, first_ready),) = tx.arrays(sql, queue=queue)
        counts[Status.OVERDUE] += count
        counts[Status.SCHEDULED] -= count
        due += [first_due] if count else []
        unclaimed += [first_ready] if count and queue is not None else []
    sql = f"SELECT lease_until {HELD} AND status <> 'paused' AND lease_until <= :now ORDER BY 1 LIMIT 1"
    unclaimed += tx.column(sql)
    ages = ((tx.now - min(times)) * MS if times else None for times in (due, unclaimed))
    leases = dict(tx.arrays(f"SELECT json_array(claimed_by, count(*)) {HELD} GROUP BY claimed_by"))
    return Stats(counts, next(ages), next(ages), leases)


def table(tx: Transaction, name: str, columns: Sequence[str]) -> Iterator[list[Any]]:
    """Every row of a table, in the order of its first column, a few at a time."""
    sql = f"SELECT {array(columns)} FROM {name} WHERE {columns[0]} > :after ORDER BY {columns[0]} LIMIT 200"
    after = -NO_LIMIT
    while rows := tx.arrays(sql, after=after):
        yield from rows
        after = rows[-1][0]


def histories(tx: Transaction) -> Iterator[list[Any]]:
    """Every log entry, by schedule and then in order, a few at a time."""
    start = f"SELECT {ENTRY} FROM schedule_events INDEXED BY schedule_events_schedule WHERE"
    same = f"{start} schedule_id = :id AND seq > :seq ORDER BY seq LIMIT 2000"
    later = f"{start} schedule_id > :id ORDER BY schedule_id, seq LIMIT 2000"
    seq = number = -NO_LIMIT
    while entries := tx.arrays(same, id=number, seq=seq) or tx.arrays(later, id=number):
        yield from entries
        seq, number = entries[-1][:2]


def _overdue_sources(tx: Transaction) -> Iterator[tuple[str, str | None]]:
    yield from ((source, None) for source in _OVERDUE_UNREADY)
    sql = (
        f"SELECT queue FROM schedules INDEXED BY schedules_ready WHERE {FREE} AND queue > :queue ORDER BY queue LIMIT 1"
    )
    queues = [""]
    while queues := tx.column(sql, queue=queues[0]):
        yield _READY, queues[0]


def _few_overdue(tx: Transaction) -> list[int] | None:
    found: list[int] = []
    for source, queue in _overdue_sources(tx):
        found += tx.column(f"SELECT id {source} LIMIT {_FEW}", queue=queue)
        if len(found) >= _FEW:
            return None
    return found


def _event(seq: int, number: int, kind: str, at: int, worker: str | None, token: int, *rest: Any) -> Event:
    occurrence, due, following, stored = rest
    details = json.loads(stored) if stored else {}
    if kind == "claim" and occurrence > due:
        details["skipped_from"] = due
    for name in ("skipped_from", "retry_at", "replaces"):
        if details.get(name) is not None:
            details[name] = to_datetime(details[name])
    occurrence, following = (None if ms is None else to_datetime(ms) for ms in (occurrence, following))
    return Event(
        seq, f"sch-{number}", kind, to_datetime(at), worker, token, occurrence, to_datetime(due), following, details
    )
