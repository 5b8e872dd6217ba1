"""Replays a store's log through the spec. This is the one place where the two packages meet."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from heapq import merge
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from schedule_spec import rules
from schedule_spec.state import END_OF_TIME, Constants, Delay, Every, Lease, Schedule, Status, Stretch, Terms

from ._db import Location
from ._runtime.clock import Clock
from ._store import Store
from ._store import read as reading
from ._store.prune import SNAPSHOT
from ._store.transaction import Transaction

_C = Constants()
_UNCHECKED = ("lease_until", "timed_at")  # renewals move these, and are not logged


class Violation(NamedTuple):
    schedule_id: str
    seq: int | None  # the entry that breaks a rule, or None if it is the row that disagrees with its log
    message: str

    def __str__(self) -> str:
        return f"{self.schedule_id}{'' if self.seq is None else f', entry {self.seq}'}: {self.message}"


class _Entry(NamedTuple):
    seq: int
    schedule_id: int
    kind: str
    at: int
    worker: str
    token: int
    occurrence_at: int
    scheduled_at: int
    next_at: int | None
    details: str | None


class _Logged(NamedTuple):
    """A cron line, known only by what one entry says of it. The spec has no cron engine."""

    entry: _Entry

    def latest(self, known: int, time: int) -> int:
        if self.entry.kind == "resume" and self.entry.next_at != known:
            return time + 1  # it moved on, so the latest was not the one that it had begun
        return min(max(known, self.entry.occurrence_at), time)

    def after(self, known: int, time: int) -> int | None:
        return None if self.entry.next_at is None else max(self.entry.next_at, time + 1)


class _Broken(Exception):
    pass


def verify(db: Location, *, progress: Callable[[int], None] | None = None) -> list[Violation]:
    """Check that the log obeys the rules, and that every row is what its log makes it. Empty if all is well.

    It reads one moment of the store, a little at a time, and is safe to run beside live workers. Each
    schedule is reported at most once. `progress` hears of each schedule checked.
    """
    store = Store(db, Clock(None), create=False)
    try:
        return store.snapshot(lambda tx: list(_violations(tx, progress)))
    finally:
        store.database.close()


def _violations(tx: Transaction, progress: Callable[[int], None] | None) -> Iterator[Violation]:
    columns = ("id", *SNAPSHOT)
    entries = ((entry[1], _Entry(*entry)) for entry in reading.histories(tx))
    rows = ((row[0], dict(zip(columns, row, strict=True))) for row in reading.table(tx, "schedules", columns))
    both: Iterator[tuple[int, Any]] = merge(entries, rows, key=itemgetter(0))
    for number, items in groupby(both, itemgetter(0)):
        if fault := _check(item for _, item in items):
            yield Violation(f"sch-{number}", *fault)
        if progress is not None:
            progress(1)


def _check(items: Iterable[_Entry | dict[str, Any]]) -> tuple[int | None, str] | None:
    """Judge one schedule, given its entries in order and then its row."""
    state: Schedule | None = None
    terms: Mapping[str, Any] = {}
    fault: tuple[int | None, str] | None = None
    for item in items:
        seq = item.seq if isinstance(item, _Entry) else None
        try:
            if isinstance(item, dict):
                return fault or _compare(state, terms, item)
            details = json.loads(item.details or "{}")
            if item.kind == "snapshot":  # what came before it may have been pruned in any part
                terms = {name: json.loads(details[name] or "null") for name in ("rule", "limits")}
                state, fault = _restored(details, _terms(terms, item)), None
            elif fault is None:
                terms = details if item.kind in ("create", "update") else terms
                state = _replay(state, item, details, terms)
        except _Broken as error:
            fault = seq, str(error)
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, AssertionError) as error:
            if isinstance(item, dict):
                return None, f"the row is malformed: {error!r}"
            fault = seq, f"the entry is malformed: {error!r}"
    return fault or (None, "it has a log but no row")


def _terms(logged: Mapping[str, Any], entry: _Entry) -> Terms:
    rule, limits = logged["rule"], logged.get("limits") or {}
    every = Every(rule["every"], rule.get("until", END_OF_TIME)) if "every" in rule else None
    return Terms(_Logged(entry) if "cron" in rule else every, limits.get("max_attempts"), limits.get("max_lateness"))


def _first(rule: Mapping[str, Any], entry: _Entry) -> int:
    """The first occurrence of a rule that was given at this entry."""
    if "after" in rule or "at" in rule:
        return int(entry.at + rule["after"] if "after" in rule else rule["at"])
    if "cron" in rule:
        return entry.scheduled_at
    anchor: int = rule.get("start", entry.at)
    return anchor if anchor > entry.at else Every(rule["every"]).latest(anchor, entry.at) + int(rule["every"])


def _replay(s: Schedule | None, e: _Entry, details: Mapping[str, Any], terms: Mapping[str, Any]) -> Schedule:
    if (s is None) != (e.kind == "create"):
        raise _Broken("the log does not begin with create" if s is None else "it is created twice")
    if s is None:
        step = rules.create(_terms(terms, e), _first(terms["rule"], e), e.at)
    elif e.kind == "update":
        first = _first(terms["rule"], e) if "replaces" in details else None
        step = rules.update(s, _terms(terms, e), first, e.at)
    else:
        if isinstance(s.terms.recurrence, _Logged):
            s = s._replace(terms=_terms(terms, e))
        step = _step(s, e, details.get("reason"))
    if step is None or step.kind != e.kind:
        found = "nothing" if step is None else step.kind
        raise _Broken(f"the log has {e.kind} where the rules allow {found}")
    for name in ("token", "occurrence_at", "scheduled_at", "next_at"):
        if getattr(e, name) != getattr(step.schedule, name):
            raise _Broken(f"{e.kind} has {name} {getattr(e, name)}, not {getattr(step.schedule, name)}")
    return step.schedule


def _step(s: Schedule, e: _Entry, reason: str | None) -> rules.Step | None:
    match e.kind, reason:
        case "claim" | "missed", _:
            return rules.claim(s, e.worker, 1, e.at, _C)
        case "dispatch", _:
            return rules.complete(s, e.worker, e.token, e.at, _C)
        case "retry" | "failed", None:
            return rules.retry(s, e.worker, e.token, e.at, _C)
        case "release", "unstarted":
            return rules.hand_back(s, e.worker, e.token)
        case "release" | "failed", "dead" | "expired" | "interrupted" if rules.holds(s, e.worker, e.token):
            ended = s._replace(lease=Lease(e.worker, e.at, e.at))  # the log cannot show when a lease ends
            return rules.release(ended, reason != "expired", e.at, _C)
        case "timeout", _:
            return rules.overrun(s, e.worker, e.token)
        case "rewind", _:
            return rules.notice_rewind(s, e.at, _C)
        case "delete", _:
            return rules.delete(s)
        case "pause", _:
            return rules.pause(s)
        case "resume", _:
            return rules.resume(s, e.at)
        case "run_now", _:
            return rules.run_now(s, e.at)
    return None


_SAME_NAME = tuple(name for name in Schedule._fields if name not in ("terms", "status", "lease", "delay", "stretches"))


def as_columns(s: Schedule) -> dict[str, Any]:
    """The row that stands for a schedule of the spec."""
    timer = s.lease or s.delay
    return {name: getattr(s, name) for name in _SAME_NAME} | {
        "status": str(s.status),
        "claimed_by": s.lease and s.lease.worker,
        "lease_until": s.lease and s.lease.until,
        "retry_at": s.delay and s.delay.until,
        "timed_at": timer and timer.since,
        "stretches": json.dumps(s.stretches) if s.stretches else None,
    }


def _restored(row: Mapping[str, Any], terms: Terms) -> Schedule:
    return Schedule(
        terms=terms,
        status=Status(row["status"]),
        lease=row["claimed_by"] and Lease(row["claimed_by"], row["timed_at"], row["lease_until"]),
        delay=None if row["retry_at"] is None else Delay(row["timed_at"], row["retry_at"]),
        stretches=tuple(Stretch(*stretch) for stretch in json.loads(row["stretches"] or "[]")),
        **{name: row[name] for name in _SAME_NAME},
    )


def _compare(s: Schedule | None, terms: Mapping[str, Any], row: dict[str, Any]) -> tuple[None, str] | None:
    if s is None:
        return None, "it has a row but no log"
    expected = as_columns(s) | {"rule": terms["rule"], "limits": terms.get("limits")}
    row = row | {name: json.loads(row[name] or "null") for name in ("rule", "limits")}
    for name, value in expected.items():
        if (row[name] is None) != (value is None) if name in _UNCHECKED else row[name] != value:
            return None, f"the row has {name} {row[name]!r} where its log gives {value!r}"
    return None
