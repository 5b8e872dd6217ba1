"""No row, outcome or transaction holds up unrelated work, and a queue's limit holds among real processes."""

import time
from collections import Counter
from datetime import timedelta

import psycopg
import pytest

from schedule_core import ScheduleRegistry, verify
from schedule_core._worker.core import Core
from schedule_core._worker.protocol import Now, Settings, Sleep, Start
from tests.rigs.driving import Host, drained, due, kinds
from tests.rigs.processes import Fleet, kill, line_up, worker
from tests.rigs.stores import eventually, sql

pytestmark = pytest.mark.postgres

LEASE = timedelta(seconds=60)


@pytest.fixture
def host():
    yield (executor := Host())
    executor.let_go.set()


@pytest.mark.parametrize("ending", ["commit", "rollback"])
@pytest.mark.parametrize("runs_on", [True, False], ids=["its renewal waits", "its outcome waits"])
def test_an_open_transaction_on_a_running_schedule_holds_up_only_that_one(
    url, registries, application, host, clock, runs_on, ending
):
    victim_host, rival = Host(), registries(url, now=clock)
    registry = registries(url, executor=lambda rec: (victim_host if rec.key else host)(rec), now=clock, poll=0.02)
    victim, neighbour = registry.create("hold", after=0, key="victim").id, registry.create("hold", after=0).id
    victim_host.wait(), host.wait()
    assert registry.delete(victim, connection=application)
    if not runs_on:
        victim_host.let_go.set()
    for _ in range(3):
        clock.advance(40)
        eventually(lambda: registry.get(neighbour).lease_until == clock.now + LEASE)
        quick = registry.create("quick", after=0).id
        eventually(lambda quick=quick: registry.get(quick).status == "dispatched")
        assert rival.claim() == []
    assert not registry.get(victim).running  # its lease has run out
    getattr(application, ending)()
    if runs_on and ending == "rollback":
        eventually(lambda: registry.get(victim).running)
    victim_host.let_go.set(), host.let_go.set()
    drained(registry)
    assert kinds(registry, neighbour) == ["create", "claim", "dispatch"]
    assert kinds(registry, victim) == ["create", "claim", "delete" if ending == "commit" else "dispatch"]
    assert verify(url) == []


def test_a_holder_whose_row_was_locked_gets_time_to_renew_once_it_is_free(url, registries, application, clock):
    """The rival's core is turned by hand, so that no load on the machine can use that time up."""

    def live(seconds):
        end = clock() + seconds
        while clock() < end:
            request = core.decide(now := Now(clock(), clock() * 1000))[-1]
            if isinstance(request, Sleep):
                clock.advance(request.seconds)
            else:
                core.hear(rival.ask(request), now)

    holder, rival = registries(url, now=clock), registries(url, now=clock)._worker.client
    id = holder.create("x", after=0).id
    assert holder.claim() and holder.delete(id, connection=application)
    core = Core(Settings(slots=1, lease=rival.lease, poll=10), ["default"])
    core.hear(Start(), Now(clock(), clock() * 1000))
    live(100)
    application.rollback()
    live(10)
    assert kinds(holder, id) == ["create", "claim"]
    live(10)
    assert kinds(holder, id) == ["create", "claim", "expired", "claim"]


def test_work_that_is_due_but_locked_holds_up_nothing_and_runs_once_it_is_free(url, registries, application, host):
    registry = registries(url, executor=host, autostart=False, poll=3600)
    (locked,) = due(registry, "locked")
    registry.update(locked, prompt="reworded", connection=application)
    registry.create("later", after=0.3)
    registry.start()
    assert host.wait().prompt == "later"
    application.rollback()
    assert host.wait(2).prompt == "locked"


def test_only_work_that_is_due_soon_is_announced(url, registries, application):
    registry = registries(url)
    with psycopg.connect(url, autocommit=True) as listener:
        listener.execute("LISTEN schedule_core")
        for connection in (None, application):
            registry.create("far", after="1h", connection=connection)
        application.commit()
        soon = registry.create("soon", after=30)
        (first,) = listener.notifies(timeout=20, stop_after=1)
    assert int(first.payload.split()[0]) == round(soon.scheduled_at.timestamp() * 1000)


def calls_an_api(ledger, url):
    def execute(rec):
        ledger.write("step", by=1, id=rec.id)
        ledger.wait("step", 3) if rec.prompt == "first" else time.sleep(0.005)
        ledger.write("step", by=-1)

    with ScheduleRegistry(url, executor=execute, autostart=False) as registry:
        line_up(ledger)
        registry.start()
        drained(registry, 120)


def test_processes_that_race_for_a_limited_queue_never_exceed_it(url, registries, tmp_path):
    registry = registries(url)
    registry.set_queue("default", limit=3)
    due(registry, *["first"] * 3, *["call"] * 147)
    with Fleet(tmp_path) as fleet:
        fleet.together(4, calls_an_api, url, timeout=120)
    running = peak = 0
    for step in (steps := fleet.ledger.read("step")):
        peak = max(peak, running := running + step["by"])
    assert peak == 3 and Counter(step["by"] for step in steps) == {1: 150, -1: 150}
    assert verify(url) == []


@pytest.mark.parametrize("fault", ["killed", "cut off"])
def test_a_worker_that_is_lost_gives_up_its_place_when_its_lease_ends(url, proxy, registries, tmp_path, fault):
    registry = registries(url)
    registry.set_queue("default", limit=1)
    held, _ = due(registry, "hold", "next")
    with Fleet(tmp_path) as fleet:
        process = fleet.start(worker, proxy.url(url), lease=1)
        fleet.ledger.wait("call")
        kill(process) if fault == "killed" else proxy.cut("reset")
        registries(url, executor=lambda rec: None, poll=0.05)
        drained(registry)
    claim, release = (event for event in registry.events(held) if event.token == 1)
    assert (release.details["reason"], verify(url)) == ("expired", [])
    assert (release.at - claim.at).total_seconds() >= 1
    assert sql(url, f"SELECT count(*) FROM schedule_events WHERE kind = 'claim' AND seq < {release.seq}") == [(1,)]
