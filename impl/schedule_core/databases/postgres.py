"""PostgreSQL: many writers at once, on many machines, all going by the server's clock."""

import json
import os
import re
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row
from psycopg.types.string import TextLoader

from ..clock import monotonic, sleep
from ..errors import InputError, ScheduleError
from ..forking import no_fork
from .base import PATIENCE, Conflict, Database, Mode, Parameters, Rows, Session
from .tables import TABLES

SILENCE = PATIENCE + 5  # seconds without an answer, after which a connection counts as cut

_NUMBERS = {"schedules": "id", "schedule_events": "seq"}
# The top 16 bits of an advisory lock's name set ours apart from the application's, and from another schema's.
_TAG = "((20000 + coalesce(CAST(CAST(to_regclass('schedule_events') AS oid) AS bigint), 0) % 9973) << 48)"
# The limit cuts nothing off. Without it the planner would reckon with a hundred rows.
_GIVEN = "(SELECT given FROM jsonb_array_elements(:rows) AS given LIMIT :count) AS chunk"
_CLOCK = "CAST(extract(epoch FROM clock_timestamp()) AS float8)"
_LAST_SEQ = "coalesce(pg_sequence_last_value(to_regclass('schedule_events_seq_seq')), 0)"
_IDENTITY = """SELECT concat_ws('/', extract(epoch FROM pg_postmaster_start_time()), current_database(),
    CAST(to_regclass('schedule_meta') AS oid))"""
# Entries get their numbers in one order and commit in another. So a writer first takes a shared lock,
# which blocks nobody, named after the last number given out; a reader stops at the lowest such name.
_MARK = f"pg_advisory_xact_lock_shared({_TAG} + {_LAST_SEQ})"
# An application's transaction may hold more calls than the server has room for locks. Its first mark will do.
_MARK_ONCE = f"""CASE WHEN current_setting('schedule_core.marked', true) IS DISTINCT FROM CAST({_TAG} AS text)
    THEN set_config('schedule_core.marked', CAST({_TAG} AS text), true) || {_MARK} END"""
_LOWEST_MARK = f"""SELECT min((CAST(classid AS bigint) << 32 | CAST(objid AS bigint)) - {_TAG}) FROM pg_locks
    WHERE locktype = 'advisory' AND objsubid = 1 AND CAST(classid AS bigint) >> 16 = {_TAG} >> 48
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


def _settings(**values: object) -> str:
    """They are local to one transaction, so that they work through a pooler."""
    return "".join(f"SET LOCAL {name} = {value};" for name, value in values.items())


# Every statement has an index, and the planner is left no other choice.
_PLANS = dict.fromkeys(("jit", "enable_seqscan", "enable_bitmapscan", "enable_sort", "enable_hashjoin"), "off")
_SETTINGS = _settings(lock_timeout=int(PATIENCE * 1000), **_PLANS)


def _begin(mode: Mode) -> str:
    if mode is Mode.READ:  # each statement is a transaction of its own, so there is none to end
        return f"SELECT {_CLOCK}"
    if mode is Mode.SNAPSHOT:
        return f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_SETTINGS} SELECT {_CLOCK}"
    # These free a cut-off worker's rows, whether the server is waiting to hear from it or to send to it.
    limits = _settings(idle_in_transaction_session_timeout=int(SILENCE * 1000), tcp_user_timeout=int(SILENCE * 1000))
    # Every write is synced: workers outlive a server crash, so a lost claim would give its token out twice.
    return f"""BEGIN ISOLATION LEVEL READ COMMITTED; {_SETTINGS}{limits} SELECT {_CLOCK}, {_MARK},
        CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END"""


class _Connection(psycopg.Connection[Any]):
    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        return super().wait(_until_silent(gen), 0.5, timeout)


def _until_silent(exchange: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Give up when no byte moves for too long. TCP never would, where a proxy keeps the line open."""
    heard, ready = monotonic(), None
    try:
        while True:
            if ready := (yield exchange.send(ready)):
                heard = monotonic()
            elif monotonic() - heard > SILENCE:
                raise psycopg.OperationalError(f"no answer for {SILENCE:g} s")
    except StopIteration as end:
        return end.value


