"""The `import-crontab` command: prints a crontab as a file for `apply`."""

import json
import os
import re
import shutil
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import click

from schedule_core import find_zone

from .. import _words as words
from . import crontab
from .files import read_text, refusal
from .options import zone_option
from .output import safe
from .times import machine_zone

_SHARED = ("time_zone", "shell", "cwd")
_PRELUDE = {".", "[", "[[", "cd", "command", "export", "if", "sleep", "source", "test"}
_WRAPPER = re.compile(
    r"(.*/)?(python[\d.]*|php|perl|ruby|node|(ba)?sh|env|nice|flock|timeout)|then|exec|[{(]|-.*|\d+|.*[./]lock\b.*"
)


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option(
    "--system/--no-system",
    default=None,
    help="Whether a user's name follows each time, as in /etc/crontab and /etc/cron.d.",
)
@click.option("--user", help="Whose jobs to import. Only that user's worker will run them. Default: you.")
@zone_option("For lines with no CRON_TZ above. Default: this machine's.")
@click.option("--name", help="The name of the set. Default: the file's and the user's.")
@click.pass_context
def import_crontab(
    ctx: click.Context, file: BinaryIO, system: bool | None, user: str | None, time_zone: str | None, name: str | None
) -> None:
    """Print a crontab as a file for 'apply'.

    It stores nothing. What cannot carry over is named on standard error, and it exits 1 if that includes a job.

    \b
      crontab -l | schedule-core import-crontab - > jobs.toml
    """
    path = Path(os.path.abspath(file.name))
    if system is None and (path.parent.name == "cron.d" or path.parts[-2:] == ("etc", "crontab")):
        system = True
    if path.match("spool/cron/*") or path.match("spool/cron/*/*"):  # there, each table is named for its user
        user = user or path.name
    is_assumed, user = not (user or system), user or _this_user()
    lines = list(crontab.read(file.name, read_text(file), user, system))
    jobs = {line.number: line.job for line in lines if line.job}
    if not jobs and not any(line.left_out for line in lines):  # applied, the result would empty its set
        raise refusal(file.name, None, "it holds no jobs")
    if time_zone is not None:
        time_zone = find_zone(time_zone).key
    elif not all(job.variables.get("CRON_TZ") for job in jobs.values()):
        time_zone = machine_zone()
    stem = _slug(name or (path.stem if path.is_file() else "")) or "crontab"
    tables = {number: _table(job, user, time_zone) for number, job in jobs.items()}
    document = _document(name or (stem if stem == user else f"{stem}-{user}"), stem, user, lines, tables)
    click.echo("\n".join(document).encode(errors="replace"))  # TOML is UTF-8 in any locale

    for line in lines:
        if line.note:
            _tell(f"line {line.number}: {line.note}")
    left_out = sum(line.left_out for line in lines)
    _tell(f"{words.count(len(jobs), 'job')} for a worker of the user {user}; {left_out:,} left out")
    if is_assumed:
        _tell(f"A crontab does not say whose it is. If this one is not {user}'s, import it again with --user")
    ctx.exit(1 if left_out else 0)


def _this_user() -> str:
    import pwd

    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        raise click.UsageError("your user has no name on this machine: give --user") from None


def _tell(text: str) -> None:
    width = shutil.get_terminal_size().columns if sys.stderr.isatty() else sys.maxsize
    click.echo(textwrap.fill(safe(text), width, subsequent_indent="  ", break_on_hyphens=False), err=True)


def _table(job: crontab.Job, user: str, time_zone: str | None) -> dict[str, Any]:
    variables, shell = job.variables, job.variables.get("SHELL")
    return {
        "cron": job.cron,
        "command": job.command,
        "input": job.input,
        "time_zone": variables.get("CRON_TZ") or time_zone,
        "shell": shell if shell and shell != "/bin/sh" else None,
        "cwd": variables.get("HOME") or f"~{user}",
        "env": {name: value for name, value in variables.items() if name != "CRON_TZ"},
    }


def _document(
    name: str, stem: str, user: str, lines: list[crontab.Line], tables: dict[int, dict[str, Any]]
) -> Iterator[str]:
    """What all jobs have in common becomes the defaults."""
    defaults = _common([{field: table[field] for field in _SHARED} for table in tables.values()])
    env = _common([table["env"] for table in tables.values()])
    yield from (f"name = {_string(name)}", "", "[defaults]", *_assignments({"user": user} | defaults))
    if env:
        yield from ("", "[defaults.env]", *_assignments(env))
    taken, after_comment = Counter[str](), False
    for line in lines:
        if not after_comment:
            yield ""
        after_comment = not (line.job or line.left_out)
        if line.note:
            yield from (
                f"# {part}"
                for part in textwrap.wrap(safe(f"Line {line.number}: {line.note}"), 78, break_on_hyphens=False)
            )
        if line.job is None:
            yield ("# " if line.note else "") + safe(line.text.expandtabs())
            continue
        taken[key := f"{stem}-{_program(line.job.command)}"] += 1
        own = {field: value for field, value in tables[line.number].items() if field not in defaults}
        own["env"] = {name: value for name, value in own["env"].items() if name not in env}
        yield f"[schedules.{_key(key if taken[key] == 1 else f'{key}_{taken[key]}')}]"
        yield from _assignments(own)


def _common(tables: list[dict[str, Any]]) -> dict[str, Any]:
    first = tables[0] if tables else {}
    return {name: value for name, value in first.items() if all(table.get(name) == value for table in tables)}


def _program(command: str) -> str:
    """A name for a job: that of the first script or program that does more than prepare for another, or start it."""
    for part in re.split(r"&&|\|\||[;|]", command):
        names = [word for word in part.split() if "=" not in word and not _WRAPPER.fullmatch(word)]
        if names and names[0] not in _PRELUDE:
            return _slug(Path(names[0]).stem) or "job"
    return "job"


def _slug(text: str) -> str:
    return "-".join(re.findall(r"[^\W_]+", text.lower()))[:40].strip("-")


def _assignments(table: dict[str, Any]) -> Iterator[str]:
    for name, value in table.items():
        if isinstance(value, str):
            yield f"{_key(name)} = {_string(value)}"
        elif value:
            yield f"{_key(name)} = {{ {', '.join(_assignments(value))} }}"


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _string(name)


def _string(text: str) -> str:
    if text.isprintable() and "'" not in text and re.search(r'["\\]', text):
        return f"'{text}'"
    # JSON's escapes are TOML's too, but for its pairs of surrogates.
    quoted = json.dumps(text, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08X}" for char in quoted)
