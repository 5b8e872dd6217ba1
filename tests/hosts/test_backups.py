"""A SQLite store whose files are copied while it is open, by this process or another."""

import gc
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing

import pytest

from schedule_core import ScheduleError, ScheduleRegistry, verify
from schedule_core._db.sqlite import locks
from tests.rigs.processes import die
from tests.rigs.stores import connect, eventually, sql

HOUR = 3600

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's open file description locks")


def elsewhere(path, statement):
    """Run a statement in another program, which does not wait for locks. Returns its error, if any."""
    program = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1], timeout=0); c.execute(sys.argv[2]); c.close()"
    return subprocess.run([sys.executable, "-c", program, path, statement], capture_output=True, text=True).stderr


def archive(path):
    shutil.make_archive(f"{os.path.dirname(path)}-nightly", "tar", os.path.dirname(path))


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "data" / "schedules.db")


def archives_and_dies(ledger, path):
    registry = ScheduleRegistry(path)
    registry.create("before", after=HOUR)
    archive(path)
    assert not elsewhere(path, "SELECT * FROM schedules")
    registry.create("after", after=HOUR)
    die()


@linux
def test_a_process_that_archives_its_own_folder_loses_nothing(path, fleet, registries):
    fleet.start(archives_and_dies, path).wait(60)
    assert [rec.prompt for rec in registries(path).list()] == ["before", "after"]
    assert verify(path) == []


@pytest.mark.usefixtures("no_pauses")
def test_without_locks_that_last_a_write_after_an_archive_is_refused_and_not_lost(path, registries, monkeypatch):
    monkeypatch.setattr(locks, "AVAILABLE", False)
    registry = registries(path)
    registry.create("before", after=HOUR)
    archive(path)
    assert not elsewhere(path, "SELECT * FROM schedules")
    with pytest.raises(ScheduleError, match="-wal was deleted"):
        registry.create("after", after=HOUR)
    assert [rec.prompt for rec in registries(path).list()] == ["before"]


@linux
@pytest.mark.usefixtures("no_pauses")
def test_an_archive_in_the_middle_of_a_write_lets_no_other_writer_in(path, registries):
    answers = []

    def now():  # it is called under the write lock
        archive(path)
        answers.append(elsewhere(path, "BEGIN IMMEDIATE"))
        return time.time()

    registries(path, now=now).create("x", after=HOUR)
    assert answers and all("database is locked" in answer for answer in answers)
    assert not elsewhere(path, "BEGIN IMMEDIATE")


def writes(ledger, path):
    with ScheduleRegistry(path) as registry:
        ledger.write("ready")
        while not ledger.read("stop"):
            ledger.write("created", id=registry.create("theirs", after=HOUR).id)


@linux
def test_two_writers_stay_apart_while_a_thread_keeps_reading_the_files(path, fleet, ledger, registries):
    def read_files():
        while not done.wait(0.0002):
            for suffix in ("", "-shm"):
                open(path + suffix, "rb").close()

    registry, done = registries(path), threading.Event()
    other = fleet.start(writes, path)
    ledger.wait("ready")
    (reader := threading.Thread(target=read_files)).start()
    try:
        ids = [registry.create("ours", after=HOUR).id for _ in range(300)]
    finally:
        done.set()
        reader.join()
    ledger.write("stop")
    assert other.wait(60) == 0
    ids += [entry["id"] for entry in ledger.read("created")]
    assert sorted(ids) == sorted(rec.id for rec in registry.list())
    assert (verify(path), sql(path, "PRAGMA integrity_check")) == ([], [("ok",)])


def test_closing_a_registry_leaves_the_applications_locks_alone(path):
    ScheduleRegistry(path).dispose()
    with closing(connect(path)) as app:
        app.execute("BEGIN IMMEDIATE")
        for _ in range(2):
            with ScheduleRegistry(path) as registry:
                registry.list()
        assert "database is locked" in elsewhere(path, "BEGIN IMMEDIATE")
        app.rollback()
        assert not elsewhere(path, "SELECT * FROM schedules")
        assert os.path.exists(f"{path}-wal")


