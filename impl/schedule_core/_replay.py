"""Replays one schedule's log through the spec. This is the one place where the two packages meet.

What is policy or outside knowledge is read from the log, and the spec holds it to its bounds: a delay, the offset that
`spread` chose, and the times that a cron line gave.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from schedule_spec import Report, rules
from schedule_spec.actions import Word
from schedule_spec.state import (
    END_OF_TIME,
    FINISHED,
    Constants,
    Delay,
    Every,
    Lease,
    Occurrence,
    Schedule,
    Status,
    Stretch,
    Terms,
    When,
)
from schedule_spec.world import report

from ._store.log import StoredEntry

Fault = tuple[int | None, str]  # the entry at fault, if it is not the row, and what is wrong
Details = Mapping[str, Any]

_C = Constants()
_SAME_NAME = (
    *("scheduled_at", "next_at", "token", "occurrence_at", "tried_at", "pinned", "attempt", "failures", "losses"),
    *("dispatch_count", "dispatched_at", "previous_at", "high_water"),
)
# Of these it is known only whether they are set. Renewals move the first two, and are not logged.
ONLY_SET_OR_NOT = ("lease_until", "timed_at", "undeclared_at")


class _Broken(Exception):
    pass


class _Declared(NamedTuple):
    """A schedule's definition, as its log last gave it."""

    rule: Details
    limits: Details | None
    spread_by: int


class _Logged(NamedTuple):
    """A cron line, known only by what one entry says of it. The spec has no cron engine."""

    members: Sequence[int]
    following: int | None
    until: int

    def latest(self, known: int, time: int) -> int:
        return max([known, *(member for member in self.members if member <= time)])

    def after(self, known: int, time: int) -> int | None:
        return None if self.following is None else max(self.following, time + 1)


def check(items: Iterable[StoredEntry | dict[str, Any]]) -> Fault | None:
    """Judge one schedule, given its entries in order and then its row."""
    state: Schedule | None = None
    declared = _Declared({}, None, 0)
    fault: Fault | None = None
    for item in items:
        seq = None if isinstance(item, dict) else item.seq
        try:
            if isinstance(item, dict):
                return fault or _compare(state, declared, item)
            details = json.loads(item.details or "{}")
            if item.kind == "snapshot":  # what came before it may have been pruned in any part, or had other rules
                rule, limits = (json.loads(details[name] or "null") for name in ("rule", "limits"))
                declared = _Declared(rule, limits, details["spread_by"])
                state, fault = _restored(details, _terms(declared, item, {})), None
            elif fault is None:
                state = state and state._replace(terms=_terms(declared, item, details))
                declared = _declared(item, details) if item.kind in ("create", "update") else declared
                state = _replay(state, item, details, declared)
        except _Broken as error:
            fault = seq, str(error)
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, AssertionError) as error:
            if isinstance(item, dict):
                return None, f"the row is malformed: {error!r}"
            fault = seq, f"the entry is malformed: {error!r}"
    return fault or (None, "it has a log but no row")


def _declared(entry: StoredEntry, details: Details) -> _Declared:
    limits, spread_by = details.get("limits"), details.get("spread_by", 0)
    if entry.kind == "create" and entry.next_at is not None:
        spread_by = entry.scheduled_at - entry.next_at
    if not 0 <= spread_by < (limits or {}).get("spread", 1):
        raise _Broken(f"it runs {spread_by} ms after its rule's times, which its spread does not allow")
    return _Declared(details["rule"], limits, spread_by)


def _terms(declared: _Declared, entry: StoredEntry, details: Details) -> Terms:
    rule, limits, until = declared.rule, declared.limits or {}, declared.rule.get("until", END_OF_TIME)
    members = details.get("owed") or [details.get("skipped_to", entry.occurrence_at) or 0]
    every = Every(rule["every"], until) if "every" in rule else None
    return Terms(
        recurrence=_Logged(members, entry.next_at, until) if "cron" in rule else every,
        max_attempts=limits.get("max_attempts"),
        max_lateness=limits.get("max_lateness"),
        backoff=tuple(limits.get("backoff", ())),
        catch_up_all=limits.get("catch_up") == "all",
        offset=declared.spread_by,
        when=When(*map(rule.get, When._fields)),
    )


def _first(rule: Details, entry: StoredEntry, logged: int | None) -> int:
    """The first occurrence of a rule that was given at this entry."""
    if "after" in rule or "at" in rule:
        return int(entry.at + rule["after"] if "after" in rule else max(rule["at"], entry.at))
    if "cron" in rule:
        return int(logged or 0)
    anchor: int = rule.get("start", entry.at)
    return anchor if anchor > entry.at else Every(rule["every"]).latest(anchor, entry.at) + int(rule["every"])


def _replay(s: Schedule | None, e: StoredEntry, details: Details, declared: _Declared) -> Schedule:
    if (s is None) != (e.kind == "create"):
        raise _Broken("the log does not begin with create" if s is None else "it is created twice")
    terms = _terms(declared, e, details)
    if s is None and "rerun_of" in details:
        source = Schedule(terms, details["occurrence_at"], status=Status.DISPATCHED)
        step = rules.rerun(source, None, e.at)
    elif s is None:
        step = rules.create(terms, _first(declared.rule, e, e.next_at), e.at)
    elif e.kind == "update":
        first = _first(declared.rule, e, details["first"]) if "first" in details else None
        step = rules.update(s, terms, first, e.at, _C)
    else:
        step = _step(s, e, details)
    if step is None or step.kind != e.kind:
        raise _Broken(f"the log has {e.kind} where the rules allow {'nothing' if step is None else step.kind}")
    after = step.schedule
    logged = {name: getattr(e, name) for name in ("token", "occurrence_at", "scheduled_at", "next_at")}
    expected = {name: getattr(after, name) for name in logged}
    if "retry_at" in details:
        logged["retry_at"], expected["retry_at"] = details["retry_at"], after.delay and after.delay.until
    for name, value in logged.items():
        if value != expected[name]:
            raise _Broken(f"{e.kind} has {name} {value}, not {expected[name]}")
    return after


