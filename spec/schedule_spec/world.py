"""Many schedules, many workers and one unreliable clock: `step(world, action)` gives the next world."""

from typing import NamedTuple

from . import defining, rules
from .actions import (
    Action,
    Claim,
    Clock,
    Control,
    Crash,
    Create,
    Define,
    Report,
    Rerun,
    Revise,
    Rezone,
    SetQueue,
    Tend,
    Update,
)
from .rules import Step
from .state import FINISHED, Constants, Schedule


class World(NamedTuple):
    now: int = 0
    schedules: tuple[Schedule | None, ...] = ()  # a schedule's id is its place, from 1; None once pruned
    dead: frozenset[str] = frozenset()  # workers that are provably gone
    constants: Constants = Constants()
    queues: frozenset[SetQueue] = frozenset()  # those that have a limit or a pause

    def get(self, id: int) -> Schedule | None:
        return self.schedules[id - 1] if 1 <= id <= len(self.schedules) else None

    def items(self) -> list[tuple[int, Schedule]]:
        return [(id, s) for id, s in enumerate(self.schedules, 1) if s is not None]

    def find(self, key: str) -> int | None:
        """The unfinished schedule that has this key."""
        return next((id for id, s in self.items() if s.terms.key == key and s.status not in FINISHED), None)

    def queue(self, name: str) -> SetQueue:
        return next((queue for queue in self.queues if queue.name == name), SetQueue(name))

    def leases_in(self, name: str) -> int:
        """Expired ones count until they are released, since a renewal or a rewind could revive them."""
        return sum(s.lease is not None and s.lease.queue == name for _, s in self.items())

    def held_by(self, worker: str) -> list[Schedule]:
        return [s for _, s in self.items() if s.lease and s.lease.worker == worker]

    def line(self, queues: tuple[str, ...]) -> list[int]:
        """What is waiting in these queues, in the order in which it became claimable."""
        waiting = [
            (s.ready_at, id) for id, s in self.items() if s.terms.queue in queues and rules.claimable(s, self.now)
        ]
        return [id for _, id in sorted(waiting)]


class Change(NamedTuple):
    id: int
    kind: str
    before: Schedule | None
    after: Schedule


class Result(NamedTuple):
    """The next world, and what led to it. An action that is refused makes no changes."""

    world: World
    changes: tuple[Change, ...] = ()

    def then(self, id: int, step: Step | None) -> "Result":
        if step is None:
            return self
        change = Change(id, step.kind, self.world.get(id), step.schedule)
        return Result(_with(self.world, id, step.schedule), (*self.changes, change))


def step(world: World, action: Action) -> Result:
    result, now, c = Result(world), world.now, world.constants
    new_id = len(world.schedules) + 1
    match action:
        case Report():
            s = world.get(action.id)
            current = s is not None and rules.holds(s, action.worker, action.token)
            return result.then(action.id, report(s, action, now, c)) if s and current else result
        case Clock(reading):
            return Result(world._replace(now=reading))
        case Crash(worker):
            return Result(world._replace(dead=world.dead | {worker}))
        case SetQueue(name):
            return Result(world._replace(queues=(world.queues - {world.queue(name)} | {action}) - {SetQueue(name)}))
        case Claim():
            return _claim(_take_over(result, action), action)
        case Tend():
            return _tend(result, action)
        case Create(terms, first):
            if terms.key is not None and world.find(terms.key):
                return result
            return result.then(new_id, rules.create(terms, first, now))
        case Define(terms, requeue):
            if terms.key is not None and (id := world.find(terms.key)) and (s := world.get(id)):
                return result.then(id, defining.redefine(s, terms, requeue, now, c))
            return result.then(new_id, defining.define(terms, now))
    found = world.get(action.id)
    if found is None:
        return result
    if isinstance(action, Rerun):
        made = rules.rerun(found, action.occurrence, now)
        return result.then(new_id, made).then(action.id, made and Step("rerun", found))
    if isinstance(action, Control) and action.verb == "prune":
        return Result(_with(world, action.id, None)) if found.status in FINISHED else result
    return result.then(action.id, _edit(world, found, action))


