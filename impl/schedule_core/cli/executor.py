"""What `run` does with a job or a reminder."""

import hashlib
import logging
import math
import os
import signal
import threading
import time
from datetime import UTC, datetime, timedelta

from schedule_core import Done, Retry, ScheduleRecord, Snooze, Stopping, hide_passwords, raise_if_stopping

from .. import _words as words
from . import commands, guard, users
from .options import app_folder, is_url
from .output import safe, say, say_json, to_json

logger = logging.getLogger("schedule_core.cli")

_NOTIFY_TIMEOUT = timedelta(minutes=1)  # a notifier that hangs must not keep a slot for ever
_NOT_OURS = timedelta(seconds=30)
_LEFT_BEHIND = "[it left processes running, which were ended: start a daemon with setsid]"


class Runner:
    def __init__(self, location: str, notify: str | None, *, as_json: bool, print_all: bool) -> None:
        self._location, self._notify, self._as_json = location, notify, as_json
        self._print_all, self._printing, self._has_explained = print_all or as_json, threading.Lock(), False
        self._drain_ends = math.inf
        # Workers on one machine must agree on where a schedule's lock is.
        self._locks = os.path.join(app_folder(), "running") if is_url(location) else location

    def begin_drain(self, drain: timedelta) -> timedelta:
        """Commands are signalled once `drain` has passed. Returns how long it may be until all have ended."""
        self._drain_ends = time.monotonic() + drain.total_seconds()
        return drain + timedelta(seconds=guard.LONGEST_END + 1)

    def execute_job(self, rec: ScheduleRecord) -> Done:
        if (job := rec.job) is None or job.kind not in ("shell", "pwsh"):
            raise ValueError(
                f"this worker runs shell and pwsh jobs, not {job and job.kind!r}: use --queue or --executor"
            )
        pwsh = ["pwsh", "-NoProfile", "-NonInteractive", "-Command", job.command]
        argv = pwsh if job.kind == "pwsh" else commands.shell(job.command, (job.env or {}).get("PATH"))
        _, as_written = users.split(job.command)
        logger.info("%s started: %s", words.name(rec), hide_passwords(as_written, 200))
        return self._run(rec, argv, rec.timeout, "")

    def deliver_reminder(self, rec: ScheduleRecord) -> Done | None:
        if self._notify is not None:
            return self._run(rec, commands.shell(self._notify), rec.timeout or _NOTIFY_TIMEOUT, to_json(rec) + "\n")
        try:
            with self._printing:
                self._print(rec)
        except BrokenPipeError:  # nobody will read another, so leave them to a worker that has a reader
            os.kill(os.getpid(), signal.SIGTERM)
            raise
        return None

    def _print(self, rec: ScheduleRecord) -> None:
        if not self._print_all and (rec.created_by is not None or rec.payload is not None):
            if not self._has_explained:
                self._has_explained = True
                logger.warning(
                    "%s has an owner or a payload, so it may be meant for another program. Such reminders are "
                    "snoozed. To deliver them here, use --print, --json, --notify or --executor",
                    rec.id,
                )
            raise Snooze(_NOT_OURS)
        if self._as_json:
            say_json(rec)
        else:
            say(f"{words.stamp(datetime.now(UTC))}  {rec.id}  {rec.prompt}")

    def _run(self, rec: ScheduleRecord, argv: list[str], timeout: timedelta | None, text: str) -> Done:
        name, env = words.name(rec), dict(rec.job.env or {}) if rec.job else {}
        cwd = os.fspath(rec.job.cwd) if rec.job and rec.job.cwd else None
        facts = {
            "SCHEDULE_ID": rec.id,
            "SCHEDULE_OCCURRENCE_AT": words.iso(rec.occurrence_at or rec.scheduled_at),
            "SCHEDULE_ATTEMPT": str(rec.attempt),
        }
        order = guard.Order(
            argv=argv,
            cwd=cwd,
            env=env | facts | ({} if cwd is None else {"PWD": cwd}),
            input=text,
            timeout=None if timeout is None else timeout.total_seconds(),
            locks=self._locks_of(rec),
            label=f"{safe(name)} | ",
            secrets=commands.secrets(env),
        )
        ending = commands.run(
            order, lambda: self._should_end(name), lambda: logger.info("%s is waiting for its last run to end", name)
        )
        output = "\n".join(filter(None, (ending.output.rstrip("\n"), _LEFT_BEHIND))) if ending.left_behind else None
        output = output or ending.output
        if ending.cut_short:
            _end_as_asked(output)
        if ending.failure is not None:
            raise Retry(ending.error, output=output, soon=rec.job is None)
        logger.info("%s %s%s", name, "done" if rec.job else "delivered", f" {_LEFT_BEHIND}" * ending.left_behind)
        return Done(output=output or None)

    def _locks_of(self, rec: ScheduleRecord) -> list[str]:
        """A key outlives its schedule: one that is deleted in mid-run may be added again at once."""
        names = [f"{rec.id}-{rec.created_at:%Y%m%d%H%M%S%f}"]  # ids repeat between stores
        if rec.key is not None:
            names.append(f"key-{hashlib.sha256(to_json([self._location, rec.key]).encode()).hexdigest()[:20]}")
        return [f"{self._locks}-{name}.lock" for name in names]

    def _should_end(self, name: str) -> bool:
        """Only `stop` and the end of the drain signal a command. The guard sees to its timeout."""
        why = "the drain has run out" if time.monotonic() >= self._drain_ends else None
        try:
            raise_if_stopping()
        except Stopping as stopping:
            why = "asked to stop" if stopping.reason == "stop" else why
        if why is not None:
            logger.info("%s: %s: sending SIGTERM, and SIGKILL after %d s", name, why, guard.GRACE)
        return why is not None


def _end_as_asked(output: str) -> None:
    """Only the library's own `Stopping` costs no attempt. After a very short drain, it comes a moment later."""
    try:
        while True:
            raise_if_stopping()
            time.sleep(0.02)
    except Stopping as stopping:
        stopping.output = output or None
        raise
