"""The state diagram, drawn from what the rules really do in the explored models."""

from collections import defaultdict

from .actions import Clock
from .explore import explore
from .models import models
from .properties import Transition
from .state import Schedule, Status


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

    for model in models():
        for alone in model.schedules:  # the others add nothing to one schedule's story
            explore(model._replace(schedules=(alone,)), visit)
    lines = [f"    {a} --> {b}: {', '.join(sorted(kinds))}" for (a, b), kinds in sorted(edges.items()) if a != b]
    return "\n".join(["stateDiagram-v2", *lines])
