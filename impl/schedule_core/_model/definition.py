"""What a caller asks for, checked and put into the form in which it is stored."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import tzinfo
from functools import lru_cache
from typing import Any, NamedTuple, TypedDict

from .errors import InputError, shown
from .records import JobSpec
from .times import Duration, Moment, duration
from .timing import Timing, load_timing, parse_timing, revise_timing

MAX_BYTES = 1 << 20
MAX_NAME = 255
MAX_DEPTH = 64

_ID = re.compile(r"sch-([0-9]+)", re.IGNORECASE | re.ASCII)
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False, separators=(",", ":")).encode


class RuleArguments(TypedDict, total=False):
    after: Duration | None
    at: Moment | None
    every: Duration | None
    cron: str | None
    time_zone: str | tzinfo | None
    start: Moment | None
    until: Moment | None


class Arguments(RuleArguments, total=False):
    prompt: str
    job: JobSpec | None
    payload: Any
    created_by: str | None
    key: str | None
    queue: str
    max_attempts: int | None
    timeout: Duration | None
    max_lateness: Duration | None


class Limits(NamedTuple):
    max_attempts: int | None = None
    timeout: int | None = None
    max_lateness: int | None = None


class Definition(NamedTuple):
    """The columns that say what a schedule is. `job`, `payload`, `rule` and `limits` are JSON text."""

    prompt: str
    job: str | None
    payload: str | None
    created_by: str | None
    key: str | None
    queue: str
    limits: str | None
    rule: str

    def same_as(self, other: "Definition") -> bool:
        """Equal, but for the order of a payload's keys."""
        if self == other or self._replace(payload=other.payload) != other:
            return self == other
        try:
            ours, theirs = (json.dumps(json.loads(d.payload or "null"), sort_keys=True) for d in (self, other))
        except ValueError:
            return False
        return ours == theirs


# A Definition's values, and its rule. A plain tuple, which the garbage collector can ignore in a large batch.
Defined = tuple[tuple[Any, ...], Timing]


def define(
    min_interval: int,
    /,
    prompt: object = None,
    after: object = None,
    at: object = None,
    every: object = None,
    cron: object = None,
    time_zone: object = None,
    start: object = None,
    until: object = None,
    job: object = None,
    payload: object = None,
    created_by: object = None,
    key: object = None,
    queue: object = "default",
    max_attempts: object = None,
    timeout: object = None,
    max_lateness: object = None,
) -> Defined:
    prompt = _text(prompt, "prompt", "invalid_prompt")
    timing = parse_timing(min_interval, after, at, every, cron, time_zone, start, until)
    unlimited = max_attempts is None and timeout is None and max_lateness is None
    columns = (
        prompt,
        None if job is None else _job(job),
        None if payload is None else _payload(payload),
        None if created_by is None else name(created_by, "created_by"),
        None if key is None else _key(key),
        "default" if queue == "default" else name(queue, "queue"),
        None if unlimited else _limits(max_attempts, timeout, max_lateness),
        timing.dumps(),
    )
    return columns, timing


def define_many(min_interval: int, items: Iterable[Mapping[str, Any]]) -> list[Defined]:
    if isinstance(items, Mapping | str) or not isinstance(items, Iterable):
        raise InputError("invalid_rule", "create_many takes a list of dicts, each holding create's arguments")
    defined: list[Defined] = []
    for item in items:
        try:
            try:
                defined.append(define(min_interval, **item))
            except TypeError:
                check_names(item, Arguments.__annotations__)
                raise
        except InputError as error:
            raise InputError(error.code, f"item {len(defined)}: {error}") from None
    return defined


def revise(old: Definition, changes: Mapping[str, Any], min_interval: int) -> Definition:
    """Lay an update over a definition. What it does not mention is left as it is stored."""
    new: dict[str, Any] = {}
    for field in changes.keys() & _CHECKS.keys():
        cleared = changes[field] is None and field not in ("prompt", "queue")
        new[field] = None if cleared else _CHECKS[field](changes[field])
    if limits := {field: changes[field] for field in Limits._fields if field in changes}:
        kept = _stored(load_limits, old.limits, Limits())
        seconds = (ms and ms / 1000 for ms in kept[1:])
        new["limits"] = _limits(**dict(zip(Limits._fields, (kept[0], *seconds), strict=True)) | limits)
    if rule := {field: changes[field] for field in Timing._fields if field in changes}:
        new["rule"] = revise_timing(_stored(load_timing, old.rule, Timing()), rule, min_interval).dumps()
    return old._replace(**new)


def _stored(load: Callable[[Any], Any], text: str | None, blank: object) -> Any:
    """What is damaged counts as blank, so that an update can replace it."""
    try:
        return load(text)
    except (ValueError, TypeError):
        return blank


