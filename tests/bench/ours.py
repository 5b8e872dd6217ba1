"""schedule-core at its default settings, through its public interface."""

import json
import os
import time

import schedule_core
from schedule_core import ScheduleRegistry

from . import harness
from .harness import PAYLOAD, Tally, rate

DAY = 86_400
RULES = {
    "ordered": lambda n: {"after": 1 + n / 1000},
    "scattered": lambda n: {"after": 1 + scatter(n) / 10_000},
    "every": lambda n: {"every": DAY + scatter(n) // 10_000},
    # Thousands of distinct lines and zones, so that no cache flatters the figure.
    "cron": lambda n: {
        "cron": f"{scatter(n) % 60} {scatter(n) // 60 % 24} * * *",
        "time_zone": ("Asia/Tokyo", "Europe/Berlin")[n % 2],
    },
}


def scatter(n):
    """Below about a million, and in an order unrelated to that of `n`."""
    return n * 618_034 % 1_000_003


def fill(db, overdue, waiting=0, rule="scattered"):
    """Store schedules that fell due while no worker was running, and others that are far from due."""
    with ScheduleRegistry(db, now=lambda: time.time() - 3.5 * DAY) as registry:
        registry.create_many({"prompt": "work", "payload": PAYLOAD, "after": 400 * DAY} for _ in range(waiting))
        registry.create_many({"prompt": "work", "payload": PAYLOAD, **RULES[rule](n)} for n in range(overdue))


def _check_recorded(db, count):
    with ScheduleRegistry(db) as registry:
        ran, after = 0, None
        while page := registry.list(status="all", limit=10_000, after_id=after):
            ran, after = ran + sum(record.dispatch_count > 0 for record in page), page[-1].id
    assert ran == count


def drain(db, count):
    tally, began = Tally(count), time.perf_counter()
    with ScheduleRegistry(db, executor=lambda record: tally(record.payload)):
        tally.wait()
    seconds, memory = time.perf_counter() - began, harness.peak_memory()  # dispose has recorded every outcome
    _check_recorded(db, count)
    return {"rate": count / seconds, "memory": memory}


def drain_async(db, count):
    import asyncio

    tally, registry = Tally(count), schedule_core.AsyncScheduleRegistry

    async def execute(record):
        tally(record.payload)

    async def main():
        async with registry(db, executor=execute):
            await asyncio.to_thread(tally.wait)

    measured = rate(count, lambda: asyncio.run(main()))
    _check_recorded(db, count)
    return {"rate": measured}


def _application(db, tally, **options):
    from schedule_core.tasks import Scheduler

    app = Scheduler(db, **options)

    @app.task(name="work")
    def work(payload: str) -> None:
        tally(payload)

    return app, work


def fill_tasks(db, count):
    """One task enqueued through its interface, then copied."""
    app, work = _application(db, None, now=lambda: time.time() - DAY)
    model = work.enqueue(PAYLOAD)
    same = {name: getattr(model, name) for name in ("prompt", "job", "payload", "queue", "created_by", "max_attempts")}
    app.registry.create_many(same | RULES["scattered"](n) for n in range(count - 1))


def drain_tasks(db, count):
    app, _ = _application(db, tally := Tally(count))

    def work():
        with app:
            tally.wait()

    measured = rate(count, work)
    _check_recorded(db, count)
    return {"rate": measured}


def share_of_drain(db, start):
    """One of several workers. Returns how many it ran, and when it saw that all were recorded."""
    tally = Tally(0)
    with ScheduleRegistry(db, executor=lambda record: tally(record.payload), autostart=False) as registry:
        time.sleep(start - time.time())
        registry.start()
        seen = -1
        while seen < (seen := len(tally.calls)) or registry.list(limit=1):
            time.sleep(0.05)
        return len(tally.calls), time.time()


def lateness(db, count, spacing):
    tally = Tally(count)
    with ScheduleRegistry(
        db, executor=lambda record: tally(record.payload, record.scheduled_at.timestamp())
    ) as registry:
        registry.create_many({"prompt": "work", "payload": PAYLOAD, "after": 1 + n * spacing} for n in range(count))
        tally.wait()
    return tally.lateness()


def lateness_from_elsewhere(db, count, spacing):
    tally = Tally(count)
    with ScheduleRegistry(db, executor=lambda record: tally(record.payload, record.scheduled_at.timestamp())):
        harness.fresh("ours.create_just_ahead", db, count, spacing)
        tally.wait()
    return tally.lateness()


def create_just_ahead(db, count, spacing):
    with ScheduleRegistry(db) as registry:
        for _ in range(count):
            registry.create("work", after=0.01, payload=PAYLOAD)
            time.sleep(spacing)


def create(db, count, threads=1):
    with ScheduleRegistry(db) as registry:
        measured = harness.shared_rate(count, threads, lambda: registry.create("work", after=DAY, payload=PAYLOAD))
        assert registry.stats().counts["scheduled"] == count
    return measured


def create_async(db, count, together):
    import asyncio

    async def main():
        async with schedule_core.AsyncScheduleRegistry(db) as registry:
            began = time.perf_counter()
            for _ in range(count // together):
                await asyncio.gather(*(registry.create("work", after=DAY, payload=PAYLOAD) for _ in range(together)))
            measured = count / (time.perf_counter() - began)
            assert (await registry.stats()).counts["scheduled"] == count
        return measured

    return asyncio.run(main())


def create_many(db, count):
    items = [{"prompt": "work", "after": DAY + scatter(n), "payload": PAYLOAD} for n in range(count)]
    with ScheduleRegistry(db) as registry:
        measured = rate(count, lambda: registry.create_many(items))
        assert registry.stats().counts["scheduled"] == count
    return measured


def first_call(db, mark_first=False):
    """Milliseconds from opening to the first executor call. The control first marks what is overdue."""
    import sqlite3

    tally, began = Tally(1), time.time()
    if mark_first:
        with sqlite3.connect(db) as connection:
            connection.execute("UPDATE schedules SET last_error = 'overdue' WHERE scheduled_at <= ?", [began * 1000])
    with ScheduleRegistry(db, executor=lambda record: tally(record.payload, began)):
        tally.wait()
    return tally.calls[0] * 1e3


def idle(db, seconds):
    with ScheduleRegistry(db, executor=print):
        return harness.idle(seconds)


def hang(db):
    def execute(record):
        print(flush=True)
        time.sleep(600)

    ScheduleRegistry(db, executor=execute).run_forever()


def takeover(db):
    """Seconds from SIGKILL, in mid-job, until a worker that was already running starts the job again."""
    fill(db, 1)
    victim, tally = harness.launch("ours.hang", db), Tally(1)
    victim.stdout.readline()
    with ScheduleRegistry(db, executor=lambda record: tally(record.payload, killed)):
        time.sleep(0.02)  # the worst moment: just after the survivor's poll
        killed = time.time()
        victim.kill()
        tally.wait()
    victim.wait()
    return tally.calls[0]


def timer_design(db, design, waiting, count, spacing):
    """Lateness, memory and the answer to a clock step: for the driver, and for two simpler designs."""
    import threading

    step, tally, stepped = [0], Tally(count), Tally(1)

    def execute(record):
        stepped(PAYLOAD, step_at) if record.prompt == "far" else tally(PAYLOAD, record.scheduled_at.timestamp())

    def poll():
        while True:
            registry.sweep()
            time.sleep(1)

    threading.stack_size(256 << 10)
    registry = ScheduleRegistry(db, executor=execute, now=lambda: time.time() + step[0], autostart=design == "driver")
    start = time.time() + 2 + waiting / 2_000  # time enough to start every timer
    registry.create_many({"prompt": "work", "after": start - time.time() + n * spacing} for n in range(count))
    registry.create("far", after=3_600)
    if design == "polling":
        threading.Thread(target=poll, daemon=True).start()
    after = None
    while design == "timers" and (page := registry.list(limit=1_000, after_id=after)):
        after = page[-1].id
        for record in page:
            timer = threading.Timer(record.scheduled_at.timestamp() - time.time(), registry.sweep)
            timer.daemon = True
            timer.start()
    tally.wait()
    time.sleep(0.3)  # so that the last outcome is not what wakes the driver
    step_at, step[0] = time.time(), 3_600
    noticed = stepped.calls[0] if stepped.all_done.wait(5) else float("inf")
    print(json.dumps(tally.lateness() | {"memory": harness.peak_memory(), "step": noticed}), flush=True)
    os._exit(0)  # thousands of timers are still waiting
