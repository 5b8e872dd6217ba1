"""`connection=` with each library and driver that applications have."""

import asyncio
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from functools import wraps
from itertools import count

import pytest
from sqlalchemy import event
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session, async_sessionmaker
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from schedule_core import AsyncScheduleRegistry
from schedule_core._db import lending
from tests.rigs.applications import ASYNC, DJANGO, SYNC, application, done, engine_for, for_each
from tests.rigs.stores import connect, eventually, is_postgres, sql
from tests.scenarios.kit import prompts, refused

ALL = SYNC + ASYNC + DJANGO
SESSIONS = [kind for kind in ALL if kind.startswith("Session")]
ORDER = "INSERT INTO orders VALUES ('tea')"
ODD = "caf\u00e9 \U0001f642 ' \\' \" %s %(now)s :now $1 ?; --"


def on_a_loop(test):
    return wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


@pytest.fixture
def reg(reg, db):
    sql(db, "CREATE TABLE orders (item TEXT)")
    return reg


@pytest.fixture
def options(clock):
    return {"now": clock}


def stored(db, reg):
    return len(sql(db, "SELECT * FROM orders")), prompts(reg.list())


@for_each(ALL)
@on_a_loop
async def test_calls_share_the_fate_of_the_transaction_and_its_savepoints(kind, db, reg, options):
    async with application(kind, db, registry=options) as app:
        for ending, expected in (("rollback", (0, [])), ("commit", (0, ["first"]))):
            await app.call("create", "first", after=5)  # nothing else begins this transaction, or is in it
            assert reg.list() == []
            await app.end(ending)
            assert stored(db, reg) == expected

        await app.execute(ORDER)
        undo = await app.savepoint()
        await app.call("create", "undone", after=5)
        await undo()
        twice = [{"prompt": "refused", "after": 1, "key": "k"}] * 2  # the first is written before the refusal
        with refused("not_future"):
            await app.call("create_many", [*twice, {"prompt": "p", "at": "2001-01-01T00:00:00Z"}])
        await app.call("create", "last", after=5)
        assert stored(db, reg) == (0, ["first"])
        await app.end("commit")
    assert stored(db, reg) == (1, ["first", "last"])


@for_each([*SESSIONS, *DJANGO])
@on_a_loop
async def test_every_call_gives_what_it_gives_without_a_connection(kind, db, reg, options):
    finished = reg.create("finished", after=0)
    reg.sweep()
    running = reg.create("running", after=0)
    reg.claim()
    async with application(kind, db, registry=options) as app:
        made = await app.call("create", ODD, cron="0 9 * * *", time_zone="UTC", key=ODD, payload={ODD: [0.1, -(2**70)]})
        assert (made.prompt, made.key, made.payload) == (ODD, ODD, {ODD: [0.1, -(2**70)]})
        assert await app.call("get", ODD) == made
        assert (await app.call("pause", ODD)).status == "paused"
        assert (await app.call("resume", ODD)).status == "scheduled"
        await app.call("run_now", ODD)
        changed = await app.call("update", ODD, prompt="changed")
        again = await app.call("rerun", finished.id)
        assert await app.call("stop", running.id)
        assert [await app.call("delete", running.id), await app.call("delete", running.id)] == [True, False]
        await app.end("commit")
    assert reg.list() == [changed, again]


@for_each(SESSIONS)
@on_a_loop
async def test_an_engine_that_autocommits_does_so_here_too(kind, db, reg, options):
    async with application(kind, db, registry=options, isolation_level="AUTOCOMMIT") as app:
        await app.call("create", "p", after=5)
        assert prompts(reg.list()) == ["p"]


@for_each(["Session sqlite+pysqlite", "Connection sqlite+pysqlite", "Session sqlite+aiosqlite"])
@on_a_loop
async def test_an_engine_that_sends_its_own_begin_keeps_a_released_savepoint_undoable(kind, db, reg, options):
    async with application(kind, db, registry=options, connect={"isolation_level": None}) as app:
        engine = getattr(app.connection, "sync_session", app.connection)
        engine = engine.get_bind() if isinstance(engine, Session) else engine
        event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE"))
        nested = await done(app.connection.begin_nested())
        await app.call("create", "p", after=5)
        await done(nested.commit())
        await app.end("rollback")
    assert reg.list() == []


