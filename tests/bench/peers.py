"""Other schedulers and queues, each in its best documented form. Each imports only what it needs."""

import pickle
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime

from . import harness
from .harness import PAYLOAD, Tally, rate

tally = Tally(0)


def _huey(db, **options):
    from huey import SqliteHuey

    huey = SqliteHuey(filename=db, **options)
    return huey, huey.task(name="work")(lambda payload: tally(payload))


def huey_create(db, count, synced=True, threads=1):
    huey, work = _huey(db, **({} if synced else {"fsync": False}))
    measured = harness.shared_rate(count, threads, lambda: work(PAYLOAD))
    assert huey.pending_count() == count
    return measured


def huey_drain(db, count):
    huey, _ = _huey(db, fsync=False)
    consumer, tally.expected = huey.create_consumer(initial_delay=0.01, max_delay=0.01), count
    measured = rate(count, lambda: (consumer.start(), tally.wait()))
    consumer.stop(graceful=True)
    assert huey.pending_count() == 0
    return {"rate": measured}


def apscheduler_job(payload, due):
    tally(payload, due)


def _apscheduler(db):
    from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
    from apscheduler.schedulers.background import BackgroundScheduler

    def build():
        store = SQLAlchemyJobStore(url=f"sqlite:///{db}")
        return BackgroundScheduler(
            {}, jobstores={"default": store}, job_defaults={"misfire_grace_time": None}, timezone=UTC
        )

    with closing(sqlite3.connect(db)) as connection:
        connection.execute("PRAGMA journal_mode=WAL")
    import sqlalchemy.dialects.sqlite  # noqa: F401  (so that no import is timed as start-up)

    return build


def _add(scheduler, due):
    scheduler.add_job(apscheduler_job, "date", run_date=datetime.fromtimestamp(due, UTC), args=[PAYLOAD, due])


def apscheduler_fill(db, count, offset):
    """One job made through its interface, then copied, since making 100,000 that way takes a minute."""
    scheduler = _apscheduler(db)()
    scheduler.start(paused=True)
    _add(scheduler, time.time() + offset)
    with closing(sqlite3.connect(db)) as connection, connection:
        ((due, state),) = connection.execute("SELECT next_run_time, job_state FROM apscheduler_jobs")
        copies = ((str(n), due, pickle.dumps(pickle.loads(state) | {"id": str(n)})) for n in range(count - 1))
        connection.executemany("INSERT INTO apscheduler_jobs VALUES (?, ?, ?)", copies)


def apscheduler_lateness(db, count, spacing):
    scheduler, tally.expected, start = _apscheduler(db)(), count, time.time() + 2
    scheduler.start()
    for n in range(count):
        _add(scheduler, round(start + n * spacing, 3))
    assert time.time() < start
    tally.wait()
    scheduler.shutdown()
    return tally.lateness()


def apscheduler_first_call(db):
    import os

    build, tally.expected, began = _apscheduler(db), 1, time.time()
    build().start()
    tally.wait()
    print((time.time() - began) * 1e3, flush=True)
    os._exit(0)  # it would go on through the whole backlog


def apscheduler_idle(db, seconds):
    _apscheduler(db)().start()
    return harness.idle(seconds)


def _pgqueuer(url, work):
    import asyncpg
    import uvloop
    from pgqueuer import AsyncpgDriver, Queries

    async def main():
        connection = await asyncpg.connect(url)
        try:
            return await work(Queries(AsyncpgDriver(connection)))
        finally:
            await connection.close()

    return uvloop.run(main())


def pgqueuer_fill(url, count):
    async def work(queries):
        await queries.install()
        await queries.enqueue(["work"] * count, [PAYLOAD.encode()] * count, [0] * count)

    _pgqueuer(url, work)


def pgqueuer_share_of_drain(url, start):
    from pgqueuer import QueueManager
    from pgqueuer.types import QueueExecutionMode

    async def work(queries):
        manager = QueueManager(queries)

        @manager.entrypoint("work")
        async def handle(job):
            tally(job.payload.decode())

        time.sleep(start - time.time())
        await manager.run(batch_size=500, mode=QueueExecutionMode.drain)
        return len(tally.calls), time.time()

    return _pgqueuer(url, work)
