"""What is true of a schedule's counters, delays and memory. Each is small, and other rules decide by it."""

from .actions import Claim, Create, Report, Rerun, Rezone, Tend
from .laws import ENDS_A_RUN
from .state import FINISHED, Schedule, Status, Stretch, When
from .transition import Transition, always, following


def _of_old_schedules(t: Transition) -> list[tuple[int, str, Schedule, Schedule]]:
    return [(id, kind, before, after) for id, kind, before, after in t.changes if before is not None]


def _is_lost(t: Transition, kind: str, before: Schedule) -> bool:
    taken_away = kind in ENDS_A_RUN and not isinstance(t.action, Report)
    return taken_away and before.lease is not None and not before.lease.abandoned


@always
def the_counters_say_what_has_happened(t: Transition) -> bool:
    """A holder's outcome clears the losses. Attempts and failures are those of the occurrence that is begun."""
    word = t.action.verb if isinstance(t.action, Report) else None
    for _, kind, before, after in _of_old_schedules(t):
        lost = _is_lost(t, kind, before)
        losses = 0 if word in ("complete", "retry", "raise", "give_up", "snooze") else before.losses + lost
        if (after.losses, after.dispatched_at) != (losses, t.after.now if kind == "dispatch" else before.dispatched_at):
            return False
        failed = kind == "retry" or (lost and before.losses >= t.before.constants.suspicion)
        uncounted = kind in ("snooze", "release") and not lost
        attempt, failures = (before.attempt, before.failures) if before.occurrence_at == after.occurrence_at else (0, 0)
        counts = (max(0, attempt + (kind == "claim") - uncounted), failures + failed) if after.begun else (0, 0)
        if after.status != Status.CANCELLED and (after.attempt, after.failures) != counts:
            return False
    return True


@always
def a_first_attempt_starts_in_time_or_not_at_all(t: Transition) -> bool:
    """A run that has started can no longer be missed. A claim that is handed back has not."""
    handed_back = isinstance(t.action, Report) and t.action.verb == "hand_back"
    for _, kind, before, after in _of_old_schedules(t):
        ran, allowed = after.occurrence_at, after.terms.max_lateness
        if kind == "claim":
            was_tried = before.tried_at == ran
            late = any(each.at == ran and t.after.now - each.due > (allowed or 0) for each in after.owed)
            can_be_missed = allowed is not None and not was_tried
            if after.tried_at != (ran if was_tried else None) or (can_be_missed and late):
                return False
            if after.lease is not None and after.lease.unconfirmed and not can_be_missed:
                return False
        ended = kind in ENDS_A_RUN and after.begun and not _is_lost(t, kind, before)
        if ended and after.tried_at != (before.tried_at if handed_back else ran):
            return False
    return True


@following(Report)
def a_holder_that_goes_on_changes_only_its_lease(t: Transition, report: Report) -> bool:
    now = t.before.now
    for _, kind, before, after in _of_old_schedules(t):
        assert before.lease is not None
        falls_due = before.next_at is not None and before.lease.since < before.next_at + before.terms.offset <= now
        renewal = "overlap" if falls_due and before.seen(now) != Status.PAUSED else "renew"
        leases = {
            "overrun": ("timeout", before.lease),
            "abandon": ("interrupted", before.lease._replace(abandoned=True)),
            "renew": (renewal, before.lease._replace(since=now, until=now + report.length, unconfirmed=False)),
        }
        if report.verb in leases:
            return (kind, after.lease) == leases[report.verb] and after._replace(lease=before.lease) == before
    return all(change.after.lease is None for change in t.changes)


