"""An exhaustive, breadth-first search of a model's states, which checks every property on the way."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from .actions import Action, Claim, Clock, Report, Tend
from .cases import SOMETIMES
from .models import Model
from .owing import aimed
from .properties import Transition, completed_after, first_broken
from .state import Status
from .world import World, step

PROGRESS = "every_due_schedule_is_dispatched_once_faults_stop"


class State(NamedTuple):
    world: World
    completed: frozenset[tuple[int, int]] = frozenset()  # history that the properties need and the rules do not


class Violation(Exception):
    """A property is false. Breadth-first order makes `trace` a shortest way to show it."""

    def __init__(self, name: str, trace: list[Action]) -> None:
        super().__init__("\n  ".join([f"{name} is violated by:", *map(repr, trace)]))
        self.name, self.trace = name, trace


@dataclass
class Findings:
    states: int = 0
    transitions: int = 0
    reached: set[str] = field(default_factory=set)


def explore(model: Model, visit: Callable[[Callable[[], list[Action]], Transition], None] | None = None) -> Findings:
    """Raises Violation, or returns what it covered. `visit` gets each transition, and a way to trace it."""
    start = State(model.start)
    came_from: dict[State, tuple[State, Action] | None] = {start: None}
    frontier, findings = deque([start]), Findings()
    unreached, lawful, recovers = dict(SOMETIMES), set[object](), set[World]()

    def trace(state: State) -> list[Action]:
        actions = []
        while (link := came_from[state]) is not None:
            state = link[0]
            actions.append(link[1])
        return actions[::-1]

    while frontier:
        state = frontier.popleft()
        world = state.world
        if not _makes_progress(world, model.lease, recovers):
            raise Violation(PROGRESS, trace(state))
        for action in model.actions(world):
            after, changes = step(world, action)
            t = Transition(world, action, after, changes, state.completed)
            findings.transitions += 1
            if broken := first_broken(t, lawful):
                raise Violation(broken, [*trace(state), action])
            for name in [name for name, case in unreached.items() if case(t)]:
                findings.reached.add(name)
                del unreached[name]
            if visit is not None:
                visit(partial(trace, state), t)
            if after is world and not isinstance(action, Tend):
                continue
            following = State(_restarted(after, action), completed_after(t))
            if following not in came_from and model.within_bounds(after):
                came_from[following] = state, action
                frontier.append(following)
    findings.states = len(came_from)
    return findings


def _restarted(world: World, action: Action) -> World:
    """Once its leases are released, a dead worker's name is free for its successor. That keeps the model finite."""
    return world._replace(dead=frozenset()) if isinstance(action, Tend) and world.dead else world


def _makes_progress(world: World, lease: int, recovers: set[World]) -> bool:
    """From here on nothing fails: the clock goes forward, and one new worker completes all that it claims.

    Every schedule that is due must then be dispatched, unless its own limits end that occurrence first.
    """
    unpaused = frozenset(queue for queue in world.queues if not queue.paused)
    world = start = step(world, Tend()).world._replace(dead=frozenset(), queues=unpaused)
    if start in recovers:
        return True
    owed = {id for id, s in world.items() if aimed(s).seen(world.now) == Status.OVERDUE}  # as it is without a lease
    for _ in range(lease + world.constants.longest_delay + 1):
        for _ in range(3 * len(world.schedules)):  # each may have an old run, a grid time and an extra to settle
            world, changes = step(world, Claim("heir", lease))
            if not owed or not changes:
                break
            if changes[-1].kind == "claim":
                world, done = step(world, Report("complete", changes[-1].id, "heir", changes[-1].after.token))
                changes += done
            owed -= {change.id for change in changes if change.kind in ("dispatch", "missed", "failed", "stopped")}
        if not owed:
            recovers.add(start)
            return True
        world = step(world, Clock(world.now + 1)).world
    return False
