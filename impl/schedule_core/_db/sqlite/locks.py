"""Copies of SQLite's file locks that nothing else in the process can drop.

SQLite uses POSIX locks, and a process loses all of those on a file when it closes any descriptor of it, as a job
does that copies the data folder. Other processes then believe that they are alone: they delete the WAL, or write
beside us. Linux has a second kind, which belongs to one open file description and conflicts with the first. So each
connection repeats its locks in that kind. On other systems, all of this does nothing.

The offsets are part of the file format: sqlite.org/fileformat.html#the_lock_byte_page and sqlite.org/walformat.html.
"""

import errno
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from .files import Identity, identity, side_files
from .overwriting import INDEX, was_overwritten

_DESCRIPTORS = "/proc/self/fd"
AVAILABLE = sys.platform == "linux" and os.path.isdir(_DESCRIPTORS)
if AVAILABLE:
    import fcntl


class _Range(NamedTuple):
    start: int
    length: int


# In the database file
_PENDING = _Range(0x40000000, 1)  # while it is write-locked, no connection can begin to use the file
_SHARED = _Range(0x40000002, 510)  # read-locked by every connection to a file in WAL mode
# In the -shm file
_WRITER = _Range(120, 1)
_OUR_WRITER = _Range(119, 1)  # SQLite locks nothing here
_BOTH_WRITERS = _Range(119, 2)
_IN_USE = _Range(128, 1)  # read-locked by every connection
_HEADER_SIZE = 48  # every commit changes these bytes
# In both. SQLite has no use for this byte, so a lock on it is one of ours, and cannot have been dropped.
_OURS = _Range(0x40000200, 1)
_EVERYTHING = _Range(0, 0)

_FLOCK = struct.Struct("hhqqi0q")


def _set(descriptor: int, kind: int, where: _Range) -> bool:
    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(kind, os.SEEK_SET, where.start, where.length, 0))
    except BlockingIOError:
        return False
    return True


def _read_locked(descriptor: int | None, where: _Range) -> bool:
    if descriptor is None:
        return False
    question = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, where.start, where.length, 0)
    kind, *_ = _FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, question))
    return bool(kind == fcntl.F_RDLCK)


class Locks:
    """Those of one connection, which must have read from the WAL: its first user has to find -shm unlocked."""

    def __init__(self, path: str) -> None:
        with ExitStack() as stack:
            # They are let go in reverse, so whoever holds -shm always holds the database too.
            database = stack.enter_context(_borrow(path, path))
            self._shm = None if database is None else stack.enter_context(_borrow(f"{path}-shm", path))
            if database is not None and self._shm is not None:
                for descriptor, where in (database, _SHARED), (self._shm, _IN_USE):
                    if not (_set(descriptor, fcntl.F_RDLCK, where) and _set(descriptor, fcntl.F_RDLCK, _OURS)):
                        raise BlockingIOError(errno.EAGAIN, "another process has locked it")
            self._held = stack.pop_all()
        self._database, self._wal = database, f"{path}-wal"

    def index(self) -> bytes:
        """The start of -shm, as it is now."""
        return b"" if self._shm is None else os.pread(self._shm, INDEX.size, 0)

    def was_overwritten(self, index: bytes) -> bool:
        if not index or self._database is None:
            return False
        return was_overwritten(index, self._database, self._wal) and self.index() == index

    def hold_writer(self, index: bytes) -> bool:
        """Keep other writers out, once SQLite has its write lock. False if one has come in since `index` was read.

        No lock can lie beside a write lock. So SQLite's becomes a read lock first, which stops writers just as well.
        Two of us could have got that far, if a lock was dropped in between, so there is an exclusive one too.
        """
        if self._shm is None:
            return True
        try:
            fcntl.lockf(self._shm, fcntl.LOCK_SH | fcntl.LOCK_NB, _WRITER.length, _WRITER.start)
        except BlockingIOError:
            return False
        held = _set(self._shm, fcntl.F_RDLCK, _WRITER) and _set(self._shm, fcntl.F_WRLCK, _OUR_WRITER)
        return held and self.index()[:_HEADER_SIZE] == index[:_HEADER_SIZE]

    def release_writer(self) -> None:
        if self._shm is not None:
            _set(self._shm, fcntl.F_UNLCK, _BOTH_WRITERS)

    def release(self) -> None:
        self._shm = None
        self._held.close()


