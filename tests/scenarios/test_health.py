"""`workers`, `queues` and `health`: the state of a store now."""

import os
import subprocess
import sys
import threading
from datetime import timedelta

import pytest

from schedule_core import GiveUp, QueueRecord, ScheduleRegistry
from tests.rigs.stores import sql
from tests.scenarios.kit import DAY, HOUR, t


def codes(registry, **options):
    return [problem.code for problem in registry.health(**options)]


def test_workers_are_listed_while_they_live(front, worker, clock):
    watcher, first, second = worker(), worker(queues=["a", "b"]), worker()
    watcher.create("x", after=0, queue="a")
    assert watcher.workers() == []
    (rec,) = first.claim()
    clock.advance(30)
    second.claim()
    old, new = watcher.workers()
    assert (old.name, old.pid, old.queues, old.running) == (rec.claimed_by, os.getpid(), ("a", "b"), 1)
    assert (old.started_at, new.seen_at, new.running) == (t(0), t(30), 0)
    clock.advance(30)
    assert watcher.workers() == [new]
    second.dispose()
    assert watcher.workers() == []


def test_a_killed_worker_on_sqlite_is_gone_at_once(tmp_path):
    db = tmp_path / "s.db"
    program = "import sys, schedule_core as s; r = s.ScheduleRegistry(sys.argv[1]); r.claim(); input('ready\\n')"
    with ScheduleRegistry(db) as reg:
        reg.create("x", after=HOUR)
        with subprocess.Popen([sys.executable, "-c", program, db], stdin=-1, stdout=-1) as child:
            child.stdout.readline()
            assert [each.pid for each in reg.workers()] == [child.pid] and codes(reg) == []
            child.kill()
        assert reg.workers() == [] and codes(reg) == ["no_worker"]


def test_queues_show_their_settings_work_and_workers(front, worker, clock):
    reg = worker(queues=["mail", "idle"])
    reg.create_many({"prompt": "x", "after": after, "queue": "mail"} for after in (1, 2, 3, 4, HOUR))
    reg.pause(reg.create("x", after=0, queue="mail").id)
    reg.set_queue("mail", limit=2)
    reg.set_queue("chat", on_demand=True, paused=True)
    reg.set_queue("plain again", paused=False)
    clock.advance(10)
    (rec,) = reg.claim()
    chat, idle, mail = reg.queues()
    assert (chat.name, chat.paused, chat.on_demand, chat.workers) == ("chat", True, True, ())
    assert (idle.waiting, idle.oldest_wait, idle.workers) == (0, None, (rec.claimed_by,))
    counts = {"waiting": 3, "upcoming": 1, "capped": False, "running": 1, "oldest_wait": timedelta(seconds=8)}
    assert mail == QueueRecord("mail", limit=2, paused=False, on_demand=False, workers=idle.workers, **counts)
    assert [(each.waiting, each.capped) for n in (2, 3) for each in reg.queues(count_to=n)[2:]] == [
        (2, True),
        (3, False),
    ]


def test_a_healthy_store_has_no_problem(front, reg, host, clock):
    reg.set_queue("offline", on_demand=True)
    reg.set_queue("held", paused=True)
    reg.create_many({"prompt": "x", "after": 1, "queue": queue} for queue in ("offline", "held"))
    reg.pause(reg.create("x", after=1, queue="unserved").id)
    reg.create("hourly", every=HOUR)
    host.answers = [OSError()] * 4
    clock.run(reg, 3 * HOUR)
    assert len(host.runs) == 7 and reg.health() == []


def test_work_needs_a_worker_that_keeps_up(worker, clock):
    reg = worker()
    reg.create("x", after=10)
    (problem,) = reg.health()
    assert (problem.code, problem.queue, problem.schedule_id) == ("no_worker", "default", None)
    assert "Start a worker" in problem.message
    clock.advance(310)
    reg.claim(0)
    assert codes(reg) == [] and codes(reg, max_wait="1m") == ["late"]
    clock.advance(1)
    assert codes(reg) == ["late"]
    reg.set_queue("default", paused=True)
    assert codes(reg) == []


