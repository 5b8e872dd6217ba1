"""What the library tells those who watch a store. All of it is immutable, and every time is an aware UTC datetime."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, get_args

from .records import ScheduleRecord

RunOutcome = Literal["running", "done", "retry", "snoozed", "failed", "missed", "stopped", "interrupted", "lost"]
ProblemCode = Literal["no_worker", "late", "failing", "undeclared", "stuck", "set_aside", "clock_behind"]

OUTCOMES: tuple[RunOutcome, ...] = get_args(RunOutcome)
ENDINGS = tuple(outcome for outcome in OUTCOMES if outcome != "running")


@dataclass(frozen=True, slots=True)
class Run:
    """One attempt at an occurrence. One that was missed has no attempt, worker, start or duration."""

    seq: int  # of the log entry that ended it or, while it runs, that began it
    schedule_id: str
    key: str | None
    prompt: str
    queue: str
    occurrence_at: datetime | None
    attempt: int | None
    worker: str | None
    started_at: datetime | None
    ended_at: datetime | None
    duration: timedelta | None  # so far, while it runs
    outcome: RunOutcome
    error: str | None
    traceback: str | None
    output: str | None
    result: Any


@dataclass(frozen=True, slots=True)
class Found:
    """What one call of `search` found. There may be no records, and still more to look through."""

    records: Sequence[ScheduleRecord]
    stopped_at: str | None  # an id, to pass as `before_id`. None once it has looked through everything


@dataclass(frozen=True, slots=True)
class WorkerRecord:
    name: str
    host: str
    pid: int
    version: str
    queues: tuple[str, ...]
    running: int
    started_at: datetime
    seen_at: datetime


@dataclass(frozen=True, slots=True)
class QueueRecord:
    """Paused schedules are in none of its counts, unless they are running."""

    name: str
    limit: int | None
    paused: bool
    on_demand: bool
    waiting: int  # could be claimed now
    upcoming: int  # will be claimable later
    capped: bool  # counting stopped early, so `waiting` or `upcoming` is too low
    running: int
    oldest_wait: timedelta | None
    workers: tuple[str, ...]  # the names of the live ones that serve it


@dataclass(frozen=True, slots=True)
class Problem:
    """A problem that sums up many schedules has no `schedule_id`. It has a `queue` only if they all share one."""

    code: ProblemCode
    message: str
    schedule_id: str | None = None
    queue: str | None = None


@dataclass(frozen=True, slots=True)
class Histogram:
    """In seconds, and cumulative, as Prometheus has it."""

    buckets: Mapping[float, int]  # how many were at most this long. The last bound is infinity
    count: int
    sum: float


@dataclass(frozen=True, slots=True)
class Metrics:
    """Totals over the life of a store. Apart from `hourly`, no number ever falls."""

    runs: Mapping[str, Mapping[RunOutcome, int]]  # those that have ended, by queue
    lateness: Histogram  # from falling due to being claimed, for first tries that have ended
    duration: Histogram
    hourly: Mapping[datetime, Mapping[RunOutcome, int]]  # by the start of each of 24 hours. This hour comes last
