"""Deploys, kills and the end of the program, in real processes."""

import asyncio
import logging
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from schedule_core import AsyncScheduleRegistry, ScheduleRegistry, verify
from schedule_core._worker import core, shell
from tests.rigs.driving import drained, due
from tests.rigs.processes import die, kill, worker
from tests.rigs.stores import eventually


@pytest.mark.slow_on_postgres
def test_deploys_that_interrupt_a_long_job_cost_it_nothing_and_hold_up_no_other(db, fleet, ledger, registries):
    registry = registries(db)
    (id,) = due(registry, "hold", max_attempts=1)
    for token in range(1, 5):
        process = fleet.start(worker, db, drain=0.05, lease=0.5, poll=0.05)
        ledger.wait("call", id=id, token=token, attempt=1)
        due(registry, "other", max_lateness=30)
        eventually(lambda: len(registry.list()) == 1)
        process.terminate()
        assert process.wait(60) == 0
    assert [run.outcome for run in registry.runs(id)] == ["interrupted"] * 4
    assert registry.list(status="failed") == [] and verify(db) == []


def ends_while_jobs_use_thread_pools(ledger, db):
    def execute(rec):
        with ThreadPoolExecutor(1) as pool:
            if rec.prompt == "slow":
                pool.submit(linger, ledger, rec).result()
                return
            ledger.call(rec)
            while True:  # until Python closes the pool
                pool.submit(time.sleep, 0.02).result()

    logging.disable()
    ScheduleRegistry(db, executor=execute, concurrency=4)
    ledger.wait("call", 4)
    ledger.write("main ends")


def linger(ledger, rec):
    """Keeps the program from ending, for long enough that a worker which went on would claim more."""
    ledger.call(rec)
    ledger.wait("main ends")
    time.sleep(0.5)


def test_once_the_program_begins_to_end_nothing_fails_and_nothing_more_is_claimed(path, fleet, registries):
    due(registry := registries(path), "slow", *["mail"] * 50, max_attempts=1)
    fleet.run(ends_while_jobs_use_thread_pools, path)
    assert [run.outcome for run in registry.runs() if run.prompt == "mail"] == ["interrupted"] * 3
    assert verify(path) == []


def leaves_its_loop_while_jobs_use_threads(ledger, db):
    async def execute(rec):
        if rec.prompt == "slow":
            await asyncio.to_thread(linger, ledger, rec)
        while rec.prompt == "mail":
            await asyncio.to_thread(time.sleep, 0.02)

    async def main():
        await AsyncScheduleRegistry(db, executor=execute).start()
        await asyncio.to_thread(ledger.wait, "call")
        ledger.write("main ends")

    logging.disable()
    asyncio.run(main())


def test_nor_does_the_end_of_an_event_loop_fail_any(path, fleet, registries):
    due(registry := registries(path), "slow", *["mail"] * 50, max_attempts=1)
    fleet.run(leaves_its_loop_while_jobs_use_threads, path)
    assert registry.list(status="failed") == [] and len(registry.list()) >= 50


def goes_on_without_its_main_thread(ledger, db):
    def later():
        ledger.wait("go on")
        registry.run_forever()

    shell._SLOW_END = 0.1
    handler = logging.Handler()
    handler.emit = lambda record: ledger.write("warned", message=record.getMessage())
    logging.getLogger("schedule_core").addHandler(handler)
    registry = ScheduleRegistry(db, executor=ledger.call, poll=0.02)
    threading.Thread(target=later).start()


def test_a_program_that_outlives_its_main_thread_is_warned_and_can_go_on(path, fleet, ledger, registries):
    fleet.start(goes_on_without_its_main_thread, path)
    assert "run_forever()" in ledger.wait("warned")[0]["message"]
    due(registry := registries(path), "p")
    ledger.write("go on")
    drained(registry)


def runs_for_ever_on_another_thread(ledger, db):
    registry = ScheduleRegistry(db, executor=ledger.call, autostart=False, poll=0.02)
    threading.Thread(target=registry.run_forever).start()
    ledger.wait("call")
    threading.Thread(target=lambda: (threading.main_thread().join(), ledger.write("main has ended"))).start()


def test_run_forever_on_another_thread_outlives_the_main_one(path, fleet, ledger, registries):
    due(registry := registries(path), "first")
    fleet.start(runs_for_ever_on_another_thread, path)
    ledger.wait("main has ended")
    time.sleep(0.1)
    due(registry, "second")
    drained(registry)


def dies_in_a_backlog(ledger, db):
    def execute(rec):
        if int(rec.id.removeprefix("sch-")) > 600:  # its thread is held up just short of the job's first line
            held_up.set()
            time.sleep(3600)
        os.write(started, f"{rec.id}\n".encode())
        begun.add(rec.id)
        if rec.id == "sch-600":
            eventually(lambda: len(begun) == 600 and held_up.is_set())
            die()

    core.FLUSH_TIME = 3600  # after which a claim counts as started, as an idle worker's first does at once
    begun, held_up = set(), threading.Event()
    started = os.open(f"{db}.started", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    ScheduleRegistry(db, executor=execute, lease="1h", poll="1h").run_forever()


def test_a_claim_that_never_started_can_still_be_missed_after_a_crash(path, fleet, registries, host):
    due(registries(path), *["bid"] * 1000, max_lateness=3600)
    fleet.start(dies_in_a_backlog, path).wait(60)
    registries(path, executor=host, autostart=False, now=lambda: time.time() + 86_400).sweep()
    started = Path(f"{path}.started").read_text().split()
    assert {rec.id for rec in host.calls} <= set(started), "one that never started ran a day late"
    assert registries(path).stats().counts["failed"] >= 1000 - len(started)


def holds_a_thousand(ledger, db, seconds):
    async def execute(rec):
        await asyncio.sleep(seconds)

    asyncio.run(AsyncScheduleRegistry(db, executor=execute, concurrency=1000).run_forever())


@pytest.mark.slow
def test_a_thousand_jobs_in_flight_through_three_kills_are_done_within_a_minute(path, fleet, registries):
    due(registry := registries(path), *["call"] * 1000, max_attempts=1)
    for kills in range(3):
        process = fleet.start(holds_a_thousand, path, 3600)
        eventually(lambda kills=kills: sum(rec.token > kills for rec in registry.list(status="running")) == 1000, 60)
        kill(process)
    fleet.start(holds_a_thousand, path, 1)
    drained(registry, 60)
    assert registry.stats().counts["dispatched"] == 1000 and verify(path) == []
