"""What is true of every change to one schedule.

These are written as claims about outcomes. They use nothing of `rules`, since a property that shares a rule's logic
shares its mistakes.
"""

from collections.abc import Callable

from .invariant import sound
from .state import FINISHED, Constants, Every, Occurrence, Schedule, Status

Law = Callable[[Schedule, str, Schedule, int, Constants], bool]  # before, the kind of change, after, now

LAWS: dict[str, Law] = {}


def law(check: Law) -> Law:
    LAWS[check.__name__] = check
    return check


_S, _P = Status.SCHEDULED, Status.PAUSED
_STAYS = {(_S, _S), (_P, _P)}
_MAY_FAIL = _STAYS | {(_S, Status.FAILED), (_P, Status.FAILED)}
LEGAL = {
    **dict.fromkeys(("update", "run_now", "stop", "declared", "undeclared", "rewind", "rezone"), _STAYS),
    **dict.fromkeys(("renew", "overlap", "timeout", "retry", "snooze", "interrupted", "release"), _STAYS),
    "claim": {(_S, _S)},
    "missed": {(_S, _S), (_S, Status.FAILED)},
    "dispatch": _STAYS | {(_S, Status.DISPATCHED), (_P, Status.DISPATCHED)},
    "failed": _MAY_FAIL,
    "stopped": _MAY_FAIL,
    "delete": {(_S, Status.CANCELLED), (_P, Status.CANCELLED)},
    "pause": {(_S, _P)},
    "resume": {(_P, _S), (_P, Status.DISPATCHED)},
    "rerun": {(status, status) for status in Status},
}
ENDS_A_RUN = ("dispatch", "retry", "snooze", "release", "failed", "stopped")


@law
def only_legal_transitions(before: Schedule, kind: str, after: Schedule, now: int, c: Constants) -> bool:
    return (before.status, after.status) in LEGAL[kind]


@law
def never_early(before: Schedule, kind: str, after: Schedule, now: int, c: Constants) -> bool:
    if kind not in ("claim", "missed"):
        return True
    if after.occurrence_at is None or before.undeclared or (before.delay is not None and before.delay.until > now):
        return False
    owed = [occurrence.due for occurrence in before.owed if occurrence.at == after.occurrence_at]
    from_its_rule = before.next_at is not None and before.next_at <= after.occurrence_at <= now - before.terms.offset
    return before.scheduled_at <= now and (from_its_rule or any(due <= now for due in owed))


@law
def an_occurrence_waits_out_its_spread(before: Schedule, kind: str, after: Schedule, now: int, c: Constants) -> bool:
    """Only one that a user adds is due at its own time."""
    added = [each for each in after.owed if all(each.at != old.at for old in before.owed)]
    by_user = kind == "run_now" or (kind == "update" and after.terms.recurrence is None)
    return sum(each.due != each.at + before.terms.offset for each in added) <= by_user


@law
def one_holder(before: Schedule, kind: str, after: Schedule, now: int, c: Constants) -> bool:
    """A lease begins only on a free schedule, with a new token, and never changes hands."""
    if after.lease is None:
        return True
    if before.lease is None:
        return kind == "claim" and after.token > before.token
    return kind != "claim" and after.lease.worker == before.lease.worker and after.token == before.token


@law
def counts_and_tokens_never_fall(before: Schedule, kind: str, after: Schedule, now: int, c: Constants) -> bool:
    counted = after.dispatch_count == before.dispatch_count + (kind == "dispatch")
    return counted and after.token == before.token + (kind == "claim")


@law
def finished_is_final_and_holds_no_lease(before: Schedule, kind: str, after: Schedule, now: int, c: Constants) -> bool:
    if before.status in FINISHED:
        return kind == "rerun" and after == before
    return after.status not in FINISHED or after.lease is None


@law
def recurring_times_stay_on_the_grid(before: Schedule, kind: str, after: Schedule, now: int, c: Constants) -> bool:
    """Only an update or a zone moves the anchor, only `run_now` adds a time off it, and none lies after `until`."""
    rule = after.terms.recurrence
    if not isinstance(rule, Every) or kind in ("update", "rezone") or before.next_at is None:
        return True
    new = [] if kind == "run_now" else [occurrence.at for occurrence in set(after.owed) - set(before.owed)]
    times = [*new, after.next_at]
    return all(t is None or ((t - before.next_at) % rule.interval == 0 and t <= rule.until) for t in times)


