"""What one job costs, in milliseconds of CPU, beside many queues, workers or runs."""

import asyncio
import json
import os
import subprocess
import sys
import time

from schedule_core import AsyncScheduleRegistry, ScheduleRegistry

from . import harness
from .harness import PAYLOAD, Tally

JOBS, SPACING = 200, 0.02


def produce(db, after=0):
    with ScheduleRegistry(db) as registry:
        for _ in range(JOBS):
            registry.create("work", after=after, payload=PAYLOAD)
            time.sleep(SPACING)
        while registry.list(queue="default", limit=1):
            time.sleep(SPACING)


def _cost_here(db, tally):
    began = time.process_time()
    harness.fresh("crowds.produce", db)
    tally.wait()
    return (time.process_time() - began) / JOBS * 1e3


def queues(db, count):
    """One is busy, and a tenth of the others have work for another day."""
    tally, others = Tally(JOBS), [f"queue-{n}" for n in range(count - 1)]
    with ScheduleRegistry(db, executor=lambda record: tally(record.payload), queues=["default", *others]) as registry:
        registry.create_many({"prompt": "later", "after": "1d", "queue": name} for name in others[::10])
        return _cost_here(db, tally)


def coroutines(db, count):
    tally, started = Tally(JOBS), Tally(count)

    async def main():
        over = asyncio.Event()

        async def execute(record):
            (started if record.queue == "long" else tally)(record.payload)
            if record.queue == "long":
                await over.wait()

        options = {"executor": execute, "concurrency": count + 8, "queues": ["default", "long"]}
        async with AsyncScheduleRegistry(db, **options) as registry:
            await registry.create_many([{"prompt": "wait", "after": 0, "payload": PAYLOAD, "queue": "long"}] * count)
            if count:
                await asyncio.to_thread(started.wait)
            cost = await asyncio.to_thread(_cost_here, db, tally)
            over.set()
        return cost

    return asyncio.run(main())


def one_of_many(db):
    """Works until its input ends. Returns how many it ran, and the CPU seconds that it used since the first line."""
    tally = Tally(0)
    with ScheduleRegistry(db, executor=lambda record: tally(record.payload)):
        print(flush=True)
        sys.stdin.readline()
        began = time.process_time()
        sys.stdin.read()
        return len(tally.calls), time.process_time() - began


def workers(db, count, after=0):
    ScheduleRegistry(db).dispose()
    fleet = [harness.launch("crowds.one_of_many", db, stdin=subprocess.PIPE) for _ in range(count)]
    for worker in fleet:
        worker.stdout.readline()
    for worker in fleet:
        os.write(worker.stdin.fileno(), b"\n")
    harness.fresh("crowds.produce", db, after)
    for worker in fleet:  # all at once, so that none idles while another shuts down
        worker.stdin.close()
    shares = [json.loads(worker.stdout.read()) for worker in fleet]
    assert sum(ran for ran, _ in shares) == JOBS
    return sum(seconds for _, seconds in shares) / JOBS * 1e3
