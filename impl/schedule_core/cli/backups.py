"""The `backup` and `restore` commands. A backup is a SQLite store, whichever kind it was made from."""

import os
import shutil
from contextlib import suppress
from tempfile import TemporaryDirectory

import click

import schedule_core
from schedule_core import InputError, ScheduleError, ScheduleRegistry

from .. import _words as words
from .options import common, existing, is_url, location
from .output import progress, say, say_json


@click.command()
@click.argument("file", type=click.Path(dir_okay=False))
@click.option("--force", is_flag=True, help="Replace FILE, once the new backup is whole.")
@common
def backup(file: str, force: bool, as_json: bool) -> None:
    """Save the whole store to a file. Workers may go on."""
    path = _path(file)
    if not os.path.isdir(folder := os.path.dirname(path)):
        raise click.UsageError(f"there is no folder {folder}")
    with existing() as registry:
        if path in (registry.location + ending for ending in ("", "-wal", "-shm")):
            raise click.UsageError(f"{file} is the store itself: give another name")
    if os.path.exists(f"{path}-wal"):  # SQLite would apply it to the backup
        raise click.UsageError(f"{file}-wal exists, so a program has or had {file} open: give another name")
    if os.path.exists(path) and not (force and os.path.isfile(path)):
        raise click.UsageError(f"{file} exists: give another name, or use --force to replace it")
    with TemporaryDirectory(prefix=".backup-", dir=folder) as scratch, progress("Saving", "rows") as advance:
        saved = schedule_core.copy(location(), draft := os.path.join(scratch, "backup.db"), progress=advance)
        if os.path.exists(f"{draft}-wal"):  # closing could not move it all into the file
            raise click.ClickException(f"the backup could not be finished: is there room in {folder}?")
        os.replace(draft, path)
    _sync(folder)
    if as_json:
        say_json({"file": path, "saved": saved})
    else:
        say(f"Saved {words.count(saved, 'schedule')} to {path}")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False))
@common
def restore(file: str, as_json: bool) -> None:
    """Replace all that the store holds with a backup.

    It refuses while any worker is alive. It happens completely or not at all.
    """
    path, db = _path(file), location()
    with TemporaryDirectory() as scratch, progress("Restoring", "rows") as advance:
        # Opening a store may write to it. A backup must stay as it is, and may be in a read-only folder.
        shutil.copyfile(path, source := os.path.join(scratch, "backup.db"))
        with suppress(FileNotFoundError):
            shutil.copyfile(f"{path}-wal", f"{source}-wal")
        try:
            ScheduleRegistry(source, create=False).dispose()
        except ScheduleError as error:
            raise click.UsageError(f"{file} is not a usable backup: {error.message.replace(source, file)}") from None
        try:
            restored = schedule_core.copy(source, db, progress=advance, replace=True)
        except ScheduleError as error:
            if isinstance(error, InputError) or is_url(db) or error.code != "store_error":
                raise
            advice = "" if source in error.message else ". If it is damaged, move it away and restore again"
            raise click.ClickException(error.message.replace(source, file) + advice) from None
    if as_json:
        say_json({"restored": restored})
    else:
        say(f"Restored {words.count(restored, 'schedule')}. What is overdue runs once a worker starts.")


def _path(file: str) -> str:
    if is_url(file):
        raise click.UsageError("a backup is a file: for a URL, use 'schedule-core copy'")
    return os.path.realpath(os.path.expanduser(file))


def _sync(folder: str) -> None:
    """Or the new name might not survive a power cut."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
