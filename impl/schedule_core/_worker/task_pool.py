"""Running async executors as tasks on the host's event loop."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import copy_context
from queue import Empty

from .._model.records import ScheduleRecord
from .executor import INTERRUPTED, Caller, Failure, failed, verdict, working_for
from .thread_pool import Slots


async def attempt(begin: Callable[[ScheduleRecord], Awaitable[object]], record: ScheduleRecord) -> Failure:
    """Await the executor. Only a cancellation from outside, or the end of the program, gets out."""
    try:
        if not record._limited or record.timeout is None:
            return verdict(await begin(record))
        seconds = record.timeout.total_seconds()
        limit = asyncio.timeout(seconds)
        try:
            async with limit:
                result = await begin(record)
        except TimeoutError:
            if not limit.expired():
                raise
        if limit.expired():  # even if it swallowed the cancellation
            raise TimeoutError(f"cancelled at its timeout of {seconds:g} s")
        return verdict(result)
    except (KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task is not None and task.cancelling():
            raise
        return failed(record, error)


class TaskSlots(Slots):
    """Slots that are tasks, not threads. Each run has a task, and so a context, of its own."""

    def __init__(self, caller: Caller, size: int, ring: Callable[[], None], loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(caller, size, ring)
        self._loop = loop
        self._tasks: dict[asyncio.Task[None], ScheduleRecord] = {}  # the loop itself keeps only weak references
        self._context = copy_context()
        self._context.run(working_for.set, self)

    def _staff(self, wanted: int) -> None:
        self._on_loop(self._fill)

    def _on_loop(self, call: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # the loop has closed, and its tasks with it
            self._loop.call_soon_threadsafe(call)

    def _fill(self) -> None:
        while len(self._tasks) < self.size and not self.closed:
            try:
                record = self.waiting.get_nowait()
            except Empty:
                self._ring()
                return
            assert record is not None
            task = self._loop.create_task(self._run(record), context=self._context.copy())
            self._tasks[task] = record
            task.add_done_callback(self._ended)  # unlike a `finally`, this runs for a task cancelled unstarted

    async def _run(self, record: ScheduleRecord) -> None:
        if record._number in self.changed:
            self.unstarted.append(record)
        else:
            self.finished.append((record, await attempt(self.caller.call, record)))

    def _ended(self, task: asyncio.Task[None]) -> None:
        record = self._tasks.pop(task)
        if task.cancelled() or task.exception() is not None:
            self.finished.append((record, INTERRUPTED))
        self._fill()

    def close(self) -> None:
        """Cancel what has outlived dispose: unlike a thread, it need not go on beside its re-dispatch."""
        super().close()
        self._on_loop(lambda: [task.cancel() for task in self._tasks])
