"""Durations, counts, variables and JSON as people type them."""

import json
import os
import re
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import click
from click.types import FuncParamType

from schedule_core import InputError, parse_duration

_ADVERBS = {"hourly": "1h", "daily": "1d", "weekly": "1w", "monthly": "1 month", "yearly": "1 year"}


def _duration(text: str) -> timedelta:
    typed = re.sub(r"(?i)^(in|every)\s+", "", text.strip())
    typed = re.sub(r"(?i)^(?:an? )?(second|minute|hour|day|week|month|year)$", r"1 \1", typed)
    if re.match(r"(?i)(mon|tues|wednes|thurs|fri|satur|sun|week)day", typed):
        raise ValueError(f"{text!r} is not a length of time: use --at, or --cron with a line like '0 9 * * MON'")
    try:
        return parse_duration(_ADVERBS.get(typed.lower(), typed))
    except InputError as error:
        raise ValueError(error.message.replace("use a cron line", "use --cron")) from None


def _variable(text: str) -> tuple[str, str]:
    """The messages quote nothing, since any of it may be a secret."""
    name, has_value, value = text.partition("=")
    if not re.fullmatch(r"[^\W\d]\w*", name):
        raise ValueError("it must look like NAME=VALUE, or be a NAME alone")
    if not has_value and name not in os.environ:
        raise ValueError("no variable of that name is set here: export it, or give NAME=VALUE")
    return name, value if has_value else os.environ[name]


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not JSON: {error}") from None


def _count(text: str) -> int | str:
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
DURATION, JSON, COUNT = _type("duration", _duration), _type("json", _json), _type("count", _count)
DURATIONS = _type("durations", lambda text: [_duration(each) for each in text.split(",")])
VARIABLE = _type("name=value", _variable)
