"""Fixtures and options that tests/, diff/ and fuzz/ share."""

import itertools
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
from collections import Counter
from importlib.metadata import distributions

import pytest
from hypothesis import HealthCheck, Phase, settings

from schedule_core import ScheduleRegistry
from schedule_core.testing import ManualClock
from tests.rigs import postgres
from tests.rigs.floors import floors, our_project
from tests.rigs.processes import Fleet

NO_POSTGRES = "PostgreSQL is not installed, so its tests were left out."
NO_DJANGO = "Django 6 needs Python 3.12, so the tests of its backend were left out. `make compat-django` runs them."
DJANGO_CAN_RUN = sys.version_info >= (3, 12)


def pytest_addoption(parser):
    parser.addoption("--deep", action="store_true", help="larger counts, and a fresh seed")
    parser.addoption("--small", action="store_true", help="smaller counts")
    parser.addoption("--seed", type=int, help="the first seed of the fuzz runs")
    parser.addoption("--no-shrink", action="store_true", help="report Hypothesis's first failure as it is")
    parser.addoption("--no-skips", action="store_true", help="fail a test that lacks root or a system package")


def pytest_configure(config):
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        # A shell's background jobs ignore Ctrl-C, and the processes that tests interrupt would inherit that.
        signal.signal(signal.SIGINT, signal.default_int_handler)
    deep = config.getoption("deep")
    if config.option.seed is None:  # the environment hands it on to xdist's workers
        config.option.seed = int(os.environ.setdefault("FIRST_SEED", str(random.randrange(10**9) if deep else 0)))
    settings.register_profile(
        "ours", deadline=None, database=None, derandomize=not deep, print_blob=True, suppress_health_check=HealthCheck
    )
    settings.register_profile("quick", settings.get_profile("ours"), phases=[Phase.generate])
    settings.load_profile("quick" if config.getoption("no_shrink") else "ours")
    if config.getoption("no_skips") and not postgres.find_binaries():
        raise pytest.UsageError(NO_POSTGRES)


def pytest_report_header():
    found = [f"SQLite {sqlite3.sqlite_version}"]
    if folder := postgres.find_binaries():
        found.append(subprocess.check_output([folder / "postgres", "--version"], text=True).strip())
    names = {floor.partition("==")[0].lower() for floor in floors(our_project())}
    installed = {each.name.lower(): each.version for each in distributions()}
    return ", ".join(found + [f"{name} {installed[name]}" for name in sorted(names & installed.keys())])


@pytest.hookimpl(tryfirst=True)  # before `-m` chooses
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("slow_on_postgres") and item.get_closest_marker("postgres"):
            item.add_marker("slow")
    if not postgres.find_binaries():
        items[:] = [item for item in items if not item.get_closest_marker("postgres")]
    if not DJANGO_CAN_RUN:
        items[:] = [item for item in items if not item.get_closest_marker("django")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("no_skips"):
        report.outcome, report.longrepr = "failed", f"required here, but skipped: {report.longrepr}"
    return report


def pytest_terminal_summary(terminalreporter):
    totals = Counter()
    for report in terminalreporter.getreports("passed"):
        for what, count in report.user_properties:
            totals[what] += count
    if totals:
        terminalreporter.section("counts reached")
    for what, count in sorted(totals.items()):
        terminalreporter.line(f"{count:>12,}  {what}")
    if not postgres.find_binaries():
        terminalreporter.line(NO_POSTGRES)
    if not DJANGO_CAN_RUN:
        terminalreporter.line(NO_DJANGO)


@pytest.fixture
def reached(request):
    """Call with a label and a count, which is printed at the end of the run."""
    return lambda what, count: request.node.user_properties.append((what, count))


@pytest.fixture
def deep(request):
    return request.config.getoption("deep")


@pytest.fixture
def scale(request, deep):
    """What a long seeded suite multiplies its count by."""
    return 10 if deep else 0.2 if request.config.getoption("small") else 1


@pytest.fixture
def seed(request):
    return request.config.option.seed


@pytest.fixture(scope="session")
def server():
    """A test that asks for this directly must be marked `postgres`."""
    with postgres.Server() as running:
        yield running


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def store(request):
    return request.param


@pytest.fixture
def new_db(store, request, tmp_path):
    """Makes empty stores. A test that uses it, or `db`, runs once on each kind."""
    if store == "postgres":
        return request.getfixturevalue("server").new_store
    numbers = itertools.count()
    return lambda: str(tmp_path / f"schedules-{next(numbers)}.db")


@pytest.fixture
def scratch_db(store, new_db):
    """`new_db` for suites that make thousands of stores and test no durability. Each replaces the last, in memory."""
    if store == "postgres":
        yield new_db
        return
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as top:

        def replace_last():
            for folder in os.listdir(top):
                shutil.rmtree(os.path.join(top, folder))
            return os.path.join(tempfile.mkdtemp(dir=top), "schedules.db")

        yield replace_last


@pytest.fixture
def db(new_db):
    return new_db()


@pytest.fixture
def path(tmp_path):
    """An empty store, for what is particular to SQLite."""
    return str(tmp_path / "schedules.db")


@pytest.fixture
def no_pauses(monkeypatch):
    """However slowly the test goes, SQLite's WAL is not moved into the file behind its back."""
    monkeypatch.setattr("schedule_core._db.sqlite.wal.PAUSE", 3600)


@pytest.fixture
def fleet(tmp_path):
    with Fleet(tmp_path) as processes:
        yield processes


@pytest.fixture
def ledger(fleet):
    return fleet.ledger


@pytest.fixture
def clock():
    return ManualClock("2030-01-01T00:00:00Z")


@pytest.fixture
def registries():
    """Opens registries with the given arguments, and disposes of them afterwards."""
    opened = []

    def open_registry(db, **options):
        opened.append(ScheduleRegistry(db, **options))
        return opened[-1]

    yield open_registry
    for registry in opened:
        registry.dispose(0)
