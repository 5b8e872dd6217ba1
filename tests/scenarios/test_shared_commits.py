"""Creates that arrive together share a commit, and each caller still gets its own answer."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from schedule_core import ScheduleError
from schedule_core._db.base import Mode
from schedule_core._store import edit
from tests.rigs.stores import eventually

CALLERS = 6


@pytest.fixture
def together(reg, monkeypatch):
    """Makes creates that all arrive before the first has its transaction. Returns their futures."""
    monkeypatch.setattr("schedule_core._store.sharing._LONGEST_WAIT", 600)
    database, arrived = reg._store.database, threading.Event()
    session = database.session

    def create_all(definitions, *, before_commit=lambda: None, after_commit=lambda: None):
        @contextmanager
        def held_back(mode, **options):
            if mode is Mode.DURABLE:
                arrived.wait(60)
            with session(mode, **options) as opened:
                yield opened
                before_commit() if mode is Mode.DURABLE else None
            after_commit() if mode is Mode.DURABLE else None

        monkeypatch.setattr(database, "session", held_back)
        futures = [threads.submit(reg.create, **each) for each in definitions]
        eventually(lambda: len(reg._shared_commits._waiting) == len(definitions) - 1)
        arrived.set()
        return futures

    with ThreadPoolExecutor(CALLERS) as threads:
        yield create_all


def reminders():
    return [{"prompt": f"p{n}", "at": f"2099-01-01T00:00:0{n}Z"} for n in range(CALLERS)]


def test_they_take_one_commit_and_none_returns_before_it(reg, together):
    commits, reached, go_on = [], threading.Event(), threading.Event()
    futures = together(
        reminders(), before_commit=lambda: (reached.set(), go_on.wait(60)), after_commit=lambda: commits.append(1)
    )
    assert reached.wait(60) and reg.list() == []
    assert not any(future.done() for future in futures)
    go_on.set()
    records = [future.result(60) for future in futures]
    assert [rec.prompt for rec in records] == [each["prompt"] for each in reminders()]
    assert (sorted(records, key=lambda rec: rec.id), commits) == (reg.list(), [1])


@pytest.mark.parametrize("position", [0, 3])
def test_one_that_is_refused_affects_no_other(reg, together, position):
    definitions = reminders()
    definitions[position] = {"prompt": "past", "at": "2020-01-01T00:00:00Z"}
    futures = together(definitions)
    assert isinstance(futures.pop(position).exception(60), ValueError)
    assert sorted(future.result(60).id for future in futures) == [rec.id for rec in reg.list()]
    assert sorted(rec.prompt for rec in reg.list()) == [f"p{n}" for n in range(CALLERS) if n != position]


def test_when_the_answer_to_the_commit_is_lost_all_are_told_and_none_is_stored_twice(reg, together):
    def lose_the_answer():
        raise ScheduleError("store_error", "the connection was lost")

    futures = together(reminders(), after_commit=lose_the_answer)
    assert [future.exception(60).code for future in futures] == ["store_error"] * CALLERS
    assert len(reg.list()) == CALLERS


def test_what_a_signal_handler_raises_reaches_its_own_caller_and_no_other(reg, together, monkeypatch):
    class OutOfTime(Exception):
        pass

    create = edit.create

    def interrupt_once(*_):
        monkeypatch.setattr(edit, "create", create)
        raise OutOfTime

    monkeypatch.setattr(edit, "create", interrupt_once)
    errors = [future.exception(60) for future in together(reminders())]
    assert [type(error) for error in errors if error] == [OutOfTime]
    assert len(reg.list()) == CALLERS - 1


@pytest.mark.postgres
def test_a_delay_never_counts_from_before_its_call(server, registries, monkeypatch):
    monkeypatch.setattr("schedule_core._store.sharing._LONGEST_WAIT", 600)
    registry, latecomers = registries(server.new_store()), []
    session = registry._store.database.session

    @contextmanager
    def slow_to_answer(mode, **options):
        with session(mode, **options) as opened:  # the server has read its clock
            if not latecomers:
                time.sleep(0.02)
                latecomers.append((time.time(), threads.submit(registry.create, "second", after=60)))
                eventually(lambda: registry._shared_commits._waiting)
            yield opened

    monkeypatch.setattr(registry._store.database, "session", slow_to_answer)
    with ThreadPoolExecutor(1) as threads:
        registry.create("first", after=60)
    ((called_at, future),) = latecomers
    assert future.result().scheduled_at.timestamp() > called_at + 60 - 0.002  # times are whole milliseconds
