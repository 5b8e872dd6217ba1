"""Writes a format's fixtures: a SQLite file, and a dump of the same store on PostgreSQL.

    python -m tests.formats.write

It writes the format of whichever release it imports, and uses only calls that 0.1 has too. Name `db` or `sql` to write
just one. The fixtures of a released format never change.
"""

import logging
import platform
import subprocess
import sys
import tempfile
import traceback
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from schedule_core import JobSpec, ScheduleRegistry
from schedule_core.testing import ManualClock
from tests.rigs import postgres
from tests.rigs.stores import connect, sql

HOUR = 3600


def fill(db):
    def execute(record):
        if record.prompt in ("fails", "retries"):
            raise RuntimeError("no luck")

    clock = ManualClock("2030-01-01T00:00:00Z")
    with ScheduleRegistry(db, executor=execute, now=clock, autostart=False) as registry:
        registry.create("pruned", after=60)
        registry.create("hourly", every=HOUR, until="2031-01-01T00:00:00Z", key="hourly")
        clock.advance(HOUR)
        registry.sweep()
        registry.prune(0)
        registry.create("done", after=60, created_by="agent")
        registry.create("fails", after=60, max_attempts=1)
        registry.create("retries", after=60)
        registry.delete(registry.create("deleted", after=60).id)
        registry.pause(registry.create("paused", at="2030-06-01T09:00:00", time_zone="Asia/Tokyo").id)
        job = {"job": JobSpec("shell", "./report.sh", "report", "reports"), "payload": {"to": ["ops"], "n": 1.5}}
        registry.create("站会", cron="0 9 * * MON-FRI", time_zone="UTC", timeout=30, max_lateness=24 * HOUR, **job)
        registry.create("held", after=60, queue="mail")
        clock.advance(5 * HOUR)
        registry.sweep()
        with ScheduleRegistry(db, now=clock, queues=["mail"]) as holder:
            holder.claim()
        registry.run_now("hourly")
    ((version,),) = sql(db, "SELECT value FROM schedule_meta WHERE name = 'format'")
    return Path(__file__).with_name(f"format-{version}")


def write_file():
    with tempfile.TemporaryDirectory() as folder:
        fixture = fill(db := f"{folder}/schedules.db").with_suffix(".db")
        fixture.unlink(missing_ok=True)
        with closing(connect(db)) as connection:
            connection.execute("VACUUM INTO ?", (str(fixture),))


def write_dump():
    with postgres.Server() as server:
        fixture = fill(server.url()).with_suffix(".sql")
        command = [postgres.find_binaries() / "pg_dump", "--inserts", "--no-owner", "--encoding=UTF8", server.url()]
        lines = subprocess.check_output(command, encoding="utf-8").splitlines()
    # Comments, psql's own commands and settings all differ between versions of the server.
    kept = [line for line in lines if line and not line.startswith(("--", "\\", "SET "))]
    fixture.write_text("\n".join(kept) + "\n", encoding="utf-8")


if __name__ == "__main__":
    logging.disable()  # some of the runs are meant to fail
    # A fixture names neither the machine that wrote it, nor its folders.
    with patch.object(platform, "node", lambda: "host"), patch.object(traceback.StackSummary, "format", lambda *_: []):
        for kind in sys.argv[1:] or ("db", "sql"):
            {"db": write_file, "sql": write_dump}[kind]()
