"""What is true of the workers' part in every transition of the world: claims, reports, crashes and the clock."""

from .actions import Claim, Control, Report, Tend
from .state import FINISHED, Lease, Schedule, Status
from .transition import Transition, always, following
from .world import World


@following(Report)
def stale_tokens_are_refused(t: Transition, report: Report) -> bool:
    """And the current one is accepted, however late."""
    s = t.before.get(report.id)
    current = s is not None and s.lease is not None and (s.lease.worker, s.token) == (report.worker, report.token)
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


@following(Claim)
def a_worker_takes_only_what_it_asked_for(t: Transition, claim: Claim) -> bool:
    """The longest waiting comes first. A takeover spares what it was told to spare."""
    if not t.changes:
        return True
    now, taken = t.before.now, [change for change in t.changes if change.kind == "claim"]
    waited: list[tuple[int, int]] = []
    for id, kind, before, after in t.changes:
        if before is None or id in claim.busy:
            return False
        if before.lease is not None:
            ours = before.terms.queue in claim.queues or before.lease.queue in claim.queues
            asked = ours and claim.expired_by is not None and before.lease.until <= claim.expired_by
        else:
            lease = Lease(claim.worker, now, now + claim.length, after.terms.queue) if kind == "claim" else None
            given = after.lease and after.lease._replace(unconfirmed=False)
            asked = after.terms.queue in claim.queues and claim.only in (None, id) and given == lease
            moved_up = waited and waited[-1][1] == id and before.ready_at < waited[-1][0]  # a miss ended its delay
            if not moved_up:
                waited.append((before.ready_at, id))
        if not asked:
            return False
    return len(taken) <= claim.limit + claim.ahead and waited == sorted(waited)


@following(Report)
def a_run_waits_as_long_as_it_should(t: Transition, report: Report) -> bool:
    """As long as it has asked for, or else as its backoff says, or else no longer than the limit."""
    if not t.changes:
        return True
    _, kind, before, after = t.changes[0]
    now, c = t.before.now, t.before.constants
    if kind == "renew":
        return after.lease is not None and (after.lease.since, after.lease.until) == (now, now + report.length)
    if kind not in ("retry", "snooze") or before is None or not before.begun:
        return after.delay is None
    if after.delay is None or after.delay.since != now or after.pinned != (report.after is not None):
        return False
    steps = before.terms.backoff
    asked = (*steps[before.failures :], *steps[-1:])[:1] if report.after is None else (report.after,)
    least, most = asked * 2 or (1, c.longest_backoff if report.verb == "raise" else c.longest_delay)
    may_be_cut_short = after.terms.only_latest and not after.pinned
    return (0 if may_be_cut_short else least) <= after.delay.until - now <= most


def _has_room(world: World, queue: str) -> bool:
    settings = world.queue(queue)
    return not settings.paused and (settings.limit is None or world.leases_in(queue) < settings.limit)


@following(Claim)
def no_slot_stands_idle_while_ordinary_work_is_due(t: Transition, claim: Claim) -> bool:
    """Whatever has happened to other schedules. A queue's limit or pause is the one exception."""
    if sum(change.kind == "claim" for change in t.changes) >= claim.limit:
        return True
    now, c = t.after.now, t.after.constants
    holds_a_suspect = any(s.losses >= c.suspicion for s in t.after.held_by(claim.worker))
    takes_over = claim.expired_by is not None and claim.expired_by >= now
    return not any(
        s.seen(now) == Status.OVERDUE
        and (s.delay is None or s.delay.until <= now)
        and (s.lease is None or (takes_over and s.lease.until <= now))
        and (s.losses < c.suspicion or not holds_a_suspect)
        and _has_room(t.after, s.terms.queue)
        for id, s in t.after.items()
        if s.terms.queue in claim.queues and id not in claim.busy and claim.only in (None, id)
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


@following(Claim)
def a_worker_holds_one_suspect_at_a_time(t: Transition, claim: Claim) -> bool:
    return sum(s.losses >= t.after.constants.suspicion for s in t.after.held_by(claim.worker)) <= 1


@following(Claim)
def a_claim_that_may_not_start_gains_nothing_from_a_crash(t: Transition, claim: Claim) -> bool:
    claimed = [change.after for change in t.changes if change.kind == "claim"]
    behind = [s for s in claimed[1:] if s.terms.max_lateness is not None and s.tried_at is None]
    if not all(s.lease and s.lease.unconfirmed for s in behind):
        return False
    return all(s.terms.max_lateness is None and s.losses == 0 for s in claimed[claim.limit :])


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


@following(Tend)
def tending_leaves_no_dead_holder_and_no_timer_from_the_future(t: Transition, tend: Tend) -> bool:
    timers = [timer for _, s in t.after.items() for timer in (s.lease, s.delay) if timer]
    holders = {s.lease.worker for _, s in t.after.items() if s.lease}
    return not holders & t.after.dead and all(timer.since <= t.after.now for timer in timers)


@following(Tend)
def a_schedule_returns_exactly_when_a_jump_was_false(t: Transition, tend: Tend) -> bool:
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
