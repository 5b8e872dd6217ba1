"""Laws for CrossHair to prove over unbounded integers. Each returns whether it holds for its arguments.

`Facts` stands for any schedule that has no skipped stretches: every number in it is symbolic.
"""

from typing import NamedTuple

from schedule_core._model.timing import Timing
from schedule_spec import Report, World, rules, world
from schedule_spec.laws import LAWS
from schedule_spec.state import Constants, Delay, Every, Lease, Occurrence, Schedule, Status, Stretch, Terms

C = Constants()


class Facts(NamedTuple):
    due: int
    token: int
    attempt: int
    failures: int
    losses: int
    count: int
    since: int
    until: int
    occurrence: int


def free(f: Facts, terms: Terms = Terms(), delayed: bool = False) -> Schedule:  # noqa: B008
    return Schedule(
        terms,
        f.due,
        next_at=None if terms.recurrence is None else f.due,
        owed=(Occurrence(f.due, f.due),) if terms.recurrence is None else (),
        delay=Delay(f.since, f.until) if delayed else None,
        token=f.token,
        occurrence_at=f.occurrence,
        attempt=f.attempt,
        failures=f.failures,
        losses=f.losses,
        dispatch_count=f.count,
        previous_at=None if terms.recurrence is None else f.since,
        high_water=None if terms.recurrence is None else f.since,
    )


def held(f: Facts, terms: Terms = Terms()) -> Schedule:  # noqa: B008
    """A one-shot whose run is in flight."""
    return free(f, terms)._replace(lease=Lease("a", f.since, f.until), occurrence_at=f.due)


def lawful(before: Schedule, step: rules.Step | None, now: int) -> bool:
    """The step, if there is one, obeys every law that the model check uses."""
    return step is None or all(law(before, step.kind, step.schedule, now, C) for law in LAWS.values())


# The arithmetic of recurrence


def latest_is_within_one_interval_of_the_time(known: int, interval: int, time: int) -> bool:
    """
    pre: interval > 0 and known <= time
    post: _
    """
    latest = Every(interval, time).latest(known, time)
    return known <= latest <= time < latest + interval


def latest_is_on_the_grid(known: int, interval: int, steps: int, rest: int) -> bool:
    """
    pre: 0 <= rest < interval and steps >= 0
    post: _
    """
    time = known + steps * interval + rest
    return Every(interval, time).latest(known, time) == known + steps * interval


def after_is_the_next_one_or_there_is_none(known: int, interval: int, time: int, until: int) -> bool:
    """
    pre: interval > 0 and known <= time <= until
    post: _
    """
    rule = Every(interval, until)
    following = rule.after(known, time)
    if following is None:
        return rule.latest(known, time) + interval > until
    return time < following <= until and following - interval <= time


def nothing_lies_after_until(known: int, interval: int, time: int, until: int) -> bool:
    """
    pre: interval > 0 and known <= until <= time
    post: _
    """
    rule = Every(interval, until)
    return rule.latest(known, time) <= until and rule.after(known, time) is None


def the_library_finds_the_same_occurrences(known: int, interval: int, time: int, until: int) -> bool:
    """
    pre: interval > 0 and known <= time <= until
    post: _
    """
    ours, spec = Timing(every=interval, until=until), Every(interval, until)
    return ours.latest(known, time) == spec.latest(known, time) and ours.following(known, time) == spec.after(
        known, time
    )


# Single steps


def a_claim_is_never_early(f: Facts, delayed: bool, length: int, now: int) -> bool:
    """post: _"""
    s = free(f, delayed=delayed)
    return lawful(s, rules.claim(s, "a", length, now, C), now)


def a_recurring_claim_takes_the_latest(f: Facts, interval: int, now: int) -> bool:
    """
    pre: interval > 0
    post: _
    """
    step = rules.claim(free(f, Terms(Every(interval, now))), "a", 1, now, C)
    return step is None or now - interval < step.schedule.occurrence_at <= now


def due_and_free_implies_claimable(f: Facts, delayed: bool, length: int, now: int) -> bool:
    """
    pre: f.due <= now and (not delayed or f.until <= now)
    post: _
    """
    step = rules.claim(free(f, delayed=delayed), "a", length, now, C)
    return step is not None and step.schedule.lease == Lease("a", now, now + length)


def a_held_schedule_cannot_be_claimed(f: Facts, length: int, now: int) -> bool:
    """post: _"""
    return rules.claim(held(f), "b", length, now, C) is None


def a_live_lease_ends_exactly_at_its_time(f: Facts, now: int) -> bool:
    """
    pre: 0 <= f.attempt <= 2
    post: _
    """
    return (rules.release(held(f)._replace(losses=0), False, None, now, C) is not None) == (now >= f.until)


def is_refused(s: Schedule, worker: str, token: int, now: int) -> bool:
    words = ("renew", "complete", "retry", "give_up", "snooze", "interrupt", "abandon", "hand_back")
    return not any(world.step(World(now, (s,)), Report(word, 1, worker, token, 1)).changes for word in words)


def a_stale_token_is_refused(f: Facts, token: int, now: int) -> bool:
    """
    pre: token != f.token
    post: _
    """
    return is_refused(held(f), "a", token, now)