@law
def only_the_latest_occurrence_runs(before: Schedule, kind: str, after: Schedule, now: int, c: Constants) -> bool:
    """Unless the run itself asked to come back to its occurrence."""
    if kind != "claim" or not after.terms.only_latest or after.occurrence_at is None:
        return True
    if before.pinned and any(o.at == before.occurrence_at and o.due <= now for o in before.owed):
        return after.occurrence_at == before.occurrence_at
    nothing_owed = all(other.due > now for other in after.owed if other.at != after.occurrence_at)
    return nothing_owed and (after.next_at is None or after.next_at + after.terms.offset > now)


@law
def catching_up_goes_in_order(before: Schedule, kind: str, after: Schedule, now: int, c: Constants) -> bool:
    """A claim takes the oldest that is due, and leaves none behind: a gap has a `missed` entry of its own."""
    if kind != "claim" or after.terms.only_latest or after.occurrence_at is None:
        return True
    oldest = min(occurrence.at for occurrence in after.owed if occurrence.due <= now)
    return after.occurrence_at == oldest and not left_behind(before, kind, after, now)


@law
def a_pause_costs_no_backlog(before: Schedule, kind: str, after: Schedule, now: int, c: Constants) -> bool:
    """Resuming skips what the recurrence has yet to bring, so what was due before the pause must be owed by then."""
    if kind != "pause" or not before.terms.catch_up_all:
        return True
    return after.next_at is None or after.next_at + after.terms.offset > now


def left_behind(before: Schedule, kind: str, after: Schedule, now: int) -> list[Occurrence]:
    """What was pending and no longer is. Of the recurrence's members, only the oldest and the newest are listed."""
    kept = {occurrence.at for occurrence in after.owed}
    gone = [occurrence for occurrence in before.owed if occurrence.at not in kept]
    rule, first = before.terms.recurrence, before.next_at
    if rule is not None and first is not None and kind not in ("rezone", "rewind"):
        through = now if kind in ("update", "delete") else rule.until if after.next_at is None else after.next_at - 1
        if kind == "update" and after.next_at == first:
            through = first - 1  # its times have not moved
        newest = rule.latest(first, through) if first <= through else None
        while newest is not None and newest in kept:
            newest = rule.latest(first, newest - 1) if newest > first else None
        while newest is not None and first in kept and first < newest:  # it owed that very time already
            first = rule.after(first, first) or newest
        members = set() if newest is None else {first, newest} - kept
        gone += [Occurrence(at, at + before.terms.offset) for at in members]
    return sorted(gone)


def _count_newer(gone: Occurrence, before: Schedule, after: Schedule) -> int:
    """Those that are owed and, since some may have been dropped with it, those that its interval has just brought."""
    owed = {occurrence.at for occurrence in (*before.owed, *after.owed) if occurrence.at > gone.at}
    rule, first, last = before.terms.recurrence, before.next_at, after.previous_at
    if not isinstance(rule, Every) or first is None or last is None or last < first:
        return len(owed)
    brought = range(first if gone.at < first else rule.latest(first, gone.at) + rule.interval, last + 1, rule.interval)
    return len(brought) + sum(at not in brought for at in owed)


@law
def finishing_needs_a_cause(before: Schedule, kind: str, after: Schedule, now: int, c: Constants) -> bool:
    """A schedule moves past an occurrence only for one of these causes, and ends only when it has none left."""

    def has_a_cause(gone: Occurrence) -> bool:
        ran, allowed = after.occurrence_at, before.terms.max_lateness
        newer = [other for other in after.owed if other.at > gone.at]
        was_owed, recurs = gone in before.owed, before.terms.recurrence is not None
        return (
            kind == "delete"
            # Its run completed, failed for good or was stopped.
            or (kind in ("dispatch", "failed", "stopped") and gone.at == ran)
            # It could not start in time.
            or (kind == "missed" and allowed is not None and now - gone.due > allowed and gone.at != before.tried_at)
            # A backlog's worth of newer ones has come.
            or _count_newer(gone, before, after) >= c.backlog
            # Under "latest", a newer one has come.
            or (before.terms.only_latest and any(other.due <= now for other in newer))
            or (before.terms.only_latest and kind == "missed" and ran is not None and gone.at < ran)
            or (before.terms.only_latest and kind == "resume" and gone.at == ran and after.next_at != before.next_at)
            # It fell inside a pause.
            or (before.status == _P and kind in ("resume", "update") and not was_owed and gone.at <= now)
            # A user gave a one-shot a new time.
            or (kind in ("update", "run_now") and not recurs and gone == before.owed[-1])
            # It belongs to a false future, and will come again.
            or (kind == "rewind" and after.next_at is not None and after.next_at <= gone.at)
        )

    pending = bool(after.owed) or after.next_at is not None
    ends_rightly = kind in ("delete", "rerun") or pending == (after.status not in FINISHED)
    return ends_rightly and all(map(has_a_cause, left_behind(before, kind, after, now)))


