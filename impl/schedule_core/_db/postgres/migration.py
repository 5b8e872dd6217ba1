"""Migrating a store in place, so that its grants, sequences, views and foreign keys stay as they are.

It is all one transaction, on a connection of its own that waits for an answer however long that takes.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from psycopg import errors

from ..._model.errors import ScheduleError
from ..._runtime.clock import monotonic, sleep
from ..base import PATIENCE
from ..migration import SETTLING, TURN_RETRY_INTERVAL, Changes, Migration
from ..session import Rows, Session
from ..tables import TABLES
from . import advisory, transactions
from .address import identifier
from .application import channel_for
from .pool import Connection
from .session import DIALECT, PostgresSession

_TURN = f"""SELECT pg_try_advisory_xact_lock(
    {advisory.MIGRATION} + CAST(CAST(to_regclass('schedule_meta') AS oid) AS bigint))"""
# Not every version has them all. The 60 s limits end the transaction of a process that has frozen or been killed.
_SETTINGS = {
    "statement_timeout": "0",
    "transaction_timeout": "0",
    "lock_timeout": f"{PATIENCE:.0f}s",
    "idle_in_transaction_session_timeout": "60s",
    "tcp_user_timeout": "60s",
    **transactions.PLANS,
}
_SET = """SELECT set_config(name, given.value, true) FROM pg_settings
    JOIN json_each_text(%(settings)s) AS given ON given.key = name"""
# Unlike 0.1's, our connections have a version in their name, and quote the channel. No row says which schema it uses.
_OLD_CONNECTIONS = """SELECT pg_stat_clear_snapshot();
    SELECT concat('it is connected, as server process ', pid, ' from ' || host(client_addr)) FROM pg_stat_activity
    WHERE datname = current_database() AND pid <> pg_backend_pid()
    AND (application_name = 'schedule-core' OR query = 'LISTEN schedule_core') LIMIT 1"""
_OWNER = "SELECT pg_get_userbyid(relowner), pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = {}"
_SCHEDULES = "to_regclass('schedules')"
_GRANTS = """SELECT format('GRANT %%s ON %%s TO %%s%%s', privilege_type, CAST(%(new)s AS text),
        CASE grantee WHEN 0 THEN 'PUBLIC' ELSE quote_ident(pg_get_userbyid(grantee)) END,
        CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
    FROM pg_class, aclexplode(relacl) WHERE oid = to_regclass(%(model)s) AND grantee <> relowner"""
_SEQUENCES = """SELECT CAST(CAST(objid AS regclass) AS text) FROM pg_depend JOIN pg_class ON oid = objid
    WHERE refobjid = to_regclass(%(table)s) AND relkind = 'S' AND classid = to_regclass('pg_class')"""
_COLUMNS = "SELECT attname FROM pg_attribute WHERE attrelid = to_regclass(%(table)s) AND attnum > 0"
_IS_USED = """SELECT 1 FROM pg_depend JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
    WHERE attrelid = to_regclass(%(table)s) AND attname = %(column)s"""
_TRIGGERS = """SELECT json_build_array(tgname, CASE tgenabled WHEN 'A' THEN 'ALWAYS' ELSE '' END) FROM pg_trigger
    WHERE tgrelid = to_regclass(%(table)s) AND NOT tgisinternal AND tgenabled IN ('O', 'A')"""


@contextmanager
def migration(connection: Connection, search: str) -> Iterator[Migration]:
    """Those who wait hold no transaction, so they leave a pooler's connections free."""
    channel = channel_for(connection)
    while not channel.run(f"BEGIN ISOLATION LEVEL READ COMMITTED; {search} {_TURN}").column()[0]:
        channel.run("ROLLBACK")
        sleep(TURN_RETRY_INTERVAL)
    channel.run(_SET, {"settings": json.dumps(_SETTINGS)})
    yield _Migration(PostgresSession(channel, *channel.run(f"SELECT {transactions.CLOCK}").row()))


class _Migration(Migration, Changes):
    session: PostgresSession

    def __init__(self, session: PostgresSession) -> None:
        self.session, self._run = session, session.channel.run
        self._before_commit: list[str] = []

    def read(self) -> AbstractContextManager[Session]:
        return nullcontext(self.session)

    def sign_of_old_release(self) -> str | None:
        deadline = monotonic() + SETTLING
        while found := self._run(_OLD_CONNECTIONS).column():
            if monotonic() > deadline:
                return str(found[0])
            sleep(TURN_RETRY_INTERVAL)
        return None

    @contextmanager
    def changes(self) -> Iterator[Changes]:
        owner, is_ours = self._run(_OWNER.format(_SCHEDULES)).row()
        if not is_ours:
            raise ScheduleError("store_error", f"only the role {owner}, which owns the tables, may change them")
        self._lock_tables()
        yield self
        self._run("; ".join([*self._before_commit, f"SELECT {transactions.SYNC}", "COMMIT"]))

    def _lock_tables(self) -> None:
        deadline = monotonic() + PATIENCE
        while True:
            try:
                self._run("SAVEPOINT locking; LOCK TABLE schedules, schedule_events; RELEASE locking")
                return
            except errors.DeadlockDetected:  # some transactions take them in the other order
                if monotonic() > deadline:
                    raise
                self._run("ROLLBACK TO locking")

    def rename_column(self, table: str, old: str, new: str) -> None:
        self._run(f"ALTER TABLE {table} RENAME COLUMN {old} TO {new}")

    def reshape(self, table: str, values: Mapping[str, str], dropped: Collection[str] = ()) -> None:
        for trigger, when in map(json.loads, self._run(_TRIGGERS, {"table": table}).column()):
            self._run(
                f"ALTER TABLE {table} DISABLE TRIGGER {identifier(trigger)}"
            )  # a migration is no change by a user
            self._before_commit.append(f"ALTER TABLE {table} ENABLE {when} TRIGGER {identifier(trigger)}")
        old = self._run(_COLUMNS, {"table": table}).column()
        for name in (name for name in TABLES[table] if name not in old):
            kind = "bigint" if name == "place" else DIALECT.column_type(TABLES[table][name], name)
            self._run(f"ALTER TABLE {table} ADD COLUMN {name} {kind}, ALTER {name} SET STATISTICS 0")
        values = {**values, "place": "schedule"} if "place" in TABLES[table] else values
        self._run(f"UPDATE {table} SET {', '.join(f'{name} = {value}' for name, value in values.items())}")
        if "place" in values:
            self._run(f"ALTER TABLE {table} ALTER place SET NOT NULL")
        for column in dropped:
            if not self._run(_IS_USED, {"table": table, "column": column}).column():
                self._run(f"ALTER TABLE {table} DROP COLUMN {column}")

    def add_table(self, table: str) -> None:
        self.session.create_table(table, TABLES[table])
        owner, _ = self._run(_OWNER.format(_SCHEDULES)).row()
        self._run(f"ALTER TABLE {table} OWNER TO {identifier(owner)}")
        sequences = self._run(_SEQUENCES, {"table": table}).column()
        for new, model in {table: "schedules", **dict.fromkeys(sequences, "schedules_id_seq")}.items():
            for grant in self._run(_GRANTS, {"new": new, "model": model}).column():
                self._run(grant)

    def update(self, table: str, columns: Sequence[str], key: str, rows: Rows) -> None:
        self.session.update(table, columns, key, rows)
