"""An application's tasks, and what a worker serves and declares for them."""

from collections.abc import Iterable
from typing import Any

from .. import InputError
from .naming import is_second_import
from .task import Task


class Catalog:
    def __init__(self) -> None:
        self.tasks: dict[str, Task[..., Any]] = {}
        self.by_any_name: dict[str, Task[..., Any]] = {}

    def has(self, task: Task[..., Any]) -> bool:
        return task.name in self.tasks and is_second_import(self.tasks[task.name].function, task.function)

    def add(self, task: Task[..., Any]) -> None:
        for name in self.by_any_name.keys() & _names(task):
            raise InputError("invalid_rule", f"two tasks are called {name!r}: give one of them another name=")
        for other in self.tasks.values():
            if other.queue == task.queue and len({other.limit, task.limit} - {None}) > 1:
                raise InputError(
                    "invalid_rule", f"{other.name} and {task.name} give the queue {task.queue!r} different limits"
                )
        self.tasks[task.name] = task
        self.by_any_name |= dict.fromkeys(_names(task), task)

    def queues(self, chosen: Iterable[str] | None) -> set[str]:
        """A task's stored work may also wait in the queues that it had under earlier names, or before it shared one."""
        if chosen is None:
            chosen = [task.queue for task in self.tasks.values()]
        served = {chosen} if isinstance(chosen, str) else set(chosen)
        return served.union(*(_names(task) for task in self.tasks.values() if task.queue in served))

    def declaration(self, served: set[str]) -> dict[str, Any]:
        """The arguments of the registry's `declare`. It reads every task's hints, so that a bad one stops the start."""
        tasks = self.tasks.values()
        for task in tasks:
            task.arguments()
        # A queue that is named after a task holds only that task, unless another has joined it.
        shared = (served - self.by_any_name.keys()) | {task.queue for task in tasks if task.queue != task.name}
        return {
            "schedules": [task.declaration() for task in tasks if task.key is not None],
            "aliases": {task.key: _names(task) for task in tasks if task.key is not None},
            "limits": {q: task.limit for task in tasks if task.limit is not None for q in (task.queue, *_names(task))},
            "prompts": {queue: list(self.by_any_name) for queue in shared},
        }


def _names(task: Task[..., Any]) -> list[str]:
    return [task.name, *task.aliases]
