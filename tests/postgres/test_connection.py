"""`connection=`: a change inside the application's own psycopg transaction."""

import sqlite3
from contextlib import closing

import psycopg
import pytest
from psycopg.rows import dict_row

from schedule_core import InputError, ScheduleError, verify
from tests.rigs.stores import connect, sql

pytestmark = pytest.mark.postgres


@pytest.fixture
def registry(url, registries):
    yield registries(url)
    assert verify(url) == []


@pytest.mark.parametrize(("ending", "left"), [("commit", ["new"]), ("rollback", ["old"])])
def test_changes_share_the_fate_of_the_transaction(registry, application, ending, left):
    old = registry.create("old", after=60)
    registry.create("new", after=60, connection=application)
    assert registry.delete(old.id, connection=application)
    assert registry.list() == [old]
    getattr(application, ending)()
    assert [record.prompt for record in registry.list()] == left


def test_an_autocommitting_connection_commits_at_once(registry, application):
    application.autocommit = True
    made = registry.create("x", after=60, connection=application)
    assert registry.get(made.id) == made


def test_a_refused_call_undoes_only_itself(url, registry, application):
    application.execute("CREATE TABLE orders AS SELECT 1 AS n")
    items = [{"prompt": "x", "after": 60, "key": "k"}] * 2 + [{"prompt": "x", "at": "2001-01-01T00:00:00Z"}]
    with pytest.raises(InputError):
        registry.create_many(items, connection=application)
    application.commit()
    assert sql(url, "SELECT n FROM orders") == [(1,)]
    assert registry.list() == registry.events() == []


def test_the_connection_keeps_its_own_habits_and_settings(url, registry):
    with psycopg.connect(url, row_factory=dict_row, cursor_factory=psycopg.RawCursor) as connection:
        before = connection.execute("SHOW ALL").fetchall()
        assert registry.create("x", after=60, payload={"n": 1}, connection=connection).payload == {"n": 1}
        assert connection.execute("SHOW ALL").fetchall() == before
        assert connection.execute("SELECT payload FROM schedules").fetchall() == [{"payload": {"n": 1}}]


def test_many_calls_in_one_transaction_do_not_fill_the_lock_table(registry, application):
    for _ in range(20):
        registry.create("x", after=60, connection=application)
    assert application.execute("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'").fetchone() == (1,)


def test_followers_of_the_log_wait_for_each_transaction_of_a_connection(registry, application):
    for count in (0, 2):
        with pytest.raises(InputError):  # its savepoint is rolled back, and any lock with it
            registry.create("x", at="2001-01-01T00:00:00Z", connection=application)
        registry.create("early", after=60, connection=application)
        registry.create("late", after=60)
        assert len(registry.events()) == count
        application.commit()


def test_a_connection_to_another_database_is_refused(server, registry, registries):
    other = registries(other_url := server.new_database())
    for connection in (connect(other_url), connect(server.url("template1")), sqlite3.connect(":memory:")):
        with closing(connection), pytest.raises(InputError, match="connection"):
            registry.create("x", after=60, connection=connection)
    assert other.list() == []


def test_a_snapshot_that_is_out_of_date_is_store_busy_after_one_try(registry, application):
    application.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
    application.execute("SELECT 1")
    registry.create("theirs", after=60, key="k")
    with pytest.raises(ScheduleError, match="try again") as caught:
        registry.create("ours", after=60, key="k", connection=application)
    assert caught.value.code == "store_busy"
    assert registry.create("next", after=60).id == "sch-3"  # each try uses up a number


def test_a_closed_connection_is_a_store_error(registry, application):
    application.close()
    with pytest.raises(ScheduleError, match="closed") as caught:
        registry.create("x", after=60, connection=application)
    assert caught.value.code == "store_error"


@pytest.mark.parametrize("command", ["SET", "SET LOCAL"])
def test_a_connection_may_have_any_search_path_and_keeps_it(server, registry, registries, command):
    other = registries(other_url := server.new_store())
    with closing(connect(other_url)) as connection:
        ((schema,),) = connection.execute("SHOW search_path")
        connection.execute(f"{command} search_path = {schema}, public")
        made = registry.create("x", after=60, connection=connection)
        with pytest.raises(InputError):
            registry.create("x", at="2001-01-01T00:00:00Z", connection=connection)
        assert connection.execute("SHOW search_path").fetchone() == (f"{schema}, public",)
        connection.commit()
        assert connection.execute("SHOW search_path").fetchone() == (
            f"{schema}, public" if command == "SET" else schema,
        )
    assert (registry.list(), other.list()) == ([made], [])


def test_the_applications_own_table_of_the_same_name_gets_no_schedule(registry, application):
    application.execute("CREATE TEMPORARY TABLE schedules (LIKE schedules INCLUDING ALL)")
    made = registry.create("x", after=60, connection=application)
    application.commit()
    assert registry.list() == [made] and application.execute("SELECT 1 FROM schedules").fetchall() == []


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_a_connection_may_have_any_client_encoding_and_keeps_it(url, registry, encoding):
    with psycopg.connect(url, client_encoding=encoding) as connection:
        before = connection.info.encoding
        made = registry.create("é 🙂", after=60, key="é 🙂", connection=connection)
        assert connection.info.encoding == before
    assert made.prompt == "é 🙂" and registry.get("é 🙂") == made


def test_a_connection_in_pipeline_mode_is_refused_unharmed(registry, application):
    with application.pipeline():
        with pytest.raises(InputError, match="pipeline"):
            registry.create("x", after=60, connection=application)
        assert application.execute("SELECT 1").fetchone() == (1,)
