"""Real processes, and a ledger outside the store in which they say what they did."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import nullcontext
from pathlib import Path

from schedule_core import ScheduleRegistry
from tests.rigs.driving import write_lock
from tests.rigs.stores import eventually, is_postgres, sql

ROOT = Path(__file__).parents[2]


class Ledger(os.PathLike):
    """Each entry is one append, so that it is whole and in order however its writer dies."""

    def __init__(self, path):
        self._path = Path(path)
        self._path.touch()

    def __fspath__(self):
        return str(self._path)

    def write(self, kind, **fields):
        with open(self._path, "ab", buffering=0) as file:
            # The newline comes first too: a kill can cut a write short where it crosses a page.
            file.write(f"\n{json.dumps({'kind': kind, 'pid': os.getpid(), **fields})}\n".encode())

    def call(self, rec, **fields):
        occurrence = rec.occurrence_at.timestamp()
        self.write("call", id=rec.id, token=rec.token, attempt=rec.attempt, occurrence=occurrence, **fields)

    def read(self, kind, **match):
        lines = self._path.read_text().splitlines()
        entries = (json.loads(line) for line in lines if line.startswith(f'{{"kind": "{kind}"') and line[-1] == "}")
        return [entry for entry in entries if match.items() <= entry.items()]

    def wait(self, kind, count=1, timeout=60, **match):
        return eventually(lambda: len(found := self.read(kind, **match)) >= count and found, timeout)


class Fleet:
    """Runs module-level functions in fresh interpreters. Each is given the ledger, then its arguments."""

    def __init__(self, folder):
        self.ledger = Ledger(folder / "ledger")
        self._started = []

    def start(self, function, *args, env=(), **options):
        code = (
            f"from {__name__} import Ledger; from {function.__module__} import {function.__name__} as main; "
            f"main(Ledger({os.fspath(self.ledger)!r}), *{args!r}, **{options!r})"
        )
        self._started.append(subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, env=os.environ | dict(env)))
        return self._started[-1]

    def run(self, function, *args, **options):
        assert self.start(function, *args, **options).wait(60) == 0

    def together(self, count, function, *args, timeout=60):
        """Run several at once. Each may call `line_up` to wait for the rest."""
        processes = [self.start(function, *args) for _ in range(count)]
        self.ledger.wait("ready", count)
        self.ledger.write("go", at=time.time() + 0.1)
        assert [process.wait(timeout) for process in processes] == [0] * count

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            kill(process)


def line_up(ledger):
    ledger.write("ready")
    time.sleep(max(0, ledger.wait("go")[0]["at"] - time.time()))


def kill(process):
    process.kill()
    process.wait()


def freeze(process, db):
    """Stop a worker between two of its writes. One that is stopped inside a write keeps its locks."""
    busy = "SELECT 1 FROM pg_stat_activity WHERE application_name LIKE 'schedule-core%' AND state <> 'idle'"

    def attempt():
        with nullcontext() if is_postgres(db) else write_lock(db):
            process.send_signal(signal.SIGSTOP)
            os.waitpid(process.pid, os.WUNTRACED)  # until then, some of its threads may still run
        if too_soon := is_postgres(db) and sql(db, busy):
            process.send_signal(signal.SIGCONT)
        return not too_soon

    eventually(attempt)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def obey(ledger, rec):
    """An executor that does as the prompt says: "die", "hold" until the ledger lets it go, or nothing."""
    ledger.call(rec, prompt=rec.prompt)
    if rec.prompt == "die":
        die()
    while rec.prompt == "hold" and not ledger.read("let go", id=rec.id, token=rec.token):
        threading.Event().wait(0.01)


def worker(ledger, db, drain=10, **options):
    registry = ScheduleRegistry(db, executor=lambda rec: obey(ledger, rec), autostart=False, **options)
    registry.run_forever(drain)
