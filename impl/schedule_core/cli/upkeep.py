"""The commands that look after a whole store."""

from datetime import timedelta

import click

import schedule_core

from .. import _words as words
from .options import common, existing, location
from .output import progress, say, say_json
from .parsing import DURATION


@click.command()
@click.option("--older-than", type=DURATION, required=True, help="Such as 30d.")
@common
def prune(older_than: timedelta, as_json: bool) -> None:
    """Remove old finished schedules and log entries."""
    with existing() as registry, progress("Pruning", "schedules seen") as advance:
        removed = registry.prune(older_than, progress=advance)
    if as_json:
        say_json({"removed": removed})
    else:
        say(f"Removed {words.count(removed, 'finished schedule')}")


@click.command()
@common
def verify(as_json: bool) -> None:
    """Check the log and every schedule against the rules."""
    with progress("Verifying", "schedules") as advance:
        violations = schedule_core.verify(location(), progress=advance)
    if as_json:
        say_json([violation._asdict() for violation in violations])
    else:
        for line in [*map(str, violations)] or ["The log and every schedule obey the rules"]:
            say(line)
    if violations:
        raise click.ClickException(f"found {words.count(len(violations), 'violation')}")


@click.command()
@click.argument("stores", nargs=-1, metavar="[SOURCE] TARGET")
@common
def copy(stores: tuple[str, ...], as_json: bool) -> None:
    """Copy a whole store into an empty one.

    Ids and the log go with it. Each store is a SQLite file or a postgresql:// URL. SOURCE defaults to the usual one.
    """
    if len(stores) not in (1, 2):
        raise click.UsageError("give a TARGET, or a SOURCE and a TARGET")
    source, target = (location(), *stores)[-2:]
    with progress("Copying", "rows") as advance:
        copied = schedule_core.copy(source, target, progress=advance)
    if as_json:
        say_json({"copied": copied})
    else:
        say(f"Copied {words.count(copied, 'schedule')}")


@click.command()
@common
def migrate(as_json: bool) -> None:
    """Bring the store up to this release's format.

    It goes ahead even if schedule-core 0.1 is using the store. Every later call by 0.1 fails.
    """
    migrated = schedule_core.migrate(location())
    if as_json:
        say_json({"migrated": migrated})
    else:
        say("Migrated the store" if migrated else "The store is up to date")
