"""One step of the world as a property sees it, and the two ways to name a property."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from .actions import Action
from .world import Change, World


class Transition(NamedTuple):
    before: World
    action: Action
    after: World
    changes: tuple[Change, ...]  # empty if the action was refused
    completed: frozenset[tuple[int, int]]  # the (id, occurrence) pairs that had been dispatched before


A = TypeVar("A", bound=Action)
Property = Callable[[Transition], bool]

OF_CHANGES: list[Property] = []
OF_ACTIONS: dict[type, list[Callable[[Transition, Any], bool]]] = {}


def always(check: Property) -> Property:
    """It holds whenever a schedule changes."""
    OF_CHANGES.append(check)
    return check


def following(*kinds: type[A]) -> Callable[[Callable[[Transition, A], bool]], Callable[[Transition, A], bool]]:
    """It holds after each action of these kinds, whether that was accepted or refused."""

    def register(check: Callable[[Transition, A], bool]) -> Callable[[Transition, A], bool]:
        for kind in kinds:
            OF_ACTIONS.setdefault(kind, []).append(check)
        return check

    return register