@lru_cache(maxsize=512)
def _translate(sql: str) -> tuple[str, list[str]]:
    """The statement in PostgreSQL's words, and the names of its parameters that are arrays."""
    arrays = re.findall(r"\bIN :(\w+)", sql)
    for pattern, replacement in (
        (r"%", "%%"),
        (r"\bIN :(\w+)", r"= ANY(CAST(:\1 AS bigint[]))"),
        (r"\bIN (\(SELECT (?s:.*)\))", r"= ANY(ARRAY\1)"),  # as a join, it may be answered by walking the table
        (r"""(?<![:"]):([a-z_]+)""", r"%(\1)s"),
        (r"INDEXED BY \w+|NOT INDEXED", ""),
        (r"json_valid\(\w+\)", "TRUE"),  # such columns are of type json
        (r"\bjson_(array|object)\(", r"json_build_\1("),
        (r"\bgroup_concat\(", "string_agg("),
    ):
        sql = re.sub(pattern, replacement, sql)
    if made := re.match(r"CREATE TABLE (\w+)", sql):
        # A queue's statistics are always stale, and send the planner to the wrong index. With none it does well.
        # And finished work lingers at the head of the line's index until a vacuum, so that must come sooner.
        blind = ", ".join(f"ALTER {name} SET STATISTICS 0" for name in TABLES[made[1]])
        sql += f"; ALTER TABLE {made[1]} {blind}, SET (autovacuum_vacuum_scale_factor = 0.05)"
    return sql, arrays


class _Session(Session):
    due: int | None = None

    def __init__(self, connection: psycopg.Connection[Any], begin: str, each: str = "") -> None:
        """`begin` ends by reading the clock. `each` goes before every statement."""
        self._cursor, self._each = psycopg.ClientCursor(connection, row_factory=tuple_row), each
        self._cursor.adapters.register_loader("json", TextLoader)
        self.server_time, *self.opening = self._cursor.execute(begin).set_result(-1).fetchall()[0]

    def _send(self, sql: str, parameters: Parameters) -> psycopg.ClientCursor[Any]:
        sql, arrays = _translate(sql)
        literals = {name: f"{{{parameters[name][1:-1]}}}" for name in arrays}
        self._cursor.execute(self._each + sql, {**parameters, **literals})
        return self._cursor.set_result(-1) if self._each else self._cursor

    def finish(self, sql: str = "") -> None:
        """Send the announcement, if there is one, in the same round trip as `sql`."""
        if sql := sql if self.due is None else f"NOTIFY schedule_core, '{self.due:d}'; {sql}":
            self._cursor.execute(sql)

    def execute(self, sql: str, parameters: Parameters) -> int:
        return self._send(sql, parameters).rowcount

    def column(self, sql: str, parameters: Parameters) -> list[Any]:
        return [row[0] for row in self._send(sql, parameters).fetchall()]

    def insert(self, table: str, columns: Sequence[str], rows: Rows) -> Sequence[int]:
        names, values = ", ".join(columns), _typed(table, columns)
        sql = f"INSERT INTO {table} ({names}) SELECT {', '.join(values)} FROM {_GIVEN}"
        return [number for chunk in _chunks(rows) for number in self._numbered(sql, table, chunk)]

    def append(self, sql: str, parameters: Parameters) -> Sequence[int]:
        return self._numbered(sql, "schedule_events", parameters)

    def _numbered(self, sql: str, table: str, parameters: Parameters) -> list[int]:
        sql = f"WITH new AS ({sql} RETURNING {_NUMBERS[table]} AS number) SELECT json_agg(number) FROM new"
        return sorted(json.loads(self.column(sql, parameters)[0] or "[]"))

    def update(self, columns: Sequence[str], rows: Rows) -> None:
        *values, number = _typed("schedules", [*columns, "id"])
        changes = ", ".join(f"{name} = {value}" for name, value in zip(columns, values, strict=True))
        for chunk in _chunks(rows):
            self.execute(f"UPDATE schedules SET {changes} FROM {_GIVEN} WHERE id = {number}", chunk)

    def tables(self) -> list[str]:
        sql = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema() AND tablename LIKE 'schedule%'"
        return self.column(sql, {})

    def last_number(self, table: str, at_least: int = 0) -> int:
        sequence = f"CAST(pg_get_serial_sequence('{table}', '{_NUMBERS[table]}') AS regclass)"
        last: int = self.column(f"SELECT coalesce(pg_sequence_last_value({sequence}), 0)", {})[0]
        if last < at_least:
            self.execute(f"SELECT setval({sequence}, :floor)", {"floor": at_least})
        return max(last, at_least)

    def lock_all(self) -> None:
        self.execute(f"SELECT pg_advisory_xact_lock({19999 << 48})", {})

    def log_horizon(self) -> int:
        last: int = self.column(f"SELECT {_LAST_SEQ}", {})[0]  # first: a later writer's numbers are all above it
        deadline = monotonic() + 0.25  # most writers are done by then, so a reader sees its own last entry
        while (lowest := self.column(_LOWEST_MARK, {})[0]) is not None and lowest < last:
            if monotonic() > deadline:
                return int(lowest)
            sleep(0.002)
        return last

    def announce(self, due: int) -> None:
        self.due = due


