"""Through a real PgBouncer, whose clients take turns on the server's sessions."""

import logging
from contextlib import closing
from queue import SimpleQueue

import pytest

from schedule_core import verify
from tests.rigs.pgbouncer import PgBouncer
from tests.rigs.stores import connect, eventually, sql

pytestmark = pytest.mark.postgres


@pytest.fixture
def pooler(server):
    """It has one server session for each database, so whatever one client leaves there, the next one meets."""
    with PgBouncer(server, default_pool_size=1) as running:
        yield running


def schema_of(url):
    return sql(url, "SELECT current_schema()")[0][0]


def test_a_worker_leaves_nothing_on_a_shared_session(server, pooler, registries, caplog):
    caplog.set_level(logging.INFO, "schedule_core")
    shared, ran = pooler.url(server.new_database()), SimpleQueue()
    before = sql(shared, "SHOW ALL")
    registries(shared, executor=ran.put, poll=0.05)
    listening = "SELECT pg_listening_channels()"
    eventually(lambda: "behind a pooler" in caplog.text or sql(shared, listening))
    assert registries(shared).create("x", after=0.01).id == ran.get(timeout=20).id
    assert sql(shared, listening) == []
    assert sql(shared, "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()") == []
    assert [row for row in sql(shared, "SHOW ALL") if row not in before and row[0] != "application_name"] == []


def test_what_another_program_listens_for_does_not_pile_up(server, pooler, registries):
    shared = pooler.url(server.new_database())
    registry = registries(shared)
    sql(shared, "LISTEN schedule_core")
    for _ in range(20):
        registry.create("x", after=1)
    (connection,) = registry._store.database._idle
    assert connection.pgconn.notifies() is None  # libpq and psycopg each have a place to keep them
    assert list(connection.notifies(timeout=0)) == []


@pytest.mark.parametrize(
    "recipe", ["schema={}", "options=-csearch_path%3D{}", "options=-c%20search_path%3Dabsent,{},public"]
)
def test_the_schema_can_be_named_through_a_pooler(server, url, pooler, registries, clock, recipe):
    shared = pooler.url(server.url())
    registry = registries(f"{shared}?{recipe.format(schema_of(url))}", now=clock)
    registry.create("ours", after=1)
    with closing(connect(shared)) as application:
        before = application.execute("SHOW search_path").fetchall()
        registry.create("theirs", after=1, connection=application)
        assert application.execute("SHOW search_path").fetchall() == before
        application.commit()
    clock.advance(1)
    assert [registry.complete(held) for held in registry.claim(9)] == [True, True]
    assert len(registry.events()) == 6
    assert sql(shared, "SHOW search_path") == before
    assert sql(url, "SELECT prompt FROM schedules ORDER BY id") == [("ours",), ("theirs",)]
    assert verify(url) == []


def test_a_search_path_that_another_client_left_does_not_move_the_store(server, pooler, registries):
    shared = pooler.url(server.new_database())
    registry = registries(shared)
    sql(shared, "SET search_path = elsewhere")
    assert registry.get(registry.create("x", after=60).id)


def test_a_worker_can_be_told_to_listen_through_a_pooler_in_session_mode(server, url, registries):
    with PgBouncer(server, pool_mode="session") as pooler:
        ran = SimpleQueue()
        worker = registries(f"{pooler.url(url)}&listen=true", executor=ran.put, poll=3600, lease=36000)
        for _ in range(2):
            assert registries(url).create("x", after=0.05).id == ran.get(timeout=20).id
        worker.dispose()
