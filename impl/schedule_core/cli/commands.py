"""Running a command in the care of a guard, and hearing how it ended."""

import json
import os
import re
import select
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from schedule_core import hide_passwords

from . import guard

_TICK = 0.05
_SHORTEST_SECRET = 6  # a shorter value, such as 1 or "true", would be found all over ordinary output
_NO_SECRET = re.compile(r"PATH|HOME|SHELL|USER|LOGNAME|PWD|TMPDIR|TZ|LANG|LC_\w+")


class Ending(NamedTuple):
    failure: str | None
    output: str = ""
    cut_short: bool = False  # it was signalled because `should_end` said so
    left_behind: bool = False  # it had exited, and what it left running had to be signalled

    @property
    def error(self) -> str:
        """The failure, with the last line of output, where a program most often says what is wrong."""
        return ": ".join(filter(None, (self.failure, self.output.rstrip().rpartition("\n")[2].strip()[-200:])))


def shell(line: str, path: str | None = None) -> list[str]:
    """A line that only quotes a program's arguments skips the shell, whose own `echo` would reinterpret them."""
    with suppress(ValueError):
        argv = shlex.split(line)
        if argv and shlex.join(argv) == line and "/" not in argv[0] and shutil.which(argv[0], path=path):
            return argv
    return ["/bin/sh", "-c", line]


def secrets(env: Mapping[str, str]) -> dict[str, str]:
    """What output must not show of a job's variables, and the name that stands in for it."""
    return {
        line: f"${{{name}}}"
        for name, value in env.items()
        for line in map(str.strip, value.splitlines())
        if len(line) >= _SHORTEST_SECRET and not _NO_SECRET.fullmatch(name)
    }


def run(order: guard.Order, should_end: Callable[[], bool], on_waiting: Callable[[], None] = lambda: None) -> Ending:
    # In a session of its own, the guard outlives whatever is done to the worker's process group.
    argv, report, asked = [sys.executable, "-I", "-S", guard.__file__], dict[str, Any](), False
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as process:
        assert process.stdin is not None and process.stdout is not None
        process.stdin.write(json.dumps(order._asdict()).encode() + b"\n")
        process.stdin.flush()  # it stays open: its closing is how the guard learns of our death
        news, unread = select.poll(), b""
        news.register(process.stdout)
        while True:
            if not asked and (asked := should_end()):
                with suppress(BrokenPipeError):
                    os.write(process.stdin.fileno(), b"end\n")
            if not news.poll(_TICK * 1000):
                continue
            if not (chunk := os.read(process.stdout.fileno(), 1 << 16)):
                break
            *lines, unread = (unread + chunk).split(b"\n")
            for line in lines:
                report |= json.loads(line)
                if report.pop("waiting", False):
                    on_waiting()
    group = report.pop("group", None)
    if "failure" in report:
        report["output"] = hide_passwords(report.get("output", ""))
        return Ending(**report)
    if group is not None:  # so the locks are this run's own
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)
        for lock in order.locks:
            guard.remove_lock(lock)
    return Ending("the process that guarded the command died")
