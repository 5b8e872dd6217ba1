"""What SQLite really does, where the library depends on working around it."""

import os
import sqlite3
import sys
import threading
import time
from contextlib import closing

import pytest

from schedule_core import ScheduleRegistry, verify
from schedule_core._db.sqlite.connection import Connection
from schedule_core._db.sqlite.wal import WAL_LIMIT
from tests.rigs.processes import line_up
from tests.rigs.stores import connect, eventually, sql

HOUR = 3600
ROUNDS, RACERS = 25, 4


def races_to_open(ledger, folder):
    line_up(ledger)
    for number in range(ROUNDS):
        time.sleep(-time.time() % 0.04)  # all wake on the same beat
        with ScheduleRegistry(f"{folder}/{number}/new.db") as registry:
            registry.create("x", after=HOUR)


def test_processes_that_race_to_make_a_new_file_all_succeed(tmp_path, fleet):
    fleet.together(RACERS, races_to_open, str(tmp_path))
    for number in range(ROUNDS):
        path = tmp_path / f"{number}/new.db"
        assert (sql(path, "SELECT count(*) FROM schedules"), verify(path)) == ([(RACERS,)], [])
        assert sql(path, "PRAGMA journal_mode") == [("wal",)]


def writes_flat_out(ledger, path):
    with ScheduleRegistry(path) as registry:
        while True:
            registry.create("x", after=HOUR, created_by=str(os.getpid()))


def test_busy_writers_starve_neither_each_other_nor_a_renewal(path, fleet, registries, host):
    def shares():
        return [count for (count,) in sql(path, "SELECT count(*) FROM schedules WHERE id > 1 GROUP BY created_by")]

    registry, leases = registries(path, executor=host, lease=0.05), set()
    registry.run_now(id := registry.create("hold", after=1).id)
    host.wait()
    for _ in range(3):
        fleet.start(writes_flat_out, path)
    eventually(lambda: len(shares()) == 3)
    before = shares()
    eventually(lambda: leases.add(registry.get(id).lease_until) or len(leases) > 20)
    eventually(lambda: sum(shares()) > sum(before) + 600, timeout=60)
    gains = [after - then for after, then in zip(shares(), before, strict=True)]
    assert min(gains) > sum(gains) / 20, "with SQLite's own busy handler, the losers commit about once"


def test_checkpoints_hold_the_write_lock_and_keep_the_wal_bounded(path, registries, monkeypatch):
    """A commit that restarts the WAL during another connection's checkpoint can lose rows, before SQLite 3.51.3."""
    locked = []

    def execute(connection, statement):
        if "wal_checkpoint" in statement:
            with closing(sqlite3.connect(path, timeout=0)) as other:
                try:
                    other.execute("BEGIN IMMEDIATE")
                    locked.append(False)
                except sqlite3.OperationalError:
                    locked.append(True)
        if statement == "COMMIT":
            assert connection.execute("PRAGMA wal_autocheckpoint").fetchall() == [(0,)]
        return sqlite3.Connection.execute(connection, statement)

    monkeypatch.setattr(Connection, "execute", execute)
    assert max(fill(registries(path), path)) < 2 * WAL_LIMIT
    assert len(locked) >= 3
    assert all(locked)


def test_a_wal_that_a_long_reader_let_grow_shrinks_again(path, registries):
    registry = registries(path)
    with closing(connect(path)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM schedules").fetchall()
        assert fill(registry, path)[-1] > 3 * WAL_LIMIT
    assert fill(registry, path)[-1] < 2 * WAL_LIMIT
    assert verify(path) == []


def fill(registry, path):
    """Write five times the WAL's limit. Returns its size after each write."""
    prompt = "x" * (WAL_LIMIT // 32)  # it is looked at every 16 commits, so it may pass the limit by half
    return [registry.create(prompt, after=HOUR) and os.path.getsize(f"{path}-wal") for _ in range(160)]


def cuts_in(ledger, path):
    def now():  # it is called under the write lock
        ledger.write("writing")
        time.sleep(0.2)
        return time.time()

    with ScheduleRegistry(path, now=now) as registry:
        registry.create("theirs", after=HOUR)
    ledger.write("committed")


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's open file description locks")
@pytest.mark.parametrize("other_is", ["writing", "committed"])
def test_a_write_lock_that_is_dropped_the_moment_it_is_taken_is_taken_again(
    path, registries, fleet, ledger, monkeypatch, other_is
):
    def execute(connection, statement):
        cursor = sqlite3.Connection.execute(connection, statement)
        if statement == "BEGIN IMMEDIATE" and not others and threading.current_thread() is threading.main_thread():
            open(f"{path}-shm", "rb").close()
            others.append(fleet.start(cuts_in, path))
            ledger.wait(other_is)
        return cursor

    registry, others = registries(path), []
    registry.create("first", after=HOUR)
    monkeypatch.setattr(Connection, "execute", execute)
    registry.create("ours", after=HOUR)
    assert others[0].wait(60) == 0
    assert sql(path, "SELECT prompt FROM schedules ORDER BY id") == [("first",), ("theirs",), ("ours",)]
    assert (verify(path), sql(path, "PRAGMA integrity_check")) == ([], [("ok",)])


@pytest.mark.parametrize("kind", ["PASSIVE", "RESTART", "TRUNCATE"])
def test_an_operators_checkpoint_or_vacuum_is_not_taken_for_an_overwritten_file(path, registries, kind):
    registry = registries(path)
    for statement in ("SELECT 1", "VACUUM", "ANALYZE"):
        registry.delete(registry.create("x" * 50_000, after=HOUR).id)
        registry.prune(0)
        sql(path, statement)
        sql(path, f"PRAGMA wal_checkpoint({kind})")
        registry.create("kept", after=HOUR)
    assert len(registry.list()) == 3
