"""One small store for each released format, on each database. Later versions must open them, and they never change."""

from datetime import UTC, datetime, timedelta

import pytest

from schedule_core import JobSpec, verify
from schedule_core._store.schema import FORMAT


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_format_opens_whole_and_goes_on_running(version, db, restore, clock, registries):
    restore(db, version)
    clock.set("2030-01-01T06:00:00Z")
    runs = []
    registry = registries(db, executor=runs.append, now=clock, autostart=False, queues=["default", "mail"])
    assert {record.prompt: record.status for record in registry.list(status="all")} == {
        "hourly": "scheduled",
        "done": "dispatched",
        "fails": "failed",
        "retries": "overdue",
        "deleted": "cancelled",
        "paused": "paused",
        "站会": "scheduled",
        "held": "overdue",
    }
    job = registry.get("sch-8")
    assert (job.job, job.payload) == (JobSpec("shell", "./report.sh", "report", "reports"), {"to": ["ops"], "n": 1.5})
    assert (job.cron, job.time_zone, job.timeout) == ("0 9 * * MON-FRI", "UTC", timedelta(seconds=30))
    assert registry.get("sch-4").last_error == "RuntimeError: no luck"
    kinds = ["snapshot", "claim", "dispatch", "run_now", *["snapshot"] * (version == 1)]  # the last is the migration's
    assert [event.kind for event in registry.events("hourly")] == kinds
    assert verify(db) == []

    clock.advance(timedelta(hours=3))
    assert registry.sweep() == 4
    assert [(run.prompt, run.attempt) for run in runs] == [("held", 2), ("hourly", 1), ("retries", 2), ("站会", 1)]
    assert registry.get("hourly").scheduled_at == datetime(2030, 1, 1, 10, tzinfo=UTC)
    assert registry.create("new", after=1).id == "sch-10"
    assert verify(db) == []
