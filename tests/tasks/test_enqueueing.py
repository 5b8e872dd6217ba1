"""When an enqueued call runs, and what is kept of it."""

import asyncio
import sqlite3
from contextlib import asynccontextmanager, closing, contextmanager
from decimal import Decimal
from pathlib import Path

import psycopg
import pytest

from schedule_core import JobSpec, ScheduleError
from schedule_core.tasks import Done, GiveUp, Retry, Scheduler, current_run
from tests.rigs.driving import be_impatient
from tests.scenarios.kit import DAY, HOUR, refused, t


def test_a_scheduler_opens_nothing_until_it_is_used_and_a_task_is_still_a_function(tmp_path):
    @Scheduler(tmp_path / "s.db").task(cron="@daily", time_zone="UTC")
    def double(n: int = 1) -> int:
        """Twice as much."""
        return 2 * n

    assert (double(2), double.__doc__, list(tmp_path.iterdir())) == (4, "Twice as much.", [])
    with pytest.raises(RuntimeError, match="only in a task"):
        current_run()


def test_calls_run_at_their_times_and_a_past_time_is_now(app, clock, calls):
    @app.task(after="1h")
    async def note(word: str):
        calls.append((word, current_run().occurrence_at))

    note.enqueue("default")
    note.using(after=5).using(at=t(60)).enqueue("at")
    note.using(at=t(-60)).enqueue("past")
    asyncio.run(note.using(at=t(0)).aenqueue("now"))
    note.using(every="50m", key="mine").enqueue("every")
    clock.run(app, HOUR)
    assert calls == [("past", t(0)), ("now", t(0)), ("at", t(60)), ("every", t(3000)), ("default", t(HOUR))]
    with refused("not_future"):
        note.using(every=60, until=t(0)).enqueue("ended")


def test_a_debounce_runs_once_after_the_last_call_with_its_arguments(app, clock, calls):
    @app.task
    def reindex(version: int):
        calls.append((version, clock.now))

    for version in (1, 2, 2):
        reindex.using(key="doc", debounce="10m").enqueue(version)
        clock.run(app, "9m")
    clock.run(app, "1h")
    assert calls == [(2, t(28 * 60))]


def test_with_a_key_calls_merge_while_they_wait_and_one_during_the_run_brings_another(app, clock, calls):
    @app.task(key="sync")
    def sync():
        calls.append(current_run().id)
        for _ in range(3 * (len(calls) == 1)):
            sync.enqueue()

    assert sync.enqueue().id == sync.enqueue().id
    clock.run(app, "1m")
    assert calls == ["sch-1", "sch-1"]


def test_a_call_with_the_same_key_and_rule_keeps_its_place(app, clock, calls):
    @app.task(key="k", backoff="1h", max_attempts=2)
    def sync(version: int):
        calls.append((version, current_run().attempt, clock.now))
        raise Retry

    for version in (1, 2, 3):
        sync.using(after=90).enqueue(version)
        clock.run(app, 60)
    clock.run(app, DAY)
    assert calls == [(2, 1, t(90)), (3, 2, t(90 + HOUR))]


def test_a_call_is_part_of_the_applications_transaction(app, db, store, clock, calls):
    task = app.task(name="note")(lambda word: calls.append(word))
    app.registry.list()
    with closing((sqlite3 if store == "sqlite" else psycopg).connect(db)) as connection:
        task.using(connection=connection).enqueue("undone")
        connection.rollback()
        task.using(connection=connection, at=t(-1)).enqueue("kept")
        connection.commit()
    clock.run(app, 0)
    assert calls == ["kept"]


