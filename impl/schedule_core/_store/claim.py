"""Leasing schedules, in the order in which they became claimable, from the queues that have room."""

import math
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from .._model.checks import compact
from .._model.limits import Limits, load_limits
from .._model.records import COLUMNS, ScheduleRecord
from .._model.requests import Claim
from . import bulk, rules
from .queues import MAX_LEASES
from .read import RECORD, get
from .row import UNREADABLE, Row
from .schema import AT_PLACES, FREE, HELD, LEASED_IN, READY_AT, WAITING
from .transaction import ROW, Transaction

MAX_BATCH = 1024  # rows that one transaction looks at
BATCH_TEXT = 8 << 20  # characters of users' text, at which a batch is cut short

_INTACT = """(payload IS NULL OR ${IS_JSON payload})
    AND (job IS NULL OR (${IS_JSON job} AND CAST(job AS TEXT) LIKE '{%"kind"%"command"%'))"""
# A long text is not read until its row has a place in the batch.
_PLAIN = f"CASE WHEN size < {BATCH_TEXT // MAX_BATCH} AND {bulk.CAN_CLAIM} THEN {_INTACT} ELSE FALSE END"
_CANDIDATE = f"$ARRAY({READY_AT}, id, $PLACE, queue, size, CAST(limits AS TEXT), {_PLAIN}, next_at)"


class Wanted(NamedTuple):
    queues: Sequence[str]
    free: int  # how many claims can start at once
    ahead: int = 0  # how many more may wait for a slot
    busy: Collection[int] = ()
    only: int | None = None  # in a sweep, the place of the one schedule to try


class Batch(NamedTuple):
    claims: list[Claim]
    next_due: dict[str, int]  # by queue; it is past where there is more to claim at once
    locked: bool  # another transaction holds work that is due


class _Queue(NamedTuple):
    name: str
    first_ready: int | None
    limit: int | None


def claim(tx: Transaction, worker: str, lease: int, wanted: Wanted) -> Batch:
    return _Claiming(tx, worker, lease, wanted).run()


def next_due(tx: Transaction, queues: Sequence[str]) -> dict[str, int]:
    """When the first free schedule becomes claimable, in each of the queues that has one, and has room."""
    return _firsts([queue for queue in _open_queues(tx, queues) if _room(tx, queue) > 0])


def waiting(tx: Transaction, queues: Sequence[str]) -> list[int]:
    """The places of everything that is ready now, in order."""
    sql = f"SELECT $ARRAY({READY_AT}, id, $PLACE) AS line FROM {WAITING} AND queue = $queue AND {READY_AT} <= $now"
    due = [queue for queue in _open_queues(tx, queues) if queue.first_ready is not None and queue.first_ready <= tx.now]
    return [place for _, _, place in sorted(each for queue in due for each in tx.unordered(sql, queue=queue.name))]


def _open_queues(tx: Transaction, names: Sequence[str], condition: str = "", **parameters: Any) -> list[_Queue]:
    sql = f"""
        SELECT $ARRAY(
            served.value,
            (SELECT {READY_AT} FROM {WAITING} AND queue = served.value {condition} ORDER BY {READY_AT} LIMIT 1),
            {MAX_LEASES}) AS line
        FROM ${{EACH queues}} AS served LEFT JOIN schedule_queues ON name = served.value
        WHERE coalesce(paused, 0) = 0"""
    return [_Queue(*values) for values in tx.unordered(sql, queues=compact(names), **parameters)]


def _room(tx: Transaction, queue: _Queue) -> float:
    """Expired leases count until they are released, since a renewal or a rewind could revive them."""
    if queue.limit is None or queue.first_ready is None:
        return math.inf
    held: int = tx.column(f"SELECT count(*) FROM {HELD} AND {LEASED_IN} = $queue", queue=queue.name)[0]
    return queue.limit - held


def _firsts(queues: list[_Queue]) -> dict[str, int]:
    return {queue.name: queue.first_ready for queue in queues if queue.first_ready is not None}


@lru_cache(maxsize=1024)
def _readable(stored: str | None) -> Limits | None:
    try:
        return load_limits(stored)
    except UNREADABLE:
        return None


