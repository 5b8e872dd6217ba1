"""Keeping the store in step with what live workers declare. `agreement` decides, and this reads and writes."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .._model import checks
from .._model.agreement import Declaration, Step, Stored, decide, limit_changes
from .._model.checks import compact
from .._model.definition import Defined
from .._model.errors import InputError, shown
from .._model.sets import about, define_set, definition_of, digest, has_ended, timing_of
from .._runtime.logs import logger
from . import edit, roster, rules, sets
from .chores import Chore
from .queues import set_queue
from .schema import READY_AT, WAITING
from .store import Store
from .transaction import Transaction

INTERVAL = 5000  # between two comparisons of the store with the roster
_FRONT = 5000  # schedules of a queue, among which unknown work is looked for


class Code(NamedTuple):
    """A worker's own declaration, with the definitions behind it."""

    declaration: Declaration
    items: Mapping[str, Defined]

    @property
    def owner(self) -> sets.Owner:
        return sets.Owner(self.declaration.name, declared=True)

    @property
    def published(self) -> str:
        return compact(self.declaration._asdict())


def check(
    min_interval: int,
    name: object,
    schedules: Iterable[Mapping[str, Any]],
    *,
    aliases: object,
    limits: object,
    prompts: object,
    unknown: object,
) -> Code:
    items = define_set(min_interval, schedules)
    for key, item in items.items():
        if not timing_of(item).recurs:
            raise about(key, InputError("invalid_rule", "a worker can declare only every or cron: use create or apply"))
    declaration = Declaration(
        name=checks.name(name, "name"),
        digests={key: digest(definition_of(item)) for key, item in items.items()},
        aliases={
            key: [checks.name(alias, "an alias") for alias in checks.several(given, "aliases")]
            for key, given in _by_name(aliases, "aliases", "key")
        },
        limits={queue: checks.whole_number(given, "limit") for queue, given in _by_name(limits, "limits", "queue")},
        prompts={
            queue: [checks.text(prompt, "prompt") for prompt in checks.several(given, "prompts")]
            for queue, given in _by_name(prompts, "prompts", "queue")
        },
        unknown=[checks.text(prompt, "prompt") for prompt in checks.several(unknown, "unknown")],
    )
    for key in declaration.aliases.keys() - items.keys():
        raise InputError("invalid_rule", f"aliases has the key {shown(key)}, which none of the schedules has")
    return Code(declaration, items)


def _by_name(given: object, what: str, kind: str) -> list[tuple[str, object]]:
    if not isinstance(given, Mapping | None):
        raise InputError("invalid_rule", f"{what} must be a dict, by {kind}, not {shown(given)}")
    return [(checks.name(name, kind), value) for name, value in (given or {}).items()]


class _Refused(Exception):
    def __init__(self, key: str, error: InputError) -> None:
        self.key, self.error = key, error


