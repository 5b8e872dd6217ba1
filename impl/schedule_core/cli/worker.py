"""The `run` command: a worker that lives until it is told to stop."""

import logging
import os
import signal
import sys
from datetime import UTC, datetime, timedelta
from typing import Any

import click

from schedule_core import Event

from .. import _words as words
from .._words import hide_passwords
from . import views
from .options import common, existing, location
from .output import safe
from .parsing import DURATION

logger = logging.getLogger("schedule_core.cli")


@click.command()
@click.option("--notify", metavar="COMMAND", help="Pass each reminder, as JSON, to this shell line's standard input.")
@click.option("--print", "print_all", is_flag=True, help="Print reminders that have an owner or a payload too.")
@click.option("--executor", metavar="MODULE:NAME", help="Hand jobs and reminders to your own Python executor.")
@click.option("--queue", "queues", multiple=True, default=["default"], help="Serve this queue. May be repeated.")
@click.option(
    "--concurrency", type=click.IntRange(1), default=8, metavar="COUNT", help="How many run at once. Default: 8."
)
@click.option("--drain", type=DURATION, default="60s", show_default=True, help="How long to let work end on stopping.")
@click.option("--lease", type=DURATION, default="60s", show_default=True, help="How long a silent worker keeps work.")
@click.option("--poll", type=DURATION, default="1s", show_default=True, help="How often to look, if nothing wakes it.")
@click.option("--retention", type=DURATION, help="Keep pruning what is older than this.")
@common
def run(
    notify: str | None, executor: str | None, as_json: bool, print_all: bool, drain: timedelta, **options: Any
) -> None:
    """Run commands and deliver reminders, until stopped.

    Reminders go to standard output. Commands' output and the worker's own notes go to standard error.
    SIGTERM or Ctrl-C lets running work end; Ctrl-C again ends it at once.
    """
    import asyncio

    from schedule_core import AsyncScheduleRegistry

    from .executor import Runner

    if notify is not None and (executor is not None or not notify.strip()):
        raise click.UsageError("--notify needs a command, and cannot be used with --executor")
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines())
    library = logging.getLogger("schedule_core")
    library.addHandler(handler)
    library.propagate = False
    logger.setLevel(logging.INFO)
    if executor is None:
        # The library warns of each failure and overrun, as if in the host's code. Their log entries say it better.
        library.addFilter(lambda note: not note.getMessage().startswith("sch-"))
    name = AsyncScheduleRegistry(location()).location
    host = Runner(name, notify, as_json=as_json, print_all=print_all) if executor is None else _load(executor)
    asyncio.run(_work(drain, executor=host, **options))
    sys.stdout.flush()  # so that a reader who has gone is met here, where click ends quietly


async def _work(drain: timedelta, **options: Any) -> None:
    """On the asyncio front, which takes an executor of either kind."""
    import asyncio

    from schedule_core import AsyncScheduleRegistry

    from .executor import Runner

    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    async with AsyncScheduleRegistry(location(), autostart=False, on_event=_note, **options) as registry:
        with existing() as store:
            logger.info("working on %s", store.location)
        await registry.start()
        await stop.wait()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        logger.info("stopping: running work has %s to end", words.span(drain))
        host = options["executor"]
        await registry.dispose(host.begin_drain(drain) if isinstance(host, Runner) else drain)


def _note(event: Event) -> None:
    if (
        event.kind not in ("claim", "dispatch", "timeout", "snapshot", "snooze")
        and event.details.get("reason") != "unstarted"
    ):
        logger.info("%s %s: %s", event.schedule_id, event.kind, views.happening(event) or "not done")


class _Lines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        lines = [f"{words.stamp(datetime.fromtimestamp(record.created, UTC))}  {record.getMessage()}"]
        if record.exc_info:
            lines += self.formatException(record.exc_info).splitlines()
        return "\n".join(safe(hide_passwords(line)) for line in lines)


def _load(name: str) -> object:
    from pkgutil import resolve_name

    if not all(name.partition(":")):
        raise click.UsageError(f"--executor must look like module:name, not {name!r}")
    sys.path.insert(0, os.getcwd())
    try:
        found = resolve_name(name)
        return found() if isinstance(found, type) else found
    except Exception as error:
        raise click.UsageError(f"cannot load the executor {name!r}: {type(error).__name__}: {error}") from None
