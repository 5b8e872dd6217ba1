"""An application's tasks, its store, and the worker that runs them."""

import asyncio
import os
import re
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from contextvars import Context
from datetime import datetime
from types import MappingProxyType
from typing import Any, ParamSpec, Self, TypedDict, TypeVar, Unpack, overload

from .. import AsyncScheduleRegistry, InputError, ScheduleRegistry, parse_duration
from .catalog import Catalog
from .options import Duration, TaskOptions, check_names
from .own_loop import OnOwnLoop
from .running import Around, Runner, running
from .task import Task

P = ParamSpec("P")
R = TypeVar("R")

# As an application's settings give it to SQLAlchemy, whose versions differ on what a % means.
_SQLITE_URL = re.compile(r"sqlite(\+\w+)?:///(?P<path>[^?%]+)")


class WorkerOptions(TypedDict, total=False):
    queues: Iterable[str] | None
    concurrency: int
    lease: Duration
    poll: Duration


class _Opened:
    """What one process has open. A worker is a registry apart, so that calls can be enqueued while it shuts down."""

    def __init__(self) -> None:
        self.pid, self.lock = os.getpid(), threading.RLock()
        self.registry: ScheduleRegistry | None = None
        self.async_registry: AsyncScheduleRegistry | None = None
        self.worker: ScheduleRegistry | OnOwnLoop | None = None
        self.async_worker: asyncio.Task[AsyncScheduleRegistry] | None = None


