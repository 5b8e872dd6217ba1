"""A store on a server: opening it, lending its connections, and saying what went wrong."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import psycopg
from psycopg import errors
from psycopg.pq import TransactionStatus
from psycopg.sql import quote

from ..._model.errors import InputError, ScheduleError
from ..._model.requests import Wake
from ..._runtime.forking import no_fork
from ..base import Conflict, Database, Mode
from ..migration import Migration
from ..session import Session
from . import address, application, transactions
from .channel import OwnChannel
from .listener import Listener
from .migration import migration
from .pool import Connection, Pool
from .session import PostgresSession

_IDENTITY = """concat_ws('/', extract(epoch FROM pg_postmaster_start_time()),
    (SELECT oid FROM pg_database WHERE datname = current_database()))"""
_ENCODINGS = ("UTF8", "SQL_ASCII")  # those that hold any text. The second stores whatever bytes it is given


class Postgres(Database):
    has_clock = True

    def __init__(self, url: str) -> None:
        self._address = address.parse(url)
        self.name = self._address.name
        self._callers = Pool(self._connect, self._reusable, size=6, lock_waiters=4)
        # Never lent to callers, so the worker keeps what it has opened even when the server is full.
        self._workers = Pool(self._connect, self._reusable, size=2, lock_waiters=2)
        self._listener = Listener(self._connect, through_pooler=self._address.listen)
        super().__init__()
        self._idle = self._callers.idle
        try:
            self._identity, self._search = self._examine()
        except BaseException:
            self.close()
            raise

    def _examine(self) -> tuple[str, str]:
        """Refuse a database that we cannot use. Returns its identity, and the SQL that selects our schema."""
        path = self._address.search_path
        choose = "" if path is None else f"SELECT set_config('search_path', {quote(path)}, true);"
        query = f"{choose} SELECT {_IDENTITY}, current_schema(), current_setting('server_encoding')"
        try:
            with self._callers.borrow() as (connection, _):
                identity, schema, encoding = OwnChannel(connection).run(query).row()
        except psycopg.Error as error:
            raise self._mapped(error) from None
        if encoding not in _ENCODINGS:
            raise ScheduleError(
                "store_error",
                f"{self.name} has the encoding {encoding}, which cannot hold all text: use a database made with "
                "ENCODING 'UTF8', and move any schedules there with pg_dump",
            )
        if schema is None:
            raise ScheduleError(
                "store_error",
                f"{self.name} has no schema {path or 'on its search path'} that this role may use: "
                "create it, or grant USAGE on it",
            )
        return identity, transactions.search_only(schema)

    def _connect(self) -> Connection:
        connection = psycopg.connect(autocommit=True, prepare_threshold=None, **self._address.settings)
        connection.pgconn.nonblocking = 1  # or sending to a silent server could wait for ever
        return connection

    def _reusable(self, connection: Connection) -> bool:
        return connection.info.transaction_status == TransactionStatus.IDLE

    @contextmanager
    def session(self, mode: Mode, *, for_worker: bool = False) -> Iterator[PostgresSession]:
        self.require_open()
        pool, loan, session = self._workers if for_worker else self._callers, None, None
        try:
            with (
                pool.borrow() as (connection, loan),
                transactions.own(connection, mode, self._search, may_wait=loan.may_wait) as session,
            ):
                yield session
        except psycopg.Error as error:
            if loan is not None and _is_cut(error):
                self.drop_idle()  # they were probably cut too
                if loan.reused and session is None:
                    raise Conflict("store_error", f"lost the connection to {self.name}") from None
            if loan is not None and not loan.may_wait and isinstance(error, errors.LockNotAvailable):
                pool.give_way()
                raise Conflict("store_busy", str(self._mapped(error))) from None
            raise self._mapped(error) from None

    @contextmanager
    def join(self, connection: object, *, writes: bool = True) -> Iterator[Session]:
        theirs, isolation = application.channel_for(connection), None
        try:
            # Unless it autocommits, this begins its transaction, which makes our part a savepoint.
            query = f"SELECT {_IDENTITY}, current_setting('transaction_isolation')"
            identity, isolation = theirs.run(query).row()
            if identity != self._identity:  # read ours again, since a restart of the server changes it
                with self.session(Mode.READ) as ours:
                    (self._identity,) = ours.channel.run(f"SELECT {_IDENTITY}").row()
            if identity != self._identity:
                raise InputError("invalid_rule", f"connection is not to this registry's database, {self.name}")
            with transactions.joined(theirs, self._search, writes=writes) as session:
                yield session
        except psycopg.Error as error:
            # At a stricter level a second try would see the same snapshot, and lose again.
            raise self._mapped(error, again=isolation == "read committed") from None

    @contextmanager
    def migration(self) -> Iterator[Migration]:
        self.drop_idle()
        try:
            with no_fork, closing(self._connect()) as connection, migration(connection, self._search) as turn:
                yield turn
        except psycopg.Error as error:
            raise self._mapped(error) from None

    def _mapped(self, error: psycopg.Error, *, again: bool = True) -> ScheduleError:
        text = " ".join((error.diag.message_primary or str(error)).split())
        if isinstance(error, errors.UniqueViolation | errors.DeadlockDetected | errors.SerializationFailure):
            message = f"another transaction changed {self.name} first ({text}): try again in a new one"
            return (Conflict if again else ScheduleError)("store_busy", message)
        if isinstance(error, errors.LockNotAvailable):
            return ScheduleError("store_busy", f"another transaction is holding rows in {self.name}: try again")
        return ScheduleError("store_error", f"cannot use {self.name}: {text}")

    def listen(self, worker: str, wake: Callable[[Wake], None]) -> None:
        self._listener.start(wake)

    def close(self, leases_last: float = 0) -> None:
        self._listener.stop()
        self._callers.close()
        self._workers.close()
        super().close()

    def in_child(self) -> None:
        self._listener.in_child()

    def drop_idle(self) -> None:
        self._callers.drop_idle()
        self._workers.drop_idle()


def _is_cut(error: psycopg.Error) -> bool:
    """Whether the network, a pooler (08) or the server (57P) has ended the connection."""
    return isinstance(error, psycopg.OperationalError) and (error.sqlstate or "08").startswith(("08", "57P"))
