"""Where claimed work runs under asyncio: coroutines as tasks on the host's loop, and plain functions on threads."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from contextvars import Context
from inspect import isawaitable

from .._model.outcomes import Interrupted, Outcome, StopReason, Unstarted
from .._model.requests import Claim
from .executor import Attempt, Caller, current_attempt, is_async, returned
from .thread_pool import ThreadPool


class TaskPool(ThreadPool):
    """If the whole executor is async, a slot is a task. Otherwise it is a thread, which waits for any coroutine."""

    can_cancel = True

    def __init__(self, caller: Caller, size: int, context: Context, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(caller, size, context)
        self._loop = loop
        # Only the loop touches these. It keeps only weak references to its tasks.
        self._slots: dict[asyncio.Task[Outcome], Claim] = {}
        self._running: dict[Claim, asyncio.Task[Outcome]] = {}
        self._cancelled: set[Claim] = set()
        self._cut_short: set[int] = set()  # schedules whose last run here was cancelled by somebody else
        self._loop_is_ending = False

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
        self._on_loop(lambda: self._cancel(*self._running))

    def call(self, attempt: Attempt) -> Outcome:
        if attempt.deadline is not None and not is_async(self.caller.function_for(attempt.claim.record)):
            self.on_deadline(attempt.claim, True)  # a coroutine is cancelled at its timeout, not merely reported
        result = self.caller.call(attempt.claim.record)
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

    def _fill(self) -> None:
        while len(self._slots) < self.size and not self.closed:
            try:
                claim = self.waiting.popleft()
            except IndexError:
                self.ring()
                return
            task = self._loop.create_task(self._run(claim), context=self.context.copy())
            self._slots[task] = claim
            task.add_done_callback(self._vacate)  # unlike a `finally`, this runs for a task cancelled unstarted

    async def _run(self, claim: Claim) -> Outcome:
        if self.edited.get(claim.id) == claim.token:
            return Unstarted()
        current_attempt.set(attempt := Attempt(claim, self.asked))
        return await self._await(attempt, lambda: self.caller.call(claim.record))

    def _vacate(self, task: asyncio.Task[Outcome]) -> None:
        cut_short = task.cancelled() or task.exception() is not None
        self.ended.append((self._slots.pop(task), Interrupted() if cut_short else task.result()))
        self._fill()

    async def _await(self, attempt: Attempt, begin: Callable[[], Awaitable[object]]) -> Outcome:
        """Only a cancellation from outside, or the end of the program, gets out."""
        claim, task = attempt.claim, asyncio.current_task()
        assert task is not None
        self._running[claim] = task
        try:
            result = await (begin() if claim.timeout is None else _within(claim.timeout / 1000, begin))
            self._cut_short.discard(claim.id)
            return returned(result)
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
