import pytest

from tests.rigs.driving import Host


@pytest.fixture
def host():
    yield (executor := Host())
    executor.let_go.set()
