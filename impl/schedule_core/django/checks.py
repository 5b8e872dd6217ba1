"""System checks. None of them opens the database."""

from collections.abc import Iterator, Mapping
from typing import Any

from django.apps import apps
from django.core.checks import Error
from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from . import database, recurring
from .options import Options


def problems(alias: str, given: Mapping[str, Any]) -> Iterator[Error]:
    if not apps.is_installed("schedule_core.django"):
        yield Error(
            "The task backend has no tables and no worker.",
            hint='Add "schedule_core.django" to INSTALLED_APPS.',
            id="schedule_core.E001",
        )
    try:
        options = Options.read(given)
        database.location(options.database)
        recurring.schedules(alias, options)
    except ImproperlyConfigured as error:
        yield Error(str(error), id="schedule_core.E002")
        return
    connection = connections[options.database]
    mode = connection.settings_dict["OPTIONS"].get("transaction_mode")
    if connection.vendor == "sqlite" and str(mode).upper() not in ("IMMEDIATE", "EXCLUSIVE"):
        yield Error(
            'Beside a worker, an atomic() block that reads and then writes would fail with "database is locked".',
            hint=f'Add "transaction_mode": "IMMEDIATE" to DATABASES["{options.database}"]["OPTIONS"].',
            id="schedule_core.E003",
        )