def holds_open(ledger, paths):
    registries = [ScheduleRegistry(path) for path in paths]
    ledger.write("ready", count=len(registries))
    ledger.wait("never")


def opens_many(ledger, folder, shared):
    def usage():
        gc.collect()
        ScheduleRegistry(f"{folder}/last.db").dispose()
        return len(os.listdir("/proc/self/fd")), threading.active_count()

    before = usage()
    for number, path in enumerate(shared):
        for name in (path, f"{folder}/{number}.db", f"{folder}/same.db"):
            with closing(connect(name)) as app, ScheduleRegistry(name, executor=print) as registry:
                registry.create("x", after=HOUR, connection=app)
                app.commit()
        ScheduleRegistry(path).list()  # and never disposed
    eventually(lambda: usage() == before)


@linux
def test_descriptors_and_threads_stay_flat_however_many_stores_are_opened(tmp_path, fleet, ledger):
    shared = [str(tmp_path / f"shared-{number}.db") for number in range(10)]
    fleet.start(holds_open, shared)
    ledger.wait("ready")
    fleet.run(opens_many, str(tmp_path), shared)


def rows_in_a_copy(path):
    """How many schedules `cp` of the main file alone gets."""
    subprocess.run(["cp", path, f"{path}.copy"], check=True)
    try:
        return sql(f"{path}.copy", "SELECT count(*) FROM schedules")[0][0]
    except sqlite3.DatabaseError:
        return None


def test_once_writes_pause_the_file_is_complete_by_itself_even_with_no_worker(path, registries):
    registry = registries(path)
    registry.create("x", after=HOUR)
    eventually(lambda: rows_in_a_copy(path) == 1)


def test_so_it_is_after_a_slow_transaction_of_the_applications(path, registries, monkeypatch):
    monkeypatch.setattr("schedule_core._db.sqlite.wal.PAUSE", 0.02)
    registry = registries(path)
    with closing(connect(path)) as app:
        registry.create("x", after=HOUR, connection=app)
        time.sleep(0.2)  # several pauses, in which there is nothing to move yet
        app.commit()
        eventually(lambda: rows_in_a_copy(path) == 1)


def creates_and_ends(ledger, path, ending):
    registry = ScheduleRegistry(path)
    registry.create("x", after=HOUR)
    {"killed": die, "disposed": registry.dispose, "not disposed": lambda: None}[ending]()


@pytest.mark.parametrize("ending", ["killed", "disposed", "not disposed"])
def test_so_it_is_after_a_write_by_a_process_that_has_ended(path, fleet, registries, ending, monkeypatch):
    monkeypatch.setattr("schedule_core._db.sqlite.wal.PAUSE", 0.02)
    registries(path, executor=print if ending == "killed" else None, poll=0.02)
    eventually(lambda: rows_in_a_copy(path) == 0)
    fleet.start(creates_and_ends, path, ending).wait(60)
    eventually(lambda: rows_in_a_copy(path) == 1)


def test_a_program_that_never_disposes_leaves_one_complete_file(path, fleet):
    fleet.run(creates_and_ends, path, "not disposed")
    assert (os.listdir(os.path.dirname(path)), rows_in_a_copy(path)) == (["schedules.db"], 1)


def test_descriptors_stay_flat_however_often_the_program_forks(path):
    program = """
import os, sys
from schedule_core import ScheduleRegistry
with ScheduleRegistry(sys.argv[1]) as registry:
    for _ in range(30):
        registry.create("x", after=60)
        os.waitpid(os.fork() or os._exit(0), 0)
        print(len(os.listdir("/dev/fd")))
"""
    counts = list(map(int, subprocess.check_output([sys.executable, "-c", program, path]).split()))
    assert counts[-1] <= counts[0] + 4