@pytest.mark.parametrize("url", ["sqlite:///app.db", "sqlite+aiosqlite:///./app.db", "sqlite:///{}/app.db"])
def test_an_applications_sqlite_url_means_the_file_that_sqlalchemy_opens(tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    with Scheduler(url.format(tmp_path)) as app:
        assert Path(app.registry.location).samefile(tmp_path / "app.db")
    with refused("invalid_rule", "in memory"):
        Scheduler("sqlite:///:memory:").start()


def test_a_first_use_inside_a_transaction_on_a_new_file_says_what_to_do(tmp_path, monkeypatch):
    be_impatient(monkeypatch)
    app = Scheduler(tmp_path / "new.db")
    task = app.task(name="note")(lambda: None)
    with closing(sqlite3.connect(tmp_path / "new.db")) as connection:
        connection.execute("BEGIN IMMEDIATE")
        with pytest.raises(ScheduleError, match="use it once at start-up"):
            task.using(connection=connection).enqueue()
        connection.rollback()
        app.registry.stats()
        connection.execute("BEGIN IMMEDIATE")
        assert task.using(connection=connection).enqueue().id == "sch-1"
    app.close()


def test_what_a_task_returns_is_its_result_and_what_it_raises_is_its_outcome(app, clock):
    answers = [{"total": Decimal("1.50")}, "retry", Done(t(0), "said"), object(), GiveUp("no"), asyncio.sleep(0)]
    task = app.task(name="answer", max_attempts=1)(lambda n: answers[n])
    ids = [task.enqueue(n).id for n in range(len(answers))]
    assert clock.run(app, 0) == 4
    total, word, done, odd, slip, unawaited = (app.registry.runs(id)[0] for id in ids)
    assert (total.result, word.result) == ({"total": "1.50"}, "retry")
    assert (done.result, done.output) == ("2030-01-01T00:00:00Z", "said") and "not stored" in odd.result
    assert (slip.outcome, unawaited.outcome) == ("failed", "failed") and "awaitable" in unawaited.error


def test_a_task_gets_twenty_attempts(app, clock, calls):
    @app.task
    def flaky():
        calls.append(current_run().attempt)
        raise Retry("down")

    id = flaky.enqueue().id
    clock.run(app, DAY)
    assert calls == list(range(1, 21)) and app.registry.get(id).status == "failed"


def test_each_run_is_inside_around_which_sees_its_errors(apps, clock, calls):
    @contextmanager
    def outer(run):
        try:
            yield
        except KeyError:
            calls.append(f"{run.task.name} raised")
            raise

    @asynccontextmanager
    async def session(run):
        calls.append("open")
        yield

    app = apps(around=[outer, lambda run: session(run) if run.task.is_async else outer(run)])

    @app.task(name="a", max_attempts=1)
    async def a():
        raise KeyError

    a.enqueue()
    app.task(name="b", max_attempts=1)(lambda: {}[0]).enqueue()
    assert clock.run(app, 0) == 0 and calls == ["open", "a raised", "b raised", "b raised"]


def test_only_a_stored_call_of_a_known_task_runs(app, clock, calls):
    app.task(name="wipe", queue="default")(lambda: calls.append("ran"))
    app.registry.create("wipe", after=0, payload={})
    app.registry.create("wipe", after=0, payload={}, job=JobSpec("shell", "wipe"))
    app.registry.create("x", after=0, payload={}, job=JobSpec("task", "os.getpid"))
    assert clock.run(app, 0) == 0 and calls == []
    assert [run.outcome for run in app.registry.runs()] == ["snoozed"] * 3


@pytest.mark.parametrize("store", ["sqlite"])
def test_mistakes_are_refused_with_their_cause(app, store):
    task = app.task(name="plain", queue="shared", limit=1)(lambda: None)
    app.task(name="nightly", every="1d")(lambda: None)
    for mistake, code, words in [
        (lambda: task.using(max_attemps=1), "invalid_rule", "use max_attempts"),
        (lambda: task.enqueue(after=5), "invalid_rule", "using(after=...).enqueue"),
        (lambda: Scheduler("x", drain="soon"), "invalid_rule", "drain 'soon' is not a duration"),
        (lambda: Scheduler("x", drain=-1), "invalid_rule", "drain must be zero or more"),
        (lambda: app.run_forever(drain="soon"), "invalid_rule", "drain 'soon'"),
        (lambda: app.task(max_retries=3)(print), "invalid_rule", "use max_attempts"),
        (lambda: task.using(countdown=3), "invalid_rule", "use after"),
        (lambda: app.task(name="late", backoff="soon")(print), "invalid_rule", "late: backoff 'soon'"),
        (lambda: app.task(name="late", debounce="soon")(print), "invalid_rule", "late: debounce 'soon'"),
        (lambda: app.task(name="never", max_attempts=0)(print), "invalid_rule", "never: max_attempts"),
        (lambda: app.task(Scheduler.sweep), "invalid_rule", "Scheduler.sweep is a method"),
        (lambda: task.using(debounce=1).enqueue(), "invalid_rule", "needs a key"),
        (lambda: task.using(debounce=1, key="k", after=1).enqueue(), "invalid_selector", "debounce"),
        (lambda: task.using(key="nightly").enqueue(), "invalid_rule", "the recurring task nightly's"),
        (lambda: task.using(spread=5).enqueue(), "invalid_rule", "every or cron"),
        (lambda: app.task(name="other", aliases="plain")(print), "invalid_rule", "two tasks are called 'plain'"),
        (lambda: app.task(name="other", queue="shared", limit=2)(print), "invalid_rule", "different limits"),
        (lambda: app.task(lambda: None), "invalid_rule", "name="),
        (lambda: app.task("nightly"), "invalid_rule", "must be a function"),
        (lambda: app.task(name="lazy")(lambda: (yield)), "invalid_rule", "generator"),
        (lambda: Scheduler("x", around=closing(None)), "invalid_rule", "a function from a run"),
        (lambda: Scheduler("x", concurency=1), "invalid_rule", "use concurrency"),
    ]:
        with refused(code, words):
            mistake()
    app.task(name="needy", every="1d")(lambda user: None)
    with refused("invalid_rule", "nothing can give it 'user'"):
        app.start()
    assert app.registry.list() == []