@lru_cache(maxsize=1024)
def load_limits(stored: str | None) -> Limits:
    return Limits(**json.loads(stored or "{}"))


def check_names(given: object, known: Iterable[str]) -> None:
    if not isinstance(given, Mapping):
        raise InputError("invalid_rule", f"expected a dict of arguments, not {shown(given)}")
    for argument in given:
        if argument not in known:
            raise InputError("invalid_rule", f"unknown argument {shown(argument)}: use {', '.join(known)}")


def reference(id_or_key: object) -> int | str:
    """The number in an id, or else the key. What can name no schedule becomes 0."""
    if not isinstance(id_or_key, str):
        raise InputError("invalid_rule", f"expected an id like 'sch-1' or a key, not {shown(id_or_key)}")
    if match := _ID.fullmatch(id_or_key.strip()):
        return int(match[1]) if len(match[1]) <= 18 else 0
    try:
        return name(id_or_key, "key")
    except InputError:
        return 0


def whole_number(value: object, what: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise InputError("invalid_rule", f"{what} must be a whole number, {least} or more, not {shown(value)}")
    return min(value, 2**62)  # beyond any real count, and within what databases take


def name(value: object, what: str) -> str:
    text = _text(value, what).strip()
    if len(text) > MAX_NAME:
        raise InputError("too_large", f"{what} is over {MAX_NAME} characters")
    return text


def _text(value: object, what: str, code: str = "invalid_rule") -> str:
    if not isinstance(value, str) or not value or value.isspace():
        raise InputError(code, f"{what} must be text that is not blank, not {shown(value)}")
    try:
        if len(value) > MAX_BYTES or (not value.isascii() and len(value.encode()) > MAX_BYTES):
            raise InputError("too_large", f"{what} is over 1 MiB")
    except UnicodeEncodeError:
        raise InputError(code, f"{what} holds a lone surrogate, which cannot be stored") from None
    if "\0" in value:
        raise InputError(code, f"{what} holds a NUL character, which cannot be stored")
    return value


def _key(value: object) -> str:
    key = name(value, "key")
    if _ID.fullmatch(key):
        raise InputError("invalid_rule", f"key {shown(key)} is shaped like an id: choose another")
    return key


def _job(job: object) -> str:
    if not isinstance(job, JobSpec):
        raise InputError("invalid_rule", f"job must be a JobSpec, not {shown(job)}")
    fields = {"kind": name(job.kind, "job.kind"), "command": _text(job.command, "job.command")}
    if job.label is not None:
        fields["label"] = name(job.label, "job.label")
    if job.cwd is not None:
        fields["cwd"] = _text(os.fspath(job.cwd) if isinstance(job.cwd, os.PathLike) else job.cwd, "job.cwd")
    return _encode(fields)


def _payload(payload: object) -> str:
    # Measure before encoding: a small structure that shares or contains its parts can be endless as text.
    level, depth, size = [payload], 0, 0
    while level:
        depth += 1
        inner: list[object] = []
        for value in level:
            if isinstance(value, str):
                size += len(value)
            elif isinstance(value, dict | list | tuple):
                size += len(value)
                if size > MAX_BYTES:
                    break
                if depth > MAX_DEPTH:
                    raise InputError("too_large", f"payload is nested over {MAX_DEPTH} deep")
                if isinstance(value, dict):
                    for key in value:
                        if not isinstance(key, str):  # json would turn it into text without a word
                            raise InputError("invalid_rule", f"payload keys must be text, not {shown(key)}")
                        size += len(key)
                inner += value.values() if isinstance(value, dict) else value
        if size > MAX_BYTES:
            raise InputError("too_large", "payload is over 1 MiB")
        level = inner
    try:
        return _text(_encode(payload), "payload")
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError("invalid_rule", f"payload must be JSON data: {error}") from None


def _limits(max_attempts: object, timeout: object, max_lateness: object) -> str | None:
    limits = Limits(
        None if max_attempts is None else whole_number(max_attempts, "max_attempts"),
        None if timeout is None else duration(timeout, "timeout"),
        None if max_lateness is None else duration(max_lateness, "max_lateness", least=0),
    )
    given = {field: value for field, value in limits._asdict().items() if value is not None}
    return _encode(given) if given else None


_CHECKS: dict[str, Callable[[object], str]] = {
    "prompt": lambda value: _text(value, "prompt", "invalid_prompt"),
    "job": _job,
    "payload": _payload,
    "created_by": lambda value: name(value, "created_by"),
    "key": _key,
    "queue": lambda value: name(value, "queue"),
}
