"""Many real processes on one store: under faults, and without any."""

from collections import Counter

import pytest

from fuzz import chaos_checks as checks
from fuzz.chaos import Chaos
from schedule_core import ScheduleRegistry, verify
from tests.rigs.driving import drained
from tests.rigs.processes import Fleet, Ledger, line_up
from tests.rigs.stores import sql

KILLS = {"sqlite": (100, 2000), "postgres": (30, 500)}  # as a rule, and with --deep


def test_chaos_loses_nothing_runs_nothing_early_and_repeats_only_with_cause(
    db, store, tmp_path, seed, deep, reached, request
):
    # pytest shows this only if the test fails.
    print(f"replay: .venv/bin/pytest '{request.node.nodeid}' --seed {seed}{' --deep --timeout 7200' * deep}")
    ledger = Ledger(tmp_path / "ledger")
    wanted = {"expired", "false_future"} | ({"dead"} if store == "sqlite" else set())
    with Chaos(db, ledger, seed) as chaos:
        registry = chaos.registry
        while chaos.kills < KILLS[store][deep]:
            chaos.step()
        # No check may pass because its case never came up.
        while wanted - {event.details.get("reason") for event in registry.events()} or not repeats(ledger):
            for _ in range(20):
                chaos.step()
        chaos.heal()
        reached("chaos: acknowledged creates", checks.nothing_acknowledged_is_lost(registry, ledger))
        reached("chaos: repeated runs, all explained", checks.every_duplicate_is_explained(registry, ledger))
        checks.nothing_ran_early(registry, ledger)
        checks.only_the_dead_were_declared_dead(registry, ledger)
    assert verify(db) == []
    assert store != "sqlite" or sql(db, "PRAGMA integrity_check") == [("ok",)]
    reached("chaos: kills", chaos.kills)
    reached("chaos: freezes", chaos.freezes)
    reached("chaos: clock steps", chaos.clock_steps)


def repeats(ledger):
    calls = ledger.read("call")
    return len(calls) - len({(call["id"], call["occurrence"]) for call in calls})


def produces_and_works(ledger, db, count):
    ran = []
    with ScheduleRegistry(db, executor=lambda rec: ran.append(rec.id)) as registry:
        line_up(ledger)
        for _ in range(count // 50):
            ledger.write("created", ids=registry.create_many([{"prompt": "x", "after": 0.001}] * 50))
        ledger.write("finished")
        ledger.wait("finished", 8, timeout=600)
        drained(registry, 600)
    ledger.write("ran", ids=ran)


@pytest.mark.slow
def test_without_faults_eight_processes_run_each_of_100_000_schedules_once(path, tmp_path, reached):
    with Fleet(tmp_path) as fleet:
        fleet.together(8, produces_and_works, path, 12_500, timeout=800)  # any error ends its process
    created, ran = (Counter(id for e in fleet.ledger.read(kind) for id in e["ids"]) for kind in ("created", "ran"))
    assert len(created) == created.total() == 100_000
    assert ran == created
    assert sum(bool(entry["ids"]) for entry in fleet.ledger.read("ran")) > 1
    assert verify(path) == []
    reached("schedules run exactly once by eight processes", len(ran))
