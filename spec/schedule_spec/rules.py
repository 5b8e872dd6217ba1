"""Everything that can happen to one schedule.

Each rule takes a schedule and returns a `Step`: the kind of log entry, and the schedule afterwards.
It returns None where it does not apply, and then nothing changes.
"""

from itertools import takewhile
from typing import NamedTuple

from . import delays
from .owing import accrued, afresh, aimed, owing, settled, taken_up
from .state import FINISHED, Constants, Delay, Lease, Occurrence, Schedule, Status, Terms, When


class Step(NamedTuple):
    kind: str
    schedule: Schedule


UNLOGGED = "renew"  # the one kind of step that leaves no entry


# What users do


def create(terms: Terms, first: int, now: int) -> Step | None:
    if first < now:
        return None
    return Step("create", aimed(_timed(Schedule(terms, first), first, now)))


def rerun(s: Schedule, occurrence: int | None, now: int) -> Step | None:
    """A new one-shot, due now, that repeats a finished one-shot or one past occurrence of a recurring schedule."""
    if s.terms.recurrence is None:
        own = s.scheduled_at if s.occurrence_at is None else s.occurrence_at
        if s.status not in FINISHED or occurrence not in (None, own):
            return None
        occurrence = own
    elif occurrence is None or occurrence > now or any(other.at == occurrence for other in s.owed):
        return None
    elif s.status not in FINISHED and s.next_at is not None and s.next_at <= occurrence:
        return None  # it has yet to come to that one
    terms = s.terms._replace(recurrence=None, key=None, catch_up_all=False, offset=0, when=When(after=0))
    return Step("create", Schedule(terms, now, owed=(Occurrence(occurrence, now),)))


def update(s: Schedule, terms: Terms, first: int | None, now: int, c: Constants) -> Step | None:
    """Take new terms and, with `first`, new times. A recurring schedule keeps what it owes under the old ones."""
    if s.status in FINISHED or (first is not None and first < now):
        return None
    old, new = s.terms.recurrence, terms.recurrence
    if first is None and (old is None) != (new is None):
        return None  # its times would not fit the new terms
    if first is None and (old is None or new is None or (old.until, s.terms.offset) == (new.until, terms.offset)):
        return Step("update", s._replace(terms=terms))
    if old is None:
        s = _without_its_time(s)
    elif s.status != Status.PAUSED:
        s = accrued(s, now, now, c)
    s = s._replace(terms=terms)
    if first is not None:
        s = _timed(s, first, now)
    elif new is not None:
        s = _ending_at(s, new.until, now)
    return Step("update", aimed(s)) if s.owed or s.next_at is not None else None


def delete(s: Schedule) -> Step | None:
    if s.status in FINISHED:
        return None
    return Step("delete", s._replace(status=Status.CANCELLED, owed=(), lease=None, delay=None))


def pause(s: Schedule, now: int, c: Constants) -> Step | None:
    """Stop new claims. A run in flight keeps its lease. Under "all", what has fallen due stays owed."""
    if s.status != Status.SCHEDULED:
        return None
    s = aimed(accrued(s, now, now, c)) if s.terms.catch_up_all else s
    return Step("pause", s._replace(status=Status.PAUSED))


def resume(s: Schedule, now: int) -> Step | None:
    """Allow claims again. A recurring schedule does not make up for its pause."""
    if s.status != Status.PAUSED:
        return None
    s, rule = s._replace(status=Status.SCHEDULED), s.terms.recurrence
    through = max([now - s.terms.offset] + [occurrence.at for occurrence in s.owed if occurrence.at <= now])
    if rule is None or s.next_at is None or s.next_at > through:
        return Step("resume", s)
    skipped = s._replace(next_at=rule.after(s.next_at, through), previous_at=rule.latest(s.next_at, through))
    if s.lease is not None:  # it cannot end under a run in flight
        return Step("resume", aimed(skipped) if skipped.owed or skipped.next_at is not None else s)
    # Under "latest", one that was begun before the pause has been replaced by one that is now skipped.
    return Step("resume", (settled if s.terms.only_latest else aimed)(skipped, Status.DISPATCHED))


def run_now(s: Schedule, now: int, c: Constants) -> Step | None:
    """Make a one-shot due, again if it is running; give a recurring schedule one more occurrence."""
    if s.status in FINISHED:
        return None
    s = s._replace(delay=None, pinned=False)
    if s.terms.recurrence is None and s.lease is None and s.scheduled_at <= now:
        return Step("run_now", s._replace(tried_at=s.owed[0].at))
    # An occurrence is named by its time, so the new one must not share the time of the last one.
    extra = now
    if s.occurrence_at is not None and (s.lease is not None or s.occurrence_at == now):
        extra = max(now, s.occurrence_at + 1)
    if s.terms.recurrence is None:
        return Step("run_now", aimed(_timed(_without_its_time(s), extra, now)))
    if s.status != Status.PAUSED:
        s = accrued(s, min(extra, now + 1), now, c)  # its rule may have that very time, and then they are one
    return Step("run_now", aimed(owing(s, [Occurrence(extra, extra)], c)))


