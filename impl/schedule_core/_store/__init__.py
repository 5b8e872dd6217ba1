"""The store: all of the SQL, shared by both databases.

The modules beside this one are functions of a `Transaction`. A `Store` runs them, and then tells the world.
"""

import threading
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from typing import Any, Concatenate, ParamSpec, TypeVar

from .._db import Location, open_database
from .._db.base import PATIENCE, Conflict, Mode
from .._db.session import Session
from .._model.records import Event
from .._runtime.clock import Clock, monotonic
from .._runtime.logs import logger
from . import claim as claiming
from . import maintain as tending
from . import read as reading
from . import schema
from .transaction import Transaction

P = ParamSpec("P")
T = TypeVar("T")
Work = Callable[Concatenate[Transaction, P], T]


class Store:
    def __init__(
        self, db: Location, clock: Clock, *, create: bool = True, on_event: Callable[[Event], object] | None = None
    ) -> None:
        self.clock, self._on_event = clock, on_event
        # This registry's driver. It hears when something becomes claimable, and what users have edited.
        self.observer: Callable[[int | None, Collection[int]], None] | None = None
        self._search_after = 0.0
        self.database = open_database(db, create=create)
        try:
            schema.ensure(self.database, create=create)
        except BaseException:
            self.database.close()
            raise

    def read(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._run(lambda: self.database.session(Mode.READ), work, args, kwargs)[0]

    def snapshot(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Read one moment's state, over many statements."""
        return self._run(lambda: self.database.session(Mode.SNAPSHOT), work, args, kwargs)[0]

    def write(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Make a change whose loss in a power cut would only repeat some work."""
        return self._commit(Mode.WRITE, work, args, kwargs)

    def edit(self, connection: Any, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Make a user's change: durably, or as part of the transaction on their `connection`."""
        if connection is None:
            return self._commit(Mode.DURABLE, work, args, kwargs)
        result, tx, _ = self._run(lambda: self.database.join(connection), work, args, kwargs)
        if self.observer is not None:
            self.observer(None, tx.changed)
        return result

    def tend(self) -> tending.Survey:
        """Free the leases of the dead, and undo what a clock that was ahead has done."""
        self.database.maintain()
        dead = self.database.dead()
        if dead:
            self.write(tending.release_dead, dead)
            self.database.forget(dead)
        survey = self.snapshot(tending.survey)  # or a timer set just after the clock was read would look like a rewind
        if survey.corrected and (began := monotonic()) >= self._search_after:
            misled, searched = self.read(tending.misled)
            if searched - len(misled) > claiming.MAX_BATCH:  # a long search in vain gets a twentieth of the time
                self._search_after = began + 20 * (monotonic() - began)
            for start in range(0, len(misled), claiming.MAX_BATCH):
                self.write(tending.recall, misled[start : start + claiming.MAX_BATCH])
        if survey.set_in_future:
            self.write(tending.restart_timers)
        return survey

    def _commit(self, mode: Mode, work: Callable[..., T], args: Any, kwargs: Any) -> T:
        hook = self._on_event
        result, tx, events = self._run(lambda: self.database.session(mode), work, args, kwargs, hook is not None)
        if self.observer is not None:
            self.observer(tx.due, tx.changed if mode is Mode.DURABLE else ())
        for event in events:
            try:
                assert hook is not None
                hook(event)
            except BaseException as error:
                if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
                    raise
                logger.exception("on_event failed for entry %d", event.seq)
        return result

    def _run(
        self,
        begin: Callable[[], AbstractContextManager[Session]],
        work: Callable[..., T],
        args: Any,
        kwargs: Any,
        with_events: bool = False,
    ) -> tuple[T, Transaction, list[Event]]:
        deadline = monotonic() + PATIENCE
        while True:
            try:
                with begin() as session:
                    tx = Transaction(session, self.clock.read(session.server_time))  # only now, under the lock
                    result = work(tx, *args, **kwargs)
                    tx.flush()
                    if tx.due is not None:
                        session.announce(tx.due)
                    return result, tx, reading.logged(tx) if with_events else []
            except Conflict:
                if monotonic() > deadline:
                    raise
