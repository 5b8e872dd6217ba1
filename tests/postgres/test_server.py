"""What a server is relied on for: its clock and its notifications. And what each call asks of it."""

import os
import time
from datetime import UTC, datetime
from queue import SimpleQueue
from types import SimpleNamespace

import psycopg
import pytest

from schedule_core import verify
from schedule_core._db.postgres import database as postgres
from schedule_core._runtime import clock as clock_module
from tests.rigs.docs import ROOT, blocks
from tests.rigs.stores import eventually, sql

pytestmark = pytest.mark.postgres

NEVER = {"poll": 3600, "lease": 36000}  # a worker with these wakes only when it is told to


def listeners(url, name):
    query = f"SELECT pid FROM pg_stat_activity WHERE application_name = '{name}' AND query LIKE 'LISTEN%'"
    return [pid for (pid,) in sql(url, query)]


@pytest.mark.parametrize("error", [-86400, 86400])
def test_the_servers_clock_decides_whatever_this_machine_thinks(url, registries, monkeypatch, error):
    monkeypatch.setattr(clock_module, "time", SimpleNamespace(time=lambda: time.time() + error))
    holder, ran = registries(url), SimpleQueue()
    holder.create("held", after=0.001)
    (held,) = eventually(holder.claim)
    later = holder.create("later", after=3600)
    assert abs((later.created_at - datetime.now(UTC)).total_seconds()) < 600
    registries(url, executor=lambda record: ran.put((record, datetime.now(UTC))), **NEVER)
    soon = holder.create("soon", after=0.2)
    record, when = ran.get(timeout=20)
    assert record.id == soon.id and when >= soon.scheduled_at
    assert registries(url).claim(9) == [] and holder.complete(held)


def test_a_given_clock_overrules_the_servers(url, registries, clock):
    clock.set("2001-01-01T00:00:00Z")
    registry = registries(url, now=clock)
    assert registry.create("x", after=60).created_at == clock.now
    assert registry.claim() == []


def test_a_notification_wakes_a_worker_even_after_its_listener_was_dropped(url, registries, application):
    ran, other = SimpleQueue(), registries(url)
    registries(f"{url}&application_name=woken", executor=ran.put, **NEVER)
    (first,) = eventually(lambda: listeners(url, "woken"))
    assert other.create("told", after=0.05).id == ran.get(timeout=20).id
    application.execute("NOTIFY schedule_core, 'not a time'")
    made = other.create("told at commit", after=0.05, connection=application)
    application.commit()
    assert ran.get(timeout=20).id == made.id
    sql(url, f"SELECT pg_terminate_backend({first}, 20000)")
    assert other.create("announced to nobody", after=0.001).id == ran.get(timeout=20).id
    assert other.create("told again", after=0.05).id == ran.get(timeout=20).id


def test_the_poll_finds_work_when_notifications_are_lost(url, registries, monkeypatch):
    monkeypatch.setattr(postgres.Postgres, "listen", lambda *_: None)
    ran, other = SimpleQueue(), registries(url)
    registries(url, executor=ran.put, poll=0.05)
    for _ in range(2):
        assert other.create("x", after=0.1).id == ran.get(timeout=20).id


def test_dispose_leaves_no_connection_open(url, registries):
    registry = registries(f"{url}&application_name=leaving", executor=print)
    eventually(lambda: listeners(url, "leaving"))
    registry.dispose()
    eventually(lambda: not sql(url, "SELECT 1 FROM pg_stat_activity WHERE application_name = 'leaving'"))


def test_calls_leave_nothing_in_the_session_for_a_pooler_to_lose(url, registries):
    registry = registries(url)
    for _ in range(10):
        registry.get(registry.create("x", after=60).id)
    (connection,) = registry._store.database._idle
    left = """SELECT name FROM pg_settings WHERE source = 'session' UNION SELECT name FROM pg_prepared_statements
        UNION SELECT mode FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"""
    assert connection.execute(left).fetchall() == []


def test_a_call_makes_few_round_trips_however_many_rows_it_touches(url, proxy, registries, clock):
    registry = registries(proxy.url(url), now=clock)

    def trips(call, *arguments, **options):
        before = proxy.requests
        assert call(*arguments, **options)
        return proxy.requests - before

    assert trips(registry.create, "x", after=1) <= 5
    assert trips(registry.create_many, [{"prompt": "x", "after": 1}] * 100) <= 4
    assert trips(registry.get, "sch-1") <= 2
    assert trips(registry.list) <= 2
    assert trips(registry.delete, "sch-1") <= 5
    clock.advance(1)
    registry.claim(1)  # the first also joins the roster
    assert trips(registry.claim, 9) == trips(registry.claim, 90) <= 10  # three are for the poll that it begins with


@pytest.mark.parametrize("encoding", ["UTF8", "SQL_ASCII"])
def test_text_stays_text_in_any_database_that_can_hold_it(server, registries, encoding):
    name, text = encoding.lower(), "é 🙂 '; -- \\' \\u0000 %s %(now)s :now IN :ids $1 {id}\n\""
    with psycopg.connect(server.url(), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
        connection.execute(f"ALTER DATABASE {name} SET standard_conforming_strings = off")
    registry = registries(server.url(name))
    registry.create(text, after=0.001, key="é'\\%s", payload={text: "\0"})
    (held,) = eventually(registry.claim)
    assert registry.retry(held, "é'\\%s")
    record = registry.get("é'\\%s")
    assert (record.prompt, record.payload, record.last_error) == (text, {text: "\0"}, "é'\\%s")


def test_a_role_needs_only_the_documented_grants(url, registries):
    registries(url)
    ((schema,),) = sql(url, "SELECT current_schema()")
    (grants,) = blocks(ROOT / "docs/postgres.md", "sql")
    sql(url, f"CREATE ROLE worker LOGIN PASSWORD 'other'; {grants.replace('SCHEMA public', f'SCHEMA {schema}')}")
    registry = registries(f"{url}&user=worker&password=other")
    registry.create("x", after=0.001)
    assert registry.complete(*eventually(registry.claim))
    assert len(registry.events()) == 3 and registry.prune(0) == 1


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_child_of_a_fork_shares_no_connection_with_its_parent(url, registries):
    ran = SimpleQueue()
    registry = registries(f"{url}&application_name=forked", executor=ran.put, **NEVER)
    listening = eventually(lambda: listeners(url, "forked"))
    registry.create("held", after=0.001, queue="manual")
    manual = registries(url, queues=["manual"])
    (held,) = eventually(manual.claim)
    line = registry._store.database._listener.connection.fileno()
    if not (child := os.fork()):
        code = 1
        try:
            with pytest.raises(OSError):
                os.fstat(line)
            assert not manual.complete(held)
            for _ in range(30):
                registry.create("child", after=3600)
            registry.create("wake the parent", after=0.001)
            registry.dispose()
            code = 0
        finally:
            os._exit(code)
    assert {registry.create("parent", after=3600).prompt for _ in range(30)} == {"parent"}
    assert os.waitpid(child, 0)[1] == 0
    assert ran.get(timeout=20).prompt == "wake the parent"
    assert listeners(url, "forked") == listening
    assert manual.complete(held) and verify(url) == []
