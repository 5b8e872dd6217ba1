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
from contextlib import ExitStack, closing, contextmanager

from schedule_core import GiveUp, ScheduleRegistry
from schedule_core._db.sqlite.session import place_of
from schedule_core._db.tables import EVENTS, SCHEDULES
from schedule_core._store import counters
from schedule_core.testing import ManualClock
from schedule_core.web import dashboard
from tests.rigs import postgres
from tests.rigs.stores import connect, is_postgres, sql
from tests.web.serving import serving

from .harness import PAYLOAD, ROOT, fresh, in_turn, launch, result

DAY = 86_400
QUEUES = [f"queue-{number}" for number in range(10)]
TABS = ["/", "/", "/", "/", "/schedules", "/schedules", "/schedules/sch-1", "/runs", "/runs", "/workers"]
FILTERS = ["status=all", "status=scheduled", "status=overdue", "status=failed", "status=dispatched", "queue=queue-3"]
FILTERS += ["owner=user-7", "q=report", "q=nowhere", "q=nowhere&status=all"]
PAGES = [
    *("/", "/schedules", *(f"/schedules?{each}" for each in FILTERS), "/schedules/sch-1"),
    *("/runs", "/runs?outcome=failures", "/runs?queue=queue-3", "/workers", "/metrics", "/healthz"),
]
COPIES = 100


def _work(count, after, prompt):
    for n in range(count):
        owner, queue = f"user-{n % 1000}", QUEUES[n * len(QUEUES) // count]
        yield {"prompt": f"{prompt} {n}", "payload": PAYLOAD, "after": after(n), "queue": queue, "created_by": owner}


def fill(db, size):
    """Enough recurring schedules to fill the timeline, with their history, `size` that have run and `size` that wait.

    The library makes and runs a hundredth of them, and the rest are copies, which takes a fraction of the time.
    The copies read like the real thing, though `verify` would not pass them.
    """
    clock, count = ManualClock(time.time() - DAY), size // COPIES
    with ScheduleRegistry(db, executor=lambda record: None, now=clock, autostart=False) as registry:
        registry.create_many({"prompt": f"regular {n}", "cron": "*/20 * * * *", "time_zone": "UTC"} for n in range(8))
        clock.run(registry, DAY)
        with _multiplied(db, registry._store, apart=count):
            add_due(db, count)
            drain(db, count)
        counters.fold(registry._store)  # as the worker would have
        with _multiplied(db, registry._store, apart=count * 1000):
            registry.create_many(_work(count, lambda n: DAY + 3600 + n, "report"))
    os.sync()


@contextmanager
def _multiplied(db, store, apart):
    """Repeats the rows that the block adds. Each copy falls due about `apart` milliseconds after the one before."""

    def last_numbers(tx):
        return tx.session.last_number("schedules"), tx.session.last_number("schedule_events")

    def copy(tx, number):
        ids, seqs, later = number * (last_id - first_id), number * (last_seq - first_seq), number * (apart // 16 * 16)
        steps = {"id": ids, "schedule": ids, "seq": seqs, "scheduled_at": later, "occurrence_at": later}
        steps["place"] = ids if is_postgres(db) else place_of(ids, later)
        for table, columns, which in (
            ("schedules", [*SCHEDULES, *([] if is_postgres(db) else ["place"])], "id"),
            ("schedule_events", EVENTS, "seq"),
        ):
            values = ", ".join(f"{name} + {steps[name]}" if name in steps else name for name in columns)
            first, last = (first_id, last_id) if which == "id" else (first_seq, last_seq)
            source = f"{table} WHERE {which} > {first} AND {which} <= {last}"
            tx.execute(f"INSERT INTO {table} ({', '.join(columns)}) SELECT {values} FROM {source}")
            tx.session.last_number(table, last + steps[which])

    first_id, first_seq = store.write(last_numbers)
    yield
    last_id, last_seq = store.write(last_numbers)
    for number in range(1, COPIES):
        store.write(copy, number)


def add_due(db, count):
    with ScheduleRegistry(db, now=lambda: time.time() - 3600) as registry:
        registry.create_many(_work(count, lambda n: 1 + n / 1000, "receipt"))


def fail_all(db, now):
    """As in an outage: all that waited has been tried once, and is put off until when it was due."""
    tried = f"delayed_until = scheduled_at, scheduled_at = {now}, timed_at = {now}, token = 1, attempt = 1"
    sql(db, f"UPDATE schedules SET {tried} WHERE status = 'scheduled'")
    if is_postgres(db):  # which would long have cleared away the old rows by itself
        with closing(connect(db)) as connection:
            connection.autocommit = True
            connection.execute("VACUUM schedules")
    os.sync()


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


def pages(db, ahead):
    """In milliseconds, over HTTP. The CPU time is that of the server and the client, but not PostgreSQL's."""

    def once(path):
        began, cpu = time.perf_counter(), time.process_time()
        assert client.get(path).status == 200
        return {"wall": (time.perf_counter() - began) * 1e3, "cpu": (time.process_time() - cpu) * 1e3}

    registry = ScheduleRegistry(db, now=(lambda: time.time() + ahead) if ahead else None)
    with registry, serving(dashboard(registry, authorize=lambda request: True, allow_changes=True)) as client:
        return in_turn(5, **{path: lambda path=path: once(path) for path in PAGES})


def whole_search(db):
    """Follow a search that finds nothing to its end, as the script does."""
    with serving(dashboard(db, authorize=lambda request: True)) as client:
        began, requests, path = time.perf_counter(), 0, "/schedules?q=nowhere&status=all"
        while path:
            requests, path = requests + 1, client.get(path).link("Search further")
        return {"seconds": time.perf_counter() - began, "requests": requests}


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
    def add(function, argument):
        fresh(function, db, argument)
        if is_postgres(db):
            sql(db, "ANALYZE")

    def drained(count, watched=False):
        add("web.add_due", count)
        if not watched:
            return fresh("web.drain", db, count)
        watchers = launch("web.tabs", db, stdin=subprocess.PIPE)
        watchers.stdout.readline()
        return fresh("web.drain", db, count) | result(watchers)

    began = time.perf_counter()
    add("web.fill", size)
    print(f"Filled in {time.perf_counter() - began:.0f} s.")
    today, later = (fresh("web.pages", db, ahead) for ahead in (0, 30 * DAY))
    search = fresh("web.whole_search", db)
    print(f"\nA search of all that finds nothing ends after {search['seconds']:.1f} s, in {search['requests']} pages.")
    count = size // 10
    found = in_turn(rounds, alone=lambda: drained(count), watched=lambda: drained(count, watched=True))
    alone, watched = found["alone"], found["watched"]
    print(f"\n| draining {count:,} more | a second | CPU each |\n|---|---|---|")
    for name, figures in (("No tab", alone), ("Ten tabs", watched)):
        print(f"| {name} | {figures['rate']:,.0f} | {figures['cpu']:.0f} µs |")
    ratio = watched["rate"] / alone["rate"]
    print(f"\nWith tabs: {ratio:.2f}x. They took {watched['pages']:.0f} pages and {watched['share']:.1%} of a core.")
    add("web.fail_all", round(time.time() * 1000))
    retrying = fresh("web.pages", db, 0)
    print(f"\nAfter {size:,} runs, with {size:,} unfinished. In ms, and in brackets how many of them were CPU:")
    print("\n| page | to come | overdue | between attempts |\n|---|---|---|---|")
    for path in PAGES:
        costs = (f"{each[path]['wall']:.0f} ({each[path]['cpu']:.0f})" for each in (today, later, retrying))
        print(f"| `{path}` | {' | '.join(costs)} |")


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
