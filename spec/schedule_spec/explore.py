"""An exhaustive, breadth-first search of a model's states, which checks every property on the way."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from .actions import Action, Tend
from .check import first_broken
from .models import Model
from .progress import PROGRESS, healed, makes_progress
from .properties import completed_after
from .transition import Transition
from .world import World, step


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
    unreached: list[str] = field(default_factory=list)  # of the model's cases


def explore(model: Model, visit: Callable[[Callable[[], list[Action]], Transition], None] | None = None) -> Findings:
    """Raises Violation, or returns what it covered. `visit` gets each transition, and a way to trace it."""
    start = State(model.start)
    came_from: dict[State, tuple[State, Action] | None] = {start: None}
    frontier, findings = deque([start]), Findings()
    unreached, lawful, recovers = list(model.cases), set[object](), set[World]()

    def trace(state: State) -> list[Action]:
        actions = []
        while (link := came_from[state]) is not None:
            state = link[0]
            actions.append(link[1])
        return actions[::-1]

    while frontier:
        state = frontier.popleft()
        world = state.world
        if (calm := healed(world)) not in recovers:
            if not makes_progress(calm, model.lease + model.constants.longest_delay):
                raise Violation(PROGRESS, trace(state))
            recovers.add(calm)
        for action in model.actions(world):
            after, changes = step(world, action)
            t = Transition(world, action, after, changes, state.completed)
            findings.transitions += 1
            if broken := first_broken(t, lawful):
                raise Violation(broken, [*trace(state), action])
            if unreached:
                unreached = [case for case in unreached if not case(t)]
            if visit is not None:
                visit(partial(trace, state), t)
            if after is world and not isinstance(action, Tend):
                continue
            following = State(_restarted(after, action), completed_after(t))
            if (not changes or model.within_bounds(after)) and following not in came_from:
                came_from[following] = state, action
                frontier.append(following)
    findings.states, findings.unreached = len(came_from), [case.__name__ for case in unreached]
    return findings


def _restarted(world: World, action: Action) -> World:
    """Once its leases are released, a dead worker's name is free for its successor. That keeps the model finite."""
    return world._replace(dead=frozenset()) if isinstance(action, Tend) and world.dead else world
