"""The races that SQLite's single writer hides. Each is forced: one side is held just before its commit."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from schedule_core import ScheduleError, ScheduleRegistry, verify
from schedule_core._db.postgres import database as postgres
from schedule_core._db.postgres import transactions
from schedule_core._store import maintain
from tests.rigs.stores import eventually, sql

pytestmark = pytest.mark.postgres


@contextmanager
def uncommitted(call):
    """Run `call` up to the commit of its first change, which happens when the block ends. Yields its future."""
    arrived, released, finish = threading.Event(), threading.Event(), postgres.PostgresSession.finish

    def held(session, ending=""):
        if not arrived.is_set() and session.column("SELECT pg_current_xact_id_if_assigned()", {}) != [None]:
            arrived.set()
            assert released.wait(60)
        finish(session, ending)

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor() as pool:
        patch.setattr(postgres.PostgresSession, "finish", held)
        future = pool.submit(call)
        try:
            assert arrived.wait(20), future.exception(0)
            yield future
        finally:
            released.set()


def waiting(url):
    return sql(url, "SELECT count(*) FROM pg_locks WHERE NOT granted")[0][0]


def race(url, first, *others):
    """Commit `first` only once all the others are waiting for it. Returns every result."""
    with ThreadPoolExecutor(len(others)) as pool:
        with uncommitted(first) as winner:
            losers = [pool.submit(call) for call in others]
            eventually(lambda: waiting(url) == len(others))
        return [future.result() for future in (winner, *losers)]


@pytest.fixture
def pair(url, registries, clock):
    both = registries(url, now=clock), registries(url, now=clock)
    for registry in both:
        registry.claim()  # so that joining the roster is not the change that a race holds up
    yield both
    assert verify(url) == []


@pytest.fixture
def due(pair, clock):
    pair[0].create("old", after=1, key="k")
    clock.advance(1)
    return "sch-1"


def kinds(registry):
    return [event.kind for event in registry.events()]


@pytest.mark.parametrize(("prompt", "log"), [("same", ["create"]), ("other", ["create", "update"])])
def test_two_creators_of_one_key_get_one_schedule(url, pair, prompt, log):
    a, b = pair
    first, second = race(url, lambda: a.create("same", after=9, key="k"), lambda: b.create(prompt, after=9, key="k"))
    assert first.id == second.id
    assert [record.prompt for record in a.list()] == [prompt]
    assert kinds(a) == log


def test_a_key_taken_during_an_update_is_refused_by_name(url, pair, due):
    a, b = pair
    with pytest.raises(ScheduleError, match="belongs to sch-2"):
        race(url, lambda: a.create("new", after=9, key="wanted"), lambda: b.update(due, key="wanted"))
    assert a.get(due).key == "k"


def test_a_key_declared_as_its_schedule_completes_makes_a_new_one(url, pair, due):
    a, b = pair
    (held,) = a.claim()
    done, fresh = race(url, lambda: a.complete(held), lambda: b.create("old", after=1, key="k"))
    assert done and fresh.id != due
    assert [record.status for record in a.list(status="all")] == ["dispatched", "scheduled"]


@pytest.mark.parametrize("winner", ["delete", "dispatch"])
@pytest.mark.parametrize("rule", [{}, {"max_attempts": 3}], ids=["plain", "with limits"])
def test_of_delete_and_complete_only_the_first_counts(url, pair, clock, rule, winner):
    a, b = pair
    a.create("x", after=1, **rule)
    clock.advance(1)
    (held,) = a.claim()
    calls = [lambda: b.delete(held.id), lambda: a.complete(held)]
    assert race(url, *(calls if winner == "delete" else calls[::-1])) == [True, False]
    assert kinds(a) == ["create", "claim", winner]


def test_a_claim_passes_over_a_schedule_that_is_being_put_off(pair, due):
    a, b = pair
    with uncommitted(lambda: b.update(due, after=60)):
        assert a.claim() == []
    assert a.claim() == []
    assert kinds(a) == ["create", "update"]


def test_an_update_that_loses_to_a_claim_outlives_that_run(url, pair, due):
    a, b = pair
    (held,), updated = race(url, a.claim, lambda: b.update(due, prompt="new", after=60))
    assert held.prompt == "old" and updated.claimed_by == held.claimed_by
    assert a.complete(held)
    after = a.get(due)
    assert (after.status, after.prompt, after.scheduled_at) == ("scheduled", "new", updated.scheduled_at)


def test_claimants_do_not_queue_behind_each_other(pair, due, clock):
    a, b = pair
    a.create("next", after=1)
    clock.advance(1)
    with uncommitted(a.claim) as first:
        assert [record.id for record in b.claim(2)] == ["sch-2"]
    assert [record.id for record in first.result()] == ["sch-1"]


def test_a_holder_that_loses_to_a_takeover_is_refused(url, pair, due, clock):
    a, b = pair
    (stale,) = a.claim()
    clock.advance(60)
    taken, *words = race(url, b.claim, lambda: a.complete(stale), lambda: a.renew(stale), lambda: a.retry(stale))
    (taken,) = taken or b.claim()  # it passes over the row while a loser has it locked
    assert words == [False] * 3
    assert taken.token == 2 and b.complete(taken)


def test_a_lease_that_is_being_renewed_is_not_taken(pair, due, clock):
    a, b = pair
    (held,) = a.claim()
    clock.advance(60)
    with uncommitted(lambda: a.renew(held)):
        assert b.claim() == []
    assert b.claim() == [] and a.complete(held)


def test_openers_of_an_empty_database_make_one_schema(url):
    def declare():
        with ScheduleRegistry(url) as registry:
            return registry.create("report", every=600, key="report").id

    assert len(set(race(url, *[declare] * 5))) == 1
    assert verify(url) == []


def test_a_follower_of_the_log_waits_for_an_entry_that_commits_late(pair, due):
    a, b = pair
    with uncommitted(lambda: a.create("slow", after=9)):
        b.create("quick", after=9)
        seen = b.events()
        assert [event.seq for event in seen] == [1]
    assert [event.schedule_id for event in b.events(after_seq=seen[-1].seq)] == ["sch-2", "sch-3"]


def test_a_follower_misses_nothing_among_busy_writers(url, registries):
    registry, seen = registries(url), [0]
    with ThreadPoolExecutor(4) as pool:
        writes = [pool.submit(registry.create_many, [{"prompt": "x", "after": 9}] * (1 + n % 7)) for n in range(200)]
        while not all(write.done() for write in writes):
            seen += [event.seq for event in registry.events(after_seq=seen[-1])]
    seen += [event.seq for event in registry.events(after_seq=seen[-1])]
    assert seen == list(range(1 + sum(len(write.result()) for write in writes)))


def test_a_timer_set_during_a_poll_is_not_taken_for_a_rewind(url, registries, monkeypatch):
    slow, quick = registries(url, queues=["other"]), registries(url)

    def overtaken(work):
        def late(tx, *arguments):
            monkeypatch.setattr(maintain, work.__name__, work)
            quick.create("x", after=0.002)
            (held,) = eventually(quick.claim)
            assert quick.retry(held)
            return work(tx, *arguments)

        monkeypatch.setattr(maintain, work.__name__, late)

    overtaken(maintain.look)
    overtaken(maintain.restart_timers)
    slow.claim()
    assert "retry" in kinds(quick) and "rewind" not in kinds(quick)


def test_the_loser_of_a_deadlock_tries_again_unseen(url, pair, application):
    a, b = pair
    a.create_many([{"prompt": "x", "after": 9, "key": key} for key in "pq"])
    application.execute("SET deadlock_timeout = '1min'")  # so that the other side is the one to give way
    a.create("first", after=9, key="q", connection=application)
    with ThreadPoolExecutor() as pool:
        both = pool.submit(b.create_many, [{"prompt": "last", "after": 9, "key": key} for key in "pq"])
        eventually(lambda: waiting(url))
        a.create("first", after=9, key="p", connection=application)
        application.commit()
    assert both.result() == ["sch-1", "sch-2"]
    assert [record.prompt for record in a.list()] == ["last", "last"]


def test_a_row_locked_for_too_long_is_store_busy(pair, due, application, monkeypatch):
    monkeypatch.setattr(transactions, "LOCK_WAIT", 0.05)
    application.execute("SELECT FROM schedules FOR UPDATE")
    with pytest.raises(ScheduleError) as caught:
        pair[0].delete(due)
    assert caught.value.code == "store_busy"
    application.rollback()
    assert pair[0].delete(due)
