"""A backend's OPTIONS."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections

from .. import InputError, check_schedule, parse_duration

LIMITS = ("max_attempts", "backoff", "timeout", "max_lateness")


@dataclass(frozen=True)
class Options:
    database: str = DEFAULT_DB_ALIAS
    packages: Sequence[str] = ()
    recurring: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    retention: Any = "30d"
    max_attempts: int | None = 1  # as with Django's own backends, a task that fails is not run again
    backoff: Any = None
    timeout: Any = None
    max_lateness: Any = None

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Self:
        """Django writes some settings in capitals and some not, so either will do."""
        named = {str(name).lower(): value for name, value in given.items()}
        known = [each.name for each in fields(cls)]
        for name in named.keys() - known:
            raise ImproperlyConfigured(f"TASKS has the unknown option {name!r}: use one of {', '.join(known)}")
        if isinstance(named.get("packages"), str):
            named["packages"] = [named["packages"]]
        options = cls(**named)
        if options.database not in connections:
            raise ImproperlyConfigured(f"TASKS names the database {options.database!r}, which is not in DATABASES")
        entries = options.recurring
        if not isinstance(entries, Mapping) or not all(isinstance(each, Mapping) for each in entries.values()):
            raise ImproperlyConfigured('in TASKS, write "recurring": {"a name": {"task": ..., "cron": ...}}')
        if not isinstance(options.packages, Collection) or not all(isinstance(each, str) for each in options.packages):
            raise ImproperlyConfigured('in TASKS, "packages" must be a list of names')
        try:
            check_schedule(prompt="any task", after=0, **options.limits)
            if options.retention is not None:
                parse_duration(options.retention, "retention")
        except InputError as error:
            raise ImproperlyConfigured(f"in TASKS, {error}") from error
        return options

    @property
    def limits(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in LIMITS}
