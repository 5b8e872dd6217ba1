"""The templates' filters: how values read."""

import json
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

from schedule_core import ScheduleRecord, Status, hide_passwords

from .. import _words as words


def text(value: object, longest: int = 20_000) -> str:
    """Users' text, without passwords. The templates escape it."""
    return hide_passwords(str(value), longest)


def is_finished(record: ScheduleRecord) -> bool:
    return record.status in (Status.DISPATCHED, Status.CANCELLED, Status.FAILED)


def took(length: timedelta) -> str:
    seconds = length.total_seconds()
    return words.span(length) if seconds < 1 else f"{seconds:.1f}s" if seconds < 10 else words.roughly(length)


FILTERS: dict[str, Callable[..., Any]] = {
    "text": text,
    "line": words.line,
    "label": words.label,
    "state": words.state,
    "is_finished": is_finished,
    "took": took,
    "json": partial(json.dumps, ensure_ascii=False),
    "number": "{:,}".format,
    "utc": lambda moment: moment.strftime("%Y-%m-%d %H:%M:%S UTC"),
    "counted": words.count,
    "relative": words.relative,
    "rule": words.rule_of,
    "span": words.span,
}
