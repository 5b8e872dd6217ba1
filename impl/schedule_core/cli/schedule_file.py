"""The TOML file that `apply` reads, turned into the library's arguments."""

import os
import re
import shlex
import tomllib
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import date, time
from difflib import get_close_matches
from typing import Any, BinaryIO

import click

from schedule_core import Change, InputError, JobSpec, ScheduleRegistry, find_zone

from . import users
from .files import read_text, refusal

Place = tuple[str, ...]  # the names that lead to a value

_RULES = ("after", "at", "every", "cron")
_OF_COMMANDS = ("shell", "cwd", "env", "user")
_OF_RECURRING = ("catch_up", "spread")
_SHARED = (
    *_OF_COMMANDS,
    *_OF_RECURRING,
    "time_zone",
    "queue",
    "owner",
    "timeout",
    "max_attempts",
    "max_lateness",
    "backoff",
)
_FIELDS = (*_RULES, "start", "until", "prompt", "command", "input", "payload", *_SHARED)
# What other tools call them. These are only ever suggested.
_SYNONYMS = {
    **dict.fromkeys(("jobs", "tasks"), "schedules"),
    **dict.fromkeys(("tz", "zone"), "time_zone"),
    **dict.fromkeys(("cmd", "run", "exec", "script"), "command"),
    **dict.fromkeys(("dir", "directory", "folder", "workdir", "working_directory"), "cwd"),
    **dict.fromkeys(("name", "description"), "prompt"),
    "schedule": "cron",
    "interval": "every",
    "retries": "max_attempts",
    "environment": "env",
    "stdin": "input",
    "created_by": "owner",
    "end": "until",
}
_OFFSET = re.compile(r":\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)\s*$", re.IGNORECASE)
_NAME = r"""(?:[\w. \t-]|"(?:[^"\\]|\\.)*"|'[^']*')++"""
_STATEMENT = re.compile(rf"\s*+(?:\[+(?P<table>{_NAME})\]|(?P<field>{_NAME})=)")


class _Mistake(Exception):
    def __init__(self, place: Place, cause: str) -> None:
        self.place, self.cause = place, cause


