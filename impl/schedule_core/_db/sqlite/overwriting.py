"""Noticing that the database file was overwritten in place, as by `cp`, which leaves it the same inode.

After a complete checkpoint, the last page in the WAL is in the file too. If it is not, the file is another. The
layouts are in sqlite.org/walformat.html and sqlite.org/fileformat.html#wal_file_format.
"""

import os
import struct

INDEX = struct.Struct("=14xHII72xI")  # the start of -shm: page size, frames, pages in the database, frames moved
_WAL_HEADER_SIZE = 32
_FRAME_HEADER = struct.Struct(">I20x")  # which page follows


def was_overwritten(index: bytes, database: int, wal: str) -> bool:
    """It counts only if `index` has not changed meanwhile. While frames are still to be moved, there is no telling."""
    page_size, frames, pages, moved = INDEX.unpack(index)
    if not 0 < frames == moved:
        return False
    page_size = 65536 if page_size == 1 else page_size
    frame_size = _FRAME_HEADER.size + page_size
    try:
        descriptor = os.open(wal, os.O_RDONLY)  # SQLite keeps no lock on this one
    except FileNotFoundError:
        return False
    try:
        frame = os.pread(descriptor, frame_size, _WAL_HEADER_SIZE + (frames - 1) * frame_size)
    finally:
        os.close(descriptor)
    if len(frame) < frame_size:
        return False
    (page,) = _FRAME_HEADER.unpack_from(frame)
    return 0 < page <= pages and os.pread(database, page_size, (page - 1) * page_size) != frame[_FRAME_HEADER.size :]
