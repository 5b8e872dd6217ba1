"""Durations and times as users give them, to and from integer milliseconds. Due times round up."""

import math
import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from numbers import Real
from typing import Any

from .errors import InputError, shown
from .zones import offsets

Duration = float | timedelta | str
Moment = datetime | str

FIRST = -62_135_596_800_000  # 0001-01-01T00:00:00.000Z
LAST = 253_402_300_799_999  # 9999-12-31T23:59:59.999Z
MS = timedelta(milliseconds=1)
EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = EPOCH.replace(tzinfo=UTC)

# datetime.fromisoformat is no validator: it reads +05:99 as +06:39, and takes week dates.
_TIME = re.compile(
    r"(\d{4})-(\d\d)-(\d\d)[Tt ](\d\d):(\d\d)"
    r"(?::(\d\d)(?:\.(\d+))?(?:([Zz])|([+-])([01]\d|2[0-3]):([0-5]\d))?)?",
    re.ASCII,
)
_UNITS = {
    name: ms
    for names, ms in (
        ("ms msec msecs millisecond milliseconds", 1),
        ("s sec secs second seconds", 1000),
        ("m min mins minute minutes", 60_000),
        ("h hr hrs hour hours", 3_600_000),
        ("d day days", 86_400_000),
        ("w wk wks week weeks", 604_800_000),
    )
    for name in names.split()
}
_NUMBER = r"\d+(?:\.\d+)?|\.\d+"
_PART = re.compile(rf"({_NUMBER})\s*([A-Za-z]+)(?:[\s,]+(?i:and)\b)?[\s,]*")
_LONGEST_TEXT = 200  # far beyond any real duration, and short enough to search quickly


def to_datetime(ms: int) -> datetime:
    """A lease or a retry delay may end after the year 9999; that reads as its last millisecond."""
    return _UTC_EPOCH + MS * min(ms, LAST)


def to_text(ms: int) -> str:
    return to_datetime(ms).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def in_range(ms: int, name: str) -> int:
    if not FIRST <= ms <= LAST:
        raise InputError("time_out_of_range", f"{name} must lie within the years 1 to 9999 (UTC)")
    return ms


def parse_duration(text: Duration, name: str = "the value") -> timedelta:
    """Read text like `90`, `10m`, `1h30m` or `2 days`, as every duration is read. `name` is for errors."""
    return MS * duration(text, name, least=0)


