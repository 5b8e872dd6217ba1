"""What users do to schedules: create, update, delete, pause, resume, run now, stop and rerun."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from zlib import crc32

from .._model.checks import compact
from .._model.definition import Defined, Definition, Requeue, revise
from .._model.errors import InputError, ScheduleError, shown
from .._model.limits import load_limits, revise_limits
from .._model.times import to_text
from .._model.timing import SELECTORS, Timing, load_timing
from .._model.zones import data_release
from . import rules
from .delays import scatter
from .row import UNREADABLE, Row
from .schema import AT_PLACES, array
from .transaction import Reference, Transaction, named

Rule = Callable[[Row, int], rules.Entry | None]

_RECURRING = ("next_at", "previous_at", "high_water", "utc_offset", "zone_data")
_NEW = (*Definition._fields, "size", "added_at", "scheduled_at", "spread_by", *_RECURRING)
_ONCE = (0, *[None] * len(_RECURRING))
_KEY, _QUEUE, _LIMITS = map(Definition._fields.index, ("key", "queue", "limits"))
_LOG_CREATES = f"""
    INSERT INTO schedule_events (schedule, place, kind, at, token, scheduled_at, next_at, details)
    SELECT id, $PLACE, 'create', $now, 0, scheduled_at, next_at,
        '{{"rule":' || rule || coalesce(',"limits":' || limits, '') || $more || '}}'
    FROM {AT_PLACES} ORDER BY id"""


def create(
    tx: Transaction, items: Sequence[Defined], requeue: Requeue = "if_changed", *, keys_are_free: bool = False
) -> list[int]:
    """Add each schedule or, where its key is in use, bring that one up to date. Returns their numbers.

    With `keys_are_free`, a key that another transaction has just taken is a conflict, and the work starts again.
    """
    numbers: list[int] = []
    new: list[tuple[Any, ...]] = []  # rows that can go in with one statement
    keys: set[str] = set()  # theirs

    def insert() -> None:
        numbers.extend(_insert(tx, _NEW, new) if new else ())
        new.clear()
        keys.clear()

    now = tx.now
    for count, (values, size, timing) in enumerate(items):
        if (key := values[_KEY]) is not None and not keys_are_free:
            if key in keys:
                insert()
            if (row := tx.lock(key)) is not None:
                insert()
                redeclare(tx, row, Definition(*values), requeue)
                numbers.append(row.id)
                continue
            keys.add(key)
        first = timing.first(now)
        if timing.recurs:
            spread_by, utc_offset = _spread(values[_LIMITS], key, now + count), timing.utc_offset(first)
            zone = (utc_offset, None if utc_offset is None else data_release())
            new.append((*values, size, now, first + spread_by, spread_by, first, now, now, *zone))
        else:
            new.append((*values, size, now, first, *_ONCE))
        tx.expect(first, values[_QUEUE])
    insert()
    return numbers


def redeclare(tx: Transaction, row: Row, new: Definition, requeue: Requeue = "if_changed") -> None:
    """Bring a schedule up to date with a definition that is given whole."""
    old = _definition(tx, row)
    changed, running = not new.same_as(old), row.claimed_by is not None
    first = _first_if_moved(tx, old, new)
    # The run in flight has the old content, or may already have read what the caller has just changed.
    outdated = running and (changed or (requeue == "if_running" and row.owes(row.occurrence_at)))
    if first is None and not row.recurs and (outdated or requeue == "always"):
        timing = load_timing(new.rule)
        first = timing.first(tx.now) if timing.at is None else max(timing.at, tx.now)
    if changed or first is not None:
        _redefine(tx, row, old, new, first)


def update(tx: Transaction, reference: Reference, changes: Mapping[str, Any], min_interval: int) -> int:
    row = require(tx, reference)
    old = _definition(tx, row)
    new = revise(old, changes, min_interval)
    if new.key is not None and new.key != old.key and (other := tx.lock(new.key)) is not None:
        raise InputError("invalid_rule", f"key {shown(new.key)} belongs to sch-{other.id}: choose another")
    given = {name for name in SELECTORS if changes.get(name) is not None}
    if given and not (given == {"at"} and _same_grid(old, new)):
        _redefine(tx, row, old, new, load_timing(new.rule).first(tx.now))
    elif not new.same_as(old):
        _redefine(tx, row, old, new, _first_if_moved(tx, old, new))
    return row.id


def delete(tx: Transaction, reference: Reference) -> bool:
    if (row := tx.lock(reference)) is not None:
        change(tx, row, rules.delete)
    return row is not None


def control(tx: Transaction, reference: Reference, rule: Rule) -> int:
    row = require(tx, reference)
    change(tx, row, rule)
    return row.id


def pause(tx: Transaction, reference: Reference, by: str | None) -> int:
    row = _require_for(tx, reference, by)
    if by is None and (first := _paused_by(tx, row)):
        tx.save(row, rules.Entry("pause", {"also_by": first}))  # the pause is no longer theirs alone
    change(tx, row, partial(rules.pause, by=by))
    return row.id


def resume(tx: Transaction, reference: Reference, by: str | None) -> int:
    row = _require_for(tx, reference, by)
    change(tx, row, rules.resume)
    return row.id


def stop(tx: Transaction, reference: Reference) -> bool:
    row = _require_any(tx, reference)
    change(tx, row, rules.stop)
    return row.is_running(tx.now)


def rerun(tx: Transaction, reference: Reference, occurrence: int | None) -> int:
    row = _require_any(tx, reference)
    old = _definition(tx, row)
    try:
        occurrence = _past_occurrence(tx, row, occurrence)
        limits = revise_limits(row.options, {}, recurs=False)
    except InputError:
        raise
    except UNREADABLE as error:
        raise ScheduleError("store_error", f"sch-{row.id} is damaged ({error}): create a new schedule") from None
    new = old._replace(key=None, limits=limits, rule=Timing(after=0).dumps())
    owed = None if occurrence == tx.now else compact([[occurrence, tx.now]])
    columns = (*Definition._fields, "size", "added_at", "scheduled_at", "owed")
    link = f',"rerun_of":"sch-{row.id}","occurrence_at":{occurrence}'
    (number,) = _insert(tx, columns, [(*new, new.size, tx.now, tx.now, owed)], link)
    tx.save(row, rules.note_rerun(row, occurrence, number))
    tx.expect(tx.now, new.queue)
    return number


def require(tx: Transaction, reference: Reference) -> Row:
    row = tx.lock(reference)
    if row is None:
        raise _not_found("unfinished schedule", reference)
    return row


def change(tx: Transaction, row: Row, rule: Rule) -> None:
    _align(tx, row)
    leased = row.claimed_by is not None
    try:
        entry = rule(row, tx.now)
    except UNREADABLE as error:
        raise ScheduleError("store_error", f"sch-{row.id} is damaged ({error}): update it first") from None
    tx.save(row, entry)
    if leased and entry is not None:
        tx.edited_claims[row.id] = row.token


def _require_for(tx: Transaction, reference: Reference, by: str | None) -> Row:
    row = require(tx, reference)
    if by is not None and row.paused_by_user and _paused_by(tx, row) != by:
        raise InputError("invalid_rule", f"sch-{row.id} is paused, and is not known to be paused only by {shown(by)}")
    return row


def _paused_by(tx: Transaction, row: Row) -> str | None:
    """The name under which it is paused, if it is and the log still has that."""
    sql = """SELECT coalesce(details, '{}') FROM schedule_events ${USING schedule_events_schedule}
        WHERE place = $place AND kind = 'pause' ORDER BY seq DESC LIMIT 1"""
    found = tx.arrays(sql, place=row.place) if row.paused_by_user else []
    return found[0].get("by") if found else None


def _align(tx: Transaction, row: Row) -> None:
    """What a schedule owes must be judged by today's zone data."""
    with suppress(*UNREADABLE):
        tx.save(row, rules.rezone(row, tx.now))


