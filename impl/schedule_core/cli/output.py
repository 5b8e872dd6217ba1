"""Writing to terminals and pipes. Users' text is shown as text, whatever it holds."""

import json
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields as dataclass_fields
from dataclasses import is_dataclass
from datetime import datetime, timedelta
from typing import Any

import click

from schedule_core import JobSpec, ScheduleRecord

from .._words import iso

# Control characters, and the invisible ones that break a line or reverse it.
_UNSAFE = re.compile("[\0-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
HIDDEN = "***"  # in place of the value of a job's variable
_COLOURS = {
    **dict.fromkeys(("running", "dispatch", "dispatched", "done"), "green"),
    **dict.fromkeys(("overdue", "retry", "paused", "stopped", "interrupted", "overlap"), "yellow"),
    **dict.fromkeys(("failed", "missed", "timeout", "lost"), "red"),
}


def safe(text: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def say(text: str) -> None:
    click.echo(safe(text))


def note(text: str) -> None:
    """An aside, which a pipe does not get."""
    click.echo(safe(text), err=True)


def _as_dict(value: Any) -> dict[str, object]:
    return {field.name: getattr(value, field.name) for field in dataclass_fields(value)}


def _plain(value: object) -> object:
    match value:
        case ScheduleRecord():
            return value.to_dict()
        case JobSpec():
            return _as_dict(value) | {"env": value.env and dict.fromkeys(value.env, HIDDEN)}
        case _ if is_dataclass(value):
            return _as_dict(value)
        case datetime():
            return iso(value)
        case timedelta():
            return value.total_seconds() if value.microseconds else value // timedelta(seconds=1)
    raise TypeError(f"{type(value).__name__} has no JSON form")


to_json = json.JSONEncoder(default=_plain).encode  # all ASCII, so no terminal can act on it


def say_json(value: object) -> None:
    click.echo(to_json(value))


def say_array(pages: Iterable[Sequence[object]]) -> None:
    """One JSON array, an item a line, without holding it all."""
    before = "["
    for page in pages:
        click.echo(before + ",\n ".join(map(to_json, page)), nl=False)
        before = ",\n "
    click.echo("[]" if before == "[" else "]")


def _width() -> int | None:
    """None for a pipe, which gets everything whole."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def _cells(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _fit(text: str, width: int) -> str:
    if (size := _cells(text)) <= width:
        return text + " " * (width - size)
    from rich.cells import set_cell_size

    return set_cell_size(text, width - 1) + "…"


class Table:
    """Prints a page of rows at a time. On a terminal, a row is cut to one line.

    `least` reserves a column's width for later pages. `most` bounds it where the terminal is short of room.
    """

    def __init__(self, *titles: str, least: Mapping[str, int] = {}, most: Mapping[str, int] = {}) -> None:
        self._titles, self._most, self._started = titles, most, False
        self._widths = [max(len(title), least.get(title, 0)) for title in titles]

    def print(self, page: Iterable[Sequence[str]]) -> None:
        rows = [[safe(cell) for cell in row] for row in page]
        columns = zip(self._widths, *rows, strict=True)
        self._widths = widths = [max(width, *map(_cells, cells)) for width, *cells in columns]
        if (room := _width()) is not None:
            widths, room = widths.copy(), room - 2 * (len(widths) - 1)
            for title, most in self._most.items():
                index = self._titles.index(title)
                widths[index] = max(min(widths[index], most), widths[index] - max(0, sum(widths) - room))
            widths[-1] = max(8, room - sum(widths[:-1]))

        def line(row: Sequence[str]) -> str:
            cells = [_fit(cell, width) for cell, width in zip(row[:-1], widths, strict=False)]
            if room is None:
                return "  ".join([*cells, row[-1]]).rstrip()
            cells = [click.style(cell, fg=_COLOURS.get(cell.rstrip(" !")), reset=True) for cell in cells]
            return "  ".join([*cells, _fit(row[-1], widths[-1]).rstrip()])

        if not self._started:
            self._started = True
            click.secho(click.unstyle(line(self._titles)), bold=True)
        click.echo("\n".join(map(line, rows)))


def fields(pairs: Mapping[str, object]) -> None:
    """Labels and their values, wrapped on a terminal. A list gives several lines; None gives none."""
    pairs = {label: value for label, value in pairs.items() if value is not None}
    indent, room = max(map(len, pairs)) + 2, _width()
    for label, value in pairs.items():
        for text in value if isinstance(value, list) else [value]:
            for line in _wrap(safe(str(text)), None if room is None else max(20, room - indent)):
                click.echo(click.style(label.ljust(indent), bold=True) + line)
                label = ""


def _wrap(text: str, width: int | None) -> list[str]:
    if width is None or _cells(text) <= width:
        return [text]
    from rich.console import Console
    from rich.text import Text

    return [line.plain.rstrip() for line in Text(text).wrap(Console(), width)]


@contextmanager
def progress(doing: str, unit: str) -> Iterator[Callable[[int], None] | None]:
    """A running count on a terminal's stderr, which is gone when the work is."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    columns = (SpinnerColumn(), f"{doing}: {{task.completed:,}} {unit}", TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as display:
        task = display.add_task(doing, total=None)
        yield lambda more: display.advance(task, more)
