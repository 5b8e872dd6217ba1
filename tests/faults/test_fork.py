"""A registry that was opened before a fork. Each scenario is a program of its own, so that pytest is never forked."""

import multiprocessing
import os
import sys
import threading
import time

import pytest

from schedule_core import ScheduleRegistry, verify
from tests.rigs.driving import drained, due, kinds
from tests.rigs.processes import die, obey
from tests.rigs.stores import eventually

HOUR = 3600


def in_child(function):
    child = multiprocessing.get_context("fork").Process(target=function, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0


def forks_under_load(ledger, db):
    def create():
        ledger.write("created", id=due(registry, "x")[0])

    def produce():
        while not done.is_set():
            create()

    with ScheduleRegistry(db, executor=ledger.call) as registry:
        done = threading.Event()
        (producer := threading.Thread(target=produce, daemon=True)).start()
        for _ in range(15):
            in_child(create)
        done.set()
        producer.join()
        drained(registry)


def test_forks_beside_busy_threads_lose_no_commit_and_start_no_driver(db, fleet, ledger):
    (parent := fleet.start(forks_under_load, db)).wait(60)
    assert parent.returncode == 0
    created, calls = ledger.read("created"), ledger.read("call")
    assert len({entry["pid"] for entry in created}) == 16
    assert sorted(call["id"] for call in calls) == sorted(entry["id"] for entry in created)
    assert {call["pid"] for call in calls} == {parent.pid}
    assert verify(db) == []


def child_becomes_a_worker(ledger, db):
    def child():
        assert threading.active_count() == 1
        assert not (registry.renew(rec) or registry.complete(rec) or registry.retry(rec) or registry.claim())
        registry.start()
        due(registry, "the child's")
        ledger.wait("call", pid=os.getpid())
        registry.dispose()

    with ScheduleRegistry(db, executor=ledger.call, autostart=False) as registry:
        due(registry, "the parent's")
        (rec,) = eventually(registry.claim)
        in_child(child)
        assert ScheduleRegistry(db).claim() == []
        assert registry.complete(rec)
        assert len({event.worker for event in registry.events() if event.kind == "dispatch"}) == 2


def test_a_child_inherits_no_lease_and_works_under_its_own_name_once_started(db, fleet):
    fleet.run(child_becomes_a_worker, db)
    assert verify(db) == []


def forks_inside_the_executor(ledger, db, runner, ending):
    def execute(rec):
        ledger.call(rec)
        if rec.prompt != "fork":
            return None
        if pid := os.fork():
            ledger.write("reaped", status=os.waitpid(pid, 0)[1])
            return None
        registry.create("from the child", after=HOUR)
        return "retry" if ending == "returns" else sys.exit()

    registry = ScheduleRegistry(db, executor=execute, concurrency=1, autostart=False)
    parent = os.getpid()
    due(registry, "fork", "next")
    time.sleep(0.002)
    getattr(registry, runner)()
    if os.getpid() == parent:
        ledger.wait("call", 2)
    else:
        ledger.write("child went on")
    registry.dispose()


@pytest.mark.parametrize("ending", ["returns", "exits"])
@pytest.mark.parametrize("runner", ["start", "sweep"])
def test_a_child_forked_by_an_executor_records_no_outcome_and_runs_nothing(
    path, fleet, ledger, registries, runner, ending
):
    fleet.run(forks_inside_the_executor, path, runner, ending)
    (reaped,) = ledger.read("reaped", status=0)
    assert [call["pid"] for call in ledger.read("call")] == [reaped["pid"]] * 2
    assert bool(ledger.read("child went on")) == ((runner, ending) == ("sweep", "returns"))
    assert kinds(registries(path), "sch-1") == ["create", "claim", "dispatch"]
    assert [rec.prompt for rec in registries(path).list()] == ["from the child"]
    assert verify(path) == []


def dies_before_its_child(ledger, path):
    registry = ScheduleRegistry(path, executor=lambda rec: obey(ledger, rec), lease=HOUR)
    ledger.wait("call")
    if os.fork():
        ledger.wait("child is up")
        die()
    ledger.write("child is up")
    ledger.wait("let go")
    ledger.write("child is done", status=registry.get("sch-1").status)


def test_a_child_does_not_keep_its_dead_parents_leases_alive(path, fleet, ledger, registries):
    (id,) = due(registry := registries(path), "hold")
    fleet.start(dies_before_its_child, path).wait(60)
    assert registry.complete(*registry.claim())
    assert kinds(registry, id) == ["create", "claim", "dead", "claim", "dispatch"]
    ledger.write("let go")
    ledger.wait("child is done", status="dispatched")
