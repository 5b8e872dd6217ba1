"""Making and recognising a store, its indexes, and the conditions that they share with queries."""

from collections.abc import Iterable
from contextlib import suppress

from .._db.base import Database, Mode
from .._db.session import Session
from .._db.tables import TABLES
from .._model.errors import ScheduleError
from .._runtime.clock import Clock
from .rules import FAILING, STUCK

FORMAT = 2
FORMAT_1_TABLES = {"schedules", "schedule_events", "schedule_meta"}

# Each of these must be spelled in a query exactly as in its index, or the index is not used.
FREE = "status = 'scheduled' AND claimed_by IS NULL"
READY_AT = "(CASE WHEN delayed_until > scheduled_at THEN delayed_until ELSE scheduled_at END)"
LEASED_IN = "coalesce(moved_from, queue)"
UNFINISHED = "(status = 'scheduled' OR status = 'paused')"
NOT_DISPATCHED = "status <> 'dispatched'"
PUT_OFF = "(status = 'paused' OR delayed_until IS NOT NULL)"
KEYED = f"key IS NOT NULL AND {UNFINISHED}"
HAS_SKIPS = f"stretches IS NOT NULL AND {UNFINISHED}"
TROUBLED = f"""(streak >= {FAILING} OR interruptions >= {STUCK}
    OR gave_up_at IS NOT NULL OR undeclared_at IS NOT NULL OR set_aside_at IS NOT NULL)"""
# The most pressing trouble of such a row, and since when. One that a user has paused has been seen to.
TROUBLE = f"""(CASE WHEN NOT {UNFINISHED} THEN CASE WHEN gave_up_at IS NOT NULL THEN 'ended' END
    WHEN set_aside_at IS NOT NULL THEN 'set_aside' WHEN undeclared_at IS NOT NULL THEN 'undeclared'
    WHEN status = 'paused' THEN NULL WHEN interruptions >= {STUCK} THEN 'interrupted'
    WHEN streak >= {FAILING} THEN 'failing' ELSE 'gave_up' END)"""
TROUBLE_AT = "(coalesce(undeclared_at, gave_up_at, 0))"

# A drain touches only indexes whose order follows the due times or the log, and `schedules_status`.
INDEXES = (
    # The last column lets a listing step over those that are between attempts without reading their rows.
    f"CREATE INDEX schedules_ready ON schedules (queue, {READY_AT}, id, delayed_until) WHERE {FREE}",
    f"CREATE INDEX schedules_put_off ON schedules (status, scheduled_at, id, queue) WHERE {PUT_OFF}",
    f"CREATE INDEX schedules_held ON schedules (({LEASED_IN})) WHERE claimed_by IS NOT NULL",
    "CREATE INDEX schedules_delayed ON schedules (timed_at) WHERE delayed_until IS NOT NULL",
    f"CREATE INDEX schedules_skipping ON schedules (high_water) WHERE {HAS_SKIPS}",
    "CREATE INDEX schedules_zoned ON schedules (zone_data) WHERE zone_data IS NOT NULL",
    f"CREATE INDEX schedules_troubled ON schedules ({TROUBLE}, {TROUBLE_AT}) WHERE {TROUBLED}",
    f"CREATE INDEX schedules_status ON schedules (status, id) WHERE {NOT_DISPATCHED}",
    "CREATE INDEX schedules_creator ON schedules (created_by, status, id) WHERE created_by IS NOT NULL",
    f"CREATE UNIQUE INDEX schedules_key ON schedules (key) WHERE {KEYED}",
    "CREATE INDEX schedules_key_history ON schedules (key, id) WHERE key IS NOT NULL",
    "CREATE INDEX schedule_events_schedule ON schedule_events (place, seq)",
    "CREATE INDEX schedule_events_outcome ON schedule_events (outcome, seq) WHERE outcome IS NOT NULL",
    # An expression, or PostgreSQL might serve a query for one queue from the index above.
    "CREATE INDEX schedule_events_queue ON schedule_events (queue, (outcome || ''), seq) WHERE queue IS NOT NULL",
    "CREATE UNIQUE INDEX schedule_counters_key ON schedule_counters (measure, queue, outcome, bucket)",
    "CREATE INDEX schedule_sets_name ON schedule_sets (name, declared)",
)

HELD = "schedules ${USING schedules_held} WHERE claimed_by IS NOT NULL"
IN_FLIGHT = f"{HELD} AND abandoned = 0"  # the log has the end of a run that was abandoned
HAS_OUTCOME = "coalesce(outcome, '') <> ''"  # spelled so that it leads the planner to no index
DELAYED = "schedules ${USING schedules_delayed} WHERE delayed_until IS NOT NULL"
WAITING = f"schedules ${{USING schedules_ready}} WHERE {FREE}"
AT_PLACES = "schedules $BY_PLACE WHERE $PLACE ${AMONG places}"

_FREE_TEXT = {"prompt", "job", "payload", "rule", "limits", "owed", "stretches", "last_error", "details"}
_FREE_TEXT |= {"created_by", "key"}


def value_of(column: str) -> str:
    """The cast keeps a damaged value from failing the whole query."""
    return f"CAST({column} AS TEXT)" if column in _FREE_TEXT else column


def array(columns: Iterable[str]) -> str:
    """SQL for these columns as one JSON array.

    Rows travel this way because sqlite3 gives up the GIL for every column that it fetches, and beside one
    busy thread each of those costs 5 ms.
    """
    return f"$ARRAY({', '.join(map(value_of, columns))})"


def ensure(database: Database, clock: Clock, *, create: bool, regardless: bool = False) -> bool:
    """Check the format, and make or migrate the tables if need be. What we cannot use is left untouched.

    Returns whether it migrated them. It does that beside a running 0.1 only if told to go ahead `regardless`.
    """
    with database.session(Mode.READ) as session:
        found = stored_format(session, database.name)
    if found == 1:
        from .migrations import upgrade  # it uses the rest of the store, which uses this module

        return upgrade(database, clock, regardless=regardless)
    if found is not None:
        with suppress(ScheduleError):  # a restored backup needs preparing again, but a read-only one cannot be
            database.prepare()
        return False
    if not create:
        raise ScheduleError("store_error", f"{database.name} holds no schedule-core tables")
    database.prepare()
    with database.session(Mode.DURABLE) as session:
        session.lock_all()
        if stored_format(session, database.name) is None:
            for table, columns in TABLES.items():
                session.create_table(table, columns)
            for index in INDEXES:
                session.execute(index, {})
            session.execute("INSERT INTO schedule_meta VALUES ('format', $format)", {"format": str(FORMAT)})
            return False
    return ensure(database, clock, create=False, regardless=regardless)  # another process made it, perhaps a 0.1


def stored_format(session: Session, name: str) -> int | None:
    """None if the database has none of our tables."""
    found = TABLES.keys() & session.tables()
    if not found:
        return None
    if "schedule_meta" in found:
        version = "".join(session.column("SELECT value FROM schedule_meta WHERE name = 'format'", {}))
        if version.isdecimal() and int(version) > FORMAT:
            raise ScheduleError("store_error", f"{name} has the newer format {version}: upgrade schedule-core")
        if version == "1" and found >= FORMAT_1_TABLES:
            return 1
        if version == str(FORMAT) and TABLES.keys() <= set(session.tables()):  # a migration may have just committed
            return FORMAT
    raise ScheduleError(
        "store_error", f"{name} has a table {min(found)} that is damaged or not ours: use another database"
    )
