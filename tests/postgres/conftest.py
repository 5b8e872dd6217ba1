from contextlib import closing

import pytest

from schedule_core._db.postgres import channel
from tests.rigs.postgres import Server
from tests.rigs.proxy import Proxy
from tests.rigs.stores import connect


@pytest.fixture
def url(server):
    return server.new_store()


@pytest.fixture
def application(url):
    with closing(connect(url)) as connection:
        yield connection


@pytest.fixture
def proxy(server):
    with Proxy(server) as running:
        yield running


@pytest.fixture(scope="session")
def own_server():
    """One that may be crashed. It is set to acknowledge commits long before it writes them."""
    with Server(synchronous_commit="off", wal_writer_delay="10s") as running:
        yield running


@pytest.fixture
def be_impatient(monkeypatch):
    """Call it as late as can be: on a loaded machine, a sound server can take this long to make the tables."""
    return lambda: monkeypatch.setattr(channel, "SILENCE", 1)
