"""A backend for `django.tasks`, with a worker and recurrence. It is built on the registry's public calls.

A call is stored as a schedule: its job names the task, and its payload holds the arguments.
"""

try:
    import django.tasks as _tasks  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "this backend needs Python 3.12 and Django 6: pip install 'django>=6'", name=error.name
    ) from None

from .backend import Backend

__all__ = ["Backend"]
