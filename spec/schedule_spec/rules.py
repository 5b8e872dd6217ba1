"""Everything that can happen to one schedule.

Each rule takes a schedule and returns a `Step`: the kind of log entry, and the schedule afterwards.
It returns None where it does not apply, and then nothing changes.
"""

from typing import NamedTuple

from .state import FINISHED, Constants, Delay, Lease, Schedule, Status, Stretch, Terms


class Step(NamedTuple):
    kind: str
    schedule: Schedule


UNLOGGED = "renew"  # the one kind of step that leaves no entry


# What users do


def create(terms: Terms, first: int, now: int) -> Step | None:
    if first <= now:
        return None
    return Step("create", _retimed(Schedule(terms, first), first, now))


def update(s: Schedule, terms: Terms, first: int | None, now: int) -> Step | None:
    """Take new terms. With `first`, start afresh from that time; without it, nothing moves."""
    if s.status in FINISHED or (first is not None and first <= now):
        return None
    s = s._replace(terms=terms)
    return Step("update", s if first is None else _retimed(s, first, now))


def delete(s: Schedule) -> Step | None:
    if s.status in FINISHED:
        return None
    return Step("delete", s._replace(status=Status.CANCELLED, lease=None, delay=None))


def pause(s: Schedule) -> Step | None:
    """Stop new claims. A run in flight keeps its lease."""
    if s.status != Status.SCHEDULED:
        return None
    return Step("pause", s._replace(status=Status.PAUSED))


def resume(s: Schedule, now: int) -> Step | None:
    """Allow claims again. A recurring schedule does not make up for its pause."""
    if s.status != Status.PAUSED:
        return None
    s = s._replace(status=Status.SCHEDULED)
    if s.terms.recurrence is None or s.next_at is None or s.next_at > now:
        return Step("resume", s)
    if s.attempt > 0 and s.occurrence_at == s.terms.recurrence.latest(s.next_at, now):
        return Step("resume", s)  # the latest occurrence was begun before the pause, so it is still owed
    following = s.terms.recurrence.after(s.next_at, now)
    if s.lease is None:
        s = _afresh(s)
    elif following is None:
        return Step("resume", s)  # its last run is in flight, and will finish it
    return Step("resume", _aimed(s._replace(next_at=following, previous_at=now), Status.DISPATCHED))


def run_now(s: Schedule, now: int) -> Step | None:
    """Make a one-shot due, again if it is running; give a recurring schedule one more occurrence."""
    if s.status in FINISHED:
        return None
    s = s._replace(delay=None)
    if s.terms.recurrence is None and s.lease is None and s.scheduled_at <= now:
        return Step("run_now", s._replace(tried_at=s.scheduled_at))
    # An occurrence is named by its time, so the new one must not share the time of the last one.
    extra = now
    if s.occurrence_at is not None and (s.lease is not None or s.occurrence_at == now):
        extra = max(now, s.occurrence_at + 1)
    if s.terms.recurrence is None:
        return Step("run_now", _retimed(s, extra, now))
    return Step("run_now", _aimed(s._replace(extra_at=extra), s.status))


# What workers do


def claimable(s: Schedule, now: int) -> bool:
    """Due, and either free or under a lease that has run out."""
    return s.status == Status.SCHEDULED and now >= s.ready_at and (s.lease is None or now >= s.lease.until)


def suspect(s: Schedule, c: Constants) -> bool:
    """It keeps losing leases, so it may be what kills its workers."""
    return s.losses >= c.suspicion


def claim(s: Schedule, worker: str, length: int, now: int, c: Constants) -> Step | None:
    """Lease the latest occurrence that is due, unless it is too late to begin it."""
    if s.lease is not None or not claimable(s, now):
        return None
    occurrence = s.scheduled_at
    if s.terms.recurrence is not None and s.next_at is not None and s.next_at <= now:
        occurrence = s.terms.recurrence.latest(s.next_at, now)
    if s.extra_at is not None and s.extra_at <= now:
        occurrence = max(occurrence, s.extra_at)
    s = s._replace(occurrence_at=occurrence)
    allowed = s.terms.max_lateness
    if allowed is not None and s.tried_at != occurrence and now - occurrence > allowed:
        return Step("missed", _settled(s, Status.FAILED, now, c))
    lease = Lease(worker, now, now + length)
    return Step("claim", s._replace(lease=lease, delay=None, token=s.token + 1, attempt=s.attempt + 1))


def holds(s: Schedule, worker: str, token: int) -> bool:
    """That very claim is still held. The time plays no part."""
    return s.lease is not None and s.lease.worker == worker and s.token == token


def renew(s: Schedule, worker: str, token: int, length: int, now: int) -> Step | None:
    if not holds(s, worker, token):
        return None
    return Step(UNLOGGED, s._replace(lease=Lease(worker, now, now + length)))


def overrun(s: Schedule, worker: str, token: int) -> Step | None:
    """Note that a run has outlasted its timeout and cannot be stopped. It keeps its lease."""
    return Step("timeout", s) if holds(s, worker, token) else None


