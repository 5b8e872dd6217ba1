"""Creates that arrive while one is being committed share the next commit, since the sync is most of their cost.

The first caller leads: once it has its transaction, it takes along all that are waiting, and they wait for its commit.
If any of them is refused, nothing is stored, and each tries again by itself.
"""

import threading
from dataclasses import dataclass

from .._model.definition import Defined
from .._model.errors import ScheduleError
from .._model.records import ScheduleRecord
from .._runtime.forking import ForkAware, watch
from . import edit, read
from .store import Store
from .transaction import Transaction

_LONGEST_WAIT = 0.1  # seconds for which a caller waits to be taken along, before it leads a commit of its own


@dataclass(eq=False)
class _Call:
    item: Defined
    taken: bool = False
    answered: bool = False
    record: ScheduleRecord | None = None
    error: ScheduleError | None = None


class SharedCommits(ForkAware):
    """Only for schedules without a key. One with a key may have to wait for a row, and would hold up the rest."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._reset()
        watch(self)

    def in_child(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._waiting: list[_Call] = []
        self._leaders = 0

    def create(self, item: Defined) -> ScheduleRecord:
        call = _Call(item)
        if self._takes_the_lead(call):
            self._lead(call)
        if call.error is not None:
            raise call.error
        return call.record or self._store.edit(None, _create, [call])[0]

    def _takes_the_lead(self, call: _Call) -> bool:
        """Otherwise the call has its answer."""
        with self._changed:
            self._waiting.append(call)
            try:
                self._changed.wait_for(lambda: call.taken or not self._leaders, _LONGEST_WAIT)
            finally:
                if not call.taken:
                    self._waiting.remove(call)
            if call.taken:
                self._changed.wait_for(lambda: call.answered)
            self._leaders += not call.taken
            return not call.taken

    def _lead(self, own: _Call) -> None:
        calls, committing, here_first = [own], False, set(self._waiting)

        def would_be_early(call: _Call) -> bool:
            """A server reads its clock as the transaction begins, which may have been before this call."""
            _, _, timing = call.item
            return self._store.database.has_clock and call not in here_first and bool(timing.after or timing.every)

        def work(tx: Transaction) -> list[ScheduleRecord]:
            nonlocal committing
            with self._changed:
                calls.extend(call for call in self._waiting if not would_be_early(call))
                for call in calls:
                    call.taken = True
                self._waiting = [call for call in self._waiting if not call.taken]
            committing = False
            records = _create(tx, calls)
            committing = True
            return records

        try:
            for call, record in zip(calls, self._store.edit(None, work), strict=True):
                call.record = record
        except BaseException as error:
            if committing:  # they may have been stored, so nobody may try again
                code = error.code if isinstance(error, ScheduleError) else "store_error"
                for call in calls:
                    call.error = ScheduleError(code, str(error) or "the commit was interrupted")
            if committing or len(calls) == 1 or not isinstance(error, ScheduleError):
                raise
        finally:
            with self._changed:
                self._leaders -= 1
                for call in calls:
                    call.answered = True
                self._changed.notify_all()


def _create(tx: Transaction, calls: list[_Call]) -> list[ScheduleRecord]:
    return read.get_many(tx, edit.create(tx, [call.item for call in calls]))
