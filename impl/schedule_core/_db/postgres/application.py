"""A channel on the application's connection, for each driver. Its locking, transaction and time-outs apply."""

from abc import abstractmethod
from collections.abc import Callable
from importlib import import_module
from typing import Any

import psycopg
from psycopg import postgres
from psycopg.pq import PipelineStatus, TransactionStatus

from ..._model.errors import InputError
from ..borrowing import ASYNC_PSYCOPG, ASYNCPG, PSYCOPG, PSYCOPG2, Borrowed, Driver, borrow
from ..session import Parameters
from .channel import Answer, Channel, answer, error_for

_JSON = postgres.types["json"].oid


class ApplicationChannel(Channel):
    def __init__(self, borrowed: Borrowed) -> None:
        self._connection, self.loan = borrowed.connection, borrowed.loan

    @property
    def in_transaction(self) -> bool:
        return bool(self._connection.info.transaction_status != TransactionStatus.IDLE)

    def run(self, sql: str, parameters: Parameters | None = None, *, first: str = "") -> Answer:
        # The drivers differ in how they bind values and infer their types, and an application may change both.
        filled = sql if parameters is None else sql % {name: _literal(value) for name, value in parameters.items()}
        return self._send(first, filled)

    def command(self, sql: str) -> None:
        """Any number of statements, whose answers do not matter."""
        self._send(sql, "")

    @abstractmethod
    def _send(self, first: str, last: str) -> Answer: ...


def _literal(value: object) -> str:
    """Text is spelled so that no setting changes its meaning. It is only ever sent as UTF-8."""
    if isinstance(value, str):
        return "E'" + value.replace("\\", "\\\\").replace("'", "''").replace("\0", "\\000") + "'"
    assert value is None or isinstance(value, int | float)
    return "NULL" if value is None else f" {value}"  # the space keeps two minus signs from starting a comment


class _Psycopg(ApplicationChannel):
    def __init__(self, borrowed: Borrowed) -> None:
        super().__init__(borrowed)
        if not self._connection.closed and self._connection.info.pipeline_status != PipelineStatus.OFF:
            raise InputError("invalid_rule", "connection is in pipeline mode: call this outside its pipeline()")

    def _send(self, first: str, last: str) -> Answer:
        with psycopg.ClientCursor(self._connection) as cursor:
            return _last_answer(cursor.execute(first + last))


class _AsyncPsycopg(_Psycopg):
    def _send(self, first: str, last: str) -> Answer:
        return self.loan.wait(self._ask(first + last))

    async def _ask(self, sql: str) -> Answer:
        async with psycopg.AsyncClientCursor(self._connection) as cursor:
            return _last_answer(await cursor.execute(sql))


def _last_answer(cursor: psycopg.Cursor[Any] | psycopg.AsyncCursor[Any]) -> Answer:
    while cursor.nextset():
        pass
    assert cursor.pgresult is not None
    return answer(cursor.pgresult)


class _Psycopg2(ApplicationChannel):
    """It does not notice that we change the client encoding, so text goes both ways as bytes."""

    def _send(self, first: str, last: str) -> Answer:
        psycopg2, extensions = import_module("psycopg2"), import_module("psycopg2.extensions")
        codec = extensions.encodings[self._connection.encoding]
        try:
            with self._connection.cursor(cursor_factory=extensions.cursor) as cursor:
                as_it_came = extensions.new_type((_JSON,), "JSON", lambda text, _: text and text.encode(codec))
                for kind in (extensions.BYTES, as_it_came):
                    extensions.register_type(kind, cursor)
                cursor.execute((first + last).encode())
                rows = cursor.fetchall() if last and cursor.description else []
                columns = [[_decoded(row[index]) for row in rows] for index, _ in enumerate(cursor.description or ())]
                return Answer(columns, cursor.rowcount)
        except psycopg2.Error as error:
            raise error_for(error.pgcode, error.diag.message_primary or str(error)) from error


def _decoded(value: object) -> object:
    return value.decode() if isinstance(value, bytes) else value


class _Asyncpg(ApplicationChannel):
    """It gives rows only for a statement that is sent alone."""

    @property
    def in_transaction(self) -> bool:
        return bool(self._connection.is_in_transaction())

    def _send(self, first: str, last: str) -> Answer:
        asyncpg = import_module("asyncpg")
        try:
            return self.loan.wait(self._ask(first, last))
        except (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError) as error:
            message = getattr(error, "message", None) or str(error) or type(error).__name__
            raise error_for(getattr(error, "sqlstate", None), message) from error

    async def _ask(self, first: str, last: str) -> Answer:
        if first:
            await self._connection.execute(first)
        if not last:
            return Answer([], 0)
        # The unnamed statement takes no place in the connection's cache, or on a server that a pooler shares.
        statement = await self._connection.prepare(last, name="")
        if [column.type.oid for column in statement.get_attributes()] == [_JSON]:  # the application would decode it
            return await self._ask("", f"SELECT CAST(line AS text) FROM ({last}) AS lines (line)")
        rows = await statement.fetch()
        columns = [[row[index] for row in rows] for index, _ in enumerate(statement.get_attributes())]
        count = statement.get_statusmsg().rpartition(" ")[2]
        return Answer(columns, int(count) if count.isdigit() else 0)


_CHANNELS: dict[Driver, Callable[[Borrowed], ApplicationChannel]] = {
    PSYCOPG: _Psycopg,
    ASYNC_PSYCOPG: _AsyncPsycopg,
    PSYCOPG2: _Psycopg2,
    ASYNCPG: _Asyncpg,
}


def channel_for(connection: object) -> ApplicationChannel:
    borrowed = borrow(connection, *_CHANNELS)
    return _CHANNELS[borrowed.driver](borrowed)
