"""A tool's arguments as models really send them, in the forms that the library takes."""

import json
import math
import re
import reprlib
from contextlib import suppress
from datetime import datetime
from typing import Any

from schedule_core import InputError, parse_duration

_SELECTORS = {"after_seconds": "after", "at": "at", "every_seconds": "every", "cron": "cron"}
_ONE_RULE = "give exactly one of after_seconds, at, every_seconds and cron"
_TIME = re.compile(r"(\d{4}-\d\d-\d\d)(?:[T ]+(.+?) ?(Z|[+-]\d\d:\d\d)?)?")
_CLOCKS = ("%H:%M", "%H:%M:%S", "%I%p", "%I:%M%p")
_WHOLE_DAY = {"start": "00:00:00", "until": "23:59:59"}


def is_blank(value: object) -> bool:
    """Many models fill in every argument, and leave empty those that they do not mean."""
    if isinstance(value, dict):
        return all(map(is_blank, value.values()))
    return value is None or (isinstance(value, str) and value.strip() in ("", "null"))


def new_rule(arguments: dict[str, Any], user_zone: str | None) -> dict[str, Any]:
    given = _given(arguments)
    if not given.keys() & _SELECTORS:
        if _seconds(arguments.get("after_seconds"), "after_seconds") != 0:
            raise InputError("invalid_selector", _ONE_RULE)
        given["after_seconds"] = 0  # with no other rule beside it, it does mean now
    return _rule(given, user_zone)


def rule_changes(arguments: dict[str, Any], user_zone: str | None, cron_zone: str | None) -> dict[str, Any]:
    """`cron_zone` is that of the reminder's cron line, which stays in it unless another is named."""
    given = _given(arguments)
    keeps_cron = given.keys() & _SELECTORS <= {"cron"}
    return _rule(given, cron_zone if cron_zone and keeps_cron else user_zone)


def _given(arguments: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in arguments.items() if not is_blank(value)}
    for name in given.keys() & {"after_seconds", "every_seconds"}:
        given[name] = _seconds(given[name], name)
        if given[name] == 0:
            del given[name]
    if len(rules := [name for name in _SELECTORS if name in given]) > 1:
        raise InputError("invalid_selector", f"{' and '.join(rules)} are each a rule: {_ONE_RULE}")
    return given


def _rule(given: dict[str, Any], default_zone: str | None) -> dict[str, Any]:
    rule = {_SELECTORS.get(name, name): value for name, value in given.items()}
    if isinstance(rule.get("at"), str) and rule["at"].lstrip().startswith(("{", '"')):
        with suppress(ValueError, RecursionError):
            rule["at"] = json.loads(rule["at"])
    if isinstance(rule.get("at"), dict):
        rule |= _from_parts(rule["at"], rule.get("time_zone"))
    needs_zone = "cron" in rule
    for name in rule.keys() & {"at", "start", "until"}:
        if not isinstance(rule[name], str):
            forms = "an RFC 3339 string, or {date, time, time_zone}" if name == "at" else "an RFC 3339 string"
            raise InputError("invalid_rule", f"{name} must be {forms}")
        if name == "until" and rule[name].strip().lower() == "never":
            rule[name] = None
        elif parts := _TIME.fullmatch(rule[name].strip().upper()):
            day, clock, offset = parts.groups("")
            if clock := _clock(clock) if clock else _WHOLE_DAY.get(name, ""):
                rule[name] = f"{day}T{clock}{offset}"
            needs_zone = needs_zone or not offset
    # A time with an offset gets no zone, since the two would have to agree.
    return {"time_zone": default_zone} | rule if needs_zone and default_zone else rule


def _seconds(value: object, name: str) -> float | None:
    if is_blank(value):
        return None
    if isinstance(value, str):
        with suppress(InputError):
            return parse_duration(value).total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float) or not -math.inf < value < math.inf:
        raise InputError("invalid_rule", f"{name} must be a number of seconds, like 600, not {reprlib.repr(value)}")
    return value


def _from_parts(at: dict[str, Any], beside: object) -> dict[str, Any]:
    """The library's `at` and `time_zone`, from an object and any zone that was given beside it."""
    at = {name: value for name, value in at.items() if not is_blank(value)}
    date, clock, zone = at.get("date"), at.get("time"), at.get("time_zone", beside)
    if at.keys() - {"date", "time", "time_zone"} or not isinstance(date, str) or not isinstance(clock, str):
        example = '{"date": "2027-03-01", "time": "09:00", "time_zone": "Europe/Berlin"}'
        raise InputError("invalid_rule", f"at takes only these strings: {example}")
    if beside is not None and beside != zone:
        raise InputError("invalid_time_zone", "at.time_zone and time_zone differ: give only at.time_zone")
    return {"at": f"{date.strip()}T{clock.strip()}"} | ({} if zone is None else {"time_zone": zone})


def _clock(text: str) -> str:
    """What is in none of these forms is left for the library to read or refuse."""
    for form in _CLOCKS:
        with suppress(ValueError):
            return str(datetime.strptime(re.sub(r" (?=[AP]M)", "", text), form).time())
    return text
