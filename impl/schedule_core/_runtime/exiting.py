"""Noticing that the program has begun to end, or has been told to."""

import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class ExitWatch:
    """Python closes every ThreadPoolExecutor first, and waits for their work, long before `atexit` handlers run.

    It has no public hook for that moment, so this keeps an idle pool of its own, and sees its thread end.
    """

    def __init__(self) -> None:
        self._pool: Executor | None = None
        self._thread: threading.Thread | None = None
        self._refused = False

    def start(self) -> None:
        with suppress(RuntimeError):  # the main thread has ended already, so there is nothing to watch for
            from concurrent.futures import ThreadPoolExecutor  # importing it, too, fails by then

            pool = ThreadPoolExecutor(1, "schedule-exit-watch")
            self._thread, self._pool = pool.submit(threading.current_thread).result(), pool

    @property
    def has_begun(self) -> bool:
        return self._refused or (self._thread is not None and not self._thread.is_alive())

    def probe(self) -> bool:
        """Like `has_begun`, but it asks the pool, which refuses work a moment before its thread ends."""
        try:
            if (pool := self._pool) is not None:
                pool.submit(int)
        except RuntimeError:
            self._refused = self._pool is not None
        return self._refused

    def close(self) -> None:
        pool, self._pool, self._thread = self._pool, None, None
        if pool is not None:
            pool.shutdown(wait=False)


def is_shutdown(error: BaseException) -> bool:
    """Whether this is Ctrl-C, or an exit from the handler of a signal. Only the main thread gets those."""
    if threading.current_thread() is not threading.main_thread():
        return False
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in _STOP_SIGNALS}
    from_handler = any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))
    return isinstance(error, KeyboardInterrupt) or (isinstance(error, SystemExit) and from_handler)


@contextmanager
def on_stop_signal(call: Callable[[], object]) -> Iterator[None]:
    """Within the block, SIGINT and SIGTERM make this call, if the block is on the main thread."""
    before = {}
    try:
        if threading.current_thread() is threading.main_thread():
            for number in _STOP_SIGNALS:
                before[number] = signal.signal(number, lambda *_: call())
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