@always
def a_delay_doubles_and_the_library_chooses_only_within_its_bounds(t: Transition) -> bool:
    """The first lost lease brings none. Under "latest", the next occurrence cuts it short."""
    now, c, action = t.before.now, t.before.constants, t.action
    waits = dict(action.waits) if isinstance(action, Tend | Claim) else {}
    for id, kind, before, after in _of_old_schedules(t):
        lost, steps = _is_lost(t, kind, before), before.terms.backoff
        if not (kind == "retry" or lost) or not after.begun or (after.pinned and not lost):
            continue
        blamed = lost and before.losses >= c.suspicion
        if lost and not blamed:
            least, most = 0, min(c.first_delay << before.losses, c.longest_delay)
        elif steps:
            least = most = (*steps[before.failures :], steps[-1])[0]
        elif blamed or (isinstance(action, Report) and action.verb == "raise"):
            most = min(c.first_delay << before.failures, c.longest_backoff)
            least = (3 * most + 3) // 4
        else:
            least = most = min(c.first_delay << max(0, before.attempt - 1), c.longest_delay)
        chosen = action.wait if isinstance(action, Report) else waits.get(id)
        until = now + (most if chosen is None else sorted([least, chosen, most])[1])
        if after.terms.only_latest and not after.pinned:
            others = [each.due for each in after.owed if each.at != after.occurrence_at]
            others += [] if after.next_at is None else [after.next_at + after.terms.offset]
            until = max(now, min([until, *others]))
        if after.delay != (None if lost and not blamed and before.losses == 0 else (now, until)):
            return False
    return True


@always
def a_schedule_remembers_the_way_back(t: Transition) -> bool:
    """It keeps the newest stretch that it has leapt over and the longest others, until it returns to before them."""
    now, c = t.before.now, t.before.constants
    for _, kind, before, after in _of_old_schedules(t):
        first, old, newest = before.next_at, before.stretches, after.previous_at
        if kind == "rewind" and after.high_water != before.high_water:
            returned_to = [(each.first, each.start, now) for each in old if each.start <= now < each.end]
            past = tuple(each for each in old if each.end <= now)
            if (after.next_at, newest, after.high_water) not in returned_to or after.stretches != past:
                return False
            if after.owed != tuple(each for each in before.owed if each.at < (after.next_at or 0)):
                return False
        elif kind in ("claim", "missed") and first is not None and newest is not None and after.next_at != first:
            leap = (Stretch(before.previous_at or 0, first, newest),) * (newest > first)
            lengths = [[each.end - each.start for each in some] for some in (old, after.stretches[:-1])]
            longest = sorted(lengths[0], reverse=True)[: c.stretches - 1] == sorted(lengths[1], reverse=True)
            kept = after.stretches[-1:] == leap and longest if leap else after.stretches == old
            if not kept or after.high_water != max(now, before.high_water or 0):
                return False
    return True


@following(Tend)
def a_timer_from_the_future_keeps_its_length(t: Transition, tend: Tend) -> bool:
    """No other timer moves, though a return from a false future may end a delay."""
    now = t.before.now
    for _, kind, before, after in _of_old_schedules(t):
        old, new = before.lease or before.delay, after.lease or after.delay
        if kind in ("renew", "rewind") and (before.lease or after.high_water == before.high_water):
            ahead = max(0, old.since - now) if old else 0
            if old is None or new is None or (new.since, new.until) != (old.since - ahead, old.until - ahead):
                return False
            if not ahead and after.high_water == before.high_water:
                return False
    return True


@following(Create, Rerun)
def a_schedule_is_created_as_it_was_given(t: Transition, action: object) -> bool:
    now, made = t.before.now, t.changes[0].after if t.changes else None
    if made is None:
        return not isinstance(action, Create) or action.first < now or bool(t.before.find(action.terms.key or ""))
    if isinstance(action, Create):
        terms, due = action.terms, action.first + (action.terms.offset if action.terms.recurrence else 0)
    else:
        terms = t.changes[1].after.terms._replace(recurrence=None, key=None, catch_up_all=False, offset=0)
        terms, due = terms._replace(when=When(after=0)), now
    return (t.changes[0].kind, made.terms, made.scheduled_at) == ("create", terms, due)


@following(Rezone)
def new_zone_data_moves_the_next_time_but_repeats_none(t: Transition, rezone: Rezone) -> bool:
    old, new = t.before.get(rezone.id), t.after.get(rezone.id)
    if old is None or new is None or old.status in FINISHED or old.next_at in (None, rezone.to):
        return not t.changes
    if old.occurrence_at is not None and rezone.to <= old.occurrence_at:
        return not t.changes
    return (new.next_at, new.owed) == (rezone.to, old.owed)


@always
def what_a_pause_skips_replaces_an_older_try(t: Transition) -> bool:
    """Under "latest", unless that try is still running."""
    resumed = ((before, after) for _, kind, before, after in _of_old_schedules(t) if kind == "resume")
    skipped = (after for before, after in resumed if after.next_at != before.next_at and after.lease is None)
    return not any(after.begun and after.terms.only_latest for after in skipped)