def complete(s: Schedule, worker: str, token: int, now: int, c: Constants) -> Step | None:
    if not holds(s, worker, token):
        return None
    s = s._replace(lease=None, losses=0, dispatch_count=s.dispatch_count + 1, dispatched_at=now)
    return Step("dispatch", s if _outdated(s) else _settled(s, Status.DISPATCHED, now, c))


def retry(s: Schedule, worker: str, token: int, now: int, c: Constants) -> Step | None:
    if not holds(s, worker, token):
        return None
    s = s._replace(lease=None, losses=0)
    return Step("retry", s) if _outdated(s) else _failed_once(s, "retry", _delay(s, now, c), now, c)


def hand_back(s: Schedule, worker: str, token: int) -> Step | None:
    """Give up a claim that never started, at the cost of no attempt."""
    if not holds(s, worker, token):
        return None
    return Step("release", s._replace(lease=None, attempt=max(s.attempt - 1, 0)))


def release(s: Schedule, holder_is_dead: bool, now: int, c: Constants) -> Step | None:
    """Take a lease away, because its holder is provably dead or because it has run out."""
    if s.lease is None or not (holder_is_dead or now >= s.lease.until):
        return None
    freed = s._replace(lease=None, losses=s.losses + 1)
    if _outdated(s):
        return Step("release", freed)
    if not suspect(s, c):
        return Step("release", freed._replace(tried_at=s.occurrence_at))
    # It ran alone, so this loss is its own fault. Waiting out a lease is delay enough.
    return _failed_once(freed, "release", _delay(s, now, c) if holder_is_dead else None, now, c)


def abandon(s: Schedule, worker: str, token: int, now: int, c: Constants) -> Step | None:
    """The run was interrupted from outside, as by a shutdown. That counts for no more than a crash."""
    return release(s, True, now, c) if holds(s, worker, token) else None


def notice_rewind(s: Schedule, now: int, c: Constants) -> Step | None:
    """Undo what a clock that was ahead has done to this schedule."""
    step = None
    # A timer that was set in what is now the future lasts its own length from now.
    if s.lease is not None and s.lease.since > now:
        step = renew(s, s.lease.worker, s.token, s.lease.until - s.lease.since, now)
    if s.delay is not None and s.delay.since > now:
        step = Step("rewind", s._replace(delay=Delay(now, now + s.delay.until - s.delay.since)))
    if s.high_water is not None and s.high_water - now > c.correction and s.status not in FINISHED:
        for stretch in s.stretches:
            if stretch.start <= now < stretch.end:
                real = tuple(other for other in s.stretches if other.end <= now)
                s = _retimed(s if step is None else step.schedule, stretch.first, now)
                return Step("rewind", s._replace(previous_at=stretch.start, stretches=real))
    return step


# The parts that rules share


def _afresh(s: Schedule) -> Schedule:
    return s._replace(delay=None, tried_at=None, attempt=0, failures=0)


def _retimed(s: Schedule, first: int, now: int) -> Schedule:
    s = _afresh(s)._replace(scheduled_at=first, extra_at=None, stretches=())
    if s.terms.recurrence is None:
        return s._replace(next_at=None, previous_at=None, high_water=None)
    return s._replace(next_at=first, previous_at=now, high_water=now)


def _outdated(s: Schedule) -> bool:
    """The schedule was given a new time during this run, so the run's outcome must not move it."""
    return s.attempt == 0


def _delay(s: Schedule, now: int, c: Constants) -> Delay:
    length, doublings = c.first_delay, s.attempt - 1
    while doublings > 0 and length < c.longest_delay:
        length, doublings = length * 2, doublings - 1
    return Delay(now, now + min(length, c.longest_delay))


def _failed_once(s: Schedule, kind: str, delay: Delay | None, now: int, c: Constants) -> Step:
    if s.terms.max_attempts is not None and s.failures + 1 >= s.terms.max_attempts:
        return Step("failed", _settled(s, Status.FAILED, now, c))
    return Step(kind, s._replace(failures=s.failures + 1, tried_at=s.occurrence_at, delay=delay))


def _settled(s: Schedule, ending: Status, now: int, c: Constants) -> Schedule:
    """Be done with the occurrence last taken up, and with every earlier one."""
    s, ran = _afresh(s), s.occurrence_at
    if s.terms.recurrence is None:
        return s._replace(status=ending)
    assert ran is not None and s.previous_at is not None and s.high_water is not None
    next_at, stretches = s.next_at, s.stretches
    if next_at is not None and next_at < ran:
        longest = sorted(stretches, key=lambda old: old.start - old.end)[: c.stretches - 1]
        stretches = (*sorted(longest), Stretch(s.previous_at, next_at, ran))
    if next_at is not None and next_at <= ran:
        next_at = s.terms.recurrence.after(next_at, ran)
    s = s._replace(
        next_at=next_at,
        extra_at=s.extra_at if s.extra_at is not None and s.extra_at > ran else None,
        previous_at=ran,
        high_water=max(s.high_water, now, ran),
        stretches=stretches,
    )
    return _aimed(s, ending)


def _aimed(s: Schedule, ending: Status) -> Schedule:
    """Point a recurring schedule at its earliest pending occurrence. With none, it ends."""
    pending = [time for time in (s.next_at, s.extra_at) if time is not None]
    return s._replace(scheduled_at=min(pending)) if pending else s._replace(status=ending, delay=None)
