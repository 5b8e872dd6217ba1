"""What users do to schedules: create, update, delete, pause, resume and run now."""

import json
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

from .._model.definition import Defined, Definition, revise
from .._model.errors import InputError, ScheduleError, shown
from .._model.timing import SELECTORS, Timing, load_timing
from .._runtime.clock import monotonic
from .row import UNREADABLE, Row
from .schema import HELD, array
from .transaction import Transaction, among, where

_NEW = (*Definition._fields, "created_at", "scheduled_at", "next_at", "previous_at", "high_water")
_KEY = Definition._fields.index("key")
_due = itemgetter(_NEW.index("scheduled_at"))
_DEFINITION = array(("id", *Definition._fields))
_TERMS = """'{"rule":' || rule || coalesce(',"limits":' || limits, '') || '}'"""


def create(tx: Transaction, items: Sequence[Defined]) -> list[int]:
    """Add each schedule or, where its key is in use, bring that one up to date. Returns their numbers."""
    began = monotonic()
    numbers: list[int] = []
    run: list[tuple[Any, ...]] = []  # new rows that can go in with one statement
    keys: set[str] = set()  # theirs

    def insert() -> None:
        if run:
            tx.flush()
            added = tx.session.insert("schedules", _NEW, run)
            which, ids = among(added)
            tx.note_all("create", which, _TERMS, **ids)
            tx.expect(min(map(_due, run)))
            numbers.extend(added)
            run.clear()
            keys.clear()

    now = tx.now
    for values, timing in items:
        if (key := values[_KEY]) is not None:
            if key in keys:
                insert()
            if (row := tx.lock(key)) is not None:
                insert()
                _redefine(tx, row, _definition(tx, row), Definition(*values), restart=False)
                numbers.append(row.id)
                continue
            keys.add(key)
        first = timing.first(now)
        run.append(values + ((now, first, first, now, now) if timing.recurs else (now, first, None, None, None)))
    insert()
    if (held := monotonic() - began) > 0.1:
        # Nobody could renew a lease meanwhile, so that time must not count against them.
        live = f"SELECT id {HELD} AND lease_until > :now FOR UPDATE SKIP LOCKED"
        tx.execute(f"UPDATE schedules SET lease_until = lease_until + :ms WHERE id IN ({live})", ms=round(held * 1000))
    return numbers


def update(tx: Transaction, reference: int | str, changes: Mapping[str, Any], min_interval: int) -> int:
    row = _require(tx, reference)
    old = _definition(tx, row)
    new = revise(old, changes, min_interval)
    if new.key is not None and new.key != old.key and (other := tx.lock(new.key)) is not None:
        raise InputError("invalid_rule", f"key {shown(new.key)} belongs to sch-{other.id}: choose another")
    _redefine(tx, row, old, new, restart=any(changes.get(name) is not None for name in SELECTORS))
    return row.id


def delete(tx: Transaction, reference: int | str) -> bool:
    row = tx.lock(reference)
    if row is None:
        return False
    row.status = "cancelled"
    row.free()
    tx.change(row, "delete")
    return True


def pause(tx: Transaction, reference: int | str) -> int:
    row = _require(tx, reference)
    if row.status == "scheduled":
        row.status = "paused"
        tx.change(row, "pause")
    return row.id


def resume(tx: Transaction, reference: int | str) -> int:
    row = _require(tx, reference)
    if row.status == "paused":
        waiting = row.next_at
        try:
            row.resume(tx.now)
        except UNREADABLE as error:
            raise ScheduleError("store_error", f"sch-{row.id} is damaged ({error}): update it first") from None
        tx.change(row, "resume", skipped_from=None if row.next_at == waiting else waiting)
    return row.id


def run_now(tx: Transaction, reference: int | str) -> int:
    row = _require(tx, reference)
    row.run_now(tx.now)
    tx.change(row, "run_now")
    return row.id


def _require(tx: Transaction, reference: int | str) -> Row:
    row = tx.lock(reference)
    if row is None:
        name = f"the key {shown(reference)}" if isinstance(reference, str) else "that id"
        name = f"the id sch-{reference}" if isinstance(reference, int) and reference else name
        raise InputError("schedule_not_found", f"no unfinished schedule has {name}")
    return row


def _definition(tx: Transaction, row: Row) -> Definition:
    (values,) = tx.arrays(f"SELECT {_DEFINITION} {where(row.id)}", reference=row.id)
    return Definition(*values[1:])


def _redefine(tx: Transaction, row: Row, old: Definition, new: Definition, *, restart: bool) -> None:
    """Store a new definition. The times move only if the rule no longer fits them, or if asked to restart."""
    if not restart and new.same_as(old):
        return
    replaces = None
    if restart or (new.rule != old.rule and not _fits(row, load_timing(new.rule))):
        timing, replaces = load_timing(new.rule), row.scheduled_at
        row.retime(timing.first(tx.now), timing.recurs, tx.now)
    tx.session.update(Definition._fields, [(*new, row.id)])
    try:
        terms = {"rule": json.loads(new.rule), "limits": json.loads(new.limits or "null")}
    except ValueError:
        raise ScheduleError("store_error", f"sch-{row.id} is damaged: give it a new rule and limits") from None
    changed = [field for field, before, after in zip(Definition._fields, old, new, strict=True) if before != after]
    tx.change(row, "update", changed=changed, replaces=replaces, **terms)


def _fits(row: Row, new: Timing) -> bool:
    try:
        if new.grid != load_timing(row.rule).grid:
            return False
    except UNREADABLE:
        return False
    return not new.recurs or (row.next_at is not None and (new.until is None or row.next_at <= new.until))
