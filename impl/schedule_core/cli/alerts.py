"""`run --on-failure`: passing each failed, missed or stuck run to a command, until it accepts.

Most alerts follow a cursor in the log, which the store keeps and all workers share. A run that is still going when it
is next due writes no entry, so those are found by asking for the store's health.
"""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from time import monotonic

from schedule_core import Event, Run, ScheduleError, ScheduleRegistry

from .. import _words as words
from . import commands, guard
from .output import to_json

logger = logging.getLogger("schedule_core.cli")

_CURSOR, _KINDS = "on-failure", ("failed", "missed", "timeout")
_TIMEOUT = _LONGEST_WAIT = 60  # seconds: for the command, and between tries
_LONGEST_LEASE = 10  # seconds for which a killed worker holds up the alert that it was sending
_POLLS_BETWEEN_CHECKS = 10  # of the store's health


@contextmanager
def alerting(registry: ScheduleRegistry, command: str | None, *, poll: timedelta, lease: timedelta) -> Iterator[None]:
    if command is None:
        yield
        return
    alerts = _Alerts(registry, command, poll.total_seconds(), min(lease.total_seconds(), _LONGEST_LEASE))
    alerts.take()  # a new cursor starts from now, which must be before the worker does
    thread = threading.Thread(target=alerts.work, name="schedule-alerts", daemon=True)
    thread.start()
    try:
        yield
    finally:
        alerts.closing.set()
        thread.join(guard.LONGEST_END)  # what is not sent by then is left for the next worker


class _Alerts:
    def __init__(self, registry: ScheduleRegistry, command: str, poll: float, lease: float) -> None:
        self._registry, self._command, self._poll, self._lease = registry, command, poll, lease
        self.closing, self._taken_at, self._check_at = threading.Event(), 0.0, 0.0
        self._known_stuck: set[object] = set()

    def take(self) -> Event | None:
        """The entry that is next. Taking it again renews its lease."""
        self._taken_at = monotonic()
        return self._registry.next_event(_CURSOR, kind=_KINDS, lease=self._lease)

    def work(self) -> None:
        delay, last_round = 0, False
        while not last_round:
            last_round = self.closing.wait(delay or self._poll)
            try:
                self._follow_log()
                if monotonic() >= self._check_at:
                    self._report_stuck()
                    self._check_at = monotonic() + self._poll * _POLLS_BETWEEN_CHECKS
                delay = 0
            except Exception as error:  # nothing may end the alerts
                delay = min(2 * delay or 1, _LONGEST_WAIT)
                if not self.closing.is_set():
                    logger.warning("an alert was not sent (%s): trying again in %d s", error, delay)

    def _follow_log(self) -> None:
        while event := self.take():
            run = self._run_of(event)
            if event.kind != "timeout":
                what = "was missed" if event.kind == "missed" else "failed"
                self._send(event.kind, f"{_name(event, run)} {what}", run, self._renew)
            elif run and not run.ended_at and (datetime.now(UTC) - event.at).total_seconds() < guard.LONGEST_END:
                return  # it is probably being ended
            elif not run or run.outcome != "failed":  # which has an alert of its own
                self._send("stuck", f"{_name(event, run)} ran past its timeout", run, self._renew)
            self._registry.acknowledge(_CURSOR, event)

    def _run_of(self, event: Event) -> Run | None:
        if event.kind != "timeout":
            return next(iter(self._registry.runs(event.schedule_id, before=event.seq + 1, limit=1)), None)
        since = self._registry.runs(event.schedule_id, since=event.at, limit=None)
        return next((run for run in reversed(since) if run.seq > event.seq or not run.ended_at), None)

    def _report_stuck(self) -> None:
        stuck: set[object] = set()
        for problem in (each for each in self._registry.health() if each.code == "stuck"):
            id, run = problem.schedule_id, None
            if id is not None and (run := next(iter(self._registry.runs(id, limit=1)), None)):
                record = self._registry.get(id)
                if record and record.timeout and run.duration and run.duration > record.timeout:
                    continue  # the log has it
            stuck.add(identity := (id, run and run.occurrence_at))
            if identity not in self._known_stuck:
                self._send("stuck", problem.message, run, lambda: None, with_error=False)
                self._known_stuck.add(identity)
        self._known_stuck &= stuck

    def _renew(self) -> None:
        if monotonic() > self._taken_at + self._lease / 3:
            with suppress(ScheduleError):  # at worst, another worker sends it too
                self.take()

    def _send(
        self, kind: str, message: str, run: Run | None, meanwhile: Callable[[], None], *, with_error: bool = True
    ) -> None:
        def should_end() -> bool:
            meanwhile()
            return False

        if with_error and run and run.error:
            message += f": {run.error.splitlines()[0]}"
        facts = dict.fromkeys(Run.__dataclass_fields__) if run is None else asdict(run)
        text = to_json({"alert": kind, "message": message, **facts}) + "\n"
        order = guard.Order(
            commands.shell(self._command),
            cwd=None,
            env={},
            input=text,
            timeout=_TIMEOUT,
            locks=[],
            label="alert | ",
            secrets={},
        )
        if (ending := commands.run(order, should_end)).failure is not None:
            raise ChildProcessError(ending.error)
        logger.info("alert sent: %s", message)


def _name(event: Event, run: Run | None) -> str:
    return event.schedule_id if run is None else f"{event.schedule_id} {words.label(run)}"
