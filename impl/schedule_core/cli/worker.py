"""The `run` command: a worker that lives until it is told to stop."""

import logging
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import click
from click.core import ParameterSource

from schedule_core import Event, ScheduleError, ScheduleRegistry, hide_passwords

from .. import _words as words
from . import completion, views
from .options import common, existing, location
from .output import safe
from .parsing import DURATION

logger = logging.getLogger("schedule_core.cli")

_QUIET = ("claim", "dispatch", "timeout", "snapshot", "snooze")
_FOR_AN_APP = ("queues", "concurrency", "lease", "poll", "drain")


@click.command()
@click.option("--on-failure", metavar="COMMAND", help="Pass each failed, missed or stuck run, as JSON, to this line.")
@click.option("--notify", metavar="COMMAND", help="Pass each reminder, as JSON, to this shell line's standard input.")
@click.option("--print", "print_all", is_flag=True, help="Print reminders that have an owner or a payload too.")
@click.option("--executor", metavar="MODULE:NAME", help="Hand jobs and reminders to your own Python executor.")
@click.option("--app", metavar="MODULE:NAME", help="Run the tasks of this Scheduler, on its own database.")
@click.option(
    "--queue",
    "queues",
    multiple=True,
    default=["default"],
    shell_complete=completion.queues,
    help="Serve this queue. May be repeated.",
)
@click.option(
    "--concurrency", type=click.IntRange(1), default=8, metavar="COUNT", help="How many run at once. Default: 8."
)
@click.option("--drain", type=DURATION, default="60s", show_default=True, help="How long to let work end on stopping.")
@click.option("--lease", type=DURATION, default="60s", show_default=True, help="How long a silent worker keeps work.")
@click.option("--poll", type=DURATION, default="1s", show_default=True, help="How often to look, if nothing wakes it.")
@click.option("--retention", type=DURATION, help="Keep pruning what is older than this.")
@common
def run(on_failure: str | None, app: str | None, **options: Any) -> None:
    """Run commands and deliver reminders, until stopped.

    Reminders go to standard output. Commands' output and the worker's own notes go to standard error.
    SIGTERM or Ctrl-C lets running work end; Ctrl-C again ends it at once.
    """
    from .alerts import alerting

    if on_failure is not None and not on_failure.strip():
        raise click.UsageError("--on-failure needs a command")
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines())
    library = logging.getLogger("schedule_core")
    library.addHandler(handler)
    library.propagate = False
    logger.setLevel(logging.INFO)
    alerts = partial(alerting, command=on_failure, poll=options["poll"], lease=options["lease"])
    if app is None:
        _run_store(alerts, **options)
    else:
        _run_app(app, alerts, options)
    sys.stdout.flush()  # so that a reader who has gone is met here, where click ends quietly


def _run_app(name: str, alerts: Callable[..., Any], options: dict[str, Any]) -> None:
    """What the command line does not say is left to the application."""
    ctx = click.get_current_context()
    given = {key: value for key, value in options.items() if ctx.get_parameter_source(key) != ParameterSource.DEFAULT}
    unfit = [each.opts[0] for each in ctx.command.params if each.name in given.keys() - _FOR_AN_APP]
    if unfit or "db" in ctx.meta:
        raise click.UsageError(f"{(*unfit, '--db')[0]} cannot be used with --app: the application decides that")
    app = _load("--app", name, make=False)
    from schedule_core.tasks import Scheduler

    if not isinstance(app, Scheduler):
        raise click.UsageError(f"--app must name a Scheduler, but {name} is a {type(app).__name__}")
    with alerts(app.registry):
        logger.info("working on %s, for %s", app.registry.location, words.count(len(app.tasks), "task"))
        app.run_forever(**given)


def _run_store(
    alerts: Callable[..., Any],
    notify: str | None,
    executor: str | None,
    as_json: bool,
    print_all: bool,
    drain: timedelta,
    **options: Any,
) -> None:
    """On the asyncio front, which takes an executor of either kind."""
    import asyncio

    from schedule_core import AsyncScheduleRegistry

    from .executor import Runner

    if notify is not None and (executor is not None or not notify.strip()):
        raise click.UsageError("--notify needs a command, and cannot be used with --executor")
    if executor is None:
        # The library warns of each failure and overrun, as if in the host's code. Their log entries say it better.
        logging.getLogger("schedule_core").addFilter(lambda note: not note.getMessage().startswith("sch-"))
        host: Any = Runner(AsyncScheduleRegistry(location()).location, notify, as_json=as_json, print_all=print_all)
    else:
        host = _load("--executor", executor, make=True)

    async def work() -> None:
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
        async with AsyncScheduleRegistry(
            location(), executor=host, autostart=False, on_event=lambda event: _note(store, event), **options
        ) as registry:
            with existing() as store, alerts(store):
                await registry.start()
                logger.info("working on %s", store.location)
                await stop.wait()
                signal.signal(signal.SIGINT, signal.SIG_DFL)
                logger.info("stopping: running work has %s to end", words.span(drain))
                await registry.dispose(host.begin_drain(drain) if executor is None else drain)

    asyncio.run(work())


def _note(store: ScheduleRegistry, event: Event) -> None:
    if event.kind not in _QUIET and event.details.get("reason") != "unstarted":
        name = event.schedule_id
        with suppress(ScheduleError):
            name = words.name(record) if (record := store.get(name)) else name
        logger.info("%s %s: %s", name, event.kind, views.happening(event) or "not done")


class _Lines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        lines = [f"{words.stamp(datetime.fromtimestamp(record.created, UTC))}  {record.getMessage()}"]
        if record.exc_info:
            lines += self.formatException(record.exc_info).splitlines()
        return "\n".join(safe(hide_passwords(line)) for line in lines)


def _load(option: str, name: str, *, make: bool) -> object:
    from pkgutil import resolve_name

    if not all(name.partition(":")):
        raise click.UsageError(f"{option} must look like module:name, not {name!r}")
    sys.path.insert(0, os.getcwd())
    try:
        found = resolve_name(name)
        return found() if make and isinstance(found, type) else found
    except Exception as error:
        raise click.UsageError(f"cannot load {option} {name!r}: {type(error).__name__}: {error}") from None
