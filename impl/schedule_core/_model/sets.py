"""A named set of schedules: its items, checked, and how one definition differs from another."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Any, Literal, NamedTuple

from .checks import check_names, compact
from .definition import Arguments, Defined, Definition, define
from .errors import InputError, shown
from .timing import Timing


class Change(NamedTuple):
    """What `apply` did to one schedule, or would do."""

    action: Literal["add", "change", "remove"]
    key: str
    id: str | None  # None for what a dry run would add
    fields: tuple[str, ...] = ()  # the arguments of `create` that a change alters


def define_set(min_interval: int, items: Iterable[Mapping[str, Any]]) -> dict[str, Defined]:
    """The items, by key. A message names the key of the item that it is about."""
    if isinstance(items, Mapping | str) or not isinstance(items, Iterable):
        raise InputError("invalid_rule", "give the schedules as a list of dicts, each holding create's arguments")
    defined: dict[str, Defined] = {}
    for count, item in enumerate(items):
        given = item.get("key") if isinstance(item, Mapping) else None
        try:
            check_names(item, Arguments.__annotations__)
            one = define(min_interval, **item)
            if (key := definition_of(one).key) is None:
                raise InputError("invalid_rule", "it needs a key, by which it is known the next time")
            if key in defined:
                raise InputError("invalid_rule", "two schedules have this key")
        except InputError as error:
            raise about(given, error) if given else InputError(error.code, f"item {count}: {error}") from None
        defined[key] = one
    return defined


def about(key: str, error: InputError) -> InputError:
    return InputError(error.code, f"key {shown(key)}: {error}")


def definition_of(item: Defined) -> Definition:
    values, _, _ = item
    return Definition(*values)


def timing_of(item: Defined) -> Timing:
    _, _, timing = item
    return timing


def has_ended(timing: Timing, now: int) -> bool:
    """Whether no occurrence is left."""
    try:
        timing.first(now)
    except InputError:
        return True
    return False


def digest(definition: Definition) -> str:
    return sha256(compact(sorted(_arguments(definition).items())).encode()).hexdigest()[:16]


def differences(old: Definition, new: Definition) -> tuple[str, ...]:
    before, after = _arguments(old), _arguments(new)
    return tuple(name for name in Arguments.__annotations__ if before.get(name) != after.get(name))


def _arguments(definition: Definition) -> dict[str, Any]:
    """A definition as `create`'s arguments. A damaged column is kept raw or left out, so that it shows as a change."""
    found = definition._asdict()
    for column in ("rule", "limits"):
        with suppress(ValueError, TypeError):
            found |= dict(json.loads(found.pop(column) or "{}"))
    with suppress(ValueError, RecursionError):
        found["payload"] = json.dumps(json.loads(definition.payload or "null"), sort_keys=True)
    return found
