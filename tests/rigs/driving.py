"""For tests of a running driver in this process."""

import sqlite3
import threading
import time
from contextlib import closing, contextmanager

from tests.rigs.stores import eventually


class Host:
    """An executor that keeps its calls, and stays in any whose prompt is "hold" until `let_go` is set."""

    def __init__(self):
        self.calls, self.times, self.let_go = [], [], threading.Event()

    def __call__(self, rec):
        self.times.append(time.monotonic())
        self.calls.append(rec)
        if rec.prompt == "hold":
            self.let_go.wait(120)

    @property
    def prompts(self):
        return [rec.prompt for rec in self.calls]

    def wait(self, count=1):
        eventually(lambda: len(self.calls) >= count)
        return self.calls[count - 1]


def due(registry, *prompts, **options):
    """Create one-shots that are due together, as good as at once. Returns their ids."""
    return registry.create_many({"prompt": prompt, "after": 0.001, **options} for prompt in prompts)


def drained(registry, timeout=60):
    eventually(lambda: not registry.list(limit=1), timeout)


def kinds(registry, id):
    """One schedule's log, with the reason in place of the kind where there is one."""
    return [event.details.get("reason", event.kind) for event in registry.events(id)]


@contextmanager
def write_lock(path):
    with closing(sqlite3.connect(path, timeout=20, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def be_impatient(monkeypatch, seconds=0.05):
    monkeypatch.setattr("schedule_core._db.sqlite.database.PATIENCE", seconds)
