"""What a caller asks for, checked and put into the form in which it is stored."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import tzinfo
from typing import Any, Literal, NamedTuple, TypedDict, get_args

from .checks import check_names, compact, json_text, name, text
from .errors import InputError, shown
from .limits import CatchUp, Limits, check_limits, dump_limits, load_limits, revise_limits
from .records import JobSpec
from .times import Duration, Moment
from .timing import Timing, load_timing, parse_timing, revise_timing

_ID = re.compile(r"sch-([0-9]+)", re.IGNORECASE | re.ASCII)

Requeue = Literal["if_changed", "if_running", "always"]
_REQUEUE = get_args(Requeue)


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
    backoff: Sequence[Duration] | Duration | None
    catch_up: CatchUp | None
    spread: Duration | None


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

    @property
    def size(self) -> int:
        return len(self.prompt) + len(self.job or "") + len(self.payload or "")

    def same_as(self, other: "Definition") -> bool:
        """Whether they are equal, ignoring the order of a payload's keys."""
        if self == other:
            return True
        if self._replace(payload=other.payload) != other:
            return False
        try:
            ours, theirs = (json.dumps(json.loads(d.payload or "null"), sort_keys=True) for d in (self, other))
        except ValueError:
            return False
        return ours == theirs


# A Definition's values, its size and its rule. A plain tuple, which the garbage collector can ignore in a large batch.
Defined = tuple[tuple[Any, ...], int, Timing]


def define(
    min_interval: int,
    /,
    *,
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
    **limits: object,
) -> Defined:
    checked = check_limits(limits) if limits else None
    prompt = text(prompt, "prompt", "invalid_prompt")
    timing = parse_timing(
        min_interval, after=after, at=at, every=every, cron=cron, time_zone=time_zone, start=start, until=until
    )
    job = None if job is None else _job(job)
    payload = None if payload is None else json_text(payload, "payload")
    columns = (
        prompt,
        job,
        payload,
        None if created_by is None else name(created_by, "created_by"),
        None if key is None else _key(key),
        "default" if queue == "default" else name(queue, "queue"),
        dump_limits(Limits(**checked), recurs=timing.recurs) if checked else None,
        timing.dumps(),
    )
    return columns, len(prompt) + len(job or "") + len(payload or ""), timing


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
    """Apply an update to a definition. What it does not mention stays as it is stored."""
    new: dict[str, Any] = {}
    for field in changes.keys() & _CHECKS.keys():
        cleared = changes[field] is None and field not in ("prompt", "queue")
        new[field] = None if cleared else _CHECKS[field](changes[field])
    timing = _load_or_blank(load_timing, old.rule, Timing())
    if rule := {field: changes[field] for field in Timing._fields if field in changes}:
        timing = revise_timing(timing, rule, min_interval)
        new["rule"] = timing.dumps()
    limits = {field: changes[field] for field in Limits._fields if field in changes}
    if limits or (rule and not timing.recurs):
        new["limits"] = revise_limits(_load_or_blank(load_limits, old.limits, Limits()), limits, recurs=timing.recurs)
    return old._replace(**new)


def _load_or_blank(load: Callable[[Any], Any], stored: str | None, blank: object) -> Any:
    """What is damaged counts as blank, so that an update can replace it."""
    try:
        return load(stored)
    except (ValueError, TypeError):
        return blank


def check_requeue(value: Requeue) -> Requeue:
    if value not in _REQUEUE:
        raise InputError("invalid_rule", f"requeue must be one of {', '.join(_REQUEUE)}, not {shown(value)}")
    return value


def reference(id_or_key: object) -> int | str:
    """The number in an id, or else the key. Text that can be neither becomes 0, which no schedule has."""
    if not isinstance(id_or_key, str):
        raise InputError("invalid_rule", f"expected an id like 'sch-1' or a key, not {shown(id_or_key)}")
    if match := _ID.fullmatch(id_or_key.strip()):
        return int(match[1]) if len(match[1]) <= 18 else 0
    try:
        return name(id_or_key, "key")
    except InputError:
        return 0


def _key(value: object) -> str:
    key = name(value, "key")
    if _ID.fullmatch(key):
        raise InputError("invalid_rule", f"key {shown(key)} is shaped like an id: choose another")
    return key


def _job(job: object) -> str:
    if not isinstance(job, JobSpec):
        raise InputError("invalid_rule", f"job must be a JobSpec, not {shown(job)}")
    fields = {"kind": name(job.kind, "job.kind"), "command": text(job.command, "job.command")}
    if job.label is not None:
        fields["label"] = name(job.label, "job.label")
    if job.cwd is not None:
        fields["cwd"] = text(os.fspath(job.cwd) if isinstance(job.cwd, os.PathLike) else job.cwd, "job.cwd")
    return compact(fields if job.env is None else {**fields, "env": _environment(job.env)})


def _environment(env: object) -> dict[str, str]:
    """The messages quote no value, since it may be a secret."""
    if not isinstance(env, Mapping):
        raise InputError("invalid_rule", f"job.env must be a dict of names and values, not a {type(env).__name__}")
    for variable, value in env.items():
        if name(variable, "a name in job.env") != variable or "=" in variable:
            raise InputError("invalid_rule", "a name in job.env holds '=', or has spaces around it")
        if not isinstance(value, str):
            raise InputError("invalid_rule", f"job.env[{shown(variable)}] must be text, not {type(value).__name__}")
    text("".join(["env", *env, *env.values()]), "job.env")
    return dict(sorted(env.items()))


_CHECKS: dict[str, Callable[[object], str]] = {
    "prompt": lambda value: text(value, "prompt", "invalid_prompt"),
    "job": _job,
    "payload": lambda value: json_text(value, "payload"),
    "created_by": lambda value: name(value, "created_by"),
    "key": _key,
    "queue": lambda value: name(value, "queue"),
}
