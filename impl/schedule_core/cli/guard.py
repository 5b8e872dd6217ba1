"""Runs one command for a worker, and sees to it that nothing of it outlasts its attempt.

It is a process of its own, since a worker that is killed can stop nothing. It reads its order as a line of JSON,
and writes its report likewise. When its standard input closes, the worker is gone, and it kills the command's
process group.

Another worker may be quicker than that. So the command holds a lock, for which its next run waits. The lock
is inherited, and so it holds even if the guard is killed too. Once the group has ended, the lock's file is
removed, so that a daemon which has left the group holds up nothing.

It is run as a script, with the standard library alone.
"""

import fcntl
import json
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

LINGER = 1  # seconds for what a finished command has left behind to end by itself
GRACE = 3  # seconds from SIGTERM to SIGKILL
TAIL = 4000  # bytes of output that are kept
_TICK = 0.02

_orphaned = False
_news = threading.Event()


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)  # unlike SIG_IGN, a handler is not passed on to the command
    line = sys.stdin.buffer.readline()
    if line.endswith(b"\n"):  # else the worker has died already
        _background(_watch_worker)
        try:
            _report(**_attempt(**json.loads(line)))
        except OSError as error:
            _report(failure=f"could not start: {error.strerror}: {error.filename!r}")
    os._exit(0)  # without waiting for threads that are blocked on pipes


def _attempt(argv: list[str], cwd: str | None, input: str, timeout: float | None, lock: str) -> dict[str, Any]:
    deadline = time.monotonic() + (timeout or math.inf)
    os.makedirs(os.path.dirname(lock), exist_ok=True)
    if (held := _try_lock(lock)) is None:
        _report(waiting=True)
    while held is None:
        if _orphaned or time.monotonic() > deadline:
            return {"failure": "its previous run is still going", "timed_out": True}
        time.sleep(_TICK)
        held = _try_lock(lock)
    try:
        return {"failure": "its worker died"} if _orphaned else _run(argv, cwd, input, timeout, held)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(lock)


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


def _run(argv: list[str], cwd: str | None, text: str, timeout: float | None, lock: int) -> dict[str, Any]:
    process = subprocess.Popen(
        argv,
        cwd=cwd,
        stdin=subprocess.PIPE if text else subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=[lock],
        start_new_session=True,
    )
    tail = bytearray()
    try:
        _report(group=process.pid)
        relay = _background(_relay, process.stdout, tail)
        _background(_feed_and_wait, process, text)
        timed_out = not _news.wait(timeout and min(timeout, threading.TIMEOUT_MAX))

        def over() -> bool:  # once the worker is gone, there is no time to give
            return _orphaned or not _signal(process.pid, 0)

        if timed_out or not _within(LINGER, over):
            _signal(process.pid, signal.SIGTERM)
            _within(GRACE, over)
    finally:
        _signal(process.pid, signal.SIGKILL)
    code = process.wait()
    _within(LINGER, lambda: not _signal(process.pid, 0))  # the killed take a moment to let go of files and ports
    relay.join(LINGER)  # a daemon may keep the pipe open
    if timed_out:
        failure = f"timed out after {timeout:.12g} s"
    elif code < 0:
        failure = f"killed by signal {-code} ({signal.strsignal(-code)})"
    else:
        failure = f"exit code {code}" if code else ""
    return {"failure": failure or None, "timed_out": timed_out, "output": tail[-TAIL:].decode(errors="replace")}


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
    global _orphaned
    sys.stdin.buffer.read()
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


def _relay(pipe: IO[bytes], tail: bytearray) -> None:
    """Pass the command's output on to the worker's standard error, and keep its end."""
    while chunk := os.read(pipe.fileno(), 1 << 16):
        tail[:] = (tail + chunk)[-TAIL:]
        with suppress(OSError):
            while chunk:
                chunk = chunk[os.write(2, chunk) :]


def _report(**facts: object) -> None:
    with suppress(BrokenPipeError):
        print(json.dumps(facts), flush=True)


def _background(work: Callable[..., None], *args: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread


if __name__ == "__main__":
    main()
