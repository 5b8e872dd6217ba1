from collections import Counter

import pytest
from hypothesis import seed as seeded
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test

from .machine import Differential

MUST_REACH = [
    *("create", "update", "delete", "pause", "resume", "run_now", "stop", "rerun", "declared", "undeclared"),
    *("claim", "renew", "dispatch", "retry", "snooze", "release", "failed", "missed", "stopped", "interrupted"),
    *("timeout", "overlap", "rewind", "prune", "snapshot", "refused report"),
    *("a_return_from_a_false_future", "a_job_that_kills_its_workers_fails", "a_new_time_during_a_run"),
    *("an_edit_while_a_run_is_owed", "a_backoff_that_the_next_occurrence_ends", "a_claim_ahead_of_a_slot"),
    *("a_snooze_that_outlasts_the_next_occurrence", "a_run_that_a_shutdown_left_behind", "a_run_that_is_spread"),
    *("error not_future", "error invalid_rule", "error schedule_not_found"),
]


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("size", ["quick", pytest.param("whole", marks=pytest.mark.slow)])
def test_the_spec_and_the_library_agree_after_every_step(size, store, scratch_db, seed, scale, deep, reached):
    whole = deep or size == "whole"
    seed += 12_000 * whole  # so that the two sizes go different ways
    wanted = round((50_000 if whole else 4_000) * scale) // (10 if store == "postgres" else 1)
    cases = MUST_REACH if store == "sqlite" and whole else ["claim", "dispatch", "retry", "release"]
    seen, seeds = Counter(), iter(range(seed, seed + 10**6))
    while seen["compared steps"] < wanted or (seen["compared steps"] < 200_000 and not all(map(seen.get, cases))):
        machine = seeded(next(seeds))(lambda: Differential(scratch_db(), seen))
        run_state_machine_as_test(machine, settings=settings(max_examples=20 if whole else 4, stateful_step_count=100))
    reached(f"differential steps compared on {store}", seen["compared steps"])
    assert [case for case in cases if not seen[case]] == []


def test_they_agree_on_a_late_word_from_the_last_occurrence(db):
    """Only the token tells two untroubled claims of one worker apart. The machine seldom comes this way by chance."""
    machine = Differential(db, seen := Counter())
    try:
        machine.begin(many=[{"prompt": "a", "every": 300_000}])
        for _ in range(2):
            machine.move_clock(by=300_000)
            machine.claim(worker=0, limit=1)
            machine.pair.report(0, "complete", machine.pair.claims[0][1])
            machine.they_agree()
    finally:
        machine.teardown()
    assert (seen["claim"], seen["dispatch"], seen["refused report"]) == (2, 1, 1)
