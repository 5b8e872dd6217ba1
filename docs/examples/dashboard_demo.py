"""The dashboard on a sample store: a day of a small shop's history, and a real worker that carries it on."""

import logging
import random
import signal
import subprocess
import sys
import tempfile
import time
import webbrowser
from contextlib import suppress
from pathlib import Path

from schedule_core import Done, GiveUp, JobSpec, ScheduleRegistry, raise_if_stopping
from schedule_core.testing import ManualClock

QUEUES = ["default", "mail", "reports"]
RECURRING = {
    "sync-inventory": {"prompt": "Fetch stock levels from the warehouse", "every": "30m", "backoff": "2m"},
    "refresh-rates": {"prompt": "Update exchange rates", "cron": "15 * * * *", "time_zone": "UTC"},
    "export-ledger": {"prompt": "Send the ledger to accounting", "every": "4h", "queue": "reports", "max_attempts": 1},
    "rebuild-search": {"prompt": "Rebuild the search index", "every": "2h", "timeout": "1h"},
    "daily-digest": {"prompt": "Mail the digest", "cron": "0 8 * * *", "time_zone": "Europe/Berlin", "queue": "mail"},
    "backup": {"prompt": "Back up the database", "every": "6h", "job": JobSpec("shell", "./backup.sh --full")},
}
SECONDS = {"rebuild-search": 240, "backup": 95, "export-ledger": 12}


def work(rec, wait):
    """Pretends. `wait` passes the time."""
    wait(SECONDS.get(rec.key, 5) * random.uniform(0.5, 1.5))
    if rec.key == "export-ledger" and rec.dispatch_count >= 4:
        raise GiveUp("the accounting server refused our certificate")
    if rec.attempt == 1 and rec.key in (None, "sync-inventory") and random.random() < 0.04:
        raise TimeoutError("no answer within 5 s")
    return Done(output=f"{random.randrange(40, 900)} rows written") if rec.key else None


def really_wait(seconds):
    for _ in range(int(seconds * 10)):
        raise_if_stopping()
        time.sleep(0.1)


def take_order(registry, after):
    order = random.randrange(10_000, 99_999)
    registry.create(
        f"Send the receipt for order {order}", after=after, queue="mail", payload={"order": order}, created_by="shop"
    )


def live_through_a_day(db):
    clock = ManualClock(time.time() - 25 * 3600)
    options = {"now": clock, "autostart": False, "queues": QUEUES, "lease": "1h"}
    with ScheduleRegistry(db, executor=lambda rec: work(rec, clock.advance), **options) as registry:
        registry.create_many({"key": key, **definition} for key, definition in RECURRING.items())
        registry.set_queue("reports", limit=1)
        for _ in range(200):
            take_order(registry, after=random.choice([random.uniform(0, 24.8), random.triangular(8, 24.8, 18)]) * 3600)
        for hours in (28, 31, 32, 38, 45):
            registry.create("Remind a customer of a full basket", after=hours * 3600, queue="mail", created_by="shop")
        clock.run(registry, 24.9 * 3600)


def main():
    logging.disable()  # the failures are on purpose
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as folder:
        db = Path(folder, "shop.db")
        live_through_a_day(db)
        command = [sys.executable, "-m", "schedule_core", "web", "--db", db, "--port", "0", "--allow-changes"]
        with (
            ScheduleRegistry(db, executor=lambda rec: work(rec, really_wait), queues=QUEUES) as registry,
            subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
        ):
            try:
                registry.run_now("rebuild-search")
                address = server.stdout.readline().split()[-1]
                print(f"Ctrl-C ends the demo. It is at {address}", flush=True)
                webbrowser.open(address)
                while server.poll() is None:
                    take_order(registry, after=0)
                    time.sleep(random.uniform(1, 5))
            finally:
                server.terminate()
                registry.dispose(0.5)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