@law
def only_its_last_occurrence_ends_a_schedule(
    before: Schedule, kind: str, after: Schedule, now: int, c: Constants
) -> bool:
    """Or a delete. That occurrence was run, or could not start in time, or fell inside a pause."""
    if after.status not in FINISHED or kind in ("delete", "rerun"):
        return True
    rule, first = before.terms.recurrence, before.next_at
    no_other_owed = all(each.at == before.occurrence_at for each in before.owed)
    if kind in ("dispatch", "failed", "stopped"):
        return before.lease is not None and first is None and no_other_owed
    no_more_to_come = first is None or (rule is not None and rule.after(first, now) is None)
    if kind == "missed":
        return before.terms.max_lateness is not None and no_more_to_come
    return kind == "resume" and first is not None and no_more_to_come and no_other_owed


@law
def a_run_in_flight_undoes_nothing(before: Schedule, kind: str, after: Schedule, now: int, c: Constants) -> bool:
    if kind not in ENDS_A_RUN:
        return True
    others = {occurrence for occurrence in before.owed if occurrence.at != before.occurrence_at}
    unharmed = before.begun or (after.status == before.status and after.delay is None and after.failures == 0)
    return unharmed and others <= set(after.owed) and after.next_at == before.next_at


@law
def a_backoff_never_silences_a_schedule(before: Schedule, kind: str, after: Schedule, now: int, c: Constants) -> bool:
    """Its next occurrence ends the wait, and has fresh attempts."""
    if kind == "claim":
        return after.occurrence_at == before.occurrence_at or (after.attempt, after.failures) == (1, 0)
    if kind not in ENDS_A_RUN or not after.terms.only_latest or after.pinned or after.next_at is None:
        return True
    return after.ready_at <= max(now, after.scheduled_at, after.next_at + after.terms.offset)


@law
def a_stopped_run_is_not_tried_again(before: Schedule, kind: str, after: Schedule, now: int, c: Constants) -> bool:
    stopped = before.lease is not None and before.lease.stopping and after.lease is None
    return not after.begun if stopped else kind != "stopped"


@law
def only_a_run_that_has_started_can_no_longer_be_missed(
    before: Schedule, kind: str, after: Schedule, now: int, c: Constants
) -> bool:
    if before.lease is None or after.losses <= before.losses or not after.begun:
        return True
    return (after.tried_at == after.occurrence_at) != before.lease.unconfirmed


@law
def an_edit_leaves_the_rest_alone(before: Schedule, kind: str, after: Schedule, now: int, c: Constants) -> bool:
    """Only an update changes the terms. No edit but a delete ends a run, and none forgives a crash."""
    if kind != "update" and after.terms != before.terms:
        return False
    if after.undeclared != {"declared": False, "undeclared": True}.get(kind, before.undeclared):
        return False
    if kind == "stop":
        return before.lease is not None and after == before._replace(lease=before.lease._replace(stopping=True))
    if kind == "pause" and not before.terms.catch_up_all:
        return after == before._replace(status=_P)
    if kind not in ("update", "pause", "resume", "run_now", "rezone", "declared", "undeclared"):
        return True
    return (after.lease, after.losses, after.occurrence_at) == (before.lease, before.losses, before.occurrence_at)


@law
def resuming_makes_up_for_nothing(before: Schedule, kind: str, after: Schedule, now: int, c: Constants) -> bool:
    """A one-shot is as it was. A recurring schedule's next time lies ahead, unless a run keeps it from ending."""
    if kind != "resume":
        return True
    if before.terms.recurrence is None:
        return after == before._replace(status=_S)
    ahead = after.next_at is None or after.next_at + after.terms.offset > now
    return set(after.owed) <= set(before.owed) and (ahead or (after.lease is not None and not after.owed))


@law
def run_now_brings_a_run_at_once(before: Schedule, kind: str, after: Schedule, now: int, c: Constants) -> bool:
    """It comes after any that is in flight. An occurrence needs a name of its own, so it may be just after the last."""
    if kind != "run_now":
        return True
    last = before.occurrence_at
    soon = now if last is None or last < now else last + len(before.owed) + 1
    waiting = [each for each in after.owed if after.lease is None or each.at != last]
    return after.delay is None and any(each.due <= soon for each in waiting)


@law
def timers_are_in_order(before: Schedule, kind: str, after: Schedule, now: int, c: Constants) -> bool:
    """No delay ends before it begins. Under a lease, no occurrence but the one in flight counts as tried."""
    forwards = after.delay is None or after.delay.since <= after.delay.until
    return forwards and (after.lease is None or after.tried_at in (None, after.occurrence_at))


@law
def every_schedule_is_sound(before: Schedule, kind: str, after: Schedule, now: int, c: Constants) -> bool:
    return sound(after)
