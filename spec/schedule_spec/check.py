"""Holds a transition to every law and property. The model check and the differential machine both call this."""

from . import effects, properties, tallies  # noqa: F401 (importing them registers their properties)
from .laws import LAWS
from .progress import PROGRESS
from .transition import OF_ACTIONS, OF_CHANGES, Transition


def names() -> list[str]:
    of_actions = dict.fromkeys(check.__name__ for checks in OF_ACTIONS.values() for check in checks)
    return [*LAWS, *(check.__name__ for check in OF_CHANGES), *of_actions, PROGRESS]


def first_broken(t: Transition, lawful: set[object] | None = None) -> str | None:
    """The name of a law or a property that is false. `lawful` remembers changes, which recur in many worlds."""
    for _, kind, before, after in t.changes:
        change = (before, kind, after, t.before.now)
        if before is not None and (lawful is None or change not in lawful):
            for name, law in LAWS.items():
                if not law(before, kind, after, t.before.now, t.before.constants):
                    return name
            if lawful is not None:
                lawful.add(change)
    for holds in OF_CHANGES if t.changes else ():
        if not holds(t):
            return holds.__name__
    for follows in OF_ACTIONS.get(type(t.action), ()):
        if not follows(t, t.action):
            return follows.__name__
    return None
