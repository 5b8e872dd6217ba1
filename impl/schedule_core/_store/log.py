"""Reading the log."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from .._db.tables import EVENTS
from .._model.checks import compact
from .._model.records import Event
from .._model.times import to_datetime
from .schema import array
from .transaction import Reference, Transaction, named

ENTRY = array(EVENTS)
KINDS = (
    *("create", "update", "delete", "pause", "resume", "run_now", "rerun", "stop", "declared", "undeclared"),
    *("claim", "dispatch", "retry", "snooze", "failed", "missed", "stopped", "interrupted", "release"),
    *("timeout", "overlap", "rewind", "rezone", "snapshot"),
)
_TIMES = ("skipped_from", "skipped_to", "retry_at", "replaces", "first", "occurrence_at")


class StoredEntry(NamedTuple):
    """The columns of `EVENTS`."""

    seq: int
    schedule: int
    place: int
    kind: str
    at: int
    worker: str | None
    token: int
    occurrence_at: int | None
    scheduled_at: int
    next_at: int | None
    owed_at: int | None
    outcome: str | None
    attempt: int | None
    claimed_at: int | None
    queue: str | None
    details: str | None


def events(tx: Transaction, reference: Reference | None, after: int, limit: int) -> list[Event]:
    # One schedule's entries commit in order, under its row's lock. The whole log's may not.
    which = "seq <= $horizon"
    if reference is not None:
        which = f"place = (SELECT $PLACE FROM {named(reference, finished_too=True)})"
    horizon = tx.session.log_horizon() if reference is None else None
    sql = f"SELECT {ENTRY} FROM schedule_events WHERE {which} AND seq > $after ORDER BY seq LIMIT $limit"
    found = tx.arrays(sql, reference=reference, horizon=horizon, after=after, limit=limit)
    return [to_event(StoredEntry(*values)) for values in found]


def newest(tx: Transaction) -> int:
    seq: int = max(tx.column("SELECT seq FROM schedule_events ORDER BY seq DESC LIMIT 1"), default=0)
    return seq


def end(tx: Transaction) -> int:
    """How far a follower may read, and miss no entry that has yet to commit."""
    return min(tx.session.log_horizon(), newest(tx))


def written(tx: Transaction) -> list[Event]:
    """The entries that this transaction has written."""
    tx.flush()
    seqs = [seq for numbers in tx.logged for seq in numbers]
    sql = f"SELECT {ENTRY} AS line FROM schedule_events WHERE seq ${{AMONG seqs}}"
    return [to_event(StoredEntry(*values)) for values in sorted(tx.unordered(sql, seqs=compact(seqs)))] if seqs else []


def histories(tx: Transaction) -> Iterator[StoredEntry]:
    """Every entry, by its schedule's place and then in order, a few at a time."""
    start = f"SELECT {ENTRY} FROM schedule_events ${{USING schedule_events_schedule}} WHERE"
    same = f"{start} place = $place AND seq > $seq ORDER BY seq LIMIT 500"
    later = f"{start} place > $place ORDER BY place, seq LIMIT 500"
    seq = place = -(2**63) + 1
    while found := tx.arrays(same, place=place, seq=seq) or tx.arrays(later, place=place):
        yield from (entries := [StoredEntry(*values) for values in found])
        seq, place = entries[-1].seq, entries[-1].place


def details_of(entry: StoredEntry) -> dict[str, Any]:
    """As users see them. What is damaged is shown as it is stored."""
    try:
        details: dict[str, Any] = json.loads(entry.details) if entry.details else {}
        if entry.kind != "snapshot":
            details |= {name: to_datetime(details[name]) for name in _TIMES if details.get(name) is not None}
            details |= {"owed": list(map(to_datetime, details["owed"]))} if "owed" in details else {}
            details |= {"result": json.loads(details["result"])} if "result" in details else {}
    except (ValueError, TypeError, AttributeError, OverflowError):
        return {"damaged": entry.details}
    return details


def optional_time(ms: int | None) -> datetime | None:
    return None if ms is None else to_datetime(ms)


def to_event(entry: StoredEntry) -> Event:
    return Event(
        seq=entry.seq,
        schedule_id=f"sch-{entry.schedule}",
        kind=entry.kind,
        at=to_datetime(entry.at),
        worker=entry.worker,
        token=entry.token,
        occurrence_at=optional_time(entry.occurrence_at),
        scheduled_at=to_datetime(entry.scheduled_at),
        next_at=optional_time(entry.next_at if entry.owed_at is None else entry.owed_at),
        details=details_of(entry),
    )
