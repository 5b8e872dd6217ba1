"""Many callers, few connections."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from schedule_core import ScheduleError, copy
from schedule_core._db.base import Mode
from schedule_core._db.postgres import pool, transactions
from tests.rigs.stores import connect, eventually, sql

pytestmark = pytest.mark.postgres

SIZE = 6


class Turnstile:
    """A clock that holds each caller inside its transaction, and so on its connection, until it is opened."""

    def __init__(self):
        self.inside, self.open, self.then = [], threading.Event(), lambda: None

    def __call__(self):
        if threading.current_thread().name.startswith("held") and threading.get_ident() not in self.inside:
            self.inside.append(threading.get_ident())
            assert self.open.wait(60)
            self.then()
        return 2e9


@pytest.fixture
def crowd(url, registries):
    """A registry whose connections are all taken, with as many callers again in its queue."""
    turnstile = Turnstile()
    registry = registries(f"{url}&application_name=crowd", now=turnstile)
    with ThreadPoolExecutor(2 * SIZE, "held") as threads:
        calls = [threads.submit(registry.create, "x", after=60) for _ in range(2 * SIZE)]
        try:
            eventually(lambda: len(turnstile.inside) >= SIZE)
            yield registry, turnstile, calls
        finally:
            turnstile.open.set()


def limited(url, role, connections):
    sql(url, f"CREATE ROLE {role} LOGIN PASSWORD 'other' CONNECTION LIMIT {connections}")
    sql(url, f"GRANT ALL ON SCHEMA {sql(url, 'SELECT current_schema()')[0][0]} TO {role}")
    return f"{url}&user={role}&password=other"


def test_a_burst_of_calls_shares_a_few_connections(url, registries):
    """With keys, so that they do not share a commit too."""
    sql(url, "CREATE TABLE seen (pid int)")
    registry = registries(url)
    sql(
        url,
        """CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO seen VALUES (pg_backend_pid()); PERFORM pg_sleep(0.01); RETURN NULL; END';
        CREATE TRIGGER note AFTER INSERT ON schedules EXECUTE FUNCTION note()""",
    )
    with ThreadPoolExecutor(40) as threads:
        assert len(set(threads.map(lambda n: registry.create("x", after=60, key=f"k{n}").id, range(120)))) == 120
    assert 1 < sql(url, "SELECT count(DISTINCT pid) FROM seen")[0][0] <= SIZE


def test_callers_make_do_with_what_a_full_server_has_given_them(url, registries):
    registry = registries(limited(url, "rationed", 1))
    with ThreadPoolExecutor(20) as threads:
        assert len(set(threads.map(lambda n: registry.create("x", after=60, key=f"k{n}").id, range(100)))) == 100


def test_the_worker_does_not_queue_behind_callers(crowd):
    registry, turnstile, _ = crowd
    with registry._store.database.session(Mode.WRITE, for_worker=True) as session:
        assert session.server_time and len(turnstile.inside) == SIZE


def test_callers_cannot_take_the_workers_connection_on_a_full_server(url, registries):
    turnstile = Turnstile()
    registry = registries(limited(url, "pair", 2), now=turnstile)
    database = registry._store.database
    with database.session(Mode.READ, for_worker=True):
        pass
    with ThreadPoolExecutor(4, "held") as threads:
        calls = [threads.submit(registry.create, "x", after=60) for _ in range(4)]
        try:
            eventually(lambda: turnstile.inside)
            with database.session(Mode.WRITE, for_worker=True):
                assert len(turnstile.inside) == 1
        finally:
            turnstile.open.set()
    assert all(call.result() for call in calls)


def test_a_call_inside_a_call_does_not_wait_for_a_connection(crowd):
    registry, turnstile, calls = crowd
    turnstile.then = registry.list
    turnstile.open.set()
    assert all(call.result(20) for call in calls)


def test_a_copy_may_call_the_registries_of_both_stores_as_it_goes(server, url, registries):
    source, target, seen = registries(url), registries(target_url := server.new_store()), []
    source.create("x", after=60)
    assert copy(url, target_url, progress=lambda _: seen.append((len(source.list()), len(target.list())))) == 1
    assert set(seen) == {(1, 0)}


def test_a_queue_that_does_not_move_is_store_busy(crowd, monkeypatch):
    registry, turnstile, calls = crowd
    with monkeypatch.context() as patch, pytest.raises(ScheduleError, match="no connection came free") as caught:
        patch.setattr(pool, "LONGEST_WAIT", 0.05)
        registry.list()
    assert caught.value.code == "store_busy"
    turnstile.open.set()
    assert all(call.result(20) for call in calls) and len(registry.list()) == len(calls)


def test_callers_that_wait_for_one_row_do_not_hold_up_the_rest(url, registries, monkeypatch):
    monkeypatch.setattr(transactions, "LOCK_WAIT", 600)  # so that no connection comes free by giving up
    registry, started = registries(url), threading.Semaphore(0)
    locked = registry.create("locked", after=60)

    def update():
        started.release()
        return registry.update(locked.id, prompt="changed")

    with ThreadPoolExecutor(20) as threads, closing(connect(url)) as application:
        application.execute("SELECT FROM schedules FOR UPDATE")
        waiting = [threads.submit(update) for _ in range(20)]
        assert all(started.acquire(timeout=20) for _ in waiting)
        eventually(lambda: sql(url, "SELECT count(*) FROM pg_locks WHERE NOT granted")[0][0] >= 5)
        for _ in range(3):
            assert registry.get(registry.create("unrelated", after=60).id)
        assert not any(call.done() for call in waiting)
    assert {call.result().prompt for call in waiting} == {"changed"}


@pytest.mark.parametrize("fault", ["reset", pytest.param("silence", marks=pytest.mark.slow)])
def test_all_in_the_queue_hear_that_the_server_is_out_of_reach(url, proxy, registries, be_impatient, fault):
    registry = registries(f"{proxy.url(url)}&connect_timeout=2")
    be_impatient()
    proxy.cut(fault)
    with ThreadPoolExecutor(150) as threads:  # were each to wait out its own time-out, the last would be store_busy
        calls = [threads.submit(registry.list) for _ in range(150)]
    assert {call.exception().code for call in calls} == {"store_error"}
    proxy.heal()
    assert registry.list() == []
