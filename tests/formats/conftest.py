"""Stores of format 1, and processes that run release 0.1, whose source comes from git."""

import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.rigs.processes import ROOT, Fleet, kill
from tests.rigs.stores import is_postgres, sql

RELEASE = "e68e3b8"
HERE = Path(__file__).parent


def pytest_collection_modifyitems(items):
    both = [item for item in items if item.get_closest_marker("postgres") and "old_release" in item.fixturenames]
    for item in both:  # each needs a new database, and a new process that loads psycopg
        item.add_marker(pytest.mark.slow)
    if both and version("psycopg").startswith("3.2."):  # 0.1 needs 3.3
        items[:] = [item for item in items if item not in both]


@pytest.fixture
def db(store, request, path):
    """On PostgreSQL a whole database, since a 0.1 connection does not show which schema it uses."""
    return request.getfixturevalue("server").new_database() if store == "postgres" else path


@pytest.fixture
def restore():
    def restore(db, version=1):
        if is_postgres(db):
            sql(db, (HERE / f"format-{version}.sql").read_text(encoding="utf-8"))
        else:
            shutil.copy(HERE / f"format-{version}.db", db)
        return db

    return restore


@pytest.fixture
def fleet(tmp_path):
    with Fleet(tmp_path) as running:
        yield running


@pytest.fixture(scope="session")
def old_source(tmp_path_factory):
    archive = shutil.which("git") and subprocess.run(
        ["git", "archive", RELEASE, "impl", "spec"], cwd=ROOT, capture_output=True, check=False
    )
    if not archive or archive.returncode:
        pytest.skip("the source of 0.1 comes from git's history")
    folder = tmp_path_factory.mktemp("old-release")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


class OldProcess:
    """Call it with code to run. That has the names of `old_process`, and the value of its last line comes back."""

    def __init__(self, source, db):
        env = os.environ | {"PYTHONPATH": os.pathsep.join([f"{source}/impl", f"{source}/spec"])}
        command = [sys.executable, HERE / "old_process.py", db]
        self._process = subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert self("schedule_core.__file__").startswith(str(source))

    def __call__(self, code):
        print(json.dumps(code), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def kill(self):
        with self._process:
            kill(self._process)


@pytest.fixture
def old_release(old_source):
    started = []
    yield lambda db: started.append(OldProcess(old_source, db)) or started[-1]
    for process in started:
        process.kill()