def _insert(tx: Transaction, columns: Sequence[str], rows: list[tuple[Any, ...]], more: str = "") -> Sequence[int]:
    """`more` is added to the details of each one's first entry."""
    tx.flush()
    added = tx.session.add_schedules(columns, rows)
    tx.append(_LOG_CREATES, places=compact(added.places), more=more)
    return added.ids


def _spread(limits: str | None, key: str | None, seed: int) -> int:
    spread = load_limits(limits).spread
    return scatter(seed if key is None else crc32(key.encode()), spread) if spread else 0


def _require_any(tx: Transaction, reference: Reference) -> Row:
    for row in tx.rows(f"{named(reference, finished_too=True)} $LOCK", reference=reference):
        return row
    raise _not_found("schedule", reference)


def _not_found(what: str, reference: Reference) -> InputError:
    name = f"the key {shown(reference)}" if isinstance(reference, str) else f"the id sch-{reference}"
    return InputError("schedule_not_found", f"no {what} has {name if reference else 'that id'}")


def _definition(tx: Transaction, row: Row) -> Definition:
    return Definition(*tx.arrays(f"SELECT {array(Definition._fields)} FROM {named(row.id)}", reference=row.id)[0])


def _same_grid(old: Definition, new: Definition) -> bool:
    with suppress(*UNREADABLE):
        return old.rule == new.rule or load_timing(old.rule).grid == load_timing(new.rule).grid
    return False


