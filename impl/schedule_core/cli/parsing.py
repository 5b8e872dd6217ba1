"""Durations, times and JSON as people type them, in the forms that the library takes."""

import json
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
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
_DAY = re.compile(r"(TODAY|TOMORROW|\d{4}-\d\d-\d\d)(?: AT | |T)")
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I%p", "%I:%M%p")
_OFFSET = re.compile(r":\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)$")
_NO_SECONDS = re.compile(r"[T ]\d\d:\d\d(?=[Z+-])")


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
    """Complete the rule among `given`: supply the zone if it needs one, and spell out its times."""
    times = {name: " ".join(given[name].upper().split()) for name in ("at", "start", "until") if name in given}
    local = [name for name, text in times.items() if not _OFFSET.search(text)]
    settled = given | {name: _NO_SECONDS.sub(r"\g<0>:00", text) for name, text in times.items()}
    if "time_zone" not in given and (local or "cron" in given):
        settled["time_zone"] = stored_zone or _machine_zone()
    for name in local:
        settled[name] = _local_time(times[name], datetime.now(find_zone(settled["time_zone"])))
        if settled[name] is None:
            forms = "17:30, 'tomorrow 9am', '2027-03-01 09:00' or RFC 3339"
            raise click.UsageError(f"--{name} must look like {forms}, not {given[name]!r}")
    return settled


def _local_time(text: str, now: datetime) -> str | None:
    """With no day named, it is the next to come. Whether the date is real is for the library to say."""
    named = _DAY.match(text)
    day, clock_text = (named[1], text[named.end() :]) if named else (None, text)
    for form in _CLOCKS:
        with suppress(ValueError):
            clock = datetime.strptime(re.sub(r" (?=[AP]M)", "", clock_text), form).time()
            if day in (None, "TODAY", "TOMORROW"):
                tomorrow = day == "TOMORROW" or (day is None and clock <= now.time())
                day = str(now.date() + timedelta(days=tomorrow))
            return f"{day} {clock}"
    return None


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
