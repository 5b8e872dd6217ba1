"""`schedule-core web` and the demo, as processes."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.rigs.stores import eventually

from .serving import Client

WEB = [sys.executable, "-m", "schedule_core", "web"]


@contextmanager
def started(command, folder):
    """Gives the process, a client, and the token that it printed."""
    env = {name: os.environ.get(name, "") for name in ("PATH", "PYTHONPATH")} | {"HOME": str(folder), "BROWSER": "true"}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            line = process.stdout.readline()
            found = re.search(r"(http://127\.0\.0\.1:\d+)/\?token=([\w-]{32})$", line)
            assert found, line
            yield process, Client(found[1]), found[2]
        finally:
            process.terminate()


def test_the_command_is_read_only_on_loopback_and_needs_the_token_that_it_prints(tmp_path):
    with started([*WEB, "--port", "0"], tmp_path) as (process, web, token):
        assert {web.get(path).status for path in ("/", "/metrics", "/?token=", "/?token=wr%C3%B6ng")} == {401}
        assert web.get("/healthz").status == web.get("/metrics", authorization=f"Bearer {token}").status == 200
        entry = web.get(f"/runs?token={token}&outcome=done")
        assert entry.headers["location"] == "/runs?outcome=done" and "HttpOnly" in entry.headers["set-cookie"]
        assert "Nothing is scheduled yet" in web.get("/").text and "Read-only" in web.get("/").text
        port = web.url.rpartition(":")[2]
        for arguments, words in [(["--port", port], "another --port"), (["--port=0", "--db=typo.db"], "typo.db")]:
            refusal = subprocess.run([*WEB, *arguments], cwd=tmp_path, capture_output=True, text=True, timeout=60)
            assert refusal.returncode and refusal.stderr.startswith("error: ") and words in refusal.stderr
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=30)[0].strip() == ""


@pytest.mark.slow
def test_the_demo_has_a_history_a_problem_and_a_worker_at_work(tmp_path):
    demo = Path(__file__).parents[2] / "docs/examples/dashboard_demo.py"
    with started([sys.executable, demo], tmp_path) as (process, web, token):
        web.get(f"/?token={token}")
        overview = eventually(lambda: 'id="running-' in (page := web.get("/")).body and page.text)
        assert "refused our certificate" in overview and "Workers 1" in overview
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=30)[0], process.returncode) == ("", 0)
