"""Running a piece of work in a transaction, and then telling the world: other workers, the logger and the hook."""

import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from .._db import Location, open_database
from .._db.base import PATIENCE, Conflict, Mode
from .._db.session import Session
from .._model.checks import compact
from .._model.errors import shown
from .._model.passwords import REACH, hide_passwords
from .._model.records import Event
from .._model.requests import ANY_QUEUE, WAKE_HORIZON, Wake
from .._runtime.clock import Clock, monotonic
from .._runtime.logs import logger
from . import log, schema
from .transaction import Transaction

P = ParamSpec("P")
T = TypeVar("T")
Work = Callable[Concatenate[Transaction, P], T]


HEAD_START = 0.0008  # seconds, about what it takes to wake and make a claim


class Observer(NamedTuple):
    """This registry's own worker."""

    wake: Callable[[Wake], None]
    edited: Callable[[Mapping[int, int]], None]  # these claims are outdated: tokens, by schedule


class Store:
    def __init__(
        self, db: Location, clock: Clock, *, create: bool = True, on_event: Callable[[Event], object] | None = None
    ) -> None:
        self.clock, self._on_event = clock, on_event
        self.observer: Observer | None = None
        self.database = open_database(db, create=create)
        try:
            schema.ensure(self.database, clock, create=create)
        except BaseException:
            self.database.close()
            raise

    @property
    def has_hook(self) -> bool:
        return self._on_event is not None

    def read(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.run(Mode.READ, lambda tx: work(tx, *args, **kwargs))

    def snapshot(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Read one moment's state, over many statements."""
        return self.run(Mode.SNAPSHOT, lambda tx: work(tx, *args, **kwargs))

    def write(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Make a change whose loss in a power cut would only repeat some work."""
        return self.run(Mode.WRITE, lambda tx: work(tx, *args, **kwargs))

    def edit(self, connection: Any, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Make a user's change: durably, or as part of the transaction on their `connection`."""
        if connection is None:
            return self.run(Mode.DURABLE, lambda tx: work(tx, *args, **kwargs))
        result, tx = self._attempt(partial(self.database.join, connection), lambda tx: work(tx, *args, **kwargs))
        if self.observer is not None:
            self.observer.edited(tx.edited_claims)
        return result

    def read_through(self, connection: Any, work: Callable[[Transaction], T]) -> T:
        """Read what the transaction on a user's `connection` sees."""
        if connection is None:
            return self.read(work)
        return self._attempt(partial(self.database.join, connection, writes=False), work)[0]

    def run(
        self, mode: Mode, work: Callable[[Transaction], T], *, for_worker: bool = False, at: int | None = None
    ) -> T:
        """With `at`, a time that is less than `HEAD_START` away, it acts as of then, and commits no sooner."""
        begin = partial(self.database.session, mode, for_worker=for_worker)
        if mode is Mode.READ or mode is Mode.SNAPSHOT:
            return self._attempt(begin, work)[0]

        def work_and_gather(tx: Transaction) -> tuple[T, list[str], list[Event]]:
            return work(tx), _alarms(tx) if tx.alarms else [], log.written(tx) if self._on_event else []

        (result, alarms, events), tx = self._attempt(begin, work_and_gather, at)
        if (observer := self.observer) is not None:
            observer.edited(tx.edited_claims)
            if tx.wake is not None:
                observer.wake(tx.wake)
        for alarm in alarms:
            logger.error("%s", alarm)
        for event in events:
            self._tell_hook(event)
        return result

    def _attempt(
        self,
        begin: Callable[[], AbstractContextManager[Session]],
        work: Callable[[Transaction], T],
        at: int | None = None,
    ) -> tuple[T, Transaction]:
        deadline = monotonic() + PATIENCE
        while True:
            try:
                with begin() as session:
                    now = self.clock.read(session.server_time)  # only now, under the lock
                    tx = Transaction(session, now if at is None or not 0 < at - now <= 2 else at)
                    result = work(tx)
                    tx.flush()
                    if tx.now > now and not self.clock.wait_for(tx.now, patience=5 * HEAD_START):
                        at = None
                        raise Conflict("store_busy", "the clock has gone back")
                    # On PostgreSQL, a commit that notifies holds a lock on the whole server until it is synced.
                    if tx.wake is not None and tx.wake.due - tx.now < WAKE_HORIZON:
                        session.wake = tx.wake._replace(to_few=not tx.for_later and tx.wake.tag != ANY_QUEUE)
                    return result, tx
            except Conflict:
                if monotonic() > deadline:
                    raise

    def _tell_hook(self, event: Event) -> None:
        assert self._on_event is not None
        try:
            self._on_event(event)
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
                raise
            logger.exception("on_event failed for entry %d", event.seq)


def _alarms(tx: Transaction) -> list[str]:
    sql = f"""SELECT $ARRAY(id, CAST(key AS TEXT), substr(CAST(prompt AS TEXT), 1, {60 + REACH}),
        CAST(last_error AS TEXT)) AS line FROM schedules WHERE id ${{AMONG ids}}"""
    named = {}
    for id, key, prompt, error in tx.unordered(sql, ids=compact([id for id, _ in tx.alarms])):
        name = f"sch-{id} ({'' if key is None else f'key {shown(key)}, '}prompt {shown(hide_passwords(prompt, 60))})"
        named[id] = name, "" if error is None else f": {shown(error.removeprefix('missed: '))}"
    return [f"{named[id][0]} {what}{named[id][1]}" for id, what in tx.alarms]
