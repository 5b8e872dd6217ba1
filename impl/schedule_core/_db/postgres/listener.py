"""A worker's connection for wake-ups. The poll covers whatever it misses."""

import os
import re
import threading
from collections.abc import Callable
from contextlib import closing, suppress

import psycopg

from ..._model.requests import Wake
from ..._runtime.clock import monotonic
from ..._runtime.forking import no_fork
from ..._runtime.logs import logger
from . import channel
from .pool import Connection

_LISTEN = 'LISTEN "schedule_core"'  # 0.1 says it without quotes, and a migration tells the two apart by that


class Listener:
    def __init__(self, connect: Callable[[], Connection], *, through_pooler: bool) -> None:
        self._connect, self._through_pooler = connect, through_pooler
        self._stop = threading.Event()
        self.connection: Connection | None = None

    def start(self, wake: Callable[[Wake], None]) -> None:
        threading.Thread(target=self._run, args=(wake,), name="schedule-listener", daemon=True).start()

    def stop(self) -> None:
        self._stop.set()

    def in_child(self) -> None:
        if self.connection is not None:
            # Kept open, it would outlive the parent unread. A proper close would end the parent's session too.
            with suppress(psycopg.Error):
                os.close(self.connection.fileno())
        self.connection, self._stop = None, threading.Event()

    def _run(self, wake: Callable[[Wake], None]) -> None:
        while not self._stop.is_set():
            with suppress(psycopg.Error):
                with no_fork:
                    connection = self.connection = self._connect()
                with closing(connection):
                    if not self._through_pooler and _is_pooled(connection):
                        logger.info("PostgreSQL is behind a pooler: changes by other processes are found by the poll")
                        return
                    self._relay(connection, wake)
            self._stop.wait(0.5)

    def _relay(self, connection: Connection, wake: Callable[[Wake], None]) -> None:
        server = channel.OwnChannel(connection)
        server.run(_LISTEN)
        wake(Wake(0))  # for whatever was announced while nobody listened
        checked = monotonic()
        while not self._stop.is_set():
            for payload in channel.notifications(connection.pgconn):
                ours = re.fullmatch(rb"(-?[0-9]{1,18}) ([0-9]{1,10})", payload)
                wake(Wake(int(ours[1]), int(ours[2])) if ours else Wake(0))
            channel.receive(connection.pgconn, 0.5)
            if monotonic() >= checked + channel.SILENCE:  # saying it again shows whether the server is still there
                server.run(_LISTEN)
                checked = monotonic()


def _is_pooled(connection: Connection) -> bool:
    """A pooler may lend our server session to others, who would inherit a LISTEN that we could never take back.

    It greets a client before it has chosen a session, and so with a process id of its own making.
    """
    return channel.OwnChannel(connection).run("SELECT pg_backend_pid()").row() != [connection.info.backend_pid]
