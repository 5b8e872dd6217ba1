"""Checks on plain values from callers: text, names, numbers and JSON data."""

import json
from collections.abc import Iterable, Mapping

from .errors import InputError, shown

MAX_BYTES = 1 << 20
MAX_NAME = 255
MAX_DEPTH = 64

compact = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False, separators=(",", ":")).encode


def check_names(given: object, known: Iterable[str]) -> None:
    if not isinstance(given, Mapping):
        raise InputError("invalid_rule", f"expected a dict of arguments, not {shown(given)}")
    for argument in given:
        if argument not in known:
            raise InputError("invalid_rule", f"unknown argument {shown(argument)}: use {', '.join(known)}")


def whole_number(value: object, what: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise InputError("invalid_rule", f"{what} must be a whole number, {least} or more, not {shown(value)}")
    return min(value, 2**62)  # beyond any real count, and within what databases take


def name(value: object, what: str) -> str:
    stripped = text(value, what).strip()
    if len(stripped) > MAX_NAME:
        raise InputError("too_large", f"{what} is over {MAX_NAME} characters")
    return stripped


def text(value: object, what: str, code: str = "invalid_rule") -> str:
    if not isinstance(value, str) or not value or value.isspace():
        raise InputError(code, f"{what} must be text that is not blank, not {shown(value)}")
    try:
        if len(value) > MAX_BYTES or (not value.isascii() and len(value.encode()) > MAX_BYTES):
            raise InputError("too_large", f"{what} is over 1 MiB")
    except UnicodeEncodeError:
        raise InputError(code, f"{what} holds a lone surrogate, which cannot be stored") from None
    if "\0" in value:
        raise InputError(code, f"{what} holds a NUL character, which cannot be stored")
    return value


def json_text(data: object, what: str) -> str:
    # Measure before encoding: a small structure that shares or contains its parts can be endless as text.
    level, depth, size = [data], 0, 0
    while level:
        depth += 1
        inner: list[object] = []
        for value in level:
            if isinstance(value, str):
                size += len(value)
            elif isinstance(value, dict | list | tuple):
                size += len(value)
                if size > MAX_BYTES:
                    break
                if depth > MAX_DEPTH:
                    raise InputError("too_large", f"{what} is nested over {MAX_DEPTH} deep")
                if isinstance(value, dict):
                    for key in value:
                        if not isinstance(key, str):  # json would turn it into text without a word
                            raise InputError("invalid_rule", f"{what} keys must be text, not {shown(key)}")
                        size += len(key)
                inner += value.values() if isinstance(value, dict) else value
        if size > MAX_BYTES:
            raise InputError("too_large", f"{what} is over 1 MiB")
        level = inner
    try:
        return text(compact(data), what)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError("invalid_rule", f"{what} must be JSON data: {error}") from None


def several(value: object, what: str) -> Iterable[object]:
    if not isinstance(value, Iterable):
        raise InputError("invalid_rule", f"{what} must be a name or a list of names, not {shown(value)}")
    return [value] if isinstance(value, str) else value


def either(value: object, what: str, first: str, second: str) -> str:
    """One of two words, in any letter case."""
    word = value.strip().lower() if isinstance(value, str) else ""
    if word not in (first, second):
        raise InputError("invalid_rule", f"{what} must be {first!r} or {second!r}, not {shown(value)}")
    return word


def flag(value: object, what: str) -> int:
    if not isinstance(value, bool):
        raise InputError("invalid_rule", f"{what} must be True or False, not {shown(value)}")
    return int(value)
