"""Durations, times and JSON as people type them, in the forms that the library takes."""

import json
import re
import warnings
from collections.abc import Callable
from datetime import UTC, datetime, time, timedelta
from fractions import Fraction
from typing import Any

import click
from click.types import FuncParamType

from schedule_core import InputError, find_zone

_UNITS = {
    name: seconds
    for names, seconds in (
        ("ms msec msecs millisecond milliseconds", Fraction(1, 1000)),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86_400),
        ("w wk wks week weeks", 604_800),
    )
    for name in names.split()
}
_NUMBER = r"\d+(?:\.\d+)?|\.\d+"
_PART = re.compile(rf"({_NUMBER})\s*([a-z]+)(?:[\s,]+and\b)?[\s,]*")
_CLOCK = re.compile(r"(?:(today|tomorrow)\s+(?:at\s+)?)?([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?")
_OFFSET = re.compile(r":\d\d(?:\.\d+)?(?:z|[+-]\d\d:\d\d)$")
_LOOSE_HOUR = re.compile(r"(?<=\d[t ])(?=\d:)")


def duration(text: str) -> timedelta:
    typed = text.strip().lower()
    if re.fullmatch(_NUMBER, typed):
        typed += "s"
    parts = _PART.findall(typed)
    if not parts or _PART.sub("", typed) or any(unit not in _UNITS for _, unit in parts):
        varies = "months and years vary in length, so count days or use --cron"
        advice = varies if re.search(r"\d\s*(mo|y)", typed) else "write it like 90, 10m, 1h30m or '2 days'"
        raise ValueError(f"{text!r} is not a duration: {advice}")
    seconds = sum(Fraction(number) * _UNITS[unit] for number, unit in parts)
    if seconds > timedelta.max.days * 86_400:
        raise ValueError(f"{text!r} reaches past the year 9999")
    return timedelta(microseconds=-(-seconds * 1_000_000 // 1))


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not JSON: {error}") from None


def _attempts(text: str) -> int | str:
    if text.strip().lower() == UNLIMITED:
        return UNLIMITED
    if not text.strip().isdecimal() or int(text) < 1:
        raise ValueError(f"{text!r} is neither a whole number from 1 up, nor '{UNLIMITED}'")
    return int(text)


def _type(name: str, parse: Callable[[str], Any]) -> Any:
    kind = FuncParamType(parse)
    kind.name = name
    return kind


UNLIMITED = "unlimited"
DURATION, JSON, ATTEMPTS = _type("duration", duration), _type("json", _json), _type("count", _attempts)


def settle_rule(given: dict[str, Any], stored_zone: str | None = None) -> dict[str, Any]:
    """Complete the rule among `given`: supply the zone if it needs one, and the date of a bare time of day."""
    given = dict(given)
    times = {name: " ".join(given[name].lower().split()) for name in ("at", "start", "until") if name in given}
    local = {name: text for name, text in times.items() if not _OFFSET.search(text)}
    if "time_zone" not in given and (local or "cron" in given):
        given["time_zone"] = stored_zone or _machine_zone()
    for name, text in local.items():
        if match := _CLOCK.fullmatch(text):
            now = datetime.now(find_zone(given["time_zone"]))
            day, clock = match[1], time(int(match[2]), int(match[3]), int(match[4] or 0))
            tomorrow = day == "tomorrow" or (day is None and clock <= now.time())
            given[name] = datetime.combine(now.date() + timedelta(days=tomorrow), clock)
        elif _LOOSE_HOUR.search(text):
            given[name] = _LOOSE_HOUR.sub("0", text)
    return given


def _machine_zone() -> str:
    from tzlocal import get_localzone_name

    now = datetime.now(UTC)
    try:
        with warnings.catch_warnings(action="ignore"):
            zone = find_zone(get_localzone_name())
    except (InputError, LookupError):
        zone = None
    # tzlocal passes over a TZ that is no name, such as JST-9, though the machine's clock follows it.
    if zone is None or now.astimezone(zone).utcoffset() != now.astimezone().utcoffset():
        raise click.UsageError("this machine's time zone has no IANA name: give one, such as --tz Europe/Berlin")
    return zone.key
