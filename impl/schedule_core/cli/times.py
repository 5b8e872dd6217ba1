"""Times as people type them, in the forms that the library takes."""

import re
import time
import warnings
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from datetime import time as Clock
from typing import Any

import click

from schedule_core import InputError, find_zone, parse_duration

_WEEKDAYS = ("MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY", "SUNDAY")
_NEARBY = {"YESTERDAY": -1, "TODAY": 0, "TOMORROW": 1}
_WEEKDAY = "|".join([*_WEEKDAYS, "TUES", "THURS", *(name[:3] for name in _WEEKDAYS)])
_DAY = re.compile(
    rf"\b(?:ON )?(?:(?P<date>\d{{4}}-\d\d-\d\d)(?:T|\b)|(?P<nearby>{'|'.join(_NEARBY)})\b"
    rf"|(?:THIS |(?P<next>NEXT ))?(?P<weekday>{_WEEKDAY})\b),?"
)
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I%p", "%I:%M%p")
_OFFSET = re.compile(r":\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)$")
_NO_SECONDS = re.compile(r"[T ]\d\d:\d\d(?=[Z+-])")
_UNREADABLE = "must look like 17:30, 'friday 9am', 'in 20 minutes', '2027-03-01 09:00' or RFC 3339"


class UnclearTime(Exception):
    """Its text follows the name of the option."""


def settle_rule(given: dict[str, Any], stored_zone: str | None = None) -> dict[str, Any]:
    """Complete the rule among `given`: supply the zone if it needs one, and spell out its times."""
    settled = dict(given)

    def zone() -> str:
        if "time_zone" not in settled:
            settled["time_zone"] = stored_zone or machine_zone()
        return str(settled["time_zone"])

    if "cron" in given:
        zone()
    for name in (name for name in ("at", "start", "until") if name in given):
        text = " ".join(given[name].upper().split())
        try:
            if text == "NOW" or text.startswith("IN "):
                wait = parse_duration("0" if text == "NOW" else given[name].strip()[3:])
                if name == "at" and "after" not in given:
                    settled["after"] = wait
                    del settled["at"]
                else:
                    settled[name] = datetime.now(UTC) + wait
            elif _OFFSET.search(text):
                settled[name] = _NO_SECONDS.sub(r"\g<0>:00", text)
            else:
                settled[name] = local_time(text, datetime.now(find_zone(zone())))
        except UnclearTime as why:
            raise click.UsageError(f"--{name} {why}, not {given[name]!r}") from None
    return settled


def past_time(given: str, option: str, zone: str | None = None, *, others: str = "") -> datetime:
    """A time of day or a weekday means the last one, and a day alone means its start.

    `others` are forms that the caller has tried, for the message.
    """
    text = " ".join(given.upper().split())
    try:
        if _OFFSET.search(text):
            return datetime.fromisoformat(text)
        where = find_zone(zone or machine_zone())
        return datetime.fromisoformat(local_time(text, datetime.now(where), past=True)).replace(tzinfo=where)
    except (UnclearTime, ValueError):
        forms = f"{others}9:00, yesterday, '2027-03-01 09:00' or RFC 3339"
        raise click.UsageError(f"{option} must look like {forms}, not {given!r}") from None


def local_time(text: str, now: datetime, *, past: bool = False) -> str:
    """With no date named, it is the next to come. Whether a date is real is for the library to say."""
    named = _DAY.search(text)
    rest = _DAY.sub("", text, count=1).strip().removeprefix("AT ")
    if named and not rest and not past:
        raise UnclearTime(f"needs a time of day as well as a day, like '{named[0].lower()} 9:00'")
    clock = Clock() if named and not rest else _clock(rest, has_day=named is not None)
    if named and named["date"]:
        return f"{named['date']} {clock}"
    today, step = now.date(), timedelta(days=-1 if past else 1)
    if named and named["nearby"]:
        return f"{today + timedelta(days=_NEARBY[named['nearby']])} {clock}"
    day = today if (clock <= now.time()) == past and not (named and named["next"]) else today + step
    while named and not _WEEKDAYS[day.weekday()].startswith(named["weekday"]):
        day += step
    if named and named["next"] and _week(day) == _week(today):
        raise UnclearTime(f"needs a date, since 'next' could mean {day} or {day + 7 * step}")
    return f"{day} {clock}"


def _week(day: date) -> date:
    return day - timedelta(days=day.weekday())


def _clock(text: str, *, has_day: bool) -> Clock:
    if text == "MIDNIGHT" and has_day:
        raise UnclearTime("needs 0:00 or 23:59, since midnight could be either end of that day")
    if has_day and re.fullmatch("[1-6]", text):  # on the 24-hour clock, as it would be read, it is seldom meant
        raise UnclearTime(f"needs {text}am or {text}pm, since it could be either")
    text = {"NOON": "12:00", "MIDNIGHT": "0:00"}.get(text, text)
    for form in (*_CLOCKS, "%H") if has_day else _CLOCKS:
        with suppress(ValueError):
            return datetime.strptime(re.sub(r" (?=[AP]M)", "", text), form).time()
    raise UnclearTime(_UNREADABLE)


def machine_zone() -> str:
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
