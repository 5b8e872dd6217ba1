"""Proofs that the library's row rules do what the spec's do: the same kind of entry, and the same columns afterwards.

A row's rule, limits and stretches are JSON text, which cannot hold a symbolic number. Here they stay decoded.
"""

from contextlib import contextmanager

from crosshair import register_patch

from schedule_core._model import outcomes
from schedule_core._store import delays as our_delays
from schedule_core._store import row as rows
from schedule_core._store import rules as ours
from schedule_spec import Report, Status, delays, owing, rules, world
from schedule_spec.invariant import sound
from schedule_spec.state import FINISHED

from . import contracts
from .symbolic import (
    SHORT,
    any_owed,
    any_schedule,
    any_terms,
    assume,
    flag,
    keep_min_and_max_in_one_path,
    number,
    one_of,
    reached,
    unknown_function,
)

WAIT = 7  # the delays are scattered by arithmetic that the solver cannot follow, so both sides are given this one
PLAIN = ("scheduled_at", "next_at", "token", "occurrence_at", "tried_at", "pinned", "attempt", "failures", "losses")
PLAIN += ("dispatch_count", "dispatched_at", "previous_at", "high_water")
CASES = {
    *("delete", "stop", "declared", "undeclared", "pause", "resume", "run_now", "update", "nothing left", "rewind"),
    *("claim", "missed", "renew", "timeout", "dispatch", "retry", "failed", "snooze", "release", "interrupted"),
    *("stopped", "overlap", "an ending", "a longer backlog"),
}


class Stored:
    """Terms, read as the library's `Timing` and `Limits`. So both sides ask the same recurrence."""

    start = cron = None

    def __init__(self, terms):
        self.terms, self.max_attempts, self.max_lateness = terms, terms.max_attempts, terms.max_lateness
        self.recurs = (rule := terms.recurrence) is not None
        if self.recurs:
            rule.guess = unknown_function()
            self.latest, self.following, self.until = rule.latest, rule.after, rule.until

    @property
    def catch_up(self):
        return "all" if self.terms.catch_up_all else None

    def utc_offset(self, time):
        return None


class Row(rows.Row):
    timing = options = property(lambda row: row.rule)


def prepare():
    keep_min_and_max_in_one_path()
    rows.BACKLOG = ours.BACKLOG = SHORT.backlog
    rows.STRETCHES = SHORT.stretches
    ours.UNREADABLE = ()  # no row here is damaged, so no error may pass for that
    ours.load_timing = lambda rule: rule
    register_patch(rows.load_stretches, lambda stored: list(stored or ()))
    register_patch(rows.dump_stretches, lambda stretches: stretches)
    register_patch(ours._pending, lambda row: [])  # these two only find an entry's details
    register_patch(ours._first_dropped, lambda row, pending: None)
    register_patch(our_delays.after_failure, lambda row, raised: WAIT)
    register_patch(our_delays.after_loss, lambda row: WAIT if row.losses else None)
    register_patch(delays.after_failure, lambda s, raised, c: delays.Bounds(WAIT, WAIT))
    register_patch(delays.after_loss, lambda s, c: delays.Bounds(WAIT, WAIT) if s.losses else None)


def columns(s):
    lease, timer, undeclared = s.lease, s.lease or s.delay, s.status not in FINISHED and s.undeclared
    return {name: getattr(s, name) for name in PLAIN} | {
        "status": "paused" if undeclared else s.status.value,
        "undeclared_at": 0 if undeclared else None,
        "pause_kept": undeclared and s.status == Status.PAUSED,
        "spread_by": s.terms.offset,
        "claimed_by": lease and lease.worker,
        "lease_until": lease and lease.until,
        "delayed_until": s.delay and s.delay.until,
        "timed_at": timer and timer.since,
        **{name: getattr(lease, name, False) for name in ("stopping", "abandoned", "unconfirmed")},
    }


