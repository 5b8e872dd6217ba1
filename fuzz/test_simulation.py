"""The simulator, as a test. `python -m fuzz.simulate` runs the same seeds."""

import os
import subprocess
import sys

import pytest

from .simulate import simulate
from .simulation.run import FAULTS

SHARDS = 6


@pytest.mark.parametrize("shard", range(SHARDS))
def test_real_worker_cores_keep_every_promise_under_simulated_faults(shard, seed, scale, deep, reached):
    seeds = max(150, round(500 * (20 if deep else scale)))
    counts, _ = simulate(range(seed + shard, seed + seeds, SHARDS))
    reached("simulated seeds", counts["seeds"])
    reached("simulated events", counts["events"])
    assert counts["events"] >= 400 * counts["seeds"]
    cases = [*(fault.replace("_", " ") for fault in FAULTS), "leases dead", "leases expired", "failed commits"]
    assert [case for case in cases if not counts[case]] == []


@pytest.mark.slow
def test_its_own_checks_hold_without_the_spec(monkeypatch):
    """Planted bugs are run this way, so that it is the judge that catches them, by the harm that they do."""
    monkeypatch.setattr("fuzz.simulation.conduct.require", lambda *_: None)
    assert simulate(range(500), with_spec=False)[0]["seeds"] == 500


def test_the_same_seeds_give_the_same_histories_in_any_process():
    def last_line(first, hash_seed):
        command = [sys.executable, "-m", "fuzz.simulate", "--seeds", "2", "--first", first]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout

    assert last_line("7", "1") == last_line("7", "2") != last_line("8", "1")


def test_a_failure_says_how_to_replay_it(monkeypatch):
    monkeypatch.setattr("fuzz.simulation.judge.SLACK", -1)
    with pytest.raises(AssertionError) as caught:
        simulate([3])
    assert caught.value.__notes__[0].endswith("python -m fuzz.simulate --seeds 1 --first 3")
