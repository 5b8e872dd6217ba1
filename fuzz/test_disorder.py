import pytest

from .disorder import OPERATIONS, run

SHARDS = 2


@pytest.mark.parametrize("size", ["quick", pytest.param("whole", marks=pytest.mark.slow)])
@pytest.mark.parametrize("shard", range(SHARDS))
def test_nothing_is_lost_or_early_under_a_disordered_clock(store, scratch_db, shard, size, seed, scale, deep, reached):
    count = round((1_000 if deep or size == "whole" else 40) * scale) // (10 if store == "postgres" else 1)
    seeds = range(seed + shard, seed + max(count, SHARDS), SHARDS)
    for each in seeds:
        replay = f"make test ARGS='--seed {each} -k \"disordered_clock and {store}-0\"'"
        try:
            problems = run(scratch_db(), each)
            assert not problems, "\n".join(problems)
        except Exception as error:
            error.add_note(f"replay with: {replay}")
            raise
    reached(f"clock-disorder seeds on {store}", len(seeds))
    reached(f"clock-disorder operations on {store}", len(seeds) * OPERATIONS)
