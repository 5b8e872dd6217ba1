"""Leasing schedules from the head of the line.

Most schedules are plain: one-shots with no limits and no troubled past. A batch of those is claimed by
a fixed number of statements, and never decoded. Any other row is first looked at in Python.
"""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from .._model.records import ScheduleRecord
from . import finish as outcomes
from .read import RECORD, get
from .row import SUSPICION, UNREADABLE, Row
from .schema import HELD, IN_LINE, READY_AT
from .transaction import ROW, Transaction, among, compact

MAX_BATCH = 1024
_BATCH_TEXT = 8 << 20  # characters of users' text, at which a batch is cut short

_WEIGHT = "length(prompt) + coalesce(length(CAST(job AS TEXT)), 0) + coalesce(length(CAST(payload AS TEXT)), 0)"
_INTACT = """(payload IS NULL OR json_valid(payload))
    AND (job IS NULL OR (json_valid(job) AND CAST(job AS TEXT) LIKE '{%"kind"%"command"%'))"""
_PLAIN = f"previous_at IS NULL AND limits IS NULL AND claimed_by IS NULL AND losses < {SUSPICION}"
_CANDIDATE = f"""
    CASE WHEN {_PLAIN} AND {_WEIGHT} < {_BATCH_TEXT // MAX_BATCH} AND {_INTACT} THEN json_array({READY_AT}, id, token)
    ELSE json_array({READY_AT}, id, token, {_WEIGHT}, {_INTACT}, {ROW}) END"""
_DUE = f"{READY_AT} <= :now"
_IN_QUEUE = f"{IN_LINE} AND {_DUE}"
_EXPIRED = f"{HELD} AND lease_until <= :expired_by AND status <> 'paused' AND queue = :queue AND {_DUE}"
_ONE = f"""FROM schedules WHERE id = :only AND status = 'scheduled' AND queue = :queue AND {_DUE}
    AND (claimed_by IS NULL OR lease_until <= :expired_by)"""
_NOT_BUSY = "AND NOT (id IN :busy)"
_CLAIM = """
    UPDATE schedules NOT INDEXED
    SET claimed_by = :worker, lease_until = :now + :lease, timed_at = :now, retry_at = NULL,
        token = token + 1, attempt = attempt + 1,
        occurrence_at = CASE WHEN previous_at IS NULL THEN scheduled_at ELSE occurrence_at END
    WHERE claimed_by IS NULL AND """


class Worker:
    """One claimant. A registry is one worker, and becomes another in the child of a fork."""

    def __init__(self, name: str, lease: int, queues: Sequence[str]) -> None:
        self.name, self.lease, self.queues = name, lease, queues
        self.may_hold_suspect = False  # spares every other claim the query


Place = tuple[int, str]  # a schedule's number, and its queue


class Batch(NamedTuple):
    records: list[ScheduleRecord]
    more: bool = False  # there may be more to claim at once
    blocked: bool = False  # what comes next must run alone, or something already does


def claim(
    tx: Transaction,
    worker: Worker,
    limit: int,
    *,
    busy: Collection[int],
    expired_by: int | None,
    only: Place | None = None,
) -> Batch:
    """Lease up to `limit` schedules that are not `busy`. A lease is taken over if it ended by `expired_by`."""
    if worker.may_hold_suspect:
        if holds(tx, worker, f"losses >= {SUSPICION} AND lease_until > :now"):
            return Batch([], blocked=True)
        worker.may_hold_suspect = holds(tx, worker, f"losses >= {SUSPICION}")
    limit = min(limit, MAX_BATCH)
    line = _line(tx, worker, limit, busy, expired_by, only)
    more, blocked, weight = len(line) == limit, False, 0
    taken: list[tuple[int, int, bool, bool]] = []  # number, token, recurs, has limits
    recurring: list[Row] = []
    for candidate in line:
        if len(candidate) == 3:
            taken.append((candidate[1], candidate[2] + 1, False, False))
            continue
        size, intact, state = candidate[3:]
        row = Row(*state)
        if row.claimed_by is not None and outcomes.lose(tx, row, "expired"):
            more = True  # its attempts are used up; a recurring one may now have a new place in the line
            break
        if row.suspect and (taken or holds(tx, worker, "lease_until > :now")):
            more, blocked = False, True
            break
        if not _take_up(tx, row, intact):
            continue
        taken.append((row.id, row.token + 1, row.recurs, row.limits is not None))
        if row.recurs:
            recurring.append(row)
        if row.suspect:
            worker.may_hold_suspect, more, blocked = True, False, True
            break
        if (weight := weight + size) > _BATCH_TEXT:
            more = True
            break
    if not taken:
        return Batch([], more, blocked)
    tx.set(["occurrence_at"], recurring)
    numbers = sorted([claim[0] for claim in taken])
    which, ids = among(numbers)
    won = tx.execute(_CLAIM + which, worker=worker.name, lease=worker.lease, **ids)
    assert won == len(taken), "the candidates are locked"
    tx.note_all("claim", which, **ids)
    found = _joined(tx, f"SELECT {RECORD} AS line FROM schedules WHERE {which} ORDER BY id", "\n", **ids)
    lines, now = dict(zip(numbers, found.split("\n"), strict=True)), tx.now
    records = [ScheduleRecord(lines[n], now, n, token, recurs, limited) for n, token, recurs, limited in taken]
    return Batch(records, more, blocked)


