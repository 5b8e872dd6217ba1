"""IANA time zones by name, and the instants that a local time stands for."""

from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache, lru_cache
from zoneinfo import ZoneInfo

from .errors import InputError, shown

_EPOCH, _SECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(seconds=1)
_EARLIEST, _LATEST = -62_135_000_000, 253_402_000_000  # within days of the calendar's ends, where no clock changes


def find_zone(name: object) -> ZoneInfo:
    """Look up `UTC` or an `Area/Location`, in any letter case."""
    if isinstance(name, tzinfo):  # a ZoneInfo, datetime.UTC and a pytz zone all print as their names
        name = str(name)
    if not isinstance(name, str):
        raise InputError("invalid_time_zone", f"time_zone must be a name like 'Europe/Berlin', not {shown(name)}")
    return _find(name.strip())


@lru_cache(maxsize=1024)
def _find(name: str) -> ZoneInfo:
    typed = "/".join("_".join(part.split()) for part in name.lower().split("/"))
    if typed in _names():
        return _load(_names()[typed])
    advice = "use UTC or an IANA name like 'Europe/Berlin'; abbreviations and offsets are not zones"
    if near := _nearest(typed):
        advice = f"did you mean {near!r}?"
    raise InputError("invalid_time_zone", f"unknown time zone {shown(name)}: {advice}")


def offsets(local: datetime, zone: tzinfo) -> tuple[timedelta, timedelta]:
    """The zone's offsets before and after any change at this local time.

    The second is greater in a gap, and smaller where the time happens twice.
    """
    before, after = zone.utcoffset(local.replace(fold=0)), zone.utcoffset(local.replace(fold=1))
    assert before is not None and after is not None
    return before, after


def offset_at(second: int, zone: tzinfo) -> int:
    """The zone's offset, in seconds, at a POSIX time."""
    offset = (_EPOCH + max(_EARLIEST, min(second, _LATEST)) * _SECOND).astimezone(zone).utcoffset()
    assert offset is not None
    return offset // _SECOND


# Zones come from the tzdata package, never from the system: machines that share schedules must agree
# on when 09:00 is, and system data differs from one to the next. It also has no `localtime` or `right/`.


@cache
def _names() -> dict[str, str]:
    from importlib.resources import files

    listed = files("tzdata").joinpath("zones").read_text("ascii").split()
    return {name.lower(): name for name in listed if "/" in name or name == "UTC"}


@cache
def _load(name: str) -> ZoneInfo:
    from importlib.resources import files

    with files("tzdata").joinpath(f"zoneinfo/{name}").open("rb") as data:
        return ZoneInfo.from_file(data, key=name)


def _nearest(typed: str) -> str | None:
    from difflib import get_close_matches

    known = {key.rpartition("/")[2]: name for key, name in _names().items()} | _names()
    known.pop("west", None)  # WEST is Lisbon's summer time, not Brazil/West
    # A short word is more likely an abbreviation than a slip, and IST is no misspelling of anything.
    matches = get_close_matches(typed[:100], known, n=1, cutoff=0.8 if len(typed) > 4 else 1)
    return known[matches[0]] if matches else None
