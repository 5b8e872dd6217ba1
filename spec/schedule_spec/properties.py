"""What is true of every transition of the world. The model check tries each on every transition that it finds."""

from collections.abc import Callable
from typing import NamedTuple

from .actions import Action, Claim, Control, Report, Tend
from .laws import LAWS
from .state import FINISHED, Schedule, Status
from .world import Change, World


class Transition(NamedTuple):
    before: World
    action: Action
    after: World
    changes: tuple[Change, ...]  # empty if the action was refused
    completed: frozenset[tuple[int, int]]  # the (id, occurrence) pairs that had been dispatched before


Property = Callable[[Transition], bool]

ALWAYS: dict[str, Property] = {}


def always(check: Property) -> Property:
    ALWAYS[check.__name__] = check
    return check


def first_broken(t: Transition, lawful: set[object] | None = None) -> str | None:
    """The name of a law or a property that is false. `lawful` remembers changes, which recur in many worlds."""
    for _, kind, before, after in t.changes:
        change = (before, kind, after, t.before.now)
        if before is not None and (lawful is None or change not in lawful):
            for name, law in LAWS.items():
                if not law(before, kind, after, t.before.now, t.before.constants):
                    return name
            if lawful is not None:
                lawful.add(change)
    return next((name for name, holds in ALWAYS.items() if not holds(t)), None)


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
            # New times that lie before this run, and that were set while it was in flight.
            behind = after.status not in FINISHED and (after.scheduled_at <= ran or not before.begun)
            reopened = after.scheduled_at - after.terms.offset if behind else None
        elif kind == "rewind" and after.next_at != before.next_at:
            reopened = after.next_at
        elif kind in ("update", "run_now") and any(i == id and at > now for i, at in completed):
            reopened = now
        if reopened is not None:
            completed = frozenset((i, at) for i, at in completed if i != id or at < reopened)
    return completed


def _has_room(world: World, queue: str) -> bool:
    settings = world.queue(queue)
    return not settings.paused and (settings.limit is None or world.leases_in(queue) < settings.limit)


@always
def no_slot_stands_idle_while_ordinary_work_is_due(t: Transition) -> bool:
    """Whatever has happened to other schedules. A queue's limit or pause is the one exception."""
    if not isinstance(t.action, Claim) or t.action.only is not None:
        return True
    if sum(change.kind == "claim" for change in t.changes) >= t.action.limit:
        return True
    now, c = t.after.now, t.after.constants
    holds_a_suspect = any(s.losses >= c.suspicion for s in t.after.held_by(t.action.worker))
    takes_over = t.action.expired_by is not None and t.action.expired_by >= now
    return not any(
        s.seen(now) == Status.OVERDUE
        and (s.delay is None or s.delay.until <= now)
        and (s.lease is None or (takes_over and s.lease.until <= now))
        and (s.losses < c.suspicion or not holds_a_suspect)
        and _has_room(t.after, s.terms.queue)
        for id, s in t.after.items()
        if s.terms.queue in t.action.queues and id not in t.action.busy
    )


@always
def a_queue_never_exceeds_its_limit(t: Transition) -> bool:
    """A limit that is lowered ends no run, but nothing new starts until there is room."""
    grown = {change.after.terms.queue for change in t.changes if change.kind == "claim"}
    for queue in t.after.queues:
        leases = t.after.leases_in(queue.name)
        grew = queue.name in grown or leases > t.before.leases_in(queue.name)
        if grew and (queue.paused or (queue.limit is not None and leases > queue.limit)):
            return False
    return True


@always
def a_worker_holds_one_suspect_at_a_time(t: Transition) -> bool:
    if not isinstance(t.action, Claim):
        return True
    return sum(s.losses >= t.after.constants.suspicion for s in t.after.held_by(t.action.worker)) <= 1


@always
def a_claim_that_may_not_start_gains_nothing_from_a_crash(t: Transition) -> bool:
    if not isinstance(t.action, Claim):
        return True
    claimed = [change.after for change in t.changes if change.kind == "claim"]
    behind = [s for s in claimed[1:] if s.terms.max_lateness is not None and s.tried_at is None]
    if not all(s.lease and s.lease.unconfirmed for s in behind):
        return False
    return all(s.terms.max_lateness is None and s.losses == 0 for s in claimed[t.action.limit :])


def _same_standing(before: Schedule, after: Schedule) -> bool:
    uncounted = (after.attempt, after.failures) == (max(0, before.attempt - 1), before.failures)
    return uncounted and after.owed == before.owed and after.status == before.status


@always
def a_shutdown_uses_no_attempt_and_raises_no_suspicion(t: Transition) -> bool:
    by_shutdown = isinstance(t.action, Report) and t.action.verb in ("interrupt", "hand_back")
    for _, kind, before, after in t.changes:
        if before is None or before.lease is None or before.lease.stopping or after.lease is not None:
            continue
        left_behind = before.lease.abandoned and not isinstance(t.action, Report | Control)
        unharmed = kind == "release" and after.losses == before.losses and after.delay is None
        if (by_shutdown or left_behind) and not (unharmed and _same_standing(before, after)):
            return False
    return True


@always
def a_snooze_uses_no_attempt(t: Transition) -> bool:
    snoozed = ((c.before, c.after) for c in t.changes if c.kind == "snooze" and c.before and c.before.begun)
    return all(_same_standing(before, after) and after.tried_at == after.occurrence_at for before, after in snoozed)


@always
def a_schedule_fails_only_when_its_attempts_are_used_up(t: Transition) -> bool:
    """Or when it gives up. A lost lease uses an attempt only if the schedule was a suspect."""
    if isinstance(t.action, Report) and t.action.verb == "give_up":
        return True
    for _, kind, before, after in t.changes:
        if before is None or not (kind == "failed" or after.failures > before.failures):
            continue
        if not isinstance(t.action, Report) and before.losses < t.before.constants.suspicion:
            return False
        used_up = before.terms.max_attempts is not None and before.failures + 1 >= before.terms.max_attempts
        if used_up != (kind == "failed"):
            return False
    return True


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
        if after is None or s.high_water is None or after.status in FINISHED:
            continue
        corrected = s.high_water - now > t.before.constants.correction
        firsts = [stretch.first for stretch in s.stretches if corrected and stretch.start <= now < stretch.end]
        as_expected = after.next_at in firsts if firsts else after.next_at == s.next_at
        if not as_expected:
            return False
    return True
