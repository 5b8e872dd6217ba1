"""What must hold, by name. The model check tries each on every transition that it finds.

These are written as claims about outcomes. They use as little of `rules` as they can, since a property
that shares a rule's logic shares its mistakes.
"""

from collections.abc import Callable
from typing import NamedTuple

from .state import FINISHED, Every, Schedule, Status
from .world import Action, Change, Claim, Control, Report, Tend, World


class Transition(NamedTuple):
    before: World
    action: Action
    after: World
    changes: tuple[Change, ...]  # empty if the action was refused
    completed: frozenset[tuple[int, int]]  # the (id, occurrence) pairs that had been dispatched before


Property = Callable[[Transition], bool]
Law = Callable[[Schedule, str, Schedule, int], bool]  # of one change: before, kind, after, now

ALWAYS: dict[str, Property] = {}
SOMETIMES: dict[str, Property] = {}  # each must be true somewhere, or the check has proved little
LAWS: dict[str, Law] = {}


def always(check: Property) -> Property:
    ALWAYS[check.__name__] = check
    return check


def sometimes(check: Property) -> Property:
    SOMETIMES[check.__name__] = check
    return check


def law(check: Law) -> Law:
    LAWS[check.__name__] = check
    return check


_S, _P = Status.SCHEDULED, Status.PAUSED
_STAYS = {(_S, _S), (_P, _P)}
LEGAL = {
    "update": _STAYS,
    "run_now": _STAYS,
    "renew": _STAYS,
    "timeout": _STAYS,
    "retry": _STAYS,
    "release": _STAYS,
    "rewind": _STAYS,
    "claim": {(_S, _S)},
    "missed": {(_S, _S), (_S, Status.FAILED)},
    "dispatch": _STAYS | {(_S, Status.DISPATCHED), (_P, Status.DISPATCHED)},
    "failed": _STAYS | {(_S, Status.FAILED), (_P, Status.FAILED)},
    "delete": {(_S, Status.CANCELLED), (_P, Status.CANCELLED)},
    "pause": {(_S, _P)},
    "resume": {(_P, _S), (_P, Status.DISPATCHED)},
}


# Laws: true of every change to a schedule


@law
def only_legal_transitions(before: Schedule, kind: str, after: Schedule, now: int) -> bool:
    return (before.status, after.status) in LEGAL[kind]


@law
def never_early(before: Schedule, kind: str, after: Schedule, now: int) -> bool:
    if kind not in ("claim", "missed"):
        return True
    waited = before.delay is None or before.delay.until <= now
    return waited and after.occurrence_at is not None and before.scheduled_at <= after.occurrence_at <= now


@law
def one_holder(before: Schedule, kind: str, after: Schedule, now: int) -> bool:
    """A lease begins only on a free schedule, with a new token, and never changes hands."""
    if after.lease is None:
        return True
    if before.lease is None:
        return kind == "claim" and after.token > before.token
    return kind != "claim" and after.lease.worker == before.lease.worker and after.token == before.token


@law
def counts_and_tokens_never_fall(before: Schedule, kind: str, after: Schedule, now: int) -> bool:
    counted = after.dispatch_count == before.dispatch_count + (kind == "dispatch")
    return counted and after.token == before.token + (kind == "claim")


@law
def finished_is_final_and_holds_no_lease(before: Schedule, kind: str, after: Schedule, now: int) -> bool:
    return before.status not in FINISHED and (after.status not in FINISHED or after.lease is None)


@law
def recurring_times_stay_on_the_grid(before: Schedule, kind: str, after: Schedule, now: int) -> bool:
    """Only an update moves the anchor, and nothing lies after `until`."""
    rule = after.terms.recurrence
    if not isinstance(rule, Every) or kind == "update" or before.next_at is None:
        return True
    times = [after.next_at, after.occurrence_at if kind == "claim" and after.occurrence_at != after.extra_at else None]
    return all(t is None or ((t - before.next_at) % rule.interval == 0 and t <= rule.until) for t in times)


