"""The command that starts the MCP server."""

from datetime import timedelta
from importlib.util import find_spec

import click

from schedule_core import ScheduleRegistry, find_zone

from . import completion
from .options import db_option, location, zone_option
from .parsing import DURATION


@click.command()
@click.option("--owner", default="agent", show_default=True, help="The agent sees only this owner's reminders.")
@click.option(
    "--max-schedules",
    type=click.IntRange(1),
    default=100,
    metavar="COUNT",
    help="How many unfinished reminders it may have. Default: 100.",
)
@click.option("--queue", default="default", shell_complete=completion.queues, help="The queue for its reminders.")
@zone_option("The user's zone: for answers, cron lines and local times.")
@click.option(
    "--min-interval",
    type=DURATION,
    default="5m",
    envvar="SCHEDULE_CORE_MIN_INTERVAL",
    show_default=True,
    help="Refuse a rule that recurs faster than this.",
)
@db_option
def mcp(owner: str, max_schedules: int, queue: str, time_zone: str | None, min_interval: timedelta) -> None:
    """Give an agent durable reminders, over MCP on stdio."""
    if find_spec("mcp") is None:
        raise click.ClickException("the MCP server needs the mcp extra: pip install 'mcp==2.*'")
    if not 0 < len(owner.strip()) <= 255:
        raise click.UsageError("--owner must be a name of 1 to 255 characters")
    zone = None if time_zone is None else find_zone(time_zone).key  # before a database is made
    with ScheduleRegistry(location(), min_interval=min_interval, queues=[queue]) as registry:
        from ..mcp import Reminders, serve

        serve(Reminders(registry, owner.strip(), queue, max_schedules, min_interval, zone))
