"""SQLite's and the system's errors, as ours."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from ..._model.errors import ScheduleError


def is_busy(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)


def busy(path: str) -> ScheduleError:
    return ScheduleError("store_busy", f"another writer is holding {path}: end its transaction, or try again")


def unusable(path: str, why: object) -> ScheduleError:
    return ScheduleError("store_error", f"cannot use {path}: {why}")


def mapped(error: Exception, path: str) -> ScheduleError:
    return busy(path) if is_busy(error) else unusable(path, error)


@contextmanager
def mapping_errors(path: str) -> Iterator[None]:
    try:
        yield
    except ScheduleError:
        raise
    except (sqlite3.Error, OSError, ValueError) as error:
        raise mapped(error, path) from error
