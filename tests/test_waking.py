"""Who is woken for new work, and where they look. No poll comes in time to cover for a wake-up that goes astray."""

import pytest

from schedule_core._model.requests import Exchange
from schedule_core._store.client import Client
from tests.rigs.driving import Host, drained
from tests.rigs.stores import eventually


@pytest.fixture
def host():
    host = Host()
    yield host
    host.let_go.set()


@pytest.fixture
def looks(monkeypatch):
    """The queues in which each request for work has looked."""
    found, ask = [], Client.ask

    def note(client, request):
        answer = ask(client, request)
        if isinstance(request, Exchange) and request.free:
            found.append(list(request.queues))
        return answer

    monkeypatch.setattr(Client, "ask", note)
    return found


@pytest.fixture
def start(registries, host, clock, monkeypatch):
    monkeypatch.setattr("schedule_core._worker.core.WAKE_HORIZON", 10**9)

    def start_workers(db, count, **options):
        ready = len((observer := registries(db, now=clock)).workers()) + count
        for _ in range(count):
            registries(db, executor=host, now=clock, poll="1h", lease="1d", **options)
        eventually(lambda: len(observer.workers()) == ready)
        return observer

    return start_workers


def test_new_work_does_not_send_every_worker_to_the_store(path, start, host, looks):
    producer = start(path, 12)
    for _ in range(10):
        producer.create("work", after=0)
        drained(producer)
    assert len(host.calls) == 10
    assert len(looks) <= 10 * 3  # two look for each, and one again with its outcome


def test_work_reaches_the_last_free_slot(path, start, host):
    producer = start(path, 6, concurrency=1)
    for count in range(1, 7):
        producer.create("hold", after=0)
        host.wait(count)
    assert len({rec.claimed_by for rec in host.calls}) == 6


def test_more_work_than_those_who_were_told_can_take_reaches_the_rest(path, start, host):
    start(path, 6, concurrency=1).create_many([{"prompt": "hold", "after": 0}] * 6)
    host.wait(6)


def test_work_gets_past_workers_of_other_queues_and_registries_that_claim_by_hand(path, start, host, registries, clock):
    for _ in range(6):
        assert registries(path, now=clock, lease="1d").claim() == []
    start(path, 4, queues=["other"])
    producer = start(path, 1)
    for count in range(1, 12):
        clock.advance(0.001)  # which moves the choice of who is told
        producer.create("work", after=0)
        host.wait(count)


def test_a_worker_of_many_queues_looks_only_where_there_is_work(db, start, host, looks):
    producer = start(db, 1, queues=[f"q{n}" for n in range(50)])

    def run_one(queue):
        producer.create("work", after=0, queue=queue)
        drained(producer)
        return looks[-1]

    eventually(lambda: run_one("q3") == ["q3"])  # as it starts, it looks everywhere
    assert "q7" in run_one("q7") and len(looks[-1]) <= 2
