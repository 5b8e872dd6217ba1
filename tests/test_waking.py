"""Who is woken for new work, and where they look. No poll comes in time to cover for a wake-up that goes astray."""

import pytest

from schedule_core import ScheduleError
from schedule_core._model.requests import Exchange
from schedule_core._store.client import Client
from schedule_core._store.rules import SUSPICION
from tests.rigs.driving import Host, drained
from tests.rigs.stores import crash, eventually, sql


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


def test_work_that_fell_due_at_different_times_reaches_the_rest(path, start, host, registries, clock):
    doomed = registries(path, now=clock, lease="1d")
    doomed.create_many({"prompt": "hold", "after": after} for after in range(6))
    clock.advance(10)
    assert len(doomed.claim(6)) == 6
    observer = start(path, 6, concurrency=1)
    crash(doomed)
    observer.claim(0)  # which frees the dead worker's leases
    host.wait(6)


def test_every_worker_hears_of_later_work_that_is_made_with_work_for_now(path, start, host, clock, looks):
    start(path, 6, concurrency=1).create_many({"prompt": "hold", "after": after} for after in [0] + [0.01] * 5)
    eventually(lambda: len(looks) >= 6)
    clock.advance(0.01)
    host.wait(6)


def test_every_worker_hears_of_later_work_in_a_queue_that_is_resumed(path, start, host, registries, clock, looks):
    producer = registries(path, now=clock)
    producer.set_queue("default", paused=True)
    producer.create_many([{"prompt": "hold", "after": 0.01}] * 6)
    start(path, 6, concurrency=1)
    producer.set_queue("default", paused=False)
    eventually(lambda: len(looks) >= 6)
    clock.advance(0.01)
    host.wait(6)


def test_work_gets_past_workers_that_have_stopped_but_not_yet_closed(path, start, host, registries, clock):
    for _ in range(4):
        shell = registries(path, executor=host, now=clock)._worker.shell
        shell.stop(0)
        shell.join()
    producer = start(path, 1)
    for count in range(1, 6):
        clock.advance(0.001)  # which moves the choice of who is told
        producer.create("work", after=0)
        host.wait(count)


def test_room_in_a_queue_is_used_though_the_outcome_that_made_it_was_stored_by_itself(db, start, host, monkeypatch):
    failures, ask = [ScheduleError("store_error", "the disk is full")], Client.ask

    def fail_once(client, request):
        if isinstance(request, Exchange) and request.reports and failures:
            raise failures.pop()
        return ask(client, request)

    monkeypatch.setattr(Client, "ask", fail_once)
    producer = start(db, 1)
    producer.set_queue("default", limit=1)
    producer.create_many([{"prompt": "hold", "after": 0}] * 2)
    host.wait(1)
    host.let_go.set()
    host.wait(2)


def test_when_one_suspect_ends_the_next_starts_though_it_is_in_another_queue(path, start, host, registries, clock):
    registries(path, now=clock).create_many({"prompt": "hold", "after": 0, "queue": queue} for queue in "ab")
    sql(path, f"UPDATE schedules SET losses = {SUSPICION}")
    start(path, 1, queues=["a", "b"])
    host.wait(1)
    host.let_go.set()
    host.wait(2)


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
