"""The `queue` commands."""

from typing import Any

import click

from schedule_core import QueueRecord

from .. import _words as words
from . import completion
from .options import common, existing
from .output import Table, note, say, say_json
from .parsing import COUNT, UNLIMITED

_name = click.argument("name", shell_complete=completion.queues)


@click.group(invoke_without_command=True)
@common
@click.pass_context
def queue(ctx: click.Context, as_json: bool) -> None:
    """List the queues, or pause, resume or limit one."""
    if ctx.invoked_subcommand is None:
        ctx.invoke(list_, as_json=as_json)
    elif as_json:
        ctx.default_map = {ctx.invoked_subcommand: {"as_json": True}}


@queue.command("list")
@common
def list_(as_json: bool) -> None:
    """List those that have work, a worker or a setting."""
    with existing() as registry:
        found = registry.queues()
    if as_json:
        say_json(found)
    elif not found:
        say("No queue has work, a worker or a setting.")
    else:
        titles = ("STATE", "LIMIT", "WORKERS", "RUNNING", "WAITING", "LATER", "OLDEST", "QUEUE")
        Table(*titles).print(map(_row, found))


@queue.command()
@_name
@common
def pause(name: str, as_json: bool) -> None:
    """Start none of its work. Runs in flight go on."""
    _set(name, "is paused", as_json, paused=True)


@queue.command()
@_name
@common
def resume(name: str, as_json: bool) -> None:
    """Let its work start again."""
    _set(name, "is not paused any more", as_json, paused=False)


@queue.command()
@_name
@click.argument("count", type=COUNT)
@common
def limit(name: str, count: int | str, as_json: bool) -> None:
    """Allow COUNT runs at once on all workers, or 'unlimited'."""
    if count == UNLIMITED:
        _set(name, "has no limit, unless its code declares one", as_json, limit=None)
    else:
        _set(name, f"runs at most {count} at once", as_json, limit=count)


@queue.command("on-demand")
@_name
@click.option("--off", is_flag=True, help="Expect a worker again.")
@common
def on_demand(name: str, off: bool, as_json: bool) -> None:
    """Tell 'health' that it is normal for it to have no worker."""
    _set(name, "should have a worker" if off else "may be without a worker", as_json, on_demand=not off)


def _set(name: str, done: str, as_json: bool, **setting: Any) -> None:
    with existing() as registry:
        registry.set_queue(name, **setting)
        record = next((each for each in registry.queues() if each.name == name.strip()), None)
    if as_json:
        say_json(record)
    else:
        say(f"Queue {name!r} {done}")
    if record is None or not (record.workers or record.waiting or record.upcoming or record.running):
        note("It has no work and no worker. Is the name right? See 'schedule-core queue'")


def _row(record: QueueRecord) -> tuple[str, ...]:
    most = max(record.waiting, record.upcoming)
    return (
        "paused" if record.paused else "on demand" if record.on_demand else "active",
        str(record.limit or "-"),
        str(len(record.workers)),
        str(record.running),
        *(f"{count}{'+' * (record.capped and count == most)}" for count in (record.waiting, record.upcoming)),
        "-" if record.oldest_wait is None else words.roughly(record.oldest_wait),
        record.name,
    )
