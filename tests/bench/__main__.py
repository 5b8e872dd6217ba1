"""`make bench`: every figure in docs/experiments.md. Name experiments to run only those."""

import argparse
import compileall
import itertools
import platform
import sqlite3
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from tests.rigs import postgres
from tests.rigs.stores import sql

from .harness import ROOT, fresh, in_turn, launch, result
from .plot import plot

COUNT = 100_000
SPACING = 0.013


class Bench:
    def __init__(self, folder, rounds):
        self.folder, self.rounds, self._numbers, self.ratios = Path(folder), rounds, itertools.count(), {}

    def new(self, fill=None, *arguments):
        db = str(self.folder / f"{next(self._numbers)}.db")
        if fill:
            fresh(fill, db, *arguments)
        return db

    def row(self, measure, ours, peer_name, peer, unit, *, lower_is_better=False, plotted=True):
        if plotted:
            self.ratios[f"{measure} (vs {peer_name})"] = peer / ours if lower_is_better else ours / peer
        cells(measure, f"{figure(ours)} {unit}", f"{figure(peer)} {unit}, {peer_name}", f"{figure(ours / peer)}x")

    def drain(self):
        def ours(rule, how="ours.drain"):
            return lambda: fresh(how, self.new("ours.fill", COUNT, 0, rule), COUNT)["rate"]

        rates = in_turn(
            self.rounds,
            huey=lambda: self._huey_drain(COUNT),
            tasks=lambda: fresh("ours.drain_tasks", self.new("ours.fill_tasks", COUNT), COUNT)["rate"],
            asyncio=ours("scattered", "ours.drain_async"),
            **{rule: ours(rule) for rule in ("scattered", "ordered", "every", "cron")},
        )
        measures = {
            "scattered": "Drain 100,000, due in random order",
            "tasks": "The same, as typed tasks",
            "asyncio": "The same, under asyncio",
            "every": "The same, recurring by `every`",
            "cron": "The same, recurring by cron",
            "ordered": "Drain 100,000, due in order",
        }
        for kind, measure in measures.items():
            self.row(measure, rates[kind], "huey", rates["huey"], "/s", plotted=kind not in ("asyncio", "every"))

    def million(self):
        count = 1_000_000
        rates = in_turn(
            self.rounds,
            ours=lambda: fresh("ours.drain", self.new("ours.fill", count), count)["rate"],
            huey=lambda: self._huey_drain(count),
        )
        self.row("Drain 1,000,000, due in random order", rates["ours"], "huey", rates["huey"], "/s", plotted=False)

    def _huey_drain(self, count):
        return fresh("peers.huey_drain", self.new("peers.huey_create", count, False), count)["rate"]

    def lateness(self):
        found = in_turn(
            self.rounds,
            ours=lambda: fresh("ours.lateness", self.new(), 500, SPACING),
            peer=lambda: fresh("peers.apscheduler_lateness", self.new(), 500, SPACING),
            elsewhere=lambda: fresh("ours.lateness_from_elsewhere", self.new(), 300, SPACING),
        )
        assert found["ours"]["least"] >= 0 and found["elsewhere"]["least"] >= 0, "a run was early"
        for cut in ("p50", "p99"):
            self.row(
                f"Lateness, {cut}", found["ours"][cut], "APScheduler", found["peer"][cut], "ms", lower_is_better=True
            )
        own = found["ours"]["p50"]
        self.row("From another process, p50", found["elsewhere"]["p50"], "our own p50", own, "ms", plotted=False)

    def create(self):
        rates = in_turn(
            self.rounds,
            one=lambda: fresh("ours.create", self.new(), 8_000),
            huey=lambda: fresh("peers.huey_create", self.new(), 8_000),
            threads=lambda: fresh("ours.create", self.new(), 8_000, 16),
            huey_threads=lambda: fresh("peers.huey_create", self.new(), 8_000, True, 16),
            coroutines=lambda: fresh("ours.create_async", self.new(), 8_000, 500),
            many=lambda: fresh("ours.create_many", self.new(), COUNT),
        )
        self.row("One synced create", rates["one"], "huey", rates["huey"], "/s")
        for kind, count in ("threads", 16), ("coroutines", 500):
            self.row(f"Synced creates, {count} {kind}", rates[kind], "huey, 16 threads", rates["huey_threads"], "/s")
        self.row("create_many, random order", rates["many"], "huey", rates["huey"], "/s")

    def crowds(self):
        print("\n| at a light load | CPU for a job | without the crowd | ratio |\n|---|---|---|---|")
        for measure, function, size, least, *more in (
            ("A worker that serves 500 queues", "crowds.queues", 500, 1),
            ("32 workers on one file", "crowds.workers", 32, 1),
            ("The same, for work that is set for later", "crowds.workers", 32, 1, 0.01),
            ("10,000 coroutines in flight", "crowds.coroutines", 10_000, 0),
        ):
            costs = in_turn(
                self.rounds,
                crowded=lambda f=function, n=size, m=more: fresh(f, self.new(), n, *m),
                alone=lambda f=function, n=least, m=more: fresh(f, self.new(), n, *m),
            )
            ratio = costs["crowded"] / costs["alone"]
            cells(measure, *(f"{figure(cost)} ms" for cost in costs.values()), f"{figure(ratio)}x")

    def startup(self):
        def importing(modules):
            program = f"import time; t = time.perf_counter(); import {modules}; print((time.perf_counter() - t) * 1e3)"
            return lambda: float(subprocess.check_output([sys.executable, "-c", program]))

        theirs = "apscheduler.schedulers.background, apscheduler.jobstores.sqlalchemy"
        first = in_turn(
            self.rounds,
            ours=lambda: fresh("ours.first_call", self.new("ours.fill", COUNT)),
            peer=lambda: fresh("peers.apscheduler_first_call", self.new("peers.apscheduler_fill", COUNT, -3600)),
        )
        self.row(
            "Open to first run, 100,000 overdue",
            first["ours"],
            "APScheduler",
            first["peer"],
            "ms",
            lower_is_better=True,
        )
        compileall.compile_dir(ROOT / "impl", quiet=1)  # as installing does, for us and for the peer
        imports = in_turn(9, ours=importing("schedule_core"), peer=importing(theirs))
        self.row("Import", imports["ours"], "APScheduler", imports["peer"], "ms", lower_is_better=True)

    def idle(self):
        ours = fresh("ours.idle", self.new("ours.fill", 0, COUNT), 15)
        peer = fresh("peers.apscheduler_idle", self.new("peers.apscheduler_fill", COUNT, 1e7), 15)
        self.row("Idle memory", ours["memory"], "APScheduler", peer["memory"], "MB", lower_is_better=True)
        cells("Idle CPU", f"{ours['cpu']:.3f}% of a core", f"{peer['cpu']:.3f}%, APScheduler", "")
        slowest = max(fresh("ours.takeover", self.new()) for _ in range(self.rounds))
        cells("Takeover after kill -9", f"{slowest:.2f} s", "", "")

    def postgres(self):
        def drain(fill, share, workers):
            sql_name = f"bench_{next(self._numbers)}"
            create_database(server, sql_name)
            fresh(fill, url := server.url(sql_name), COUNT)
            sql(url, "ANALYZE")
            start = time.time() + 1.5
            shares = [result(process) for process in [launch(share, url, start) for _ in range(workers)]]
            assert sum(ran for ran, _ in shares) == COUNT
            return COUNT / (max(ended for _, ended in shares) - start)

        with postgres.Server(fsync=True) as server:
            for workers in (1, 2):
                rates = in_turn(
                    self.rounds,
                    ours=lambda n=workers: drain("ours.fill", "ours.share_of_drain", n),
                    peer=lambda n=workers: drain("peers.pgqueuer_fill", "peers.pgqueuer_share_of_drain", n),
                )
                self.row(
                    f"Drain on PostgreSQL, {workers} worker{'s' * (workers - 1)}",
                    rates["ours"],
                    "pgqueuer",
                    rates["peer"],
                    "/s",
                )

    def cold(self):
        print("\n| overdue of 100,000 | first run | control: mark them first |\n|---|---|---|")
        for overdue in (COUNT, COUNT // 2, 10):
            subjects = {
                name: lambda n=overdue, marks=marks: fresh(
                    "ours.first_call", self.new("ours.fill", n, COUNT - n), marks
                )
                for name, marks in (("ours", False), ("control", True))
            }
            cells(f"{overdue:,}", *(f"{figure(ms)} ms" for ms in in_turn(self.rounds, **subjects).values()))

    def timers(self):
        print("\n| design | lateness p50 | p99 | memory | runs after a one-hour step |\n|---|---|---|---|---|")
        for design in ("driver", "timers", "polling"):
            found = fresh("ours.timer_design", self.new("ours.fill", 0, 5_000), design, 5_000, 300, SPACING)
            step = "not within 5 s" if found["step"] > 5 else f"{found['step']:.2f} s"
            cells(design, f"{figure(found['p50'])} ms", f"{figure(found['p99'])} ms", f"{found['memory']:.0f} MB", step)

    def dst(self):
        found = fresh("dst.count", 2027)
        print("\n| local times | how many | ours wrong | naive conversion wrong |\n|---|---|---|---|")
        for kind in ("plain", "skipped", "repeated"):
            cells(kind, *(f"{found[kind + which]:,}" for which in ("", ", ours wrong", ", naive wrong")))

    def growth(self):
        stores, memory = {}, {}
        for size in (10_000, 1_000_000):
            stores[size, "waiting"] = self.new("ours.fill", 0, size)
            stores[size, "finished"] = db = self.new("ours.fill", size)
            memory[size] = fresh("ours.drain", db, size)["memory"]
        subjects = {str(key): lambda db=db, size=key[0]: fresh("growth.calls", db, size) for key, db in stores.items()}
        costs = dict(zip(stores, in_turn(self.rounds, **subjects).values(), strict=True))
        for key, db in stores.items():
            costs[key] |= fresh("growth.commands", db) | fresh("growth.tools", db)
        print("\n| call | at 10,000 | 1,000,000 waiting | 1,000,000 finished |\n|---|---|---|---|")
        for call, cost in costs[10_000, "waiting"].items():
            ratios = (costs[1_000_000, kind][call] / costs[10_000, kind][call] for kind in ("waiting", "finished"))
            cells(call, f"{figure(cost)} ms", *(f"{ratio:.2f}x" for ratio in ratios))
        cells(
            "a draining worker's memory", f"{memory[10_000]:.0f} MB", f"{memory[1_000_000] / memory[10_000]:.2f}x", ""
        )


def create_database(server, name):
    import psycopg

    with psycopg.connect(server.url(), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        connection.execute("CHECKPOINT")  # so that no subject pays for the one before it


def figure(number):
    return f"{float(f'{number:.3g}'):,.0f}" if number >= 100 else f"{number:.3g}"


def cells(*texts):
    print(f"| {' | '.join(texts)} |", flush=True)


AGAINST_PEERS = ("drain", "lateness", "create", "startup", "idle", "postgres")
EXPERIMENTS = (*AGAINST_PEERS, "million", "crowds", "cold", "timers", "dst", "growth")


def main():
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="experiment", help=", ".join(EXPERIMENTS))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.names) - set(EXPERIMENTS):
        parser.error(f"no such experiment: {', '.join(unknown)}")
    peers = ", ".join(f"{name} {version(name)}" for name in ("huey", "APScheduler", "pgqueuer"))
    print(f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, {peers}\n")
    if not options.names or options.names[0] in AGAINST_PEERS:
        print("| measure | ours | compared with | ratio |\n|---|---|---|---|")
    ratios = {}
    for name in options.names or EXPERIMENTS:
        if name == "postgres" and not postgres.find_binaries():
            print("PostgreSQL is not installed, so its figures are left out.")
            continue
        with tempfile.TemporaryDirectory(dir=ROOT, prefix=".bench-") as folder:  # /tmp may be memory, with no real sync
            bench = Bench(folder, options.rounds)
            getattr(bench, name)()
            ratios |= bench.ratios
    if set(AGAINST_PEERS) <= set(options.names or EXPERIMENTS):
        plot(ratios, ROOT / "docs" / "peers.png")


if __name__ == "__main__":
    main()
