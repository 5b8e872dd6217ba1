"""Each program in docs/examples does what it says."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from http.client import HTTPConnection
from pathlib import Path

import pytest

from schedule_core import verify
from tests.rigs.stores import eventually

EXAMPLES = Path(__file__).parent.parent / "docs" / "examples"


def run(name, folder):
    result = subprocess.run([sys.executable, EXAMPLES / name], cwd=folder, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr, list(folder.iterdir())) == (0, "", [])
    return result.stdout


@contextmanager
def serving(folder, command):
    """Run a web server on a loopback socket. Gives its pid, a way to ask it, and a way to read what it prints."""
    log = folder / "log"
    with socket.create_server(("127.0.0.1", 0)) as listener, log.open("a") as output:
        server = subprocess.Popen(
            [sys.executable, "-m", *command.format(fd=listener.fileno()).split()],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(EXAMPLES), "HOME": str(folder), "PYTHONDONTWRITEBYTECODE": "1"},
            stdout=output,
            stderr=output,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )

        def ask(method, path):
            connection = HTTPConnection(*listener.getsockname(), timeout=60)
            connection.request(method, path, headers={"Connection": "close"})
            with connection.getresponse() as response:
                assert response.status < 300
                return response.read().decode()

        try:
            yield server.pid, ask, log.read_text
            server.terminate()
            server.wait(60)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            print(log.read_text())
    assert "Traceback" not in log.read_text()


def test_the_demo_shows_one_worker_take_over_the_job_of_another(tmp_path):
    shown = run("demo.py", tmp_path)
    assert shown.count("reminder: stretch your legs") == 1 and "breaks 0 rules" in shown
    victim = re.search(r"kills (worker .)", shown)[1]
    survivor = re.search(r"(worker .) +starts 'nightly backup', attempt 2", shown)[1]
    assert victim != survivor and "its holder is dead" in shown
    assert re.findall(r"Z  sch-2  (\w+) *(worker .)?", shown) == [
        ("create", ""),
        ("claim", victim),
        ("release", victim),
        ("claim", survivor),
        ("dispatch", survivor),
    ]


def test_an_agents_reminder_waits_for_its_conversation(tmp_path):
    assert run("agent_host.py", tmp_path).splitlines() == [
        "Fri 09:00 chat-7 has been closed for three days. Calls by host: [0, 1, 0]. Problems: []",
        "Fri 09:00 chat-7 is back, on the third host. Calls by host: [0, 1, 2]. Problems: []",
        "Reminder, due Tue 09:10: check whether the build has passed",
        "Reminder, due Fri 09:00: look at the error rate",
    ]


def test_an_order_that_is_rolled_back_leaves_no_reminder(tmp_path):
    assert run("order_reminder.py", tmp_path).splitlines() == [
        "No piano: the card was declined.",
        "Orders: [(1, 'teapot')]",
        "Reminders: [('ask how the teapot was', {'order': 1})]",
    ]


@pytest.mark.slow
def test_a_cron_job_runs_once_under_three_uvicorn_workers(tmp_path, registries):
    db = tmp_path / "schedules.db"
    command = "uvicorn fastapi_app:app --workers 3 --timeout-worker-healthcheck 60 --fd {fd}"
    with serving(tmp_path, command) as (_, ask, printed):
        eventually(lambda: printed().count("startup complete") == 3, 60)
        assert datetime.fromisoformat(json.loads(ask("GET", "/report"))["next"]).hour in (7, 8)
        # Rather than wait for nine o'clock, leave it one occurrence, at the minute that has just begun.
        due = datetime.now(UTC).replace(second=0, microsecond=0)
        reg = registries(db, min_interval=60, now=lambda: due.timestamp() - 1)
        ask("POST", "/report")
        eventually(lambda: reg.get("sch-1").dispatch_count)
        reg.update("report", cron="* * * * *", start=due, until=due)
        eventually(lambda: reg.get("sch-1").status == "dispatched", 120)
    runs = re.findall(r"sends the report for (.{19}[.\d]*\+00:00)", printed())
    assert len(set(runs)) == len(runs) == reg.get("sch-1").dispatch_count and str(due) in runs
    assert len(reg.list(status="all")) == 1 and verify(db) == []


@pytest.mark.slow
def test_under_gunicorn_with_preload_the_workers_run_each_job_once_and_the_master_none(tmp_path):
    command = "gunicorn --preload --workers 3 --config python:gunicorn_app --bind fd://{fd} gunicorn_app:app"
    db = tmp_path / "schedules.db"
    with serving(tmp_path, command) as (master, ask, printed):
        for _ in range(20):
            ask("POST", "/")
        eventually(lambda: ask("GET", "/") == "sch-1 clear old sessions\n")
    runs = re.findall(r"process (\d+) runs (sch-\d+): send", printed())
    assert sorted(id for _, id in runs) == sorted(f"sch-{number}" for number in range(2, 22))
    assert str(master) not in dict(runs) and verify(db) == []
