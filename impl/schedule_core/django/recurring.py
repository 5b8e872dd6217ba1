"""The schedules that a backend's option "recurring" declares."""

from collections.abc import Mapping
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.tasks.exceptions import InvalidTask

from .. import InputError, check_schedule
from .calls import Calls
from .database import MIN_INTERVAL
from .options import LIMITS, Options

_FOR_CREATE = ("every", "cron", "time_zone", "start", "until", "catch_up", "spread", *LIMITS)
_KNOWN = ("task", "args", "kwargs", "queue_name", *_FOR_CREATE)


def schedules(alias: str, options: Options) -> list[dict[str, Any]]:
    """As the registry's `declare` takes them."""
    declared = []
    for name, entry in options.recurring.items():
        try:
            schedule: dict[str, Any] = _schedule(alias, options, entry) | {"key": name}
            check_schedule(min_interval=MIN_INTERVAL, **schedule)
            declared.append(schedule)
        except (InputError, InvalidTask, TypeError) as error:
            raise ImproperlyConfigured(f"the recurring task {name!r} in TASKS: {error}") from error
    return declared


def _schedule(alias: str, options: Options, entry: Mapping[str, Any]) -> dict[str, Any]:
    for name in entry.keys() - _KNOWN:
        raise InvalidTask(f"{name!r} is unknown: use one of {', '.join(_KNOWN)}")
    if not isinstance(entry.get("task"), str) or (entry.get("every") is None) == (entry.get("cron") is None):
        raise InvalidTask('give a "task", as a dotted path, and one of "cron" and "every"')
    args, kwargs = entry.get("args", ()), entry.get("kwargs", {})
    if not isinstance(args, list | tuple) or not isinstance(kwargs, Mapping):
        raise InvalidTask('"args" must be a list, and "kwargs" a dict')
    chosen = {name: entry[name] for name in _FOR_CREATE if name in entry}
    if entry.get("cron") is not None:
        chosen.setdefault("time_zone", settings.TIME_ZONE)
    calls = Calls(alias, options.packages)
    task = calls.find(entry["task"]).using(backend=alias, queue_name=entry.get("queue_name"))
    return options.limits | chosen | calls.content(task, args, kwargs)
