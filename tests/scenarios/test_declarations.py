"""Recurring schedules and queue limits follow what live workers declare."""

import threading
from contextlib import closing

import pytest

from tests.rigs.stores import connect, eventually, sql
from tests.scenarios.kit import DAY, HOUR, kinds, refused, t


def nightly(hour, key="billing", **more):
    return {"key": key, "prompt": key, "cron": f"0 {hour} * * *", "time_zone": "UTC", **more}


@pytest.fixture
def deploy(worker, host):
    def deploy(*schedules, name="shop", options=(), **more):
        reg = worker(host, **dict(options))
        reg.declare(name, schedules, **more)
        reg.sweep()
        return reg

    return deploy


@pytest.fixture
def settle(clock):
    def settle(*workers):
        clock.advance(5)
        for reg in workers:
            reg.sweep()

    return settle


def test_a_rule_changes_only_once_the_live_workers_agree(deploy, settle, front):
    old, new = deploy(nightly(2)), deploy(nightly(3), nightly(4, "added"))
    settle(old, new)
    assert [(rec.key, rec.scheduled_at) for rec in new.list()] == [("billing", t(2 * HOUR)), ("added", t(4 * HOUR))]
    old.dispose()
    settle(new)
    settle(deploy(nightly(2)), new)  # an old worker is restarted
    assert new.get("billing").scheduled_at == t(3 * HOUR) and kinds(new, "billing") == ["create", "update"]


def test_a_registry_that_does_no_work_declares_nothing(worker):
    reg = worker()
    reg.declare("shop", [nightly(2)])
    reg.start()
    assert reg.list() == []


def test_what_no_code_declares_waits_for_a_rollback_with_all_that_it_owes(deploy, settle, host, clock):
    old = deploy(nightly(2, catch_up="all", max_attempts=3), nightly(3, "paused"))
    old.pause("paused")
    old.create("enqueued", every=DAY * 9, key="mine")
    new = deploy()
    assert new.get("billing").status == "scheduled"
    old.dispose()
    settle(new)
    assert [rec.status for rec in new.list()] == ["paused", "paused", "scheduled"]
    assert "undeclared" in new.get("billing").last_error
    assert clock.run(new, 2 * DAY) == 0

    clock.run(deploy(nightly(2, catch_up="all", max_attempts=3), nightly(3, "paused")), 0)
    assert [(rec.id, rec.occurrence_at) for rec in host.runs] == [("sch-1", t(2 * HOUR)), ("sch-1", t(DAY + 2 * HOUR))]
    assert (new.get("paused").status, new.get("paused").last_error) == ("paused", None)


def test_a_worker_that_falls_silent_loses_its_say_after_a_lease(deploy, clock):
    deploy(nightly(2))
    new = deploy(nightly(3))
    for seconds, hour in [(55, 2), (5, 3)]:
        clock.advance(seconds)
        new.sweep()
        assert new.get("billing").scheduled_at == t(hour * HOUR)


def test_other_names_and_applied_sets_are_left_alone(deploy, caplog, settle):
    deploy(nightly(2), name="other").dispose()
    reg = deploy(nightly(5), nightly(4, "own"))
    assert reg.apply("shop", []) == []
    settle(reg)
    assert [(rec.scheduled_at, rec.status) for rec in reg.list()] == [(t(h * HOUR), "scheduled") for h in (2, 4)]
    assert caplog.text.count("from the code of the workers named 'other'") == 1


def test_a_renamed_schedule_stays_one_schedule_there_and_back(deploy, settle):
    old, new = deploy(nightly(2)), deploy(nightly(2, "invoices"), aliases={"invoices": ["billing"]})
    assert [rec.key for rec in new.list()] == ["billing"]
    old.dispose()
    settle(new)
    assert [rec.key for rec in new.list()] == ["invoices"]
    new.dispose()
    assert [(rec.id, rec.key, rec.status) for rec in deploy(nightly(2)).list()] == [("sch-1", "billing", "scheduled")]


def test_a_rule_that_has_ended_neither_runs_on_nor_comes_back(deploy, clock, host, caplog):
    deploy(nightly(2)).dispose()
    reg = deploy(nightly(2, until=t(-1)), nightly(3, "short", until=t(4 * HOUR)))
    clock.run(reg, 3 * DAY)
    assert [rec.key for rec in host.runs] == ["short"] and len(reg.list(status="all")) == 2 and not caplog.text


