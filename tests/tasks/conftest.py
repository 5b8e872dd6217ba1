import pytest

from schedule_core import verify
from schedule_core.tasks import Scheduler


@pytest.fixture
def apps(db, clock):
    """Makes schedulers on the test's store. Afterwards, whatever they did must have obeyed the spec."""
    made = []

    def make(**options):
        made.append(Scheduler(db, **{"now": clock} | options))
        return made[-1]

    yield make
    made[0].registry.list()  # a test may never have opened it
    for app in made:
        app.close(0)
    assert verify(db) == []


@pytest.fixture
def app(apps):
    return apps()


@pytest.fixture
def calls():
    return []
