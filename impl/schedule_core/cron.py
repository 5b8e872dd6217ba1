"""Cron lines as Debian's cron reads them, and the instants at which they fire in a zone.

cronsim only ever sees naive times: given aware ones it can return the past, or lose a run, near a DST
change. Mapping local times to instants happens here.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from .errors import InputError, shown
from .times import EPOCH, MS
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
_FIELDS = (("minute", 59), ("hour", 23), ("day of month", 31), ("month", 12), ("day of week", 7))
_LONG_NAMES = (
    "sunday monday tuesday wednesday thursday friday saturday "
    "january february march april june july august september october november december"
).replace(" ", "|")
_SECOND, _DAY = timedelta(seconds=1), timedelta(days=1)
_START = datetime(2000, 1, 1)  # the calendar repeats every 28 years from here, within cronsim's 50


@lru_cache(maxsize=4096)
def standard(line: str) -> str:
    """The line as cronsim takes it. Refuses one that is malformed or never matches."""

    def refuse(reason: str) -> InputError:
        return InputError("invalid_rule", f"cron {shown(line)} {reason}")

    text = line.strip().lower()
    if text.startswith("@") and text not in _NICKNAMES:
        raise refuse(f"is not one of {', '.join(_NICKNAMES)}")
    fields = re.sub(_LONG_NAMES, lambda name: name[0][:3], _NICKNAMES.get(text, text)).split()
    if len(fields) != 5:
        raise refuse(f"needs five fields (minute, hour, day of month, month, day of week), not {len(fields)}")
    for field, (name, highest) in zip(fields, _FIELDS, strict=True):
        if any(int(step) > highest for step in re.findall(r"/([0-9]+)", field)):
            raise refuse(f"has a {name} step over {highest}: steps restart in each field, so use every= instead")
    # At the end of a range, Sunday is day 7.
    fields[4] = re.sub(r"\b(mon|tue|wed|thu|fri|sat|[1-7])-(sun|0)\b", r"\1-7", fields[4])
    text = " ".join(fields)
    try:
        next(CronSim(text, _START))
    except CronSimError as error:
        raise refuse(f"is malformed or never matches: {str(error).lower()}") from None
    except StopIteration:
        raise refuse("never matches") from None
    return text


@lru_cache(maxsize=4096)
def shortest_gap(line: str, enough: int) -> int:
    """The least time between two matches, in ms by the local clock. Exact only when below `enough`."""
    parsed = CronSim(standard(line), _START)
    minutes = sorted(hour * 60 + minute for hour in parsed.hours for minute in parsed.minutes)
    within = min((b - a for a, b in pairwise(minutes)), default=None)
    overnight = (minutes[0] - minutes[-1]) * 60_000
    days = 1
    if overnight + _DAY // MS < enough:  # only then does it matter which days match
        matches = CronSim("0 0 " + standard(line).split(maxsplit=2)[2], _START)
        days = min((b - a).days for a, b in pairwise(islice(matches, 400)))
    overnight += days * _DAY // MS
    return overnight if within is None else min(overnight, within * 60_000)


def after(line: str, zone: ZoneInfo, ms: int) -> int | None:
    """The first firing after `ms`."""
    return _nearest(line, zone, ms // 1000, 1)


def latest(line: str, zone: ZoneInfo, ms: int) -> int | None:
    """The last firing at or before `ms`."""
    return _nearest(line, zone, ms // 1000 + 1, -1)


@lru_cache(maxsize=4096)
def _nearest(line: str, zone: ZoneInfo, second: int, way: int) -> int | None:
    """The closest firing strictly after (`way` 1) or before (-1) a whole second."""
    line, best = standard(line), None
    minute, hour, _ = line.split(maxsplit=2)
    follows_clock = minute.startswith("*") or hour.startswith("*")
    with suppress(OverflowError):  # the calendar has ended
        origin = EPOCH + second * _SECOND
        # Where the clocks go back close by, a nearer instant can have a local time on the far side of ours.
        shift = offset_at(origin, zone)
        with suppress(OverflowError):
            shift = (min if way > 0 else max)(shift, offset_at(origin + way * _DAY, zone))
        for local in CronSim(line, origin + shift, reverse=way < 0):
            distances = [way * (firing - origin) // _SECOND for firing in _firings(local, zone, follows_clock)]
            for distance in distances:
                if distance > 0 and (best is None or distance < best):
                    best = distance
            if distances and min(distances) > 0:
                break
    return None if best is None else (second + way * best) * 1000


def _firings(local: datetime, zone: ZoneInfo, follows_clock: bool) -> Iterator[datetime]:
    """When a matching local time fires, in naive UTC."""
    before, later = offsets(local, zone)
    if later <= before:
        yield local - before
        if later < before and follows_clock:
            yield local - later
    elif not follows_clock:  # the clocks skip it: fire as the gap ends
        low, high = local - later, local - before
        while high - low > _SECOND:
            middle = low + (high - low) // _SECOND // 2 * _SECOND
            low, high = (middle, high) if offset_at(middle, zone) == before else (low, middle)
        yield high
