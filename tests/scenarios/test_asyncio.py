"""What is particular to the asyncio front. The other scenarios hold it to the same rules, through `front`."""

import asyncio
import inspect
import signal
import threading
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial, wraps

import pytest

from schedule_core import AsyncScheduleRegistry, JobSpec, ScheduleRegistry, Stopping, raise_if_stopping
from tests.rigs.stores import connect, eventually, is_postgres
from tests.scenarios.kit import DAY, HOUR, refused


def on_a_loop(test):
    return wraps(test)(lambda **fixtures: asyncio.run(asyncio.wait_for(test(**fixtures), 60)))


@pytest.fixture
def opened(db, clock):
    return partial(AsyncScheduleRegistry, db, now=clock, poll=0.02)


async def until_logged(reg, kind, count=1):
    while len(found := [event for event in await reg.events() if event.kind == kind]) < count:
        await asyncio.sleep(0.005)
    return found


class Stuck:
    """An executor that waits until it is cancelled."""

    def __init__(self):
        self.started, self.cancelled = asyncio.Event(), asyncio.Event()

    async def __call__(self, rec):
        self.task = asyncio.current_task()
        self.started.set()
        try:
            await asyncio.Event().wait()
        finally:
            self.cancelled.set()


def test_both_fronts_have_the_same_calls_with_the_same_signatures():
    def calls(front):
        names = {name for name, _ in inspect.getmembers(front, callable) if not name.startswith("_")}
        return {name: inspect.signature(getattr(front, name)) for name in names - {"before_fork", "in_child"}}

    assert calls(AsyncScheduleRegistry) == calls(ScheduleRegistry)
    assert inspect.signature(AsyncScheduleRegistry) == inspect.signature(ScheduleRegistry)
    assert all(inspect.iscoroutinefunction(getattr(AsyncScheduleRegistry, name)) for name in calls(ScheduleRegistry))


def test_the_sync_registry_refuses_what_is_async_and_names_the_other_front(path):
    class Half:
        execute_job, deliver_reminder = print, asyncio.sleep

    for executor in (asyncio.sleep, partial(asyncio.sleep), Stuck(), Half()):
        with refused("invalid_rule", "AsyncScheduleRegistry"):
            ScheduleRegistry(path, executor=executor)
    with refused("invalid_rule", "AsyncScheduleRegistry"):
        ScheduleRegistry(path, on_event=asyncio.sleep)


@on_a_loop
async def test_coroutines_run_on_the_hosts_loop_at_most_concurrency_at_a_time(opened, clock):
    running, loops, peaks, full = set(), set(), [], asyncio.Event()

    async def execute(rec):
        running.add(rec.id), loops.add(asyncio.get_running_loop()), peaks.append(len(running))
        if len(running) == 3:
            full.set()
        await full.wait()
        await reg.get(rec.id)
        running.remove(rec.id)

    async with opened(executor=execute, concurrency=3) as reg:
        await reg.create_many([{"prompt": "p", "after": 1}] * 20)
        clock.advance(1)
        await until_logged(reg, "dispatch", 20)
    assert (loops, max(peaks), len(peaks)) == ({asyncio.get_running_loop()}, 3, 20)


@on_a_loop
async def test_a_plain_method_runs_off_the_loop_beside_an_async_one(opened, clock):
    threads = {}

    class Mixed:
        def execute_job(self, rec):
            threads["job"] = threading.current_thread()

        async def deliver_reminder(self, rec):
            threads["reminder"] = threading.current_thread()

    async with opened(executor=Mixed()) as reg:
        await reg.create_many([{"prompt": "p", "after": 1, "job": job} for job in (None, JobSpec("sh", "ls"))])
        clock.advance(1)
        await until_logged(reg, "dispatch", 2)
    assert threads["job"] is not threads["reminder"] is threading.current_thread()


@on_a_loop
async def test_the_loop_goes_on_while_the_store_is_locked(db, opened):
    async with opened(executor=Stuck()) as reg:
        with closing(connect(db)) as blocker:
            blocker.execute("LOCK schedules IN EXCLUSIVE MODE" if is_postgres(db) else "BEGIN IMMEDIATE")
            waiting = asyncio.gather(*(reg.create("p", after=1) for _ in range(10)))
            await asyncio.sleep(0.05)
            assert await reg.list() == [] and not waiting.done()
            blocker.rollback()  # a blocked loop would get here only after the calls had given up
        assert len(await waiting) == 10