def _step(s: Schedule, e: StoredEntry, details: Details) -> rules.Step | None:
    match e.kind:
        case "claim" | "missed":
            return rules.claim(s, e.worker or "", 1, e.at, _C)
        case "rewind":
            return rules.notice_rewind(s, e.at, _C)
        case "rezone":
            return rules.rezone(s, e.next_at or 0)
        case "delete":
            return rules.delete(s)
        case "pause":
            # The library's own pause of a damaged schedule cannot work out what it owes.
            paused = rules.pause(s._replace(terms=Terms()) if "error" in details else s, e.at, _C)
            return paused or (rules.Step("pause", s) if details.keys() & {"error", "also_by"} else None)
        case "resume":
            return rules.resume(s, e.at)
        case "run_now":
            return rules.run_now(s, e.at, _C)
        case "stop":
            return rules.stop(s._replace(lease=s.lease and s.lease._replace(until=e.at + 1)), e.at)  # it may be renewed
        case "overlap" if s.lease and rules.holds(s, e.worker or "", e.token):  # the log cannot show the last renewal
            return rules.renew(s._replace(lease=s.lease._replace(since=-END_OF_TIME)), 1, e.at)
        case "rerun":
            return rules.Step("rerun", s)
        case "declared" | "undeclared":
            return rules.declare(s, e.kind == "declared")
    return _end_of_lease(s, e, details)


def _end_of_lease(s: Schedule, e: StoredEntry, details: Details) -> rules.Step | None:
    if not rules.holds(s, e.worker or "", e.token):
        return None
    reason, wait = details.get("reason"), details["retry_at"] - e.at if "retry_at" in details else None
    if reason in ("dead", "expired"):
        lease = s.lease and s.lease._replace(unconfirmed="unconfirmed" in details)  # renewals are not logged
        return rules.release(s._replace(lease=lease), True, wait, e.at, _C)  # so nor is when a lease ends
    failure: Word = "give_up" if details.get("gave_up") else "raise" if details.get("raised") else "retry"
    words: dict[str, Word] = {
        "dispatch": "complete",
        "snooze": "snooze",
        "timeout": "overrun",
        "interrupted": "abandon",
    }
    words |= dict.fromkeys(("retry", "failed", "stopped"), failure)
    reasons: dict[str | None, Word] = {"unstarted": "hand_back", "interrupted": "interrupt"}
    word = reasons.get(reason) or words.get(e.kind)
    return word and report(s, Report(word, 0, "", 0, after=details.get("after"), wait=wait), e.at, _C)


def as_columns(s: Schedule) -> dict[str, Any]:
    """The row that stands for a schedule of the spec."""
    timer, undeclared = s.lease or s.delay, s.undeclared and s.status not in FINISHED
    implied = s.next_at is None and s.owed == (Occurrence(s.scheduled_at, s.scheduled_at),)
    return {name: getattr(s, name) for name in _SAME_NAME} | {
        "status": str(Status.PAUSED if undeclared else s.status),
        "owed": None if implied or not s.owed else json.dumps(s.owed, separators=(",", ":")),
        "spread_by": s.terms.offset,
        "claimed_by": s.lease and s.lease.worker,
        "lease_until": s.lease and s.lease.until,
        "stopping": bool(s.lease and s.lease.stopping),
        "abandoned": bool(s.lease and s.lease.abandoned),
        "unconfirmed": bool(s.lease and s.lease.unconfirmed),
        "delayed_until": s.delay and s.delay.until,
        "timed_at": timer and timer.since,
        "stretches": json.dumps(s.stretches) if s.stretches else None,
        "undeclared_at": True if undeclared else None,
        "pause_kept": undeclared and s.status == Status.PAUSED,
    }


def _restored(row: Details, terms: Terms) -> Schedule:
    undeclared = row["undeclared_at"] is not None
    status = Status.SCHEDULED if undeclared and not row["pause_kept"] else Status(row["status"])
    implied = [[row["scheduled_at"]] * 2] if row["next_at"] is None and status not in FINISHED else []
    flags = {name: bool(row[name]) for name in ("stopping", "abandoned")}
    return Schedule(
        terms=terms,
        owed=tuple(Occurrence(*each) for each in (json.loads(row["owed"]) if row["owed"] else implied)),
        status=status,
        undeclared=undeclared,
        lease=row["claimed_by"] and Lease(row["claimed_by"], row["timed_at"], row["lease_until"], "default", **flags),
        delay=None if row["delayed_until"] is None else Delay(row["timed_at"], row["delayed_until"]),
        stretches=tuple(Stretch(*stretch) for stretch in json.loads(row["stretches"] or "[]")),
        **{name: row[name] for name in _SAME_NAME},
    )


def _compare(s: Schedule | None, declared: _Declared, row: dict[str, Any]) -> Fault | None:
    if s is None:
        return None, "it has a row but no log"
    expected = as_columns(s) | {"rule": declared.rule, "limits": declared.limits, "spread_by": declared.spread_by}
    row = row | {name: json.loads(row[name] or "null") for name in ("rule", "limits")}
    if s.lease is not None:
        del expected["unconfirmed"]  # a renewal may have cleared it
    for name, value in expected.items():
        if (row[name] is None) != (value is None) if name in ONLY_SET_OR_NOT else row[name] != value:
            return None, f"the row has {name} {row[name]!r} where its log gives {value!r}"
    return None
