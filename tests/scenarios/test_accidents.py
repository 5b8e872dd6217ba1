"""Things that operators do: Ctrl-C, backups, edits by hand, and stopping at the wrong moment."""

import sqlite3
import subprocess
import sys
import threading
from datetime import datetime

import pytest

from schedule_core import ScheduleError, preview, verify
from tests.rigs.stores import sql


def interrupt(_):
    raise KeyboardInterrupt


def test_ctrl_c_in_a_sweep_does_not_use_up_the_only_attempt(db, clock, registries):
    registry = registries(db, executor=interrupt, now=clock, autostart=False)
    id = registry.create("work", after=1, max_attempts=1).id
    clock.advance(1)
    with pytest.raises(KeyboardInterrupt):
        registry.sweep()
    assert [(record.id, record.attempt) for record in registry.claim()] == [(id, 1)]
    assert verify(db) == []


def test_ctrl_c_in_a_hook_reaches_the_main_thread(path, registries):
    with pytest.raises(KeyboardInterrupt):
        registries(path, on_event=interrupt).create("work", after=1)


def test_a_sweep_starts_nothing_once_dispose_has_returned(path, clock, registries):
    def dispose_from_elsewhere(event):
        if event.kind == "claim":
            (thread := threading.Thread(target=registry.dispose)).start()
            thread.join()

    runs = []
    registry = registries(path, executor=runs.append, now=clock, autostart=False, on_event=dispose_from_elsewhere)
    registry.create("work", after=1)
    clock.advance(1)
    assert (registry.sweep(), runs) == (0, [])


def test_an_async_sweep_that_never_ends_does_not_keep_the_process_alive(path):
    program = f"""if True:
        import asyncio, threading, schedule_core
        started = threading.Event()
        async def main():
            stuck = lambda rec: (started.set(), threading.Event().wait())
            reg = schedule_core.AsyncScheduleRegistry({path!r}, executor=stuck, autostart=False)
            await reg.run_now((await reg.create("work", after=60)).id)
            sweep = asyncio.ensure_future(reg.sweep())
            await asyncio.to_thread(started.wait)
            await reg.dispose(0)
        asyncio.run(main())"""
    assert subprocess.run([sys.executable, "-c", program], timeout=60, check=False).returncode == 0


def test_a_restored_backup_is_put_back_in_wal_mode(path, registries):
    registries(path).create("work", after=60)
    sql(path, f"VACUUM INTO '{path}.backup'")
    assert len(registries(f"{path}.backup").list()) == 1
    assert sql(f"{path}.backup", "PRAGMA journal_mode") == [("wal",)]


@pytest.mark.parametrize("edit", ["scheduled_at = '2030-01-01 09:00'", "delayed_until = ''", "token = 1.5"])
def test_a_number_cannot_be_edited_into_text(path, registries, edit):
    registries(path).create("work", after=60)
    with pytest.raises(sqlite3.IntegrityError):
        sql(path, f"UPDATE schedules SET {edit}")


def test_a_snapshot_does_not_keep_a_finished_schedule_beyond_its_time(db, clock, registries):
    registry = registries(db, now=clock)
    id = registry.create("work", every=300).id
    clock.advance(300)
    registry.complete(*registry.claim())
    clock.advance(100)
    registry.delete(id)
    clock.advance(50)
    assert (registry.prune(100), registry.prune(50)) == (0, 1)


@pytest.mark.parametrize(
    "arguments", [{"now": datetime.now, "after": 1}, {"cron": "0 0 L/2 * *", "time_zone": "UTC"}], ids=["now", "cron"]
)
def test_an_easy_slip_is_named(arguments):
    with pytest.raises(ScheduleError, match=r"POSIX seconds|has a step after"):
        preview(**arguments)
