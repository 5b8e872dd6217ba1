"""Real producers and workers on one store, under seeded kills, freezes and clock steps.

What the processes did is written to a ledger outside the store. `chaos_checks` judges it afterwards.
The seed fixes the faults and the work asked for; how the processes interleave is up to the kernel.
"""

import itertools
import multiprocessing
import os
import random
import signal
import time
from datetime import UTC, datetime

from schedule_core import ScheduleError, ScheduleRegistry
from tests.rigs.driving import drained
from tests.rigs.stores import eventually

YEAR = 365 * 86400
BATCH = 5
OPTIONS = {"lease": 0.25, "poll": 0.05, "min_interval": 0, "concurrency": 4}

# A fork of a bare server starts in milliseconds, so that a run's time goes on work and not on imports.
context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload([__name__, "pytest", "schedule_core._db.postgres.database"])


class SharedClock:
    """The wall clock of every process in the run."""

    def __init__(self):
        self._offset = context.RawValue("d")

    def __call__(self):
        return time.time() + self._offset.value

    def set(self, offset):
        self._offset.value = offset


def work(db, ledger, clock, seed):
    def now():
        readings.append(clock())
        return readings[-1]

    def execute(rec):
        claimed_at = rec.lease_until.timestamp() - OPTIONS["lease"]
        ledger.call(rec, reading=min(readings, key=lambda reading: abs(reading - claimed_at)))
        time.sleep(rec.payload)
        ledger.write("returned", id=rec.id, token=rec.token)

    readings = []
    ScheduleRegistry(db, executor=execute, now=now, **OPTIONS).run_forever()


def produce(db, ledger, clock, seed):
    dice = random.Random(seed)
    registry = ScheduleRegistry(db, now=clock)
    for batch in itertools.count():
        due = round(clock() + dice.uniform(0.02, 0.4), 2)
        item = {"prompt": "x", "at": datetime.fromtimestamp(due, UTC), "created_by": f"{seed}/{batch}"}
        try:
            ids = registry.create_many({**item, "payload": dice.choice([0, 0, 0, 0.01, 0.1])} for _ in range(BATCH))
            ledger.write("created", ids=ids, due=due)
            if dice.random() < 0.2:
                ledger.write("deleting", id=ids[0])
                ledger.write("deleted", id=ids[0], done=registry.delete(ids[0]))
        except ScheduleError as error:
            ledger.write("refused", code=error.code)
        time.sleep(dice.uniform(0, 0.06))


class Chaos:
    ROLES = (work, work, work, work, produce, produce)

    def __init__(self, db, ledger, seed):
        self._db, self._ledger, self._dice = db, ledger, random.Random(seed)
        self._clock, self._drift, self._most_drift = SharedClock(), 0.0, 0.0
        self._false_until = None  # the step at which the clock will be corrected
        self._frozen = {}  # the step at which each will thaw
        self._steps = itertools.count()
        self.kills = self.freezes = self.clock_steps = 0
        self.registry = ScheduleRegistry(db, now=self._clock, min_interval=0)
        self.recurring = [self.registry.create("x", every=every, payload=0.01).id for every in (0.1, 0.3, 1)]
        self._processes = [self._start(role) for role in self.ROLES]

    def _start(self, role):
        process = context.Process(target=role, args=(self._db, self._ledger, self._clock, self._dice.getrandbits(64)))
        process.start()
        return process

    def _kill(self, place):
        process = self._processes[place]
        self._ledger.write("killed", victim=process.pid)
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL, "it had ended by itself"
        self._frozen.pop(place, None)

    def _thaw(self, step):
        for place in [place for place, until in self._frozen.items() if until <= step]:
            os.kill(self._processes[place].pid, signal.SIGCONT)
            del self._frozen[place]

    def step(self):
        dice, step = self._dice, next(self._steps)
        time.sleep(dice.uniform(0, 0.08))
        self._thaw(step)
        place, roll = dice.randrange(len(self.ROLES)), dice.random()
        if roll < 0.7:
            self._kill(place)
            self._processes[place] = self._start(self.ROLES[place])
            self.kills += 1
        elif roll < 0.83:
            os.kill(self._processes[place].pid, signal.SIGSTOP)
            self._frozen[place] = step + dice.randrange(1, 20)
            self.freezes += 1
        elif roll < 0.97:
            self._drift += dice.uniform(-1, 1.2)
            self._most_drift = max(self._most_drift, self._drift)
            self.clock_steps += 1
        elif self._false_until is None:
            self._false_until = step + dice.randrange(3, 12)
            self.clock_steps += 2
        if self._false_until == step:
            self._false_until = None
        self._clock.set(self._drift + (0 if self._false_until is None else YEAR))

    def heal(self):
        """End the faults, and demand progress."""
        self._thaw(float("inf"))
        for place, role in enumerate(self.ROLES):
            if role is produce:
                self._kill(place)
        self._clock.set(self._most_drift)
        healed = self._clock()
        for id in self.recurring:  # each is back on the true time, whatever it ran in a false future
            try:
                eventually(lambda id=id: healed < self._last_run(id) < healed + 3600, timeout=60)
            except AssertionError:
                raise AssertionError(f"{id} is stuck, after {self.registry.events(id)[-5:]}") from None
            self.registry.delete(id)
        self._clock.set(self._most_drift + YEAR + 3600)  # what was created in a false future keeps its time
        drained(self.registry, 120)

    def _last_run(self, id):
        occurrence = self.registry.get(id).occurrence_at
        return occurrence.timestamp() if occurrence else 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.join()
        self.registry.dispose()
