"""Times, durations and rules in words, for the programs that show them to people."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from cronsim import CronSim, CronSimError

from schedule_core import Run, ScheduleError, ScheduleRecord, Status, find_zone, hide_passwords, preview

UNFINISHED = (Status.SCHEDULED, Status.OVERDUE, Status.PAUSED)
_UNITS = (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1))
_SECOND = timedelta(seconds=1)
_ANY_TIME = datetime(2000, 1, 1)
# For each field, a line in which only that field varies, and how to read its value from a time.
_CRON_FIELDS: dict[str, tuple[str, Callable[[datetime], int]]] = {
    "minute": ("{} * * * *", lambda time: time.minute),
    "hour": ("0 {} * * *", lambda time: time.hour),
    "day": ("0 0 {} 1 *", lambda time: time.day),
    "month": ("0 0 1 {} *", lambda time: time.month),
    "weekday": ("0 0 * * {}", datetime.isoweekday),
}


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def name(record: ScheduleRecord) -> str:
    return record.id if record.key is None else f"{record.id} {record.key}"


def line(text: object, longest: int = 120) -> str:
    return hide_passwords(str(text).strip().partition("\n")[0], longest)


def label(named: ScheduleRecord | Run) -> str:
    return line(named.key or named.prompt)


def span(length: timedelta, units: int = len(_UNITS)) -> str:
    """Like 1h 30m, in no more than `units` neighbouring units."""
    rest, parts = length // timedelta(milliseconds=1), list[tuple[int, str]]()
    for name, size in _UNITS:
        number, rest = divmod(rest, size)
        if number or parts:
            parts.append((number, name))
    return " ".join(f"{number}{name}" for number, name in parts[:units] if number) or "0s"


def roughly(length: timedelta) -> str:
    if length.days > 730:
        return f"{round(length.days / 365.25)}y"
    # Round to the finer of the two units shown, so that what is six hours off is not "5h 59m".
    seconds = length / _SECOND
    step = 86_400 if seconds >= 864_000 else 3600 if seconds >= 86_400 else 60 if seconds >= 590 else 1
    return span(round(seconds / step) * step * _SECOND, 2)


def relative(moment: datetime) -> str:
    ahead = moment - datetime.now(UTC)
    if abs(ahead) <= _SECOND / 2:
        return "now"
    return f"in {roughly(ahead)}" if ahead > timedelta(0) else f"{roughly(-ahead)} ago"


def _local(moment: datetime, zone: str | None = None) -> datetime:
    try:
        return moment.astimezone(None if zone is None else find_zone(zone))
    except (OverflowError, ValueError, ScheduleError):  # at the ends of the calendar, or in a damaged zone
        return moment


def iso(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def stamp(moment: datetime) -> str:
    return f"{_local(moment):%Y-%m-%d %H:%M:%S}"


def short(moment: datetime, clock: str = "%H:%M:%S") -> str:
    """For a narrow column. A distant time gives up its time of day for its year."""
    local = _local(moment)
    near = f"{local:%b %d} {local:{clock}}"
    distant = abs(moment - datetime.now(UTC)).days >= 300
    return f"{local:%Y-%m-%d}".ljust(len(near)) if distant else near


def brief(moment: datetime) -> str:
    return f"{short(moment, '%H:%M')} {relative(moment)}"


def full(moment: datetime, zone: str | None = None) -> str:
    return f"{_local(moment, zone):%a %Y-%m-%d %H:%M:%S %Z} ({relative(moment)})"


def rule(every: timedelta | None, cron: str | None, zone: str | None) -> str:
    if every is not None:
        return f"every {span(every)}"
    if cron is None:
        return "once"
    # cronsim does not know @daily and the like, which are words already. A damaged line is shown as it is.
    with suppress(CronSimError, ValueError):
        fields = zip(_CRON_FIELDS, cron.replace("?", "*").split(), strict=True)
        line = " ".join(",".join(_plain(field, term) for term in text.split(",")) for field, text in fields)
        text = CronSim(line, _ANY_TIME).explain()
        cron = text[0].lower() + text[1:].replace(" and on ", ", and also on ")  # either day field is enough
    return f"{cron}, {zone} time"


@lru_cache(maxsize=1024)
def _plain(field: str, term: str) -> str:
    """A term that cronsim can put into words. For one like FRI-MON, the library is asked which values it means."""
    probe, read = _CRON_FIELDS[field]
    try:
        CronSim(probe.format(term), _ANY_TIME)
    except CronSimError:
        times = preview(60, cron=probe.format(term), time_zone="UTC", min_interval=0, now=lambda: 0)
        return ",".join(map(str, sorted(set(map(read, times)))))
    return term


def rule_of(record: ScheduleRecord) -> str:
    return "damaged" if record.rule is None else rule(record.every, record.cron, record.time_zone)


def state(record: ScheduleRecord) -> str:
    return "running" if record.running and record.status == "overdue" else record.status