def test_the_lowest_declared_limit_holds_unless_an_operator_sets_one(deploy, settle):
    strict, loose = deploy(limits={"default": 1}), deploy(limits={"default": 2})
    loose.create_many([{"prompt": "x", "after": 0}] * 9)
    assert len(loose.claim(9)) == 1
    loose.set_queue("default", limit=3)
    assert len(loose.claim(9)) == 2
    loose.set_queue("default", limit=None)
    strict.dispose()
    loose.declare("shop", limits={"default": 4})
    assert len(loose.claim(9)) == 1
    loose.declare("shop")
    assert len(loose.claim(9)) == 5


def test_a_driver_declares_before_it_starts_and_goes_on_comparing(deploy, worker, host, clock):
    marked = threading.Event()
    old = deploy(nightly(2))
    new = worker(host, poll=0.01, on_event=lambda event: event.kind == "undeclared" and marked.set())
    new.declare("shop", [nightly(3, "added")])
    new.start()
    assert [rec.status for rec in new.list()] == ["scheduled", "scheduled"]
    old.dispose()
    for _ in range(100):
        clock.advance(5)
        if marked.wait(0.1):
            break
    assert new.get("billing").status == "paused"


def test_work_is_reported_as_unknown_only_while_no_live_worker_may_know_it(deploy):
    first = deploy(unknown=["a", "b", "c"])
    ids = {first.create(prompt, after=DAY).id: prompt for prompt in "abcd"}

    def reported():
        return [ids[problem.schedule_id] for problem in first.health()]

    assert reported() == ["a", "b", "c"]
    deploy(unknown=["b", "c", "d"])
    assert reported() == ["b", "c"]
    deploy(prompts={"default": ["c"]})
    assert reported() == ["b"]
    deploy()
    assert reported() == []


def test_a_bad_declaration_is_refused(reg):
    for arguments, words in [
        ({"schedules": [{"key": "k", "prompt": "x", "after": 1}]}, "only every or cron"),
        ({"limits": {"q": 0}}, "limit"),
        ({"limits": ["q"]}, "a dict, by queue"),
        ({"aliases": {"nothing": ["old"]}}, "'nothing'"),
        ({"prompts": {"q": [1]}}, "prompt"),
    ]:
        with refused("invalid_rule", words):
            reg.declare("shop", **arguments)


def test_a_prune_can_keep_to_one_creator_and_never_cancels_what_is_undeclared(deploy, clock, front):
    deploy(nightly(2, created_by="ours")).dispose()
    reg = deploy()
    reg.create_many([{"prompt": "x", "after": 0, "created_by": creator} for creator in ("ours", "theirs", None)] * 2)
    for rec in reg.claim(6):
        reg.complete(rec)
    assert reg.prune(0, created_by="ours") == 2
    assert [rec.status for rec in reg.list(status="all", created_by="ours")] == ["paused"]
    assert len(reg.list(status="dispatched")) == 4 and kinds(reg, "sch-3") == ["create", "claim", "dispatch"]


def test_after_a_step_of_the_clock_a_driver_gives_the_others_time_to_speak(deploy, worker, host, clock):
    old, new = deploy(nightly(2)), worker(host)
    new.declare("shop")
    new.sweep()

    def poll(seconds):
        clock.advance(seconds)
        new.serve(["default"])  # its own heartbeat
        new._worker._after_poll(round(clock() * 1000))
        for thread in threading.enumerate():
            if thread.name == "schedule-declarer":
                thread.join()

    poll(HOUR)
    old.sweep()
    poll(5)
    assert kinds(new, "billing") == ["create"]
    poll(HOUR), poll(5)
    assert kinds(new, "billing") == ["create", "undeclared"]


@pytest.mark.postgres
@pytest.mark.parametrize("store", ["postgres"])
def test_a_driver_goes_on_while_a_declared_row_is_locked(deploy, worker, clock, db, store):
    ran, old = threading.Event(), deploy(nightly(2))
    new = worker(lambda rec: ran.set(), poll=0.01)
    new.declare("shop", [nightly(3)])
    new.start()
    with closing(connect(db)) as connection:
        connection.execute("SELECT 1 FROM schedules FOR UPDATE")
        old.dispose()
        waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
        eventually(lambda: clock.advance(1) or new.serve(["default"]) or sql(db, waiting))
        new.create("meanwhile", after=0)
        assert ran.wait(20) and sql(db, waiting)
    eventually(lambda: new.get("billing").cron == "0 3 * * *")