@for_each([kind for kind in SESSIONS if "postgresql" in kind])
@on_a_loop
async def test_no_setting_or_prepared_statement_is_left_behind(kind, db, reg, options):
    looks = ["SELECT name, setting FROM pg_settings", "SELECT statement FROM pg_prepared_statements"]
    encoding = {} if "asyncpg" in kind else {"client_encoding": "LATIN1"}
    async with application(kind, db, registry=options, connect=encoding) as app:
        await app.execute("SET LOCAL search_path = public")
        await app.execute("SET LOCAL standard_conforming_strings = off")
        await app.execute("SELECT 1")
        before = [sorted(await app.execute(look)) for look in looks]
        assert (await app.call("create", ODD, after=5, key=ODD)).prompt == ODD
        assert [sorted(await app.execute(look)) for look in looks] == before
        await app.end("commit")
    assert reg.get(ODD).prompt == ODD


@for_each([kind for kind in SESSIONS if "postgresql" in kind])
@on_a_loop
async def test_each_drivers_errors_become_ours(kind, db, reg, options):
    async with application(kind, db, registry=options, isolation_level="REPEATABLE READ") as app:
        await app.execute(ORDER)
        reg.create("theirs", after=5, key="k")
        with refused("store_busy", "try again"):
            await app.call("create", "ours", after=5, key="k")
        await app.end("commit")
        ((pid,),) = await app.execute("SELECT pg_backend_pid()")
        await asyncio.to_thread(sql, db, f"SELECT pg_terminate_backend({pid}, 5000)")
        with refused("store_error"):
            await app.call("create", "ours", after=5)
    assert stored(db, reg) == (1, ["theirs"])


@for_each(ASYNC)
@on_a_loop
async def test_a_call_that_is_cancelled_at_any_statement_is_whole_or_undone(kind, db, reg, options, monkeypatch):
    wait, loop, sent = lending._LoopLoan.wait, asyncio.get_running_loop(), []

    def cancel_in_time(loan, step):
        sent.append(call.done())
        if len(sent) >= moment:  # and again at each later statement, as anyio does
            loop.call_soon_threadsafe(loop.call_soon, loop.call_soon, loop.call_soon, call.cancel)
        return wait(loan, step)

    monkeypatch.setattr(lending._LoopLoan, "wait", cancel_in_time)
    async with application(kind, db, registry=options) as app:
        for moment in count(1):
            await app.execute(ORDER)
            sent.clear()
            call = asyncio.create_task(app.call("create", str(moment), after=5))
            await asyncio.wait([call])
            await app.end("commit")
            assert not any(sent)
            if len(sent) < moment:
                break
    orders, made = stored(db, reg)
    assert orders == moment > 5
    assert str(moment) in made and len(made) <= 3  # only its last statements are too late to undo
    assert len(reg.events()) == len(made)


@for_each(SYNC + ASYNC)
@on_a_loop
async def test_a_call_that_is_cancelled_while_it_waits_for_a_lock_changes_nothing(kind, db, reg, options):
    reg.create("old", after=5, key="k")
    waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
    async with application(kind, db, registry=options, asyncio_front=True) as app:
        with closing(connect(db)) as holder:
            reg.pause("k", connection=holder)
            call = asyncio.create_task(app.call("update", "k", prompt="new"))
            if is_postgres(db):
                await asyncio.to_thread(eventually, lambda: sql(db, waiting))
            else:
                await asyncio.to_thread(eventually, lambda: "schedule-call" in {t.name for t in threading.enumerate()})
            call.cancel()
            if is_postgres(db) and kind in ASYNC:
                await asyncio.wait([call])
            else:  # nothing can interrupt these, so the call lasts as long as it uses the connection
                assert (await asyncio.wait([call], timeout=0.02))[1] == {call}
        with pytest.raises(asyncio.CancelledError):
            await call
        await app.execute(ORDER)
        await app.end("commit")
    assert stored(db, reg) == (1, ["old"])


@for_each(["Session sqlite+aiosqlite", "Session postgresql+asyncpg"])
@on_a_loop
async def test_the_holder_of_a_lock_does_not_queue_behind_calls_that_wait_for_it(kind, db, reg, options):
    reg.create("p", after=5, key="k")
    async with application(kind, db, registry=options) as app:
        await app.call("pause", "k")
        others = asyncio.gather(*(app.registry.resume("k") for _ in range(40)))
        await asyncio.sleep(0)
        await app.call("update", "k", prompt="new")
        await app.end("commit")
        assert set(prompts(await others)) == {"new"}


