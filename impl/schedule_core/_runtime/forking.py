"""Keeps database connections, locks and leases from crossing a fork.

A child that merely keeps an inherited SQLite connection can lose commits, and closing it there is not
safe either. So a fork waits until no other thread is using a connection, and all are closed before it.
"""

import logging  # noqa: F401  (its hook must run after ours, or it holds a lock that the threads we wait for may need)
import os
import threading
import weakref


class ForkAware:
    """Subclasses call `watch(self)` once they are fully initialised."""

    def before_fork(self) -> None:
        """Runs in the parent, while no other thread is inside `no_fork`."""

    def in_child(self) -> None:
        """Runs in the child, where no other thread exists and any lock may be held for ever."""


class _Gate:
    """A section of code that a fork waits for. It may be nested."""

    def __init__(self) -> None:
        self._inside: dict[int, int] = {}  # depth, by thread
        self._watched: weakref.WeakSet[ForkAware] = weakref.WeakSet()
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._forker: int | None = None

    def __enter__(self) -> None:
        me = threading.get_ident()
        with self._lock:
            while self._forker not in (None, me) and me not in self._inside:
                self._changed.wait()
            self._inside[me] = self._inside.get(me, 0) + 1

    def __exit__(self, *_: object) -> None:
        me = threading.get_ident()
        with self._lock:
            if depth := self._inside.pop(me) - 1:
                self._inside[me] = depth
            elif self._forker is not None:
                self._changed.notify_all()

    def watch(self, member: ForkAware) -> None:
        with self:
            self._watched.add(member)

    def _before(self) -> None:
        me = threading.get_ident()
        with self._changed:
            self._changed.wait_for(lambda: self._forker is None)
            self._forker = me
            self._changed.wait_for(lambda: self._inside.keys() <= {me})
        for member in list(self._watched):
            member.before_fork()

    def _in_parent(self) -> None:
        with self._changed:
            self._forker = None
            self._changed.notify_all()

    def _in_child(self) -> None:
        self._reset()
        for member in list(self._watched):
            member.in_child()


no_fork = _Gate()
watch = no_fork.watch

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=no_fork._before, after_in_parent=no_fork._in_parent, after_in_child=no_fork._in_child)
