"""Bringing a store of format 1 up to date: who does it, and when."""

from ..._db.base import Database
from ..._db.migration import Migration
from ..._model.errors import ScheduleError
from ..._runtime.clock import Clock
from ..._runtime.logs import logger
from ..schema import FORMAT, stored_format
from ..transaction import Transaction
from . import to_format_2

_RECENTLY = 60_000  # a lease that was renewed longer ago says nothing of its worker
_HOLDERS = f"""SELECT CAST(claimed_by AS TEXT) FROM schedules
    WHERE claimed_by IS NOT NULL AND lease_until > $now AND timed_at BETWEEN $now - {_RECENTLY} AND $now LIMIT 1"""


def upgrade(database: Database, clock: Clock, *, regardless: bool) -> bool:
    """Migrate, or wait for whoever is doing so. Returns whether this call did it."""
    try:
        with database.migration() as migration:
            with migration.read() as session:
                if stored_format(session, database.name) == FORMAT:
                    return False
            if regardless or not (sign := _sign_of_old_release(migration)):
                logger.info("migrating %s to format %d", database.name, FORMAT)
                with migration.changes() as changes:
                    # Again, under the write lock: on SQLite the turn is a file, which somebody could delete.
                    if stored_format(changes.session, database.name) == FORMAT:
                        return False
                    to_format_2.run(changes, Transaction(changes.session, clock.read(changes.session.server_time)))
                return True
    except ScheduleError as error:
        raise ScheduleError(error.code, f"{database.name} has format 1, and could not be migrated: {error}") from error
    raise ScheduleError(
        "store_error",
        f"{database.name} has format 1, and schedule-core 0.1 seems to be using it ({sign}). Migrating would make "
        "0.1's calls fail. Stop it and try again, or go ahead with migrate(db) or 'schedule-core migrate'",
    )


def _sign_of_old_release(migration: Migration) -> str | None:
    if (sign := migration.sign_of_old_release()) or migration.sees_every_worker:
        return sign
    with migration.read() as session:
        holders = Transaction(session, Clock(None).read(session.server_time)).column(_HOLDERS)
    return f"the worker {holders[0]} renewed a lease within the last minute" if holders else None
