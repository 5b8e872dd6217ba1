"""Reading a format-1 log, for what format 2 keeps beside it: how each run ended, and how each schedule is doing."""

import json
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from ..._db.migration import Changes
from ..._model.checks import compact
from .. import log
from ..log import StoredEntry
from ..prune import LOG_SNAPSHOTS
from ..schema import AT_PLACES
from ..transaction import Transaction

_BATCH = 500
_OUTCOMES = {"dispatch": "done", "retry": "retry", "failed": "failed", "delete": "stopped", "release": "lost"}
# The histories that mean the same under the new rules: a schedule's kinds of entry, in order.
_SAME_FOR_ALL = {("create",), ("create", "delete")}
_SAME_FOR_ONE_SHOTS = _SAME_FOR_ALL | {("create", "claim"), ("create", "claim", "dispatch")}
_LONGEST_SAME = max(map(len, _SAME_FOR_ONE_SHOTS))

_QUEUES = "SELECT $ARRAY(id, CAST(queue AS TEXT)) AS line FROM schedules WHERE id ${AMONG ids}"


class _RunColumns(NamedTuple):
    outcome: str | None = None
    attempt: int | None = None
    claimed_at: int | None = None


class _Claim(NamedTuple):
    attempt: int
    at: int


@dataclass(slots=True)
class _History:
    """One schedule, as far as its log has been read. Pruning may have taken the beginning."""

    kinds: tuple[str, ...] = ()  # the first few
    recurs: bool = False
    last: StoredEntry | None = None
    attempts: int = 0  # at its present occurrence, as 0.1 counted them
    run: _Claim | None = None  # in flight
    streak: int = 0
    gave_up_at: int | None = None
    set_aside_at: int | None = None

    @property
    def replays(self) -> bool:
        """Whether `verify` can follow it under the new rules."""
        return self.kinds in (_SAME_FOR_ALL if self.recurs else _SAME_FOR_ONE_SHOTS)

    def read(self, entry: StoredEntry) -> _RunColumns | None:
        """Returns what the entry lacks, if it concerns a run."""
        if len(self.kinds) <= _LONGEST_SAME:
            self.kinds += (entry.kind,)
        self.recurs |= entry.next_at is not None
        columns = self._run_columns(entry)
        self._count(entry)
        self.last = entry
        return columns

    def _run_columns(self, entry: StoredEntry) -> _RunColumns | None:
        if entry.kind == "claim":
            self.run = _Claim(self.attempts + 1, entry.at)
            return _RunColumns(attempt=self.attempts + 1)
        if entry.kind == "missed":
            return _RunColumns("missed")
        if entry.kind not in _OUTCOMES or (entry.kind == "delete" and self.run is None):
            return None
        (attempt, claimed_at), self.run = self.run or (max(self.attempts, 1), None), None
        reason = _detail(entry, "reason") if entry.kind == "release" else None
        if reason == "unstarted":
            return None
        return _RunColumns("interrupted" if reason == "interrupted" else _OUTCOMES[entry.kind], attempt, claimed_at)

    def _count(self, entry: StoredEntry) -> None:
        match entry.kind:
            case "claim":
                self.attempts += 1
            case "dispatch":
                self.attempts, self.streak, self.gave_up_at = 0, 0, None
            case "retry":
                self.streak += 1
            case "failed" | "missed":
                self.attempts, self.streak, self.gave_up_at = 0, self.streak + (entry.kind == "failed"), entry.at
            case "delete":
                self.gave_up_at = self.set_aside_at = None
            case "release" if _detail(entry, "reason") == "unstarted":
                self.attempts = max(0, self.attempts - 1)
            case "update" | "rewind" if _detail(entry, "replaces") is not None:
                self.attempts = 0
            case "run_now" if entry.next_at is None and self.last and self.last.scheduled_at != entry.scheduled_at:
                self.attempts = 0
            case "pause" if _detail(entry, "error") is not None:
                self.set_aside_at = entry.at
            case "resume":
                self.set_aside_at = None
                if self.run is None and _detail(entry, "skipped_from") is not None:
                    self.attempts = 0
            case "snapshot" if type(attempts := _detail(entry, "attempt")) is int:
                self.attempts, self.run = attempts, self.run if _detail(entry, "claimed_by") else None
                if type(failures := _detail(entry, "failures")) is int:
                    self.streak = max(self.streak, failures)


def _detail(entry: StoredEntry, name: str) -> Any:
    try:
        return json.loads(entry.details or "{}").get(name)
    except (ValueError, AttributeError):
        return None


class _Writer:
    """What is still to be written. It never holds much more than a batch."""

    def __init__(self, changes: Changes, tx: Transaction) -> None:
        self._changes, self._tx = changes, tx
        self._runs: list[tuple[StoredEntry, _RunColumns]] = []
        self._troubles: list[tuple[Any, ...]] = []
        self._leases: list[tuple[int, int]] = []
        self._snapshots: list[int] = []

    def add_run(self, entry: StoredEntry, columns: _RunColumns) -> None:
        self._runs.append((entry, columns))
        if len(self._runs) >= _BATCH:
            self.flush()

    def add_schedule(self, id: int, place: int, history: _History) -> None:
        if any(trouble := (history.streak, history.gave_up_at, history.set_aside_at)):
            self._troubles.append((*trouble, id))
        if history.run is not None:
            self._leases.append((history.run.at, id))
        if not history.replays:
            self._snapshots.append(place)
        if len(self._snapshots) >= _BATCH:
            self.flush()

    def flush(self) -> None:
        update = self._changes.update
        # 0.1 did not log where a run took place, so it counts for the queue that its schedule is in now.
        queues = dict(self._tx.unordered(_QUEUES, ids=compact(list({entry.schedule for entry, _ in self._runs}))))
        runs = [(*run, run.outcome and queues.get(entry.schedule), entry.seq) for entry, run in self._runs]
        update("schedule_events", (*_RunColumns._fields, "queue"), "seq", runs)
        update("schedules", ("streak", "gave_up_at", "set_aside_at"), "id", self._troubles)
        update("schedules", ("claimed_at",), "id", self._leases)
        if self._snapshots:
            self._tx.execute(f"{LOG_SNAPSHOTS}{AT_PLACES} ORDER BY id", places=compact(self._snapshots))
        self._runs, self._troubles, self._leases, self._snapshots = [], [], [], []


def carry_over(changes: Changes, tx: Transaction) -> None:
    """Also logs a snapshot wherever `verify` could not go on from the old entries."""
    writer = _Writer(changes, tx)
    for (id, place), entries in groupby(log.histories(tx), attrgetter("schedule", "place")):
        history = _History()
        for entry in entries:
            if (columns := history.read(entry)) is not None:
                writer.add_run(entry, columns)
        writer.add_schedule(id, place, history)
    writer.flush()
