"""A SQLite file that also holds the application's own tables."""

import os
import sqlite3
import threading
from contextlib import closing

import pytest

from schedule_core import verify
from tests.rigs.driving import write_lock
from tests.rigs.processes import worker
from tests.rigs.stores import connect, eventually, sql

HOUR = 3600


@pytest.fixture
def registry(path, registries):
    return registries(path)


@pytest.fixture
def app(path, registry):
    sql(path, "CREATE TABLE orders (id INTEGER PRIMARY KEY, item)")
    with closing(connect(path)) as connection:
        yield connection


@pytest.mark.parametrize("first", ["order", "reminder"])
@pytest.mark.parametrize("with_worker", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_wal_stays_short_under_the_applications_transactions(path, registry, app, fleet, with_worker, first):
    if with_worker:
        fleet.start(worker, path)
        eventually(lambda: os.path.exists(f"{path}-workers"))
    steps = [
        lambda: app.execute("REPLACE INTO orders VALUES (1, randomblob(100000))"),
        lambda: registry.create("follow up", after=HOUR, connection=app),
    ]
    for _ in range(600):  # 70 MB in all
        with app:
            for step in steps if first == "order" else reversed(steps):
                step()
        assert os.path.getsize(f"{path}-wal") < 32e6
    assert (len(registry.list()), verify(path)) == (600, [])


@pytest.mark.parametrize(
    ("version", "has_bug"),
    [("3.40.1", 1), ("3.44.6", 0), ("3.45.0", 1), ("3.50.6", 1), ("3.50.7", 0), ("3.51.2", 1), ("3.51.3", 0)],
)
def test_the_applications_connection_is_changed_only_on_a_sqlite_that_could_lose_rows(
    registry, app, monkeypatch, version, has_bug
):
    def settings():
        names = ("wal_autocheckpoint", "journal_size_limit", "synchronous", "busy_timeout", "cache_size")
        return {name: app.execute(f"PRAGMA {name}").fetchone()[0] for name in names}

    monkeypatch.setattr(sqlite3, "sqlite_version_info", tuple(map(int, version.split("."))))
    before = settings()
    with app:
        registry.create("x", after=HOUR, connection=app)
    assert settings() == before | ({"wal_autocheckpoint": 0, "journal_size_limit": 4 << 20} if has_bug else {})


def test_after_a_plain_begin_a_call_waits_for_the_lock_as_an_insert_would(path, registry, app):
    def hold():
        with write_lock(path):
            locked.set()
            called.wait(0.3)

    locked, called = threading.Event(), threading.Event()
    (holder := threading.Thread(target=hold)).start()
    locked.wait(20)
    app.execute("BEGIN")
    try:
        rec = registry.create("x", after=HOUR, connection=app)
    finally:
        called.set()
        holder.join()
    app.commit()
    assert registry.list() == [rec]
