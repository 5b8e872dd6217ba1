"""Workers that are killed, frozen and signalled."""

import itertools
import os
import signal
import subprocess
import time
from collections import Counter

import pytest

from schedule_core import ScheduleRegistry, verify
from schedule_core._db.session import Session
from tests.rigs.driving import drained, due, kinds
from tests.rigs.processes import die, freeze, kill, line_up, obey, worker
from tests.rigs.stores import eventually

HOUR = 3600


def dies(ledger, db, when, lease):
    def execute(rec):
        ledger.call(rec)
        if when == "inside the executor":
            die()
        # The last step inside a transaction: the outcome has been written, but not committed.
        for session in Session.__subclasses__():
            session.append = lambda *args, append=session.append: (append(*args), die())

    def hook(event):
        if when == "after the claim" and event.kind == "claim":
            die()

    ScheduleRegistry(db, executor=execute, on_event=hook, lease=lease).run_forever()


@pytest.mark.parametrize("when", ["after the claim", "inside the executor", "before the outcome is stored"])
def test_the_work_of_a_killed_worker_runs_again(db, store, fleet, ledger, registries, host, when):
    lease, reason = (HOUR, "dead") if store == "sqlite" else (0.1, "expired")  # only SQLite has proof of death
    (id,) = due(registries(db), "x", max_attempts=1)
    assert fleet.start(dies, db, when, lease).wait(60) == -signal.SIGKILL
    drained(registry := registries(db, executor=host, poll=0.05))
    assert len(ledger.read("call")) == (when != "after the claim")
    assert [(rec.id, rec.attempt) for rec in host.calls] == [(id, 2)]
    assert kinds(registry, id) == ["create", "claim", reason, "claim", "dispatch"]
    assert verify(db) == []


def test_a_live_owner_keeps_its_lease_even_frozen_and_a_dead_one_loses_it_at_once(
    path, fleet, ledger, registries, host
):
    (id,) = due(registries(path), "hold")
    owner = fleet.start(worker, path, lease=HOUR)
    ledger.wait("call")
    freeze(owner, path)
    registry = registries(path, executor=host, poll=0.02)
    assert (registry.sweep(), registries(path).claim(), kinds(registry, id)) == (0, [], ["create", "claim"])
    kill(owner)
    host.let_go.set()
    drained(registry)
    assert kinds(registry, id) == ["create", "claim", "dead", "claim", "dispatch"]
    registry.dispose()
    assert not any(str(owner.pid) in name for name in os.listdir(f"{path}-workers"))
    assert verify(path) == []


def test_an_owner_that_was_frozen_past_its_lease_has_no_say_when_it_thaws(db, fleet, ledger, registries):
    rival = registries(db, now=lambda: time.time() + 2 * HOUR, lease=HOUR)
    (id,) = due(registries(db), "hold")
    owner = fleet.start(worker, db, lease=HOUR, poll=0.02)
    ledger.wait("call")
    freeze(owner, db)
    (taken,) = rival.claim()
    time.sleep(0.1)  # late enough for the owner to notice, and so to try a renewal
    owner.send_signal(signal.SIGCONT)
    ledger.write("let go", id=id, token=1)
    owner.terminate()
    assert owner.wait(60) == 0
    assert rival.get(id).claimed_by == taken.claimed_by
    assert rival.complete(taken)
    assert kinds(rival, id) == ["create", "claim", "expired", "claim", "dispatch"]
    assert verify(db) == []


def test_a_change_in_one_process_wakes_a_worker_in_another(db, fleet, ledger, registries):
    registry = registries(db)
    fleet.start(worker, db, poll=HOUR, lease=HOUR)
    far, paused = (registry.create("x", after=HOUR).id for _ in range(2))
    registry.pause(paused)
    registry.update(paused, after=0.001)
    for change in (
        lambda: due(registry, "first"),
        lambda: due(registry, "second"),
        lambda: registry.run_now(far),
        lambda: registry.resume(paused),
    ):
        change()
        eventually(lambda: registry.events()[-1].kind == "dispatch")
    assert len(ledger.read("call")) == 4


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_run_forever_once_running_work_is_done(path, fleet, ledger, registries, number):
    (id,) = due(registry := registries(path), "hold")
    process = fleet.start(worker, path, drain=HOUR)
    ledger.wait("call")
    process.send_signal(number)
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.1)
    ledger.write("let go", id=id, token=1)
    assert process.wait(60) == 0
    assert registry.get(id).status == "dispatched"
    assert not os.path.exists(f"{path}-workers")


def leaves_work_running(ledger, db):
    registry = ScheduleRegistry(db, executor=lambda rec: obey(ledger, rec), lease=HOUR)
    ledger.wait("call")
    began = time.monotonic()
    registry.dispose(timeout=0.2)
    assert time.monotonic() - began >= 0.2


def test_an_executor_that_never_ends_does_not_keep_the_process_alive_after_dispose(path, fleet, registries):
    due(registry := registries(path), "hold")
    fleet.run(leaves_work_running, path)
    assert [rec.attempt for rec in registry.claim()] == [1]


def declares_report(ledger, db):
    line_up(ledger)
    with ScheduleRegistry(db, executor=ledger.call, min_interval=0) as registry:
        ledger.write("declared", id=registry.create("report", every=0.05, key="report").id)
        ledger.wait("declared", 5)
        ledger.wait("call", 10)


@pytest.mark.slow_on_postgres
def test_five_processes_that_declare_one_key_in_a_new_store_share_one_schedule(db, fleet, ledger, registries):
    fleet.together(5, declares_report, db)
    assert {entry["id"] for entry in ledger.read("declared")} == {rec.id for rec in registries(db).list()}
    assert len(registries(db).list()) == 1
    assert set(Counter(call["occurrence"] for call in ledger.read("call")).values()) == {1}
    assert verify(db) == []


def supervised(ledger, db, start):
    def execute(rec):
        if rec.prompt == "neighbour":
            time.sleep(0.05)  # long enough to be running when the worker dies
        obey(ledger, rec)

    hurried = itertools.count(start, 0.1).__next__  # so that the test need not wait out the delays
    ScheduleRegistry(db, executor=execute, now=hurried, lease=HOUR, poll=0.02).run_forever()


@pytest.mark.slow_on_postgres
def test_a_job_that_kills_its_worker_fails_alone(db, store, fleet, ledger, registries):
    registry = registries(db)
    neighbour = {"prompt": "neighbour", "after": 0.001, "max_attempts": 1}
    ids = registry.create_many([*[neighbour] * 3, {**neighbour, "prompt": "die", "max_attempts": 2}, *[neighbour] * 8])
    killer = ids.pop(3)
    starts = itertools.count(time.time() + 1, 2 * HOUR)
    while registry.list():  # the supervisor
        process = fleet.start(supervised, db, next(starts))
        eventually(lambda process=process: process.poll() is not None or not registry.list(), timeout=60)
    assert {registry.get(id).status for id in ids} == {"dispatched"}
    assert (registry.get(killer).status, len(ledger.read("call", id=killer))) == (
        "failed",
        7,
    )  # five runs to make it a suspect, then its two attempts
    assert "died" in registry.get(killer).last_error
    assert verify(db) == []
