"""What becomes of a lease: it is renewed, or ends in success, failure, a hand-back or a loss.

A holder's word counts only while that very claim is held: same worker, same token.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping

from .._model.records import ScheduleRecord
from .row import UNREADABLE, Row
from .transaction import Transaction, among

_OURS = " AND claimed_by = :worker"
_DISPATCH = """
    UPDATE schedules NOT INDEXED
    SET status = CASE WHEN attempt > 0 AND scheduled_at <= occurrence_at THEN 'dispatched' ELSE status END,
        claimed_by = NULL, lease_until = NULL, timed_at = NULL, attempt = 0, failures = 0, losses = 0,
        tried_at = NULL, last_error = NULL, dispatch_count = dispatch_count + 1, dispatched_at = :now
    WHERE """
_ADVANCED = ("scheduled_at", "next_at", "extra_at", "previous_at", "high_water", "stretches")


def renew(tx: Transaction, worker: str, records: Collection[ScheduleRecord], lease: int) -> int:
    rows = _held(tx, worker, records)
    for row in rows:
        row.timed_at, row.lease_until = tx.now, tx.now + lease
    tx.set(["timed_at", "lease_until"], rows)
    return len(rows)


def complete(tx: Transaction, worker: str, records: Collection[ScheduleRecord]) -> int:
    """Returns how many were accepted. A schedule ends unless it has a later occurrence or a new time."""
    by_token: defaultdict[int | None, list[int]] = defaultdict(list)
    others = []
    for record in records:
        if record._recurs:
            others.append(record)
        else:  # a one-shot needs no look at its row
            by_token[record._token].append(record._number)
    advanced = []
    for row in _held(tx, worker, others):
        if row.recurs and row.attempt:
            try:
                if row.advance(tx.now):
                    tx.expect(row.scheduled_at)
            except UNREADABLE as error:
                set_aside(tx, row, error)
                continue
            advanced.append(row)
        by_token[None].append(row.id)  # it is locked, and its token has been checked
    tx.set(_ADVANCED, advanced)
    accepted = 0
    for token, numbers in by_token.items():
        which, claims = among(sorted(numbers))
        which += _OURS if token is None else f"{_OURS} AND token = :token"
        claims |= {"worker": worker, "token": token}
        tx.note_all("dispatch", f"{which} FOR UPDATE", **claims)
        accepted += tx.execute(_DISPATCH + which, **claims)
    return accepted


def retry(tx: Transaction, worker: str, errors: Mapping[ScheduleRecord, str | None]) -> int:
    by_number = {_claim_of(record)[0]: error for record, error in errors.items()}
    rows = _held(tx, worker, errors)
    for row in rows:
        row.free()
        row.losses, row.last_error = 0, by_number[row.id]
        _fail(tx, row, "retry", worker, counts=row.attempt > 0, delay=True, error=row.last_error)
    return len(rows)


def hand_back(tx: Transaction, worker: str, records: Collection[ScheduleRecord]) -> int:
    """Free claims that never started, at the cost of no attempt."""
    rows = _held(tx, worker, records)
    for row in rows:
        _hand_back(tx, row)
    return len(rows)


def abandon(tx: Transaction, worker: str, records: Collection[ScheduleRecord]) -> int:
    """Free claims whose runs were interrupted from outside. That counts for no more than a crash."""
    rows = _held(tx, worker, records)
    for row in rows:
        lose(tx, row, "interrupted")
    return len(rows)


def overrun(tx: Transaction, worker: str, records: Collection[ScheduleRecord]) -> int:
    rows = _held(tx, worker, records)
    for row in rows:
        tx.note(row, "timeout", worker)
    return len(rows)


def lose(tx: Transaction, row: Row, reason: str) -> bool:
    """End a lease with no outcome, for the reason "dead", "interrupted" or "expired". True if no attempt is left.

    Only a schedule that was running alone is to blame. Waiting for expiry was delay enough.
    """
    worker, to_blame = row.claimed_by, row.suspect and row.attempt > 0
    row.free()
    row.losses += 1
    if row.attempt:
        row.tried_at = row.occurrence_at
    if to_blame:
        row.last_error = "its worker died or froze while running it alone"
    return _fail(tx, row, "release", worker, counts=to_blame, delay=reason != "expired", reason=reason)


def set_aside(tx: Transaction, row: Row, error: Exception) -> None:
    """Pause a schedule whose stored form cannot be used, so that it is kept and holds up no other."""
    if row.claimed_by is not None:
        _hand_back(tx, row)
    row.status, row.last_error = "paused", f"paused until it is updated and resumed: {error}"
    tx.change(row, "pause", error=row.last_error)


def _hand_back(tx: Transaction, row: Row) -> None:
    worker = row.claimed_by
    row.free()
    row.attempt = max(0, row.attempt - 1)
    tx.change(row, "release", worker, reason="unstarted")


def _fail(
    tx: Transaction, row: Row, kind: str, worker: str | None, *, counts: bool, delay: bool, **details: object
) -> bool:
    try:
        exhausted = counts and row.fail(tx.now, delay=delay)
    except UNREADABLE as error:
        tx.change(row, kind, worker, **details)
        set_aside(tx, row, error)
        return True
    tx.change(row, "failed" if exhausted else kind, worker, retry_at=row.retry_at, **details)
    return exhausted


def _claim_of(record: ScheduleRecord) -> tuple[int, int]:
    return (record._number, record._token) if record._number else (record._column(0), record.token)


def _held(tx: Transaction, worker: str, records: Collection[ScheduleRecord]) -> list[Row]:
    """The rows of those claims that are still held, locked."""
    if not records:
        return []
    claims = set(map(_claim_of, records))
    which, ids = among(sorted({number for number, _ in claims}))
    rows = tx.rows(f"FROM schedules NOT INDEXED WHERE {which}{_OURS} ORDER BY id FOR UPDATE", worker=worker, **ids)
    return [row for row in rows if (row.id, row.token) in claims]
