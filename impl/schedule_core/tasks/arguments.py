"""A call's arguments as JSON data, and back again, by the function's type hints."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timezone
from inspect import BoundArguments, Parameter
from types import GenericAlias, SimpleNamespace
from typing import Any, get_type_hints

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_json

from .. import InputError
from .options import CallOptions

_CONFIG = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class ArgumentsDoNotFit(Exception):
    """Stored arguments do not fit this version of the task. Another version may take them."""


class Arguments:
    """Arguments are stored by name, and defaults are not stored, so a later version may add or reorder parameters."""

    def __init__(self, task: str, function: Callable[..., Any]) -> None:
        self._task, self._function = task, function
        try:
            self._signature = inspect.signature(function)
        except NameError as error:
            raise InputError("invalid_rule", f"{task}: a type hint cannot be read when it runs: {error}") from None
        parameters = self._signature.parameters.values()
        self._hints = {parameter.name: self._hint(parameter) for parameter in parameters}
        self._adapters = {name: self._adapter(name) for name in self._hints}
        self._loaders: dict[tuple[str, ...], Callable[[bytes], tuple[Any, ...]]] = {}  # by the names that a call has
        self.required = {p.name for p in parameters if p.default is Parameter.empty and p.kind not in _VARIADIC}
        self._all_by_name = all(p.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY) for p in parameters)

    def dump(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        try:
            given = self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            options = sorted(kwargs.keys() & CallOptions.__annotations__.keys() - self._hints.keys())
            advice = f": give that option as using({options[0]}=...).enqueue(...)" if options else ""
            raise InputError("invalid_rule", f"{self._task}: {error}{advice}") from None
        return {name: self._dump(name, value) for name, value in given.items()}

    def call(self, stored: object) -> Any:
        values = self._load(stored)
        if self._all_by_name:
            return self._function(**values)
        bound = BoundArguments(self._signature, values)
        bound.apply_defaults()
        return self._function(*bound.args, **bound.kwargs)

    def _dump(self, name: str, value: object) -> Any:
        adapter = self._adapters[name]
        try:
            checked = adapter.validate_python((value,))
        except ValidationError as error:
            raise InputError("invalid_rule", f"{self._task}: {_explain([name], error)}") from None
        try:
            data = adapter.dump_python(checked, mode="json", by_alias=True, round_trip=True)
            rebuilt = adapter.validate_json(to_json(data))
            if _comparable(adapter.dump_python(rebuilt)) == _comparable(adapter.dump_python(checked)):
                return data[0]
        except ValueError:  # which pydantic's errors are
            pass
        raise InputError(
            "invalid_rule",
            f"{self._task}: argument {name!r} (a {type(value).__name__}) would not come back the same from JSON: "
            "give it an exact type hint, or pass plain data such as an id",
        )

    def _load(self, stored: Any) -> dict[str, Any]:
        if not isinstance(stored, dict):
            raise ArgumentsDoNotFit(f"{self._task}: the stored payload is not a dict of arguments")
        names = tuple(stored)
        load = self._loaders.get(names) or self._loader(names)
        try:
            return dict(zip(names, load(to_json(tuple(stored.values()))), strict=False))
        except ValidationError as error:
            raise ArgumentsDoNotFit(f"{self._task}: {_explain(names, error)}") from None

    def _loader(self, names: tuple[str, ...]) -> Callable[[bytes], tuple[Any, ...]]:
        faults = [f"argument {name!r} is missing" for name in sorted(self.required.difference(names))]
        faults += [f"it has no argument {name!r}" for name in names if name not in self._hints]
        if faults:
            raise ArgumentsDoNotFit(f"{self._task}: {'; '.join(faults)}")
        self._loaders[names] = _tuple_of(*(self._hints[name] for name in names)).validator.validate_json
        return self._loaders[names]

    def _hint(self, parameter: Parameter) -> Any:
        written = Any if parameter.annotation is Parameter.empty else parameter.annotation
        names = getattr(inspect.unwrap(self._function), "__globals__", {})
        try:
            hint = get_type_hints(SimpleNamespace(__annotations__={"it": written}), names, include_extras=True)["it"]
        except NameError as error:
            why = f"cannot be read when it runs ({error}): define or import that at the top of the module"
            raise self._bad_hint(parameter.name, why) from None
        if parameter.kind is Parameter.VAR_POSITIONAL:
            return GenericAlias(tuple, (hint, ...))
        return GenericAlias(dict, (str, hint)) if parameter.kind is Parameter.VAR_KEYWORD else hint

    def _adapter(self, name: str) -> TypeAdapter[tuple[Any, ...]]:
        try:
            return _tuple_of(self._hints[name])
        except PydanticUserError:
            why = f"is {self._hints[name]!r}, which cannot be stored as JSON: pass plain data such as an id"
            raise self._bad_hint(name, why) from None

    def _bad_hint(self, name: str, why: str) -> InputError:
        return InputError("invalid_rule", f"{self._task}: the type hint of {name!r} {why}")


def _tuple_of(*hints: Any) -> TypeAdapter[tuple[Any, ...]]:
    """Even one value goes in a tuple, since a model by itself takes no config."""
    together: Any = GenericAlias(tuple, hints)
    return TypeAdapter(together, config=_CONFIG)


def _explain(names: Sequence[str], error: ValidationError) -> str:
    """It quotes no value, since that may be a secret."""
    faults = []
    for fault in error.errors()[:3]:
        index, *inside = fault["loc"]
        faults.append(f"argument {'.'.join([names[int(index)], *map(str, inside)])!r}: {fault['msg']}")
    return "; ".join(faults)


def _comparable(value: Any) -> Any:
    """A `Sequence` may come back as a list. And in a repeated hour, times in different zones never compare equal."""
    if isinstance(value, dict):
        return {key: _comparable(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_comparable(each) for each in value]
    if isinstance(value, datetime) and (offset := value.utcoffset()) is not None:
        return value.replace(tzinfo=timezone(offset))
    return value
