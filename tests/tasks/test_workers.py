"""Tasks on real threads, loops and processes."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from queue import SimpleQueue

import pytest

from schedule_core import ScheduleRegistry
from schedule_core.tasks import Scheduler, current_run
from tests.scenarios.kit import refused, t


@pytest.fixture
def app(path):
    yield (app := Scheduler(path, poll=0.05))
    app.close(0)


def test_a_slow_sync_task_never_blocks_the_loop_that_async_tasks_share_with_the_host(app):
    began, free, loops = threading.Event(), threading.Event(), asyncio.Queue()

    @app.task
    def slow():
        began.set()
        return free.wait(20)

    @app.task
    async def quick():
        loops.put_nowait((asyncio.get_running_loop(), current_run().task.name))

    async def main():
        for _ in range(2):  # as a test client does
            async with app.lifespan(object()):
                began.clear(), free.clear()
                await slow.aenqueue()
                await asyncio.to_thread(began.wait, 20)
                await quick.aenqueue()
                assert await asyncio.wait_for(loops.get(), 20) == (asyncio.get_running_loop(), quick.name)
                free.set()

    asyncio.run(main())
    assert [run.result for run in app.registry.runs(queue=slow.queue)] == [True, True]


def test_a_sync_task_stays_off_the_loop_whatever_its_prompt_has_become(app):
    threads = SimpleQueue()

    @app.task(name="on_loop")
    async def on_loop():
        threads.put(threading.current_thread())

    plain = app.task(name="plain")(lambda: threads.put(threading.current_thread()))
    app.registry.update(plain.enqueue().id, prompt="on_loop")
    app.registry.update(on_loop.enqueue().id, prompt="plain")
    with app:
        assert threads.get(timeout=20) is not threads.get(timeout=20)
    assert [run.outcome for run in app.registry.runs()] == ["done", "done"]


@pytest.mark.parametrize("mixed", [False, True])
def test_without_a_loop_async_tasks_share_one_and_are_cancelled_at_their_timeout(app, caplog, mixed):
    loops = SimpleQueue()

    @app.task(timeout=1 if mixed else 0.1, max_attempts=1)  # a thread needs time to hand the coroutine over
    async def hang():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.1)  # its clean-up outlasts the timeout
            loops.put(asyncio.get_running_loop())

    if mixed:
        app.task(name="plain")(lambda: None)
    hang.enqueue(), hang.enqueue()
    with app:
        loop = loops.get(timeout=20)
        assert loops.get(timeout=20) is loop
        with refused("invalid_rule", "after the worker began"):
            app.task(name="late")(lambda: None)
    assert loop.is_closed() and "a thread cannot be stopped" not in caplog.text
    assert ["cancelled at its timeout" in run.error for run in app.registry.runs()] == [True, True]


PROGRAM = """
import sys
from schedule_core.tasks import Scheduler

app = Scheduler("s.db")

@app.task
{prefix} def work():
    print(work.name, flush=True)
    sys.stdin.readline()
    work.using(after="1h").enqueue()

if __name__ == "__main__":
    work.enqueue()
    app.run_forever()
"""


@pytest.mark.parametrize(("prefix", "command"), [("", ["shop/jobs.py"]), ("async", ["-m", "shop.jobs"])])
def test_a_program_names_its_tasks_as_an_import_would_and_finishes_them_at_a_signal(tmp_path, prefix, command):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/__init__.py").touch()
    (tmp_path / "shop/jobs.py").write_text(PROGRAM.format(prefix=prefix).replace("\n def", "\ndef"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, *command], cwd=tmp_path, text=True, **pipes) as process:
        name = process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        assert (name, process.communicate("\n", timeout=30), process.returncode) == ("shop.jobs.work\n", ("", ""), 0)
    with ScheduleRegistry(tmp_path / "s.db") as reg:
        assert [rec.status for rec in reg.list(status="all")] == ["dispatched", "scheduled"]


def test_a_task_can_close_its_own_scheduler(app):
    @app.task
    async def last():
        await app.aclose()

    id = last.enqueue().id
    app.run_forever()
    assert app.registry.get(id).status == "dispatched"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_child_of_a_fork_gets_a_worker_of_its_own(app):
    @app.task
    async def pid():
        return os.getpid()

    app.sweep()
    id = pid.enqueue().id
    if not (child := os.fork()):
        try:
            app.sweep()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert app.registry.runs(id)[0].result == child


def test_a_failed_assert_in_any_job_stops_a_manual_clock_and_is_raised(path, clock, registries):
    def check(rec=None):
        assert clock.now < t(120), "in the job"

    async def in_a_group():
        async with asyncio.TaskGroup() as group:
            group.create_task(asyncio.to_thread(check))

    async def on_this_loop(app):
        try:
            await clock.run_async(app, "1h")
        finally:
            await app.aclose()

    plain = registries(path, executor=check, now=clock, autostart=False, min_interval=1)
    plain.create("check", every=60)
    apps = [Scheduler(f"{path}-{n}", now=clock) for n in range(3)]
    for app, function in zip(apps, (check, in_a_group, in_a_group), strict=True):
        app.task(every=60)(function)
    for run in (
        lambda: clock.run(plain, "1h"),
        lambda: clock.run(apps[0], "1h"),
        lambda: clock.run(apps[1], "1h"),
        lambda: asyncio.run(on_this_loop(apps[2])),
    ):
        clock.set(t(0))
        with pytest.raises(AssertionError, match="in the job"):
            run()
        assert clock.now == t(120)
    for app in apps:
        app.close()
