import subprocess
import sys

import pytest

from schedule_spec import Claim, Clock, Report, cases, laws, properties
from schedule_spec.explore import Violation, explore
from schedule_spec.models import models

# The least that each must reach. A rule that cuts the search short shows up here.
STATES = {
    "leases": 10_000,
    "false-future": 13_000,
    "limits": 17_000,
    "pausing": 22_000,
    "new-times": 28_000,
    "outcomes": 22_000,
    "queues": 12_000,
    "catching-up": 4_000,
    "spreading": 2_500,
    "extras": 2_800,
    "rerunning": 7_500,
}
CASES = {
    "leases": {"a_stolen_lease", "a_duplicate_run_after_a_crash", "a_rewind_under_a_lease", "a_stale_outcome"},
    "false-future": {"a_skipped_stretch", "a_return_from_a_false_future", "an_outcome_after_the_lease_ran_out"},
    "limits": {"a_job_that_kills_its_workers_fails", "ordinary_work_beside_a_suspect"},
    "pausing": {"a_missed_occurrence"},
    "new-times": {"a_new_time_during_a_run", "an_edit_while_a_run_is_owed", "a_zone_whose_rules_change"},
    "outcomes": {
        *("a_backoff_that_the_next_occurrence_ends", "a_snooze_that_outlasts_the_next_occurrence"),
        *("a_run_that_a_shutdown_left_behind", "a_stopped_run"),
    },
    "queues": {"a_full_queue"},
    "catching-up": {"a_backlog_that_survives_a_pause", "a_backlog_that_is_too_long"},
    "spreading": {"a_run_that_is_spread"},
    "extras": {"a_run_that_is_spread"},
    "rerunning": {"a_rerun", "a_claim_ahead_of_a_slot"},
}


@pytest.mark.parametrize("name", STATES)
def test_every_property_holds_in_every_state(name, reached):
    findings = explore(next(model for model in models() if model.name == name))
    reached("model states", findings.states)
    reached("model transitions", findings.transitions)
    assert findings.states >= STATES[name]
    assert findings.reached >= CASES[name]


@pytest.mark.deep
def test_they_hold_in_the_deep_models_too(reached):
    states = sum(explore(model).states for model in models(deep=True))
    reached("deep model states", states)
    assert states >= 2_000_000


def test_the_models_together_reach_every_case_and_states_enough():
    assert list(STATES) == [model.name for model in models()]
    assert set().union(*CASES.values()) == cases.SOMETIMES.keys()
    assert sum(STATES.values()) >= 100_000


def test_a_violation_prints_its_shortest_trace(monkeypatch):
    model = models()[0]
    monkeypatch.setitem(laws.LAWS, "nothing_ever_runs", lambda before, kind, after, now, c: kind != "dispatch")
    with pytest.raises(Violation, match="nothing_ever_runs is violated by:\n  Clock") as caught:
        explore(model)
    assert caught.value.trace == [Clock(1), model.schedules[0], Claim("a", 1), Report("complete", 1, "a", 1, 1)]


def test_the_command_prints_each_property_the_bounds_and_the_count():
    command = [sys.executable, "-m", "schedule_spec", "--model", "spreading"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert all(name in output for name in (*laws.LAWS, *properties.ALWAYS, *cases.SOMETIMES))
    assert "1 schedules, 1 workers, at most 2 claims" in output
    assert int(output.split()[-3].replace(",", "")) >= STATES["spreading"]
