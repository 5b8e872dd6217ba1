"""Every transition of a stored schedule. The spec states the same rules, and the differential tests compare them.

Nothing here touches a database. A rule changes a row in place, and returns the log entry that says so, or None if
there is nothing to log. Its caller has locked the row, and saves both.
"""

from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple, assert_never

from .._model.outcomes import Abandoned, Completed, Failed, Interrupted, Outcome, Snoozed, Unstarted
from .._model.timing import load_timing
from .._model.zones import data_release
from . import delays
from .row import BACKLOG, UNREADABLE, Occurrence, Row, dump_stretches, load_stretches

CORRECTION = 3 * 3_600_000  # a longer rewind is a correction, as it is for cron
SUSPICION = 5  # lost leases in a row, after which a schedule may be what kills its workers
FAILING = 5  # failed attempts in a row, after which somebody should look
STUCK = 3  # interruptions in a row, after which a run may never get to its end


class Run(NamedTuple):
    """The run that an entry concerns."""

    worker: str | None = None
    attempt: int | None = None
    claimed_at: int | None = None


class Entry(NamedTuple):
    kind: str
    details: dict[str, Any] | None = None  # those that are None are left out
    run: Run = Run()
    outcome: str | None = None  # if the run has ended


class NothingLeft(Exception):
    """An update would leave the schedule with no occurrence."""


# What users do


class Terms(NamedTuple):
    """What an update gives a row."""

    rule: str
    limits: str | None
    queue: str
    spread_by: int


def update(row: Row, terms: Terms, first: int | None, now: int) -> Entry:
    """Take new terms and, with `first`, new times. A recurring schedule keeps what it owes under the old ones."""
    details: dict[str, Any] = {"replaces": None if first is None else row.scheduled_at, "first": first}
    moves = first is not None or (row.recurs and (row.spread_by != terms.spread_by or _until_differs(row, terms)))
    if moves and not row.recurs:
        _drop_its_time(row)
    elif moves:
        with suppress(*UNREADABLE):  # this may be the update that mends it
            details |= _accrue(row, now, now)
    if row.claimed_by is not None:
        leased_in = row.moved_from or row.queue
        row.moved_from = None if leased_in == terms.queue else leased_in
    row.rule, row.limits, row.queue, row.spread_by = terms
    if first is not None:
        _set_times(row, first, now, recurs=row.timing.recurs)
    elif moves:
        _fit_to_its_end(row, now)
    if not row.owing and row.next_at is None:
        raise NothingLeft
    if moves:
        row.aim()
    return Entry("update", details)


def delete(row: Row, now: int) -> Entry:
    entry = Entry("delete", None, _run(row), "stopped" if row.claimed_by and not row.abandoned else None)
    row.end_lease()
    row.delayed_until = row.gave_up_at = None
    row.end("cancelled")
    return entry


def pause(row: Row, now: int, by: str | None = None) -> Entry | None:
    if row.paused_by_user:
        return None
    skipped = {}
    with suppress(*UNREADABLE):
        if row.recurs and not row.only_latest:  # only what falls inside the pause is skipped
            skipped = _accrue(row, now, now)
            row.aim()
    row.status, row.pause_kept = "paused", int(row.undeclared_at is not None)
    return Entry("pause", {"by": by, **skipped})


def resume(row: Row, now: int) -> Entry | None:
    if not row.paused_by_user:
        return None
    row.status, row.pause_kept, row.set_aside_at = "scheduled" if row.undeclared_at is None else "paused", 0, None
    through = max([now - row.spread_by] + [occurrence.at for occurrence in row.owing if occurrence.at <= now])
    first = row.next_at
    if first is None or first > through:
        return Entry("resume")
    following, last = row.timing.following(first, through), row.timing.latest(first, through)
    if row.claimed_by is not None and following is None and not row.owing:
        return Entry("resume")  # it cannot end under a run in flight
    replaced = row.claimed_by is None and row.only_latest and row.owes(row.occurrence_at)
    pending = _pending(row)
    row.set_next(following)
    row.previous_at = last
    row.settle("dispatched") if replaced else row.aim("dispatched")
    return Entry("resume", {"skipped_from": _first_dropped(row, pending), "skipped_to": last})


def run_now(row: Row, now: int) -> Entry:
    row.end_delay()
    running, last, details = row.claimed_by is not None, row.occurrence_at, None
    if not row.recurs and not running and row.scheduled_at <= now:
        row.tried_at = row.owing[0].at  # it is due already, and now cannot be missed
        return Entry("run_now")
    extra = last + 1 if last is not None and (last == now or (running and last > now)) else now  # a name of its own
    if row.recurs:
        details = _accrue(row, min(extra, now + 1), now, extra)  # its rule may have that very time
    else:
        _drop_its_time(row)
        _set_times(row, extra, now, recurs=False)
    row.aim()
    return Entry("run_now", details)


