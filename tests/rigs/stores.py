"""Reaching around the library: what an application, an operator or a crash does to a store."""

import sqlite3
import time
from contextlib import closing


def is_postgres(db):
    return str(db).startswith("postgresql://")


def connect(db):
    """An ordinary connection, as an application would open it."""
    if is_postgres(db):
        import psycopg

        return psycopg.connect(db)
    return sqlite3.connect(db, timeout=10, check_same_thread=False)


def sql(db, statement):
    """Run one statement and commit. Returns its rows."""
    with closing(connect(db)) as connection:
        cursor = connection.execute(statement)
        rows = cursor.fetchall() if cursor.description else []
        connection.commit()
        return rows


def worker_name(registry):
    return registry._worker.client.name


def crash(registry):
    """Do to an idle registry what the kernel does when its process dies: close its descriptors, and no more."""
    database = registry._store.database
    database._closed = True
    database.drop_idle()
    if hasattr(database, "_presence"):
        database._presence.in_child()
    if registry._worker.shell is not None:
        registry._worker.shell.pool.close()  # so that it says no goodbye
    registry.dispose(0)


def eventually(condition, timeout=60):
    """Wait for something that offers no event to wait on, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.005)
    return value
