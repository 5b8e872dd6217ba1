"""Full disks, read-only files, long locks and failed commits."""

import importlib
import logging
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from schedule_core import ScheduleError, ScheduleRegistry, verify
from schedule_core._db.base import Mode
from tests.rigs.driving import be_impatient, drained, due, kinds, write_lock
from tests.rigs.stores import eventually, sql

HOUR = 3600


def code_of(call, *args, **kwargs):
    with pytest.raises(ScheduleError) as caught:
        call(*args, **kwargs)
    return caught.value.code


@pytest.fixture
def complaints(caplog):
    """The levels of what the driver has logged so far."""
    return lambda: [record.levelno for record in caplog.records if "the driver" in record.getMessage()]


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("mounting a small tmpfs needs root")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


class FailingCommits:
    """While `failing`, every write does its work and is then rolled back with an error."""

    def __init__(self, registry):
        self.failing, self.times = True, []
        database = registry._store.database
        self._session, database.session = database.session, self

    @contextmanager
    def __call__(self, mode, **options):
        with self._session(mode, **options) as session:
            yield session
            if self.failing and mode not in (Mode.READ, Mode.SNAPSHOT):
                self.times.append(time.monotonic())
                raise ScheduleError("store_error", "the commit failed")


@pytest.mark.usefixtures("no_pauses")  # an emptied WAL would have room for the outcome
def test_a_full_disk_loses_nothing_and_the_driver_recovers_by_itself(small_disk, registries, host, complaints):
    path = small_disk / "schedules.db"
    registry = registries(path, executor=host, poll=0.02)
    (held,) = due(registry, "hold")
    host.wait()
    with suppress(OSError), open(small_disk / "ballast", "wb") as ballast:
        ballast.write(bytes(4 << 20))
    assert code_of(due, registry, *["refused"] * 100) == "store_error"
    host.let_go.set()
    eventually(complaints)
    time.sleep(0.1)
    assert [rec.id for rec in registry.list()] == [held]
    (small_disk / "ballast").unlink()
    due(registry, "after")
    drained(registry)
    assert host.prompts == ["hold", "after"]
    eventually(lambda: complaints()[1:])
    assert complaints() == [logging.ERROR, logging.WARNING]
    assert (verify(path), sql(path, "PRAGMA integrity_check")) == ([], [("ok",)])


def meets_a_read_only_file(ledger):
    if os.geteuid() == 0:  # root may write to anything
        importlib.import_module("schedule_core._db.sqlite.database")  # while it can still be read
        importlib.import_module("concurrent.futures.thread")
        importlib.import_module("tzdata")
        os.setuid(65534)
    folder = Path(tempfile.mkdtemp())
    path, calls = folder / "schedules.db", []
    with ScheduleRegistry(path) as registry:
        due(registry, "x")
    path.chmod(0o400)
    with ScheduleRegistry(path, executor=calls.append, poll=0.02) as registry:
        assert code_of(due, registry, "refused") == "store_error"
        time.sleep(0.1)
        assert (calls, [rec.prompt for rec in registry.list()]) == ([], ["x"])
        for file in folder.glob("schedules.db*"):
            file.chmod(0o700)
        drained(registry)
    assert (len(calls), verify(path)) == (1, [])
    shutil.rmtree(folder)


def test_a_read_only_file_can_be_read_and_work_resumes_once_it_is_writable(fleet):
    fleet.run(meets_a_read_only_file)


def test_a_lock_held_across_a_completion_repeats_the_write_and_not_the_executor(
    path, registries, host, monkeypatch, complaints
):
    registry = registries(path, executor=host, lease=0.1, poll=0.02)
    (id,) = due(registry, "hold")
    host.wait()
    with write_lock(path), monkeypatch.context() as patch:
        be_impatient(patch)
        host.let_go.set()
        eventually(complaints)
        for _ in range(5):
            assert code_of(due, registry, "refused") == "store_busy"
        assert [rec.id for rec in registry.list()] == [id]
    drained(registry)
    assert (host.prompts, kinds(registry, id)) == (["hold"], ["create", "claim", "dispatch"])
    assert eventually(lambda: complaints()[1:]) == [logging.WARNING]
    assert verify(path) == []


def test_dispose_returns_though_the_store_is_locked(path, registries, host, monkeypatch):
    monkeypatch.setattr("schedule_core._db.sqlite.database.PATIENCE", HOUR)
    monkeypatch.setattr("schedule_core._worker.shell._LAST_WRITE", 0.05)
    registry = registries(path, executor=host)
    due(registry, "hold")
    host.wait()
    with write_lock(path):
        host.let_go.set()
        registry.dispose(0.05)
    assert verify(path) == []


def test_when_a_claim_cannot_commit_nothing_runs_and_the_driver_backs_off(db, registries, host, complaints):
    registry = registries(db, executor=host, autostart=False)
    (id,) = due(registry, "x")
    commits = FailingCommits(registry)
    assert code_of(due, registry, "refused") == "store_error"
    registry.start()
    eventually(lambda: len(commits.times) >= 4)
    assert (host.calls, kinds(registry, id)) == ([], ["create"])
    assert commits.times[3] - commits.times[2] >= 0.2
    commits.failing = False
    drained(registry)
    assert [(rec.id, rec.attempt) for rec in host.calls] == [(id, 1)]
    assert eventually(lambda: complaints()[1:]) == [logging.WARNING]
    assert verify(db) == []


def test_an_outcome_that_a_sweep_could_not_store_is_stored_later(db, registries):
    commits = []
    registry = registries(db, executor=lambda rec: commits.append(FailingCommits(registry)), autostart=False)
    registry.run_now(id := registry.create("x", after=1).id)
    assert code_of(registry.sweep) == "store_error"
    commits[0].failing = False
    drained(registry)
    assert kinds(registry, id) == ["create", "run_now", "claim", "dispatch"]


def test_a_create_many_that_outlasts_a_lease_costs_no_live_worker_its_own(path, registries, host):
    def now():  # it is called under the write lock
        if not readings:  # the rival starts only now, since a busy machine might not keep so short a lease
            registries(path, executor=host, lease=0.3, poll=HOUR, now=lambda: readings.append(0) or time.time())
            eventually(lambda: len(readings) > 1 and not registry.get(id).running)
            time.sleep(0.2)
        return time.time()

    registry, readings = registries(path, executor=host, lease=0.3), []
    (id,) = due(registry, "hold")
    host.wait()
    registries(path, now=now).create_many({"prompt": "x", "after": HOUR} for _ in range(1000))
    eventually(lambda: len(registry.workers()) == 2 and registry.get(id).running)
    assert kinds(registry, id) == ["create", "claim"]


@pytest.mark.slow
def test_nor_does_one_of_a_million_rows(path, registries, host):
    registry = registries(path, executor=host, lease=3)
    (id,) = due(registry, "hold")
    host.wait()
    registries(path, executor=host, lease=3)
    registries(path).create_many({"prompt": "x", "after": HOUR, "key": f"k{n}"} for n in range(1_000_000))
    lease_until = registry.get(id).lease_until
    eventually(lambda: registry.get(id).lease_until != lease_until)
    assert kinds(registry, id) == ["create", "claim"]


def test_a_file_from_a_newer_format_is_refused_untouched(path, tmp_path, host):
    with ScheduleRegistry(path) as registry:
        due(registry, "x")
    sql(path, "UPDATE schedule_meta SET value = '999' WHERE name = 'format'")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(ScheduleError, match="newer format") as caught:
        ScheduleRegistry(path, executor=host)
    assert caught.value.code == "store_error"
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
