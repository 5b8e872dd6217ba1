"""Durations, times and JSON as people type them, in the forms that the library takes."""

import json
import re
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import click
from click.types import FuncParamType

from schedule_core import InputError, find_zone, parse_duration

_DAY = re.compile(r"(TODAY|TOMORROW|\d{4}-\d\d-\d\d)(?: AT | |T)")
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I%p", "%I:%M%p")
_OFFSET = re.compile(r":\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)$")
_NO_SECONDS = re.compile(r"[T ]\d\d:\d\d(?=[Z+-])")


def _duration(text: str) -> timedelta:
    try:
        return parse_duration(text)
    except InputError as error:
        raise ValueError(error.message.replace("use a cron line", "use --cron")) from None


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
    def convert(text: str) -> Any:
        try:
            return parse(text)
        except ValueError as error:  # click 8.2 would show only the value, without our advice
            raise click.BadParameter(str(error)) from None

    kind = FuncParamType(convert)
    kind.name = name
    return kind


UNLIMITED = "unlimited"
DURATION, JSON, ATTEMPTS = _type("duration", _duration), _type("json", _json), _type("count", _attempts)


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

    names = []
    with suppress(LookupError), warnings.catch_warnings(action="ignore"):
        names.append(get_localzone_name())
    if time.tzname == ("UTC", "UTC"):  # as on a machine with no /etc/localtime, where tzlocal finds no name
        names.append("UTC")
    now = datetime.now(UTC)
    for name in names:
        with suppress(InputError):
            zone = find_zone(name)
            # tzlocal passes over a TZ that is no name, such as JST-9, though the machine's clock follows it.
            if now.astimezone(zone).utcoffset() == now.astimezone().utcoffset():
                return zone.key
    raise click.UsageError("this machine's time zone has no IANA name: give one, such as --tz Europe/Berlin")
