"""Many schedules, many workers and one unreliable clock: `step(world, action)` gives the next world."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from . import rules
from .rules import Step
from .state import FINISHED, Constants, Schedule, Terms


class World(NamedTuple):
    now: int = 0
    schedules: tuple[Schedule | None, ...] = ()  # a schedule's id is its place, from 1; None once pruned
    dead: frozenset[str] = frozenset()  # workers that are provably gone
    constants: Constants = Constants()

    def get(self, id: int) -> Schedule | None:
        return self.schedules[id - 1] if 1 <= id <= len(self.schedules) else None

    def items(self) -> list[tuple[int, Schedule]]:
        return [(id, s) for id, s in enumerate(self.schedules, 1) if s is not None]

    def find(self, key: str) -> int | None:
        """The unfinished schedule that has this key."""
        return next((id for id, s in self.items() if s.terms.key == key and s.status not in FINISHED), None)

    def line(self, queues: tuple[str, ...]) -> list[int]:
        """What can be claimed from these queues, in the order in which it became claimable."""
        waiting = [
            (s.ready_at, id) for id, s in self.items() if s.terms.queue in queues and rules.claimable(s, self.now)
        ]
        return [id for _, id in sorted(waiting)]

    def held_by(self, worker: str) -> list[Schedule]:
        """What this worker holds under leases that have not run out."""
        return [s for _, s in self.items() if s.lease and s.lease.worker == worker and self.now < s.lease.until]


@dataclass(frozen=True)
class Clock:
    """The next reading of the wall clock. An advance, a jump and a rewind differ only in the number."""

    now: int


@dataclass(frozen=True)
class Create:
    """Add a schedule. If its key is in use, nothing is added: a changed definition is an `Update`."""

    terms: Terms
    first: int


@dataclass(frozen=True)
class Update:
    id: int
    terms: Terms
    first: int | None = None


@dataclass(frozen=True)
class Control:
    verb: Literal["delete", "pause", "resume", "run_now", "prune"]
    id: int


@dataclass(frozen=True)
class Claim:
    """Lease up to `limit` schedules from the head of the line or, in a sweep, `only` one."""

    worker: str
    length: int
    limit: int = 1
    queues: tuple[str, ...] = ("default",)
    only: int | None = None


@dataclass(frozen=True)
class Report:
    """A worker speaks of a claim that it believes it holds. Only a renewal has a `length`."""

    verb: Literal["renew", "complete", "retry", "hand_back", "abandon", "overrun"]
    id: int
    worker: str
    token: int
    length: int = 0


@dataclass(frozen=True)
class Crash:
    worker: str


@dataclass(frozen=True)
class Tend:
    """What every worker does at each poll: free the leases of the dead, and look for a rewind."""


Action = Clock | Create | Update | Control | Claim | Report | Crash | Tend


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
    match action:
        case Clock(reading):
            return Result(world._replace(now=reading))
        case Crash(worker):
            return Result(world._replace(dead=world.dead | {worker}))
        case Claim():
            return _claim(result, action)
        case Tend():
            for id, s in world.items():
                if s.lease and s.lease.worker in world.dead:
                    result = result.then(id, rules.release(s, True, now, c))
            for id, s in result.world.items():
                result = result.then(id, rules.notice_rewind(s, now, c))
            return result
        case Create(terms, first):
            if terms.key is not None and world.find(terms.key):
                return result
            return result.then(len(world.schedules) + 1, rules.create(terms, first, now))
    found = world.get(action.id)
    if found is None:
        return result
    if action == Control("prune", action.id):
        return Result(_with(world, action.id, None)) if found.status in FINISHED else result
    return result.then(action.id, _apply(world, found, action))


def _apply(world: World, s: Schedule, action: Update | Control | Report) -> Step | None:
    now, c = world.now, world.constants
    match action:
        case Report("renew", _, worker, token, length):
            return rules.renew(s, worker, token, length, now)
        case Report("complete", _, worker, token):
            return rules.complete(s, worker, token, now, c)
        case Report("retry", _, worker, token):
            return rules.retry(s, worker, token, now, c)
        case Report("hand_back", _, worker, token):
            return rules.hand_back(s, worker, token)
        case Report("abandon", _, worker, token):
            return rules.abandon(s, worker, token, now, c)
        case Report("overrun", _, worker, token):
            return rules.overrun(s, worker, token)
        case Control("delete"):
            return rules.delete(s)
        case Control("pause"):
            return rules.pause(s)
        case Control("resume"):
            return rules.resume(s, now)
        case Control("run_now"):
            return rules.run_now(s, now)
        case Update(id, terms, first) if terms.key is None or world.find(terms.key) in (None, id):
            return rules.update(s, terms, first, now)
    return None


def _claim(result: Result, action: Claim) -> Result:
    taken = 0
    while taken < action.limit:
        world = result.world
        now, c, held = world.now, world.constants, world.held_by(action.worker)
        line = [id for id in world.line(action.queues) if action.only in (None, id)]
        head = world.get(line[0]) if line else None
        if head is None or any(rules.suspect(s, c) for s in held):
            break
        if head.lease is not None:
            result = result.then(line[0], rules.release(head, False, now, c))
        elif rules.suspect(head, c) and held:
            break  # it runs alone, and the line waits behind it so that its turn comes
        else:
            result = result.then(line[0], rules.claim(head, action.worker, action.length, now, c))
            taken += result.changes[-1].kind == "claim"
    return result


def _with(world: World, id: int, s: Schedule | None) -> World:
    return world._replace(schedules=(*world.schedules[: id - 1], s, *world.schedules[id:]))
