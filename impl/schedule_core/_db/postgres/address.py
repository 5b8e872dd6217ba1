"""Reading a URL: what to tell libpq, and what is meant for us."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from ..._model.errors import InputError
from ..._model.version import VERSION
from ..base import PATIENCE

# Keepalives stop a firewall from forgetting a connection that waits in the pool.
_DEFAULTS = {"connect_timeout": f"{PATIENCE:.0f}", "keepalives_idle": "60"}
_LOCATION = ("host", "port", "dbname")
# In `options`, spaces separate the words unless a backslash stands before them.
_SEARCH_PATH = re.compile(r"(?<!\S)(?:-c\s*|--)search[_-]path=((?:\\.|[^\s\\])*)", re.IGNORECASE)


@dataclass(frozen=True)
class Address:
    name: str  # for messages
    settings: dict[str, Any] = field(repr=False)
    search_path: str | None  # its first schema holds the tables. None leaves the choice to the server
    listen: bool  # even through a pooler


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def parse(url: str) -> Address:
    try:
        url, ours = _take(url, ("schema", "listen"))
        given: dict[str, Any] = conninfo_to_dict(url)
        host, port, database = (given.get(part, "") for part in _LOCATION)
        # Messages quote these, and a mistake in the URL can put some of the password in any of them.
        quoted = "".join((host, database, given.get("service", ""), *ours.values()))
        valid = re.fullmatch("[0-9,]*", port) and not re.search("[@=\0]", quoted)
    except (psycopg.Error, ValueError):
        valid = False  # and libpq's own message would quote the URL
    if not valid:
        raise InputError(
            "invalid_rule",
            "the PostgreSQL URL is malformed: write postgresql://user:password@host:port/database?name=value, "
            "and percent-encode any @, / or % in the password",
        )
    if ours.get("listen", "true") != "true" or ours.get("schema") == "":
        raise InputError("invalid_rule", "in a PostgreSQL URL, schema= takes a name, and listen= takes only true")

    inherited = _inherited(given)
    settings = {name: inherited.get(name, value) for name, value in _DEFAULTS.items()}
    if "service" in given or "service" in inherited:  # psycopg reads no service file, and would look up PGHOST
        settings |= {name: inherited[name] for name in (*_LOCATION, "hostaddr") if name in inherited}
    # Without a version, the name is 0.1's. A migration tells the two apart by it.
    settings |= {"fallback_application_name": f"schedule-core {VERSION}"} | given | {"client_encoding": "utf8"}

    # A pooler refuses or drops `options`, so the search path is taken out, and set in each transaction instead.
    options = given.get("options", inherited.get("options", ""))
    settings["options"] = _SEARCH_PATH.sub("", options).strip()
    paths = [re.sub(r"\\(.)", r"\1", path) for path in _SEARCH_PATH.findall(options)]
    if "schema" in ours:
        paths.append(identifier(ours["schema"]))

    host, port, database = (settings.get(part, "") for part in _LOCATION)
    name = f"postgresql://{host}{port and ':'}{port}/{database}"
    return Address(name, settings, paths[-1] if paths else None, "listen" in ours)


def _take(url: str, names: Iterable[str]) -> tuple[str, dict[str, str]]:
    """The URL without these parameters, which libpq would refuse, and their values."""
    parts = re.fullmatch(r"(postgresql://(?:[^@/]*@)?[^?]*)\??(.*)", url, re.DOTALL)
    if parts is None or b"\0" in url.encode():
        raise ValueError
    rest, taken = [], {}
    for parameter in parts[2].split("&"):
        name, _, value = parameter.partition("=")
        if name in names:
            taken[name] = unquote(value, errors="strict")
        else:
            rest.append(parameter)
    return f"{parts[1]}?{'&'.join(rest)}".removesuffix("?"), taken


def _inherited(given: dict[str, Any]) -> dict[str, str]:
    """What libpq takes from the environment and from a service file, where the URL says nothing."""
    if "service" in given:  # it reads a named service only as it starts to connect
        started = pq.PGconn.connect_start(make_conninfo(**given).encode())
        options = started.info
        started.finish()
    else:
        options = pq.Conninfo.get_defaults()
    return {option.keyword.decode(): option.val.decode(errors="replace") for option in options if option.val}
