"""Where claimed work runs under asyncio: coroutines as tasks on the host's loop, and plain functions on threads."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from contextvars import Context
from functools import partial
from inspect import isawaitable
from queue import SimpleQueue

from .._model.outcomes import COMPLETED, Interrupted, Outcome, StopReason, Unstarted
from .._model.records import ScheduleRecord
from .._model.requests import Claim
from .executor import Attempt, Caller, current_attempt, is_async, returned
from .thread_pool import ThreadPool

# A thread waits on this while the loop has its slot. The slot comes back with a claim to run, or with none.
_Lender = SimpleQueue[Claim | None]


class _Waiting(deque[Claim]):
    """Where threads take their claims. Each first goes through `screen`, which returns the one that is theirs."""

    def __init__(self, screen: Callable[[Claim], Claim | None]) -> None:
        self._screen = screen

    def popleft(self) -> Claim:
        if (claim := self._screen(super().popleft())) is None:
            raise IndexError
        return claim


class TaskPool(ThreadPool):
    """If the whole executor is async, a slot is a task. Otherwise it is a thread, which waits for any coroutine.

    Going between a thread and the loop costs more than a quick run does. So a thread that meets an async claim lends
    its slot to the loop, which keeps it for as long as the next claim is async too.
    """

    can_cancel = True

    def __init__(
        self,
        caller: Caller,
        size: int,
        context: Context,
        loop: asyncio.AbstractEventLoop,
        is_async_for: Callable[[ScheduleRecord], bool] | None,
    ) -> None:
        super().__init__(caller, size, context)
        self._loop, self._is_async_for = loop, is_async_for
        if is_async_for is not None:
            self.waiting = _Waiting(self._lend_slot)
        # Only the loop touches these. It keeps only weak references to its tasks.
        self._slots: dict[asyncio.Task[Outcome], tuple[Claim, _Lender | None]] = {}
        self._running: dict[Claim, asyncio.Task[Outcome]] = {}
        self._cancelled: set[Claim] = set()
        self._cut_short: set[int] = set()  # schedules whose last run here was cancelled by somebody else
        self._loop_is_ending = self._cancelling_all = False

    @property
    def is_usable(self) -> bool:
        return not (self._loop_is_ending or self._loop.is_closed())

    def staff(self, wanted: int) -> None:
        if self.caller.all_async:
            self._on_loop(self._fill)
        else:
            super().staff(wanted)

    def ask_to_stop(self, claim: Claim, reason: StopReason) -> None:
        super().ask_to_stop(claim, reason)
        if reason == "stop":
            self._on_loop(lambda: self._cancel(claim))

    def cancel_all(self) -> None:
        self._cancelling_all = True
        self._on_loop(lambda: self._cancel(*self._running))

    def call(self, attempt: Attempt) -> Outcome:
        if attempt.deadline is not None and not is_async(self.caller.function_for(attempt.claim.record)):
            self.on_deadline(attempt.claim, True)  # a coroutine is cancelled at its timeout, not merely reported
        result = self.caller.call(attempt.claim.record)
        if result is None:
            return COMPLETED
        if not isawaitable(result):
            return returned(result)
        if attempt.deadline is not None:
            self.on_deadline(attempt.claim, False)
        try:
            return asyncio.run_coroutine_threadsafe(self._await(attempt, lambda: result), self._loop).result()
        except CancelledError:
            return Interrupted()

    def _on_loop(self, call: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # the loop has closed, and its tasks with it
            self._loop.call_soon_threadsafe(call)

    def _cancel(self, *claims: Claim) -> None:
        for claim in (self._running.keys() & claims) - self._cancelled:  # only once, so that it can clean up
            self._cancelled.add(claim)
            self._running[claim].cancel()

    def _suits_loop(self, claim: Claim) -> bool:
        try:
            return self._is_async_for is not None and self._is_async_for(claim.record)
        except Exception:  # a thread can run either kind
            return False

    def _lend_slot(self, claim: Claim) -> Claim | None:
        if not self._suits_loop(claim):
            return claim
        lender = _Lender()
        try:
            self._loop.call_soon_threadsafe(self._begin, claim, lender)
        except RuntimeError:  # the loop has closed
            self.ended.append((claim, Unstarted()))
            return None
        return lender.get()

    def _next(self) -> Claim | None:
        try:
            return None if self.closed else deque.popleft(self.waiting)
        except IndexError:
            return None

    def _fill(self) -> None:
        while len(self._slots) < self.size:
            if (claim := self._next()) is None:
                self.ring()
                return
            self._begin(claim, None)

    def _begin(self, claim: Claim, lender: _Lender | None) -> None:
        task = self._loop.create_task(self._run(claim), context=self.context.copy())
        self._slots[task] = claim, lender
        task.add_done_callback(self._vacate)  # unlike a `finally`, this runs for a task cancelled unstarted

    async def _run(self, claim: Claim) -> Outcome:
        if self.edited.get(claim.id) == claim.token:
            return Unstarted()
        current_attempt.set(attempt := Attempt(claim, self.asked))
        return await self._await(attempt, partial(self.caller.call, claim.record))

    def _vacate(self, task: asyncio.Task[Outcome]) -> None:
        (claim, lender), cut_short = self._slots.pop(task), task.cancelled() or task.exception() is not None
        self.ended.append((claim, Interrupted() if cut_short else task.result()))
        if lender is None:
            self._fill()
        elif (following := self._next()) is not None and self._suits_loop(following):
            self._begin(following, lender)
        else:
            lender.put(following)

    async def _await(self, attempt: Attempt, begin: Callable[[], Awaitable[object]]) -> Outcome:
        """Only a cancellation from outside, or the end of the program, gets out."""
        claim, task = attempt.claim, asyncio.current_task()
        assert task is not None
        self._running[claim] = task
        if self._cancelling_all or (self.asked and self.asked.get(claim) == "stop"):  # while it was on its way here
            self._loop.call_soon(self._cancel, claim)
        try:
            result = await (begin() if claim.timeout is None else _within(claim.timeout / 1000, begin))
            self._cut_short.discard(claim.id)
            return COMPLETED if result is None else returned(result)
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            if claim in self._cancelled:  # whatever a library has made of the cancellation
                return Interrupted()
            # A loop that ends cancels its tasks once. A second time is the job's own doing, and must not spin.
            if isinstance(error, asyncio.CancelledError) and task.cancelling() and claim.id not in self._cut_short:
                self._cut_short.add(claim.id)
                raise
            return Interrupted() if self._probe_loop() else self.judge(attempt, error)
        finally:
            del self._running[claim]
            self._cancelled.discard(claim)

    def _probe_loop(self) -> bool:
        """As `asyncio.run` ends, it closes the loop's thread pool and waits for it. Whatever needs it then fails."""
        try:
            self._loop.run_in_executor(None, int)
        except RuntimeError:
            self._loop_is_ending = True
        return self._loop_is_ending


async def _within(seconds: float, begin: Callable[[], Awaitable[object]]) -> object:
    limit = asyncio.timeout(seconds)
    try:
        async with limit:
            result = await begin()
    except TimeoutError:
        if not limit.expired():
            raise
    if limit.expired():  # even if it swallowed the cancellation
        raise TimeoutError(f"cancelled at its timeout of {seconds:g} s")
    return result
