"""What the library hands to its callers. All of it is immutable, and every time is an aware UTC datetime."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, Generic, NamedTuple, NoReturn, Self, TypeVar, overload

from .limits import CatchUp, load_limits
from .passwords import hide_passwords
from .times import MS, to_datetime
from .timing import SELECTORS

T = TypeVar("T")


class Status(StrEnum):
    SCHEDULED = "scheduled"
    OVERDUE = "overdue"
    PAUSED = "paused"
    DISPATCHED = "dispatched"
    CANCELLED = "cancelled"
    FAILED = "failed"


class Rule(StrEnum):
    AFTER = "after"
    AT = "at"
    EVERY = "every"
    CRON = "cron"


class Action(StrEnum):
    JOB = "job"
    REMIND = "remind"


@dataclass(frozen=True, slots=True)
class JobSpec:
    """Data for the executor. The library itself runs nothing."""

    kind: str
    command: str
    label: str | None = None
    cwd: str | os.PathLike[str] | None = None
    env: Mapping[str, str] | None = field(default=None, repr=False, hash=False)  # it may hold secrets


class Event(NamedTuple):
    """One log entry. `token` and the three times after it are the schedule's, just after the change."""

    seq: int
    schedule_id: str
    kind: str
    at: datetime
    worker: str | None
    token: int
    occurrence_at: datetime | None
    scheduled_at: datetime
    next_at: datetime | None
    details: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Stats:
    """The health of a whole store, in every queue."""

    counts: Mapping[Status, int]
    oldest_overdue: timedelta | None  # since it fell due, whether or not it is running
    oldest_unclaimed: timedelta | None  # since it became claimable, with no worker on it
    leases: Mapping[str, int]  # how many each worker holds


# A record is read from the database as one JSON array of these columns.
COLUMNS = (
    *("id", "token", "status", "scheduled_at", "occurrence_at", "attempt", "claimed_by", "lease_until"),
    *("added_at", "dispatched_at", "dispatch_count", "last_error", "undeclared_at"),
    *("prompt", "job", "payload", "created_by", "key", "queue", "limits", "rule"),
)
_INDEX = {column: index for index, column in enumerate(COLUMNS)}
_DAMAGE = (ValueError, TypeError, AttributeError, RecursionError)


_decode = json.JSONDecoder().decode


def _same(value: Any) -> Any:
    return value


def _span(ms: int) -> timedelta:
    return ms * MS


def _spans(stored: list[int]) -> tuple[timedelta, ...]:
    return tuple(map(_span, stored))


def _job(stored: str) -> JobSpec:
    return JobSpec(**json.loads(stored))


def _rule(stored: str) -> Rule:
    (name,) = json.loads(stored).keys() & SELECTORS
    return Rule(name)


class _Field(Generic[T]):
    """A column, or a key of a JSON column, converted when it is read. What is damaged reads as None."""

    def __init__(self, convert: Callable[[Any], Any] = _same, inside: str | None = None, column: str = "") -> None:
        self._convert, self._inside, self._column = convert, inside, inside or column

    def __set_name__(self, owner: type, name: str) -> None:
        self._name, self._index = name, _INDEX[self._column or name]

    @overload
    def __get__(self, record: None, owner: type) -> Self: ...
    @overload
    def __get__(self, record: "ScheduleRecord", owner: type | None = None) -> T: ...
    def __get__(self, record: "ScheduleRecord | None", owner: type | None = None) -> Any:
        if record is None:
            return self
        try:
            return self.read(record)
        except _DAMAGE:
            return None

    def __set__(self, record: "ScheduleRecord", value: NoReturn) -> NoReturn:
        raise AttributeError("a ScheduleRecord is immutable: use the registry's update()")

    def read(self, record: "ScheduleRecord") -> Any:
        value = record._values[self._index]
        if value is not None and self._inside:
            value = json.loads(value).get(self._name)
        return None if value is None else self._convert(value)