@on_a_loop
async def test_no_call_touches_the_store_on_the_loops_thread(db, clock):
    readers = set()  # every transaction reads the clock

    def now():
        readers.add(threading.current_thread())
        return clock()

    async with AsyncScheduleRegistry(db, now=now, poll=0.02, executor=partial(asyncio.sleep, 0), retention=DAY) as reg:
        await reg.run_now((await reg.create("p", every=HOUR)).id)
        await until_logged(reg, "dispatch")
        await asyncio.gather(reg.stats(), reg.sweep(), reg.prune(0), reg.preview(after=1))
    assert readers and threading.current_thread() not in readers


@pytest.mark.parametrize("driven", [True, False], ids=["driver", "sweep"])
@pytest.mark.parametrize("swallows", [True, False])
@on_a_loop
async def test_a_coroutine_that_outlasts_its_timeout_is_cancelled_and_has_failed(driven, swallows, opened):
    stuck = Stuck()

    async def swallowing(rec):
        with suppress(asyncio.CancelledError):
            await stuck(rec)

    async with opened(executor=swallowing if swallows else stuck, autostart=driven) as reg:
        rec = await reg.run_now((await reg.create("p", after=1, timeout=0.05, max_attempts=1)).id)
        assert driven or await reg.sweep() == 0
        (failure,) = await until_logged(reg, "failed")
        assert stuck.cancelled.is_set() and "timeout" in failure.details["error"]
        assert (await reg.get(rec.id)).status == "failed"


@on_a_loop
async def test_errors_are_failed_attempts_but_a_cancellation_from_outside_is_not(opened, clock):
    stuck, errors = Stuck(), [TimeoutError("its own"), asyncio.CancelledError(), SystemExit(1)]

    async def execute(rec):
        if errors:
            raise errors.pop(0)
        await stuck(rec)

    async with opened(executor=execute) as reg:
        await reg.create_many([{"prompt": "p", "after": 1, "timeout": HOUR}] * 4)
        clock.advance(1)
        await stuck.started.wait()
        stuck.task.cancel()
        reasons = sorted(event.details["error"] for event in await until_logged(reg, "retry", 3))
        assert [event.details for event in await until_logged(reg, "release")] == [{"reason": "interrupted"}]
        await reg.dispose(0)
    assert [reason.count("CancelledError") for reason in reasons] == [0, 0, 1] and "its own" in reasons[1]


@on_a_loop
async def test_a_task_that_is_cancelled_before_its_first_step_gives_its_lease_back(opened):
    def cancelling(loop, coroutine, **options):
        task = asyncio.Task(coroutine, loop=loop, **options)
        task.cancel()
        return task

    async with opened(executor=Stuck()) as reg:
        asyncio.get_running_loop().set_task_factory(cancelling)
        await reg.run_now((await reg.create("p", after=1)).id)
        await until_logged(reg, "release")
        asyncio.get_running_loop().set_task_factory(None)
        assert (await reg.events())[3].details == {"reason": "interrupted"}
        await reg.dispose(0)


@pytest.mark.parametrize("driven", [True, False], ids=["driver", "sweep"])
@on_a_loop
async def test_dispose_cancels_a_coroutine_that_outlasts_it_and_the_work_is_kept(driven, opened, monkeypatch):
    for module in ("shell", "shutdown"):  # so that it has time to clean up, however busy the machine is
        monkeypatch.setattr(f"schedule_core._worker.{module}.CANCEL_TIME", 30)
    stuck = Stuck()
    async with opened(executor=stuck, autostart=driven) as reg:
        await reg.run_now((await reg.create("p", after=1)).id)
        running = asyncio.ensure_future(reg.run_forever() if driven else reg.sweep())
        await stuck.started.wait()
        await reg.dispose(0)
        await stuck.cancelled.wait()
        assert not await running
    with refused("store_error", "disposed"):
        await reg.list()
    async with opened() as later:
        assert [rec.attempt for rec in await later.claim()] == [1]


@on_a_loop
async def test_an_executor_may_dispose_of_its_own_registry(opened):
    async def execute(rec):
        await reg.dispose()

    reg = opened(executor=execute, autostart=False)
    await reg.run_now((await reg.create("p", after=1)).id)
    await reg.run_forever()
    async with opened() as later:
        assert (await later.get("sch-1")).status == "dispatched"


@on_a_loop
async def test_a_signal_ends_run_forever_once_running_work_is_done(opened):
    async def execute(rec):
        signal.raise_signal(signal.SIGTERM)
        await asyncio.sleep(0.02)

    before, reg = signal.getsignal(signal.SIGTERM), opened(executor=execute, autostart=False)
    await reg.run_now((await reg.create("p", after=1)).id)
    await reg.run_forever()
    assert signal.getsignal(signal.SIGTERM) is before
    async with opened() as later:
        assert (await later.get("sch-1")).status == "dispatched"


