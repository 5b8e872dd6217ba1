"""The thread that turns the core: it reads the clocks, talks to the store and the pool, and decides nothing."""

import math
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from contextvars import copy_context

from .._model.errors import ScheduleError
from .._model.outcomes import Completed, Interrupted, Outcome, Unstarted
from .._model.requests import Claim, Exchange, Poll, Survey, Wake
from .._runtime.clock import monotonic
from .._runtime.logs import logger
from .._store.client import Client
from . import protocol as p
from .core import Core
from .executor import current_attempt
from .shutdown import CANCEL_TIME
from .thread_pool import ThreadPool

_LINGER = 1  # seconds that the thread waits for another sweep before it ends
_LAST_WRITE = 3  # seconds that a shutdown waits for a store that does not answer, if it has outcomes to store
_SLOW_END = 2  # seconds, after which a program that has begun to end may not mean to


class Shell:
    """Any thread may tell the core of an event. Only the driver's thread carries out its commands."""

    def __init__(
        self, client: Client, pool: ThreadPool, poll: float, queues: Sequence[str], on_poll: Callable[[int], None]
    ) -> None:
        self._client, self.pool, self._on_poll = client, pool, on_poll
        self._core = Core(p.Settings(pool.size, client.lease, poll, pool.can_cancel, client.head_start), queues)
        # Not one Condition: if made before gevent patches, its wait could block every greenlet while a thread starts.
        self._lock = threading.RLock()  # guards the core, and starting or ending the thread
        self._rung = threading.Event()  # something has happened since the core last decided
        self._thread: threading.Thread | None = None
        self._stop_by = math.inf
        self._wall = 0.0
        self._started = False
        self._held_since: float | None = None  # when the program began to end, until that has been reported
        pool.ring = self._ring
        pool.on_deadline = lambda claim, on_thread: self.tell(p.Began(claim, on_thread))

    # Called from any thread

    @property
    def stopping(self) -> bool:
        return self._core.stopping

    @property
    def busy(self) -> Collection[int]:
        return self._core.busy

    @property
    def left_runs(self) -> bool:
        """Some run may have outlived the shutdown."""
        return self._core.abandoned_runs or not self._core.settled

    @property
    def is_calling(self) -> bool:
        """The caller is one of this worker's runs, or a hook on its thread."""
        attempt = current_attempt.get()
        in_a_run = attempt is not None and attempt.asked is self.pool.asked and attempt.claim.id in self.busy
        return in_a_run or threading.current_thread() is self._thread

    def tell(self, event: p.Event) -> None:
        with self._lock:
            self._core.hear(event, p.Now(monotonic(), self._wall))
            self._ring()

    def start(self) -> bool:
        """False if it has been started or stopped before."""
        with self._lock:
            if self.stopping:
                return False
            if first := not self._started:
                self.pool.exit_watch.start()
                self._client.listen(self._wake, self._edited)
            elif self.pool.exit_watch.has_begun:
                self.pool.exit_watch.close()  # whoever starts it now means the program to go on
            self._started, self._held_since = True, None
            self.tell(p.Start())
            self._ensure_thread()
        return first

    def run_here(self, claim: Claim) -> bool:
        """Run a sweep's claim on the caller's thread, while the driver's keeps its lease. True if dispatched."""
        with self._lock:
            if not (too_late := self.stopping):
                self.tell(p.SweepBegan(claim))
                self._ensure_thread()
        if too_late:  # dispose has not waited for this claim, so it must not start
            with suppress(ScheduleError):
                self._client.report(claim, Unstarted())
            return False
        try:
            outcome = copy_context().run(self.pool.attempt, claim)
        except BaseException:
            self._store_here(claim, Interrupted())
            raise
        return self._store_here(claim, outcome) and isinstance(outcome, Completed)

    def stop(self, timeout: float) -> None:
        """Claim no more, and give running work this long to finish."""
        with self._lock:
            self._stop_by = min(self._stop_by, monotonic() + timeout + CANCEL_TIME * self.pool.can_cancel)
            self.tell(p.Shutdown(timeout))

    def join(self) -> None:
        if (thread := self._thread) is not None:
            while not self._core.settled and thread.is_alive() and monotonic() < self._stop_by:
                thread.join(min(0.1, max(0, self._stop_by - monotonic())))
            thread.join(1 if self._core.settled else _LAST_WRITE)
        self.pool.close()

    def _ring(self) -> None:
        if not self._rung.is_set():
            self._rung.set()

    def _wake(self, wake: Wake) -> None:
        with self._lock:
            if not self._core.has_exited:
                self.tell(wake)
            elif wake.to_few:  # until the registry is closed, others count on it
                self._client.pass_on(wake._replace(to_few=False))

    def _edited(self, tokens: Mapping[int, int]) -> None:
        self.pool.edited.update(tokens)

    def _store_here(self, claim: Claim, outcome: Outcome) -> bool:
        if self.pool.closed:
            return False  # disposed meanwhile, or this is the child of a fork
        try:
            accepted = self._client.report(claim, outcome)
        except BaseException:
            self.tell(p.SweepEnded(claim, (claim, outcome)))  # the write is tried again, not the executor
            raise
        self.tell(p.SweepEnded(claim))
        return accepted

    def _ensure_thread(self) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._drive, name="schedule-driver", daemon=True)
            try:
                self._thread.start()
            except RuntimeError:
                self._thread = None
                raise

    # The driver's own thread

    def _drive(self) -> None:
        while not self.pool.closed:
            for command in self._decide():
                try:
                    if not self._carry_out(command):
                        return
                except BaseException as error:  # nothing may stop the driver
                    if isinstance(command, Poll | Exchange):
                        self.tell(p.StoreFailed(error))
                    else:
                        logger.error("the driver cannot start a run: %s", error)

    def _decide(self) -> list[p.Command]:
        if not self.pool.is_usable:
            self.stop(0)  # or it would hold, and renew for ever, claims that nothing can run
        elif self.pool.exit_watch.has_begun and self._core.claiming:
            self._held_since = monotonic()
            self.tell(p.Hold())  # an `atexit` handler will shut it down
        elif self._held_since is not None and monotonic() > self._held_since + _SLOW_END:
            self._held_since = None
            logger.warning("the main thread has ended, so nothing more is claimed: to go on, call run_forever()")
        with suppress(Exception):  # a clock that is broken fails every request too, and is reported there
            self._wall = self._client.clock.seconds() * 1000.0
        with self._lock:
            self._rung.clear()
            now = p.Now(monotonic(), self._wall)
            self._core.hear(self.pool.collect(), now)
            self.pool.forget_edits_but_of(self.busy)
            return self._core.decide(now)

    def _carry_out(self, command: p.Command) -> bool:
        """False if the thread should end."""
        match command:
            case Exchange() | Poll():
                answer = self._client.ask(command)
                if isinstance(answer, Survey) and self._core.claiming:
                    self._on_poll(answer.now)
                self.tell(answer)
            case p.Launch(claims):
                self.pool.launch(claims, self._core.outstanding)
            case p.Withdraw(keep):
                self.pool.withdraw(keep)
            case p.AskToStop(claim, reason):
                self.pool.ask_to_stop(claim, reason)
            case p.CancelAll():
                self.pool.cancel_all()
            case p.PassOn(wake):
                self._client.pass_on(wake)
            case p.Log(level, message, error) if not self.pool.closed:
                logger.log(level, "%s", message, exc_info=error)
            case p.Sleep(seconds):
                return self._sleep(seconds)
            case p.Exit():
                return False
        return True

    def _sleep(self, seconds: float | None) -> bool:
        self._rung.wait(_LINGER if seconds is None else min(seconds, threading.TIMEOUT_MAX))
        with self._lock:
            if seconds is None and not (self._rung.is_set() or self._started):
                self._thread = None  # the next sweep starts another
            return self._thread is not None
