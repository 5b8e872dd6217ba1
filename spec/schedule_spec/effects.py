"""What users may count on: each call is accepted where it should be, and does what it says and no more."""

from .actions import Clock, Control, Crash, Create, Define, Rerun, Revise, SetQueue, Update
from .invariant import sound
from .state import FINISHED, Every, Schedule, Status, Terms
from .transition import Transition, always, following


@always
def a_new_schedule_is_sound_and_has_no_past(t: Transition) -> bool:
    new = [change.after for change in t.changes if change.before is None]
    return all(sound(s) and s.status == Status.SCHEDULED and s.token == 0 and s.ready_at >= t.after.now for s in new)


@following(Create, Define, Update, Revise, Rerun)
def a_key_names_one_unfinished_schedule(t: Transition, action: object) -> bool:
    keys = [s.terms.key for _, s in t.after.items() if s.terms.key is not None and s.status not in FINISHED]
    return len(keys) == len(set(keys))


def _is_first(time: int, terms: Terms, now: int) -> bool:
    when, rule = terms.when, terms.recurrence
    if not isinstance(rule, Every):
        return time == now + when.after >= now if when.after is not None else time == when.at and time > now
    start = now if when.start is None else when.start
    earliest, anchor = max(now + 1, start), start if when.cron is None else 0
    return (time - anchor) % rule.interval == 0 and earliest <= time < earliest + rule.interval and time <= rule.until


def _has_none(terms: Terms, now: int) -> bool:
    when, rule = terms.when, terms.recurrence
    if not isinstance(rule, Every):
        return not _is_first(now + when.after if when.after is not None else when.at or 0, terms, now)
    start = now if when.start is None else when.start
    earliest = max(now + 1, start)
    return earliest + ((0 if when.cron else start) - earliest) % rule.interval > rule.until


def _coming(s: Schedule) -> int:
    return s.owed[-1].at if s.next_at is None else s.next_at


@following(Define)
def the_first_occurrence_is_the_one_asked_for(t: Transition, define: Define) -> bool:
    """A definition is refused only if it has none."""
    terms, now = define.terms, t.before.now
    if terms.key is not None and t.before.find(terms.key):
        return True
    if t.changes:
        return t.changes[0].after.terms == terms and _is_first(_coming(t.changes[0].after), terms, now)
    return _has_none(terms, now)


@following(Define)
def a_key_that_is_given_again_keeps_its_times_unless_another_run_is_needed(t: Transition, define: Define) -> bool:
    id = None if define.terms.key is None else t.before.find(define.terms.key)
    old, new = t.before.get(id or 0), t.after.get(id or 0)
    if old is None or new is None or old.terms.when != define.terms.when:
        return True
    changed = old.terms != define.terms
    if old.terms.recurrence is not None:
        same_times = (old.terms.recurrence, old.terms.offset) == (define.terms.recurrence, define.terms.offset)
        return not same_times or (new == old._replace(terms=define.terms) and bool(t.changes) == changed)
    seen_by_the_run = old.lease is not None and (changed or (define.requeue == "if_running" and old.begun))
    if not seen_by_the_run and define.requeue != "always":
        return new == old._replace(terms=define.terms) and bool(t.changes) == changed
    asked = t.before.now + (old.terms.when.after or 0)
    another = [each for each in new.owed if each.at != new.occurrence_at and each.due >= asked]
    return new.terms == define.terms and bool(another)


@following(Update)
def an_update_takes_the_new_terms_and_times(t: Transition, update: Update) -> bool:
    old, new, first = t.before.get(update.id), t.after.get(update.id), update.first
    if old is None or new is None or not t.changes:
        key_is_free = update.terms.key is None or t.before.find(update.terms.key) in (None, update.id)
        return old is None or old.status in FINISHED or not key_is_free or first is None or first < t.before.now
    if new.terms != update.terms or (first is not None and first < t.before.now):
        return False
    if first is None:
        return new.next_at is not None or set(old.owed[-1:]) <= set(new.owed) or old.terms.only_latest
    if new.terms.recurrence is not None:
        return new.next_at == first
    # A one-shot moves on by a millisecond for each occurrence that already has that name.
    taken = {old.occurrence_at, *(each.at for each in new.owed)}
    fresh = [each.at for each in new.owed if each.at == each.due >= first and each.at != old.occurrence_at]
    return any(all(name in taken for name in range(first, at)) for at in fresh)


@following(Revise)
def a_revision_moves_the_times_only_if_it_asks_to(t: Transition, revise: Revise) -> bool:
    old, new, now = t.before.get(revise.id), t.after.get(revise.id), t.before.now
    if old is None or new is None or not t.changes:
        return old is None or old.status in FINISHED or revise.restart or old.terms != revise.terms
    if new.terms != revise.terms:
        return False
    if revise.restart or old.terms.when != new.terms.when:
        return new.terms.recurrence is None or (new.next_at is not None and _is_first(new.next_at, new.terms, now))
    when, rule = new.terms.when, new.terms.recurrence
    if rule is None or old.previous_at is None:
        return new.owed == old.owed
    if old.next_at is not None and old.next_at <= rule.until and new.next_at == old.next_at:
        return True
    # It goes on with the first time of the same grid that is yet to come, if its end allows one.
    known = old.next_at if old.next_at is not None else old.previous_at if when.start is None else when.start
    grid, passed = new.terms._replace(when=when._replace(start=known)), max(now, old.previous_at)
    return _has_none(grid, passed) if new.next_at is None else _is_first(new.next_at, grid, passed)


@following(Control)
def a_control_is_refused_only_where_it_does_not_apply(t: Transition, control: Control) -> bool:
    s = t.before.get(control.id)
    if s is None or s.status in FINISHED:
        return not t.changes
    match control.verb:
        case "pause" | "resume":
            applies = (s.status == Status.PAUSED) == (control.verb == "resume")
        case "declare" | "undeclare":
            applies = s.undeclared == (control.verb == "declare")
        case "stop":
            applies = s.lease is not None and s.lease.until > t.before.now and not s.lease.stopping
        case _:
            applies = control.verb != "prune"
    return bool(t.changes) == applies


@following(Control, Clock, Crash, SetQueue)
def nothing_changes_unlogged_but_a_finished_schedule_that_is_pruned(t: Transition, action: object) -> bool:
    expected: tuple[Schedule | None, ...] = t.before.schedules
    if isinstance(action, Control) and action.verb == "prune":
        s = t.before.get(action.id)
        expected = tuple(None if other is s and s and s.status in FINISHED else other for other in expected)
    return bool(t.changes) or t.after.schedules == expected


@following(Rerun)
def a_rerun_repeats_only_what_is_over(t: Transition, rerun: Rerun) -> bool:
    source, now = t.before.get(rerun.id), t.before.now
    if source is None or not t.changes:
        plain = source and source.status in FINISHED and not source.terms.recurrence and rerun.occurrence is None
        return not plain
    copy = t.changes[0].after
    (owed,) = copy.owed
    coming = source.status not in FINISHED and source.next_at is not None and source.next_at <= owed.at
    if source.terms.recurrence is None:
        over = source.status in FINISHED and source.occurrence_at in (None, owed.at)
    else:
        over = owed.at <= now and not coming and all(each.at != owed.at for each in source.owed)
    alone = copy.terms.recurrence is None and copy.terms.key is None and copy.terms.content == source.terms.content
    return over and alone and owed.due == now and rerun.occurrence in (None, owed.at)
