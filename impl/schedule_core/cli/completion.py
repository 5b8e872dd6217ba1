"""What the shell offers for a half-typed key or queue."""

import re
from collections.abc import Callable, Iterable

import click
from click.shell_completion import BashComplete, CompletionItem, add_completion_class

from schedule_core import ScheduleError, ScheduleRegistry

from .options import existing
from .output import safe

_MOST = 500


@add_completion_class
class _Bash(BashComplete):
    """Bash cuts a word at each colon, and inserts what it is offered without quoting it."""

    def get_completions(self, args: list[str], incomplete: str) -> list[CompletionItem]:
        args, typed = args.copy(), incomplete
        while args and (typed.startswith(":") or args[-1].endswith(":")):
            typed = args.pop() + typed
        kept = 0 if typed == incomplete else typed.rfind(":") + 1
        return [
            CompletionItem(item.value[kept:], item.type)
            for item in super().get_completions(args, typed)
            if item.type != "plain" or re.fullmatch(r"[\w@%+=:,./-]+", item.value)
        ]


def keys(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    def names(registry: ScheduleRegistry) -> Iterable[str]:
        if typed.startswith("sch-"):
            return (record.id for record in registry.list(limit=_MOST))
        return (record.key or record.id for record in registry.list(text=typed or None, limit=_MOST))

    return _stored(ctx, typed, names)


def queues(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    return _stored(ctx, typed, lambda registry: (queue.name for queue in registry.queues(count_to=1)))


def _stored(ctx: click.Context, typed: str, names: Callable[[ScheduleRegistry], Iterable[str]]) -> list[str]:
    try:
        with ctx.scope(cleanup=False), existing() as registry:
            return [name for name in names(registry) if name.startswith(typed) and safe(name) == name]
    except (ScheduleError, click.ClickException):  # a message would land in the middle of the user's line
        return []
