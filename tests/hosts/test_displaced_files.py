"""A SQLite store whose files are deleted, moved, replaced or mounted while it is in use."""

import os
import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from schedule_core import ScheduleError, ScheduleRegistry, verify
from schedule_core._db.sqlite import wal
from schedule_core._db.sqlite.files import uri
from tests.rigs.processes import kill
from tests.rigs.stores import connect, eventually, sql

HOUR = 3600

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's open file description locks")


@pytest.fixture(autouse=True)
def quick_refusals(monkeypatch, no_pauses):
    monkeypatch.setattr("schedule_core._db.sqlite.connection.OPENING_WAIT", 0.05)


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "data" / "schedules.db")


@pytest.fixture
def live(path, registries):
    """A registry whose one schedule is in the WAL alone."""
    registry = registries(path)
    registry.create("live", after=HOUR)
    return registry


@pytest.fixture
def backup(tmp_path):
    with ScheduleRegistry(file := tmp_path / "backup.db") as registry:
        registry.create_many([{"prompt": "restored", "after": HOUR}] * 50)
    return file


def refused(cause):
    return pytest.raises(ScheduleError, match=cause, check=lambda error: error.code == "store_error")


def prompts(path):
    """What a store holds, once it is known to be sound."""
    assert (sql(path, "PRAGMA integrity_check"), verify(path)) == ([("ok",)], [])
    return [prompt for (prompt,) in sql(path, "SELECT prompt FROM schedules ORDER BY id")]


def test_after_the_folder_is_deleted_every_call_says_so(path, live):
    with closing(connect(path)) as app:
        shutil.rmtree(os.path.dirname(path))
        for call in (lambda: live.create("x", after=1, connection=app), lambda: live.create("x", after=1), live.list):
            with refused("was deleted, moved or replaced"):
                call()
    live.dispose()
    assert not os.path.exists(os.path.dirname(path))


def test_an_idle_worker_reports_that_its_folder_is_gone(path, registries, caplog):
    registries(path, executor=print, poll=0.02)
    shutil.rmtree(os.path.dirname(path))
    eventually(lambda: "was deleted, moved or replaced" in caplog.text)


@pytest.mark.parametrize("what", ["folder", "file"])
def test_what_is_moved_keeps_all_that_was_acknowledged_and_nothing_that_was_refused(path, tmp_path, live, what):
    if what == "folder":
        os.rename(os.path.dirname(path), tmp_path / "moved")
    else:
        os.renames(path, tmp_path / "moved/schedules.db")
    with refused("was deleted, moved or replaced"):
        live.create("refused", after=HOUR)
    assert prompts(tmp_path / "moved/schedules.db") == ["live"]


@pytest.mark.parametrize("last_call", ["create", "list", "dispose"])
def test_a_file_that_is_restored_under_a_live_registry_is_not_harmed(path, live, backup, last_call):
    os.replace(backup, path)
    if last_call == "dispose":
        live.dispose()
    else:
        with refused("was deleted, moved or replaced"):
            live.create("refused", after=HOUR) if last_call == "create" else live.list()
    assert prompts(path) == ["restored"] * 50


def test_nor_is_one_that_is_restored_after_the_registry_of_a_deleted_file_has_closed(path, live, backup):
    os.unlink(path)
    live.dispose()
    os.replace(backup, path)
    assert prompts(path) == ["restored"] * 50


@linux
@pytest.mark.parametrize("own_connection", [False, True])
@pytest.mark.parametrize("rows", [0, 1000], ids=["by a longer one", "by a shorter one"])
def test_a_quiet_file_that_is_overwritten_in_place_is_not_harmed(path, live, backup, own_connection, rows):
    live.create_many([{"prompt": "live", "after": HOUR}] * rows)
    sql(path, "PRAGMA wal_checkpoint")  # as after a pause
    subprocess.run(["cp", backup, path], check=True)
    with closing(connect(path)) as app, refused("was deleted, moved or replaced"):
        live.create("refused", after=HOUR, connection=app if own_connection else None)
    live.dispose()
    assert prompts(path) == ["restored"] * 50