@law
def only_the_latest_occurrence_runs(before: Schedule, kind: str, after: Schedule, now: int) -> bool:
    rule, ran = after.terms.recurrence, after.occurrence_at
    if kind != "claim" or not isinstance(rule, Every) or ran is None or before.next_at is None:
        return True
    return before.next_at > now or ran + rule.interval > min(now, rule.until)


@law
def nothing_is_skipped_silently(before: Schedule, kind: str, after: Schedule, now: int) -> bool:
    """An occurrence is left behind only by a kind of entry that says so, and only up to the one that ran."""
    if kind in ("update", "delete", "resume", "rewind", "run_now"):
        return True
    if kind not in ("dispatch", "failed", "missed"):
        return (after.scheduled_at, after.next_at) == (before.scheduled_at, before.next_at)
    rule, ran = after.terms.recurrence, after.occurrence_at
    if not isinstance(rule, Every) or ran is None or before.next_at is None or before.next_at == after.next_at:
        return True
    return ran + rule.interval > rule.until if after.next_at is None else after.next_at - rule.interval <= ran


@law
def a_run_in_flight_undoes_nothing(before: Schedule, kind: str, after: Schedule, now: int) -> bool:
    if kind not in ("dispatch", "retry", "release", "failed") or before.occurrence_at is None:
        return True
    if before.attempt == 0:  # it was given a new time during the run
        return (after.status, after.scheduled_at) == (before.status, before.scheduled_at)
    asked_again = before.extra_at is not None and before.extra_at > before.occurrence_at
    return not asked_again or after.extra_at == before.extra_at


@law
def a_schedule_fails_only_when_its_attempts_are_used_up(before: Schedule, kind: str, after: Schedule, now: int) -> bool:
    allowed = before.terms.max_attempts
    return kind != "failed" or (allowed is not None and before.attempt >= allowed)


# Properties: true of every transition of the world


@always
def stale_tokens_are_refused(t: Transition) -> bool:
    """And the current one is accepted, however late."""
    if not isinstance(t.action, Report):
        return True
    s = t.before.get(t.action.id)
    current = s is not None and s.lease is not None and (s.lease.worker, s.token) == (t.action.worker, t.action.token)
    return current == bool(t.changes)


@always
def live_leases_are_never_freed(t: Transition) -> bool:
    if isinstance(t.action, Report | Control):
        return True
    lost = (c.before.lease for c in t.changes if c.before and c.before.lease and not c.after.lease)
    return all(lease.worker in t.before.dead or lease.until <= t.before.now for lease in lost)


@always
def one_completion_per_occurrence(t: Transition) -> bool:
    """See `completed_after` for the exact exceptions."""
    return not any(c.kind == "dispatch" and (c.id, c.after.occurrence_at) in t.completed for c in t.changes)


def completed_after(t: Transition) -> frozenset[tuple[int, int]]:
    """The completed occurrences. One is forgotten, and may complete again, only after the clock has gone back:

    - a return from a false future reopens the first occurrence that was skipped, and all later ones;
    - a user who sets a new time, while the clock is behind the last run, reopens all that lie ahead.
    """
    completed, now = t.completed, t.before.now
    for id, kind, before, after in t.changes:
        ran = after.occurrence_at
        if before is None or ran is None:
            continue
        reopened = None
        if kind == "dispatch":
            completed |= {(id, ran)}
            reopened = after.scheduled_at if before.attempt == 0 else None  # the new time was set during this run
        elif kind == "rewind" and after.next_at != before.next_at:
            reopened = after.scheduled_at
        elif kind in ("update", "run_now") and ran > now:
            reopened = now
        if reopened is not None:
            completed = frozenset((i, at) for i, at in completed if i != id or at < reopened)
    return completed


@always
def due_and_free_implies_claimable(t: Transition) -> bool:
    """A worker that holds nothing always makes something of the schedule that has been waiting longest."""
    if not isinstance(t.action, Claim) or t.before.held_by(t.action.worker):
        return True
    now = t.before.now
    waiting = [
        (max(s.scheduled_at, s.delay.until if s.delay else s.scheduled_at), id)
        for id, s in t.before.items()
        if s.status == _S and s.terms.queue in t.action.queues and (s.lease is None or s.lease.until <= now)
    ]
    expected = [id for ready, id in sorted(waiting)[:1] if ready <= now]
    return [change.id for change in t.changes[:1]] == expected


