"""A proof by induction that the safety laws hold in a history of any length.

A new schedule is `sound`. From any sound schedule, each rule gives a sound one, raises nothing, and obeys `SAFETY`.
"""

from typing import get_args

from crosshair import register_patch

from schedule_spec import Report, World, defining, delays, laws, owing, rules, world
from schedule_spec.actions import Word
from schedule_spec.invariant import sound
from schedule_spec.state import Status, When

from . import contracts
from .symbolic import (
    SHORT,
    any_terms,
    assume,
    finished_schedule,
    flag,
    keep_min_and_max_in_one_path,
    most_owed,
    number,
    one_of,
    reached,
    sound_schedule,
)

SAFETY = (
    laws.every_schedule_is_sound,
    laws.never_early,
    laws.one_holder,
    laws.counts_and_tokens_never_fall,
    laws.only_legal_transitions,
    laws.finished_is_final_and_holds_no_lease,
    laws.only_its_last_occurrence_ends_a_schedule,
)
CASES = {"create", "a refusal", *laws.LEGAL} - {"rerun"}  # that entry changes nothing


def prepare():
    keep_min_and_max_in_one_path()
    register_patch(owing.accrued, contracts.accrued)
    register_patch(owing.aimed, contracts.aimed)
    # Safety does not depend on the length of a delay.
    register_patch(delays.after_failure, lambda s, raised, c: delays.Bounds(number(), number()))
    register_patch(delays.after_loss, lambda s, c: delays.Bounds(number(), number()) if flag() else None)


def is_over(token, s):
    """The claim with this token has ended."""
    return token < s.token if s.lease is not None else token <= s.token


def safe(s, step, now=0):
    if step is None:
        return True
    reached(step.kind)
    for law in SAFETY:
        assert law(s, step.kind, step.schedule, now, SHORT), (law.__name__, s, now, step)
    token, after = number(), step.schedule
    # It stays within what `sound_schedule` stands for, so the next step is covered too.
    assert len(after.owed) <= most_owed(after.terms.recurrence) and len(after.stretches) <= SHORT.stretches
    return is_over(token, s) <= is_over(token, after)  # what is over stays over


def first_of(terms):
    """Whoever names a recurrence's next time names one that is not after its end."""
    first = number()
    assume(terms.recurrence is None or first <= terms.recurrence.until)
    return first


def held():
    return sound_schedule(timers=("lease",))


# The base


def a_new_schedule_is_sound() -> bool:
    """post: _"""
    terms = any_terms(flag())
    step = rules.create(terms, first_of(terms), number())
    assume(step is not None)
    reached(step.kind)
    return sound(step.schedule)


def a_first_occurrence_is_not_after_the_end() -> bool:
    """post: _"""
    terms = any_terms(recurs=True)._replace(when=When(cron=one_of(None, "* * * * *"), start=one_of(None, number())))
    first = defining.first_occurrence(terms, number())
    return first is None or first <= terms.recurrence.until


def a_rerun_is_sound() -> bool:
    """post: _"""
    source = finished_schedule() if flag() else sound_schedule(timers=("none",), statuses=(Status.SCHEDULED,))
    step = rules.rerun(source, one_of(None, number()), number())
    return step is None or sound(step.schedule)


# The step: what users do


def an_update_of_the_times_is_safe() -> bool:
    """post: _"""
    s, terms, now = sound_schedule(), any_terms(flag()), number()
    return safe(s, rules.update(s, terms, first_of(terms), now, SHORT), now)


def an_update_of_the_rest_is_safe() -> bool:
    """post: _"""
    s, now = sound_schedule(), number()
    return safe(s, rules.update(s, any_terms(flag()), None, now, SHORT), now)


def a_pause_is_safe() -> bool:
    """post: _"""
    s, now = sound_schedule(), number()
    return safe(s, rules.pause(s, now, SHORT), now)


def resuming_is_safe() -> bool:
    """post: _"""
    s, now = sound_schedule(), number()
    return safe(s, rules.resume(s, now), now)


def running_now_is_safe() -> bool:
    """post: _"""
    s, now = sound_schedule(), number()
    return safe(s, rules.run_now(s, now, SHORT), now)


def deleting_stopping_and_declaring_are_safe() -> bool:
    """post: _"""
    s = sound_schedule()
    return safe(s, rules.delete(s)) and safe(s, rules.stop(s, number()) if flag() else rules.declare(s, flag()))


# The step: what workers do


def a_claim_is_safe() -> bool:
    """post: _"""
    s, now = sound_schedule(), number()
    s = s._replace(terms=s.terms._replace(max_lateness=one_of(None, number())))
    return safe(s, rules.claim(s, "b", number(), now, SHORT, flag()), now)


def a_holders_word_is_safe() -> bool:
    """post: _"""
    s, now, word = held(), number(), one_of(*get_args(Word))
    after = one_of(None, number()) if word in ("retry", "raise", "snooze") else None
    return safe(s, world.report(s, Report(word, 1, "a", s.token, number(), after), now, SHORT), now)


def a_release_is_safe() -> bool:
    """post: _"""
    s, now = sound_schedule(), number()
    return safe(s, rules.release(s, flag(), None, now, SHORT), now)


def a_rewind_is_safe() -> bool:
    """post: _"""
    s, now = sound_schedule(), number()
    return safe(s, rules.notice_rewind(s, now, SHORT), now)


def new_zone_rules_are_safe() -> bool:
    """post: _"""
    s = sound_schedule()
    return safe(s, rules.rezone(s, first_of(s.terms)))


# What follows


def no_rule_changes_a_finished_schedule() -> bool:
    """post: _"""
    s, now, c = finished_schedule(), number(), SHORT
    by_users = rules.update(s, s.terms, now, now, c), rules.delete(s), rules.pause(s, now, c), rules.resume(s, now)
    by_users += rules.run_now(s, now, c), rules.stop(s, now), rules.declare(s, flag())
    by_workers = rules.claim(s, "a", 1, now, c), rules.release(s, True, None, now, c), rules.rezone(s, now)
    steps = (*by_users, *by_workers, rules.notice_rewind(s, now, c))
    return all(step is None for step in steps) and not rules.holds(s, "a", number())


def a_claim_that_is_over_has_no_say() -> bool:
    """post: _"""
    s, token = sound_schedule(), number()
    assume(is_over(token, s))
    reached("a refusal")
    return not any(world.step(World(number(), (s,)), Report(word, 1, "a", token)).changes for word in get_args(Word))
