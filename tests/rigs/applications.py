"""Each kind of connection that `connection=` takes, behind one async face."""

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from inspect import isawaitable
from urllib.parse import unquote

import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from schedule_core import AsyncScheduleRegistry, ScheduleRegistry

SYNC_DRIVERS = ("sqlite+pysqlite", "postgresql+psycopg", "postgresql+psycopg2")
ASYNC_DRIVERS = ("sqlite+aiosqlite", "postgresql+psycopg_async", "postgresql+asyncpg")
SYNC = [f"{kind} {driver}" for kind in ("Session", "Connection") for driver in SYNC_DRIVERS]
SYNC += ["plain sqlite+pysqlite", "plain postgresql+psycopg"]
ASYNC = [f"{kind} {driver}" for kind in ("Session", "Connection") for driver in ASYNC_DRIVERS]
ASYNC += ["plain postgresql+psycopg_async"]
DJANGO = ["Django sqlite+pysqlite", "Django postgresql+psycopg"]


def for_each(kinds):
    """Gives a test `kind`, and the `store` that goes with it."""
    return pytest.mark.parametrize(
        ("kind", "store"),
        [
            pytest.param(kind, "sqlite", id=kind)
            if "sqlite" in kind
            else pytest.param(kind, "postgres", id=kind, marks=pytest.mark.postgres)
            for kind in kinds
        ],
    )


async def done(result):
    return await result if isawaitable(result) else result


def engine_for(driver, db, connect=None, **options):
    make = create_async_engine if driver in ASYNC_DRIVERS else create_engine
    if "sqlite" in driver:
        return make(f"{driver}:///{db}", connect_args=connect or {}, **options)
    from psycopg.conninfo import conninfo_to_dict

    settings = conninfo_to_dict(db) | (connect or {})
    if "asyncpg" in driver:
        settings["database"] = settings.pop("dbname")
        settings["server_settings"] = {"search_path": unquote(settings.pop("options")).rpartition("=")[2]}
    return make(f"{driver}://", connect_args=settings, **options)


class Application:
    def __init__(self, connection, registry, wrap=str):
        self.connection, self.registry, self._wrap = connection, registry, wrap

    async def call(self, name, *args, **kwargs):
        return await done(getattr(self.registry, name)(*args, **kwargs, connection=self.connection))

    async def execute(self, statement):
        result = await done(self.connection.execute(self._wrap(statement)))
        return [tuple(row) for row in await done(result.fetchall())] if statement.startswith("SELECT") else None

    async def end(self, how):
        await done(getattr(self.connection, how)())

    async def savepoint(self):
        """Returns what rolls back to it."""
        if self._wrap is text:
            nested = await done(self.connection.begin_nested())
            return lambda: done(nested.rollback())
        await self.execute("SAVEPOINT theirs")
        return lambda: self.execute("ROLLBACK TO theirs")


class DjangoApplication:
    """Always inside atomic(). Django refuses to work on a loop's thread."""

    def __init__(self, registry):
        from django.db import connection, transaction

        self.connection, self.registry, self._transaction = connection, registry, transaction
        self._thread, self._blocks = ThreadPoolExecutor(1), []

    def on_its_thread(self, function):
        return asyncio.wrap_future(self._thread.submit(function))

    def begin(self):
        self._blocks.append(self._transaction.atomic())
        self._blocks[-1].__enter__()

    def leave(self, how):
        self._transaction.set_rollback(how == "rollback")
        self._blocks.pop().__exit__(None, None, None)

    async def call(self, name, *args, **kwargs):
        return await self.on_its_thread(
            lambda: getattr(self.registry, name)(*args, **kwargs, connection=self.connection)
        )

    async def execute(self, statement):
        def run():
            with self.connection.cursor() as cursor:
                cursor.execute(statement)
                return cursor.fetchall() if cursor.description else None

        return await self.on_its_thread(run)

    async def end(self, how):
        await self.on_its_thread(lambda: self.leave(how))
        await self.on_its_thread(self.begin)

    async def savepoint(self):
        await self.on_its_thread(self.begin)
        return lambda: self.on_its_thread(lambda: self.leave("rollback"))


def django_database(db):
    if not db.startswith("postgresql://"):
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": db, "OPTIONS": {}}
    from psycopg.conninfo import conninfo_to_dict

    options = conninfo_to_dict(db)
    return {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname"), "OPTIONS": options}


@asynccontextmanager
async def _django(db, registry):
    import django
    from django.conf import settings
    from django.db import connections

    if not settings.configured:
        # With a TIME_ZONE, Django would set the TZ of this whole process.
        settings.configure(DATABASES={"default": django_database(db)}, LOGGING_CONFIG=None, TIME_ZONE=None)
        django.setup()
    connections.settings["default"].update(django_database(db))  # each thread makes its connection from this
    app = DjangoApplication(registry)
    await app.on_its_thread(app.begin)
    try:
        yield app
    finally:
        await app.on_its_thread(lambda: (app.leave("rollback"), app.connection.close()))


@asynccontextmanager
async def application(kind, db, *, asyncio_front=False, registry=None, **engine_options):
    """Nothing has been sent on its connection yet. `registry` holds the registry's options."""
    wrapper, driver = kind.split()
    front = AsyncScheduleRegistry if asyncio_front or driver in ASYNC_DRIVERS else ScheduleRegistry
    opened = front(db, **registry or {})
    try:
        await done(opened.start())
        if wrapper == "Django":
            async with _django(db, opened) as app:
                yield app
        elif wrapper == "plain" and "sqlite" in driver:
            with closing(sqlite3.connect(db, check_same_thread=False)) as connection:
                yield Application(connection, opened)
        elif wrapper == "plain":
            import psycopg

            connection = await done((psycopg.AsyncConnection if kind in ASYNC else psycopg.Connection).connect(db))
            try:
                yield Application(connection, opened)
            finally:
                await done(connection.close())
        else:
            engine = engine_for(driver, db, **engine_options)
            session = AsyncSession if kind in ASYNC else Session
            connection = session(engine) if wrapper == "Session" else await done(engine.connect())
            try:
                yield Application(connection, opened, text)
            finally:
                await done(connection.close())
                await done(engine.dispose())
    finally:
        await done(opened.dispose(0))