def claimable(tx: Transaction, worker: Worker) -> list[Place]:
    """Everything that could be claimed now, in order."""
    found: list[list[Any]] = []
    for queue in worker.queues:
        for source in (_IN_QUEUE, _EXPIRED):
            sql = f"SELECT json_array({READY_AT}, id, queue) {source}"
            found += tx.arrays(sql, queue=queue, expired_by=tx.now)
    return [(number, queue) for _, number, queue in sorted(found)]


def next_ready(tx: Transaction, worker: Worker, busy: Collection[int]) -> int | None:
    """When the first free schedule in the worker's queues becomes claimable."""
    sql = f"SELECT {READY_AT} {IN_LINE} {_NOT_BUSY if busy else ''} ORDER BY {READY_AT} LIMIT 1"
    ids = compact(list(busy))
    times: Iterator[int] = (time for queue in worker.queues for time in tx.column(sql, queue=queue, busy=ids))
    return min(times, default=None)


def _line(
    tx: Transaction, worker: Worker, limit: int, busy: Collection[int], expired_by: int | None, only: Place | None
) -> list[list[Any]]:
    """The first candidates, locked. Each queue is read through its own part of the index."""
    sources = [_ONE] if only is not None else [_IN_QUEUE] if expired_by is None else [_IN_QUEUE, _EXPIRED]
    parameters = {"limit": limit, "expired_by": expired_by, "only": only and only[0], "busy": compact(list(busy))}
    line: list[list[Any]] = []
    for queue in worker.queues if only is None else only[1:]:
        for source in sources:
            sql = (
                f"SELECT {_CANDIDATE} AS line {source} {_NOT_BUSY if busy else ''} "
                f"ORDER BY {READY_AT}, id LIMIT :limit FOR UPDATE SKIP LOCKED"
            )
            line += json.loads(f"[{_joined(tx, sql, ',', queue=queue, **parameters)}]")
    line.sort()
    return line[:limit]


def _joined(tx: Transaction, query: str, separator: str, **parameters: Any) -> str:
    """A query's lines as one text, so that a batch waits for the GIL once and not once a row."""
    sql = f"SELECT group_concat(CAST(line AS TEXT), :separator) FROM ({query}) AS lines"
    return tx.column(sql, separator=separator, **parameters)[0] or ""


def holds(tx: Transaction, worker: Worker, condition: str = "TRUE") -> bool:
    """Whether the worker holds any schedule that meets an SQL condition."""
    sql = f"SELECT id {HELD} AND claimed_by = :worker AND {condition} LIMIT 1"
    return bool(tx.column(sql, worker=worker.name))


def _take_up(tx: Transaction, row: Row, intact: bool) -> bool:
    """Choose the row's occurrence. False if it has been missed, or is damaged and has been set aside."""
    try:
        if not intact:
            record = get(tx, row.id)
            raise ValueError(record and record.last_error)
        if row.take_up(tx.now):
            return True
        waiting = row.scheduled_at
        row.give_up(tx.now)
    except UNREADABLE as error:
        outcomes.set_aside(tx, row, error)
        return False
    row.last_error = "missed: it could not start within max_lateness"
    tx.change(row, "missed", skipped_from=None if waiting == row.occurrence_at else waiting)
    return False
