"""PostgreSQL: many writers at once, on many machines, all going by the server's clock."""

import os
import re
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from ..._model.errors import InputError, ScheduleError
from ..._runtime.clock import monotonic
from ..._runtime.forking import no_fork
from ..base import PATIENCE, Conflict, Database, Mode
from ..session import Session
from .session import CLOCK, MARK, MARK_ONCE, WORDS, PostgresSession

SILENCE = PATIENCE + 5  # seconds without an answer, after which a connection counts as cut

_IDENTITY = """SELECT concat_ws('/', extract(epoch FROM pg_postmaster_start_time()), current_database(),
    CAST(to_regclass('schedule_meta') AS oid))"""


def _settings(**values: object) -> str:
    """They are local to one transaction, so that they work through a pooler."""
    return "".join(f"SET LOCAL {name} = {value};" for name, value in values.items())


# Every statement has an index, and the planner is left no other choice.
_PLANS = dict.fromkeys(("jit", "enable_seqscan", "enable_bitmapscan", "enable_sort", "enable_hashjoin"), "off")
_SETTINGS = _settings(lock_timeout=int(PATIENCE * 1000), **_PLANS)


def _begin(mode: Mode) -> str:
    if mode is Mode.READ:  # each statement is a transaction of its own, so there is none to end
        return f"SELECT {CLOCK}"
    if mode is Mode.SNAPSHOT:
        return f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_SETTINGS} SELECT {CLOCK}"
    # These free a cut-off worker's rows, whether the server is waiting to hear from it or to send to it.
    limits = _settings(idle_in_transaction_session_timeout=int(SILENCE * 1000), tcp_user_timeout=int(SILENCE * 1000))
    # Every write is synced: workers outlive a server crash, so a lost claim would give its token out twice.
    return f"""BEGIN ISOLATION LEVEL READ COMMITTED; {_SETTINGS}{limits} SELECT {CLOCK}, {MARK},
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


class Postgres(Database):
    words = WORDS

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
    def session(self, mode: Mode, *, for_worker: bool = False) -> Iterator[Session]:
        pooled, session = bool(self._idle), None
        try:
            with self._borrow() as connection:
                session = PostgresSession(connection, _begin(mode), _SETTINGS if mode is Mode.READ else "")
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
            look = f"SELECT {CLOCK}, ({_IDENTITY}), current_setting('transaction_isolation')"
            identity, isolation = PostgresSession(connection, look).opening
            if identity != self._identity:  # ours changes when the server restarts
                with self.session(Mode.READ) as ours:
                    (self._identity,) = ours.column(_IDENTITY, {})
            if identity != self._identity:
                raise InputError("invalid_rule", f"connection is not to this registry's database, {self.name}")
            with connection.transaction():
                yield (session := PostgresSession(connection, f"SELECT {CLOCK}, {MARK_ONCE}"))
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
