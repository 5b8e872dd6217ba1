"""How a transaction begins and ends. Every setting is local to it, so none is left for a pooler to share."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.sql import quote

from ..base import PATIENCE, Mode
from . import channel, horizon
from .application import ApplicationChannel
from .channel import Channel, OwnChannel
from .pool import Connection
from .session import PostgresSession

LOCK_WAIT = PATIENCE  # seconds
BRIEF_LOCK_WAIT = 0.025  # for a caller whose connection others may need

CLOCK = "CAST(extract(epoch FROM clock_timestamp()) AS float8)"
# Workers outlive a server crash, so a claim that was lost would give its token out twice.
SYNC = "CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END"
# Every statement has an index, and the planner is left no other choice.
PLANS = dict.fromkeys(("jit", "enable_seqscan", "enable_bitmapscan", "enable_sort", "enable_hashjoin"), "off")
# What we change on the application's connection. The server keeps the old values for us.
_BORROWED = ("search_path", "client_encoding")
_SAVE = ", ".join(f"set_config('schedule_core.{name}', current_setting('{name}'), true)" for name in _BORROWED)
_RESTORE = ", ".join(f"set_config('{name}', current_setting('schedule_core.{name}'), true)" for name in _BORROWED)
_SAVEPOINT = ("SAVEPOINT schedule_core", "RELEASE schedule_core", "ROLLBACK TO schedule_core; RELEASE schedule_core")


def _set(**values: object) -> str:
    return "".join(f"SET LOCAL {name} = {value};" for name, value in values.items())


def _milliseconds(seconds: float) -> int:
    return int(seconds * 1000)


def search_only(schema: str) -> str:
    """SQL after which our names mean our tables. Temporary tables would come first if they were not named."""
    return _set(search_path=f"{quote(schema)}, pg_temp")


@contextmanager
def own(connection: Connection, mode: Mode, search: str, *, may_wait: bool) -> Iterator[PostgresSession]:
    """A whole transaction, on a connection of ours. `search` is from `search_only`."""
    settings = search + _set(lock_timeout=_milliseconds(LOCK_WAIT if may_wait else BRIEF_LOCK_WAIT), **PLANS)
    server = OwnChannel(connection, settings if mode is Mode.READ else "")
    try:
        if mode is Mode.READ:  # each statement is a transaction of its own, so there is none to end
            yield PostgresSession(server, *OwnChannel(connection).run(f"SELECT {CLOCK}").row())
            return
        if mode is Mode.SNAPSHOT:
            begin = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {settings} SELECT {CLOCK}"
            session = PostgresSession(server, *server.run(begin).row())
        else:
            # These free a cut-off worker's rows, whether the server is waiting to hear from it or to send to it.
            silence = _milliseconds(channel.SILENCE)
            settings += _set(idle_in_transaction_session_timeout=silence, tcp_user_timeout=silence)
            session = _writer(server, f"BEGIN ISOLATION LEVEL READ COMMITTED; {settings}", f"{horizon.MARK}, {SYNC}")
        yield session
        # Commits that notify take turns under a lock, which is always worth waiting for.
        session.finish("COMMIT" if may_wait else f"{_set(lock_timeout=_milliseconds(LOCK_WAIT))} COMMIT")
    except Exception:
        if connection.info.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
            with suppress(psycopg.Error):
                server.run("ROLLBACK")  # so that the pool can keep the connection
        raise


@contextmanager
def joined(server: ApplicationChannel, search: str, *, writes: bool) -> Iterator[PostgresSession]:
    """A savepoint in the application's transaction, or a whole one if it autocommits. A rollback undoes settings."""
    begin, end, undo = _SAVEPOINT if server.in_transaction else ("BEGIN", "COMMIT", "ROLLBACK")
    try:
        server.command(f"{begin}; SELECT {_SAVE}; {_set(client_encoding='UTF8')}")
        with server.loan.cancellable(in_mid_statement=True):
            yield (session := _writer(server, search, horizon.MARK_ONCE if writes else "NULL"))
        server.command(f"{session.announcement()} SELECT {_RESTORE}; {end}")
    except BaseException:
        with suppress(psycopg.Error):  # the connection is lost, and its transaction with it
            server.command(undo)
        raise


def _writer(server: Channel, begin: str, effects: str) -> PostgresSession:
    now, granted, *_ = server.run(f"SELECT {CLOCK}, {horizon.MAY_MARK}, {effects}", first=begin).row()
    if not granted:
        raise horizon.missing_grant(server, horizon.LOG_SEQUENCE)
    return PostgresSession(server, now)
