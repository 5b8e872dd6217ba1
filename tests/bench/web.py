"""`make bench-web`: what the dashboard's pages cost on a large store, and what ten open tabs cost a drain."""

import argparse
import itertools
import json
import logging
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack

from schedule_core import GiveUp, ScheduleRegistry
from schedule_core.testing import ManualClock
from schedule_core.web import dashboard
from tests.rigs import postgres
from tests.rigs.stores import is_postgres, sql
from tests.web.serving import serving

from .harness import PAYLOAD, ROOT, fresh, in_turn, launch, result

DAY = 86_400
QUEUES = [f"queue-{number}" for number in range(10)]
TABS = ["/", "/", "/", "/", "/schedules", "/schedules", "/schedules/sch-1", "/runs", "/runs", "/workers"]
PAGES = [
    *("/", "/schedules", "/schedules?status=all", "/schedules?status=failed", "/schedules?queue=queue-3"),
    *("/schedules?owner=user-7", "/schedules?q=report", "/schedules?q=nowhere", "/schedules/sch-1"),
    *("/runs", "/runs?outcome=failures", "/runs?queue=queue-3", "/workers", "/metrics", "/healthz"),
]


def _work(count, after, prompt):
    for n in range(count):
        owner, queue = f"user-{n % 1000}", QUEUES[n * len(QUEUES) // count]
        yield {"prompt": f"{prompt} {n}", "payload": PAYLOAD, "after": after(n), "queue": queue, "created_by": owner}


def fill(db, size):
    """Enough recurring schedules to fill the timeline, with their history, and `size` that wait."""
    clock = ManualClock(time.time() - DAY)
    with ScheduleRegistry(db, executor=lambda record: None, now=clock, autostart=False) as registry:
        registry.create_many({"prompt": f"regular {n}", "cron": "*/20 * * * *", "time_zone": "UTC"} for n in range(8))
        clock.run(registry, DAY)
        registry.create_many(_work(size, lambda n: DAY + 3600 + n, "report"))


def add_due(db, count):
    with ScheduleRegistry(db, now=lambda: time.time() - 3600) as registry:
        registry.create_many(_work(count, lambda n: 1 + n / 1000, "receipt"))


def drain(db, count):
    """One run in a thousand fails."""
    logging.disable()
    calls, all_done = itertools.count(1), threading.Event()

    def execute(record):
        if (call := next(calls)) == count:
            all_done.set()
        if call % 1000 == 0:
            raise GiveUp("refused")

    began, cpu = time.perf_counter(), time.process_time()
    with ScheduleRegistry(db, executor=execute, queues=QUEUES):
        assert all_done.wait(880)
    return {"rate": count / (time.perf_counter() - began), "cpu": (time.process_time() - cpu) / count * 1e6}


def pages(db, paths):
    """In milliseconds, over HTTP. The CPU time is that of the server and the client, but not PostgreSQL's."""

    def once(path):
        began, cpu = time.perf_counter(), time.process_time()
        assert client.get(path).status == 200
        return {"wall": (time.perf_counter() - began) * 1e3, "cpu": (time.process_time() - cpu) * 1e3}

    with serving(dashboard(db, authorize=lambda request: True, allow_changes=True)) as client:
        return in_turn(5, **{path: lambda path=path: once(path) for path in paths})


def tabs(db):
    """Ten visible tabs, refreshing as the script does, until the input closes. Returns their share of a core."""
    closed, statuses = threading.Event(), []

    def tab(path, rest):
        rest *= random.random()
        while not closed.wait(rest):
            answer = client.get(path)
            statuses.append(answer.status)
            rest = float(answer.headers["x-refresh-after"])

    with serving(dashboard(db, authorize=lambda request: True)) as client:
        rests = [float(client.get(path).headers["x-refresh-after"]) for path in TABS * 2][len(TABS) :]
        threads = [threading.Thread(target=tab, args=each) for each in zip(TABS, rests, strict=True)]
        began, cpu = time.perf_counter(), time.process_time()
        for thread in threads:
            thread.start()
        print(json.dumps("open"), flush=True)
        sys.stdin.read()
        share = (time.process_time() - cpu) / (time.perf_counter() - began)
        closed.set()
        for thread in threads:
            thread.join()
    assert set(statuses) == {200}
    return {"share": share, "pages": len(statuses)}


def measure(db, size, rounds):
    def add(count):
        fresh("web.add_due", db, count)
        if is_postgres(db):
            sql(db, "ANALYZE")

    def show_pages(title, paths):
        print(f"\n| {title} | ms | of which CPU |\n|---|---|---|")
        for path, cost in fresh("web.pages", db, paths).items():
            print(f"| `{path}` | {cost['wall']:.0f} | {cost['cpu']:.0f} |", flush=True)

    def drained(count, watched=False):
        add(count)
        if not watched:
            return fresh("web.drain", db, count)
        watchers = launch("web.tabs", db, stdin=subprocess.PIPE)
        watchers.stdout.readline()
        return fresh("web.drain", db, count) | result(watchers)

    fresh("web.fill", db, size)
    add(size)
    show_pages(f"{size:,} overdue, and no worker yet", ["/", "/schedules", "/workers", "/metrics"])
    fresh("web.drain", db, size)
    show_pages(f"after {size:,} runs", PAGES)
    count = size // 4
    found = in_turn(rounds, alone=lambda: drained(count), watched=lambda: drained(count, watched=True))
    alone, watched = found["alone"], found["watched"]
    print(f"\n| draining {count:,} more | a second | CPU each |\n|---|---|---|")
    for name, figures in (("No tab", alone), ("Ten tabs", watched)):
        print(f"| {name} | {figures['rate']:,.0f} | {figures['cpu']:.0f} µs |")
    ratio = watched["rate"] / alone["rate"]
    print(f"\nWith tabs: {ratio:.2f}x. They took {watched['pages']:.0f} pages and {watched['share']:.1%} of a core.")


def main():
    parser = argparse.ArgumentParser(prog="make bench-web ARGS=", description=__doc__)
    parser.add_argument("store", nargs="?", choices=["sqlite", "postgres"], default="sqlite")
    parser.add_argument("--size", type=int, default=1_000_000, help="so many wait, and as many more have run")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with ExitStack() as stack:
        if options.store == "postgres":
            db = stack.enter_context(postgres.Server(fsync=True)).new_store()
        else:
            db = os.path.join(stack.enter_context(tempfile.TemporaryDirectory(dir=ROOT, prefix=".bench-")), "web.db")
        measure(db, options.size, options.rounds)


if __name__ == "__main__":
    main()
