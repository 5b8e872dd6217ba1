"""Two worker processes share one file. One is killed in the middle of a job, and the other takes it over."""

import multiprocessing.connection
import os
import tempfile
import time
from pathlib import Path

from schedule_core import JobSpec, ScheduleRegistry, verify

STEPS = 4


class Worker:
    """The executor. It does the work, and tells the parent process how it is going."""

    def __init__(self, name, pipe):
        self.name, self.pipe = name, pipe

    def deliver_reminder(self, rec):
        self.pipe.send((self.name, f"reminder: {rec.prompt}"))

    def execute_job(self, rec):
        self.pipe.send((self.name, f"starts {rec.prompt!r}, attempt {rec.attempt}"))
        for step in range(1, STEPS + 1):
            time.sleep(0.5)
            self.pipe.send((self.name, f"[{'##' * step:.<{2 * STEPS}}] {100 * step // STEPS}%"))


def work(db, name, pipe):
    with ScheduleRegistry(db, executor=Worker(name, pipe)):
        pipe.send((name, f"is up, as process {os.getpid()}"))
        pipe.recv()  # until it is told to stop


def main(db):
    began, workers, pipes = time.monotonic(), {}, {}

    def say(who, text):
        print(f"{time.monotonic() - began:5.1f}s  {who:<9} {text}", flush=True)

    def watch_until(wanted):
        while ready := multiprocessing.connection.wait(pipes.values(), timeout=90):
            name, text = ready[0].recv()
            say(name, text)
            if wanted in text:
                return name
        raise SystemExit(f"No worker said {wanted!r}.")

    print(__doc__, end="\n\n")
    spawn = multiprocessing.get_context("spawn")
    for name in ("worker A", "worker B"):
        pipes[name], theirs = spawn.Pipe()
        workers[name] = spawn.Process(target=work, args=(db, name, theirs), daemon=True)
        workers[name].start()
        watch_until("is up")

    with ScheduleRegistry(db) as reg:  # no executor: this process only manages schedules
        reminder = reg.create("stretch your legs", after=1)
        job = reg.create("nightly backup", after=2, job=JobSpec("demo", "backup"))
        say("demo", f"creates a reminder, {reminder.id}, due in 1 s, and a job, {job.id}, due in 2 s")

        victim = watch_until("50%")
        workers[victim].kill()
        killed = time.monotonic()
        del pipes[victim]
        say("demo", f"kills {victim}, which holds a 60 s lease on the job")
        survivor = watch_until("starts")
        say("demo", f"{survivor} took over {time.monotonic() - killed:.1f} s after the kill")
        watch_until("100%")
        pipes[survivor].send("stop")
        workers[survivor].join()

        print("\nThe event log:\n")
        for event in reg.events():
            who = next((name for name, process in workers.items() if f"-{process.pid}-" in (event.worker or "")), "")
            why = f"its holder is {event.details['reason']}" if event.kind == "release" else ""
            when = event.at.time().isoformat("milliseconds")
            print(f"{event.seq:4}  {when}Z  {event.schedule_id}  {event.kind:<9} {who:<9} {why}".rstrip())
    print(f"\nReplayed through the spec, it breaks {len(verify(db))} rules.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder) / "schedules.db")
