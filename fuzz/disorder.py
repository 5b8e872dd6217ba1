"""One seeded run of real registries under a disordered clock, judged by a ledger and not by the spec."""

import random
import threading
from collections import Counter
from datetime import timedelta

from schedule_core import ScheduleError, ScheduleRegistry, verify
from schedule_core._model.times import MS, to_datetime
from tests.rigs.stores import crash

START = 1_893_456_000_000
HOUR, DAY = 3_600_000, 86_400_000
OPERATIONS = 100


class Run:
    def __init__(self, db, seed):
        self.db, self.random = db, random.Random(seed)
        self.base = self.reading = self.highest = START
        self.shuffle = self.random.choice([0, 1, 2_000, 90_000])  # how far apart two readings can be
        self.faults, self.thread = True, threading.current_thread()
        self.created, self.deleted = {}, set()
        self.runs, self.done, self.claims, self.problems = Counter(), Counter(), [], []
        self.workers = [self.open() for _ in range(2)]

    def open(self):
        options = {"autostart": False, "min_interval": 0, "lease": 60, "poll": 3600}
        return ScheduleRegistry(self.db, executor=self.execute, now=self.clock, **options)

    def clock(self):
        """Every single reading may be out of order, even within one call."""
        if threading.current_thread() is not self.thread:  # the driver's own looks must not upset the seed
            return self.reading / 1000
        self.reading = self.base + (self.random.randint(-self.shuffle, self.shuffle) if self.faults else 0)
        self.highest = max(self.highest, self.reading)
        return self.reading / 1000

    def took(self, record):
        """The claim was made at a reading that its lease gives away."""
        claimed_at, first = record.lease_until - timedelta(seconds=60), self.created[record.id]
        if not first.scheduled_at <= record.occurrence_at <= claimed_at <= to_datetime(self.highest):
            self.problems.append(f"{record.id} ran early")
        if first.every and (record.occurrence_at - first.scheduled_at) % first.every:
            self.problems.append(f"{record.id} left its grid")
        if first.every and claimed_at - record.occurrence_at >= first.every:
            self.problems.append(f"{record.id} ran an occurrence that was not the latest")
        if record.id in self.deleted or (not first.every and self.done[record.id]):
            self.problems.append(f"{record.id} ran after it had finished")
        self.runs[record.id] = record.token

    def execute(self, record):
        self.took(record)
        if self.faults and self.random.random() < 0.3:
            return "retry"
        self.done[record.id] += 1
        return "done"

    def operate(self):
        pick, index = self.random.choice, self.random.randrange(2)
        registry = self.workers[index]
        match pick(["create"] * 3 + ["clock"] * 5 + ["claim"] * 3 + ["report"] * 4 + ["sweep"] * 2 + ["rare"]):
            case "create":
                rule = {pick(["after", "after", "every"]): pick([1, 1_000, 60_000, HOUR, DAY]) * MS}
                record = registry.create("work", **rule)
                self.created[record.id] = record
            case "clock":
                self.base += pick([1, 999, 60_000, HOUR, 5 * HOUR, 365 * DAY]) * pick([1, 1, -1])
            case "claim":
                for record in registry.claim(pick([1, 3])):
                    self.took(record)
                    self.claims.append((index, record))
            case "report" if self.claims:
                index, record = pick(self.claims[-5:])
                verb = pick(["complete", "retry", "renew"])
                if getattr(self.workers[index], verb)(record):
                    if record.token != self.runs[record.id] or record.id in self.deleted:
                        self.problems.append(f"a stale {verb} of {record.id} was accepted")
                    self.done[record.id] += verb == "complete"
            case "rare" if self.created and self.random.random() < 0.6:
                if registry.delete(id := pick(list(self.created))):
                    self.deleted.add(id)
            case "rare":
                crash(registry)
                self.workers[index] = self.open()
            case _:
                registry.sweep()

    def drain(self):
        """Faults stop, and the clock moves past everything. Then all that was promised must happen."""
        self.faults, self.base = False, self.highest + 2 * DAY
        self.workers[0].sweep()  # ends the leases that were lost, which may start a delay
        self.base += 2 * DAY
        before = self.done.copy()
        self.workers[0].sweep()
        for id, first in self.created.items():
            record = self.workers[1].get(id)
            status = "cancelled" if id in self.deleted else "scheduled" if first.every else "dispatched"
            if record.status != status or record.claimed_by or record.dispatch_count != self.done[id]:
                self.problems.append(
                    f"{id} ended {record.status} after {record.dispatch_count} of {self.done[id]} runs"
                )
            elif status != "cancelled" and self.done[id] != (before[id] + 1 if first.every else 1):
                self.problems.append(f"{id} was lost or repeated")


def run(db, seed):
    """Returns what went wrong."""
    state = Run(db, seed)
    try:
        for _ in range(OPERATIONS):
            state.operate()
        state.drain()
        return state.problems + [str(violation) for violation in verify(db)]
    except ScheduleError as error:
        return [*state.problems, repr(error)]
    finally:
        for registry in state.workers:
            crash(registry)
