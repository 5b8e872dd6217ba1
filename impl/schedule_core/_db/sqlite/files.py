"""The database file, and the two that SQLite keeps beside it.

SQLite finds the side files by name, and then holds all three by descriptor. So it goes on committing to files that
have been deleted, and it applies an old WAL to a new file that has taken the name.
"""

import os
import re
import sys
import threading
from contextlib import suppress

from ..._model.errors import ScheduleError
from ..._runtime.forking import no_fork
from .errors import unusable

Identity = tuple[int, int]  # device and inode

_making = threading.Lock()


def identity(file: str | int) -> Identity | None:
    """Which file this name or descriptor stands for now, if any."""
    try:
        status = os.stat(file)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino


def side_files(path: str) -> tuple[str, str]:
    return f"{path}-wal", f"{path}-shm"


def uri(path: str) -> str:
    """The URI of an absolute path. Its authority is empty, so a UNC path keeps both of its leading slashes."""
    address = re.sub("[%?#]", lambda mark: f"%{ord(mark[0]):X}", path.replace(os.sep, "/"))
    # mode=rw: a file that has been removed is an error, not an invitation to make an empty one.
    return f"file://{'' if address.startswith('/') else '/'}{address}?mode=rw"


def require_file(path: str, *, create: bool) -> None:
    # Closing any descriptor of a file drops this process's SQLite locks on it. So only a file that did
    # not exist is opened here, and no other thread gets past this point before it is closed again.
    with no_fork, _making:
        if create and not os.path.exists(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    if not os.path.isfile(path):
        raise ScheduleError("store_error", f"there is no database file at {path}")
    if os.path.getsize(path) == 1:  # SQLite takes such a file for an empty one, and would overwrite it
        raise unusable(path, "file is not a database")
    if _mount_of(path) != _mount_of(os.path.dirname(path)):
        raise unusable(
            path, "the file is mounted by itself, so changes would be kept outside the mount: mount its folder instead"
        )


def _mount_of(path: str) -> list[str]:
    """The mount's id, where the system tells. The device would not do: a bind mount keeps it."""
    if sys.platform != "linux":
        return []
    descriptor = os.open(path, os.O_PATH)  # this kind does not open the file, so closing it drops no lock
    try:
        with open(f"/proc/self/fdinfo/{descriptor}") as facts:
            return [line for line in facts if line.startswith("mnt_id:")]
    except OSError:
        return []
    finally:
        os.close(descriptor)
