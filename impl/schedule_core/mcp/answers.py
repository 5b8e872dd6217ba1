"""How a reminder and the present time read to a model."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from schedule_core import ScheduleRecord, find_zone

from .._words import iso


def present(zone: str | None) -> dict[str, Any]:
    now = datetime.now(UTC)
    local = {} if zone is None else {"userWeekday": f"{now.astimezone(find_zone(zone)):%A}", "userTimeZone": zone}
    return _times(zone, now=now) | local


def summary(record: ScheduleRecord, key: str | None, zone: str | None) -> dict[str, Any]:
    view: dict[str, Any] = {
        "id": record.id,
        **({} if key is None else {"key": key}),
        "kind": record.rule,
        "prompt": record.prompt,
        **_times(zone, scheduledAt=record.scheduled_at, start=record.start, until=record.until),
        "state": record.status,
    }
    if (every := record.every) is not None:
        view["everySeconds"] = every.total_seconds() if every.microseconds else every // timedelta(seconds=1)
    if record.cron is not None:
        view |= {"cron": record.cron, "timeZone": record.time_zone}
    return view


def history(record: ScheduleRecord, zone: str | None) -> dict[str, Any]:
    """It leaves out why a delivery failed: that text is the host's, and may hold its secrets."""
    fired = {"fired": record.dispatch_count > 0, "firedCount": record.dispatch_count}
    return fired | _times(zone, lastFiredAt=record.dispatched_at, createdAt=record.created_at)


def _times(zone: str | None, **moments: datetime | None) -> dict[str, str]:
    """Each in UTC and, under its name with `Local` added, in the user's zone."""
    times = {}
    for name, moment in moments.items():
        if moment is not None:
            times[name] = iso(moment)
            if zone is not None:
                with suppress(OverflowError):  # at the ends of the calendar
                    times[f"{name}Local"] = moment.astimezone(find_zone(zone)).isoformat(timespec="seconds")
    return times
