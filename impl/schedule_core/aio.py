"""The asyncio front. It holds no rules: each call is the sync registry's, made on another thread."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import partial, wraps
from inspect import isawaitable
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from ._db import Location, name_of
from ._db.borrowing import Loan
from ._db.lending import lend
from ._model.errors import InputError, ScheduleError
from ._model.records import Event
from ._model.times import Duration, duration
from ._runtime.exiting import on_stop_signal
from ._runtime.forking import ForkAware, watch
from ._runtime.logs import logger
from ._worker.executor import Executor, current_attempt
from ._worker.task_pool import TaskPool
from ._worker.worker import Hosted
from .registry import ScheduleRegistry

P = ParamSpec("P")
T = TypeVar("T")


def _awaited(
    method: Callable[Concatenate[ScheduleRegistry, P], T],
) -> Callable[Concatenate["AsyncScheduleRegistry", P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(self: "AsyncScheduleRegistry", /, *args: P.args, **kwargs: P.kwargs) -> T:
        loop = asyncio.get_running_loop()
        if (connection := kwargs.get("connection")) is None:
            return await self._elsewhere(lambda: method(self._open(loop), *args, **kwargs))

        def call_with(loan: Loan) -> T:
            kwargs["connection"] = loan
            return method(self._open(loop), *args, **kwargs)

        return await lend(connection, call_with)

    return call


class AsyncScheduleRegistry(ForkAware):
    """`ScheduleRegistry` for asyncio: the same calls, awaited, under `async with`.

    An `async def` executor or hook runs on the loop that opened the registry; a plain executor runs on threads.
    """

    def __init__(
        self,
        db: Location,
        *,
        executor: Executor | None = None,
        now: Callable[[], float] | None = None,
        autostart: bool = True,
        lease: Duration = 60,
        poll: Duration = 1,
        concurrency: int = 8,
        min_interval: Duration = 300,
        queues: Iterable[str] = ("default",),
        retention: Duration | None = None,
        retention_created_by: str | None = None,
        on_event: Callable[[Event], object] | None = None,
        create: bool = True,
    ) -> None:
        if on_event is not None and not callable(on_event):
            raise InputError("invalid_rule", "on_event must be a function")
        self._db, self._executor = db, executor
        self._make: Callable[..., ScheduleRegistry] = partial(
            ScheduleRegistry,
            db,
            now=now,
            autostart=False,
            lease=lease,
            poll=poll,
            concurrency=concurrency,
            min_interval=min_interval,
            queues=queues,
            retention=retention,
            retention_created_by=retention_created_by,
            on_event=on_event and self._pass_to_loop,
            create=create,
        )
        self._autostart, self._on_event = autostart, on_event
        self._disposed = False
        self._threads: ThreadPoolExecutor
        self._reset()
        watch(self)

    create = _awaited(ScheduleRegistry.create)
    create_many = _awaited(ScheduleRegistry.create_many)
    get = _awaited(ScheduleRegistry.get)
    list = _awaited(ScheduleRegistry.list)
    update = _awaited(ScheduleRegistry.update)
    delete = _awaited(ScheduleRegistry.delete)
    pause = _awaited(ScheduleRegistry.pause)
    resume = _awaited(ScheduleRegistry.resume)
    run_now = _awaited(ScheduleRegistry.run_now)
    rerun = _awaited(ScheduleRegistry.rerun)
    stop = _awaited(ScheduleRegistry.stop)
    set_queue = _awaited(ScheduleRegistry.set_queue)
    apply = _awaited(ScheduleRegistry.apply)
    declare = _awaited(ScheduleRegistry.declare)
    preview = _awaited(ScheduleRegistry.preview)
    events = _awaited(ScheduleRegistry.events)
    stats = _awaited(ScheduleRegistry.stats)
    runs = _awaited(ScheduleRegistry.runs)
    search = _awaited(ScheduleRegistry.search)
    next_times = _awaited(ScheduleRegistry.next_times)
    last_outcomes = _awaited(ScheduleRegistry.last_outcomes)
    workers = _awaited(ScheduleRegistry.workers)
    queues = _awaited(ScheduleRegistry.queues)
    health = _awaited(ScheduleRegistry.health)
    metrics = _awaited(ScheduleRegistry.metrics)
    next_event = _awaited(ScheduleRegistry.next_event)
    acknowledge = _awaited(ScheduleRegistry.acknowledge)
    prune = _awaited(ScheduleRegistry.prune)
    start = _awaited(ScheduleRegistry.start)
    serve = _awaited(ScheduleRegistry.serve)
    claim = _awaited(ScheduleRegistry.claim)
    next_due = _awaited(ScheduleRegistry.next_due)
    renew = _awaited(ScheduleRegistry.renew)
    complete = _awaited(ScheduleRegistry.complete)
    retry = _awaited(ScheduleRegistry.retry)

    async def sweep(self) -> int:
        """Try once, one at a time, each schedule that is claimable now. Returns how many were dispatched."""
        # It runs the executor, which may never end, and the process would wait for a pool's thread at exit.
        loop, outcome = asyncio.get_running_loop(), Future[int]()

        def run() -> None:
            try:
                outcome.set_result(self._open(loop).sweep())
            except BaseException as error:
                outcome.set_exception(error)

        outcome.set_running_or_notify_cancel()
        threading.Thread(target=copy_context().run, args=(run,), name="schedule-sweep", daemon=True).start()
        return await asyncio.wrap_future(outcome)

    async def run_forever(self, drain: Duration = 10) -> None:
        """Wait until SIGINT, SIGTERM or `dispose`. A signal disposes, giving running work `drain` to end."""
        duration(drain, "drain", least=0)
        with on_stop_signal(partial(asyncio.get_running_loop().call_soon_threadsafe, self._stop.set)):
            await self.start()
            await self._stop.wait()
        await self.dispose(drain)

    async def dispose(self, timeout: Duration = 10) -> None:
        """Stop claiming, wait up to `timeout` for running work, cancel the coroutines that remain, and close."""
        seconds = duration(timeout, "timeout", least=0) / 1000
        self._disposed = True
        await asyncio.shield(self._elsewhere(partial(self._close, timeout)))
        self._threads.shutdown(wait=False)
        self._threads = ThreadPoolExecutor(1)  # a later call needs a thread only to be refused on
        if self._hooks and current_attempt.get() is None and asyncio.current_task() not in self._hooks:
            await asyncio.wait(self._hooks, timeout=seconds)
        self._stop.set()

    async def __aenter__(self) -> Self:
        try:
            await self._elsewhere(partial(self._open, asyncio.get_running_loop()))
        except asyncio.CancelledError:  # the opening goes on, and no __aexit__ will follow
            self._disposed = True
            self._threads.submit(self._close, 0)
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.dispose()

    @property
    def location(self) -> str:
        """The store's path, or its URL without user or password."""
        return name_of(self._db) if self._registry is None else self._registry.location

    def __repr__(self) -> str:
        return f"<AsyncScheduleRegistry {self.location}>"

    def _reset(self) -> None:
        self._registry: ScheduleRegistry | None = None
        self._opening, self._stop = threading.Lock(), asyncio.Event()
        self._hooks: set[asyncio.Task[None]] = set()
        # Threads of its own, so that a locked store cannot use up the loop's default pool.
        self._threads = ThreadPoolExecutor(32, "schedule-call")

    def in_child(self) -> None:
        self._autostart &= self._registry is None  # a child dispatches only if it opens it, or asks to
        self._reset()

    # These two run on threads, where a caller's cancellation cannot leave them half done.

    def _open(self, loop: asyncio.AbstractEventLoop) -> ScheduleRegistry:
        with self._opening:
            if self._registry is None:
                if self._disposed:
                    raise ScheduleError("store_error", "this registry has been disposed: open a new one")
                self._loop = loop
                make_pool = partial(TaskPool, loop=loop, is_async_for=getattr(self._executor, "is_async_for", None))
                hosted = None if self._executor is None else Hosted(self._executor, make_pool)
                self._registry = self._make(executor=hosted)
                if self._autostart:
                    self._registry.start()
            return self._registry

    def _close(self, timeout: Duration) -> None:
        with self._opening:
            registry = self._registry
        if registry is not None:
            registry.dispose(timeout)

    def _elsewhere(self, call: Callable[[], T]) -> Awaitable[T]:
        return asyncio.get_running_loop().run_in_executor(self._threads, copy_context().run, call)

    def _pass_to_loop(self, event: Event) -> None:
        def begin() -> None:
            task = self._loop.create_task(self._hear(event))
            self._hooks.add(task)
            task.add_done_callback(self._hooks.discard)

        self._loop.call_soon_threadsafe(begin)

    async def _hear(self, event: Event) -> None:
        try:
            if self._on_event is not None and isawaitable(result := self._on_event(event)):
                await result
        except (Exception, SystemExit):
            logger.exception("on_event failed for entry %d", event.seq)
