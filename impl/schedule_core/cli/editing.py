"""The commands that change one schedule."""

import os
import re
import shlex
import shutil
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import click

from schedule_core import InputError, JobSpec, ScheduleRecord, ScheduleRegistry, Status

from .. import _words as words
from . import views
from .options import common, existing, find, is_url, location, rule_options, together
from .output import fields, say, say_json
from .parsing import ATTEMPTS, DURATION, JSON, UNLIMITED, settle_rule

_CLEARABLE = {
    "command": "job",
    "owner": "created_by",
    **{name.replace("_", "-"): name for name in ("start", "until", "timeout", "max_lateness", "key", "payload")},
}

_definition_options = together(
    rule_options,
    click.option("--shell", metavar="LINE", help="Run a line of sh, with its pipes and variables."),
    click.option("--pwsh", metavar="LINE", help="Run a line of PowerShell."),
    click.option("--timeout", type=DURATION, help="End a command that runs longer than this."),
    click.option(
        "--max-attempts",
        type=ATTEMPTS,
        help=f"A number, or '{UNLIMITED}'. Default: 1 for a command, {UNLIMITED} for a reminder.",
    ),
    click.option("--max-lateness", type=DURATION, help="Skip an occurrence that cannot start within this."),
    click.option("--key", help="A name to use in place of the id. Adding it again updates the schedule."),
    click.option("--queue", help="Only a worker for this queue runs it."),
    click.option("--owner", "created_by", help="Whose it is."),
    click.option("--payload", type=JSON, help="Data for whatever receives it."),
    common,
)


class _WithCommand(click.Command):
    """Only what follows `--` is a command, so the rest of an unquoted prompt is never taken for one."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.allow_extra_args = True
        if extra := super().parse_args(ctx, args[:cut]):
            ctx.fail(f"unexpected {shlex.join(extra)!r}: quote a value that has spaces, and put -- before a command")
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
    arguments, db = settle_rule(_arguments(options)), location()
    if "job" in arguments:
        arguments.setdefault("max_attempts", 1)

    def create(where: str) -> ScheduleRecord:
        with ScheduleRegistry(where, min_interval=min_interval) as registry:
            return registry.create(**arguments)

    if not is_url(db) and not os.path.exists(os.path.expanduser(db)):
        from tempfile import TemporaryDirectory

        with TemporaryDirectory() as scratch:  # so that bad input leaves no database behind
            create(os.path.join(scratch, "trial.db"))
    _report(create(db), "Added" if "key" not in arguments else "Declared", as_json)


@click.command(cls=_WithCommand)
@click.argument("id")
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
    changes = _arguments(options)
    for name in set(clear):
        if _CLEARABLE[name] in changes:
            raise click.UsageError(f"{name} is both given and cleared")
        changes[_CLEARABLE[name]] = None
    if not changes:
        raise click.UsageError("nothing to change: see 'schedule-core update --help'")
    with existing(min_interval=min_interval) as registry:
        old = _unfinished(registry, id)
        changes |= settle_rule({name: value for name, value in changes.items() if value is not None}, old.time_zone)
        if changes.get("job") and old.job:
            changes["job"] = replace(changes["job"], label=old.job.label)
        elif changes.get("job"):
            changes.setdefault("max_attempts", old.max_attempts or 1)
        _report(registry.update(old.id, **changes), "Updated", as_json)


@click.command()
@click.argument("id")
@common
def delete(id: str, as_json: bool) -> None:
    """Cancel a schedule."""
    with existing() as registry:
        record = _unfinished(registry, id)
        if not registry.delete(record.id):
            raise InputError("schedule_not_found", f"{record.id} has just finished")
    if as_json:
        say_json({"id": record.id, "deleted": True})
    else:
        say(f"Deleted {record.id}{'; the run that has begun goes on' if record.claimed_by else ''}")


def _control(name: str, call: Callable[[ScheduleRegistry, str], ScheduleRecord], done: str, text: str) -> click.Command:
    @click.command(name, help=text)
    @click.argument("id")
    @common
    def command(id: str, as_json: bool) -> None:
        with existing() as registry:
            _report(call(registry, _unfinished(registry, id).id), done, as_json)

    return command


pause = _control("pause", ScheduleRegistry.pause, "Paused", "Hold a schedule until it is resumed.")
resume = _control("resume", ScheduleRegistry.resume, "Resumed", "Let a paused schedule run again.")
run_now = _control("run-now", ScheduleRegistry.run_now, "Queued", "Make a schedule due now, for a worker to run.")


def _arguments(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were given, as the library's arguments."""
    given = {name: value for name, value in options.items() if value is not None}
    jobs = [(kind, given.pop(kind)) for kind in ("shell", "pwsh") if kind in given]
    if "argv" in given:
        jobs.append(("shell", _command_line(given.pop("argv"))))
    if len(jobs) > 1:
        raise click.UsageError("give only one of --shell, --pwsh and a command after --")
    if jobs:
        given["job"] = JobSpec(*jobs[0], cwd=os.getcwd())
    if given.get("max_attempts") == UNLIMITED:
        given["max_attempts"] = None
    return given


def _command_line(argv: list[str]) -> str:
    if not argv or not argv[0]:
        raise click.UsageError("a command must follow --")
    if re.search(r"[\s|&;<>$=]", argv[0]) and not (os.path.exists(argv[0]) or shutil.which(argv[0])):
        raise click.UsageError(f"there is no program named {argv[0]!r}: for a line of shell, use --shell LINE")
    return shlex.join(argv)


def _unfinished(registry: ScheduleRegistry, reference: str) -> ScheduleRecord:
    record = find(registry, reference)
    if record.status not in views.UNFINISHED:
        raise InputError("schedule_not_found", f"{record.id} has finished ({record.status}): add a new schedule")
    return record


def _report(record: ScheduleRecord, done: str, as_json: bool) -> None:
    if as_json:
        say_json(record.to_dict() | {"next": words.next_times(record, 3)})
        return
    say(f"{done} {record.id}")
    held = f"paused until 'schedule-core resume {record.id}'" if record.status is Status.PAUSED else None
    fields(views.summary(record) | {"Status": held})
