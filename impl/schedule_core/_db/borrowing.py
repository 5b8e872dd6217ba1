"""What an application passes as `connection=`, unwrapped down to its driver's connection.

An ORM is asked only to begin its transaction, and to say when that ends. The statements go to the driver, so each
dialect has one way to join a transaction, whoever manages it. A library that is not yet imported cannot have made the
object, so none is imported to find out.
"""

import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from .._model.errors import InputError, ScheduleError

T = TypeVar("T")
Hook = Callable[[], None]


class Driver(NamedTuple):
    module: str
    name: str
    is_async: bool = False


SQLITE3 = Driver("sqlite3", "Connection")
AIOSQLITE = Driver("aiosqlite", "Connection", is_async=True)
PSYCOPG = Driver("psycopg", "Connection")
ASYNC_PSYCOPG = Driver("psycopg", "AsyncConnection", is_async=True)
PSYCOPG2 = Driver("psycopg2.extensions", "connection")
ASYNCPG = Driver("asyncpg", "Connection", is_async=True)

_ORM, _ENGINE, _ASYNCIO = "sqlalchemy.orm", "sqlalchemy.engine", "sqlalchemy.ext.asyncio"
_ACCEPTED = (
    "pass a Session, Connection, AsyncSession or AsyncConnection of SQLAlchemy, Django's connection, "
    "a sqlite3.Connection, or a Connection or AsyncConnection of psycopg"
)
_NEEDS_ASYNCIO = "it is async, so await a task's aenqueue or a call of AsyncScheduleRegistry, or pass a sync connection"


class Loan:
    """The application's object, for the length of one call. The asyncio front lends through a subclass."""

    has_loop = False

    def __init__(self, given: Any) -> None:
        self.given = given

    def wait(self, step: Coroutine[Any, Any, T]) -> T:
        """Run a step of an async driver on its loop."""
        step.close()
        raise self.refusal(_NEEDS_ASYNCIO)

    @contextmanager
    def cancellable(self, *, in_mid_statement: bool) -> Iterator[None]:
        """Marks the part of a call that a savepoint can undo. Elsewhere, a cancellation has to wait."""
        yield

    def refusal(self, advice: str) -> InputError:
        return InputError("invalid_rule", f"connection cannot be a {_type_name(self.given)}: {advice}")


class Borrowed(NamedTuple):
    driver: Driver
    connection: Any  # the driver's own
    loan: Loan
    on_commit: Callable[[Hook], None]  # it does nothing where the library offers no such hook


def borrow(given: Any, *drivers: Driver) -> Borrowed:
    """`drivers` are those of the registry's database."""
    loan = given if isinstance(given, Loan) else Loan(current(given))
    connection, on_commit = _unwrap(loan)
    driver = next((each for each in drivers if _is(connection, each.module, each.name)), None)
    if driver is None:
        names = " or ".join(dict.fromkeys(each.module.partition(".")[0] for each in drivers))
        raise loan.refusal(f"its driver gives a {_type_name(connection)}, and this registry's database needs {names}")
    if driver.is_async and not loan.has_loop:
        raise loan.refusal(_NEEDS_ASYNCIO)
    return Borrowed(driver, connection, loan, on_commit)


def current(given: Any) -> Any:
    """The session that a scoped session stands for. It depends on the thread or task that asks."""
    return given() if _is(given, _ORM, "scoped_session") or _is(given, _ASYNCIO, "async_scoped_session") else given


async def check_out(given: Any) -> None:
    """Let an AsyncSession wait for its pool now, while that takes no thread and can be cancelled."""
    if _is(given, _ASYNCIO, "AsyncSession"):
        with _sqlalchemy_errors():
            await given.connection()


def _unwrap(loan: Loan) -> tuple[Any, Callable[[Hook], None]]:
    given = loan.given
    if any(_is(given, driver.module, driver.name) for driver in (SQLITE3, PSYCOPG, ASYNC_PSYCOPG)):
        return given, lambda hook: None
    if _is(given, _ORM, "Session") or _is(given, _ENGINE, "Connection"):
        return _unwrap_sqlalchemy(given, loan)
    if _is_async_sqlalchemy(given):
        unwrapped: tuple[Any, Callable[[Hook], None]] = loan.wait(given.run_sync(_unwrap_sqlalchemy, loan))
        return unwrapped
    default = getattr(sys.modules.get("django.db"), "connection", None)
    if given is default or _is(given, "django.db.backends.base.base", "BaseDatabaseWrapper"):
        return _unwrap_django(given, loan)
    raise loan.refusal(_ACCEPTED)


def _unwrap_sqlalchemy(given: Any, loan: Loan) -> tuple[Any, Callable[[Hook], None]]:
    is_session = _is(given, _ORM, "Session")
    with _sqlalchemy_errors():
        if (given.get_bind() if is_session else given).dialect.is_async and not _is_async_sqlalchemy(loan.given):
            raise loan.refusal("its driver is async, so pass its AsyncSession or AsyncConnection, and await the call")
        connection = given.connection() if is_session else given
        # SQLAlchemy begins at its first statement, and commits nothing before. With asyncpg, only it can send BEGIN.
        connection.exec_driver_sql("SELECT 1").close()
        raw = connection.connection.driver_connection

    def on_commit(hook: Hook) -> None:
        from sqlalchemy import event

        # A listener cannot be removed while it runs. So each object gets one, which is idle unless a hook waits.
        if given not in _hooks:
            # A connection tells just before it commits. A claim waits for the write lock, and so for the commit.
            event.listen(given, *(("after_transaction_end", _session_ended) if is_session else ("commit", _run_hooks)))
        _hooks.setdefault(given, []).append(hook)

    return raw, on_commit


_hooks: WeakKeyDictionary[Any, list[Hook]] = WeakKeyDictionary()


def _session_ended(session: Any, transaction: Any) -> None:
    if transaction.parent is None:
        _run_hooks(session)


def _run_hooks(owner: Any) -> None:
    hooks, _hooks[owner] = _hooks[owner], []
    for hook in hooks:
        hook()


@contextmanager
def _sqlalchemy_errors() -> Iterator[None]:
    from sqlalchemy.exc import DBAPIError, SQLAlchemyError, UnboundExecutionError

    try:
        yield
    except UnboundExecutionError:
        raise InputError(
            "invalid_rule", "connection is a session without one engine: pass session.connection(bind_arguments=...)"
        ) from None
    except SQLAlchemyError as error:
        cause = error.orig if isinstance(error, DBAPIError) else error
        # An application that sends its own BEGIN IMMEDIATE waits for the write lock here.
        locked = getattr(cause, "sqlite_errorname", "").startswith("SQLITE_BUSY")
        raise ScheduleError("store_busy" if locked else "store_error", f"cannot use connection: {cause}") from error


def _unwrap_django(given: Any, loan: Loan) -> tuple[Any, Callable[[Hook], None]]:
    from django.db import Error, transaction

    if loan.has_loop:
        raise loan.refusal("it belongs to one thread, so pass it to a ScheduleRegistry, inside sync_to_async")

    def on_commit(hook: Hook) -> None:
        with suppress(transaction.TransactionManagementError):  # without atomic(), Django has no hook
            transaction.on_commit(hook, using=given.alias)

    try:
        with given.cursor() as cursor:
            return cursor.connection, on_commit
    except Error as error:
        raise ScheduleError("store_error", f"cannot use connection: {error}") from error


def _is_async_sqlalchemy(given: Any) -> bool:
    return _is(given, _ASYNCIO, "AsyncSession") or _is(given, _ASYNCIO, "AsyncConnection")


def _is(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _type_name(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}"