class Declarer:
    """One worker's part. While there is nothing to do it only reads, and takes no lock."""

    def __init__(self, store: Store, worker: str, lease: int, code: Code, queues: Callable[[], Sequence[str]]) -> None:
        self._store, self._worker, self._lease, self._code, self._queues = store, worker, lease, code, queues
        self._chore = Chore("declarer", self.reconcile, INTERVAL)
        self._last: int | None = None
        self._held_back = False
        self._complaints: set[str] = set()

    def enforce(self, now: int, *, wait: bool) -> None:
        """Without `wait` it works on a thread of its own, since a row may be locked."""
        if not self._chore.is_due(now):
            return
        # After an outage or a step of the clock, the others look dead until they have spoken again.
        was_cut_off = self._last is not None and abs(now - self._last) > INTERVAL + self._lease / 3
        self._last, self._held_back = now, was_cut_off and not (wait or self._held_back)
        if not self._held_back:
            self._chore.start(wait=wait)

    def reconcile(self) -> None:
        queues = self._queues()
        if self._store.read(self._limit_changes, queues):
            self._store.edit(None, self._set_limits, queues)
        refused: set[str] = set()
        while self._store.snapshot(self._steps, refused):
            try:
                self._store.edit(None, self._take_steps, refused)
                return
            except _Refused as refusal:  # the others must not wait for this one
                refused.add(refusal.key)
                if (complaint := str(refusal.error)) not in self._complaints:
                    self._complaints.add(complaint)
                    logger.error("a declared schedule cannot be stored, and will not run as declared: %s", complaint)

    def _live(self, tx: Transaction) -> list[Declaration]:
        """Empty unless the roster has this very code: a worker that the others cannot see has no say."""
        published = {worker: declaration for worker, _, declaration in _roster(tx) if declaration is not None}
        return list(published.values()) if published.get(self._worker) == self._code.declaration else []

    def _limit_changes(self, tx: Transaction, queues: Sequence[str]) -> dict[str, int | None]:
        sql = "SELECT $ARRAY(name, declared_max_leases) AS line FROM schedule_queues WHERE declared_max_leases > 0"
        stored, live = dict(tx.unordered(sql)), self._live(tx)
        return limit_changes(sorted({*queues, *self._code.declaration.limits}), live, stored) if live else {}

    def _set_limits(self, tx: Transaction, queues: Sequence[str]) -> None:
        tx.session.lock_all()
        for queue, limit in self._limit_changes(tx, queues).items():
            set_queue(tx, queue, {"declared_max_leases": limit})

    def _steps(self, tx: Transaction, refused: Collection[str]) -> list[Step]:
        stored = [
            Stored(member.id, member.definition.key, member.keys, digest(member.definition), member.undeclared)
            for member in sets.members(tx, self._code.owner)
            if member.definition is not None
        ]
        ended = {key for key, item in self._code.items.items() if has_ended(timing_of(item), tx.now)}
        steps = decide(self._code.declaration, live, stored, ended) if (live := self._live(tx)) else []
        return [step for step in steps if step.key not in refused or step.action == "declare"]

    def _take_steps(self, tx: Transaction, refused: Collection[str]) -> None:
        tx.session.lock_all()
        code, members = self._code, sets.members(tx, self._code.owner)
        sets.forget(tx, [member.id for member in members if member.definition is None])
        known_as: dict[int | None, list[str]] = {member.id: member.keys for member in members}
        for action, key, id in self._steps(tx, refused):
            if key is not None and action in ("add", "change"):
                keys = [*known_as.get(id, ()), *code.declaration.aliases.get(key, ())]
                try:
                    sets.put(tx, code.owner, code.items[key], id, keys)
                except InputError as error:
                    raise _Refused(key, error) from None
            elif id is not None and (row := tx.lock(id)) is not None:
                edit.change(tx, row, rules.declare if action == "declare" else rules.undeclare)


def _roster(tx: Transaction) -> Iterator[tuple[str, list[str], Declaration | None]]:
    """Each live worker's name, queues and declaration."""
    sql = f"SELECT $ARRAY(name, queues, declaration) AS line FROM schedule_workers WHERE {roster.ALIVE}"
    for name, queues, published in tx.unordered(sql):
        fields = published and json.loads(published)  # a later release may add some
        yield name, json.loads(queues), fields and Declaration(*(fields[field] for field in Declaration._fields))


class Unknown(NamedTuple):
    queue: str
    prompt: str
    schedules: int
    id: str  # of the oldest


def unknown_work(tx: Transaction, dead: Collection[str]) -> list[Unknown]:
    """What waits in a queue that has live workers, none of which knows its prompt. Of a long queue, only the front."""
    known: dict[str, set[str]] = {}
    only: dict[str, set[str]] = {}  # where some workers have no list of what they know: what none of those can run
    for worker, queues, declaration in _roster(tx):
        for queue in () if worker in dead else queues:
            listed = known.setdefault(queue, set())
            if declaration is not None and queue in declaration.prompts:
                listed.update(declaration.prompts[queue])
            else:
                unknown = set(declaration.unknown if declaration else ())
                only[queue] = only.get(queue, unknown) & unknown
    sql = f"""SELECT $ARRAY(queue, substr(CAST(prompt AS TEXT), 1, 255), count(*), 'sch-' || min(id)) AS line
        FROM (SELECT id, queue, prompt FROM {WAITING} AND queue = $queue ORDER BY {READY_AT} LIMIT {_FRONT}) AS front
        WHERE prompt NOT IN (SELECT value FROM ${{EACH prompts}} AS known)
        GROUP BY queue, substr(CAST(prompt AS TEXT), 1, 255)"""
    found = (
        Unknown(*values)
        for queue, prompts in known.items()
        if queue not in only or only[queue]
        for values in tx.unordered(sql, queue=queue, prompts=compact(list(prompts)))
    )
    return sorted(each for each in found if each.queue not in only or each.prompt in only[each.queue])