def _typed(table: str, columns: Sequence[str]) -> list[str]:
    """SQL for each column's value in `given`, a JSON array."""
    types = (TABLES[table][name].format_map(Postgres.words).split()[0] for name in columns)
    return [f"CAST(given ->> {index} AS {kind})" for index, kind in enumerate(types)]


def _chunks(rows: Rows) -> Iterator[Parameters]:
    """The rows as `_GIVEN` takes them, in pieces that each make a short statement."""
    start = size = 0
    for end, row in enumerate(rows, 1):
        size += 1000 + sum([len(value) for value in row if type(value) is str])
        if size > 4 << 20 or end == len(rows):
            yield {"rows": json.dumps(rows[start:end], ensure_ascii=False), "count": end - start}
            start, size = end, 0


class Postgres(Database):
    words = {  # noqa: RUF012
        "number": "bigint GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY",
        "integer": "bigint",
        "json": "json",
        "id": ", id",
        "seq": ", seq",
    }

    def __init__(self, url: str) -> None:
        try:
            settings: dict[str, Any] = conninfo_to_dict(url)
            host, port, database = (settings.get(part, "") for part in ("host", "port", "dbname"))
            # Messages quote these three, and a slip in the URL can put some of the password in any of them.
            sound = re.fullmatch("[0-9,]*", port) and not re.search("[@=]", host + database)
        except (psycopg.Error, ValueError):
            sound = False  # and libpq's own message would quote the URL
        if not sound or "\0" in url:
            raise InputError(
                "invalid_rule",
                "the PostgreSQL URL is malformed: write postgresql://user:password@host:port/database?name=value, "
                "and percent-encode any @, / or % in the password",
            )
        # Keepalives stop a firewall from forgetting a connection that waits in the pool.
        defaults = {"connect_timeout": int(PATIENCE), "keepalives_idle": 60, "application_name": "schedule-core"}
        self._settings: dict[str, Any] = defaults | settings | {"client_encoding": "utf8"}
        self.name = f"postgresql://{host}{port and ':'}{port}/{database}"
        self._identity: str | None = None
        self._listener: _Connection | None = None
        self._stop = threading.Event()
        super().__init__()

    def _connect(self) -> _Connection:
        return _Connection.connect(autocommit=True, prepare_threshold=None, **self._settings)

    def _reusable(self, connection: _Connection) -> bool:
        return connection.pgconn.transaction_status == TransactionStatus.IDLE

    @contextmanager
    def session(self, mode: Mode) -> Iterator[Session]:
        pooled, session = bool(self._idle), None
        try:
            with self._borrow() as connection:
                session = _Session(connection, _begin(mode), _SETTINGS if mode is Mode.READ else "")
                try:
                    yield session
                except (ScheduleError, errors.UniqueViolation):
                    connection.rollback()  # it is sound, and so worth keeping
                    raise
                session.finish("" if mode is Mode.READ else "COMMIT")
        except psycopg.Error as error:
            if isinstance(error, psycopg.OperationalError) and (error.sqlstate or "57P").startswith("57P"):
                self._drop_idle()  # the line is cut or the server has gone, so the others are no better
                if pooled and session is None:
                    raise Conflict("store_error", f"lost the connection to {self.name}") from None
            raise self._mapped(error) from None

    @contextmanager
    def join(self, connection: Any) -> Iterator[Session]:
        if not isinstance(connection, psycopg.Connection):
            raise InputError(
                "invalid_rule", f"connection must be a psycopg.Connection, not {type(connection).__name__}"
            )
        isolation = None
        try:
            # Unless it autocommits, this begins its transaction, which makes the block below a savepoint.
            look = f"SELECT {_CLOCK}, ({_IDENTITY}), current_setting('transaction_isolation')"
            identity, isolation = _Session(connection, look).opening
            if identity != self._identity:  # ours changes when the server restarts
                with self.session(Mode.READ) as ours:
                    (self._identity,) = ours.column(_IDENTITY, {})
            if identity != self._identity:
                raise InputError("invalid_rule", f"connection is not to this registry's database, {self.name}")
            with connection.transaction():
                yield (session := _Session(connection, f"SELECT {_CLOCK}, {_MARK_ONCE}"))
                session.finish()
        except psycopg.Error as error:
            # At a stricter level a second try would see the same snapshot, and lose again.
            raise self._mapped(error, again=isolation == "read committed") from None

    def _mapped(self, error: psycopg.Error, *, again: bool = True) -> ScheduleError:
        text = " ".join((error.diag.message_primary or str(error)).split())
        if isinstance(error, errors.UniqueViolation | errors.DeadlockDetected | errors.SerializationFailure):
            message = f"another transaction changed {self.name} first ({text}): try again in a new one"
            return (Conflict if again else ScheduleError)("store_busy", message)
        if isinstance(error, errors.LockNotAvailable):
            return ScheduleError("store_busy", f"another transaction is holding rows in {self.name}: try again")
        return ScheduleError("store_error", f"cannot use {self.name}: {text}")

    def listen(self, worker: str, wake: Callable[[int], None]) -> None:
        threading.Thread(target=self._relay, args=(wake,), name="schedule-listener", daemon=True).start()

    def _relay(self, wake: Callable[[int], None]) -> None:
        while not self._stop.is_set():
            with suppress(psycopg.Error):  # the poll covers any gap
                with no_fork:
                    connection = self._listener = self._connect()
                with closing(connection):
                    connection.execute("LISTEN schedule_core")
                    wake(0)  # for whatever was announced while nobody listened
                    check_at = monotonic() + SILENCE
                    while not self._stop.is_set():
                        for notice in connection.notifies(timeout=0.5):
                            wake(int(notice.payload) if re.fullmatch(r"-?[0-9]{1,18}", notice.payload) else 0)
                        if monotonic() >= check_at:  # saying it again shows whether the line is still open
                            connection.execute("LISTEN schedule_core")
                            check_at = monotonic() + SILENCE
            self._stop.wait(0.5)

    def close(self, leases_last: float = 0) -> None:
        self._stop.set()
        super().close()

    def in_child(self) -> None:
        if self._listener is not None:
            # Kept open, it would outlive the parent unread. A proper close would end the parent's session too.
            with suppress(psycopg.Error):
                os.close(self._listener.fileno())
        self._listener, self._stop = None, threading.Event()
