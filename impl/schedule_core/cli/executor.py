"""What `run` does with a job or a reminder. Every process that it starts is in the care of a guard."""

import json
import logging
import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from schedule_core import ScheduleRecord

from .. import _words as words
from .._words import hide_passwords
from .options import app_folder, is_url
from .output import iso, say, say_json, to_json

logger = logging.getLogger("schedule_core.cli")

_GUARD = os.path.join(os.path.dirname(__file__), "guard.py")
_NOTIFY_TIMEOUT = timedelta(minutes=1)  # a notifier that hangs must not keep a slot for ever


class Runner:
    def __init__(self, db: str, notify: str | None, as_json: bool) -> None:
        self._notify, self._as_json, self._printing = notify, as_json, threading.Lock()
        # Workers on one machine must agree on where a schedule's lock is.
        self._locks = os.path.join(app_folder(), "running") if is_url(db) else os.path.realpath(os.path.expanduser(db))

    def execute_job(self, rec: ScheduleRecord) -> None:
        if (job := rec.job) is None or job.kind not in ("shell", "pwsh"):
            raise ValueError(
                f"this worker runs shell and pwsh jobs, not {job and job.kind!r}: use --queue or --executor"
            )
        pwsh = ["pwsh", "-NoProfile", "-NonInteractive", "-Command", job.command]
        logger.info("%s started: %.200s", rec.id, job.command)
        self._guarded(rec, pwsh if job.kind == "pwsh" else _shell(job.command), job.cwd, rec.timeout, "")
        logger.info("%s done", rec.id)

    def deliver_reminder(self, rec: ScheduleRecord) -> None:
        if self._notify is not None:
            self._guarded(rec, _shell(self._notify), None, rec.timeout or _NOTIFY_TIMEOUT, to_json(rec) + "\n")
            logger.info("%s delivered", rec.id)
            return
        try:
            with self._printing:
                if self._as_json:
                    say_json(rec)
                else:
                    say(f"{words.stamp(datetime.now(UTC))}  {rec.id}  {rec.prompt}")
        except BrokenPipeError:  # nobody will read another, so leave them to a worker that has a reader
            os.kill(os.getpid(), signal.SIGTERM)
            raise

    def _guarded(
        self,
        rec: ScheduleRecord,
        argv: list[str],
        cwd: str | os.PathLike[str] | None,
        timeout: timedelta | None,
        text: str,
    ) -> None:
        lock = f"{self._locks}-{rec.id}-{rec.created_at:%Y%m%d%H%M%S%f}.lock"  # ids repeat between stores
        order = {
            "argv": argv,
            "cwd": cwd,
            "input": text,
            "timeout": timeout and timeout.total_seconds(),
            "lock": lock,
        }
        environment = os.environ | {
            "SCHEDULE_ID": rec.id,
            "SCHEDULE_OCCURRENCE_AT": iso(rec.occurrence_at or rec.scheduled_at),
            "SCHEDULE_ATTEMPT": str(rec.attempt),
            **({} if cwd is None else {"PWD": os.fspath(cwd)}),
        }
        # In a session of its own, the guard outlives whatever is done to the worker's process group.
        with subprocess.Popen(
            [sys.executable, "-I", "-S", _GUARD],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            start_new_session=True,
        ) as guard:
            assert guard.stdin is not None and guard.stdout is not None
            guard.stdin.write(json.dumps(order).encode() + b"\n")
            guard.stdin.flush()  # it stays open: its closing is how the guard learns of our death
            report: dict[str, Any] = {}
            for line in guard.stdout:
                report |= json.loads(line)
                if report.pop("waiting", False):
                    logger.info("%s is waiting for its previous run to end", rec.id)
        if "failure" not in report:
            if "group" in report:  # so the lock is this run's own
                with suppress(ProcessLookupError):
                    os.killpg(report["group"], signal.SIGKILL)
                with suppress(FileNotFoundError):
                    os.unlink(lock)
            raise ChildProcessError("the process that guarded the command died")
        if report["failure"] is not None:
            kind = TimeoutError if report.get("timed_out") else ChildProcessError
            raise kind(hide_passwords(f"{report['failure']}\n{report.get('output', '')}".rstrip()))


def _shell(line: str) -> list[str]:
    """A line that only quotes a program's arguments skips the shell, whose own `echo` would reinterpret them."""
    with suppress(ValueError):
        argv = shlex.split(line)
        if argv and shlex.join(argv) == line and "/" not in argv[0] and shutil.which(argv[0]):
            return argv
    return ["/bin/sh", "-c", line]