def _first_if_moved(tx: Transaction, old: Definition, new: Definition) -> int | None:
    """Where its times go on from, if the new rule does not fit those that it has."""
    return None if _same_grid(old, new) else load_timing(new.rule).first(tx.now)


def _redefine(tx: Transaction, row: Row, old: Definition, new: Definition, first: int | None) -> None:
    try:
        timing, spread = load_timing(new.rule), load_limits(new.limits).spread
    except UNREADABLE:
        raise ScheduleError("store_error", f"sch-{row.id} is damaged: give it a new rule and limits") from None
    spread_by = _spread(new.limits, new.key, row.id)
    with suppress(*UNREADABLE):
        spread_by = row.spread_by if row.options.spread == spread else spread_by
    details = {
        "changed": [name for name, before, after in zip(Definition._fields, old, new, strict=True) if before != after],
        "rule": json.loads(new.rule),
        "limits": json.loads(new.limits or "null"),
        "spread_by": spread_by or None,
    }

    def revised(row: Row, now: int) -> rules.Entry:
        entry = rules.update(row, rules.Terms(new.rule, new.limits, new.queue, spread_by), first, now)
        return entry._replace(details={**details, **(entry.details or {})})

    try:
        change(tx, row, revised)
    except rules.NothingLeft:
        timing.first(tx.now)  # which says why
        raise InputError("invalid_rule", "no occurrence is left before until") from None
    tx.flush()
    tx.session.update_schedules((*Definition._fields, "size"), [(*new, new.size, row.place)])


def _past_occurrence(tx: Transaction, row: Row, given: int | None) -> int:
    if not row.recurs:
        own = row.scheduled_at if row.occurrence_at is None else row.occurrence_at
        if not row.finished:
            raise InputError("invalid_rule", f"sch-{row.id} has not finished: to run it now, use run_now")
        if given not in (None, own):
            raise InputError("invalid_rule", f"sch-{row.id} is a one-shot, whose only occurrence is {to_text(own)}")
        return own
    if given is None:
        last = "" if row.occurrence_at is None else f", such as its last, {to_text(row.occurrence_at)}"
        raise InputError("invalid_rule", f"sch-{row.id} recurs: give the occurrence_at to repeat{last}")
    if given > tx.now or row.owes(given) or (not row.finished and row.next_at is not None and row.next_at <= given):
        raise InputError("invalid_rule", f"sch-{row.id} has not got past {to_text(given)} yet")
    sql = "SELECT 1 FROM schedule_events WHERE place = $place AND occurrence_at = $given LIMIT 1"
    known = row.next_at or row.timing.start or row.previous_at or given
    if row.timing.following(known, given - 1) != given and not tx.column(sql, place=row.place, given=given):
        raise InputError("invalid_rule", f"{to_text(given)} is not an occurrence of sch-{row.id}: see its runs()")
    return given