def stop(s: Schedule, now: int) -> Step | None:
    """Ask the run in flight to end. Unless it completes, its occurrence is given up."""
    if s.lease is None or s.lease.until <= now or s.lease.stopping:
        return None
    return Step("stop", s._replace(lease=s.lease._replace(stopping=True)))


def declare(s: Schedule, declared: bool) -> Step | None:
    """Note whether running code still declares it. That is no pause: it goes on as after downtime."""
    if s.status in FINISHED or s.undeclared != declared:
        return None
    return Step("declared" if declared else "undeclared", s._replace(undeclared=not declared))


# What workers do


def claimable(s: Schedule, now: int) -> bool:
    return s.status == Status.SCHEDULED and not s.undeclared and s.lease is None and now >= s.ready_at


def suspect(s: Schedule, c: Constants) -> bool:
    """It keeps losing leases, so it may be what kills its workers."""
    return s.losses >= c.suspicion


def claim(s: Schedule, worker: str, length: int, now: int, c: Constants, behind: bool = False) -> Step | None:
    """Lease the occurrence whose turn it is, unless some must be dropped first.

    An idle worker starts a claim at once. One that it takes `behind` other work has started when a renewal says so.
    """
    if not claimable(s, now):
        return None
    s = accrued(s, now - s.terms.offset, now, c)
    due = [occurrence for occurrence in s.owed if occurrence.due <= now]
    if s.terms.only_latest:
        due = [occurrence for occurrence in due if s.pinned and occurrence.at == s.occurrence_at] or due[-1:]
    allowed, excess = s.terms.max_lateness, s.owed[: -c.backlog]
    if not due:  # the clock has gone back, and a full backlog that now lies ahead left no room for what has just come
        assert s.previous_at is not None
        due = [Occurrence(s.previous_at, now)]
        excess = tuple(due)

    def dropped(occurrence: Occurrence) -> bool:
        too_late = allowed is not None and occurrence.at != s.tried_at and now - occurrence.due > allowed
        return too_late or occurrence in excess

    if missed := list(takewhile(dropped, due)):
        return Step("missed", settled(taken_up(s, missed[-1], now), Status.FAILED))
    s = taken_up(s, due[0], now)
    can_be_missed = allowed is not None and s.tried_at is None
    lease = Lease(worker, now, now + length, s.terms.queue, unconfirmed=behind and can_be_missed)
    return Step("claim", s._replace(lease=lease, delay=None, token=s.token + 1, attempt=s.attempt + 1))


def holds(s: Schedule, worker: str, token: int) -> bool:
    """That very claim is still held. The time plays no part."""
    return s.lease is not None and s.lease.worker == worker and s.token == token


# The rules from here to `release` are a holder's word: `world` applies them only while it `holds` the claim.


def renew(s: Schedule, length: int, now: int) -> Step:
    """The first renewal after the schedule has fallen due again logs that the run is in its way."""
    assert s.lease is not None
    held = s.status != Status.SCHEDULED or s.undeclared
    overlaps = not held and s.next_at is not None and s.lease.since < s.next_at + s.terms.offset <= now
    lease = s.lease._replace(since=now, until=now + length, unconfirmed=False)
    return Step("overlap" if overlaps else UNLOGGED, s._replace(lease=lease))


def overrun(s: Schedule) -> Step:
    """Note that a run has outlasted its timeout and cannot be stopped. It keeps its lease."""
    return Step("timeout", s)


def complete(s: Schedule, now: int) -> Step:
    s = s._replace(lease=None, losses=0, dispatch_count=s.dispatch_count + 1, dispatched_at=now)
    return Step("dispatch", settled(s, Status.DISPATCHED))


def retry(s: Schedule, raised: bool, after: int | None, wait: int | None, now: int, c: Constants) -> Step:
    """A failed attempt. The run may name its own delay, `after`; otherwise the library has chosen to `wait`."""
    delay = delays.after_failure(s, raised, c).delay(wait, now) if after is None else Delay(now, now + after)
    return _failed(s._replace(losses=0, pinned=after is not None), "retry", delay)


def give_up(s: Schedule) -> Step:
    return _ended(s._replace(losses=0), "failed", settled(s._replace(lease=None, losses=0), Status.FAILED))


def snooze(s: Schedule, after: int, now: int) -> Step:
    s = s._replace(losses=0)
    return _ended(s, "snooze", aimed(_uncounted(s)._replace(delay=Delay(now, now + after), pinned=True)))


def interrupt(s: Schedule) -> Step:
    """A shutdown has ended the run. That costs no attempt, and raises no suspicion."""
    return _ended(s, "release", aimed(_uncounted(s)))