def report(s: Schedule, word: Report, now: int, c: Constants) -> Step:
    match word.verb:
        case "renew":
            return rules.renew(s, word.length, now)
        case "overrun":
            return rules.overrun(s)
        case "complete":
            return rules.complete(s, now)
        case "retry" | "raise":
            return rules.retry(s, word.verb == "raise", word.after, word.wait, now, c)
        case "give_up":
            return rules.give_up(s)
        case "snooze":
            return rules.snooze(s, word.after or 0, now)
        case "interrupt":
            return rules.interrupt(s)
        case "abandon":
            return rules.abandon(s)
        case "hand_back":
            return rules.hand_back(s)


def _edit(world: World, s: Schedule, action: Update | Revise | Control | Rezone) -> Step | None:
    now, c = world.now, world.constants
    match action:
        case Control("delete"):
            return rules.delete(s)
        case Control("pause"):
            return rules.pause(s, now, c)
        case Control("resume"):
            return rules.resume(s, now)
        case Control("run_now"):
            return rules.run_now(s, now, c)
        case Control("stop"):
            return rules.stop(s, now)
        case Control("declare" | "undeclare" as verb):
            return rules.declare(s, verb == "declare")
        case Rezone(_, to):
            return rules.rezone(s, to)
        case Update(id, terms) | Revise(id, terms) if terms.key is not None and world.find(terms.key) not in (None, id):
            return None  # the key is another's
        case Update(_, terms, first):
            return rules.update(s, terms, first, now, c)
        case Revise(_, terms, restart):
            return defining.revise(s, terms, restart, now, c)
    return None


def _tend(result: Result, action: Tend) -> Result:
    world = result.world
    for id, s in world.items():
        if s.lease and s.lease.worker in world.dead:
            result = result.then(id, rules.release(s, True, dict(action.waits).get(id), world.now, world.constants))
    for id, s in result.world.items():
        result = result.then(id, rules.notice_rewind(s, world.now, world.constants))
    return result


def _take_over(result: Result, action: Claim) -> Result:
    """End the expired leases in the worker's queues, and those that take up room in them."""
    world = result.world
    for id, s in world.items():
        ours = s.lease and (s.terms.queue in action.queues or s.lease.queue in action.queues) and id not in action.busy
        if ours and s.lease and action.expired_by is not None and s.lease.until <= action.expired_by:
            result = result.then(id, rules.release(s, False, dict(action.waits).get(id), world.now, world.constants))
    return result


def _claim(result: Result, action: Claim) -> Result:
    taken = 0
    while taken < action.limit + action.ahead:
        world = result.world
        id = next((id for id in world.line(action.queues) if _may_take(world, action, id)), None)
        head = None if id is None else world.get(id)
        if id is None or head is None or (taken >= action.limit and not _may_wait_for_a_slot(world, head)):
            break
        behind = taken > 0 or bool(action.busy)
        result = result.then(id, rules.claim(head, action.worker, action.length, world.now, world.constants, behind))
        taken += result.changes[-1].kind == "claim"
    return result


def _may_take(world: World, action: Claim, id: int) -> bool:
    """What the worker may not take, it passes over. It holds one suspect at a time, beside ordinary work."""
    s, c = world.get(id), world.constants
    if s is None or id in action.busy or action.only not in (None, id):
        return False
    queue = world.queue(s.terms.queue)
    if queue.paused or (queue.limit is not None and world.leases_in(queue.name) >= queue.limit):
        return False
    return not (rules.suspect(s, c) and any(rules.suspect(held, c) for held in world.held_by(action.worker)))


def _may_wait_for_a_slot(world: World, s: Schedule) -> bool:
    """A crash cannot tell a claim that was waiting from one that had started, so it must make no difference."""
    return s.losses == 0 and s.terms.max_lateness is None and world.queue(s.terms.queue).limit is None


def _with(world: World, id: int, s: Schedule | None) -> World:
    return world._replace(schedules=(*world.schedules[: id - 1], s, *world.schedules[id:]))
