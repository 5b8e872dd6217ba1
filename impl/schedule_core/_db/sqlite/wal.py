"""When the WAL is moved into the database file: once it is long, and once writes pause.

The first keeps it from growing. The second makes the file complete by itself, for whoever copies it.
"""

import atexit
import os
import sqlite3
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress

from ..._model.errors import ScheduleError
from ..._runtime.clock import monotonic

WAL_LIMIT = 4 << 20  # a restart cuts the WAL back to this, so only a longer one has to be emptied
PAUSE = 1.0  # seconds without a write that count as a pause
_LOCK_WAIT = 0.1  # seconds for which the background thread tries for the write lock at a time


def has_reset_bug() -> bool:
    """Whether a commit that restarts the WAL, just as another connection begins a checkpoint, can lose rows.

    See "The WAL-Reset Bug" in sqlite.org/wal.html. There is no such commit while we hold the write lock.
    """
    version = sqlite3.sqlite_version_info
    return not (version >= (3, 51, 3) or (3, 50, 7) <= version < (3, 51) or (3, 44, 6) <= version < (3, 45))


class Checkpointer:
    """It has a thread only from a write until the checkpoint that follows the next pause."""

    def __init__(self, path: str, checkpoint: Callable[[float], bool]) -> None:
        """`checkpoint` waits so many seconds for the write lock, and returns whether it has moved everything."""
        self._wal, self._checkpoint = f"{path}-wal", weakref.WeakMethod(checkpoint)
        self._lock = threading.Lock()  # guards starting the thread, and its decision to end
        self._thread: threading.Thread | None = None
        self._wake = threading.Event()
        self._writes, self._measured_after, self._measured_at = 0, 0, 0.0
        self._emptied_size = 0  # the size of the WAL at the last checkpoint, if it has not shrunk since
        self._settled: tuple[int, int] | None = None  # the WAL's state when all of it was last in the file
        _checkpointers.add(self)

    def before_write(self) -> None:
        """Before and not after, since the commit that follows a checkpoint has to sync the WAL's new header."""
        # Not every time: a page that is rewritten meanwhile has to be moved only once.
        if self._writes >= self._measured_after + 16 or monotonic() > self._measured_at + 0.5:
            self.empty_if_long()

    def after_commit(self) -> None:
        self._writes += 1
        self._start()

    def before_application_commit(self) -> None:
        """Only the thread can get at the lock between two of the application's transactions."""
        self._writes += 1
        self._start()
        if self._is_long():
            self._wake.set()

    def notice_other_writers(self) -> None:
        if self._thread is None and self._state() != self._settled:
            self._start()

    def empty_if_long(self, wait: float = 0) -> None:
        if self._is_long():
            self._empty(wait)
        self._measured_after, self._measured_at = self._writes, monotonic()

    def flush(self) -> None:
        """End the thread, and do now what it was waiting to do."""
        if (thread := self.cancel()) is not None:
            with suppress(RuntimeError):  # it is only about to start
                thread.join(PAUSE)
            self._empty(0)

    def cancel(self) -> threading.Thread | None:
        """Tell the thread to end, and return it. This takes no lock of ours, so a finalizer may call it."""
        thread, self._thread = self._thread, None
        if thread is not None and thread.ident != threading.get_ident():
            self._wake.set()
        return thread

    def in_child(self) -> None:
        self._lock, self._thread = threading.Lock(), None

    def _state(self) -> tuple[int, int]:
        """The WAL's size and the time of its last change."""
        try:
            status = os.stat(self._wal)
        except OSError:
            return 0, 0
        return status.st_size, status.st_mtime_ns

    def _is_long(self) -> bool:
        size, _ = self._state()
        if size <= WAL_LIMIT:
            self._emptied_size = 0
            return False
        return not 0 <= size - self._emptied_size < WAL_LIMIT // 4  # a long reader may have held it back

    def _empty(self, wait: float) -> bool:
        """False if it is worth trying again soon. The data is safe either way."""
        checkpoint = self._checkpoint()
        try:
            complete = checkpoint is None or checkpoint(wait)
        except ScheduleError as error:
            return error.code != "store_busy"
        self._emptied_size, _ = self._state()
        return complete

    def _start(self) -> None:
        with self._lock:
            if self._thread is not None:
                return
            self._wake = wake = threading.Event()
            thread = threading.Thread(target=self._run, args=(wake,), name="schedule-checkpointer", daemon=True)
            self._thread = thread
        try:
            thread.start()
        except RuntimeError:  # there are too many threads, or the program is ending; the next write tries again
            self._thread = None

    def _run(self, wake: threading.Event) -> None:
        me = threading.current_thread()
        while self._thread is me:
            writes, state = self._writes, self._state()
            woken = wake.wait(PAUSE)
            wake.clear()
            if self._thread is not me:
                return
            if woken or (self._writes, self._state()) != (writes, state):
                self.empty_if_long(_LOCK_WAIT)
            elif self._empty(0):
                with self._lock:
                    if self._writes == writes and self._thread is me:
                        self._thread, self._settled = None, state


_checkpointers: weakref.WeakSet[Checkpointer] = weakref.WeakSet()


@atexit.register
def _flush_all() -> None:
    for checkpointer in list(_checkpointers):
        checkpointer.flush()