def stop(row: Row, now: int) -> Entry | None:
    if not row.is_running(now) or row.stopping:
        return None
    row.stopping = 1
    return Entry("stop", None, Run(row.claimed_by))


def note_rerun(row: Row, occurrence: int, new_id: int) -> Entry:
    if occurrence == row.occurrence_at or not row.recurs:
        row.gave_up_at = None  # somebody has seen to it
    return Entry("rerun", {"occurrence_at": occurrence, "rerun_as": f"sch-{new_id}"})


def declare(row: Row, now: int) -> Entry | None:
    if row.undeclared_at is None:
        return None
    row.status, row.undeclared_at, row.pause_kept = "paused" if row.pause_kept else "scheduled", None, 0
    return Entry("declared")


def undeclare(row: Row, now: int) -> Entry | None:
    if row.undeclared_at is not None:
        return None
    row.status, row.undeclared_at, row.pause_kept = "paused", now, int(row.status == "paused")
    return Entry("undeclared")


# What workers do


def is_suspect(row: Row) -> bool:
    return row.losses >= SUSPICION


def may_wait_for_a_slot(row: Row) -> bool:
    """A crash cannot tell a claim that was waiting from one that had started, so it must make no difference."""
    return row.losses == 0 and row.options.max_lateness is None


def claim(row: Row, worker: str, lease: int, now: int, behind: bool) -> Entry:
    """Lease the occurrence whose turn it is, of a row that is ready. If some are too late, drop those instead.

    An idle worker starts a claim at once. One that it takes `behind` other work has started when a renewal says so.
    """
    pending, allowed = _pending(row), row.options.max_lateness
    accrued = row.accrue(now - row.spread_by, now)
    due = [occurrence for occurrence in row.owing if occurrence.due <= now]
    if len(due) > 1 and row.only_latest:
        due = [each for each in due if row.pinned and each.at == row.occurrence_at] or due[-1:]
    excess = row.owing[:-BACKLOG]
    if accrued and not due:  # the clock has gone back, and a full backlog that now lies ahead left it no room
        due = excess = [Occurrence(accrued[0], now)]

    def is_dropped(each: Occurrence) -> bool:
        return each in excess or (allowed is not None and now - each.due > allowed and each.at != row.tried_at)

    missed = list(takewhile(is_dropped, due))
    row.take_up(missed[-1] if missed else due[0], now)
    details = {
        "skipped_from": _first_dropped(row, pending),
        "owed": _for_verify(row, accrued) if accrued != [row.occurrence_at] else None,
    }
    if missed:
        why = "it could not start within max_lateness" if missed[-1] not in excess else f"over {BACKLOG} runs were owed"
        row.last_error, row.gave_up_at = f"missed: {why}", now
        row.settle("failed")
        return Entry("missed", details, outcome="missed")
    row.claimed_by, row.claimed_at, row.delayed_until = worker, now, None
    renew(row, lease, now)
    row.unconfirmed = int(behind and allowed is not None and row.tried_at is None)
    row.token += 1
    row.attempt += 1
    return Entry("claim", details, Run(worker, row.attempt))


def renew(row: Row, lease: int, now: int) -> Entry | None:
    """The first renewal after the schedule has fallen due again logs that the run is in its way."""
    since = row.timed_at
    row.timed_at, row.lease_until, row.unconfirmed = now, now + lease, 0
    if row.status != "scheduled" or row.next_at is None or since is None:
        return None
    return Entry("overlap", None, Run(row.claimed_by)) if since < row.next_at + row.spread_by <= now else None


def overrun(row: Row) -> Entry:
    return Entry("timeout", None, Run(row.claimed_by))


