"""`run --on-failure`: passing each failed, missed or stuck run to a command, until it accepts.

Alerts follow a cursor in the log, which the store keeps and all workers share.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import chain
from time import monotonic

from schedule_core import Event, Run, ScheduleError, ScheduleRegistry

from .. import _words as words
from . import commands, guard
from .output import to_json
from .paging import pages

logger = logging.getLogger("schedule_core.cli")

_CURSOR, _KINDS = "on-failure", ("failed", "missed", "timeout", "overlap", "alarm")
_ALERTS = {  # by an entry's alarm, or else its kind
    "failed": ("failed", "failed"),
    "failing": ("failing", "has failed five times in a row"),
    "missed": ("missed", "was missed"),
    "timeout": ("stuck", "ran past its timeout"),
    "overlap": ("stuck", "was still running when it was next due"),
    "stuck": ("stuck", "was interrupted by a shutdown three times in a row"),
}
_IN_MID_RUN = ("timeout", "overlap")
_TIMEOUT = _LONGEST_WAIT = 60  # seconds: for the command, and between tries
_LONGEST_LEASE = 10  # seconds for which a killed worker holds up the alert that it was sending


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
        self.closing, self._taken_at = threading.Event(), 0.0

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
                delay = 0
            except Exception as error:  # nothing may end the alerts
                delay = min(2 * delay or 1, _LONGEST_WAIT)
                if not self.closing.is_set():
                    logger.warning("an alert was not sent (%s): trying again in %d s", error, delay)

    def _follow_log(self) -> None:
        while event := self.take():
            run = self._run_of(event)
            timed_out = run if event.kind == "timeout" else None
            if timed_out and not timed_out.ended_at and _age(event) < guard.LONGEST_END:
                return  # it is probably being ended
            if not (timed_out and timed_out.outcome == "failed"):  # which has an alert of its own
                self._send(event, run)
            self._registry.acknowledge(_CURSOR, event)

    def _run_of(self, event: Event) -> Run | None:
        if event.kind not in _IN_MID_RUN:
            return next(iter(self._registry.runs(event.schedule_id, before=event.seq + 1, limit=1)), None)
        oldest = None
        since = partial(self._registry.runs, event.schedule_id, since=event.at)
        for run in chain.from_iterable(pages(lambda size, last: since(limit=size, before=last))):
            if run.seq > event.seq or not run.ended_at:
                oldest = run
        return oldest

    def _keep_lease(self) -> bool:
        """Asked again and again whether the command should end, which it never should."""
        if monotonic() > self._taken_at + self._lease / 3:
            with suppress(ScheduleError):  # at worst, another worker sends it too
                self.take()
        return False

    def _send(self, event: Event, run: Run | None) -> None:
        kind, what = _ALERTS[event.details.get("alarm", event.kind)]
        message = f"{event.schedule_id} {what}" if run is None else f"{event.schedule_id} {words.label(run)} {what}"
        if run and run.error and event.kind != "overlap":  # how it ended later is another matter
            message += f": {words.line(run.error, 300)}"
        facts = dict.fromkeys(Run.__dataclass_fields__) if run is None else asdict(run)
        text = to_json({"alert": kind, "message": message, **facts, "schedule_id": event.schedule_id}) + "\n"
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
        if (ending := commands.run(order, self._keep_lease)).failure is not None:
            raise ChildProcessError(ending.error)
        logger.info("alert sent: %s", message)


def _age(event: Event) -> float:
    return (datetime.now(UTC) - event.at).total_seconds()