class ScheduleFile:
    """Nothing in `name` and `schedules` depends on the folder or the zone in which the file is read."""

    def __init__(self, file: BinaryIO) -> None:
        self._file_name, self._text = file.name, read_text(file)
        # A pipe lies in no folder, and /dev/stdin only seems to.
        is_named = os.path.isfile(file.name) and not file.name.startswith("/dev/std")
        self._folder = os.path.realpath(os.path.dirname(file.name)) if is_named else None
        try:
            self.name, self.schedules = self._read(tomllib.loads(self._text))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise self._not_toml(error) from None
        except _Mistake as mistake:
            raise refusal(self._file_name, self._line(mistake.place), mistake.cause) from None

    def apply(self, registry: ScheduleRegistry, *, dry_run: bool) -> list[Change]:
        try:
            return registry.apply(self.name, self.schedules, dry_run=dry_run)
        except InputError as error:
            raise self._blame(error) from None

    def _blame(self, error: InputError) -> click.UsageError:
        """The library's refusal of these schedules, in the file's words and with its line."""
        for item in self.schedules:
            if (cause := error.message.removeprefix(f"key {item['key']!r}: ")) != error.message:
                for theirs, ours in (("job.", ""), ("created_by", "owner"), ("min_interval", "--min-interval")):
                    cause = re.sub(rf"""(?<![\w'"]){re.escape(theirs)}""", ours, cause)
                opening = cause.partition(" ")[0]
                about = {
                    "invalid_time_zone": ("time_zone", *_RULES),
                    "frequency_too_high": _RULES,
                    "not_future": _RULES,
                }
                fields = [opening] if opening in _FIELDS else about.get(error.code, ())
                table = ("schedules", item["key"])
                places = [(*within, field) for field in fields for within in (table, ("defaults",))]
                return refusal(self._file_name, self._line(*places, table), f"in {item['key']!r}: {cause}")
        return refusal(self._file_name, None, error.message)

    def _read(self, document: dict[str, Any]) -> tuple[str, list[dict[str, Any]]]:
        top = _fields(document, (), ("name", "defaults", "schedules"))
        if not isinstance(name := top.get("name"), str) or not name.strip():
            raise _Mistake(
                ("name",), 'it needs a line like name = "ops" at the top, which tells its schedules from others'
            )
        defaults = _fields(top.get("defaults", {}), ("defaults",), _SHARED)
        if not isinstance(tables := top.get("schedules", {}), dict):
            raise _Mistake(("schedules",), "give each schedule a table named for its key, like [schedules.backup]")
        return name.strip(), [self._schedule(key, table, defaults) for key, table in tables.items()]

    def _schedule(self, key: str, table: object, defaults: dict[str, Any]) -> dict[str, Any]:
        place = ("schedules", key)
        own = _fields(table, place, _FIELDS)
        given: dict[str, Any] = {"prompt": key} | _defaults_for(own, defaults) | own
        if "owner" in given:
            given["created_by"] = given.pop("owner")
        how = {name: given.pop(name) for name in ("command", "input", *_OF_COMMANDS) if name in given}
        if "command" in how:
            how["env"] = defaults.get("env", {}) | own.get("env", {})
            given = {"max_attempts": 1, "job": self._job(place, **how)} | given
        elif how:
            raise _Mistake((*place, field := next(iter(how))), f"{field} goes with a command, and {key!r} has none")
        if str(given.get("max_attempts")).strip().lower() == "unlimited":
            del given["max_attempts"]
        return given | {"key": key}

    def _job(
        self,
        place: Place,
        command: str,
        env: dict[str, str],
        shell: str = "/bin/sh",
        cwd: str = ".",
        input: str | None = None,
        user: str | None = None,
    ) -> JobSpec:
        if not os.path.isabs(cwd):
            if self._folder is None:
                raise _Mistake(place, "this file was piped in, so it has no folder: give cwd as a full path")
            cwd = os.path.normpath(os.path.join(self._folder, cwd))
        if shell == "pwsh":
            if input is not None or user is not None:
                raise _Mistake(place, "input and user need a POSIX shell, not pwsh")
            return JobSpec("pwsh", command, cwd=cwd, env=env or None)
        if shell != "/bin/sh" or input is not None:
            command = shlex.join([shell, "-c", command])
        if input is not None:
            command = f"printf %s {shlex.quote(input)} | {command}"
        if user is not None:
            command = users.only_for(user, command)
        return JobSpec("shell", command, cwd=cwd, env=env or None)

    def _not_toml(self, error: Exception) -> click.UsageError:
        parts = re.fullmatch(r"(.*) \(at (?:line (\d+), column \d+|end of document)\)", str(error))
        if parts is None:
            return refusal(self._file_name, None, "it is nested too deeply")
        lines = self._text.split("\n")
        number, cause = int(parts[2] or len(lines) - 1), parts[1][0].lower() + parts[1][1:]
        line = lines[number - 1]
        if odd := re.search("[\u2018\u2019\u201c\u201d\u00a0\u200b\u3000\ufeff]", line):
            cause += f"; the line holds {odd[0]!a}, so type its quotes and spaces again as plain ones"
        elif re.search(r'"[^"]*\\', line):
            cause += "; put text that has backslashes in 'single quotes'"
        elif re.match(r"""[^=]*=\s*[^\s"'\[{]""", line) and not cause.startswith("cannot"):
            cause += '; put text in quotes, like every = "10m"'
        return refusal(self._file_name, number, f"this is not TOML: {cause}")

    def _line(self, *places: Place) -> int | None:
        """Where the first of these is written that can be found, or else the table around the last one."""
        lines = dict(reversed(list(_places(self._text))))
        around = (places[-1][:length] for length in range(len(places[-1]), 0, -1))
        return next((lines[found] for place in (*places, *around) if (found := _plain(place)) in lines), None)


