"""The command that starts the MCP server."""

from datetime import timedelta
from importlib.util import find_spec

import click

from schedule_core import ScheduleRegistry

from .options import db_option, location, min_interval_option


@click.command()
@click.option("--owner", default="agent", show_default=True, help="The agent sees only this owner's reminders.")
@click.option(
    "--max-schedules",
    type=click.IntRange(1),
    default=100,
    metavar="COUNT",
    help="How many unfinished reminders it may have. Default: 100.",
)
@click.option("--queue", default="default", help="The queue that its reminders go into.")
@min_interval_option
@db_option
def mcp(owner: str, max_schedules: int, queue: str, min_interval: timedelta) -> None:
    """Give an agent durable reminders, over MCP on stdio."""
    if find_spec("mcp") is None:
        raise click.ClickException("the MCP server needs the mcp extra: pip install 'mcp==2.*'")
    if not 0 < len(owner.strip()) <= 255:
        raise click.UsageError("--owner must be a name of 1 to 255 characters")
    with ScheduleRegistry(location(), min_interval=min_interval, queues=[queue]) as registry:
        from ..mcp import Reminders, serve

        serve(Reminders(registry, owner.strip(), queue, max_schedules, min_interval))