@always
def a_suspect_runs_alone(t: Transition) -> bool:
    if not isinstance(t.action, Claim) or not any(change.kind == "claim" for change in t.changes):
        return True
    held = t.after.held_by(t.action.worker)
    return len(held) == 1 or all(s.losses < t.after.constants.suspicion for s in held)


@always
def one_crash_never_ends_a_schedule(t: Transition) -> bool:
    if isinstance(t.action, Report) and t.action.verb == "retry":
        return True
    return not any(c.kind == "failed" and c.before and c.before.losses == 0 for c in t.changes)


@always
def tending_leaves_no_dead_holder_and_no_timer_from_the_future(t: Transition) -> bool:
    if not isinstance(t.action, Tend):
        return True
    timers = [timer for _, s in t.after.items() for timer in (s.lease, s.delay) if timer]
    holders = {s.lease.worker for _, s in t.after.items() if s.lease}
    return not holders & t.after.dead and all(timer.since <= t.after.now for timer in timers)


@always
def a_schedule_returns_exactly_when_a_jump_was_false(t: Transition) -> bool:
    if not isinstance(t.action, Tend):
        return True
    now = t.before.now
    for id, s in t.before.items():
        after = t.after.get(id)
        if after is None or s.high_water is None or s.status in FINISHED or (s.lease and not after.lease):
            continue
        corrected = s.high_water - now > t.before.constants.correction
        firsts = [stretch.first for stretch in s.stretches if corrected and stretch.start <= now < stretch.end]
        as_expected = after.next_at in firsts if firsts else after.next_at == s.next_at
        if not as_expected:
            return False
    return True


# Cases that the model check must reach


def _any(t: Transition, kind: str, test: Callable[[Schedule, Schedule], object] = lambda before, after: True) -> bool:
    return any(c.kind == kind and c.before is not None and test(c.before, c.after) for c in t.changes)


@sometimes
def a_stolen_lease(t: Transition) -> bool:
    taker = t.action.worker if isinstance(t.action, Claim) else None
    return _any(t, "claim") and _any(
        t, "release", lambda s, _: s.lease and s.lease.worker not in {taker, *t.before.dead}
    )


@sometimes
def a_duplicate_run_after_a_crash(t: Transition) -> bool:
    # Only a death ends a lease outside a claim.
    again = _any(t, "claim", lambda s, after: s.losses == 1 and s.tried_at == after.occurrence_at)
    return again and not _any(t, "release")


@sometimes
def a_rewind_under_a_lease(t: Transition) -> bool:
    return t.after.now < t.before.now and any(s.lease for _, s in t.before.items())


@sometimes
def a_skipped_stretch(t: Transition) -> bool:
    return _any(t, "dispatch", lambda s, after: after.stretches != s.stretches)


@sometimes
def a_return_from_a_false_future(t: Transition) -> bool:
    return _any(t, "rewind", lambda s, after: after.next_at != s.next_at)


@sometimes
def a_stale_outcome(t: Transition) -> bool:
    s = t.before.get(t.action.id) if isinstance(t.action, Report) and not t.changes else None
    return s is not None and s.lease is not None


@sometimes
def an_outcome_after_the_lease_ran_out(t: Transition) -> bool:
    return _any(t, "dispatch", lambda s, _: s.lease and s.lease.until < t.before.now)


@sometimes
def a_job_that_kills_its_workers_fails(t: Transition) -> bool:
    return isinstance(t.action, Tend) and _any(t, "failed")


@sometimes
def a_missed_occurrence(t: Transition) -> bool:
    return _any(t, "missed")


@sometimes
def a_new_time_during_a_run(t: Transition) -> bool:
    return _any(t, "dispatch", lambda s, _: s.attempt == 0)