def another_worker_is_refused(f: Facts, token: int, now: int) -> bool:
    """post: _"""
    return is_refused(held(f), "b", token, now)


def a_completion_is_accepted_once_at_any_time(f: Facts, now: int, later: int) -> bool:
    """post: _"""
    done = rules.complete(held(f), now)
    return lawful(held(f), done, now) and is_refused(done.schedule, "a", f.token, later)


def a_completion_moves_one_interval_on_whatever_the_clock(f: Facts, interval: int, now: int) -> bool:
    """
    pre: interval > 0
    post: _
    """
    claimed = rules.claim(free(f, Terms(Every(interval, f.due + interval))), "a", 1, f.due, C)
    return rules.complete(claimed.schedule, now).schedule.scheduled_at == f.due + interval


def a_retry_keeps_the_work_and_waits_between_one_second_and_a_minute(f: Facts, now: int) -> bool:
    """
    pre: f.attempt > 0
    post: _
    """
    retried = rules.retry(held(f), False, None, None, now, C)
    if retried.schedule.delay is None or not lawful(held(f), retried, now):
        return False
    wait = retried.schedule.delay.until - now
    return 1_000 <= wait <= 60_000 and (wait == 1_000) == (f.attempt == 1) and (wait == 60_000) == (f.attempt >= 7)


def an_exception_waits_at_most_an_hour_whatever_the_library_chooses(f: Facts, chosen: int, now: int) -> bool:
    """
    pre: f.failures >= 0
    post: _
    """
    wait = rules.retry(held(f), True, None, chosen, now, C).schedule.delay.until - now
    return 750 <= wait <= 3_600_000 and (wait >= 2_700_000) == (f.failures >= 12)


def it_fails_exactly_when_its_attempts_are_used_up(f: Facts, allowed: int, now: int) -> bool:
    """post: _"""
    retried = rules.retry(held(f, Terms(max_attempts=allowed)), False, None, None, now, C)
    return (retried.schedule.status == Status.FAILED) == (f.failures + 1 >= allowed)


def a_shutdown_leaves_a_schedule_as_it_was_before_the_claim(f: Facts, allowed: int, now: int) -> bool:
    """
    pre: f.due <= now and f.attempt >= 0
    post: _
    """
    s = free(f, Terms(max_attempts=allowed))._replace(occurrence_at=f.due, tried_at=f.due)
    return rules.interrupt(rules.claim(s, "a", 1, now, C).schedule).schedule == s._replace(token=f.token + 1)


def an_edit_keeps_what_is_due(f: Facts, interval: int, first: int, now: int) -> bool:
    """
    pre: interval > 0 and f.due <= now < first and now < f.due + interval
    post: _
    """
    edited = rules.update(free(f, Terms(Every(interval, now))), Terms(Every(1)), first, now, C).schedule
    return edited.owed == (Occurrence(f.due, f.due),) and (edited.scheduled_at, edited.next_at) == (f.due, first)


def an_ordinary_crash_never_ends_a_schedule(f: Facts, allowed: int, now: int) -> bool:
    """
    pre: f.losses < 5
    post: _
    """
    step = rules.release(held(f, Terms(max_attempts=allowed)), True, None, now, C)
    return step is not None and step.schedule.status == Status.SCHEDULED and step.schedule.failures == f.failures


def a_hand_back_costs_no_attempt(f: Facts, now: int) -> bool:
    """
    pre: f.due <= now and f.attempt >= 0
    post: _
    """
    step = rules.hand_back(rules.claim(free(f)._replace(occurrence_at=f.due), "a", 1, now, C).schedule)
    return step is not None and step.schedule.attempt == f.attempt and step.schedule.lease is None


def it_is_missed_exactly_when_it_is_too_late(f: Facts, allowed: int, now: int) -> bool:
    """
    pre: f.due <= now
    post: _
    """
    step = rules.claim(free(f, Terms(max_lateness=allowed)), "a", 1, now, C)
    return step is not None and (step.kind == "missed") == (now > f.due + allowed)


def a_deleted_schedule_stays_deleted(f: Facts, now: int) -> bool:
    """post: _"""
    s = rules.delete(held(f)).schedule
    steps = rules.claim(s, "a", 1, now, C), rules.resume(s, now), rules.run_now(s, now, C)
    return s.lease is None and steps == (None, None, None) and is_refused(s, "a", f.token, now)


def a_timer_from_the_future_lasts_its_own_length(f: Facts, leased: bool, now: int) -> bool:
    """
    pre: now < f.since
    post: _
    """
    s = rules.notice_rewind(held(f) if leased else free(f, delayed=True), now, C).schedule
    return (s.lease or s.delay).until - now == f.until - f.since


def only_a_correction_into_a_stretch_brings_a_schedule_back(f: Facts, stretch: Stretch, now: int) -> bool:
    """post: _"""
    step = rules.notice_rewind(free(f, Terms(Every(1)))._replace(stretches=(stretch,)), now, C)
    false_jump = f.since - now > 3 * 3_600_000 and stretch.start <= now < stretch.end
    return step.schedule.scheduled_at == stretch.first if false_jump else step is None