def take_on(row, s):
    for name, value in columns(s).items():
        setattr(row, name, value)
    row.owing = [rows.Occurrence(*each) for each in s.owed]
    row.stretches = [rows.Stretch(*each) for each in s.stretches]


def row_for(s):
    rest = {"rule": Stored(s.terms), "queue": "default", "streak": 0, "interruptions": 0}
    take_on(row := Row(**dict.fromkeys(rows.COLUMNS) | rest), s)
    return row


def with_orderly_timers(s):
    """The law `timers_are_in_order`."""
    if s.lease is not None:
        return s._replace(tried_at=one_of(None, s.occurrence_at))
    return s._replace(delay=s.delay and s.delay._replace(until=s.delay.since + abs(number())))


def both(undeclared=(False,), **choices):
    """A sound schedule that owes at most one occurrence, and the row that stands for it."""
    s = any_schedule(undeclared=one_of(*undeclared), owed=any_owed(0, 1), **choices)
    assume(sound(s))
    return (s := with_orderly_timers(s)), row_for(s)


def same(s, row):
    if row.undeclared_at is not None:
        row.undeclared_at = 0  # the spec does not know since when
    stretches, pairs = row.stretches or (), [(getattr(row, name), value) for name, value in columns(s).items()]
    assert (len(row.owing), len(stretches)) == (len(s.owed), len(s.stretches)), (s, row)
    for found, expected in zip([*row.owing, *stretches], [*s.owed, *s.stretches], strict=True):
        pairs += zip(found, expected, strict=True)
    assert all(found == expected for found, expected in pairs if found is not expected), (s, row)
    return True


def agree(s, step, row, entry):
    """Only a renewal changes a schedule without an entry."""
    kind = step and step.kind
    assert (entry and entry.kind) == (None if kind == rules.UNLOGGED else kind), (s, step, entry)
    if step:
        reached(kind)
    return same(step.schedule if step else s, row)


# The two parts that most rules use


def accruing_agrees() -> bool:
    """post: _"""
    # It reads neither the status nor the timers.
    (s, row), through, now = both(timers=("none",), statuses=(Status.SCHEDULED,)), number(), number()
    after, times = owing.accrued(s, through, now, SHORT), row.accrue(through, now)
    if after is s:
        return same(s, row) and times == []
    reached("a longer backlog")
    return same(after, row) and times[0] == after.previous_at


def aiming_agrees() -> bool:
    """post: _"""
    # It reads neither the status nor the lease.
    s = with_orderly_timers(any_schedule(timers=("none", "delay"), statuses=(Status.SCHEDULED,), undeclared=False))
    after, row = owing.aimed(s, Status.DISPATCHED), row_for(s)
    row.aim("dispatched")
    if after.status in FINISHED:
        reached("an ending")
    return same(after, row)


@contextmanager
def parts_in_step():
    """Their paths would multiply. So the library must call each just as the spec has, and is given the same answer."""
    calls = []

    def accrued(s, through, now, c):
        calls.append((s, (through, now), after := contracts.accrued(s, through, now, c)))
        return after

    def aimed(s, ending=Status.FAILED):
        calls.append((s, (ending.value,), after := s._replace(scheduled_at=number())))
        return after

    def follow(row, *arguments):
        assert calls, "the spec makes no such call"
        s, expected, after = calls.pop(0)
        assert same(s, row) and arguments == expected and row.rule.terms is s.terms
        take_on(row, after)
        return [] if after is s else [after.previous_at]

    rules.accrued, rules.aimed, owing.aimed, real = accrued, aimed, aimed, owing.aimed
    Row.accrue, Row.aim = follow, lambda row, ending="failed": follow(row, ending)
    try:
        yield
        assert not calls, "the library leaves out a call"
    finally:
        rules.accrued, rules.aimed, owing.aimed = owing.accrued, real, real
        del Row.accrue, Row.aim


# What users do


