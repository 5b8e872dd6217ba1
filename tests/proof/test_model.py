import subprocess
import sys
from dataclasses import fields
from typing import get_args

import pytest

from schedule_spec import Claim, Clock, Report, Schedule, Terms, When, cases, check, laws
from schedule_spec.actions import Action, Verb, Word
from schedule_spec.defining import Requeue
from schedule_spec.explore import Violation, explore
from schedule_spec.models import models

# The least that each must reach. A rule that cuts the search short shows up here.
STATES = {
    "leases": 10_500,
    "false-future": 13_300,
    "limits": 17_800,
    "pausing": 22_600,
    "new-times": 28_300,
    "outcomes": 22_500,
    "queues": 12_300,
    "catching-up": 4_000,
    "crowding": 1_050,
    "spreading": 2_700,
    "extras": 2_800,
    "rerunning": 7_900,
    "keys": 18_600,
    "revising": 12_300,
    "ending": 43_090,
    "routing": 22_100,
    "waiting": 9_250,
    "doubling": 4_300,
    "copying": 580,
}


@pytest.mark.parametrize("name", STATES)
def test_every_property_holds_in_every_state(name, reached):
    findings = explore(next(model for model in models() if model.name == name))
    reached("model states", findings.states)
    reached("model transitions", findings.transitions)
    assert findings.states >= STATES[name]
    assert findings.unreached == []


@pytest.mark.deep
@pytest.mark.timeout(6 * 3600)
def test_they_hold_in_the_deep_models_too(reached):
    states = sum(explore(model).states for model in models(deep=True))
    reached("deep model states", states)
    assert states >= 5_000_000


def test_the_models_together_reach_every_case_and_states_enough():
    assert list(STATES) == [model.name for model in models()]
    assert {case for model in models() for case in model.cases} == set(cases.SOMETIMES.values())
    assert sum(STATES.values()) >= 250_000


def test_every_action_and_option_is_in_some_model():
    tried = set()
    for model in models():
        claimed = model.start._replace(now=-1, schedules=(Schedule(Terms(), 0, token=1),))
        tried |= {*model.schedules, *model.actions(claimed)}
    terms = {action.terms for action in tried if hasattr(action, "terms")}
    for kind in get_args(Action):
        for field in fields(kind):
            values = {getattr(action, field.name) for action in tried if isinstance(action, kind)}
            assert values - {field.default}, f"no model sets {field.name} in {kind.__name__}"
    for kind, given in ((Terms, terms), (When, {each.when for each in terms})):
        for name, default in kind._field_defaults.items():
            assert {getattr(each, name) for each in given} - {default}, f"no model sets {name} in {kind.__name__}"
    words = {getattr(action, name, None) for action in tried for name in ("verb", "requeue")}
    assert words >= {*get_args(Verb), *get_args(Word), *get_args(Requeue)}


def test_a_violation_prints_its_shortest_trace(monkeypatch):
    model = models()[0]
    monkeypatch.setitem(laws.LAWS, "nothing_ever_runs", lambda before, kind, after, now, c: kind != "dispatch")
    with pytest.raises(Violation, match="nothing_ever_runs is violated by:\n  Clock") as caught:
        explore(model)
    assert caught.value.trace == [Clock(1), model.schedules[0], Claim("a", 1), Report("complete", 1, "a", 1, 1)]


def test_the_command_prints_each_property_the_bounds_and_the_count():
    command = [sys.executable, "-m", "schedule_spec", "--model", "spreading"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert all(name in output for name in (*check.names(), "reached  a_run_that_is_spread"))
    assert "1 workers, at most 2 claims" in output
    assert int(output.split()[-3].replace(",", "")) >= STATES["spreading"]
