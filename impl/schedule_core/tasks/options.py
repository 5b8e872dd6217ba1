"""A task's options, and the arguments of `create` that they come to."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta, tzinfo
from difflib import get_close_matches
from typing import Any, Literal, TypedDict

from .. import InputError, check_schedule, parse_duration

Duration = float | timedelta | str

_ONCE = {"after", "at", "debounce"}
_RECURRING = {"every", "cron"}
_ONLY_RECURRING = {"start", "until", "catch_up", "spread"}
_APART_FROM_TIME = {"max_attempts", "timeout", "max_lateness", "backoff", "catch_up", "spread"}
# What other schedulers call our options. By spelling alone, `max_retries` would be taken for `max_lateness`.
_CALLED_ELSEWHERE = {
    "after": ("countdown", "delay"),
    "at": ("eta", "run_date", "run_after", "run_at"),
    "connection": ("session",),
    "key": ("id", "job_id", "task_id"),
    "max_attempts": ("max_retries", "retries", "retry"),
    "max_lateness": ("expires", "misfire_grace_time"),
    "spread": ("jitter",),
    "timeout": ("time_limit", "soft_time_limit"),
}


class Options(TypedDict, total=False):
    after: Duration | None
    at: datetime | str | None
    debounce: Duration | None
    every: Duration | None
    cron: str | None
    time_zone: str | tzinfo | None
    start: datetime | str | None
    until: datetime | str | None
    key: str | None
    queue: str
    max_attempts: int | None
    timeout: Duration | None
    max_lateness: Duration | None
    backoff: Sequence[Duration] | Duration | None
    catch_up: Literal["latest", "all"] | None
    spread: Duration | None


class CallOptions(Options, total=False):
    connection: Any


class TaskOptions(Options, total=False):
    name: str
    aliases: Iterable[str]
    limit: int | None


def check_names(given: Iterable[str], known: Iterable[str]) -> None:
    for name in set(given).difference(known):
        meant = [ours for ours in known if name in _CALLED_ELSEWHERE.get(ours, ())]
        advice = " or ".join(meant or get_close_matches(name, list(known), n=1, cutoff=0.75))
        advice = advice or f"one of {', '.join(known)}"
        raise InputError("invalid_rule", f"unknown option {name!r}: use {advice}")


def check_values(task: str, options: Mapping[str, Any]) -> None:
    """Now, or a slip would show only when a request enqueues. A call may yet complete what says when it runs."""
    try:
        check_schedule(prompt=task, every="1d", **{name: options[name] for name in options.keys() & _APART_FROM_TIME})
        if options.get("debounce") is not None:
            parse_duration(options["debounce"], "debounce")
    except InputError as error:
        raise InputError(error.code, f"{task}: {error}") from None


def recurs(options: Mapping[str, Any]) -> bool:
    return options.get("every") is not None or options.get("cron") is not None


def for_calls(options: Mapping[str, Any]) -> dict[str, Any]:
    """A recurring task can be enqueued too. That is one more run, which leaves its schedule alone."""
    own = {*_RECURRING, "start", "until", "key"} if recurs(options) else set()
    return {name: value for name, value in options.items() if name not in own}


def overlay(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """A new way to say when replaces the old one."""
    when = _ONCE | _RECURRING
    replaced = when if any(new.get(name) is not None for name in when) else set()
    return {name: value for name, value in old.items() if name not in replaced} | dict(new)


def to_create(defaults: Mapping[str, Any], chosen: Mapping[str, Any]) -> dict[str, Any]:
    """`defaults` are the task's, and `chosen` are this call's."""
    options = overlay(defaults, chosen)
    unused = set() if recurs(options) else _ONLY_RECURRING - chosen.keys()
    arguments = {name: value for name, value in options.items() if value is not None and name not in unused}
    when = arguments.keys() & (_ONCE | _RECURRING)
    if "debounce" not in when:
        return arguments | {"requeue": "if_running"} | ({} if when else {"after": 0})
    if len(when) > 1:
        raise InputError("invalid_selector", "debounce says when it runs: give no after, at, every or cron beside it")
    if "key" not in arguments:
        raise InputError("invalid_rule", "debounce needs a key, which says what calls belong together")
    delay = arguments.pop("debounce")
    return arguments | {"after": delay, "requeue": "always"}
