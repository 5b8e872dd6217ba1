"""Running a stored call: the executor that a worker of tasks is given."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, ExitStack, suppress
from contextvars import ContextVar
from datetime import datetime
from inspect import isawaitable, iscoroutine
from typing import Any

from pydantic_core import to_jsonable_python

from .. import Done, GiveUp, Retry, ScheduleRecord, Snooze
from .task import KIND, Task

_LONGEST_SNOOZE = 60  # seconds


class TaskRun:
    """One attempt at a task. `(id, occurrence_at)` is the same for every attempt at one piece of work."""

    __slots__ = ("record", "task")

    def __init__(self, task: Task[..., Any], record: ScheduleRecord) -> None:
        self.task, self.record = task, record

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def key(self) -> str | None:
        return self.record.key

    @property
    def attempt(self) -> int:
        return self.record.attempt

    @property
    def occurrence_at(self) -> datetime:
        """The time that this run is for, however late it is."""
        return self.record.occurrence_at or self.record.scheduled_at

    def __repr__(self) -> str:
        return f"<TaskRun {self.task.name} {self.id} attempt {self.attempt}>"


Around = Callable[[TaskRun], AbstractContextManager[Any] | AbstractAsyncContextManager[Any]]

running: ContextVar[TaskRun | None] = ContextVar("running", default=None)


def current_run() -> TaskRun:
    """The run that the calling task is in."""
    if (run := running.get()) is None:
        raise RuntimeError("current_run() works only in a task that a worker runs: in a test, use ManualClock.run")
    return run


class Runner:
    """`tasks` are by every name that they have had. Each run has its own context, so `running` needs no reset."""

    def __init__(self, tasks: Mapping[str, Task[..., Any]], around: Sequence[Around]) -> None:
        self._tasks, self._around = tasks, around
        self._async = {name for name, task in tasks.items() if task.is_async}

    @property
    def executor(self) -> Callable[[ScheduleRecord], object]:
        """Where every task is async, the worker needs no threads."""
        return self._run_on_loop if self._async and self._async == self._tasks.keys() else self

    def is_async_for(self, record: ScheduleRecord) -> bool:
        """It goes by the prompt, which is far quicker to read than the job."""
        return record.prompt in self._async

    def __call__(self, record: ScheduleRecord) -> object | Coroutine[Any, Any, object]:
        run = self._find(record)
        if run.task.is_async:
            return self._await(run)
        if self.is_async_for(record):  # somebody has edited its prompt, and this may be the loop
            return asyncio.to_thread(self._call, run)
        return self._call(run)

    async def _run_on_loop(self, record: ScheduleRecord) -> object:
        return await self._await(self._find(record))

    def _find(self, record: ScheduleRecord) -> TaskRun:
        job = record.job
        if job is None or job.kind != KIND or (task := self._tasks.get(job.command)) is None:
            raise Snooze(min(record.token, _LONGEST_SNOOZE))  # for a worker that knows it. A token counts claims
        return TaskRun(task, record)

    def _call(self, run: TaskRun) -> object:
        running.set(run)
        if not self._around:
            return _outcome(run, run.task.arguments().call(run.record.payload))
        with ExitStack() as stack:
            for around in self._around:
                if not isinstance(manager := around(run), AbstractContextManager):
                    raise TypeError(f"{run.task.name} is not async, so around= must give it a plain context manager")
                stack.enter_context(manager)
            return _outcome(run, run.task.arguments().call(run.record.payload))
        return None  # `around` has swallowed an exception

    async def _await(self, run: TaskRun) -> object:
        running.set(run)
        if not self._around:
            return _outcome(run, await run.task.arguments().call(run.record.payload))
        async with AsyncExitStack() as stack:
            for around in self._around:
                if isinstance(manager := around(run), AbstractAsyncContextManager):
                    await stack.enter_async_context(manager)
                else:
                    stack.enter_context(manager)
            return _outcome(run, await run.task.arguments().call(run.record.payload))
        return None


def _outcome(run: TaskRun, value: object) -> Done | None:
    if value is None:
        return None
    if isinstance(value, Retry | Snooze | GiveUp):  # an easy slip, which must not pass for done
        raise value
    if isawaitable(value):
        if iscoroutine(value):
            value.close()
        raise TypeError(f"{run.task.name} returned an awaitable: make it, and each of its decorators, async and await")
    result, output = (value.result, value.output) if isinstance(value, Done) else (value, None)
    with suppress(Exception):  # the work is done, and the registry stores a note in place of what is not JSON
        result = to_jsonable_python(result)
    return Done(result, output)
