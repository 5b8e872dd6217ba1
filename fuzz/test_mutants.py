"""A sample of the mutants, and the controls of the tool that tries them. `make mutants` tries them all."""

import re
import subprocess
import sys

import pytest

from schedule_spec import Constants, Schedule, Terms, rules

from .mutants.making import ROOT, Mutant, make
from .mutants.trial import ControlFailed, kills

pytestmark = pytest.mark.slow
SAMPLE = 30


@pytest.mark.parametrize(("target", "checks"), [("spec", 20), ("store", 14), ("worker", 12)])
def test_the_first_few_checks_kill_most_of_a_sample(target, checks, tmp_path, reached):
    """The rarer kills take too long to wait for here. The margin leaves room for a change in the seeds' luck."""
    options = [f"--target={target}", f"--sample={SAMPLE}", f"--checks={checks}", f"--results={tmp_path}"]
    run = subprocess.run([sys.executable, "-m", "fuzz.mutants", *options], cwd=ROOT, capture_output=True, text=True)
    score = re.search(rf"(\d+) killed of {SAMPLE} tried", run.stdout)
    assert score, run.stderr
    assert int(score[1]) >= SAMPLE / 2, run.stdout
    reached("sampled mutants killed", int(score[1]))


def test_a_mutant_keeps_its_name_when_other_lines_change():
    def names(text):
        return [mutant.name for mutant in make("some.rules", text)]

    assert names("def due(now, at):\n    return now >= at\n") == ["rules.due: return now [>= -> >] at"]
    assert "rules.due: return now [>= -> >] at" in names(
        "\n\ndef due(now, at):\n    at += 1\n    return now >= at  # !\n"
    )


def verdict(body, check, by_value):
    mutant = Mutant("it", "schedule_spec.rules", "suspect", f"def suspect(s, c):\n    {body}")
    return dict(kills(check, [mutant], by_value))["it"]


def five_losses_make_a_suspect(_):
    assert rules.suspect(Schedule(Terms(), 0, losses=5), Constants())


@pytest.mark.parametrize("by_value", [True, False])
def test_only_a_failed_check_or_endless_work_is_a_kill(by_value, monkeypatch):
    assert "AssertionError" in verdict("return False", five_losses_make_a_suspect, by_value)
    assert verdict("while True: pass", five_losses_make_a_suspect, by_value) == "it never ends"
    assert verdict("return 1", five_losses_make_a_suspect, by_value) is None
    monkeypatch.setattr("fuzz.mutants.trial.PATIENCE", 1)
    assert verdict("__import__('time').sleep(2)", five_losses_make_a_suspect, by_value) is None
    five_losses_make_a_suspect(None)  # no mutant is left behind


def test_a_check_that_the_real_code_fails_kills_nothing():
    with pytest.raises(ControlFailed, match="ZeroDivisionError"):
        verdict("return False", lambda _: 1 / 0, True)
