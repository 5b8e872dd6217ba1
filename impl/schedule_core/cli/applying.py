"""The `apply` command: makes the store match a file."""

import os
from datetime import timedelta
from typing import BinaryIO

import click

from schedule_core import Change, InputError, ScheduleRegistry

from .options import common, is_url, location, min_interval_option
from .output import say, say_json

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
    from tempfile import TemporaryDirectory

    from .schedule_file import ScheduleFile

    wanted, db = ScheduleFile(file), location()

    def apply_to(where: str, dry_run: bool) -> list[Change]:
        with ScheduleRegistry(where, min_interval=min_interval) as registry:
            try:
                return registry.apply(wanted.name, wanted.schedules, dry_run=dry_run)
            except InputError as error:
                raise wanted.blame(error) from None

    changes = None
    if not is_url(db) and not os.path.exists(os.path.expanduser(db)):
        with TemporaryDirectory() as scratch:  # so that neither a dry run nor bad input leaves a database behind
            changes = apply_to(os.path.join(scratch, "trial.db"), dry_run=True)
    if changes is None or not dry_run:
        changes = apply_to(db, dry_run)
    if as_json:
        say_json([change._asdict() for change in changes])
        return
    for change in changes:
        line = f"{f'Would {change.action}' if dry_run else _DONE[change.action]} {change.key}"
        fields = ", ".join(_FIELD_NAMES.get(field, field) for field in change.fields)
        say(line + (f" ({change.id})" if change.id else "") + (f": {fields}" if fields else ""))
    if not changes:
        say(f"Nothing to change in {wanted.name!r}")
