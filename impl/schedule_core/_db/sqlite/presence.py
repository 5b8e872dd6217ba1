"""How the workers on one SQLite file wake each other, and prove each other dead.

Each worker holds open a FIFO, named after it, in a folder beside the database. A write to it wakes the
worker. The kernel drops the read end when the process dies, after which opening it for writing fails
with ENXIO: that, and nothing else, is proof of death. Where there are no FIFOs (Windows, some file
systems) all of this does nothing, and workers rely on their poll and on lease expiry.

Work that is due at once wakes only two workers, or they would all fight for the file's one lock. With two, a worker
that is frozen delays nothing. A registry that claims by hand reads no wake-ups, so one that does marks its FIFO.
"""

import errno
import os
import selectors
import stat
import struct
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from ..._model.requests import Wake
from ..._runtime.clock import monotonic
from ..._runtime.forking import ForkAware, no_fork, watch

_MESSAGE = struct.Struct("<qI?")  # a `Wake`; a write this short is never split
_FEW = 2
_LISTENING = stat.S_IXUSR  # the mark

# Workers that were disposed while their work may still be running, and until when they must look alive.
_lingering: dict["Presence", float] = {}


class Presence(ForkAware):
    def __init__(self, database: str) -> None:
        self._database, self._folder = database, f"{database}-workers"
        self._reset()
        watch(self)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._worker: str | None = None
        self._pipe: int | None = None
        self._listener: threading.Thread | None = None

    def enrol(self, worker: str) -> None:
        if self._worker is not None:
            return
        with no_fork, self._lock:
            if self._worker is None:
                for _ in range(5 if hasattr(os, "mkfifo") else 0):  # others may tidy up under our hands
                    try:
                        self._pipe = self._open(worker)
                        break
                    except PermissionError:
                        self._set_folder_aside()
                    except OSError:
                        pass
                self._worker = worker

    def _set_folder_aside(self) -> None:
        """Make way for a folder that we may use. Workers in the old one are never taken for dead: leases expire."""
        with suppress(OSError):
            shut_out = not os.access(self._folder, os.R_OK | os.W_OK | os.X_OK)
            if shut_out and os.stat(self._database).st_uid == os.geteuid() != os.stat(self._folder).st_uid:
                os.rename(self._folder, f"{self._folder}-{os.urandom(4).hex()}")

    def _open(self, worker: str) -> int:
        database = os.stat(self._database)
        mode = database.st_mode & 0o666
        with suppress(FileExistsError):
            os.mkdir(self._folder, 0o700)
        # By descriptor and never through a link, since root may be doing this in another user's folder.
        folder = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            _share(folder, database, mode | mode >> 2 & 0o111 | os.fstat(folder).st_mode & 0o2000)
            # Under its real name it must never be without a reader, or it would look dead.
            draft = f".{worker}"
            os.mkfifo(f"{self._folder}/{draft}", 0o600)
            pipe = os.open(draft, os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=folder)
            try:
                _share(pipe, database, mode)
                os.rename(draft, worker, src_dir_fd=folder, dst_dir_fd=folder)
            except OSError:
                os.close(pipe)
                raise
        finally:
            os.close(folder)
        return pipe

    def listen(self, worker: str, wake: Callable[[Wake], None]) -> None:
        def relay(pipe: int) -> None:
            # A read that blocks would stop every greenlet under gevent, which does patch selectors.
            with selectors.DefaultSelector() as selector:
                selector.register(pipe, selectors.EVENT_READ)
                while self._listener is threading.current_thread():
                    selector.select()
                    if self._listener is not threading.current_thread():  # after a fork, the pipe is closed
                        return
                    with suppress(BlockingIOError):
                        data = os.read(pipe, 512 * _MESSAGE.size)
                        for each in _earliest(data):
                            wake(each)

        self.enrol(worker)
        if self._pipe is not None:
            self._listener = threading.Thread(target=relay, args=(self._pipe,), name="schedule-listener", daemon=True)
            self._listener.start()
            _mark(self._pipe, _LISTENING)

    def announce(self, wake: Wake) -> None:
        others = self._others()
        to_few = wake.to_few and len(others) > _FEW
        message, first, told = _MESSAGE.pack(wake.due, wake.tag, to_few), wake.due % (len(others) or 1), 0
        for worker in others[first:] + others[:first]:  # so that the work is spread over all of them
            with suppress(OSError), self._pipe_to(worker) as pipe:
                os.write(pipe, message)  # if it is full, its worker has wake-ups enough
                told += to_few and bool(os.fstat(pipe).st_mode & _LISTENING)
            if told == _FEW:
                return

    def dead(self) -> list[str]:
        return [worker for worker in self._others() if self._is_dead(worker)]

    def _is_dead(self, worker: str) -> bool:
        try:
            with self._pipe_to(worker):
                return False
        except OSError as error:
            return error.errno == errno.ENXIO

    def _others(self) -> list[str]:
        try:
            workers = os.listdir(self._folder) if os.access(self._folder, os.R_OK) and hasattr(os, "mkfifo") else []
        except OSError:
            return []
        return [worker for worker in workers if worker != self._worker]

    @contextmanager
    def _pipe_to(self, worker: str) -> Iterator[int]:
        pipe = os.open(f"{self._folder}/{worker}", os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        try:
            yield pipe
        finally:
            os.close(pipe)

    def forget(self, dead: Iterable[str]) -> None:
        for worker in dead:
            with suppress(OSError):
                os.unlink(f"{self._folder}/{worker}")

    def leave(self, after: float) -> None:
        """Stop listening now, and go on looking alive for `after` seconds."""
        listener, self._listener = self._listener, None
        if listener is not None and self._pipe is not None:
            _mark(self._pipe, 0)
            with suppress(BlockingIOError):  # if it is full, the listener is awake
                os.write(self._pipe, _MESSAGE.pack(*Wake(0)))
            listener.join()
        with no_fork:
            _lingering[self] = monotonic() + after
            for presence, until in list(_lingering.items()):
                over = until <= monotonic() or not os.path.exists(presence._folder)
                if over and _lingering.pop(presence, None) is not None:
                    presence._close()

    def _close(self) -> None:
        pipe, self._pipe = self._pipe, None
        if pipe is not None and self._worker is not None:
            self.forget([self._worker])
            os.close(pipe)
            with suppress(OSError):
                os.rmdir(self._folder)

    def in_child(self) -> None:
        if self._pipe is not None:
            os.close(self._pipe)  # or the child would keep a dead parent's leases alive
        self._reset()


def _earliest(data: bytes) -> Iterable[Wake]:
    """Of the wake-ups that have piled up, the first for each queue."""
    if len(data) % _MESSAGE.size:
        return [Wake(0)]
    latest_first = sorted(map(Wake._make, _MESSAGE.iter_unpack(data)), reverse=True)
    return {(wake.tag, wake.to_few): wake for wake in latest_first}.values()


def _mark(pipe: int, mark: int) -> None:
    with suppress(OSError):  # without its mark, it is told all the same
        os.fchmod(pipe, os.fstat(pipe).st_mode & 0o666 | mark)


def _share(descriptor: int, database: os.stat_result, mode: int) -> None:
    """Let whoever may use the database use this too, as far as it is ours to give."""
    with suppress(OSError):
        os.fchown(descriptor, database.st_uid if os.geteuid() == 0 else -1, database.st_gid)
    with suppress(PermissionError):
        os.fchmod(descriptor, mode)