def abandon(s: Schedule) -> Step:
    """A shutdown has left the run behind. It may still be going, so its lease must run out as usual."""
    assert s.lease is not None
    return Step("interrupted", s._replace(lease=s.lease._replace(abandoned=True)))


def hand_back(s: Schedule) -> Step:
    """Give up a claim that never started. It may still be missed."""
    return _ended(s, "release", aimed(_uncounted(s)._replace(tried_at=s.tried_at)))


def release(s: Schedule, holder_is_dead: bool, wait: int | None, now: int, c: Constants) -> Step | None:
    """Take a lease away, because its holder is provably dead or because it has run out."""
    if s.lease is None or not (holder_is_dead or now >= s.lease.until):
        return None
    if s.lease.abandoned:
        return interrupt(s)
    lost = s._replace(losses=s.losses + 1)
    if suspect(s, c):  # its worker held no other suspect, so this loss counts against it
        step = _failed(lost, "release", delays.after_failure(s, True, c).delay(wait, now))
    else:
        bounds = delays.after_loss(s, c)
        step = _ended(lost, "release", aimed(_freed(lost)._replace(delay=bounds and bounds.delay(wait, now))))
    return Step(step.kind, step.schedule._replace(tried_at=None)) if s.lease.unconfirmed else step


def notice_rewind(s: Schedule, now: int, c: Constants) -> Step | None:
    """Undo what a clock that was ahead has done to this schedule."""
    if s.status in FINISHED:
        return None
    step = None
    # A timer that was set in what is now the future lasts its own length from now.
    if s.lease is not None and s.lease.since > now:
        lease = s.lease._replace(since=now, until=now + s.lease.until - s.lease.since)
        step = Step(UNLOGGED, s._replace(lease=lease))
    if s.delay is not None and s.delay.since > now:
        step = Step("rewind", s._replace(delay=Delay(now, now + s.delay.until - s.delay.since)))
    if s.high_water is not None and s.high_water - now > c.correction:
        for stretch in s.stretches:
            if stretch.start <= now < stretch.end:
                s = (s if step is None else step.schedule)._replace(
                    next_at=stretch.first,
                    owed=tuple(other for other in s.owed if other.at < stretch.first),
                    previous_at=stretch.start,
                    high_water=now,
                    stretches=tuple(other for other in s.stretches if other.end <= now),
                )
                return Step("rewind", aimed(s))
    return step


def rezone(s: Schedule, to: int) -> Step | None:
    """Its zone's rules have changed, and the local time of its next occurrence now lies at another instant."""
    if s.status in FINISHED or s.next_at in (None, to) or (s.occurrence_at is not None and to <= s.occurrence_at):
        return None
    return Step("rezone", aimed(s._replace(next_at=to)))


# The parts that rules share


def _without_its_time(s: Schedule) -> Schedule:
    """A one-shot's own time is the last that it owes. Any others are left from when it recurred."""
    rest = s._replace(owed=s.owed[:-1])
    return rest if rest.begun else afresh(rest)._replace(tried_at=None)


def _timed(s: Schedule, first: int, now: int) -> Schedule:
    s = s._replace(stretches=())
    if s.terms.recurrence is not None:
        return s._replace(next_at=first, previous_at=now, high_water=now)
    while any(other.at == first for other in s.owed) or first == s.occurrence_at:
        first += 1  # an occurrence is named by its time, and this is a new one
    owed = tuple(sorted([*s.owed, Occurrence(first, first)]))
    return s._replace(owed=owed, next_at=None, previous_at=None, high_water=None)


def _ending_at(s: Schedule, until: int, now: int) -> Schedule:
    """A recurrence that had ended goes on along its grid. Nothing after its new end may come, or come back."""
    s = s._replace(stretches=tuple(stretch for stretch in s.stretches if stretch.first <= until))
    if s.next_at is None:
        assert s.previous_at is not None
        return s._replace(next_at=s.terms.following(s.previous_at, max(now, s.previous_at)))
    return s if s.next_at <= until else s._replace(next_at=None)


def _freed(s: Schedule) -> Schedule:
    return s._replace(lease=None, tried_at=s.occurrence_at)


def _uncounted(s: Schedule) -> Schedule:
    return _freed(s)._replace(attempt=max(s.attempt - 1, 0))


def _failed(s: Schedule, kind: str, delay: Delay) -> Step:
    if s.begun and s.terms.max_attempts is not None and s.failures + 1 >= s.terms.max_attempts:
        return _ended(s, "failed", settled(_freed(s), Status.FAILED))
    return _ended(s, kind, aimed(_freed(s)._replace(failures=s.failures + 1, delay=delay)))


def _ended(held: Schedule, kind: str, after: Schedule) -> Step:
    """A lease ends without a completion: as described, unless a user has stopped the run."""
    assert held.lease is not None
    return Step("stopped", settled(_freed(held), Status.FAILED)) if held.lease.stopping else Step(kind, after)
