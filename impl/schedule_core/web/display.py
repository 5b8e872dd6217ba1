"""The templates' filters: how values read."""

import json
import re
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from schedule_core import Run, ScheduleRecord, Status

from .. import _words as words

_LONGEST = 20_000
_MARGIN = 500  # so that a cut does not take away what shows a password to be one
_SECRETS = (
    re.compile(r"(://[^\s:/@[]{0,200}:)(?:[^\s/]{1,200}(?=@)|[^\s/@'\"]*[a-z][^\s/@'\"]*(?=['\"]:))", re.I),
    re.compile(r"""((?:password|passwd|secret|token|api_?key)["']:\s*["'])(?:\\.|[^\\\n])*?(?=["'][,}\s]|$)""", re.I),
)


def text(value: object, longest: int = _LONGEST) -> str:
    """Users' text, without passwords. The templates escape it."""
    whole = str(value)
    shown = whole[: longest + _MARGIN]
    for pattern in _SECRETS:
        shown = pattern.sub(r"\1***", shown)
    shown = words.hide_passwords(shown)
    return shown[:longest] + "…" * (len(shown) > longest or len(whole) > longest + _MARGIN)


def problem(message: str) -> str:
    """The library cuts the middle out of a long error. The words at the cut may be what is left of a password."""
    return text(re.sub(r"\S*\s?\.\.\.\s?\S*(?:(?<=:)\s\S+)?", "…", message))


def line(value: object, longest: int = 120) -> str:
    return text(str(value).strip().partition("\n")[0], longest)


def label(named: ScheduleRecord | Run) -> str:
    return line(named.key or named.prompt)


def is_finished(record: ScheduleRecord) -> bool:
    return record.status in (Status.DISPATCHED, Status.CANCELLED, Status.FAILED)


def took(length: timedelta) -> str:
    seconds = length.total_seconds()
    return words.span(length) if seconds < 1 else f"{seconds:.1f}s" if seconds < 10 else words.roughly(length)


FILTERS: dict[str, Callable[..., Any]] = {
    "text": text,
    "problem": problem,
    "line": line,
    "label": label,
    "state": words.state,
    "is_finished": is_finished,
    "took": took,
    "pretty": lambda value: text(json.dumps(value, indent=2, ensure_ascii=False)),
    "number": "{:,}".format,
    "utc": lambda moment: moment.strftime("%Y-%m-%d %H:%M:%S UTC"),
    "counted": words.count,
    "relative": words.relative,
    "rule": words.rule_of,
    "span": words.span,
}
