"""The store in one of the project's databases: where it is, opening it, and what a test database needs."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created

from .. import InputError, ScheduleError, ScheduleRegistry

MIN_INTERVAL = 1  # seconds
# What Django or psycopg takes out of a database's OPTIONS. The rest is for libpq.
_NOT_FOR_LIBPQ = {"assume_role", "isolation_level", "pool", "server_side_binding"}
_NOT_FOR_LIBPQ |= {"autocommit", "context", "cursor_factory", "prepare_threshold", "row_factory"}
_SETTINGS = {"NAME": "dbname", "USER": "user", "PASSWORD": "password", "HOST": "host", "PORT": "port"}

_registries: dict[str, ScheduleRegistry] = {}  # by location
_real_names: dict[str, str] = {}  # by alias: what each database was called before any test runner renamed it


def location(alias: str) -> str:
    """It is read anew each time, since a test runner changes the settings."""
    connection = connections[alias]
    settings = connection.settings_dict
    if connection.vendor == "sqlite":
        return str(settings["NAME"])
    if connection.vendor != "postgresql":
        raise ImproperlyConfigured(f"tasks need SQLite or PostgreSQL, and {alias!r} is {connection.display_name}")
    given = {name: value for name, value in settings["OPTIONS"].items() if value is not None}
    given |= {name: settings[setting] for setting, name in _SETTINGS.items() if settings[setting]}
    if role := given.get("assume_role"):
        escaped = role.replace("\\", "\\\\").replace(" ", "\\ ")
        given["options"] = f"{given.get('options', '')} -c role={escaped}"
    return f"postgresql://?{urlencode({k: v for k, v in given.items() if k not in _NOT_FOR_LIBPQ}, quote_via=quote)}"


def open_registry(alias: str, **options: Any) -> ScheduleRegistry:
    """It makes no tables: on SQLite, that would wait for the very transaction that is enqueuing."""
    try:
        return ScheduleRegistry(location(alias), create=False, min_interval=MIN_INTERVAL, **options)
    except InputError:
        raise
    except ScheduleError as error:
        error.add_note(
            'If the tables are missing, have "schedule_core.django" in INSTALLED_APPS, and run manage.py migrate'
        )
        raise


@contextmanager
def registry(alias: str) -> Iterator[ScheduleRegistry]:
    """One for the whole process. A test database is not kept open, or Django could not copy it or drop it."""
    if is_for_tests(alias):
        with open_registry(alias) as opened:
            yield opened
        return
    if (where := location(alias)) not in _registries:
        opened = open_registry(alias)
        if _registries.setdefault(where, opened) is not opened:  # another thread was quicker
            opened.dispose()
    yield _registries[where]


def prepare_for_tests(alias: str) -> None:
    """Django would test on SQLite in memory, where a store cannot be. Name a file, as it names others."""
    connection = connections[alias]
    settings = connection.settings_dict
    name = _real_names.setdefault(alias, str(settings["NAME"]))
    if connection.vendor == "sqlite" and not settings["TEST"]["NAME"]:
        path = Path(f"{alias}.sqlite3" if ":memory:" in name or "mode=memory" in name else name)
        settings["TEST"]["NAME"] = str(path.with_name(f"test_{path.name}"))
    if connection.vendor == "sqlite":
        connection_created.connect(_stay_on_disk)


def _stay_on_disk(connection: BaseDatabaseWrapper, **_: Any) -> None:
    """Unless it was forked, a process of a parallel test run loads its copy into memory. Send it back to the file."""
    settings = connection.settings_dict
    loaded = re.fullmatch(r"file:memorydb_.+_(\d+)\?mode=memory&cache=shared", str(settings["NAME"]))
    if loaded and connection.alias in _real_names:
        original = Path(settings["TEST"]["NAME"])
        if (copy := original.with_stem(f"{original.stem}_{loaded[1]}")).exists():
            settings["NAME"] = str(copy)
            connection.close()
            connection.introspection.table_names()  # Django read it read-only, which leaves its side files behind
            connection.close()


def is_for_tests(alias: str) -> bool:
    """The copies for parallel tests have a suffix after the test database's name."""
    settings = connections[alias].settings_dict
    name = str(settings["NAME"])
    real = _real_names.get(alias, name)
    stem = str(settings["TEST"]["NAME"] or f"test_{real}")
    return name != real and name.startswith(stem.removesuffix(Path(stem).suffix))


def after_migrate(alias: str, *, flushed: bool) -> None:
    """Make the tables, or bring them up to date. A flush between tests empties them; no other flush does."""
    with ScheduleRegistry(location(alias)) as opened:
        if not is_for_tests(alias):
            return
        if flushed:
            for record in opened.list():
                opened.delete(record.id)
            opened.prune(0)
        elif connections[alias].vendor == "sqlite":
            with connections[alias].cursor() as cursor:  # for parallel tests Django copies the file, but not its WAL
                cursor.execute("PRAGMA wal_autocheckpoint=1")
