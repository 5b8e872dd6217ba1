"""The state diagram, drawn from what the rules really do in two small models."""

from collections import defaultdict

from .actions import Clock, Create, Verb, Word
from .explore import explore
from .models import Model
from .state import Every, Schedule, Status, Terms
from .transition import Transition

_OUTCOMES: tuple[Word, ...] = ("complete", "retry", "give_up", "snooze", "interrupt")


def _node(s: Schedule | None, now: int) -> str:
    if s is None:
        return "[*]"
    return "running" if s.lease and s.status == Status.SCHEDULED else s.seen(now)


def diagram() -> str:
    """Mermaid source. `running` stands for any schedule that is leased and not paused. Loops are left out."""
    edges: defaultdict[tuple[str, str], set[str]] = defaultdict(set)

    def visit(way: object, t: Transition) -> None:
        if isinstance(t.action, Clock):
            for _, s in t.before.items():
                edges[_node(s, t.before.now), _node(s, t.after.now)].add("clock")
        for _, kind, before, after in t.changes:
            edges[_node(before, t.before.now), _node(after, t.before.now)].add(kind)

    for alone in (Create(Terms(max_attempts=2, max_lateness=1), 1), Create(Terms(Every(2, until=3)), 1)):
        one_shot = alone.terms.recurrence is None
        controls: tuple[Verb, ...] = ("delete", "pause", "resume", "stop")
        model = Model("drawn", (alone,), (0, 1, 3), claims=1, workers=("a",), mortal=(), reports=_OUTCOMES)
        explore(model._replace(controls=(*controls, "run_now") if one_shot else controls), visit)
    lines = [f"    {a} --> {b}: {', '.join(sorted(kinds))}" for (a, b), kinds in sorted(edges.items()) if a != b]
    return "\n".join(["stateDiagram-v2", *lines])