@on_a_loop
async def test_a_registry_whose_opening_is_cancelled_is_not_left_running(opened):
    reg = opened(executor=Stuck())
    opening = asyncio.create_task(reg.__aenter__())
    await asyncio.sleep(0)
    opening.cancel()
    await asyncio.wait([opening])
    with refused("store_error", "disposed"):
        while True:
            await reg.list()


def test_a_registry_whose_loop_has_closed_holds_on_to_no_work(db, opened, clock, registries):
    forgotten = opened(executor=Stuck())
    asyncio.run(forgotten.create("p", after=1))
    clock.advance(1)
    other = registries(db, now=clock, lease=DAY)
    eventually(lambda: forgotten._registry._worker.shell.stopping)
    assert [rec.attempt for rec in eventually(other.claim)] == [1]
    asyncio.run(forgotten.dispose(0))


@on_a_loop
async def test_an_async_hook_is_awaited_and_a_manual_clock_drives_this_front_too(opened, clock):
    heard = []

    async def hook(event):
        await asyncio.sleep(0.01)
        heard.append(event.kind)

    async with opened(executor=partial(asyncio.sleep, 0), on_event=hook, autostart=False) as reg:
        await reg.create("p", every=DAY)
        assert await clock.run_async(reg, 7 * DAY) == 7
    assert sorted(heard) == ["claim"] * 7 + ["create"] + ["dispatch"] * 7


def test_a_coroutine_from_a_plain_executor_is_not_reported_as_a_thread_past_its_timeout(path, caplog):
    async def main():
        ended = asyncio.Event()

        async def hang():
            try:
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(0.1)  # its clean-up outlasts the timeout
                ended.set()

        async with AsyncScheduleRegistry(path, executor=lambda rec: hang()) as reg:
            await reg.create("hang", after=0, timeout=1, max_attempts=1)
            await ended.wait()

    asyncio.run(main())
    assert "cancelled at its timeout" in caplog.text and "a thread cannot be stopped" not in caplog.text


class Mixed:
    """Its prompts say which runs are async. Each run goes on until the test ends it."""

    def __init__(self):
        self.loop, self.began, self.called_on = asyncio.get_running_loop(), asyncio.Queue(), {}

    def is_async_for(self, rec):
        return {"async": True, "sync": False}[rec.prompt]

    def __call__(self, rec):
        self.called_on.setdefault(rec.prompt, set()).add(threading.current_thread() is threading.main_thread())
        self.loop.call_soon_threadsafe(self.began.put_nowait, (rec.id, end := Future()))
        return asyncio.wrap_future(end) if rec.prompt == "async" else end.result()


@on_a_loop
async def test_an_executor_that_says_what_is_async_is_called_on_the_loop_for_just_that(opened):
    prompts, mixed = ["async", "async", "sync", "async", "neither", "sync", "async"], Mixed()
    async with opened(executor=mixed, concurrency=2, autostart=False) as reg:
        ids = [(await reg.create(prompt, after=0)).id for prompt in prompts]
        await reg.start()
        ends = dict([await mixed.began.get(), await mixed.began.get()])
        ends[ids[1]].set_result(None)
        for id in ids[2:]:  # the first keeps its slot, and the other slot goes to and fro
            began, end = await mixed.began.get()
            assert began == id
            end.set_result(None)
        await until_logged(reg, "dispatch", len(ids) - 1)
        await reg.stop(ids[0])
        await until_logged(reg, "stopped")
    assert ends[ids[0]].cancelled() and mixed.called_on == {"async": {True}, "sync": {False}, "neither": {False}}


@pytest.mark.parametrize("ended_by", ["stop", "dispose"])
@on_a_loop
async def test_a_coroutine_is_cancelled_even_if_it_was_told_to_end_before_it_began(path, ended_by):
    stuck, called, told = Stuck(), threading.Event(), threading.Event()

    def is_stopping():
        try:
            raise_if_stopping()
        except Stopping:
            return True

    def execute(rec):
        called.set()
        eventually(is_stopping if ended_by == "stop" else told.is_set)
        return stuck(rec)

    async with AsyncScheduleRegistry(path, executor=execute, poll=0.02) as reg:
        id = (await reg.create("p", after=0)).id
        await asyncio.to_thread(called.wait)
        await (reg.stop(id) if ended_by == "stop" else reg.dispose(0))
        told.set()
        await stuck.cancelled.wait()


@on_a_loop
async def test_a_job_that_keeps_cancelling_its_own_task_has_failed(opened):
    async def execute(rec):
        asyncio.current_task().cancel()
        await asyncio.sleep(1)

    async with opened(executor=execute) as reg:
        await reg.create("p", after=0, max_attempts=1)
        await until_logged(reg, "failed")
        assert [run.outcome for run in await reg.runs()] == ["failed", "interrupted"]
