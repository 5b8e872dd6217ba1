"""A function that can also be enqueued."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from functools import cache, update_wrapper
from inspect import isasyncgenfunction, iscoroutinefunction, isfunction, isgeneratorfunction
from typing import Any, Generic, ParamSpec, Protocol, Self, TypeVar, Unpack

from .. import AsyncScheduleRegistry, ErrorCode, InputError, JobSpec, ScheduleRecord, ScheduleRegistry
from .arguments import Arguments
from .naming import default_name
from .options import CallOptions, TaskOptions, check_names, check_values, for_calls, overlay, recurs, to_create

P = ParamSpec("P")
R = TypeVar("R", covariant=True)

KIND = "task"  # of the jobs that tasks store
MAX_ATTEMPTS = 20


class Home(Protocol):
    """What a task needs of its scheduler."""

    @property
    def registry(self) -> ScheduleRegistry: ...
    @property
    def async_registry(self) -> AsyncScheduleRegistry: ...
    @property
    def created_by(self) -> str: ...
    @property
    def tasks(self) -> Mapping[str, "Task[..., Any]"]: ...


class Task(Generic[P, R]):
    """Calling it runs the function here and now. `enqueue` stores the call for a worker."""

    def __init__(self, home: Home, function: Callable[P, R], options: TaskOptions) -> None:
        check_names(options, TaskOptions.__annotations__)
        if not callable(function) or isinstance(function, type):
            raise InputError("invalid_rule", f"a task must be a function, not {function!r}: give options by name")
        if isgeneratorfunction(function) or isasyncgenfunction(function):
            raise InputError("invalid_rule", f"{function!r} is a generator, whose body would never run: use return")
        if _is_method(function):
            raise InputError("invalid_rule", f"{function.__qualname__} is a method, whose self cannot be stored")
        update_wrapper(self, function, updated=())
        rest: dict[str, Any] = dict(options)
        name, aliases = rest.pop("name", None), rest.pop("aliases", ())
        self.function, self._home = function, home
        self.name = default_name(function) if name is None else _name(name, "name")
        several = isinstance(aliases, Iterable) and not isinstance(aliases, str)
        self.aliases = tuple(_name(alias, "an alias") for alias in (aliases if several else [aliases]))
        self.limit: int | None = rest.pop("limit", None)
        queue = rest.pop("queue", None)
        self.queue = self.name if queue is None else _name(queue, "queue")
        self.is_async = iscoroutinefunction(function) or iscoroutinefunction(type(function).__call__)
        self._options: dict[str, Any] = {"max_attempts": MAX_ATTEMPTS, "queue": self.queue} | rest
        check_values(self.name, self._options)
        # The key of its recurring schedule, if it declares one.
        self.key = _name(rest.get("key") or self.name, "key") if recurs(rest) else None
        self._defaults, self._chosen = for_calls(self._options), dict[str, Any]()
        # Not yet: a hint may name a class that is defined further down.
        self.arguments = cache(lambda: Arguments(self.name, function))

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def using(self, **options: Unpack[CallOptions]) -> Self:
        """The same task, with other options for the calls that are enqueued through it."""
        check_names(options, CallOptions.__annotations__)
        other = copy(self)
        other._chosen = overlay(self._chosen, options)
        return other

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> ScheduleRecord:
        """Store a call, for a worker to run. It is due now, unless `using` says when."""
        arguments = self._for_create(args, kwargs)
        try:
            return self._home.registry.create(**arguments)
        except InputError as error:
            return self._home.registry.create(**_at_once(arguments, error))

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> ScheduleRecord:
        """`enqueue`, without blocking the event loop."""
        arguments = self._for_create(args, kwargs)
        try:
            return await self._home.async_registry.create(**arguments)
        except InputError as error:
            return await self._home.async_registry.create(**_at_once(arguments, error))

    def declaration(self) -> dict[str, Any]:
        """The recurring schedule that it declares, as `create`'s arguments."""
        if required := self.arguments().required:
            raise InputError(
                "invalid_rule",
                f"{self.name} recurs, so nothing can give it {min(required)!r}: "
                "give that a default, or move the rule to using(...).enqueue(...)",
            )
        return self._options | self._content({}) | {"key": self.key}

    def _for_create(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        arguments = to_create(self._defaults, self._chosen)
        if isinstance(key := arguments.get("key"), str):
            for task in self._home.tasks.values():
                if task.key == key.strip():
                    raise InputError("invalid_rule", f"key {key!r} is the recurring task {task.name}'s: choose another")
        return {"queue": self.queue} | arguments | self._content(self.arguments().dump(args, kwargs))

    def _content(self, payload: dict[str, Any]) -> dict[str, Any]:
        job = JobSpec(KIND, self.name)
        return {"prompt": self.name, "job": job, "payload": payload, "created_by": self._home.created_by}

    def __repr__(self) -> str:
        return f"<Task {self.name}>"


def _is_method(function: Any) -> bool:
    """One that is not bound to its object."""
    in_class = isfunction(function) and function.__qualname__.rpartition(".")[0][-1:] not in ("", ">")
    return in_class and function.__code__.co_varnames[:1] == ("self",)


def _name(value: object, what: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError("invalid_rule", f"{what} must be text that is not blank, not {value!r}")
    return value.strip()


def _at_once(arguments: Mapping[str, Any], refusal: InputError) -> dict[str, Any]:
    """Only the store's clock can say that a time has passed. Such a call is due now; other refusals stand."""
    if refusal.code is not ErrorCode.NOT_FUTURE or recurs(arguments):
        raise refusal
    return {**arguments, "at": None, "after": 0}
