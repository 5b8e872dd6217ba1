"""The command line: its commands, and the one place where an error becomes a line and an exit code."""

import io
import re
import sys

import click

from schedule_core import InputError, ScheduleError, hide_passwords

from . import agents, applying, backups, defining, editing, importing, queues, reading, upkeep, watching, web, worker
from .options import db_option
from .output import safe

_COMMANDS = (
    *(defining.add, reading.list_, reading.show, watching.runs, reading.log, defining.update, editing.delete),
    *(editing.pause, editing.resume, editing.run_now, editing.stop, editing.rerun, reading.next_),
    *(worker.run, agents.mcp, web.web),
    *(applying.apply, importing.import_crontab),
    *(watching.status, watching.health, watching.workers, queues.queue),
    *(backups.backup, backups.restore, upkeep.prune, upkeep.verify, upkeep.copy, upkeep.migrate),
)

# The library's messages name its arguments. What is in quotes is the user's own text, and stays.
_OPTIONS = {
    "after, at, every and cron": "--after, --at, --every and --cron",
    "start and until go with every or cron": "--start and --until go with --every or --cron",
    "a time_zone": "--tz",
    "the time_zone": "--tz",
    "every=": "--every",
    "min_interval": "--min-interval",
    "created_by": "--owner",
    "max_attempts": "--max-attempts",
    "catch_up": "--catch-up",
    "run_now": "run-now",
    "its runs()": "'schedule-core runs'",
    "datetime.timedelta(0)": "0",
}
_ARGUMENT = re.compile(rf"""(?<!\w)'[^']*'|"[^"]*"|\b(?:{"|".join(map(re.escape, _OPTIONS))})(?!\w)""")


class _InOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_InOrder, commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@db_option
@click.version_option(package_name="schedule-core", message="%(prog)s %(version)s")
def cli() -> None:
    """Reminders and commands that outlive restarts.

    \b
      schedule-core add "stand-up" --cron "0 9 * * MON-FRI" --tz Europe/Berlin
      schedule-core add "backup" --every 6h -- ./backup.sh --full
      schedule-core run
    """


def run() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return cli.main(sys.argv[1:] or ["--help"], "schedule-core", standalone_mode=False) or 0
    except click.Abort:
        return 130
    except click.ClickException as error:
        return _fail(error.format_message(), error.exit_code)
    except ScheduleError as error:
        message = _ARGUMENT.sub(lambda found: _OPTIONS.get(found[0], found[0]), error.message)
        return _fail(message, 2 if isinstance(error, InputError) else 1)
    except Exception as error:
        return _fail(f"{type(error).__name__}: {error}", 1)


def _fail(message: str, code: int) -> int:
    click.echo(f"error: {safe(hide_passwords(message))}", err=True)
    return code
