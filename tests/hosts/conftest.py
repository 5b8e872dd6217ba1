import pytest

from tests.rigs.processes import Fleet


@pytest.fixture
def fleet(tmp_path):
    with Fleet(tmp_path) as processes:
        yield processes


@pytest.fixture
def ledger(fleet):
    return fleet.ledger
