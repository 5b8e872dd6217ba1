"""Which schedules belong to a named set, and making a set match a list."""

import json
from collections.abc import Collection, Mapping
from typing import NamedTuple

from .._model.checks import compact
from .._model.definition import Defined, Definition
from .._model.errors import InputError, shown
from .._model.sets import Change, about, definition_of, differences, has_ended, timing_of
from .._model.timing import load_timing
from . import edit
from .schema import UNFINISHED, array
from .store import Store
from .transaction import Transaction


class Owner(NamedTuple):
    """A set that is applied and one that workers declare are different sets, even under one name."""

    name: str
    declared: bool


class Member(NamedTuple):
    id: int
    keys: list[str]  # every key that the set has had for it
    rule: str  # as the set last gave it
    definition: Definition | None  # None once it has finished, or been pruned
    undeclared: bool


_MEMBERS = f"""
    SELECT $ARRAY(schedule_id, known_as, given_rule, undeclared_at, CAST({array(Definition._fields)} AS TEXT) || '')
        AS line
    FROM schedule_sets LEFT JOIN schedules ON id = schedule_id AND {UNFINISHED}
    WHERE name = $name AND declared = $declared"""
_ENROL = """
    INSERT INTO schedule_sets (schedule_id, name, declared, known_as, given_rule)
    VALUES ($id, $name, $declared, $keys, $rule)
    ON CONFLICT (schedule_id) DO UPDATE SET known_as = excluded.known_as, given_rule = excluded.given_rule"""


def members(tx: Transaction, owner: Owner) -> list[Member]:
    found = []
    for id, keys, rule, undeclared_at, values in tx.unordered(_MEMBERS, name=owner.name, declared=int(owner.declared)):
        definition = Definition(*json.loads(values))
        unfinished = definition if definition.queue is not None else None
        found.append(Member(id, json.loads(keys), rule, unfinished, undeclared_at is not None))
    return sorted(found, key=lambda member: member.id)


def put(tx: Transaction, owner: Owner, item: Defined, id: int | None, keys: Collection[str]) -> int:
    """Give a member this definition or, with no `id`, add one. Returns its number."""
    new = definition_of(item)
    assert new.key is not None
    try:
        if (holder := tx.lock(new.key)) is not None and holder.id != id:
            raise InputError("invalid_rule", _taken(tx, holder.id))
        if id is None:
            (id,) = edit.create(tx, [item], keys_are_free=True)
        elif (row := tx.lock(id)) is not None:
            edit.redeclare(tx, row, new)
    except InputError as error:
        raise about(new.key, error) from None
    known_as = compact(sorted({new.key, *keys}))
    tx.execute(_ENROL, id=id, name=owner.name, declared=int(owner.declared), keys=known_as, rule=new.rule)
    return id


def forget(tx: Transaction, ids: Collection[int]) -> None:
    if ids:
        tx.execute("DELETE FROM schedule_sets WHERE schedule_id ${AMONG ids}", ids=compact(list(ids)))


def _taken(tx: Transaction, id: int) -> str:
    for name, declared in tx.arrays("SELECT $ARRAY(name, declared) FROM schedule_sets WHERE schedule_id = $id", id=id):
        source = "the code of the workers named" if declared else "the set"
        return f"it belongs to sch-{id}, from {source} {shown(name)}: choose another key, or remove it there first"
    return f"it belongs to sch-{id}, which this set did not make: choose another key, or delete that schedule first"


class _DryRun(Exception):
    """Rolls back a transaction, so that a dry run meets every check that a real one does."""

    def __init__(self, changes: list[Change]) -> None:
        self.changes = [change._replace(id=None) if change.action == "add" else change for change in changes]


def apply(store: Store, name: str, items: Mapping[str, Defined], *, dry_run: bool) -> list[Change]:
    def work(tx: Transaction) -> list[Change]:
        changes = _replace(tx, Owner(name, declared=False), items)
        if dry_run:
            raise _DryRun(changes)
        return changes

    try:
        return store.edit(None, work)
    except _DryRun as undone:
        return undone.changes


def _replace(tx: Transaction, owner: Owner, items: Mapping[str, Defined]) -> list[Change]:
    tx.session.lock_all()
    old = {key: member for member in members(tx, owner) for key in member.keys}
    dropped = {key: member.id for key, member in old.items() if key not in items}
    removed = [Change("remove", key, f"sch-{id}") for key, id in dropped.items() if edit.delete(tx, id)]
    forget(tx, dropped.values())
    changes = []
    for key, item in items.items():
        member, new = old.get(key), definition_of(item)
        if member is not None and member.definition is not None:
            fields = differences(member.definition, new)
            if not fields and member.rule == new.rule:
                continue
            if tx.lock(member.id) is not None:  # or it has finished just now
                put(tx, owner, item, member.id, ())
                changes += [Change("change", key, f"sch-{member.id}", fields)] if fields else []
                continue
        if member is None or not _has_had_its_turn(member, item, tx.now):
            forget(tx, [] if member is None else [member.id])
            changes.append(Change("add", key, f"sch-{put(tx, owner, item, None, ())}"))
    return changes + removed


def _has_had_its_turn(finished: Member, item: Defined, now: int) -> bool:
    """Only a new time brings a finished one-shot back. A recurring schedule returns while its rule goes on."""
    timing = timing_of(item)
    return has_ended(timing, now) if timing.recurs else timing.grid == load_timing(finished.rule).grid
