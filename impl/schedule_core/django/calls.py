"""A task's call as a schedule, and back."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from importlib import import_module
from inspect import signature
from typing import TYPE_CHECKING, Any

from django.apps import apps
from django.conf import settings
from django.tasks import Task
from django.tasks.exceptions import InvalidTask
from django.utils.json import normalize_json

from .. import JobSpec, ScheduleRecord

if TYPE_CHECKING:
    AnyTask = Task[..., Any]
else:
    AnyTask = Task

KIND = "django"  # of the jobs that this backend stores


def as_json(value: object) -> Any:
    """What it will be once it has been stored and read."""
    return json.loads(json.dumps(normalize_json(value)))


def misfit(task: AnyTask, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
    """Why the task cannot be called with these. A decorator may add arguments, so only the outermost one is asked."""
    try:
        signature(task.func, follow_wrapped=False).bind(*["context"] * task.takes_context, *args, **kwargs)
    except TypeError as error:
        return f"{task.module_path}: {error}"
    return None


class Calls:
    """Those of one backend."""

    def __init__(self, alias: str, packages: Iterable[str]) -> None:
        self._alias, self._packages = alias, packages
        self.owner = f"django:{alias}"

    def queue(self, name: str) -> str:
        """Apart from the queues of other backends, and of other programs that share the store."""
        return f"{self.owner}:{name}"

    def find(self, path: str) -> AnyTask:
        """A stored name imports nothing but the project's own code, and runs nothing but a task."""
        module, _, name = path.rpartition(".")
        own = [app.name for app in apps.get_app_configs()] + [(settings.SETTINGS_MODULE or "").rpartition(".")[0]]
        parts = module.split(".")
        if "__main__" in parts or not all(parts):
            raise InvalidTask(f"{path!r} is not in a module that a worker can import")
        if not any(f"{module}.".startswith(f"{package}.") for package in (*own, *self._packages)):
            raise InvalidTask(f'{path!r} is in no installed app: add {parts[0]!r} to the backend\'s option "packages"')
        try:
            found = vars(import_module(module)).get(name)
        except Exception as error:  # a module can raise anything
            raise InvalidTask(f"{path!r} cannot be imported: {error!r}") from error
        if not isinstance(found, Task):
            raise InvalidTask(f"{path!r} is not a task: a worker finds only functions that have @task above them")
        return found

    def content(
        self, task: AnyTask, args: Sequence[Any], kwargs: Mapping[str, Any], secret: str | None = None
    ) -> dict[str, Any]:
        """The arguments of `create` that say what to run. `secret` is part of the id of its result."""
        path = task.module_path
        if (found := self.find(path)).func is not task.func or found.takes_context != task.takes_context:
            raise InvalidTask(f"a worker would find another task under the name {path!r}")
        if fault := misfit(task, args, kwargs):
            raise TypeError(fault)
        run_after = task.run_after and task.run_after.isoformat()
        return {
            "prompt": path,
            "job": JobSpec(KIND, path),
            "payload": {"args": as_json(args), "kwargs": as_json(kwargs), "run_after": run_after, "secret": secret},
            "queue": self.queue(task.queue_name),
            "created_by": self.owner,
        }

    def task_of(self, record: ScheduleRecord) -> AnyTask:
        """As it was when it was enqueued."""
        if record.job is None or record.job.kind != KIND:
            raise InvalidTask(f"{record.id} was not made by a Django task")
        run_after = record.payload["run_after"]
        return replace(
            self.find(record.job.command),
            backend=self._alias,
            priority=0,
            queue_name=record.queue.removeprefix(self.queue("")),
            run_after=run_after and datetime.fromisoformat(run_after),
        )
