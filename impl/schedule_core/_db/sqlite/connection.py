"""One connection of the library's own, which knows the files that it has open."""

import os
import sqlite3
from contextlib import suppress

from ..._runtime.clock import monotonic, sleep
from . import locks
from .errors import is_busy, unusable
from .files import Identity, identity, side_files, uri

OPENING_WAIT = 2.0  # seconds for another process to finish opening, or for a worker to notice that its files are gone


class Connection(sqlite3.Connection):
    durable: bool | None = None
    configured = overwritten = False
    _locks: locks.Locks | None = None
    _open = False

    def __init__(self, path: str, file: Identity | None) -> None:
        _require_own_side_files(path)
        super().__init__(
            uri(path), timeout=0, isolation_level=None, cached_statements=256, check_same_thread=False, uri=True
        )
        self.text_factory = lambda data: data.decode(errors="replace")  # one damaged row must not hide the rest
        self._path, self._files, self._open = path, {path: file}, True

    @property
    def uses_wal(self) -> bool:
        return self._locks is not None

    def attempt(self, sql: str) -> bool:
        """Run a statement. False if the lock that it needs is taken."""
        try:
            self.execute(sql).fetchall()
        except sqlite3.OperationalError as error:
            if not is_busy(error):
                raise
            return False
        return True

    def attach_to_wal(self) -> bool:
        """Note and lock the side files, if the file is in WAL mode. False if it is busy."""
        if not self.attempt("PRAGMA schema_version"):  # a read opens them
            return False
        if self.execute("PRAGMA journal_mode").fetchall() == [("wal",)]:
            self._files |= {name: identity(name) for name in side_files(self._path)}
            self._locks = locks.Locks(self._path)
        return True

    def begin_writing(self) -> bool:
        """False if another writer has the lock. Otherwise `end` must follow."""
        if self._locks is None:
            return self.attempt("BEGIN IMMEDIATE")
        index = self._locks.index()
        if not self.attempt("BEGIN IMMEDIATE"):
            return False
        if self._locks.hold_writer(index):
            self.look_for_overwriting(index)
            return True
        # Nothing is written. A rollback would take the other writer's commit for our own, and keep stale pages cached.
        self.commit()
        self.end()
        return False

    def look_for_overwriting(self, index: bytes | None = None) -> None:
        """Sets `overwritten` if the file's contents are no longer those that the side files belong to."""
        if self._locks and self._locks.was_overwritten(index or self._locks.index()) and not self.displaced_file():
            self._files[self._path], self.overwritten = None, True
            for name in side_files(self._path):  # they describe the old contents, and hold nothing new
                os.unlink(name)

    def end(self) -> None:
        """Undo what has not been committed, and let other writers in."""
        try:
            self.rollback()
        finally:
            if self._locks is not None:
                self._locks.release_writer()

    def displaced_file(self) -> str | None:
        """The name of a file that this connection has open, and that others would no longer find by that name."""
        for name, file in self._files.items():
            if file is None or identity(name) != file:
                return name
        return None

    def close(self) -> None:
        # The last connection to close moves the WAL into the file, and deletes whatever has the side files' names.
        # Our own locks prevent that, so they go first only if those are still the right files.
        try:
            with suppress(OSError, sqlite3.Error):
                if self._open and self._locks is not None:
                    if self.displaced_file() is None:
                        self._locks.release()
                    else:
                        self._salvage()
        finally:
            self._open = False
            super().close()
            if self._locks is not None:
                self._locks.release()

    def __del__(self) -> None:
        if self._open:
            self.close()

    def _salvage(self) -> None:
        """Move what was committed into the file that it was meant for, and keep it out of any other."""
        self.end()
        wal, _ = side_files(self._path)
        if identity(self._path) == self._files[self._path]:
            if identity(wal) is None or os.path.getsize(wal) == 0:  # else it is safe there, or others have moved on
                self.attempt("PRAGMA wal_checkpoint(PASSIVE)")
            return
        with locks.exclude_others(self._path) as alone:
            left_behind = [name for name in side_files(self._path) if identity(name) == self._files[name]]
            if alone or not left_behind:  # else another program is using them with the new file
                try:
                    self.attempt("PRAGMA wal_checkpoint(PASSIVE)")
                finally:
                    for name in left_behind:
                        os.unlink(name)


def _require_own_side_files(path: str) -> None:
    """See that all who use this file use the same side files, and that nobody uses those with another file."""
    if locks.side_files_are_held(path):
        with locks.exclude_others(path) as alone:
            if alone and locks.side_files_are_held(path):  # by a registry whose file was replaced by this one
                for name in side_files(path):
                    with suppress(FileNotFoundError):
                        os.unlink(name)
    deadline = monotonic() + OPENING_WAIT
    while locks.is_used_with_other_side_files(path):
        if monotonic() > deadline:
            raise unusable(
                path,
                "it is already open under another name, or its -wal or -shm file was deleted while it was open: "
                "stop the programs that are using it, and open it again",
            )
        sleep(0.002)
