"""Real workers whose wall clock is moved under them by libfaketime. The machine's own clock is never touched."""

import glob
import time
from datetime import UTC, datetime, timedelta

import pytest

from schedule_core import verify
from tests.rigs import processes
from tests.rigs.driving import kinds
from tests.rigs.stores import eventually

DAY = timedelta(days=1)
MORNING = datetime(2030, 1, 1, 8, tzinfo=UTC)


class Machine:
    """A wall clock that the workers it boots get from the C library, and the test gets by calling it."""

    def __init__(self, fleet, library, file):
        self._fleet, self._file = fleet, file
        self._env = {
            "LD_PRELOAD": library,
            "FAKETIME_TIMESTAMP_FILE": str(file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }
        self.set(MORNING)

    def __call__(self):
        return time.time() + self._offset

    def set(self, moment):
        self._offset = round(moment.timestamp() - time.time())
        draft = self._file.with_suffix(".new")
        draft.write_text(f"{self._offset:+d}")
        draft.replace(self._file)

    def boot(self, path):
        return self._fleet.start(processes.worker, path, env=self._env, poll=0.02, lease=3600)


@pytest.fixture
def machine(fleet, tmp_path):
    libraries = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    if not libraries:
        pytest.skip("needs the system package faketime")
    return Machine(fleet, libraries[0], tmp_path / "offset")


def ran(ledger, id):
    return [datetime.fromtimestamp(call["occurrence"], UTC) for call in ledger.read("call", id=id)]


def catch_up(registry):
    """Wait until a worker has done all that is due now."""
    registry.run_now(marker := registry.create("marker", after=60).id)
    eventually(lambda: registry.get(marker).status == "dispatched" and not registry.list(status="overdue"))


def test_a_run_that_a_restart_spans_happens_once_late_and_a_small_rewind_does_not_repeat_it(
    path, machine, ledger, registries
):
    registry = registries(path, now=machine)
    id = registry.create("x", cron="30 8 * * *", time_zone="UTC").id
    process = machine.boot(path)
    catch_up(registry)
    processes.kill(process)
    assert ran(ledger, id) == []
    machine.set(MORNING.replace(minute=31))
    machine.boot(path)
    for minute in (31, 29, 32):
        machine.set(MORNING.replace(minute=minute))
        catch_up(registry)
        assert ran(ledger, id) == [MORNING.replace(minute=30)]
    assert verify(path) == []


@pytest.mark.parametrize("restart", [False, True], ids=["running", "across a restart"])
def test_schedules_return_from_a_false_future(path, machine, ledger, registries, restart):
    registry = registries(path, now=machine)
    daily = registry.create("x", cron="0 9 * * *", time_zone="UTC").id
    process = machine.boot(path)
    machine.set(MORNING + 365 * DAY)
    catch_up(registry)
    born_there = registry.create("x", after=60)
    if restart:
        processes.kill(process)
    machine.set(MORNING.replace(minute=5))
    if restart:
        machine.boot(path)
    nine = MORNING.replace(hour=9)
    eventually(lambda: registry.get(daily).scheduled_at == nine)
    machine.set(nine + timedelta(seconds=5))
    catch_up(registry)
    assert ran(ledger, daily) == [nine + 364 * DAY, nine]
    assert kinds(registry, daily) == ["create", "claim", "dispatch", "false_future", "claim", "dispatch"]
    assert registry.get(born_there.id) == born_there
    assert verify(path) == []


def test_a_lease_and_a_retry_delay_from_a_false_future_last_only_their_own_length(path, machine, registries):
    registry = registries(path, now=machine, lease=0.3)
    ids = registry.create_many([{"prompt": "x", "after": 60}] * 2)
    machine.set(MORNING + 365 * DAY)
    _, delayed = registry.claim(2)
    registry.retry(delayed)
    machine.set(MORNING.replace(minute=5))
    machine.boot(path)
    eventually(lambda: not registry.list())
    assert kinds(registry, ids[0]) == ["create", "claim", "expired", "claim", "dispatch"]
    assert kinds(registry, ids[1]) == ["create", "claim", "retry", "retry_delay", "claim", "dispatch"]
    assert verify(path) == []


def test_a_lease_that_was_abandoned_in_a_false_future_does_not_keep_its_schedule_there(db, registries, host, clock):
    """With no proof of its holder's death, and a schedule that is not due, no claim would ever take it over."""
    silent, registry = registries(db, now=clock), registries(db, executor=host, now=clock, autostart=False)
    rec = silent.create("x", every=DAY)
    clock.advance(365 * DAY)
    assert registry.sweep() == 1
    clock.advance(DAY)
    assert silent.claim()
    clock.set(rec.created_at)
    assert registry.sweep() == 0
    clock.set(rec.scheduled_at)
    assert registry.sweep() == 1
    assert host.calls[-1].occurrence_at == rec.scheduled_at
    assert verify(db) == []