class Scheduler:
    """Holds tasks, and opens nothing until it is used. Any process can enqueue; one that starts it is a worker too.

    Applications that share a store need different names. The other options are the registry's.
    """

    def __init__(
        self,
        db: str | os.PathLike[str],
        *,
        name: str = "default",
        around: Around | Iterable[Around] = (),
        drain: Duration = 10,
        retention: Duration | None = "30d",
        min_interval: Duration = 1,
        now: Callable[[], float] | None = None,
        create: bool = True,
        **worker: Unpack[WorkerOptions],
    ) -> None:
        check_names(worker, WorkerOptions.__annotations__)
        if not isinstance(name, str) or not name.strip():
            raise InputError("invalid_rule", f"name must be text that is not blank, not {name!r}")
        self._drain = parse_duration(drain, "drain")  # or a slip would show only at shutdown
        self._around = list(around) if isinstance(around, Iterable) else [around]
        for each in self._around:
            if not callable(each) or (hasattr(each, "__enter__") and not isinstance(each, type)):
                raise InputError("invalid_rule", "around must be a function from a run to a new context manager")
        self.name, self._retention, self._worker_options = name.strip(), retention, worker
        self.created_by = f"tasks:{self.name}"
        if isinstance(db, str) and (url := _SQLITE_URL.fullmatch(db.strip())):
            db = url["path"]
        self._store: dict[str, Any] = {"db": db, "now": now, "min_interval": min_interval, "create": create}
        self._catalog, self._opened = Catalog(), _Opened()

    @overload
    def task(self, function: Callable[P, R], /, **options: Unpack[TaskOptions]) -> Task[P, R]: ...
    @overload
    def task(self, /, **options: Unpack[TaskOptions]) -> Callable[[Callable[P, R]], Task[P, R]]: ...
    def task(self, function: Callable[P, R] | None = None, /, **options: Unpack[TaskOptions]) -> Any:
        """Make a function a task. With `every` or `cron`, workers keep it on that schedule."""
        if function is None:
            return lambda function: self.task(function, **options)
        task, opened = Task(self, function, options), self._here()
        if not self._catalog.has(task):
            if opened.worker or opened.async_worker:
                raise InputError("invalid_rule", f"{task.name} is defined after the worker began: import it earlier")
            self._catalog.add(task)
        return task

    @property
    def tasks(self) -> Mapping[str, Task[..., Any]]:
        return MappingProxyType(self._catalog.tasks)

    @property
    def registry(self) -> ScheduleRegistry:
        """For every other call, such as `delete`, `runs` and `health`. It runs nothing."""
        with (opened := self._here()).lock:
            opened.registry = opened.registry or ScheduleRegistry(**self._store)
            return opened.registry

    @property
    def async_registry(self) -> AsyncScheduleRegistry:
        opened = self._here()  # without the lock, for which a loop must not wait: making one opens nothing
        opened.async_registry = opened.async_registry or AsyncScheduleRegistry(**self._store)
        return opened.async_registry

    # Working

    def start(self, **options: Unpack[WorkerOptions]) -> None:
        """Run tasks in the background until `close`. The options replace the constructor's."""
        self._worker(options).start()

    def run_forever(self, drain: Duration | None = None, **options: Unpack[WorkerOptions]) -> None:
        """Run tasks until SIGINT, SIGTERM or `close`."""
        drain, worker = self._patience(drain), self._worker(options)
        try:
            worker.run_forever(drain)
        finally:
            self.close(0)

    def sweep(self) -> int:
        """Try once, one at a time, each task that is due now. Returns how many were done."""
        return self._worker({}).sweep()

    def next_due(self) -> datetime | None:
        return self._worker({}).next_due()

    async def async_worker(self) -> AsyncScheduleRegistry:
        """The registry that runs tasks on the caller's loop, once it is started or swept."""
        opened = self._here()
        if opened.worker is not None:
            raise InputError("invalid_rule", "this scheduler has a sync worker already: close it first")
        opened.async_worker = opened.async_worker or asyncio.create_task(self._open_async_worker({}))
        try:
            return await asyncio.shield(opened.async_worker)
        except Exception:
            opened.async_worker = None
            raise

    def close(self, drain: Duration | None = None) -> None:
        """Give running tasks `drain` to end, and close the store. Using the scheduler again opens it again."""
        drain, opened = self._patience(drain), self._here()
        if opened.async_worker is not None:
            raise InputError("invalid_rule", "this scheduler's worker is on an event loop: await aclose() there")
        if running.get() is not None:  # it cannot wait for the very run that has called it
            threading.Thread(target=Context().run, args=(self.close, drain), daemon=False).start()
            return
        if (worker := opened.worker) is not None:
            worker.dispose(drain)
        with opened.lock:
            registry, async_registry = opened.registry, opened.async_registry
            opened.worker = opened.registry = opened.async_registry = None
        if registry is not None:
            registry.dispose()
        if async_registry is not None:  # on a thread, since this one may have a loop
            closer = threading.Thread(target=asyncio.run, args=(async_registry.dispose(),))
            closer.start()
            closer.join()

    async def aclose(self, drain: Duration | None = None) -> None:
        drain, opened = self._patience(drain), self._here()
        if (opening := opened.async_worker) is not None:
            try:
                await (await opening).dispose(drain)
            finally:
                opened.async_worker = None
        await asyncio.to_thread(self.close, drain)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close(0)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        try:
            await (await self.async_worker()).start()
        except BaseException:
            if self._here().worker is None:
                await self.aclose(0)
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    @asynccontextmanager
    async def lifespan(self, _: object = None, /) -> AsyncIterator[None]:
        """For `FastAPI(lifespan=app.lifespan)`: run tasks on the server's loop for as long as it serves."""
        async with self:
            yield

    def __repr__(self) -> str:
        return f"<Scheduler {self.name}, {len(self.tasks)} tasks>"

    def _patience(self, drain: Duration | None) -> Duration:
        return self._drain if drain is None else parse_duration(drain, "drain")

    def _here(self) -> _Opened:
        """The child of a fork has none of its parent's threads, and opens what it needs."""
        if self._opened.pid != os.getpid():
            self._opened = _Opened()
        return self._opened

    def _worker(self, options: WorkerOptions) -> ScheduleRegistry | OnOwnLoop:
        check_names(options, WorkerOptions.__annotations__)
        with (opened := self._here()).lock:
            if opened.async_worker is not None or (opened.worker is not None and options):
                raise InputError("invalid_rule", "this scheduler has a worker already: close it first")
            if opened.worker is None and any(task.is_async for task in self.tasks.values()):
                opened.worker = OnOwnLoop(lambda: self._open_async_worker(options))
            return opened.worker or self._open_sync_worker(opened, options)

    def _open_sync_worker(self, opened: _Opened, options: WorkerOptions) -> ScheduleRegistry:
        arguments, declaration = self._plan(options)
        worker = ScheduleRegistry(**arguments)
        try:
            worker.declare(self.name, **declaration)
        except BaseException:
            worker.dispose()
            raise
        opened.worker = worker
        return worker

    async def _open_async_worker(self, options: WorkerOptions) -> AsyncScheduleRegistry:
        arguments, declaration = self._plan(options)
        worker = AsyncScheduleRegistry(**arguments)
        try:
            await worker.declare(self.name, **declaration)
        except BaseException:
            await worker.dispose()
            raise
        return worker

    def _plan(self, options: WorkerOptions) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments of a worker's registry, and of its `declare`."""
        options = self._worker_options | options
        served = self._catalog.queues(options.get("queues"))
        arguments = {
            **self._store,
            **options,
            "queues": served,
            "executor": Runner(self._catalog.by_any_name, self._around).executor,
            "autostart": False,
            "retention": self._retention,
            "retention_created_by": self.created_by,
        }
        return arguments, self._catalog.declaration(served)