def finish(row: Row, outcome: Outcome, now: int) -> Entry:
    """Take the holder's word on how its run has ended."""
    run = _run(row)
    match outcome:
        case Completed(result, output):
            row.end_lease()
            row.losses = row.streak = row.interruptions = 0
            row.last_error = row.gave_up_at = None
            row.dispatch_count, row.dispatched_at = row.dispatch_count + 1, now
            row.settle("dispatched")
            return Entry("dispatch", {"result": result, "output": output}, run, "done")
        case Failed(not_before=int(time)):
            return finish(row, replace(outcome, after=max(0, time - now), not_before=None), now)
        case Failed():
            row.losses = row.interruptions = 0
            details = {"error": outcome.error, "traceback": outcome.traceback, "after": outcome.after}
            details |= {"raised": outcome.raised or None, "gave_up": outcome.final or None, "output": outcome.output}
            return _stopped(row, details) or _fail(row, outcome, Entry("retry", details, run, "retry"), now)
        case Snoozed(after):
            row.losses = row.interruptions = 0
            return _stopped(row, {"after": after}) or _snooze(row, after, now)
        case Interrupted(output):
            return _stopped(row, {"reason": "interrupted", "output": output}) or _interrupt(row, output)
        case Abandoned():
            entry = Entry("interrupted", _count_interruption(row), run, None if row.abandoned else "interrupted")
            row.abandoned = 1
            return entry
        case Unstarted():
            return _stopped(row, {"reason": "unstarted"}) or _hand_back(row)
    assert_never(outcome)


def lose(row: Row, reason: str, now: int) -> Entry:
    """End a lease whose holder is "dead", or which has "expired"."""
    if row.abandoned:
        return _stopped(row, {"reason": "interrupted"}) or _interrupt(row)
    to_blame, wait, unconfirmed = is_suspect(row), delays.after_loss(row), bool(row.unconfirmed)
    entry = Entry("release", {"reason": reason, "unconfirmed": unconfirmed or None}, _run(row), "lost")
    row.losses += 1
    if stopped := _stopped(row, {"reason": reason}):
        return stopped
    if to_blame:  # its worker held no other suspect
        failure = Failed("its worker died or froze while running it, time after time", raised=True)
        entry = _fail(row, failure, entry, now)
    else:
        entry = _try_again(row, wait, entry, now)
    if unconfirmed:
        row.tried_at = None
    return entry


def set_aside(row: Row, error: Exception, now: int) -> Entry:
    """Pause a schedule whose stored form cannot be used, so that it is kept and holds up no other."""
    row.status, row.pause_kept = "paused", int(row.undeclared_at is not None)
    row.last_error, row.set_aside_at = f"paused until it is updated and resumed: {error}", now
    return Entry("pause", {"error": row.last_error})


def notice_rewind(row: Row, now: int) -> Entry | None:
    """Undo what a clock that was ahead has done to this schedule."""
    entry = None
    if row.timed_at is not None and row.timed_at > now:  # such a timer lasts its own length from now
        ahead, row.timed_at = row.timed_at - now, now
        if row.lease_until is not None:
            row.lease_until -= ahead
        if row.delayed_until is not None:
            row.delayed_until -= ahead
            entry = Entry("rewind", {"reason": "retry_delay", "retry_at": row.delayed_until})
    if row.high_water is None or row.high_water - now <= CORRECTION or row.finished:
        return entry
    stretches = load_stretches(row.stretches)
    for start, first, end in stretches:
        if start <= now < end:
            entry = Entry("rewind", {"reason": "false_future", "replaces": row.scheduled_at})
            row.owing = [occurrence for occurrence in row.owing if occurrence.at < first]
            row.next_at, row.previous_at, row.high_water = first, start, now
            with suppress(*UNREADABLE):
                if row.timing.cron is not None:  # nothing says by which zone data `first` was found
                    row.zone_data, row.utc_offset = 0, None
                row.stretches = dump_stretches([old for old in stretches if old.end <= now])
                row.aim()
            break
    return entry


def rezone(row: Row, now: int) -> Entry | None:
    """Move a cron line's next occurrence to where our zone data puts it, unless newer data placed it."""
    if row.next_at is None or row.zone_data is None or row.zone_data > data_release():
        return None
    stored, right = row.next_at, row.next_by_our_zone_data()
    if right == stored or (row.occurrence_at is not None and right <= row.occurrence_at):
        row.set_next(stored)
        return None
    entry = Entry("rezone", {"replaces": row.scheduled_at})
    row.set_next(right)
    row.aim()
    return entry


# The parts that rules share


def _until_differs(row: Row, terms: Terms) -> bool:
    return row.rule != terms.rule and row.timing.until != load_timing(terms.rule).until


def _pending(row: Row) -> list[int]:
    """What it owes, and the first of its rule's times that it does not."""
    owed, time = [occurrence.at for occurrence in row.owing], row.next_at
    while time is not None and time in owed:
        time = row.timing.following(time, time)
    return owed if time is None else [*owed, time]


def _first_dropped(row: Row, pending: list[int]) -> int | None:
    return min(set(pending).difference(_pending(row)), default=None)


