from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from django.apps import AppConfig
from django.core.exceptions import ImproperlyConfigured
from django.db.models.signals import post_migrate
from django.tasks import task_backends

from . import database
from .backend import Backend


class Config(AppConfig):
    name = "schedule_core.django"
    label = "schedule_core"

    def ready(self) -> None:
        for alias in set(_databases()):
            database.prepare_for_tests(alias)
        post_migrate.connect(_after_migrate, sender=self)


def _databases() -> Iterator[str]:
    for backend in task_backends.all():
        if isinstance(backend, Backend):
            with suppress(ImproperlyConfigured):  # the system check reports it
                yield backend.settings.database


def _after_migrate(using: str, **details: Any) -> None:
    if using in _databases():
        database.after_migrate(using, flushed="plan" not in details)
