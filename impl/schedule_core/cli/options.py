"""What several commands share: their options, and opening the database that those name."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from zoneinfo import available_timezones

import click

from schedule_core import InputError, ScheduleRecord, ScheduleRegistry

from .parsing import DURATION

F = TypeVar("F", bound=Callable[..., Any])


def together(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _remember_db(ctx: click.Context, _: click.Parameter, value: str | None) -> None:
    if value is not None:
        ctx.meta["db"] = value  # shared, so the option may stand before or after the command's name


def zone_option(help: str) -> Callable[[F], F]:
    def zones(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
        return sorted(name for name in available_timezones() if name.lower().startswith(typed.lower()))

    return click.option("--tz", "time_zone", metavar="ZONE", shell_complete=zones, help=help)


db_option = click.option(
    "--db",
    metavar="PATH|URL",
    expose_value=False,
    callback=_remember_db,
    shell_complete=click.Path().shell_complete,
    help="A SQLite file or a postgresql:// URL. Default: $SCHEDULE_CORE_DB, else a file in your application folder.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Answer in JSON.")
common = together(db_option, json_option)
max_wait_option = click.option(
    "--max-wait", type=DURATION, default="5m", show_default=True, help="How long due work may go unclaimed."
)

min_interval_option = click.option(
    "--min-interval",
    type=DURATION,
    default="1m",
    envvar="SCHEDULE_CORE_MIN_INTERVAL",
    show_default=True,
    help="Refuse a rule that recurs faster than this.",
)
rule_options = together(
    click.option("--after", type=DURATION, help="Once, after 90, 10m, 1h30m, '2 days'..."),
    click.option("--at", metavar="TIME", help="Once, at 17:30, 'friday 9am', '2027-03-01 09:00' or RFC 3339."),
    click.option("--every", type=DURATION, help="Again and again, at this interval."),
    click.option("--cron", metavar="LINE", help="Again and again, by a line like '0 9 * * MON-FRI'."),
    zone_option("Such as Europe/Berlin. Default: this machine's."),
    click.option("--start", metavar="TIME", help="No occurrence before this; --every counts from it."),
    click.option("--until", metavar="TIME", help="No occurrence after this."),
    min_interval_option,
)


def app_folder() -> str:
    return click.get_app_dir("schedule-core")


def _default_db() -> str:
    return os.path.join(app_folder(), "schedules.db")


def location() -> str:
    db: str = click.get_current_context().meta.get("db", os.environ.get("SCHEDULE_CORE_DB") or _default_db())
    return db


def is_url(db: str) -> bool:
    return re.match(r"\s*[a-z][\w+]+://", db, re.IGNORECASE) is not None


def is_new() -> bool:
    """Opening the store would make its file."""
    return not is_url(location()) and not os.path.exists(os.path.expanduser(location()))


@contextmanager
def trial(**options: Any) -> Iterator[ScheduleRegistry]:
    """An empty store, in which input can be tried without leaving a database behind."""
    from tempfile import TemporaryDirectory

    with TemporaryDirectory() as scratch, ScheduleRegistry(os.path.join(scratch, "trial.db"), **options) as registry:
        yield registry


def never_used() -> bool:
    """Nothing has been added yet. A missing file that the user named is a mistake instead."""
    return location() == _default_db() and is_new()


def existing(**options: Any) -> ScheduleRegistry:
    if never_used():
        raise click.ClickException("there are no schedules yet: make one with 'schedule-core add'")
    return ScheduleRegistry(location(), create=False, **options)


def find(registry: ScheduleRegistry, reference: str) -> ScheduleRecord:
    """The schedule with this id, or the newest one with this key."""
    record = registry.get(reference)
    if record is None and (entries := registry.events(reference, limit=1)):  # the log knows a finished one's key
        record = registry.get(entries[0].schedule_id)
    if record is None:
        hint = f"did you mean sch-{reference}?" if reference.isdecimal() else "see 'schedule-core list'"
        raise InputError("schedule_not_found", f"no schedule has the id or key {reference!r}: {hint}")
    return record
