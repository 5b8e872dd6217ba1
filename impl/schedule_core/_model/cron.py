"""Cron lines as Debian's cron reads them, and the instants at which they fire in a zone.

cronsim reads the fields and says which days match. Its own search is not used: given aware times it can
return the past, or lose a run, near a DST change, and it is too slow for a backlog. Each part of a line is
cached by itself, since many different lines are made of few different parts.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from .errors import InputError, shown
from .times import EPOCH
from .zones import offset_at, offsets

_NICKNAMES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_WEEKDAYS = "sunday monday tuesday wednesday thursday friday saturday"
_MONTHS = "january february march april may june july august september october november december"
_LONG_NAMES = f"{_WEEKDAYS} {_MONTHS}".replace(" ", "|")
_SECOND, _DAY = timedelta(seconds=1), 86_400
_EPOCH_DAY = EPOCH.toordinal()
_EVERY_CALENDAR = range(date(2000, 1, 1).toordinal(), date(2057, 1, 1).toordinal())  # twice the 28-year cycle


class _Field(NamedTuple):
    name: str
    lowest: int
    highest: int
    size: int  # how many values until it comes round again; Sunday is both 0 and 7
    names: str = ""

    def number(self, text: str) -> int | None:
        named = {name[:3]: number for number, name in enumerate(self.names.split(), self.lowest)}
        number = int(text) if text.isdecimal() else named.get(text)
        return number if number is not None and self.lowest <= number <= self.highest else None


_FIELDS = (
    _Field("minute", 0, 59, 60),
    _Field("hour", 0, 23, 24),
    _Field("day of month", 1, 31, 31),
    _Field("month", 1, 12, 12, _MONTHS),
    _Field("day of week", 0, 7, 7, _WEEKDAYS),
)


class _Line(NamedTuple):
    minutes: list[int]
    hours: list[int]
    days: CronSim
    follows_clock: bool  # it runs twice in a repeated hour, and not in a skipped one


def after(line: str, zone: ZoneInfo, ms: int) -> int | None:
    """The first firing after `ms`."""
    return _nearest(line, zone, ms // 1000, 1)


def latest(line: str, zone: ZoneInfo, ms: int) -> int | None:
    """The last firing at or before `ms`."""
    return _nearest(line, zone, ms // 1000 + 1, -1)


def follows_clock(line: str) -> bool:
    """Whether its minute or its hour starts with `*`, so that it names no fixed time of day."""
    return _parse(line).follows_clock


@lru_cache(maxsize=4096)
def shortest_gap(line: str, enough: int) -> int:
    """The least time between two matches, in ms by the local clock. Exact only when below `enough`."""
    minutes, hours, days, _ = _parse(line)
    times = [(hour * 60 + minute) * 60 for hour in hours for minute in minutes]
    overnight = _DAY + times[0] - times[-1]
    if overnight * 1000 < enough:  # only then does it matter which days match
        overnight += (_fewest_days_apart(days) - 1) * _DAY
    return 1000 * min([overnight, *(b - a for a, b in pairwise(times))])


# Reading a line


def _parse(line: str) -> _Line:
    """Refuses a line that is malformed or never matches."""
    try:
        text = str(line).strip().lower().replace("?", "*")
        if text.startswith("@") and text not in _NICKNAMES:
            raise CronSimError(f"use one of {', '.join(_NICKNAMES)}")
        fields = _NICKNAMES.get(text, text).split()
        if len(fields) != 5:
            raise CronSimError(f"give five fields (minute, hour, day of month, month, day of week), not {len(fields)}")
        minute, hour, day, month, weekday = fields
        return _Line(_minutes(minute), _hours(hour), _days(day, month, weekday), "*" in (minute[0], hour[0]))
    except CronSimError as error:
        raise InputError("invalid_rule", f"cron {shown(line)} cannot be used: {str(error).lower()}") from None


@lru_cache(maxsize=4096)
def _minutes(field: str) -> list[int]:
    return sorted(_read(field, "0", "1", "1", "0").minutes)


@lru_cache(maxsize=4096)
def _hours(field: str) -> list[int]:
    return sorted(_read("0", field, "1", "1", "0").hours)


@lru_cache(maxsize=4096)
def _days(day: str, month: str, weekday: str) -> CronSim:
    month, weekday = (re.sub(_LONG_NAMES, lambda name: name[0][:3], field) for field in (month, weekday))
    _read("0", "0", day, "*", weekday)  # so that what fails below is only the month, or the day within it
    _read("0", "0", "1", month, "0")
    with suppress(CronSimError):
        days = _read("0", "0", day, month, weekday)
        if any(_on_day(days, ordinal) for ordinal in _EVERY_CALENDAR):
            return days
    raise CronSimError("it never matches, since there is no such day")


def _read(*texts: str) -> CronSim:
    unwrapped = []
    for text, field in zip(texts, _FIELDS, strict=True):
        if any(int(step) > field.size for step in re.findall(r"/([0-9]+)", text)):
            raise CronSimError(
                f"its {field.name} step is over {field.size}, and steps restart in each field: use every="
            )
        if re.search(r"(\bl|lw|[0-9]l)/", text, re.IGNORECASE):
            raise CronSimError(f"its {field.name} has a step after a last day, which is only one day")
        unwrapped.append(",".join(_unwrap(term, field) for term in text.split(",")))
    return CronSim(" ".join(unwrapped), EPOCH)


def _unwrap(term: str, field: _Field) -> str:
    """A range that wraps, such as 22-5, as a list. Any other term is left for cronsim to read or refuse."""
    match = re.fullmatch(r"([0-9a-z]+)-([0-9a-z]+)(?:/(0*[1-9][0-9]*))?", term)
    if match is None:
        return term
    first, last, step = field.number(match[1]), field.number(match[2]), int(match[3] or 1)
    if first is None or last is None or first <= last:
        return term
    values = range(first, last + field.size + 1, step)
    return ",".join(str((value - field.lowest) % field.size + field.lowest) for value in values)


# Local times that match, as seconds since 1970 on a clock that is never changed


def _on_day(days: CronSim, ordinal: int) -> bool:
    day = date.fromordinal(ordinal)
    return day.month in days.months and days.match_day(day)


@lru_cache(maxsize=4096)
def _fewest_days_apart(days: CronSim) -> int:
    return min(b - a for a, b in pairwise(ordinal for ordinal in _EVERY_CALENDAR if _on_day(days, ordinal)))


@lru_cache(maxsize=16384)
def _matching_day(days: CronSim, day: int, direction: int) -> int:
    """This day, or the closest beyond it. Raises ValueError where the calendar ends."""
    while not _on_day(days, _EPOCH_DAY + day):
        day += direction
    return day


def _onwards(values: list[int], start: int | None, direction: int) -> list[int]:
    if start is None:
        return values[::direction]
    return values[bisect_left(values, start) :] if direction > 0 else values[: bisect_right(values, start)][::-1]


def _matches(line: _Line, local: int, direction: int) -> Iterator[int]:
    """Every match strictly after (`direction` 1) or before (-1) a local time, nearest first."""
    today, rest = divmod(local // 60 + 1 if direction > 0 else (local - 1) // 60, 1440)
    this_hour, this_minute = divmod(rest, 60)
    day = today
    while True:
        day = _matching_day(line.days, day, direction)
        for hour in _onwards(line.hours, this_hour if day == today else None, direction):
            first_minute = this_minute if day == today and hour == this_hour else None
            for minute in _onwards(line.minutes, first_minute, direction):
                yield day * _DAY + hour * 3600 + minute * 60
        day += direction


# The instants at which they fire, in POSIX seconds


@lru_cache(maxsize=4096)
def _nearest(text: str, zone: ZoneInfo, origin: int, direction: int) -> int | None:
    """The closest firing strictly after (`direction` 1) or before (-1) a whole second, in ms."""
    line, best = _parse(text), None
    # Where the clocks go back close by, a nearer instant can have a local time on the far side of ours.
    shift = (min if direction > 0 else max)(offset_at(origin, zone), offset_at(origin + direction * _DAY, zone))
    with suppress(ValueError):  # the calendar has ended
        for local in _matches(line, origin + shift, direction):
            distances = [direction * (firing - origin) for firing in _firings(local, zone, line.follows_clock)]
            for distance in distances:
                if distance > 0 and (best is None or distance < best):
                    best = distance
            if distances and min(distances) > 0:
                break
    return None if best is None else (origin + direction * best) * 1000


@lru_cache(maxsize=16384)
def _firings(local: int, zone: ZoneInfo, follows_clock: bool) -> tuple[int, ...]:
    before, later = offsets(EPOCH + local * _SECOND, zone)
    first, second = local - before // _SECOND, local - later // _SECOND
    if first <= second:
        return (first, second) if first < second and follows_clock else (first,)
    if follows_clock:
        return ()
    # The clocks skip it, so it fires as the gap ends.
    return (second + bisect_left(range(second, first), True, key=lambda time: offset_at(time, zone) == local - second),)