def delete_stop_and_declare_agree() -> bool:
    """post: _"""
    (s, row), now = both(undeclared=(False, True)), number()
    step, rule = one_of(
        lambda: (rules.delete(s), ours.delete),
        lambda: (rules.stop(s, now), ours.stop),
        lambda: (rules.declare(s, True), ours.declare),
        lambda: (rules.declare(s, False), ours.undeclare),
    )()
    return agree(s, step, row, rule(row, now))


def pause_agrees() -> bool:
    """post: _"""
    (s, row), now = both(undeclared=(False, True)), number()
    with parts_in_step():
        return agree(s, rules.pause(s, now, SHORT), row, ours.pause(row, now))


def resume_agrees() -> bool:
    """post: _"""
    (s, row), now = both(), number()
    return agree(s, rules.resume(s, now), row, ours.resume(row, now))


def run_now_agrees() -> bool:
    """post: _"""
    (s, row), now = both(), number()
    with parts_in_step():
        return agree(s, rules.run_now(s, now, SHORT), row, ours.run_now(row, now))


def updates_agree(s, row, terms, first, now):
    stored = ours.Terms(Stored(terms), None, "default", terms.offset)
    with parts_in_step():
        step = rules.update(s, terms, first, now, SHORT)
        try:
            return agree(s, step, row, ours.update(row, stored, first, now))
        except ours.NothingLeft:
            reached("nothing left")
            return step is None


def an_update_of_the_times_agrees() -> bool:
    """post: _"""
    (s, row), now = both(), number()
    return updates_agree(s, row, any_terms(one_of(False, True)), now + abs(number()), now)


def an_update_of_the_rest_agrees() -> bool:
    """post: _"""
    s, row = both()
    return updates_agree(s, row, any_terms(row.recurs), None, number())


# What workers do


def claim_agrees() -> bool:
    """post: _"""
    s, row = both(timers=("none", "delay"), statuses=(Status.SCHEDULED,))
    now, length, behind = number(), number(), flag()
    assume(row.ready_at <= now)  # the SQL offers no other
    with parts_in_step():
        step = rules.claim(s, "a", length, now, SHORT, behind)
        return agree(s, step, row, ours.claim(row, "a", length, now, behind))


def renew_and_overrun_agree() -> bool:
    """post: _"""
    (s, row), now, length = both(timers=("lease",), undeclared=(False, True)), number(), number()
    overran = agree(s, rules.overrun(s), row, ours.overrun(row))
    return overran and agree(s, rules.renew(s, length, now), row, ours.renew(row, length, now))


def finish_agrees() -> bool:
    """post: _"""
    (s, row), now, asked = both(timers=("lease",), statuses=(Status.SCHEDULED,)), number(), abs(number())
    word, after, outcome = one_of(
        ("complete", None, outcomes.Completed()),
        ("retry", None, outcomes.Failed()),
        ("raise", asked, outcomes.Failed(raised=True, after=asked)),
        ("give_up", None, outcomes.Failed(raised=True, final=True)),
        ("snooze", asked, outcomes.Snoozed(asked)),
        ("interrupt", None, outcomes.Interrupted()),
        ("abandon", None, outcomes.Abandoned()),
        ("hand_back", None, outcomes.Unstarted()),
    )
    step = world.report(s, Report(word, 1, "a", s.token, after=after), now, SHORT)
    return agree(s, step, row, ours.finish(row, outcome, now))


def lose_agrees() -> bool:
    """post: _"""
    (s, row), now = both(timers=("lease",), statuses=(Status.SCHEDULED,)), number()
    return agree(s, rules.release(s, True, None, now, SHORT), row, ours.lose(row, "dead", now))


def notice_rewind_agrees() -> bool:
    """post: _"""
    (s, row), now = both(statuses=(Status.SCHEDULED,)), number()
    return agree(s, rules.notice_rewind(s, now, SHORT), row, ours.notice_rewind(row, now))