def _places(text: str) -> Iterator[tuple[Place, int]]:
    """Each table and field, with its line. tomllib keeps no positions, so it is given each name alone."""
    table: Place = ()
    for number, line in enumerate(text.split("\n"), 1):
        if found := _STATEMENT.match(line):
            with suppress(tomllib.TOMLDecodeError):
                names: Place = ()
                nested: object = tomllib.loads(f"{found['table'] or found['field']} = 0")
                while isinstance(nested, dict):
                    ((name, nested),) = nested.items()
                    names += (name,)
                table, place = (names, names) if found["table"] else (table, table + names)
                yield from ((_plain(place[:length]), number) for length in range(1, len(place) + 1))


def _plain(place: Place) -> Place:
    return tuple(name.lower().replace("-", "_") for name in place)


def _fields(table: object, place: Place, known: Collection[str]) -> dict[str, Any]:
    if not isinstance(table, dict):
        example = "[defaults]" if place == ("defaults",) else "[schedules.backup]"
        raise _Mistake(place, f"{place[-1]!r} must be a table, which begins with a line like {example}")
    fields = {}
    for typed, value in table.items():
        (name,), where = _plain((typed,)), (*place, typed)
        if name not in known:
            raise _Mistake(where, f"unknown field {typed[:80]!r}: {_advice(name, value, place, known)}")
        if name in fields:
            raise _Mistake(where, f"{name} is given twice")
        try:
            fields[name] = _value(name, value)
        except ValueError as error:
            raise _Mistake(where, str(error)) from None
    return fields


def _advice(name: str, value: object, place: Place, known: Collection[str]) -> str:
    if name in _FIELDS:
        return f"it belongs under {'[defaults] or ' * (name in _SHARED)}[schedules.KEY]"
    if name == "key":
        return "a schedule's key is the name of its table, as in [schedules.backup]"
    meant = [_SYNONYMS[name]] if _SYNONYMS.get(name) in known else get_close_matches(name[:80], known, n=1)
    if place and isinstance(value, dict) and meant not in (["env"], ["payload"]):
        return 'put a key that has dots in quotes, as in [schedules."example.com"]'
    return f"did you mean {meant[0]!r}?" if meant else f"use {', '.join(known)}"


def _value(name: str, value: Any) -> Any:
    """What is not checked here is left for the library."""
    if name == "env":
        if not isinstance(value, dict):
            raise ValueError('env must be a table, like { LANG = "C" }')
        for variable in value:
            if not isinstance(value[variable], str | int):  # 1.10 would lose its last digit
                raise ValueError(f"put the value of {variable!r} in quotes")
        return {variable: text if isinstance(text, str) else str(text).lower() for variable, text in value.items()}
    if name == "command" and isinstance(value, list):
        if not value or not all(isinstance(word, str) for word in value):
            raise ValueError('command must be a line, or a list of words in quotes, like ["backup", "--full"]')
        return shlex.join(value)
    if name in ("command", "input", "shell", "cwd", "user"):
        if not isinstance(value, str) or (name != "input" and not value.strip()):
            raise ValueError(f"{name} must be text in quotes, and not blank")
        if name == "cwd" and (value := os.path.expanduser(value)).startswith("~"):
            raise ValueError(f"this machine has no home folder {value.partition('/')[0]!r}: give cwd as a full path")
    if name == "max_attempts" and isinstance(value, str) and value.strip().isdecimal():
        return int(value)
    if name == "time_zone":
        return find_zone(value).key
    return value.isoformat() if isinstance(value, date | time) and name != "payload" else value


def _defaults_for(own: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Those that mean something for this schedule."""
    unused: list[str] = []
    if "command" not in own:
        unused += _OF_COMMANDS
    if not own.keys() & {"every", "cron"}:
        unused += _OF_RECURRING
    times = [str(own[name]) for name in ("at", "start", "until") if name in own]
    if "cron" not in own and all(map(_OFFSET.search, times)):
        unused.append("time_zone")
    return {name: value for name, value in defaults.items() if name not in unused}