class _Claiming:
    def __init__(self, tx: Transaction, worker: str, lease: int, wanted: Wanted) -> None:
        self._tx, self._worker, self._lease, self._wanted = tx, worker, lease, wanted
        self._limit = min(wanted.free + wanted.ahead, MAX_BATCH)
        self._taken: dict[int, tuple[int, Limits]] = {}  # each one's place and limits, by id and in order
        self._plans: dict[int, tuple[Any, ...]] = {}  # by place, for the recurring candidates that are plain
        self._unconfirmed: set[int] = set()
        self._rows_left, self._text_left = MAX_BATCH, BATCH_TEXT
        self._room: dict[str, float] = {}  # in each queue that has work due
        self._passed: list[int] = []  # due, but still running in this worker
        self._holds_suspect: bool | None = None  # None until it matters
        self._locked = False

    def run(self) -> Batch:
        tx, queues = self._tx, _open_queues(self._tx, self._wanted.queues)
        due = sorted(
            (queue for queue in queues if queue.first_ready is not None and queue.first_ready <= tx.now),
            key=lambda queue: (queue.first_ready, queue.name),
        )
        self._room = {queue.name: self._reserve(queue) for queue in due}
        more = bool(due) and self._fill(due)
        if more and any(0 < room < math.inf for room in self._room.values()):
            tx.expect(tx.now)  # another worker may be waiting for that room
        if self._wanted.only is not None:
            return Batch(self._claims(), {}, False)
        unchanged = not due or (more and len(self._taken) > 1)  # after a full batch, more is too likely to check
        following = _firsts(queues) if unchanged else self._next_due(more=more)
        return Batch(self._claims(), following, self._locked)

    def _reserve(self, queue: _Queue) -> float:
        """Claimants take turns at a queue that has a limit, so that each counts the leases of the one before."""
        sql = "SELECT 1 FROM schedule_queues WHERE name = $queue $LOCK_OR_SKIP"
        if queue.limit is not None and not self._tx.column(sql, queue=queue.name):
            self._locked = True
            return 0
        return _room(self._tx, queue)

    def _fill(self, queues: list[_Queue]) -> bool:
        """True if it stopped while there may be more."""
        while (count := min(self._limit - len(self._taken), self._rows_left)) > 0 and self._text_left > 0:
            candidates = self._candidates(queues, count)
            plain: list[int] = []
            verdict = self._go_through(candidates, plain)
            bulk.claim(self._tx, plain, self._plans, self._worker, self._lease)
            if verdict == "stop":
                break
            if verdict == "went through" and len(candidates) < count:
                return False
        return True

    def _filter(self) -> str:
        passed = "AND NOT (id ${AMONG passed})" if self._passed else ""
        return f"{passed} AND losses < {rules.SUSPICION}" if self._holds_suspect else passed

    def _candidates(self, queues: list[_Queue], count: int) -> list[list[Any]]:
        """The first that are ready, locked. Each queue is read through its own part of the index."""
        source = WAITING if self._wanted.only is None else f"schedules $BY_PLACE WHERE $PLACE = $only AND {FREE}"
        sql = f"""SELECT {_CANDIDATE} AS line FROM {source} AND queue = $queue AND {READY_AT} <= $by {self._filter()}
            ORDER BY {READY_AT}, id LIMIT $count $LOCK_OR_SKIP"""
        found: list[list[Any]] = []
        given, by = {"only": self._wanted.only, "passed": compact(self._passed), "count": count}, self._tx.now
        for name, first_ready, _ in queues:
            if self._room[name] > 0 and first_ready is not None and first_ready <= by:
                found = sorted(found + self._tx.unordered(sql, queue=name, by=by, **given))[:count]
                by = found[-1][0] if len(found) == count else by
        return found

    def _go_through(self, candidates: list[list[Any]], plain: list[int]) -> str:
        """Returns "went through", "look again" or "stop". Adds to `plain` the places of rows to claim in bulk."""
        taken, room, busy, free = self._taken, self._room, self._wanted.busy, self._wanted.free
        rows = self._load(candidates)
        for _, id, place, queue, size, stored_limits, _is_plain, _next_at in candidates:
            if self._text_left <= 0:
                return "stop"
            self._rows_left -= 1
            if id in busy:
                self._passed.append(id)
                continue
            row, limits = rows.get(id), _readable(stored_limits)
            suspect = row is not None and rules.is_suspect(row.state)
            if room[queue] <= 0 or (suspect and self._has_suspect()):
                self._text_left -= size  # as `_load` has reckoned
                continue
            may_wait = room[queue] == math.inf and (row is None or (limits and rules.may_wait_for_a_slot(row.state)))
            if len(taken) >= free and not may_wait:
                return "stop"
            self._text_left -= size
            if row is None:
                plain.append(place)
            elif not self._claim_row(row):
                if row.state.status == "scheduled" and row.state.ready_at <= self._tx.now:
                    return "look again"  # it has a new place in the order
                continue
            taken[id] = place, limits or Limits()
            room[queue] -= 1
            if suspect:
                self._holds_suspect = True
        return "went through"

    def _load(self, candidates: list[list[Any]]) -> dict[int, "_Loaded"]:
        """The rows that are not plain, as far as the batch can reach."""
        places, recurring, text_left = [], [], self._text_left
        for _, id, place, _, size, stored_limits, is_plain, next_at in candidates:
            if text_left <= 0:
                break
            if not is_plain or (stored_limits and not bulk.can_claim_with(stored_limits)):
                places.append(place)
            elif next_at is not None:
                recurring.append(place)
            text_left -= 0 if id in self._wanted.busy else size
        self._plans = bulk.plan(self._tx, recurring, self._worker, self._lease) if recurring else {}
        places += [place for place in recurring if place not in self._plans]
        if not places:
            return {}
        sql = f"SELECT $ARRAY({ROW}, {_INTACT}) AS line FROM {AT_PLACES}"
        loaded = (_Loaded(Row(*values), intact) for values, intact in self._tx.unordered(sql, places=compact(places)))
        return {row.state.id: row for row in loaded}

    def _claim_row(self, loaded: "_Loaded") -> bool:
        """False if it has been missed or moved, or is damaged and has been set aside."""
        tx, row = self._tx, loaded.state
        try:
            if not loaded.intact:
                record = get(tx, row.id)
                raise ValueError(record and record.last_error)
            behind = bool(self._taken or self._wanted.busy)
            entry = rules.rezone(row, tx.now) or rules.claim(row, self._worker, self._lease, tx.now, behind)
        except UNREADABLE as error:
            row.restore()
            entry = rules.set_aside(row, error, tx.now)
        tx.save(row, entry)
        if row.unconfirmed:
            self._unconfirmed.add(row.id)
        return entry.kind == "claim"

    def _has_suspect(self) -> bool:
        if self._holds_suspect is None:
            sql = f"SELECT 1 FROM {HELD} AND claimed_by = $worker AND losses >= {rules.SUSPICION} LIMIT 1"
            self._holds_suspect = bool(self._tx.column(sql, worker=self._worker))
        return self._holds_suspect

    def _next_due(self, *, more: bool) -> dict[str, int]:
        """Once all that could be claimed has been, whatever is still due is locked by another transaction."""
        tx, names = self._tx, [name for name in self._wanted.queues if self._room.get(name, 1) > 0]
        firsts = _firsts(_open_queues(tx, names, self._filter(), passed=compact(self._passed)))
        if not more and any(first <= tx.now for first in firsts.values()):
            self._locked = True
            return _firsts(_open_queues(tx, names, f"AND {READY_AT} > $now"))
        return firsts

    def _claims(self) -> list[Claim]:
        if not self._taken:
            return []
        places, now = compact([place for place, _ in self._taken.values()]), self._tx.now
        found = self._tx.unordered(f"SELECT {RECORD} AS line FROM {AT_PLACES}", places=places)
        stored = {values[_ID]: values for values in found}
        return [
            Claim(
                id, place, stored[id][_TOKEN], ScheduleRecord(stored[id], now), limits.timeout, id in self._unconfirmed
            )
            for id, (place, limits) in self._taken.items()
        ]


class _Loaded(NamedTuple):
    state: Row
    intact: bool  # its payload and its job can be decoded


_ID, _TOKEN = COLUMNS.index("id"), COLUMNS.index("token")