def test_five_failures_in_a_row_are_a_problem_until_a_success_or_a_pause(reg, host, clock):
    made = reg.create("sync", after=0, key="k", backoff=10)
    host.answers = [OSError("refused")] * 5
    clock.run(reg, 35)
    assert codes(reg) == []
    clock.run(reg, 10)
    (problem,) = reg.health()
    assert (problem.code, problem.schedule_id, problem.queue) == ("failing", made.id, "default")
    assert "'k'" in problem.message and "refused" in problem.message
    reg.pause("k")
    assert codes(reg) == []
    reg.resume("k")
    assert codes(reg) == ["failing"]
    clock.run(reg, 10)
    assert codes(reg) == []


def test_what_was_given_up_counts_for_a_day_or_until_it_is_rerun_or_recurs(reg, host, clock):
    _, rerun, weekly = reg.create_many([{"prompt": "x", "after": "7d"}] * 2 + [{"prompt": "x", "every": "7d"}])
    host.answers = [GiveUp("no")] * 3
    clock.run(reg, "7d")
    assert codes(reg) == ["failing"] * 3
    reg.rerun(rerun)
    clock.run(reg, DAY - 1)
    assert codes(reg) == ["failing"] * 2
    clock.run(reg, 1)
    assert [problem.schedule_id for problem in reg.health()] == [weekly]
    clock.run(reg, "6d")
    assert codes(reg) == []


def test_a_run_is_stuck_past_its_timeout_or_its_next_occurrence(worker, clock):
    reg = worker(lease=DAY)
    slow, hourly = reg.create("x", after=HOUR, timeout=60), reg.create("x", every=HOUR)
    reg.create("may take long", after=HOUR)
    clock.advance(HOUR)
    assert len(reg.claim(3)) == 3
    for wait, stuck in ((60, []), (1, [slow]), (HOUR, [slow, hourly])):
        clock.advance(wait)
        assert [(each.code, each.schedule_id) for each in reg.health()] == [("stuck", each.id) for each in stuck]


def test_three_interruptions_in_a_row_are_stuck(worker, clock):
    watcher, began, end = worker(), threading.Semaphore(0), threading.Event()
    watcher.set_queue("default", on_demand=True)
    watcher.create("long", after=0)
    for _ in range(3):
        assert codes(watcher) == []
        clock.advance(61)
        watcher.claim(0)
        running = worker(lambda rec: began.release() or end.wait(), autostart=True, poll=0.02)
        assert began.acquire(timeout=20)
        running.dispose(0)
    end.set()
    assert codes(watcher) == ["stuck"]
    assert [run.outcome for run in watcher.runs()] == ["interrupted"] * 3
    assert [(each.token, each.details["alarm"]) for each in watcher.events() if "alarm" in each.details] == [
        (3, "stuck")
    ]


def test_a_damaged_schedule_is_reported(db, registries, clock):
    reg = registries(db, now=clock)
    made = reg.create("x", every=HOUR)
    sql(db, "UPDATE schedules SET rule = 'nonsense'")
    clock.advance(HOUR)
    assert reg.claim() == []
    assert [(each.code, each.schedule_id) for each in reg.health()] == [("set_aside", made.id)]


def test_an_undeclared_schedule_is_reported_for_a_day(worker, host, clock):
    old, new = worker(host), worker(host)
    old.declare("app", [{"prompt": "x", "key": "k", "every": "7d"}])
    old.sweep()
    old.dispose()
    new.declare("app")
    for _ in range(6):
        clock.advance(20)
        new.sweep()
    assert codes(new) == ["undeclared"]
    clock.advance(DAY)
    assert codes(new) == []


def test_a_clock_that_is_behind_the_log_is_reported(reg, clock):
    reg.delete(reg.create("x", after=1).id)
    clock.rewind(60)
    assert codes(reg) == []
    clock.rewind(2 * HOUR)
    reg.delete(reg.create("x", after=1).id)
    (problem,) = reg.health()
    assert problem.code == "clock_behind" and "2 hours" in problem.message


@pytest.mark.slow_on_postgres
def test_many_problems_of_one_kind_become_one_and_hide_no_other(reg, host):
    host.otherwise = GiveUp("no")
    for more, beginning in ((6, "6 schedules"), (95, "Over 100 schedules")):
        reg.create_many([{"prompt": "x", "after": 0}] * more)
        reg.sweep()
        (problem,) = reg.health()
        assert problem.message.startswith(beginning) and problem.schedule_id is None
    reg.create_many({"prompt": "x", "after": 0, "queue": f"q{n}"} for n in range(7))
    assert codes(reg) == ["no_worker", "failing"] and reg.health()[0].message.startswith("7 queues")
