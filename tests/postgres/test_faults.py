"""A server that crashes, and a line that is cut."""

import threading
from contextlib import closing
from queue import SimpleQueue

import pytest

from schedule_core import ScheduleError, verify
from tests.rigs.postgres import PASSWORD
from tests.rigs.stores import connect, eventually, sql, worker_name

pytestmark = pytest.mark.postgres

FAULTS = pytest.mark.parametrize("fault", ["reset", "silence"])


def patiently(call):
    """The time-out is short here, and a loaded machine can reach it with no fault at all."""

    def attempt():
        try:
            return call()
        except ScheduleError:
            return None

    return eventually(attempt)


def test_a_claim_survives_a_crash_of_a_server_that_commits_lazily(own_server, registries, clock):
    url = own_server.new_store()
    holder, other = registries(url, now=clock), registries(url, now=clock)
    with closing(connect(url)) as application:
        holder.create("x", after=1, connection=application)
        application.commit()
    clock.advance(1)
    (held,) = holder.claim()
    own_server.crash()
    with pytest.raises(ScheduleError) as caught:
        holder.get(held.id)
    assert caught.value.code == "store_error"
    own_server.start()
    assert other.claim() == []  # its pooled connection is dead, and the caller never learns of that
    with closing(connect(url)) as application:
        assert holder.create("x", after=1, connection=application)
    assert holder.complete(held)


@FAULTS
def test_a_worker_that_is_cut_off_loses_its_lease_by_expiry_and_comes_back(
    url, proxy, registries, clock, be_impatient, caplog, fault
):
    ran, finish = SimpleQueue(), threading.Event()

    def execute(record):
        ran.put(record)
        assert finish.wait(60)

    other = registries(url, now=clock)
    other.create("contested", after=1)
    clock.advance(1)
    be_impatient()
    worker = registries(proxy.url(url) + "&connect_timeout=2", now=clock, executor=execute, poll=0.05)
    stale = ran.get(timeout=20)
    proxy.cut(fault)
    eventually(lambda: "cannot work" in caplog.text)
    assert other.claim() == [], "a dropped connection is no proof of death"
    clock.advance(60)
    (taken,) = patiently(other.claim)
    finish.set()
    proxy.heal()
    fresh = other.create("fresh", after=1)
    clock.advance(1)
    eventually(lambda: other.get(fresh.id).status == "dispatched")
    assert taken.token == stale.token + 1 and other.complete(taken)
    done = [(event.schedule_id, event.worker) for event in other.events() if event.kind == "dispatch"]
    assert done == [(fresh.id, worker_name(worker)), (taken.id, worker_name(other))]
    assert verify(url) == [] and PASSWORD not in caplog.text


@FAULTS
def test_rows_locked_by_a_worker_that_is_cut_off_come_free(url, proxy, registries, clock, be_impatient, fault):
    worker, other = registries(proxy.url(url), now=clock), registries(url, now=clock)
    other.create("x", after=1)
    clock.advance(1)
    be_impatient()
    proxy.cut_at("COMMIT\0", fault, delivered=False)
    with pytest.raises(ScheduleError) as caught:
        worker.claim()
    assert caught.value.code == "store_error"
    proxy.heal()
    assert [record.token for record in patiently(other.claim)] == [1]


def test_a_commit_whose_answer_is_lost_is_reported_and_not_repeated(url, proxy, registries, be_impatient):
    registry = registries(proxy.url(url))
    be_impatient()
    proxy.cut_at("COMMIT\0", "silence", delivered=True)
    with pytest.raises(ScheduleError, match="no answer"):
        registry.create("x", after=60)
    proxy.heal()
    assert len(patiently(registry.list)) == 1


@pytest.mark.slow
def test_a_listener_that_hears_only_silence_connects_again(url, proxy, registries, be_impatient):
    registry = registries(proxy.url(url) + "&application_name=deaf", executor=print, poll=3600, autostart=False)
    be_impatient()
    registry.start()
    query = "SELECT pid FROM pg_stat_activity WHERE application_name = 'deaf' AND query LIKE 'LISTEN%'"
    before = eventually(lambda: set(sql(url, query)))
    proxy.cut("silence")
    proxy.heal()
    eventually(lambda: set(sql(url, query)) - before)


@pytest.mark.slow
def test_a_long_answer_is_not_taken_for_silence(url, registries, be_impatient):
    trickle = "SELECT repeat('x', 20000) || pg_sleep(0.1) FROM generate_series(1, 16)"
    registry = registries(url)
    be_impatient()
    assert len(registry._store.read(lambda tx: tx.column(trickle))) == 16


def test_silence_is_noticed_while_a_large_statement_is_being_sent(url, proxy, registries, be_impatient):
    registry = registries(proxy.url(url))
    be_impatient()
    proxy.cut_at("first of many", "silence", delivered=False)
    with pytest.raises(ScheduleError, match="no answer"):
        registry.create_many([{"prompt": "first of many", "after": 60, "payload": "x" * 50_000}] * 100)
    proxy.heal()
    assert patiently(registry.stats) and registry.list() == []
