"""The commands that say what a schedule is: `add` and `update`."""

import os
import re
import shlex
import shutil
from dataclasses import replace
from typing import Any

import click

from schedule_core import JobSpec, ScheduleRecord, ScheduleRegistry

from . import completion, views
from .editing import report, unfinished, worker_note
from .options import common, existing, is_new, is_url, location, rule_options, together, trial
from .parsing import COUNT, DURATION, DURATIONS, JSON, UNLIMITED, VARIABLE
from .times import settle_rule

_PLAIN = ("start", "until", "timeout", "max_lateness", "backoff", "spread", "key", "payload", "env")
_CLEARABLE = {"command": "job", "owner": "created_by", **{name.replace("_", "-"): name for name in _PLAIN}}

_definition_options = together(
    rule_options,
    click.option("--spread", type=DURATION, help="Run later than the rule says, by a fixed part of this."),
    click.option(
        "--catch-up",
        type=click.Choice(["latest", "all"], case_sensitive=False),
        help="Which missed occurrences run after downtime. Default: latest.",
    ),
    click.option("--shell", metavar="LINE", help="Run a line of sh, with its pipes and variables."),
    click.option("--pwsh", metavar="LINE", help="Run a line of PowerShell."),
    click.option("--cwd", type=click.Path(file_okay=False), help="Where the command runs. Default: here."),
    click.option(
        "--env", type=VARIABLE, multiple=True, help="A variable for the command. NAME alone takes its value from here."
    ),
    click.option("--timeout", type=DURATION, help="End a command that runs longer than this."),
    click.option(
        "--max-attempts",
        type=COUNT,
        help=f"A number, or '{UNLIMITED}'. Default: 1 for a command, {UNLIMITED} for a reminder.",
    ),
    click.option("--backoff", type=DURATIONS, help="The waits after failed attempts, like 1m,10m,1h."),
    click.option("--max-lateness", type=DURATION, help="Skip an occurrence that cannot start within this."),
    click.option("--key", help="A name to use in place of the id. Adding it again updates the schedule."),
    click.option("--queue", shell_complete=completion.queues, help="Only a worker for this queue runs it."),
    click.option("--owner", "created_by", help="Whose it is."),
    click.option("--payload", type=JSON, help="Data for whatever receives it."),
    common,
)


class _WithCommand(click.Command):
    """Only what follows `--` is a command, so the rest of an unquoted prompt is never taken for one."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.allow_extra_args = True
        if (extra := super().parse_args(ctx, args[:cut])) and not ctx.resilient_parsing:
            # A stray word may be a secret that was meant for --env.
            what = "words" if ctx.params["env"] else repr(shlex.join(extra))
            ctx.fail(f"unexpected {what}: quote a value that has spaces, and put -- before a command")
        ctx.params["argv"] = args[cut + 1 :] if cut < len(args) else None
        return []

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND [ARGUMENT]...]"]


@click.command(cls=_WithCommand)
@click.argument("prompt")
@_definition_options
def add(as_json: bool, min_interval: Any, **options: Any) -> None:
    """Add a reminder, or a command to run.

    Give one of --after, --at, --every and --cron. A command runs in this folder, with its arguments exactly
    as given.
    """
    arguments = settle_rule(_with_job(_given(options), None))
    if is_new():
        with trial(min_interval=min_interval) as registry:
            registry.create(**arguments)
    with ScheduleRegistry(location(), min_interval=min_interval) as registry:
        old = registry.get(arguments["key"]) if arguments.get("key", "").strip() else None
        new = registry.create(**arguments)
        changes = views.changes(old, new) if old and old.id == new.id else None
        change = "created" if changes is None else "updated" if changes else "unchanged"
        reminder = "It is a reminder, so no command will run. To run one, put it after --, or use --shell LINE."
        report(
            registry,
            new,
            "Added" if changes is None else change.title(),
            as_json,
            changes=changes,
            facts={"change": change, "changed": list(changes or ())},
            notes=[None if new.job or as_json else reminder, _backoff_note(new), worker_note(registry, new)],
        )


@click.command(cls=_WithCommand)
@click.argument("id", shell_complete=completion.keys)
@click.option("--prompt", help="Its new text.")
@click.option(
    "--clear",
    multiple=True,
    type=click.Choice(list(_CLEARABLE)),
    metavar="NAME",
    help=(f"Remove one of: {', '.join(_CLEARABLE)}."),
)
@_definition_options
def update(id: str, clear: tuple[str, ...], as_json: bool, min_interval: Any, **options: Any) -> None:
    """Change a schedule. A new rule counts from now."""
    given = _given(options)
    if not given and not clear:
        raise click.UsageError("nothing to change: see 'schedule-core update --help'")
    with existing(min_interval=min_interval) as registry:
        old = unfinished(registry, id)
        job = replace(old.job, env=None) if old.job and "env" in clear else old.job
        changes = settle_rule(_with_job(given, job, old.max_attempts), old.time_zone)
        if job != old.job and "command" not in clear:
            changes.setdefault("job", job)
        for name in set(clear) - {"env"}:
            if _CLEARABLE[name] in changes:
                raise click.UsageError(f"{name} is both given and cleared")
            changes[_CLEARABLE[name]] = None
        new = registry.update(old.id, **changes)
        notes = [_backoff_note(new), worker_note(registry, new) if new.queue != old.queue else None]
        report(registry, new, "Updated", as_json, changes=views.changes(old, new), notes=notes)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None and value != ()}


def _with_job(given: dict[str, Any], old: JobSpec | None, attempts: int | None = None) -> dict[str, Any]:
    """The options as the library's arguments. What they do not say of the command stays as in `old`."""
    lines = [(kind, given.pop(kind)) for kind in ("shell", "pwsh") if kind in given]
    if "argv" in given:
        lines.append(("shell", _command_line(given.pop("argv"))))
    if len(lines) > 1:
        raise click.UsageError("give only one of --shell, --pwsh and a command after --")
    job = old
    for kind, line in lines:
        job = replace(old or JobSpec(kind, line), kind=kind, command=line, cwd=os.getcwd())
    if "cwd" in given or "env" in given:
        if job is None:
            raise click.UsageError("--cwd and --env need a command: put one after --, or use --shell LINE")
        cwd = _folder(given.pop("cwd")) if "cwd" in given else job.cwd
        given["job"] = job = replace(job, cwd=cwd, env={**(job.env or {}), **dict(given.pop("env", ()))} or None)
    if lines:
        given["job"] = job
        if old is None:
            given.setdefault("max_attempts", attempts or 1)
    if given.get("max_attempts") == UNLIMITED:
        given["max_attempts"] = None
    return given


def _folder(text: str) -> str:
    folder = os.path.abspath(os.path.expanduser(text))
    if not (os.path.isdir(folder) or is_url(location())):  # with a server, the worker may be on another machine
        raise click.UsageError(f"--cwd: there is no folder {folder}")
    return folder


def _command_line(argv: list[str]) -> str:
    if not argv or not argv[0]:
        raise click.UsageError("a command must follow --")
    if re.search(r"[\s|&;<>$=]", argv[0]) and not (os.path.exists(argv[0]) or shutil.which(argv[0])):
        raise click.UsageError(f"there is no program named {argv[0]!r}: for a line of shell, use --shell LINE")
    return shlex.join(argv)


def _backoff_note(record: ScheduleRecord) -> str | None:
    idle = record.backoff and record.max_attempts == 1
    return "It has one attempt, so --backoff does nothing. Give it --max-attempts too." if idle else None
