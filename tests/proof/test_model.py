import subprocess
import sys

import pytest

from schedule_spec import Claim, Clock, Report, cases, laws, properties
from schedule_spec.explore import Violation, explore
from schedule_spec.models import models

# The least that each must reach, quick and deep. A rule that cuts the search short shows up here.
STATES = {
    "leases": (15_000, 620_000),
    "false-future": (45_000, 400_000),
    "limits": (40_000, 490_000),
    "pausing": (8_000, 340_000),
    "new-times": (25_000, 220_000),
}
CASES = {
    "leases": {"a_stolen_lease", "a_duplicate_run_after_a_crash", "a_rewind_under_a_lease", "a_stale_outcome"},
    "false-future": {"a_skipped_stretch", "a_return_from_a_false_future", "an_outcome_after_the_lease_ran_out"},
    "limits": {"a_job_that_kills_its_workers_fails"},
    "pausing": {"a_missed_occurrence"},
    "new-times": {"a_new_time_during_a_run"},
}


@pytest.mark.parametrize("name", STATES)
def test_every_property_holds_in_every_state(name, deep, reached):
    findings = explore(next(model for model in models(deep=deep) if model.name == name))
    reached("model states", findings.states)
    reached("model transitions", findings.transitions)
    assert findings.states >= STATES[name][deep]
    assert findings.reached >= CASES[name]


def test_the_models_together_reach_every_case_and_states_enough():
    assert list(STATES) == [model.name for model in models()]
    assert set().union(*CASES.values()) == cases.SOMETIMES.keys()
    assert sum(quick for quick, _ in STATES.values()) >= 100_000
    assert sum(deep for _, deep in STATES.values()) >= 2_000_000


def test_a_violation_prints_its_shortest_trace(monkeypatch):
    model = models()[0]
    monkeypatch.setitem(laws.LAWS, "nothing_ever_runs", lambda before, kind, after, now, c: kind != "dispatch")
    with pytest.raises(Violation, match="nothing_ever_runs is violated by:\n  Create") as caught:
        explore(model)
    assert caught.value.trace == [model.schedules[0], Clock(1), Claim("a", 1), Report("complete", 1, "a", 1, 1)]


def test_the_command_prints_each_property_the_bounds_and_the_count():
    command = [sys.executable, "-m", "schedule_spec", "--model", "pausing"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert all(name in output for name in (*laws.LAWS, *properties.ALWAYS, *cases.SOMETIMES))
    assert "2 schedules, 2 workers, at most 2 claims" in output
    assert int(output.split()[-3].replace(",", "")) >= STATES["pausing"][0]
