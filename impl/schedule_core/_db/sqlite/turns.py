"""How writers take turns at the file's one write lock.

SQLite's own busy handler backs off so far that a busy writer starves the rest, renewals included. Here waiters try
at a steady pace, and a writer that comes straight back stands aside for one try: always if it has lately had to
wait itself, and otherwise once in every LONGEST_TURN.
"""

import threading
from collections.abc import Callable

from ..._runtime.clock import monotonic, sleep
from .errors import busy

LOCK_RETRY_INTERVAL = 0.0004  # seconds between tries at a lock that is taken; twice that after the first second
LONGEST_TURN = 0.1  # seconds of unbroken writing, after which a writer lets others in


class Turns:
    def __init__(self, path: str) -> None:
        self._path = path
        # Not a Lock: one that was made before gevent patched the process would block every greenlet.
        self._writer = threading.Semaphore()
        self._turn_began = self._wrote = self._crowded_until = 0.0

    def take(self, deadline: float) -> None:
        """Become the one thread of this registry that may try for the write lock, until `give_back`."""
        now = monotonic()
        if now - self._wrote > LOCK_RETRY_INTERVAL:
            self._turn_began = now
        elif now < self._crowded_until or now - self._turn_began > LONGEST_TURN:
            sleep(LOCK_RETRY_INTERVAL if now < self._crowded_until else 3 * LOCK_RETRY_INTERVAL)
            self._turn_began = now
        if not self._writer.acquire(blocking=False):
            self._crowded_until = now + LONGEST_TURN
            if not self._writer.acquire(timeout=max(0, deadline - monotonic())):
                raise busy(self._path)

    def give_back(self) -> None:
        self._wrote = monotonic()
        self._writer.release()

    def retry_while_busy(self, attempt: Callable[[], bool], deadline: float) -> None:
        began = None
        while not attempt():
            now = monotonic()
            if now > deadline:
                raise busy(self._path)
            began = began or now
            self._crowded_until = now + LONGEST_TURN
            sleep(LOCK_RETRY_INTERVAL if now - began < 1 else 2 * LOCK_RETRY_INTERVAL)
