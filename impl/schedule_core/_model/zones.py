"""IANA time zones by name, and the instants that a local time stands for."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache, lru_cache
from importlib import import_module
from zoneinfo import ZoneInfo

from .errors import InputError, shown

_EPOCH, _SECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(seconds=1)
_EARLIEST, _LATEST = -62_135_000_000, 253_402_000_000  # within days of the calendar's ends, where no clock changes

# IANA lists these too. But its EST and MST never change for summer, unlike the places that people mean by them.
_REFUSED = {"EST", "MST", "Factory"}
_OFFSET = re.compile(r"(?:etc/)?(?:gmt|utc|ut)?_?([-+\u2212])_?([0-9]{1,2})(?::?([0-9]{2}))?")
# What people type, and the zones that they may mean. These are only ever suggested.
_ABBREVIATIONS = {
    "America/New_York": "et est edt eastern",
    "America/Chicago": "ct cst cdt central",
    "America/Denver": "mt mst mdt mountain",
    "America/Phoenix": "mst",
    "America/Los_Angeles": "pt pst pdt pacific",
    "Europe/London": "bst",
    "Europe/Lisbon": "west",
    "Europe/Berlin": "cest",
    "Europe/Athens": "eest",
    "Europe/Moscow": "msk",
    "Asia/Kolkata": "ist",
    "Asia/Jerusalem": "ist",
    "Europe/Dublin": "ist",
    "Asia/Shanghai": "cst",
    "Asia/Singapore": "sgt",
    "Asia/Seoul": "kst",
    "Asia/Tokyo": "jst",
    "Australia/Sydney": "aest aedt",
    "Australia/Brisbane": "aest",
}
_PLACES = {
    "Asia/Shanghai": "china beijing peking shenzhen guangzhou",
    "Asia/Kolkata": "india delhi new_delhi mumbai bangalore bengaluru chennai",
    "America/Los_Angeles": "san_francisco seattle",
    "America/Chicago": "dallas houston",
    "America/New_York": "boston atlanta miami",
}


class _Zone(ZoneInfo):
    def __reduce__(self) -> tuple[Callable[[str], ZoneInfo], tuple[str]]:
        """A ZoneInfo that was read from a file cannot be pickled or copied, and a plain one would use system data."""
        return find_zone, (self.key,)


def find_zone(name: object) -> ZoneInfo:
    """Look up an IANA name, such as `Europe/Berlin` or `UTC`, in any letter case."""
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
    raise InputError("invalid_time_zone", f"unknown time zone {shown(name)}: {_advice(typed)}")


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
def data_release() -> int:
    """The release of the zone data, as a number that rises: 2025b is 202502."""
    release: str = import_module("tzdata").IANA_VERSION
    year, letters = release[:4], release[4:]
    return int(year) * 100 + sum(ord(letter) - ord("a") + 1 for letter in letters)


@cache
def _names() -> dict[str, str]:
    from importlib.resources import files

    listed = files("tzdata").joinpath("zones").read_text("ascii").split()
    return {name.lower(): name for name in listed if name not in _REFUSED}


@cache
def _load(name: str) -> ZoneInfo:
    from importlib.resources import files

    with files("tzdata").joinpath(f"zoneinfo/{name}").open("rb") as data:
        return _Zone.from_file(data, key=name)


def _advice(typed: str) -> str:
    general = "use UTC or an IANA name like 'Europe/Berlin'"
    if offset := _OFFSET.fullmatch(typed):
        hours, minutes = int(offset[2]), int(offset[3] or 0)
        sign, reverse = "+-" if offset[1] == "+" else "-+"
        fixed = None if minutes else _names().get(f"etc/gmt{reverse}{hours}")
        hint = f"; for UTC{sign}{hours} all year, use {fixed!r} (IANA reverses the sign)" if fixed and hours else ""
        return f"offsets are not zones, so {general}{hint}"
    if meant := _listed(typed, _ABBREVIATIONS):
        return f"abbreviations are not zones; did you mean {meant}?"
    place = typed.rpartition("/")[2]
    # A name with digits is an offset, where a near miss is hours off.
    if not re.search("[0-9]", typed) and (near := _listed(place, _PLACES) or _nearest(typed, place)):
        return f"did you mean {near}?"
    return f"{general}; abbreviations and offsets are not zones"


def _listed(word: str, table: dict[str, str]) -> str:
    return " or ".join(repr(zone) for zone, words in table.items() if word in words.split())


def _nearest(typed: str, place: str) -> str | None:
    from difflib import get_close_matches

    names = {key: name for key, name in _names().items() if not re.search("[0-9]", key)}
    # Compare places alone: with its area in front, any city looks like its neighbour in the alphabet.
    known = {key.rpartition("/")[2]: name for key, name in names.items()}
    if "/" not in typed:
        known |= names  # the slash itself may be what was mistyped
    # A short word is more likely an abbreviation than a slip.
    matches = get_close_matches(place[:100], known, n=1, cutoff=0.8 if len(typed) > 4 else 1)
    return repr(known[matches[0]]) if matches else None