@contextmanager
def exclude_others(path: str) -> Iterator[bool]:
    """Keep everybody from using the file at this path. Gives False, and does nothing, if somebody is seen to use it."""
    with _borrow(path, path) as database:
        yield database is None or _set(database, fcntl.F_WRLCK, _SHARED)


def side_files_are_held(path: str) -> bool:
    """Whether a registry is using the side files that have this name now, with whichever database file."""
    with _borrow(f"{path}-shm", path) as shm:
        return _read_locked(shm, _OURS)


def is_used_with_other_side_files(path: str) -> bool:
    """It is also true for a moment while another connection opens or closes."""
    with _borrow(path, path) as database:
        if database is None or not _read_locked(database, _SHARED) or os.pread(database, 1, 18) != b"\2":  # WAL mode
            return False
        return not all(map(identity, side_files(path))) or (
            _read_locked(database, _OURS) and not side_files_are_held(path)
        )


# Closing our own descriptors would drop the locks of the application's connections. So one that is no longer
# needed is unlocked and kept, for use again, until the process has no other descriptor of that database.
# A thread owns what it has popped from `_spare`. There is no mutex, since the garbage collector comes here too.


class _Spare(NamedTuple):
    file: Identity | None
    database: Identity | None


_spare: dict[int, _Spare] = {}


@contextmanager
def _borrow(path: str, database: str) -> Iterator[int | None]:
    """A descriptor to lock with, or None if there is no such file or we may not write to it."""
    descriptor = _take_spare(identity(path)) if AVAILABLE else None
    if AVAILABLE and descriptor is None:
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.EPERM, errno.EROFS):
                raise
    if descriptor is None:
        yield None
        return
    file, pid = identity(descriptor), os.getpid()
    spare = _Spare(file, file if path == database else identity(database))
    try:
        yield descriptor
    finally:
        if os.getpid() == pid:  # in the child of a fork, it stands for the parent's locks
            _set(descriptor, fcntl.F_UNLCK, _EVERYTHING)
            _spare[descriptor] = spare


def _take_spare(file: Identity | None) -> int | None:
    for descriptor, spare in _spare.copy().items():
        if spare.file == file and (taken := _spare.pop(descriptor, None)):
            if taken.file == file:
                return descriptor
            _spare[descriptor] = taken  # its number has just been used again
    return None


def close_spare_descriptors() -> None:
    """Close those whose closing drops nobody's locks."""
    ours = {descriptor: spare for descriptor in _spare.copy() if (spare := _spare.pop(descriptor, None))}
    if not ours:
        return
    try:
        in_use = _files_in_use(ours)
        # No connection may take its first lock between the look that counts and the closing.
        bars = {
            descriptor: spare.file
            for descriptor, spare in ours.items()
            if spare.file == spare.database and spare.file not in in_use and _set(descriptor, fcntl.F_WRLCK, _PENDING)
        }
        in_use = _files_in_use(ours) if bars else in_use
        barred = set(bars.values()) - in_use
        for descriptor, spare in sorted(ours.items(), key=lambda item: item[0] in bars):  # the bars go last
            if spare.file not in in_use and (spare.database in barred or os.fstat(descriptor).st_nlink == 0):
                del ours[descriptor]
                os.close(descriptor)
    finally:
        for descriptor, spare in ours.items():
            _set(descriptor, fcntl.F_UNLCK, _EVERYTHING)
            _spare[descriptor] = spare


def _files_in_use(but_for: dict[int, _Spare]) -> set[Identity | None]:
    files = set()
    for descriptor in set(map(int, os.listdir(_DESCRIPTORS))) - but_for.keys():
        with suppress(OSError):  # it has been closed meanwhile
            files.add(identity(descriptor))
    return files


def _close_inherited() -> None:
    """A child shares each description with its parent, and has no POSIX locks yet that it could lose."""
    while _spare:
        descriptor, _ = _spare.popitem()
        with suppress(OSError):
            os.close(descriptor)


if AVAILABLE:
    os.register_at_fork(after_in_child=_close_inherited)
