"""Sending statements and reading their answers. `application` does it on connections that are not ours."""

import selectors
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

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


class Answer(NamedTuple):
    """What the last statement gave, if several were sent together."""

    columns: Sequence[list[Any]]
    changed: int

    def column(self) -> list[Any]:
        return self.columns[0]

    def row(self) -> list[Any]:
        return [column[0] for column in self.columns]


def answer(result: PGresult) -> Answer:
    def column(index: int) -> list[Any]:
        read, get = _READERS.get(result.ftype(index), bytes.decode), result.get_value
        return [None if (value := get(row, index)) is None else read(value) for row in range(result.ntuples)]

    return Answer([column(index) for index in range(result.nfields)], result.command_tuples or 0)


class Channel(ABC):
    @abstractmethod
    def run(self, sql: str, parameters: Parameters | None = None, *, first: str = "") -> Answer:
        """Parameters are written `%(name)s`, as for psycopg, whose errors it raises.

        `first` is any number of statements, each with its semicolon. They share the round trip if the driver allows.
        """


class OwnChannel(Channel):
    """It gives up when no byte moves for too long. TCP never would, where a proxy keeps the connection open.

    psycopg has no such time-out, so this uses libpq's asynchronous calls, and does the waiting itself.
    """

    def __init__(self, connection: psycopg.Connection[Any], prefix: str = "") -> None:
        """`prefix` is SQL that is sent before every statement."""
        self._cursor = psycopg.ClientCursor(connection)
        self._pgconn, self._prefix = connection.pgconn, prefix

    def run(self, sql: str, parameters: Parameters | None = None, *, first: str = "") -> Answer:
        sql = sql if parameters is None else self._cursor.mogrify(sql, parameters)
        self._pgconn.send_query((self._prefix + first + sql).encode())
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
        return answer(last)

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
    return error_for(state.decode() if state else None, message.decode(errors="replace"))


def error_for(sqlstate: str | None, message: str) -> psycopg.Error:
    try:
        kind = errors.lookup(sqlstate) if sqlstate else psycopg.OperationalError
    except KeyError:
        kind = psycopg.DatabaseError
    return kind(message)
