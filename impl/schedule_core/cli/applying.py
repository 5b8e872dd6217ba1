"""The `apply` command: makes the store match a file."""

from datetime import timedelta
from functools import partial
from typing import BinaryIO

import click

from schedule_core import Change, ScheduleRegistry

from . import views
from .options import common, is_new, location, min_interval_option, trial
from .output import note, say, say_json

_DONE = {"add": "Added", "change": "Changed", "remove": "Removed"}
_FIELD_NAMES = {"created_by": "owner", "job": "command or its settings"}


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option("--dry-run", is_flag=True, help="Only print what would change.")
@min_interval_option
@common
def apply(file: BinaryIO, dry_run: bool, min_interval: timedelta, as_json: bool) -> None:
    """Make the store match a TOML file of schedules.

    It adds, changes and removes, all or nothing. It touches only what a file with the same name = line has made.

    \b
      name = "ops"
      [schedules.backup]
      cron = "0 2 * * *"
      time_zone = "Europe/Berlin"
      command = "./backup.sh --full"
    """
    from .schedule_file import ScheduleFile

    wanted = ScheduleFile(file)
    if is_new() and not dry_run:
        with trial(min_interval=min_interval) as registry:
            wanted.apply(registry, dry_run=True)
    store = trial if is_new() and dry_run else partial(ScheduleRegistry, location())
    with store(min_interval=min_interval) as registry:
        running = {record.id for record in registry.list(status="running")}
        changes = wanted.apply(registry, dry_run=dry_run)
        queues, touched = {queue.name: queue for queue in registry.queues(count_to=1)}, {each.key for each in changes}
        used = {item.get("queue", "default").strip() for item in wanted.schedules if item["key"] in touched}
        notes = [views.queue_note(registry, name, queues.get(name)) for name in sorted(used)]
    if as_json:
        say_json([change._asdict() for change in changes])
    else:
        for line in [_line(change, dry_run) for change in changes] or [f"Nothing to change in {wanted.name!r}"]:
            say(line)
    for change in changes:
        if change.action == "remove" and change.id in running:
            note(f"{change.key} is running, and goes on to its end.")
    for text in filter(None, notes):
        note(text)


def _line(change: Change, dry_run: bool) -> str:
    line = f"{f'Would {change.action}' if dry_run else _DONE[change.action]} {change.key}"
    fields = ", ".join(_FIELD_NAMES.get(field, field) for field in change.fields)
    return line + (f" ({change.id})" if change.id else "") + (f": {fields}" if fields else "")
