"""A registry's life as a worker: starting, sweeping, claiming by hand, forking and shutting down."""

import atexit
import queue
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from contextvars import Context, copy_context
from typing import NamedTuple

from .._model.records import ScheduleRecord
from .._runtime.exiting import on_stop_signal
from .._runtime.forking import ForkAware, watch
from .._store import claim, roster
from .._store.client import Client
from .._store.counters import Folding
from .._store.declared import Code, Declarer
from .._store.prune import Retention
from .._store.store import Store
from .executor import Caller, Executor
from .protocol import Serve
from .shell import Shell
from .thread_pool import ThreadPool

PoolMaker = Callable[[Caller, int, Context], ThreadPool]


class Hosted(NamedTuple):
    """An executor together with where it runs. This is how the asyncio front passes its own."""

    executor: Executor
    make_pool: PoolMaker


class Options(NamedTuple):
    caller: Caller | None
    make_pool: PoolMaker
    concurrency: int
    lease: int  # milliseconds
    poll: float  # seconds
    retention: Retention | None


class Worker(ForkAware):
    def __init__(self, store: Store, options: Options, queues: Sequence[str]) -> None:
        self._store, self._options, self.queues = store, options, queues
        self._context = copy_context()  # each run gets a copy
        self._folding = Folding(store)
        self._closed = False
        self._code: Code | None = None
        self._begin()
        watch(self)

    def _begin(self) -> None:
        options = self._options
        self.client = Client(self._store, roster.new_worker_name(), options.lease)
        self.shell: Shell | None = None
        if options.caller is not None:
            pool = options.make_pool(options.caller, options.concurrency, self._context)
            self.shell = Shell(self.client, pool, options.poll, self.queues, self._after_poll)
        self._at_work = False  # it has started, swept or claimed
        self._declarer: Declarer | None = None
        if self._code is not None:
            self.declare(self._code)
        self._closing = threading.Lock()
        self._sleepers: list[queue.SimpleQueue[None]] = []

    def in_child(self) -> None:
        if self.shell is not None:
            self.shell.pool.closed = True
        self._store.observer = None
        atexit.unregister(self._at_exit)
        self._begin()

    def start(self) -> None:
        if self.shell is None or self.shell.stopping:
            return
        if not self._at_work:
            self._announce()  # first, so that no claim is made before its queue has its limit
        self._at_work = True
        if self.shell.start():
            atexit.register(self._at_exit)

    def declare(self, code: Code) -> None:
        self._code, self.client.declaration = code, code.published
        self._declarer = Declarer(self._store, self.client.name, self.client.lease, code, lambda: self.queues)
        if self._at_work:
            self._announce()

    def _announce(self) -> None:
        if self._declarer is not None:
            self.client.join_roster(self.queues)
            self._declarer.reconcile()

    def serve(self, queues: Sequence[str]) -> None:
        self.queues = queues
        if self.shell is not None:
            self.shell.tell(Serve(queues))
        self.client.update_roster(queues)

    def sweep(self) -> int:
        if (shell := self.shell) is None:
            return 0
        self._tidy(self._prepare(shell.busy, take_over=True), wait=True)
        dispatched = 0
        for place in self._store.read(claim.waiting, self.queues):
            if shell.stopping or shell is not self.shell:
                break
            for held in self.client.claim(claim.Wanted(self.queues, free=1, busy=shell.busy, only=place)):
                dispatched += shell.run_here(held)
        return dispatched

    def claim(self, limit: int) -> list[ScheduleRecord]:
        busy = () if self.shell is None else self.shell.busy
        self._tidy(self._prepare(busy, take_over=limit > 0), wait=False)
        return [held.record for held in self.client.claim(claim.Wanted(self.queues, free=limit, busy=busy))]

    def run_forever(self, drain: float) -> None:
        wake: queue.SimpleQueue[None] = queue.SimpleQueue()  # unlike an Event, it is safe to use in a signal handler
        self._sleepers.append(wake)
        try:
            with on_stop_signal(lambda: wake.put(None)):
                self.start()
                self._outlive_the_main_thread()
                while not self._closed:
                    with suppress(queue.Empty):
                        wake.get(timeout=1)  # on Windows, only a wait that ends lets a handler run
                        break
        finally:
            self._sleepers.remove(wake)
        self.dispose(drain)

    def _outlive_the_main_thread(self) -> None:
        """A program that runs for ever on another thread has not ended just because its main thread has."""
        thread = threading.current_thread()
        if self.shell is not None and thread is not threading.main_thread() and not thread.daemon:
            self.shell.pool.exit_watch.close()
            self.shell.start()

    def dispose(self, timeout: float) -> None:
        if (shell := self.shell) is not None:
            shell.stop(timeout)
            if shell.is_calling:  # it cannot wait for the very run that has called it
                threading.Thread(target=Context().run, args=(self.dispose, timeout), daemon=False).start()
                return
            shell.join()
        with self._closing:
            if self._closed:
                return
            self.client.close(runs_left=shell is not None and shell.left_runs)
            self._closed = True
        atexit.unregister(self._at_exit)
        for wake in self._sleepers.copy():
            wake.put(None)

    def _at_exit(self) -> None:
        self.dispose(0)  # so that work which has just finished is not run again

    def _prepare(self, busy: Collection[int], *, take_over: bool) -> int:
        now, self._at_work = self.client.prepare(self.queues, busy, take_over=take_over), True
        if self._declarer is not None:
            self._declarer.enforce(now, wait=True)
        return now

    def _after_poll(self, now: int) -> None:
        if self._declarer is not None:
            self._declarer.enforce(now, wait=False)
        self._tidy(now, wait=False)

    def _tidy(self, now: int, *, wait: bool) -> None:
        self._folding.keep_up(now, wait=wait)
        if self._options.retention is not None:
            self._options.retention.enforce(now, wait=wait)
