"""PostgreSQL: many writers at once, on many machines, all going by the server's clock."""

import json
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row
from psycopg.types.string import TextLoader

from ..clock import monotonic, sleep
from ..errors import InputError, ScheduleError
from .base import PATIENCE, Conflict, Database, Mode, Parameters, Rows, Session
from .tables import TABLES

SILENCE = PATIENCE + 5  # seconds without an answer, after which a connection counts as cut

_NUMBERS = {"schedules": "id", "schedule_events": "seq"}
# The top 16 bits of an advisory lock's name set ours apart from the application's, and from another schema's.
_TAG = "((20000 + coalesce(CAST(CAST(to_regclass('schedule_events') AS oid) AS bigint), 0) % 9973) << 48)"
_CLOCK = "CAST(extract(epoch FROM clock_timestamp()) AS float8)"
_LAST_SEQ = "coalesce(pg_sequence_last_value(to_regclass('schedule_events_seq_seq')), 0)"
_IDENTITY = "SELECT current_database() || '/' || coalesce(CAST(to_regclass('schedule_meta') AS oid), 0)"
# Entries get their numbers in one order and commit in another. So a writer first takes a shared lock,
# which blocks nobody, named after the last number given out; a reader stops at the lowest such name.
_MARK = f"pg_advisory_xact_lock_shared({_TAG} + {_LAST_SEQ})"
_LOWEST_MARK = f"""SELECT min((CAST(classid AS bigint) << 32 | CAST(objid AS bigint)) - {_TAG}) FROM pg_locks
    WHERE locktype = 'advisory' AND objsubid = 1 AND CAST(classid AS bigint) >> 16 = {_TAG} >> 48
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
# Settings are local to each transaction, so that they work through a pooler. A queue's statistics are
# always stale, and every statement has an index, so the planner is left no other choice.
_SETTINGS = "".join(
    f"SET LOCAL {setting};"
    for setting in (
        f"lock_timeout = {PATIENCE * 1000:.0f}",
        *(f"{name} = off" for name in ("jit", "enable_seqscan", "enable_bitmapscan", "enable_sort")),
    )
)
_WRITE = (
    f"BEGIN ISOLATION LEVEL READ COMMITTED; {_SETTINGS}"
    f"SET LOCAL idle_in_transaction_session_timeout = {SILENCE * 1000:.0f};"  # frees a cut-off worker's rows
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';"
    f"SELECT {_CLOCK}, {_MARK}"
)
_BEGIN = {
    Mode.READ: f"BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY; {_SETTINGS} SELECT {_CLOCK}",
    Mode.SNAPSHOT: f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_SETTINGS} SELECT {_CLOCK}",
    Mode.WRITE: _WRITE,  # workers outlive a server crash, so a claim that was lost would give its token out twice
    Mode.DURABLE: _WRITE,
}


class _Connection(psycopg.Connection[Any]):
    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        # TCP cannot tell a silent proxy from a slow server, so every wait has an end.
        return super().wait(gen, interval, SILENCE if timeout is None else timeout)


@lru_cache(maxsize=512)
def _translate(sql: str) -> str:
    for pattern, replacement in (
        (r"%", "%%"),
        (r"\bIN :(\w+)", r"= ANY(CAST(translate(:\1, '[]', '{}') AS bigint[]))"),
        (r"""(?<![:"]):([a-z_]+)""", r"%(\1)s"),
        (r"INDEXED BY \w+", ""),
        (r"json_valid\(\w+\)", "TRUE"),  # such columns are of type json
        (r"\bjson_(array|object)\(", r"json_build_\1("),
        (r"\bgroup_concat\(", "string_agg("),
    ):
        sql = re.sub(pattern, replacement, sql)
    return sql


class _Session(Session):
    def __init__(self, connection: psycopg.Connection[Any], begin: str) -> None:
        self._cursor = psycopg.ClientCursor(connection, row_factory=tuple_row)
        self._cursor.adapters.register_loader("json", TextLoader)
        self._cursor.execute(begin)
        self.server_time = self._cursor.set_result(-1).fetchall()[0][0]

    def execute(self, sql: str, parameters: Parameters) -> int:
        return self._cursor.execute(_translate(sql), parameters).rowcount

    def column(self, sql: str, parameters: Parameters) -> list[Any]:
        return [row[0] for row in self._cursor.execute(_translate(sql), parameters).fetchall()]

    def insert(self, table: str, columns: Sequence[str], rows: Rows) -> Sequence[int]:
        names, values = ", ".join(columns), _typed(table, columns)
        sql = f"INSERT INTO {table} ({names}) SELECT {', '.join(values)} FROM jsonb_array_elements(:rows) AS given"
        return [number for chunk in _chunks(rows) for number in self._numbered(sql, table, {"rows": chunk})]

    def append(self, sql: str, parameters: Parameters) -> Sequence[int]:
        return self._numbered(sql, "schedule_events", parameters)

    def _numbered(self, sql: str, table: str, parameters: Parameters) -> list[int]:
        sql = f"WITH new AS ({sql} RETURNING {_NUMBERS[table]} AS number) SELECT json_agg(number) FROM new"
        return sorted(json.loads(self.column(sql, parameters)[0] or "[]"))

    def update(self, columns: Sequence[str], rows: Rows) -> None:
        *values, number = _typed("schedules", [*columns, "id"])
        changes = ", ".join(f"{name} = {value}" for name, value in zip(columns, values, strict=True))
        sql = f"UPDATE schedules SET {changes} FROM jsonb_array_elements(:rows) AS given WHERE id = {number}"
        for chunk in _chunks(rows):
            self.execute(sql, {"rows": chunk})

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
        self.execute("SELECT pg_notify('schedule_core', :due)", {"due": str(due)})