class ScheduleRecord:
    """A schedule as it stood when it was read. `(id, occurrence_at)` names one occurrence.

    Fields are decoded when they are read, since most executors look at few of them.
    """

    __slots__ = ("_read_at", "_values")

    def __init__(self, values: Sequence[Any], read_at: int) -> None:
        """`values` are those of `COLUMNS`."""
        self._values, self._read_at = values, read_at

    prompt = _Field[str]()
    rule = _Field[Rule](_rule)
    job = _Field[JobSpec | None](_job)
    payload = _Field[Any](_decode)
    key = _Field[str | None]()
    queue = _Field[str]()
    scheduled_at = _Field[datetime](to_datetime)
    occurrence_at = _Field[datetime | None](to_datetime)
    every = _Field[timedelta | None](_span, "rule")
    cron = _Field[str | None](inside="rule")
    time_zone = _Field[str | None](inside="rule")
    start = _Field[datetime | None](to_datetime, "rule")
    until = _Field[datetime | None](to_datetime, "rule")
    max_attempts = _Field[int | None](inside="limits")
    timeout = _Field[timedelta | None](_span, "limits")
    max_lateness = _Field[timedelta | None](_span, "limits")
    backoff = _Field[tuple[timedelta, ...] | None](_spans, "limits")
    spread = _Field[timedelta | None](_span, "limits")
    attempt = _Field[int]()
    token = _Field[int]()
    claimed_by = _Field[str | None]()
    lease_until = _Field[datetime | None](to_datetime)
    created_by = _Field[str | None]()
    created_at = _Field[datetime](to_datetime, column="added_at")
    dispatched_at = _Field[datetime | None](to_datetime)
    dispatch_count = _Field[int]()

    @property
    def id(self) -> str:
        return f"sch-{self._column('id')}"

    @property
    def status(self) -> Status:
        stored = Status(self._column("status"))
        due = stored is Status.SCHEDULED and self._column("scheduled_at") <= self._read_at
        return Status.OVERDUE if due else stored

    @property
    def running(self) -> bool:
        """A worker holds it, under a lease that has not run out."""
        lease_until: int | None = self._column("lease_until")
        return lease_until is not None and lease_until > self._read_at

    @property
    def catch_up(self) -> CatchUp:
        with suppress(*_DAMAGE):
            return load_limits(self._column("limits")).catch_up or "latest"
        return "latest"

    @property
    def action(self) -> Action:
        return Action.REMIND if self._column("job") is None else Action.JOB

    @property
    def last_error(self) -> str | None:
        """Why the library has paused it, or why the last attempt failed, or else which stored field is damaged."""
        if self._column("undeclared_at") is not None:
            return "undeclared: no running worker's code declares it"
        error: str | None = self._column("last_error")
        for name in () if error else ("payload", "job", "rule", "max_attempts"):
            try:
                vars(ScheduleRecord)[name].read(self)
            except _DAMAGE as damage:
                return f"the stored {name} is damaged: {damage}"
        return error

    def to_dict(self) -> dict[str, Any]:
        """Every field, by name."""
        return {name: getattr(self, name) for name in _FIELDS}

    def _column(self, name: str) -> Any:
        return self._values[_INDEX[name]]

    def __eq__(self, other: object) -> bool:
        return self.to_dict() == other.to_dict() if isinstance(other, ScheduleRecord) else NotImplemented

    def __hash__(self) -> int:
        return hash((self.id, self.token))

    def __repr__(self) -> str:
        due = self.scheduled_at.isoformat()
        return f"<ScheduleRecord {self.id} {hide_passwords(self.prompt, 60)!r} {self.rule} {self.status} {due}>"


_FIELDS = (
    "id",
    "status",
    "action",
    "running",
    "catch_up",
    *(k for k, v in vars(ScheduleRecord).items() if isinstance(v, _Field)),
    "last_error",
)
