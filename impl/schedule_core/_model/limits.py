"""How a schedule treats failure and lateness: its options, checked and in the form in which they are stored."""

import json
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any, Literal, NamedTuple

from .checks import compact, either, whole_number
from .errors import InputError, shown
from .times import duration

MAX_BACKOFF_STEPS = 100

CatchUp = Literal["latest", "all"]


class Limits(NamedTuple):
    """Durations are milliseconds, and None is the default."""

    max_attempts: int | None = None
    timeout: int | None = None
    max_lateness: int | None = None
    backoff: list[int] | None = None
    catch_up: Literal["all"] | None = None
    spread: int | None = None


@lru_cache(maxsize=1024)
def load_limits(stored: str | None) -> Limits:
    limits = Limits(**json.loads(stored or "{}"))
    numbers = (limits.max_attempts, limits.timeout, limits.max_lateness, limits.spread, *(limits.backoff or ()))
    if not all(number is None or type(number) is int for number in numbers):
        raise ValueError("a limit is not a whole number")
    return limits


def check_limits(given: Mapping[str, object]) -> dict[str, Any]:
    """An unknown name is a TypeError, as in any call."""
    for name in given.keys() - _CHECKS.keys():
        raise TypeError(f"unknown argument {name!r}")
    return {name: None if value is None else _CHECKS[name](value) for name, value in given.items()}


def dump_limits(limits: Limits, *, recurs: bool) -> str | None:
    if not recurs and (limits.catch_up or limits.spread):
        raise InputError("invalid_rule", "catch_up and spread go with every or cron")
    if limits.catch_up and limits.max_attempts is None:
        raise InputError("invalid_rule", "catch_up='all' needs max_attempts, so that one bad run cannot block the rest")
    given = {name: value for name, value in zip(Limits._fields, limits, strict=True) if value is not None}
    return compact(given) if given else None


def revise_limits(old: Limits, changes: Mapping[str, object], *, recurs: bool) -> str | None:
    """A schedule that becomes a one-shot drops what only a recurring one can have."""
    kept = old if recurs else old._replace(catch_up=None, spread=None)
    return dump_limits(kept._replace(**check_limits(changes)), recurs=recurs)


def _backoff(value: object) -> list[int]:
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        steps = list(islice(value, MAX_BACKOFF_STEPS + 1))
    else:
        steps = [value]
    if not steps:
        raise InputError("invalid_rule", "backoff needs at least one delay, as in ['10s', '1m', '1h']")
    if len(steps) > MAX_BACKOFF_STEPS:
        raise InputError("too_large", f"backoff has over {MAX_BACKOFF_STEPS} delays: the last one repeats by itself")
    if isinstance(value, str) and "," in value:  # as one duration, "1m, 1h" would be 61 minutes
        raise InputError("invalid_rule", f"backoff {shown(value)} is ambiguous: give a list, as in ['1m', '1h']")
    return [duration(step, "backoff", least=0) for step in steps]


_CHECKS: dict[str, Callable[[object], object]] = {
    "max_attempts": lambda value: whole_number(value, "max_attempts"),
    "timeout": lambda value: duration(value, "timeout"),
    "max_lateness": lambda value: duration(value, "max_lateness", least=0),
    "backoff": _backoff,
    "catch_up": lambda value: "all" if either(value, "catch_up", "latest", "all") == "all" else None,
    "spread": lambda value: duration(value, "spread", least=0) or None,
}
