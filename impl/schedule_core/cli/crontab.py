"""Reading a crontab as Debian's cron does, and saying what in it cannot carry over."""

import re
import shutil
from collections.abc import Iterator
from typing import NamedTuple

from schedule_core import InputError, find_zone, preview

from .files import refusal

_VARIABLE = re.compile(r"""(["']?)([^\s="']+)\1[ \t]*=[ \t]*(.*)""")
_JOB = re.compile(r"(@\S+|[\d*?]\S*(?:[ \t]+\S+){4})[ \t]+(.+)")
_USER = re.compile(r"([A-Za-z_][\w.@-]*\$?)[ \t]+(.+)")
_COMMAND = re.compile(r"((?:\\.?|[^\\%])*+)%?(.*)")
_SHELL_WORDS = "case cd command echo eval exec export for if set source test trap ulimit umask until while"
_NAMES = ("jan feb mar apr may jun jul aug sep oct nov dec", "sun mon tue wed thu fri sat")
_NUMBERS = {name: n for first, names in zip((1, 0), _NAMES, strict=True) for n, name in enumerate(names.split(), first)}
_NO_EFFECT = {
    "MAILTO": "no mail is sent. To hear of failures, use 'run --on-failure'",
    **dict.fromkeys(("MAILFROM", "CONTENT_TYPE", "CONTENT_TRANSFER_ENCODING"), "no mail is sent"),
    "RANDOM_DELAY": "for a delay, give a schedule a spread",
    "TZ": "as in cron, commands see it, but it moves no run. CRON_TZ and --tz do",
    "LOGNAME": "as in cron, it cannot be set",
}
_SPECIAL = ("SHELL", "HOME", "CRON_TZ", "MAILTO")


class Job(NamedTuple):
    cron: str
    command: str
    input: str | None
    variables: dict[str, str]  # those that are set above it


class Line(NamedTuple):
    """A comment has neither a job nor a note."""

    number: int
    text: str
    job: Job | None = None
    note: str | None = None
    left_out: bool = False


def read(file_name: str, text: str, user: str, system: bool | None) -> Iterator[Line]:
    """`system` says whether jobs have a user column. If it is None they should not, and signs of one are reported."""
    variables: dict[str, str] = {}
    for number, whole in enumerate(text.split("\n"), 1):
        line = whole.strip()
        try:
            if line.startswith("#"):
                yield Line(number, line)
            elif setting := _VARIABLE.fullmatch(line):
                name, value = setting[2], _value(setting[2], setting[3])
                if name != "LOGNAME":
                    variables = variables | {name: value}
                if note := _about_variable(name):
                    yield Line(number, line, note=note)
            elif line:
                yield _job(number, line, variables, user, system)
        except ValueError as error:
            raise refusal(file_name, number, str(error)) from None


def _value(name: str, text: str) -> str:
    if text.startswith(("'", '"')):
        if len(text) < 2 or text[-1] != text[0]:
            raise ValueError(f"the value of {name} must end with its closing quote, and no comment may follow it")
        text = text[1:-1]
    return find_zone(text).key if name == "CRON_TZ" and text else text


def _about_variable(name: str) -> str | None:
    if name in _NO_EFFECT:
        return f"{name} has no effect here: {_NO_EFFECT[name]}"
    if name not in _SPECIAL and name.upper() in _SPECIAL:
        return f"{name} is an ordinary variable, as in cron: did you mean {name.upper()}?"
    return None


def _job(number: int, line: str, variables: dict[str, str], user: str, system: bool | None) -> Line:
    if odd := re.search(r"[^\S \t]", "".join(re.split("[ \t]+", line)[: 1 if line.startswith("@") else 5])):
        raise ValueError(f"its time holds {odd[0]!a}: type its spaces again as plain ones")
    if (parts := _JOB.fullmatch(line)) is None:
        raise ValueError("this is neither NAME=value, nor five time fields and a command")
    cron, rest, owner, note = " ".join(parts[1].split()), parts[2], user, None
    column = _USER.fullmatch(rest)
    if system:
        if column is None:
            raise ValueError("a user and a command must follow the time. If this file names no users, drop --system")
        owner, rest = column.groups()
    elif system is None and column and not column[2].startswith("-") and not _is_program(column[1], variables):
        if _is_user(column[1]):
            raise ValueError(f"{column[1]!r} is a user: give --system, or --no-system if it is the command")
        note = f"{column[1]!r} is no program on this machine. If it is a user, import this file again with --system"
    obstacle = _obstacle(cron, rest)
    if obstacle is None and owner != user:
        obstacle = f"it is for the user {owner}, not {user}. Import it with --user {owner}, for a worker of that user"
    if obstacle is not None:
        return Line(number, line, note=f"left out: {obstacle}", left_out=True)
    return Line(number, line, Job(cron, *_split(rest), variables), note)


def _is_program(word: str, variables: dict[str, str]) -> bool:
    return word in _SHELL_WORDS.split() or any(shutil.which(word, path=path) for path in (None, variables.get("PATH")))


def _is_user(word: str) -> bool:
    import pwd

    try:
        return bool(pwd.getpwnam(word))
    except KeyError:
        return False


def _obstacle(cron: str, command: str) -> str | None:
    if cron.lower() == "@reboot":
        return "@reboot names no time. Start it from a systemd unit, or leave it in cron"
    if re.match(r"[*?][\d/]*\s|\d[\d,/-]*\s", command):
        return "it has more than five time fields. Seconds and years cannot be used"
    if command.startswith("%"):
        return "it has no command"
    try:
        preview(1, cron=cron, time_zone="UTC", min_interval=0)
    except InputError as error:
        return error.message.replace("use every=", "use every")
    for span in re.finditer(r"(\w+)-(\w+)", cron.lower()):
        first, last = (int(end) if end.isdecimal() else _NUMBERS.get(end[:3], 0) for end in span.groups())
        if first > last:
            return (
                f"the range {span[0]} runs backwards. Here it would wrap round, as in cron it does not: make it a list"
            )
    return None


def _split(text: str) -> tuple[str, str | None]:
    """The command, and its standard input. Cron takes a backslash off another only in the first."""
    parts = _COMMAND.fullmatch(text)
    assert parts is not None
    command = re.sub(r"\\([%\\])", r"\1", parts[1])
    given = re.sub(r"\\?%", lambda found: "\n" if found[0] == "%" else "%", parts[2])
    return command, (given.removesuffix("\n") + "\n" if given else None)
