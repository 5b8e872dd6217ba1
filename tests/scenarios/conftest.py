"""Registries on a manual clock. A test that uses `front` runs through the sync registry and the asyncio one."""

import pytest

from schedule_core import ScheduleRegistry, verify
from tests.scenarios.kit import Host, ThroughAsyncio


@pytest.fixture(
    params=[ScheduleRegistry, pytest.param(ThroughAsyncio, marks=pytest.mark.slow_on_postgres)], ids=["sync", "asyncio"]
)
def front(request):
    return request.param


@pytest.fixture
def worker(request, db, clock):
    """Opens registries on the test's store. Afterwards, whatever they did must have obeyed the spec."""
    kind = request.getfixturevalue("front") if "front" in request.fixturenames else ScheduleRegistry
    opened = []

    def open_registry(executor=None, **options):
        opened.append(kind(db, executor=executor, **{"now": clock, "autostart": False} | options))
        return opened[-1]

    yield open_registry
    for registry in opened:
        registry.dispose(0)
    assert not opened or verify(db) == []


@pytest.fixture
def host():
    return Host()


@pytest.fixture
def reg(worker, host):
    return worker(host)
