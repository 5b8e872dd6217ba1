"""How far the log can be read without passing an entry that has yet to commit.

Entries get their numbers in one order and commit in another. So a writer first takes a mark: a shared lock,
which blocks nobody, named after the last number given out. A reader stops at the lowest mark.
"""

from ..._model.errors import ScheduleError
from ..._runtime.clock import monotonic, sleep
from .advisory import FIRST_MARK_TAG
from .channel import Channel

LOG_SEQUENCE = "schedule_events_seq_seq"

# Each schema's marks have a tag of their own.
_TAG = f"(({FIRST_MARK_TAG} + coalesce(CAST(CAST(to_regclass('schedule_events') AS oid) AS bigint), 0) % 9973) << 48)"
# To a role without the grant, the view looks as if no number had been given out.
_LAST = """coalesce((SELECT last_value FROM pg_sequences
    WHERE schemaname = current_schema() AND sequencename = '{}'), 0)"""
_GRANTED = "has_sequence_privilege(to_regclass('{}'), 'USAGE, SELECT') IS NOT FALSE"
_LOWEST_MARK = f"""SELECT min((CAST(classid AS bigint) << 32 | CAST(objid AS bigint)) - {_TAG}) FROM pg_locks
    WHERE locktype = 'advisory' AND objsubid = 1 AND CAST(classid AS bigint) >> 16 = {_TAG} >> 48
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""

MAY_MARK = _GRANTED.format(LOG_SEQUENCE)
MARK = f"pg_advisory_xact_lock_shared({_TAG} + {_LAST.format(LOG_SEQUENCE)})"
# An application's transaction may hold more calls than the server has room for locks. Its first mark will do.
MARK_ONCE = f"""CASE WHEN current_setting('schedule_core.marked', true) IS DISTINCT FROM CAST({_TAG} AS text)
    THEN set_config('schedule_core.marked', CAST({_TAG} AS text), true) || {MARK} END"""


def missing_grant(channel: Channel, sequence: str) -> ScheduleError:
    schema, role = channel.run("SELECT quote_ident(current_schema()), quote_ident(current_user)").row()
    return ScheduleError("store_error", f"this role needs a grant: GRANT USAGE ON {schema}.{sequence} TO {role}")


def last_value(channel: Channel, sequence: str) -> int:
    """The last number that one of our sequences gave out, to any transaction."""
    last, granted = channel.run(f"SELECT {_LAST.format(sequence)}, {_GRANTED.format(sequence)}").row()
    if not granted:
        raise missing_grant(channel, sequence)
    return int(last)


def find(channel: Channel) -> int:
    last = last_value(channel, LOG_SEQUENCE)  # first: a later writer's numbers are all above it
    deadline = monotonic() + 0.25  # most writers are done by then, so a reader sees its own last entry
    while (lowest := channel.run(_LOWEST_MARK).column()[0]) is not None and lowest < last:
        if monotonic() > deadline:
            return int(lowest)
        sleep(0.002)
    return last
