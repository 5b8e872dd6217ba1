"""Runs each measurement in a fresh process, takes the subjects in turn, and keeps the median."""

import importlib
import json
import resource
import statistics
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PAYLOAD = "x" * 100
ROOT = Path(__file__).parents[2]


def launch(function, *arguments, **options):
    """Start `module.function(*arguments)`, from this package, in a process of its own."""
    command = [sys.executable, "-m", "tests.bench.harness", function, json.dumps(arguments)]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, **options)


def result(process):
    output = process.communicate(timeout=900)[0]
    assert process.returncode == 0, f"{process.args[3]} failed"
    return json.loads(output.splitlines()[-1])


def fresh(function, *arguments):
    return result(launch(function, *arguments))


def in_turn(rounds, **subjects):
    """Each subject returns a number or a dict of numbers. Taking turns spreads the machine's moods evenly."""
    taken = {name: [] for name in subjects}
    for _ in range(rounds):
        for name, subject in subjects.items():
            taken[name].append(subject())
    return {name: median(values) for name, values in taken.items()}


def median(values):
    if isinstance(values[0], dict):
        return {key: median([value[key] for value in values]) for key in values[0]}
    return statistics.median(values)


class Tally:
    """A handler that checks its payload and counts, and notes how late it is when it is told the due time."""

    def __init__(self, expected):
        self.expected, self.calls, self.all_done = expected, [], threading.Event()

    def __call__(self, payload, due=None):
        assert payload == PAYLOAD
        self.calls.append(None if due is None else time.time() - due)
        if len(self.calls) >= self.expected:
            self.all_done.set()

    def wait(self):
        assert self.all_done.wait(600), f"only {len(self.calls)} of {self.expected} ran"

    def lateness(self):
        """In milliseconds."""
        assert len(self.calls) == self.expected
        cuts = statistics.quantiles(self.calls, n=100, method="inclusive")
        return {"p50": cuts[49] * 1e3, "p99": cuts[98] * 1e3, "least": min(self.calls) * 1e3}


def rate(count, action):
    began = time.perf_counter()
    action()
    return count / (time.perf_counter() - began)


def shared_rate(count, threads, call):
    """How many times a second it is called, by this many threads together."""

    def share(_):
        for _ in range(count // threads):
            call()

    with ThreadPoolExecutor(threads) as pool:
        return rate(count, lambda: list(pool.map(share, range(threads))))


def peak_memory():
    """In MB. ru_maxrss would start from the parent's figure on Linux, so it is only the fallback."""
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def idle(seconds):
    time.sleep(1)
    began = time.process_time()
    time.sleep(seconds)
    return {"cpu": (time.process_time() - began) / seconds * 100, "memory": peak_memory()}


if __name__ == "__main__":
    module, _, name = sys.argv[1].partition(".")
    print(
        json.dumps(getattr(importlib.import_module(f"tests.bench.{module}"), name)(*json.loads(sys.argv[2]))),
        flush=True,
    )
