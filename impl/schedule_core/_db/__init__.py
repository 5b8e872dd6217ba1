"""The dialects. Each supplies connections, locking, wake-ups and error mapping, and decides nothing."""

import os
import re

from .._model.errors import InputError, ScheduleError, shown
from .base import Database

Location = str | os.PathLike[str]


def open_database(db: Location, *, create: bool) -> Database:
    name = os.fspath(db) if isinstance(db, os.PathLike) else db
    if not isinstance(name, str) or name.strip() in ("", ":memory:"):
        raise InputError("invalid_rule", f"db must be a file's path or a postgresql:// URL, not {shown(db)}")
    url = re.fullmatch(r"\s*([a-z][a-z0-9+]+)://(.*?)\s*", name, re.IGNORECASE | re.DOTALL)
    if url is None:
        if re.match(r"\s*(postgres(ql)?(\+\w+)?:|(host|hostaddr|dbname|user|password|port)\s*=)", name, re.IGNORECASE):
            raise InputError("invalid_rule", "db must be a file's path or a URL like postgresql://user@host/database")
        from .sqlite.database import SQLite

        return SQLite(name, create=create)
    # Only the scheme is ever quoted: the rest may hold a password.
    if url[1].lower().partition("+")[0] not in ("postgresql", "postgres"):
        raise InputError("invalid_rule", f"db must be a file's path or a postgresql:// URL, not a {url[1]}:// URL")
    try:
        from .postgres.database import Postgres
    except ImportError:
        raise ScheduleError("store_error", "PostgreSQL needs an extra: pip install 'schedule-core[postgres]'") from None
    return Postgres(f"postgresql://{url[2]}")
