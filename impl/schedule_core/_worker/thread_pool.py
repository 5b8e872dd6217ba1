"""Where claimed work runs, on threads. A pool decides nothing: it runs what it is given, and says how that ended."""

import os
import threading
from collections import deque
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from contextvars import Context
from weakref import WeakKeyDictionary

from .._model.outcomes import COMPLETED, Interrupted, Outcome, StopReason, Unstarted
from .._model.requests import Claim, Report
from .._runtime.exiting import ExitWatch, is_shutdown
from .executor import Attempt, Caller, current_attempt, raised, returned
from .protocol import Ended


class ThreadPool:
    """Threads are started as they are needed, and never keep the process alive.

    The two queues are all that a quick run touches, so it takes no lock. A thread calls `ring` only when it finds
    nothing more to do, and so a batch wakes the shell once.
    """

    can_cancel = False

    def __init__(self, caller: Caller, size: int, context: Context) -> None:
        self.caller, self.size, self.context = caller, size, context
        self.ring: Callable[[], None] = lambda: None
        self.on_deadline: Callable[[Claim, bool], None] = lambda claim, on_thread: None  # see `Began`
        self.waiting: deque[Claim] = deque()
        self._idle = threading.Condition()  # a SimpleQueue, if made before gevent patches, would block all of it
        self.ended: deque[Report] = deque()
        # Kept for as long as anything of the run lives, such as a thread that a cancelled coroutine was waiting for.
        self.asked: WeakKeyDictionary[Claim, StopReason] = WeakKeyDictionary()
        self.edited: dict[int, int] = {}  # tokens, by schedule, of claims that this registry's edits have outdated
        self.closed = False
        self.exit_watch = ExitWatch()
        self._pid, self._threads = os.getpid(), 0

    @property
    def is_usable(self) -> bool:
        return True

    def launch(self, claims: Sequence[Claim], outstanding: int) -> None:
        """`outstanding` counts everything that is running or waiting, these included."""
        self.waiting.extend(claims)
        with self._idle:
            self._idle.notify(len(claims))
        try:
            self.staff(min(outstanding, self.size))
        except RuntimeError:  # no thread can be started
            if not self._threads:
                self.withdraw(0)  # or their leases would be renewed for ever, with nothing to run them
            raise

    def staff(self, wanted: int) -> None:
        while self._threads < wanted:
            threading.Thread(target=self._work, name=f"schedule-slot-{self._threads}", daemon=True).start()
            self._threads += 1

    def withdraw(self, keep: int) -> None:
        with suppress(IndexError):
            while len(self.waiting) > keep:
                self.ended.append((self.waiting.pop(), Unstarted()))
        if self.ended:
            self.ring()

    def collect(self) -> Ended:
        waiting = len(self.waiting)  # first: a slot that finishes after this finds nothing to do, and rings
        return Ended([self.ended.popleft() for _ in range(len(self.ended))], waiting)

    def ask_to_stop(self, claim: Claim, reason: StopReason) -> None:
        if reason == "stop" or claim not in self.asked:
            self.asked[claim] = reason

    def cancel_all(self) -> None:
        """A thread cannot be cancelled."""

    def forget_edits_but_of(self, busy: Container[int]) -> None:
        for id in [id for id in self.edited.copy() if id not in busy]:
            del self.edited[id]

    def close(self) -> None:
        self.closed = True
        self.exit_watch.close()
        with self._idle:
            self._idle.notify_all()

    def attempt(self, claim: Claim) -> Outcome:
        """Run the executor on this thread, in a context of the run's own. A shutdown's exception gets out."""
        current_attempt.set(attempt := Attempt(claim, self.asked))
        try:
            return self.call(attempt)
        except BaseException as error:
            # The child of a fork must end here too, or it would go on to run the rest of its parent's program.
            if is_shutdown(error) or self._pid != os.getpid():
                raise
            return self.judge(attempt, error)

    def call(self, attempt: Attempt) -> Outcome:
        if attempt.deadline is not None:
            self.on_deadline(attempt.claim, True)
        result = self.caller.call(attempt.claim.record)
        return COMPLETED if result is None else returned(result)

    def judge(self, attempt: Attempt, error: BaseException) -> Outcome:
        """Python closes its thread pools as the program ends, and whatever needs one then fails."""
        return Interrupted() if self.exit_watch.probe() else raised(attempt, error)

    def _work(self) -> None:
        while not self.closed:  # it is closed, too, in the child of a fork made by the executor
            try:
                claim = self.waiting.popleft()
            except IndexError:
                self.ring()
                with self._idle:
                    self._idle.wait_for(lambda: self.waiting or self.closed)
                continue
            outdated = self.edited.get(claim.id) == claim.token
            self.ended.append((claim, Unstarted() if outdated else self.context.copy().run(self.attempt, claim)))