def holds_open(ledger, path):
    wal.PAUSE = HOUR  # or a checkpoint could notice before it is told to go on
    with ScheduleRegistry(path) as registry:
        registry.create("theirs", after=HOUR)
        ledger.write("ready")
        ledger.wait("go on")
        with refused("was deleted, moved or replaced"):
            registry.create("refused", after=HOUR)


@linux
@pytest.mark.parametrize("ending", ["closes", "is killed"])
def test_a_restored_file_can_be_used_before_the_old_process_has_noticed(path, backup, fleet, ledger, ending):
    old = fleet.start(holds_open, path)
    ledger.wait("ready")
    os.replace(backup, path)
    with ScheduleRegistry(path) as new:
        new.create("first", after=HOUR)
        if ending == "closes":
            ledger.write("go on")
            assert old.wait(60) == 0
        kill(old)
        new.create("second", after=HOUR)
    assert prompts(path) == ["restored"] * 50 + ["first", "second"]


def test_an_applications_connection_to_the_replaced_file_is_refused(path, live, backup, registries):
    with closing(connect(path)) as app:
        app.execute("SELECT * FROM schedules").fetchall()
        os.replace(backup, path)
        live.dispose()
        with refused("before the file was replaced"):
            registries(path).create("lost", after=HOUR, connection=app)
        assert not app.in_transaction


@pytest.mark.parametrize("suffixes", [["-wal"], ["-shm"], ["-wal", "-shm"]], ids="".join)
class TestSideFilesDeleted:
    def test_what_was_acknowledged_is_kept(self, path, live, suffixes):
        for suffix in suffixes:
            os.unlink(path + suffix)
        with refused(f"schedules.db{suffixes[0]} was deleted"):
            live.create("refused", after=HOUR)
        assert prompts(path) == ["live"]

    @linux
    def test_nobody_else_may_open_the_store_until_its_users_have_noticed(self, path, fleet, ledger, suffixes):
        old = fleet.start(holds_open, path)
        ledger.wait("ready")
        for suffix in suffixes:
            os.unlink(path + suffix)
        with refused("deleted while it was open"):
            ScheduleRegistry(path)
        ledger.write("go on")
        assert old.wait(60) == 0
        assert prompts(path) == ["theirs"]


@linux
def test_a_file_that_is_open_under_another_name_is_refused(path, tmp_path, live):
    os.link(path, tmp_path / "link.db")
    with refused("already open under another name"):
        ScheduleRegistry(tmp_path / "link.db")
    live.create("more", after=HOUR)
    assert prompts(path) == ["live", "more"]


@pytest.mark.parametrize("mounted", ["file", "folder"])
def test_a_container_must_mount_the_folder_and_not_the_file_alone(path, tmp_path, live, mounted):
    if not shutil.which("unshare") or subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("a mount namespace needs root")
    (inside := tmp_path / "an app" / "schedules.db").parent.mkdir()
    inside.touch()
    mount = [path, inside] if mounted == "file" else [os.path.dirname(path), inside.parent]
    program = f"import schedule_core; schedule_core.ScheduleRegistry({str(inside)!r}).create('inside', after={HOUR})"
    script = 'mount --bind "$1" "$2" && exec "$3" -c "$4"'
    command = ["unshare", "--mount", "sh", "-c", script, "sh", *mount, sys.executable, program]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert ("mount its folder" in result.stderr) == (mounted == "file")
    assert prompts(path) == (["live"] if mounted == "file" else ["live", "inside"])


@pytest.mark.parametrize(
    ("name", "address"),
    [(r"\\server\share\s.db", "////server/share/s.db"), (r"C:\50% off\s#1.db", "///C:/50%25 off/s%231.db")],
)
def test_a_windows_path_keeps_its_prefix(name, address, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "sep", "\\")
        made = uri(name)
    assert made == f"file:{address}?mode=rw"