def _typed(table: str, columns: Sequence[str]) -> list[str]:
    """SQL for each column's value in `given`, a JSON array."""
    types = (TABLES[table][name].format_map(Postgres.words).split()[0] for name in columns)
    return [f"CAST(given ->> {index} AS {kind})" for index, kind in enumerate(types)]


def _chunks(rows: Rows) -> Iterator[str]:
    """The rows as JSON, in pieces that each make a short statement."""
    start, size = 0, 16
    while start < len(rows):
        text = json.dumps(rows[start : start + size])
        if len(text) > 32 << 20 and size > 1:
            size //= 2
            continue
        yield text
        start, size = start + size, min(size * 8, 4096) if len(text) < 1 << 20 else size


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
            # An unescaped @ or / in a password turns the rest of it into the host, port or database.
            sound = not any("@" in settings.get(part, "") for part in ("host", "port", "dbname"))
        except (psycopg.Error, ValueError):
            sound = False  # and libpq's own message would quote the URL
        if not sound:
            raise InputError(
                "invalid_rule", "the PostgreSQL URL is malformed: percent-encode any @, / or % in its password"
            )
        self._settings = {"connect_timeout": int(PATIENCE), "application_name": "schedule-core", **settings}
        host, port, database = (settings.get(part, "") for part in ("host", "port", "dbname"))
        self.name = f"postgresql://{host}{port and ':'}{port}/{database}"
        self._stop = threading.Event()
        super().__init__()

    def _connect(self) -> _Connection:
        settings: dict[str, Any] = self._settings | {"client_encoding": "utf8"}
        return _Connection.connect(autocommit=True, prepare_threshold=None, **settings)

    def _reusable(self, connection: _Connection) -> bool:
        return connection.pgconn.transaction_status == TransactionStatus.IDLE

    @contextmanager
    def session(self, mode: Mode) -> Iterator[Session]:
        pooled, session = bool(self._idle), None
        try:
            with self._borrow() as connection:
                session = _Session(connection, _BEGIN[mode])
                try:
                    yield session
                except ScheduleError:
                    connection.rollback()
                    raise
                connection.commit()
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
        try:
            # Unless it autocommits, this begins its transaction, which makes the block below a savepoint.
            if _Session(connection, f"SELECT {_CLOCK}").column(_IDENTITY, {}) != self._identity:
                raise InputError("invalid_rule", f"connection is not to this registry's database, {self.name}")
            with connection.transaction():
                yield _Session(connection, f"SELECT {_CLOCK}, {_MARK}")
        except psycopg.Error as error:
            raise self._mapped(error) from None

    @cached_property
    def _identity(self) -> list[str]:
        self._drop_idle()  # they may be stale, and this must not fail for that
        with self.session(Mode.READ) as session:
            return session.column(_IDENTITY, {})

    def _mapped(self, error: psycopg.Error) -> ScheduleError:
        text = " ".join((error.diag.message_primary or str(error)).split())
        if password := self._settings.get("password"):
            text = text.replace(str(password), "***")
        if isinstance(error, errors.UniqueViolation | errors.DeadlockDetected):
            return Conflict("store_busy", f"{self.name} kept changing under this call: {text}")
        if isinstance(error, errors.LockNotAvailable):
            return ScheduleError("store_busy", f"another transaction is holding rows in {self.name}: try again")
        return ScheduleError("store_error", f"cannot use {self.name}: {text}")

    def listen(self, worker: str, wake: Callable[[int], None]) -> None:
        threading.Thread(target=self._relay, args=(wake, self._stop), name="schedule-listener", daemon=True).start()

    def _relay(self, wake: Callable[[int], None], stop: threading.Event) -> None:
        while not stop.is_set():
            with suppress(psycopg.Error), self._connect() as connection:  # the poll covers any gap
                check_at = 0.0
                while not stop.is_set():
                    if monotonic() >= check_at:  # saying it again shows whether the line is still open
                        connection.execute("LISTEN schedule_core")
                        if not check_at:
                            wake(0)  # for whatever was announced while nobody listened
                        check_at = monotonic() + SILENCE
                    for notice in connection.notifies(timeout=0.5):
                        wake(int(notice.payload) if re.fullmatch(r"-?[0-9]{1,18}", notice.payload) else 0)
            stop.wait(0.5)

    def close(self, leases_last: float = 0) -> None:
        self._stop.set()
        super().close()

    def in_child(self) -> None:
        self._stop = threading.Event()
