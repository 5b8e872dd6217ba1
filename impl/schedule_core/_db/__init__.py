"""The dialects. Each supplies connections, locking, wake-ups and error mapping, and decides nothing."""

import os
import re
from importlib import import_module

from .._model.errors import InputError, ScheduleError
from .base import Database

Location = str | os.PathLike[str]

_SETTING = (
    r"host(addr)?|port|dbname|user(name| ?id)?|uid|pass(word|file)|pwd|service|options|ssl\w*|gss\w*|krbsrvname"
    r"|\w+_timeout|\w*application_name|client_encoding|keepalives\w*|target_session_attrs|channel_binding|require\w+"
    r"|load_balance_hosts|\w+_protocol_version|oauth_\w+|replication|server|database|data source|driver|dsn|pg[a-z]+"
)
# What is meant as the address of a database, and so must not become the name of a file. The first match advises.
_NOT_PATHS = {
    r"""^["'`“‘].*["'`”’]$""": "take the quotes off",  # noqa: RUF001
    r"^(\$\w+|\$\{.*\}|%\w+%)$": "give the variable's value, not its name",
    r"^(file:)?:memory:|^file:.*mode=memory": "a store in memory would not be durable",
    r"^(file|sqlite3?):": "give the path alone",
    r"^jdbc:": "take 'jdbc:' off",
    rf"^({_SETTING})\s*=|[\s;](password|pwd)\s*=": "put settings after the '?', as in postgresql://?service=name",
    # A path function leaves one slash of a URL's two, and may put a folder in front.
    r"..://|^\w[\w+]+:/|(^|[/\\])postgres(ql)?(\+\w+)?:|^(//)?[^/\\]*:[^/\\]*@|^[\w.-]{2,}:\d+/": "this is neither",
}


def open_database(db: Location, *, create: bool) -> Database:
    address, is_url = _understood(db)
    if is_url:
        from .postgres.database import Postgres

        return Postgres(address)
    from .sqlite.database import SQLite

    return SQLite(address, create=create)


def name_of(db: Location) -> str:
    """The name that the database would have, without opening it."""
    address, is_url = _understood(db)
    if is_url:
        from .postgres.address import parse

        return parse(address).name
    return os.path.realpath(os.path.expanduser(address))


def _understood(db: Location) -> tuple[str, bool]:
    """A path or a URL, and whether it is the second.

    No message quotes more of `db` than its scheme: the rest may hold a password.
    """
    name = os.fspath(db) if isinstance(db, os.PathLike) else db
    if not isinstance(name, str):
        raise _refusal(f", not {type(name).__name__}")
    if not (text := name.strip()):
        raise _refusal(", not empty")
    if url := re.fullmatch(r"([a-z][\w+]+)://(.*)", text, re.IGNORECASE | re.DOTALL):
        if url[1].lower().partition("+")[0] not in ("postgresql", "postgres"):
            raise _refusal(f", not a {url[1]}:// URL")
        try:
            import_module("psycopg")
        except ImportError:
            raise ScheduleError("store_error", "PostgreSQL needs psycopg: pip install 'psycopg[binary]'") from None
        return f"postgresql://{url[2]}", True
    for pattern, advice in _NOT_PATHS.items():
        if re.search(pattern, text, re.IGNORECASE | re.DOTALL):
            raise _refusal(f": {advice}")
    return name, False


def _refusal(reason: str) -> InputError:
    return InputError("invalid_rule", f"db must be a file's path or a URL like postgresql://user@host/name{reason}")
