"""Under gevent's monkey patching, threads are greenlets, and one call that blocks stops them all."""

import os
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPConnection

import pytest

from schedule_core import verify
from tests.rigs.driving import due
from tests.rigs.processes import ROOT
from tests.rigs.stores import eventually

WORKER = """
from gevent import monkey; monkey.patch_all()
import sys, threading
from schedule_core import ScheduleRegistry
ran = threading.Event()
with ScheduleRegistry(sys.argv[1], executor=lambda rec: ran.set(), poll=3600) as registry:
    registry.create("own", after=0.05)
    assert ran.wait(20)
    ran.clear()
    print(flush=True)
    assert ran.wait(20)
"""

# The registry is older than the patch, as it is under gunicorn's --preload.
WAITING_WRITERS = """
import sqlite3, sys
from schedule_core import ScheduleRegistry
registry = ScheduleRegistry(sys.argv[1])
from gevent import joinall, monkey, sleep, spawn; monkey.patch_all()
app = sqlite3.connect(sys.argv[1])
app.execute("BEGIN IMMEDIATE")
writers = [spawn(registry.create, "x", after=60) for _ in range(3)]
sleep(0.05)
app.commit()
joinall(writers, raise_error=True)
"""


def test_a_worker_runs_its_own_jobs_and_is_woken_for_those_of_others(db, registries):
    command = [sys.executable, "-c", WORKER, db]
    with ThreadPoolExecutor() as pool, subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            pool.submit(process.stdout.readline).result(30)
            due(registries(db), "another's")
            assert process.wait(30) == 0
        finally:
            process.kill()


def test_greenlets_that_wait_to_write_do_not_stop_the_one_that_holds_the_lock(path, registries):
    subprocess.run([sys.executable, "-c", WAITING_WRITERS, path], check=True, timeout=60)
    assert len(registries(path).list()) == 3


@contextmanager
def gunicorn(db, log, patch, options):
    with socket.create_server(("127.0.0.1", 0)) as listener, log.open("a") as output:
        command = f"gunicorn -k gevent -w 2 --bind fd://{listener.fileno()} {options} tests.hosts.gevent_app:app"
        server = subprocess.Popen(
            [sys.executable, "-m", *command.split()],
            cwd=ROOT,
            env=os.environ | {"STORE": db, "PATCH": patch, "HOME": str(log.parent)},
            stdout=output,
            stderr=output,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )

        def ask(method):
            connection = HTTPConnection(*listener.getsockname(), timeout=20)
            connection.request(method, "/", headers={"Connection": "close"})
            with connection.getresponse() as response:
                assert response.status == 200
                return response.read().decode()

        try:
            yield ask
            server.terminate()
            assert server.wait(20) == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            print(log.read_text())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("patch", "options"), [("by gunicorn", ""), ("first", "--preload"), ("by gunicorn", "--preload")]
)
def test_under_gunicorns_gevent_worker_each_job_runs_once(db, tmp_path, patch, options):
    log = tmp_path / "log"
    with gunicorn(db, log, patch, options) as ask, ThreadPoolExecutor(8) as pool:
        ids = list(pool.map(ask, ["POST"] * 40))
        eventually(lambda: ask("GET") == "0")
    assert sorted(re.findall(r"ran (sch-\d+)", log.read_text())) == sorted(ids)
    assert ("Traceback" in log.read_text(), verify(db)) == (False, [])