def duration(value: object, name: str, *, least: int | None = 1) -> int:
    """Seconds, a timedelta or text, as at least `least` milliseconds."""
    if type(value) is int:
        ms = value * 1000
    elif isinstance(value, timedelta):
        ms = value // MS + bool(value % MS)
    elif isinstance(value, str):
        try:
            ms = _read_duration(value)
        except ValueError as advice:
            raise InputError("invalid_rule", f"{name} {shown(value)} {advice}") from None
    elif isinstance(value, float | Real) and not isinstance(value, bool) and math.isfinite(seconds := _bounded(value)):
        # Round to the microsecond first, so that 0.1 + 0.2 is 300 ms and not 301.
        ms = -(-round(seconds * 1e6) // 1000) or int(math.copysign(seconds != 0, seconds))
    else:
        raise InputError(
            "invalid_rule",
            f"{name} must be a finite number of seconds, a timedelta or text like '10m', not {shown(value)}",
        )
    if least is not None and ms < least:
        limit = "more than zero" if least else "zero or more"
        raise InputError("invalid_rule", f"{name} must be {limit}, not {shown(value)}")
    if ms > LAST - FIRST:
        raise InputError("time_out_of_range", f"{name} reaches past the year 9999")
    return ms if ms > 0 else max(ms, FIRST - LAST)


@lru_cache(maxsize=256)
def _read_duration(text: str) -> int:
    from fractions import Fraction  # exact, and loaded only by programs that give text

    typed = text.strip() if len(text) <= _LONGEST_TEXT else ""
    if re.fullmatch(_NUMBER, typed):
        typed += "s"
    parts = _PART.findall(typed)
    if not parts or _PART.sub("", typed) or any(unit.lower() not in _UNITS for _, unit in parts):
        if re.search(r"\d\s*(mo|y)", typed, re.IGNORECASE):
            raise ValueError("is not a duration: months and years vary in length, so count days or use a cron line")
        raise ValueError("is not a duration: write it like 90, 10m, 1h30m or '2 days'")
    total, after_hours = Fraction(), False
    for number, unit in parts:
        if unit == "M" and not after_hours:  # 1H30M can only be minutes
            raise ValueError(
                f"is ambiguous, since M may be minutes or months: write {number}m for minutes; "
                "for months, count days or use a cron line"
            )
        total += Fraction(number) * _UNITS[unit.lower()]
        after_hours = _UNITS[unit.lower()] == _UNITS["h"]
    return math.ceil(total)


def _bounded(number: Any) -> float:
    """A finite number of any type and size, as a float that can be multiplied without overflow."""
    return float(max(-1e15, min(number, 1e15)) if abs(number) < math.inf else number)


def instant(value: object, name: str, zone: tzinfo | None, *, must_agree: bool = False, up: bool = True) -> int:
    """A datetime or an RFC 3339 string, in milliseconds, rounded `up` or down. A local time is read in `zone`.

    With `must_agree`, a time that has its own offset is refused unless `zone` has that offset then.
    """
    finer = False  # there are digits beyond the microsecond
    if isinstance(value, str):
        value, finer = _parse(value, name)
    if not isinstance(value, datetime):
        raise InputError("invalid_rule", f"{name} must be a datetime or an RFC 3339 string, not {shown(value)}")
    local, offset = value.replace(tzinfo=None), value.utcoffset()
    if offset is None:
        offset = _only_offset(local, name, zone)
    else:
        if type(value.tzinfo) is not timezone and _is_skipped(value):
            raise _skipped(local, name, value.tzinfo)
        if must_agree and zone is not None and offset not in (real := _real_offsets(local, name, zone)):
            raise InputError(
                "invalid_rule",
                f"{name} has the offset {_offset_text(offset)}, but {zone} is at {_offset_text(real[0])} then: "
                "drop the offset or the time_zone",
            )
    ms, rest = divmod(local - EPOCH - offset, MS)
    return in_range(ms + (up and (bool(rest) or finer)), name)


def _parse(text: str, name: str) -> tuple[datetime, bool]:
    match = _TIME.fullmatch(text.strip())
    if match is None:
        raise InputError(
            "invalid_rule",
            f"{name} must look like 2027-03-01T09:00:00+01:00, or like 2027-03-01 09:00 with a time_zone, "
            f"not {shown(text)}",
        )
    year, month, day, hour, minute, second = (int(part or 0) for part in match.groups()[:6])
    fraction, zulu, sign, hours, minutes = (part or "" for part in match.groups()[6:])
    zone = UTC if zulu else None
    if sign:
        zone = timezone(timedelta(hours=int(sign + hours), minutes=int(sign + minutes)))
    if year == 0:
        in_range(FIRST - 1, name)
    try:
        parsed = datetime(year, month, day, hour, minute, second, int(fraction[:6].ljust(6, "0")), zone)
    except ValueError as error:
        raise InputError("invalid_rule", f"{name} {shown(text)} is not a real time: {error}") from None
    return parsed, bool(fraction[6:].strip("0"))


def _is_skipped(time: datetime) -> bool:
    """Go to UTC and back, which works with any library's zones, whether or not they know of folds."""
    if hasattr(time.tzinfo, "localize"):  # pytz fixes a datetime's offset, so it always names an instant
        return False
    try:
        return time.astimezone(UTC).astimezone(time.tzinfo).replace(tzinfo=None) != time.replace(tzinfo=None)
    except (OverflowError, ValueError, NotImplementedError):  # the calendar ends, or the zone has no dst()
        return False


def _skipped(local: datetime, name: str, zone: tzinfo | None) -> InputError:
    message = f"{name} {local.isoformat()} does not exist in {zone}, whose clocks skip it: choose another time"
    return InputError("invalid_rule", message)


def _real_offsets(local: datetime, name: str, zone: tzinfo) -> tuple[timedelta, timedelta]:
    before, after = offsets(local, zone)
    if after > before:
        raise _skipped(local, name, zone)
    return before, after


def _only_offset(local: datetime, name: str, zone: tzinfo | None) -> timedelta:
    if zone is None:
        raise InputError(
            "invalid_time_zone", f"{name} {local.isoformat()} is a local time: add an offset or a time_zone"
        )
    first, second = _real_offsets(local, name, zone)
    if first != second:
        text = local.isoformat()
        raise InputError(
            "invalid_rule",
            f"{name} {text} happens twice in {zone}: give {text}{_offset_text(first)} for the first, "
            f"or {text}{_offset_text(second)} for the second",
        )
    return first


def _offset_text(offset: timedelta) -> str:
    return EPOCH.replace(tzinfo=timezone(offset)).isoformat()[19:]
