"""Sending statements and reading their answers, on our own connections and on the application's."""

import selectors
from abc import ABC, abstractmethod
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import psycopg
from psycopg import errors, postgres
from psycopg.pq import DiagnosticField, ExecStatus
from psycopg.pq.abc import PGconn, PGresult

from ..base import PATIENCE
from ..session import Parameters

SILENCE = PATIENCE + 5  # seconds without an answer, after which a connection counts as cut

# Every other type is read as text, JSON included, whatever adapters the application has registered.
_READERS: dict[int, Callable[[bytes], Any]] = {
    **{postgres.types[name].oid: int for name in ("int2", "int4", "int8", "oid")},
    **{postgres.types[name].oid: float for name in ("float4", "float8")},
    postgres.types["bool"].oid: lambda value: value == b"t",
    postgres.types["numeric"].oid: lambda value: Decimal(value.decode()),
}


class Answer:
    """To the last of the statements that were sent together."""

    def __init__(self, result: PGresult) -> None:
        self._result = result
        self.changed = result.command_tuples or 0

    def column(self, index: int = 0) -> list[Any]:
        read, get = _READERS.get(self._result.ftype(index), bytes.decode), self._result.get_value
        return [None if (value := get(row, index)) is None else read(value) for row in range(self._result.ntuples)]

    def row(self) -> list[Any]:
        return [self.column(index)[0] for index in range(self._result.nfields)]


class Channel(ABC):
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._cursor = psycopg.ClientCursor(connection)

    @abstractmethod
    def run(self, sql: str, parameters: Parameters | None = None) -> Answer:
        """One round trip, of any number of statements. Parameters are written `%(name)s`, as for psycopg."""


class ApplicationChannel(Channel):
    """It goes through psycopg, so the application's locking, transaction and time-outs apply."""

    def run(self, sql: str, parameters: Parameters | None = None) -> Answer:
        self._cursor.execute(sql, parameters)
        while self._cursor.nextset():
            pass
        assert self._cursor.pgresult is not None
        return Answer(self._cursor.pgresult)


class OwnChannel(Channel):
    """It gives up when no byte moves for too long. TCP never would, where a proxy keeps the connection open.

    psycopg has no such time-out, so this uses libpq's asynchronous calls, and does the waiting itself.
    """

    def __init__(self, connection: psycopg.Connection[Any], each: str = "") -> None:
        """`each` goes before all that is sent."""
        super().__init__(connection)
        self._pgconn, self._each = connection.pgconn, each

    def run(self, sql: str, parameters: Parameters | None = None) -> Answer:
        sql = sql if parameters is None else self._cursor.mogrify(sql, parameters)
        self._pgconn.send_query((self._each + sql).encode())
        while self._pgconn.flush():
            self._wait(selectors.EVENT_READ | selectors.EVENT_WRITE)
        last = None
        try:
            while (result := self._next_result()) is not None:
                last = result
                if result.status == ExecStatus.FATAL_ERROR:
                    self._next_result()  # nothing follows an error, but libpq has to see the end
                    break
        except psycopg.OperationalError:
            if last is None or last.status != ExecStatus.FATAL_ERROR:  # else the server said why it hung up
                raise
        assert last is not None
        if last.status == ExecStatus.FATAL_ERROR:
            raise _error(last)
        return Answer(last)

    def _next_result(self) -> PGresult | None:
        while self._pgconn.is_busy():
            self._wait(selectors.EVENT_READ)
        return self._pgconn.get_result()

    def _wait(self, events: int) -> None:
        if not receive(self._pgconn, SILENCE, events):
            raise psycopg.OperationalError(f"no answer for {SILENCE:g} s")


def receive(pgconn: PGconn, timeout: float, events: int = selectors.EVENT_READ) -> bool:
    """Wait for the socket, and hand libpq what has come. False if the time ran out."""
    # The default selector takes four system calls for one wait. Windows has no poll.
    with getattr(selectors, "PollSelector", selectors.SelectSelector)() as selector:
        selector.register(pgconn.socket, events)
        if not selector.select(timeout):
            return False
    pgconn.consume_input()
    return True


def notifications(pgconn: PGconn) -> list[bytes]:
    """Take the payloads that have come. libpq keeps each one until it is taken."""
    return [notification.extra for notification in iter(pgconn.notifies, None)]


def _error(result: PGresult) -> psycopg.Error:
    state = result.error_field(DiagnosticField.SQLSTATE)
    message = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message
    try:
        kind = errors.lookup(state.decode()) if state else psycopg.OperationalError
    except KeyError:
        kind = psycopg.DatabaseError
    return kind(message.decode(errors="replace"))
