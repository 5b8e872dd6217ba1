"""Runs one command for a worker, and sees to it that nothing of it outlasts its attempt.

It is a process of its own, since a worker that is killed can stop nothing. It reads its order as a line of JSON,
and writes its report likewise. A second line asks it to end the command. When its standard input closes, the worker
is gone, and it kills the command's process group.

Another worker may be quicker than that. So the command holds a lock, for which its next run waits. The lock
is inherited, and so it holds even if the guard is killed too. Once the group has ended, the lock's file is
removed, so that a daemon which has left the group holds up nothing.

It is run as a script, with the standard library alone.
"""

import fcntl
import json
import math
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import IO, Any, NamedTuple

LINGER = 1  # seconds for what a finished command has left behind to end by itself
GRACE = 3  # seconds from SIGTERM to SIGKILL
LONGEST_END = GRACE + 2 * LINGER  # seconds from being asked to end a command to the report
TAIL = 32 << 10  # bytes of output to report: twice what is stored, so that passwords are hidden before that cut
_TICK = 0.02

_CHUNK = 1 << 16

_orphaned = _asked_to_end = False
_news = threading.Event()


class Order(NamedTuple):
    argv: list[str]
    cwd: str | None
    env: dict[str, str]  # on top of the guard's own
    input: str
    timeout: float | None
    locks: list[str]
    label: str  # goes before each line of output that is passed on
    secrets: dict[str, str]  # what to write in place of each


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)  # unlike SIG_IGN, a handler is not passed on to the command
    line = sys.stdin.buffer.readline()
    if line.endswith(b"\n"):  # else the worker has died already
        _background(_watch_worker)
        try:
            _report(**_attempt(Order(**json.loads(line))))
        except OSError as error:
            _report(failure=f"could not start: {error.strerror}: {error.filename!r}")
    os._exit(0)  # without waiting for threads that are blocked on pipes


def _attempt(order: Order) -> dict[str, Any]:
    deadline, descriptors = time.monotonic() + (order.timeout or math.inf), []
    with ExitStack() as cleanup:
        for lock in order.locks:
            os.makedirs(os.path.dirname(lock), exist_ok=True)
            if (held := _try_lock(lock)) is None:
                _report(waiting=True)
            while held is None:
                if _orphaned or _asked_to_end or time.monotonic() > deadline:
                    return {"failure": "its previous run is still going", "cut_short": _asked_to_end}
                time.sleep(_TICK)
                held = _try_lock(lock)
            descriptors.append(held)
            cleanup.callback(remove_lock, lock)
        return {"failure": "its worker died"} if _orphaned else _run(order, descriptors)


def remove_lock(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def _open_lock(path: str) -> int:
    """For writing, which an exclusive lock needs on NFS (see flock(2))."""
    while True:
        with suppress(FileNotFoundError):
            return os.open(path, os.O_RDWR | os.O_NOFOLLOW)
        with suppress(FileExistsError):
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o660)
            # If we are killed, the file stays, and the next run may be that of the folder's owner or group.
            with suppress(OSError):
                os.fchmod(descriptor, 0o660)
                folder = os.stat(os.path.dirname(path))
                os.fchown(descriptor, folder.st_uid if os.geteuid() == 0 else -1, folder.st_gid)
            return descriptor


def _try_lock(path: str) -> int | None:
    descriptor = _open_lock(path)
    with suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(descriptor), os.stat(path)):  # else its last holder has just removed it
            held = fcntl.fcntl(descriptor, fcntl.F_DUPFD, 20)  # above those that scripts redirect for themselves
            os.close(descriptor)
            return held
    os.close(descriptor)
    return None


def _run(order: Order, locks: list[int]) -> dict[str, Any]:
    process = subprocess.Popen(
        order.argv,
        cwd=order.cwd,
        env=os.environ | order.env,
        stdin=subprocess.PIPE if order.input else subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=locks,
        start_new_session=True,
    )
    output, left_behind = _Output(order), False
    try:
        _report(group=process.pid)
        relay = _background(output.relay, process.stdout)
        _background(_feed_and_wait, process, order.input)
        timed_out = not _news.wait(order.timeout and min(order.timeout, threading.TIMEOUT_MAX))
        cut_short = _asked_to_end and process.returncode is None

        def over() -> bool:  # once the worker is gone, there is no time to give
            return _orphaned or not _signal(process.pid, 0)

        if timed_out or cut_short or (left_behind := not _within(LINGER, over)):
            _signal(process.pid, signal.SIGTERM)
            _within(GRACE, over)
    finally:
        _signal(process.pid, signal.SIGKILL)
    code = process.wait()
    _within(LINGER, lambda: not _signal(process.pid, 0))  # the killed take a moment to let go of files and ports
    relay.join(LINGER)  # a daemon may keep the pipe open
    if timed_out:
        failure = f"timed out after {order.timeout:.12g} s"
    elif code < 0:
        failure = f"killed by signal {-code} ({signal.strsignal(-code)})"
    else:
        failure = f"exit code {code}" if code else ""
    return {"failure": failure or None, "cut_short": cut_short, "left_behind": left_behind, "output": output.end()}


class _Output:
    """Passes a command's output on to the worker's standard error in whole lines, and keeps its end."""

    def __init__(self, order: Order) -> None:
        self._label, self._tail, self._unfinished = order.label.encode(), b"", b""
        self._secrets = {os.fsencode(secret): os.fsencode(name) for secret, name in order.secrets.items()}
        self._pattern = b"|".join(map(re.escape, sorted(self._secrets, key=len, reverse=True)))

    def relay(self, pipe: IO[bytes]) -> None:
        longest = max(map(len, self._secrets), default=0)
        while chunk := os.read(pipe.fileno(), _CHUNK):
            text = self._unfinished + chunk
            cut = text.rfind(b"\n") + 1
            if not cut and len(text) > _CHUNK + longest:  # an endless line is cut, but never inside a secret
                text = self._masked(text)
                cut = max(0, len(text) - longest)
            self._unfinished = text[cut:]
            self._pass_on(text[:cut])

    def end(self) -> str:
        self._pass_on(self._unfinished)
        return self._tail.decode(errors="replace")

    def _masked(self, text: bytes) -> bytes:
        return re.sub(self._pattern, lambda found: self._secrets[found[0]], text) if self._secrets else text

    def _pass_on(self, text: bytes) -> None:
        text = self._masked(text)
        self._tail = (self._tail + text)[-TAIL:]
        lines = text and self._label + text.removesuffix(b"\n").replace(b"\n", b"\n" + self._label) + b"\n"
        with suppress(OSError):
            while lines:
                lines = lines[os.write(2, lines) :]


def _within(seconds: float, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(_TICK)
    return True


def _signal(group: int, number: int) -> bool:
    """False if nothing is left of the group."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _watch_worker() -> None:
    global _orphaned, _asked_to_end
    for _ in sys.stdin.buffer:
        _asked_to_end = True
        _news.set()
    _orphaned = True
    _news.set()


def _feed_and_wait(process: subprocess.Popen[bytes], text: str) -> None:
    if process.stdin is not None:
        _background(_feed, process.stdin, text)
    process.wait()
    _news.set()


def _feed(pipe: IO[bytes], text: str) -> None:
    with suppress(BrokenPipeError), pipe:
        pipe.write(text.encode())


def _report(**facts: object) -> None:
    with suppress(BrokenPipeError):
        print(json.dumps(facts), flush=True)


def _background(work: Callable[..., None], *args: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread


if __name__ == "__main__":
    main()
