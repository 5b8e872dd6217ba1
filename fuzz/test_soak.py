"""Long runs, in which nothing may grow: a simulated year, and real minutes under load."""

import gc
import os
import resource
import sys
import threading
import time
from collections import Counter
from datetime import timedelta
from functools import lru_cache

import pytest

from schedule_core import verify
from schedule_core._db.sqlite.wal import WAL_LIMIT
from tests.rigs.driving import drained, due
from tests.rigs.processes import Fleet, kill, worker
from tests.rigs.stores import eventually, sql

DAY = timedelta(days=1)
CACHE = type(lru_cache(abs))


def usage(path):
    for thing in gc.get_objects():
        if type(thing) is CACHE and thing.cache_parameters()["maxsize"]:
            thing.cache_clear()  # it has a bound, but may take longer than this run to reach it
    gc.collect()
    return {
        "blocks of memory": sys.getallocatedblocks(),
        "threads": threading.active_count(),
        "descriptors": len(os.listdir("/dev/fd")),
        "pages": sql(path, "PRAGMA page_count")[0][0],
    }


def assert_flat(early, late, slack):
    grown = {what: (early[what], late[what]) for what in early if late[what] > early[what] + slack[what]}
    assert not grown


def test_a_simulated_year_runs_every_occurrence_and_nothing_grows(path, registries, clock, reached):
    def execute(rec):
        runs[rec.prompt] += 1
        assert rec.prompt == "failing" or rec.occurrence_at == clock.now
        return "retry" if rec.prompt == "failing" else None

    runs, samples = Counter(), {}
    registry = registries(path, executor=execute, now=clock, autostart=False, retention=10 * DAY)
    registry.create("daily", cron="30 2 * * *", time_zone="America/New_York")
    registry.create("weekdays", cron="0 9 * * MON-FRI", time_zone="Europe/Berlin")
    registry.create("monthly", cron="0 12 1 * *", time_zone="UTC")
    registry.create("weekly", every=7 * DAY)
    registry.create("failing", every=30 * DAY, max_attempts=3)
    for day in range(365):
        registry.create_many([{"prompt": "once", "after": DAY, "payload": "x" * 1000}] * 2)
        clock.run(registry, DAY)
        assert os.path.getsize(f"{path}-wal") < 2 * WAL_LIMIT
        if day in (90, 364):
            database = registry._store.database  # its pool, too, has a bound that it reaches by chance
            database._checkpointer.flush()
            database.drop_idle()
            samples[day] = usage(path)
    assert runs == {"daily": 365, "weekdays": 261, "monthly": 12, "weekly": 52, "failing": 36, "once": 730}
    assert_flat(*samples.values(), {"blocks of memory": 2000, "threads": 1, "descriptors": 4, "pages": 10})
    assert verify(path) == []
    reached("soak: runs in a simulated year", runs.total())


@pytest.mark.deep
def test_real_minutes_under_load_leave_everything_flat(path, tmp_path, registries, reached):
    """SOAK_SECONDS sets its length. Two workers live through it, and a third is killed every two seconds."""
    seconds = float(os.environ.get("SOAK_SECONDS", 600))
    options = {"retention": 1, "min_interval": 0, "lease": 5}
    registry, _ = (registries(path, executor=lambda rec: None, **options) for _ in range(2))
    recurring = registry.create_many([{"prompt": "x", "every": 0.2}] * 10)
    began, created, samples = time.monotonic(), 0, []
    with Fleet(tmp_path) as fleet:
        while time.monotonic() < began + seconds:
            visitor = fleet.start(worker, path, **options)
            for _ in range(40):
                created += len(due(registry, *["x"] * 50, timeout=60))
                time.sleep(0.05)
            kill(visitor)
            samples.append(usage(path) | {"WAL": os.path.getsize(f"{path}-wal"), "resident memory": resident()})
    for id in recurring:
        registry.delete(id)
    drained(registry, 120)
    eventually(lambda: len(os.listdir(f"{path}-workers")) == 2)  # the side files of the dead are gone
    half = len(samples) // 2
    early, late = ({what: max(s[what] for s in part) for what in part[0]} for part in (samples[:half], samples[half:]))
    slack = {"blocks of memory": 10_000, "threads": 4, "descriptors": 12, "pages": early["pages"] // 2}
    assert_flat(early, late, slack | {"WAL": WAL_LIMIT, "resident memory": early["resident memory"] // 5})
    assert verify(path) == []
    reached("soak: real seconds", round(seconds))
    reached("soak: schedules run in them", created)


def resident():
    """The most memory that this process has had, which unlike Python's own count includes SQLite's."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