def _accrue(row: Row, through: int, now: int, extra: int | None = None) -> dict[str, Any]:
    """Keep what has fallen due, with any `extra` occurrence. Returns what the log should say of it."""
    pending = _pending(row)
    accrued = [] if row.paused_by_user else row.accrue(through, now)
    if extra is not None:
        row.owe([Occurrence(extra, extra)])
    return {"skipped_from": _first_dropped(row, pending), "owed": _for_verify(row, accrued)}


def _for_verify(row: Row, accrued: list[int]) -> list[int] | None:
    """The spec has no cron engine, and zone data changes, so the log says which times the line gave."""
    return accrued[::-1] if accrued and row.timing.cron is not None else None


def _drop_its_time(row: Row) -> None:
    """A one-shot's own time is the last that it owes. Any others are left from when it recurred."""
    row.owing = row.owing[:-1]
    if not row.owes(row.occurrence_at):
        row.start_afresh()
        row.tried_at = None


def _set_times(row: Row, first: int, now: int, *, recurs: bool) -> None:
    row.stretches = None
    row.set_next(first if recurs else None)
    row.previous_at = row.high_water = now if recurs else None
    if not recurs:
        while row.owes(first) or first == row.occurrence_at:
            first += 1  # an occurrence is named by its time, and this is a new one
        row.owing = sorted([*row.owing, Occurrence(first, first)])


def _fit_to_its_end(row: Row, now: int) -> None:
    """A rule that had ended goes on along its grid. Nothing after its new end may come, or come back."""
    assert row.previous_at is not None
    start, until = row.timing.start, row.timing.until
    row.stretches = dump_stretches(
        [old for old in load_stretches(row.stretches) if until is None or old.first <= until]
    )
    if row.next_at is None:
        anchor = row.previous_at if start is None else start
        row.set_next(row.timing.following(anchor, max(now, row.previous_at, anchor - 1)))
    elif until is not None and row.next_at > until:
        row.set_next(None)


def _run(row: Row) -> Run:
    return Run() if row.claimed_by is None else Run(row.claimed_by, max(row.attempt, 1), row.claimed_at)


def _stopped(row: Row, details: dict[str, Any]) -> Entry | None:
    """Whatever ends a run that a user has stopped, short of completing it, gives up its occurrence."""
    if not row.stopping:
        return None
    entry = Entry("stopped", details, _run(row), None if row.abandoned else "stopped")
    row.end_lease()
    row.last_error = "stopped: a user asked the run to end"
    row.settle("failed")
    return entry


def _fail(row: Row, failure: Failed, entry: Entry, now: int) -> Entry:
    row.last_error = failure.error
    row.streak += 1
    allowed = row.options.max_attempts
    if failure.final or (allowed is not None and row.failures + 1 >= allowed and row.owes(row.occurrence_at)):
        row.end_lease()
        row.gave_up_at = now
        row.settle("failed")
        return entry._replace(kind="failed", outcome="failed")
    wait = delays.after_failure(row, raised=failure.raised) if failure.after is None else failure.after
    row.failures += 1
    if entry.kind == "retry":
        row.pinned = int(failure.after is not None)
    if row.streak == FAILING:
        entry = entry._replace(details={**(entry.details or {}), "alarm": "failing"})
    return _try_again(row, wait, entry, now)


def _snooze(row: Row, after: int, now: int) -> Entry:
    entry = Entry("snooze", {"after": after}, _run(row), "snoozed")
    row.attempt, row.pinned = max(0, row.attempt - 1), 1
    return _try_again(row, after, entry, now)


def _interrupt(row: Row, output: str | None = None) -> Entry:
    details = {"reason": "interrupted", "output": output} | _count_interruption(row)
    entry = Entry("release", details, _run(row), None if row.abandoned else "interrupted")
    row.attempt = max(0, row.attempt - 1)
    return _try_again(row, None, entry, 0)


def _count_interruption(row: Row) -> dict[str, Any]:
    """Returns what the log should say of it. A run that was abandoned has been counted already."""
    if row.abandoned:
        return {}
    row.interruptions += 1
    return {"alarm": "stuck" if row.interruptions == STUCK else None}


def _hand_back(row: Row) -> Entry:
    entry = Entry("release", {"reason": "unstarted"}, Run(row.claimed_by))
    row.end_lease()
    row.attempt = max(0, row.attempt - 1)
    row.aim()
    return entry


def _try_again(row: Row, wait: int | None, entry: Entry, now: int) -> Entry:
    row.end_lease()
    row.tried_at = row.occurrence_at
    if wait is not None:
        row.timed_at, row.delayed_until = now, now + wait
    row.aim()
    return entry._replace(details={**(entry.details or {}), "retry_at": row.delayed_until})
