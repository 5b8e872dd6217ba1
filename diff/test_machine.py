from collections import Counter

from hypothesis import seed as seeded
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test

from .machine import Differential

MUST_REACH = [
    *("create", "update", "delete", "pause", "resume", "run_now", "prune", "snapshot"),
    *("claim", "renew", "dispatch", "retry", "release", "failed", "missed", "timeout", "rewind"),
    *("refused report", "run alone", "return from a false future"),
    *("error not_future", "error invalid_rule", "error schedule_not_found"),
]


def test_the_spec_and_the_library_agree_after_every_step(store, scratch_db, seed, deep, reached):
    wanted = 50_000 * (10 if deep else 1) // (10 if store == "postgres" else 1)
    seen, seeds = Counter(), iter(range(seed, seed + 10**6))
    while seen["compared steps"] < wanted or (
        seen["compared steps"] < 4 * wanted and not all(map(seen.get, MUST_REACH))
    ):
        machine = seeded(next(seeds))(lambda: Differential(scratch_db(), seen))
        run_state_machine_as_test(machine, settings=settings(max_examples=20, stateful_step_count=100))
    reached(f"differential steps compared on {store}", seen["compared steps"])
    assert [case for case in MUST_REACH if not seen[case]] == []
