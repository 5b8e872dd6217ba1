"""Making and recognising a store, its indexes, and the fragments of SQL that they depend on."""

from collections.abc import Iterable
from contextlib import suppress

from .._db.base import Database, Mode
from .._db.session import Session
from .._db.tables import TABLES
from .._model.errors import ScheduleError

FORMAT = 1

# Each of these must be spelled in a query exactly as in its index, or the index is not used.
FREE = "status = 'scheduled' AND claimed_by IS NULL"
READY_AT = "(CASE WHEN retry_at > scheduled_at THEN retry_at ELSE scheduled_at END)"
KEYED = "key IS NOT NULL AND (status = 'scheduled' OR status = 'paused')"
LEAPT = "stretches IS NOT NULL AND (status = 'scheduled' OR status = 'paused')"

HELD = "FROM schedules INDEXED BY schedules_held WHERE claimed_by IS NOT NULL"
DELAYED = "FROM schedules INDEXED BY schedules_delayed WHERE retry_at IS NOT NULL"
IN_LINE = f"FROM schedules INDEXED BY schedules_ready WHERE {FREE} AND queue = :queue"

_INDEXES = (
    f"INDEX schedules_ready ON schedules (queue, {READY_AT}{{id}}) WHERE {FREE}",
    "INDEX schedules_held ON schedules (claimed_by) WHERE claimed_by IS NOT NULL",
    "INDEX schedules_delayed ON schedules (timed_at) WHERE retry_at IS NOT NULL",
    f"INDEX schedules_leapt ON schedules (high_water) WHERE {LEAPT}",
    "INDEX schedules_status ON schedules (status{id})",
    "INDEX schedules_creator ON schedules (created_by, status{id}) WHERE created_by IS NOT NULL",
    f"UNIQUE INDEX schedules_key ON schedules (key) WHERE {KEYED}",
    "INDEX schedule_events_schedule ON schedule_events (schedule_id{seq})",
)
_FREE_TEXT = {"prompt", "job", "payload", "rule", "limits", "stretches", "last_error", "details", "created_by", "key"}


def array(columns: Iterable[str]) -> str:
    """SQL for these columns as one JSON array.

    Rows travel this way because sqlite3 gives up the GIL for every column that it fetches, and beside one
    busy thread each of those costs 5 ms. The cast keeps a damaged value from failing the whole query.
    """
    return f"json_array({', '.join(f'CAST({name} AS TEXT)' if name in _FREE_TEXT else name for name in columns)})"


def ensure(database: Database, *, create: bool) -> None:
    """Check the format, and make the tables if there are none. What we cannot use is left untouched."""
    with database.session(Mode.READ) as session:
        present = _present(session, database.name)
    if present:
        with suppress(ScheduleError):  # a restored backup needs preparing again, but a read-only one cannot be
            database.prepare()
        return
    if not create:
        raise ScheduleError("store_error", f"{database.name} holds no schedule-core tables")
    database.prepare()
    with database.session(Mode.DURABLE) as session:
        session.lock_all()
        if _present(session, database.name):
            return
        for table, columns in TABLES.items():
            body = ",\n".join(
                f"  {name} {kind.format_map(database.words).format(name)}" for name, kind in columns.items()
            )
            session.execute(f"CREATE TABLE {table} (\n{body}\n)", {})
        for index in _INDEXES:
            session.execute(f"CREATE {index}".format_map(database.words), {})
        session.execute("INSERT INTO schedule_meta VALUES ('format', :format)", {"format": str(FORMAT)})


def _present(session: Session, name: str) -> bool:
    found = TABLES.keys() & session.tables()
    if not found:
        return False
    if "schedule_meta" in found:
        version = "".join(session.column("SELECT value FROM schedule_meta WHERE name = 'format'", {}))
        if version.isdecimal() and int(version) > FORMAT:
            raise ScheduleError("store_error", f"{name} has the newer format {version}: upgrade schedule-core")
        if version == str(FORMAT) and len(found) == len(TABLES):
            return True
    raise ScheduleError(
        "store_error", f"{name} has a table {min(found)} that is damaged or not ours: use another database"
    )
