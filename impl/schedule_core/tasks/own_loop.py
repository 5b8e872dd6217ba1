"""A worker for async tasks in a program that has no event loop."""

import asyncio
import signal
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from datetime import datetime
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from .. import AsyncScheduleRegistry
from .options import Duration

T = TypeVar("T")


class OnOwnLoop:
    """The calls of a sync worker, made on an async one. All runs share its loop, and so can share clients and pools."""

    def __init__(self, open_worker: Callable[[], Coroutine[Any, Any, AsyncScheduleRegistry]]) -> None:
        ready = Future[asyncio.AbstractEventLoop]()
        self._done, self._wake = asyncio.Event(), SimpleQueue[None]()
        self._closing = threading.Lock()

        async def main() -> None:
            ready.set_result(asyncio.get_running_loop())
            await self._done.wait()

        self._thread = threading.Thread(target=lambda: asyncio.run(main()), name="schedule-loop", daemon=True)
        self._thread.start()
        self._loop = ready.result()
        try:
            self._worker = self._wait_for(open_worker())
        except BaseException:
            self._loop.call_soon_threadsafe(self._done.set)
            raise

    def start(self) -> None:
        self._wait_for(self._worker.start())

    def sweep(self) -> int:
        return self._wait_for(self._worker.sweep())

    def next_due(self) -> datetime | None:
        return self._wait_for(self._worker.next_due())

    def run_forever(self, drain: Duration) -> None:
        with ExitStack() as handlers:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    handlers.callback(signal.signal, number, signal.signal(number, lambda *_: self._wake.put(None)))
            self.start()
            while True:
                with suppress(Empty):
                    self._wake.get(timeout=1)  # on Windows, only a wait that ends lets a handler run
                    break
        self.dispose(drain)

    def dispose(self, timeout: Duration) -> None:
        with self._closing:
            if self._done.is_set():
                return
            self._wait_for(self._worker.dispose(timeout))
            self._loop.call_soon_threadsafe(self._done.set)
            self._thread.join(1)  # a task that ignores its cancellation must not hold up the program
        self._wake.put(None)

    def _wait_for(self, call: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(call, self._loop).result()
