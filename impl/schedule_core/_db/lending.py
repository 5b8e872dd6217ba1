"""How the asyncio front lends the application's connection to a call, which runs on a thread.

The thread hands each statement of an async driver back to the loop. It is a thread of its own, because in a pool the
call that holds a lock could queue behind calls that wait for that lock.
"""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from .borrowing import Loan, check_out, current

T = TypeVar("T")

# By the id of a connection. If two calls were to share one, a rollback by either would undo the other's work.
_turns: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()


async def lend(connection: Any, call: Callable[[Loan], T]) -> T:
    """Even if it is cancelled, this ends only once the call has let go of the connection."""
    loan, outcome = _LoopLoan(current(connection)), Future[T]()

    def run() -> None:
        try:
            outcome.set_result(call(loan))
        except BaseException as error:
            outcome.set_exception(error)

    async with _turns.setdefault(id(loan.given), asyncio.Lock()):
        await check_out(loan.given)
        ended = asyncio.wrap_future(outcome)
        threading.Thread(target=copy_context().run, args=(run,), name="schedule-call", daemon=True).start()
        try:
            await asyncio.wait([ended])
        except asyncio.CancelledError:
            loan.cancel()
            while not ended.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([ended])
            ended.exception()  # or asyncio would log that nobody looked at it
            raise
        return ended.result()


class _Cancelled(Exception):
    """Unwinds the thread."""


class _LoopLoan(Loan):
    has_loop = True

    def __init__(self, given: Any) -> None:
        super().__init__(given)
        self._loop = asyncio.get_running_loop()
        self._cancelled = self._interruptible = False
        self._step: asyncio.Task[Any] | None = None  # one that is in flight, and may be interrupted

    def cancel(self) -> None:
        self._cancelled = True
        if self._step is not None:
            self._step.cancel()

    @contextmanager
    def cancellable(self, *, in_mid_statement: bool) -> Iterator[None]:
        self._raise_if_cancelled()
        self._interruptible = in_mid_statement
        try:
            yield
        finally:
            self._interruptible = False
        self._raise_if_cancelled()

    def wait(self, step: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(self._take(step), self._loop).result()

    async def _take(self, step: Coroutine[Any, Any, T]) -> T:
        try:
            if self._interruptible:
                self._raise_if_cancelled()
                self._step = asyncio.current_task()
            return await step
        except asyncio.CancelledError:
            raise _Cancelled from None
        finally:
            self._step = None
            step.close()

    def _raise_if_cancelled(self) -> None:
        if self._cancelled:
            raise _Cancelled
