"""A task's default name, which must be the same in every process."""

import inspect
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path
from typing import Any

from .. import InputError


def default_name(function: Callable[..., Any]) -> str:
    name = getattr(function, "__name__", "")
    if not name.isidentifier():
        raise InputError("invalid_rule", f"{function!r} has no name of its own: give the task a name=")
    return f"{_module(function)}.{name}"


def is_second_import(first: Callable[..., Any], second: Callable[..., Any]) -> bool:
    """A module that is run as a program, and then imported, defines each of its functions twice."""
    if not all(hasattr(function, "__qualname__") for function in (first, second)):
        return False
    alike = (_module(first), first.__qualname__) == (_module(second), second.__qualname__)
    return alike and first.__module__ != second.__module__


def _module(function: Callable[..., Any]) -> str:
    """The name under which its module would be imported, even if that is being run as a program."""
    if function.__module__ not in ("__main__", "__mp_main__"):
        return function.__module__
    names = getattr(inspect.unwrap(function), "__globals__", {})
    if (spec := names.get("__spec__")) is not None:
        return str(spec.name)
    file = Path(names.get("__file__", "__main__")).absolute()
    packages = takewhile(lambda folder: (folder / "__init__.py").exists(), file.parents)
    return ".".join([*reversed([folder.name for folder in packages]), file.stem])
