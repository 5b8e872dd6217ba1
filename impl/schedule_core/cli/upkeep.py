"""The commands that look after a whole store."""

from dataclasses import asdict
from datetime import timedelta

import click

import schedule_core

from .. import _words as words
from .options import common, existing, location
from .output import fields, progress, say, say_json
from .parsing import DURATION


@click.command()
@click.option("--max-wait", type=DURATION, default="5m", show_default=True, help="How long due work may go unclaimed.")
@common
def status(max_wait: timedelta, as_json: bool) -> None:
    """Check that due work is being taken up. Exits 1 if not."""
    with existing() as registry:
        stats, name = registry.stats(), registry.location
    overdue, unclaimed = stats.oldest_overdue, stats.oldest_unclaimed
    healthy = unclaimed is None or unclaimed <= max_wait
    if as_json:
        say_json({"database": name, "healthy": healthy, **asdict(stats)})
    else:
        fields(
            {
                "Database": name,
                "Schedules": ", ".join(f"{n:,} {status}" for status, n in stats.counts.items() if n) or "none",
                "Overdue": "nothing" if overdue is None else f"for up to {words.roughly(overdue)}",
                "Unclaimed": None if unclaimed is None else f"for up to {words.roughly(unclaimed)}",
                "Running": [f"{n:,} on {worker}" for worker, n in stats.leases.items()] or "nothing",
            }
        )
    if unclaimed is not None and not healthy:
        raise click.ClickException(f"due work has waited {words.roughly(unclaimed)}: is 'schedule-core run' running?")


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
    """Copy a whole store into an empty one, ids and log included.

    Each is a SQLite file or a postgresql:// URL. SOURCE defaults to the usual database.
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
