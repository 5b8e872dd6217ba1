"""The one exception that the library raises, and its stable codes."""

import reprlib
from enum import StrEnum

from .passwords import hide_passwords


class ErrorCode(StrEnum):
    INVALID_PROMPT = "invalid_prompt"
    INVALID_SELECTOR = "invalid_selector"
    INVALID_RULE = "invalid_rule"
    INVALID_TIME_ZONE = "invalid_time_zone"
    NOT_FUTURE = "not_future"
    TIME_OUT_OF_RANGE = "time_out_of_range"
    FREQUENCY_TOO_HIGH = "frequency_too_high"
    TOO_LARGE = "too_large"
    SCHEDULE_NOT_FOUND = "schedule_not_found"
    STORE_BUSY = "store_busy"
    STORE_ERROR = "store_error"


class ScheduleError(Exception):
    """Branch on `code`, which is stable. The message is for people, and says what to change."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = ErrorCode(code)
        self.message = message

    def __str__(self) -> str:
        return self.message


class InputError(ScheduleError, ValueError):
    """The caller's input was refused, and nothing was changed."""


class _Brief(reprlib.Repr):
    def repr_str(self, text: str, level: int) -> str:
        return super().repr_str(hide_passwords(text), level)

    def repr_instance(self, value: object, level: int) -> str:
        try:
            return hide_passwords(repr(value), self.maxstring)
        except Exception:
            return f"<{type(value).__name__}>"


_brief = _Brief()
_brief.maxstring = 120


def shown(value: object) -> str:
    """Quote a user's value for a message: short, on one line, with no password and no control character."""
    if isinstance(value, int) and value.bit_length() > 128:  # repr refuses very long integers
        return "a huge number"
    text = _brief.repr(value)
    return text if isinstance(value, str) else hide_passwords(text)  # in a dict, the key shows a password to be one