@for_each(["Session sqlite+aiosqlite", "plain postgresql+psycopg_async"])
@on_a_loop
async def test_calls_that_are_gathered_on_one_connection_do_not_undo_each_other(kind, db, reg, options):
    async with application(kind, db, registry=options) as app:
        calls = [app.call(*call, after=5) for n in range(5) for call in (("create", str(n)), ("update", "unknown"))]
        await asyncio.gather(*calls, return_exceptions=True)
        await app.end("commit")
    assert prompts(reg.list()) == list("01234")


@pytest.mark.parametrize("worker_is", ["this registry", "another"])
@for_each([kind for kind in ALL if "sqlite" in kind and "plain" not in kind])
@on_a_loop
async def test_a_commit_on_sqlite_wakes_workers(kind, db, registries, worker_is):
    ran = threading.Semaphore(0)
    worker = {"executor": lambda rec: ran.release(), "poll": "1h"}
    if worker_is == "another":
        registries(db, **worker)
    async with application(kind, db, registry={} if worker_is == "another" else worker) as app:
        await done(app.registry.create("p", after=0))
        assert await asyncio.to_thread(ran.acquire, timeout=20)  # so the worker's first poll is over
        for _ in range(2):
            await app.call("create", "p", after=0)
            await app.end("commit")
            assert await asyncio.to_thread(ran.acquire, timeout=20)


@on_a_loop
async def test_a_scoped_session_is_the_callers_own(path):
    engine, async_engine = engine_for("sqlite+pysqlite", path), engine_for("sqlite+aiosqlite", path)
    by_thread = scoped_session(sessionmaker(engine))
    by_task = async_scoped_session(async_sessionmaker(async_engine), asyncio.current_task)
    async with AsyncScheduleRegistry(path) as reg:
        await reg.create("thread", after=60, connection=by_thread)
        by_thread.commit()
        await reg.create("task", after=60, connection=by_task)
        await by_task.commit()
        assert prompts(await reg.list()) == ["thread", "task"]
    engine.dispose()
    await async_engine.dispose()


@for_each(ASYNC)
@on_a_loop
async def test_the_sync_registry_refuses_an_async_connection(kind, db, reg):
    async with application(kind, db) as app:
        given = type(app.connection)
        with refused("invalid_rule", f"{given.__module__}.{given.__name__}: it is async, so await a task's aenqueue"):
            reg.create("p", after=5, connection=app.connection)


@for_each(["Django sqlite+pysqlite"])
@on_a_loop
async def test_anything_else_is_refused_by_name_with_what_to_pass(kind, db, reg):
    engine, async_engine = engine_for("sqlite+pysqlite", db), engine_for("sqlite+aiosqlite", db)
    async with application(kind, db) as app, AsyncScheduleRegistry(db) as front:
        with closing(sqlite3.connect(db)) as plain:
            for given, message in [
                (engine, "sqlalchemy.engine.base.Engine: pass a Session, Connection"),
                (sessionmaker(engine), "sqlalchemy.orm.session.sessionmaker: pass a Session"),
                (plain.cursor(), "sqlite3.Cursor: pass a Session"),
                (Session(), "pass session.connection("),
                (AsyncSession(async_engine).sync_session, "pass its AsyncSession"),
                (app.connection, "inside sync_to_async"),
            ]:
                with refused("invalid_rule", message):
                    await front.create("p", after=5, connection=given)
    assert reg.list() == []


def test_no_library_is_imported_to_recognise_a_connection(path):
    program = """if True:
        import sqlite3, sys, schedule_core
        with schedule_core.ScheduleRegistry(sys.argv[1]) as reg:
            reg.create("p", after=0, connection=sqlite3.connect(sys.argv[1]))
            try:
                reg.get("k", connection=object())
            except schedule_core.InputError:
                print(*sys.modules)"""
    loaded = set(subprocess.check_output([sys.executable, "-c", program, path], text=True).split())
    assert "sqlite3" in loaded
    assert not {"sqlalchemy", "django", "aiosqlite", "asyncpg", "psycopg", "psycopg2", "asyncio"} & loaded
