"""The controls: a suite that passes with a bug planted under it proves nothing."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from .bugs import BUGS

ROOT = Path(__file__).parent.parent


def test_each_bug_has_exactly_one_place():
    assert len(BUGS) >= 25
    assert [bug.name for bug in BUGS if (ROOT / bug.file).read_text().count(bug.right) != 1] == []


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.name)
def test_a_planted_bug_is_caught(bug, tmp_path, reached):
    for folder in ("impl", "spec"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    target = tmp_path / bug.file
    target.write_text(target.read_text().replace(bug.right, bug.wrong))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(tmp_path / folder) for folder in ("impl", "spec"))}
    options = ["-x", "-q", "--no-shrink", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'work'}"]
    command = [sys.executable, "-m", "pytest", *options, *bug.suite]
    run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)
    errors = "\n".join(line for line in run.stdout.splitlines() if line.startswith("E "))
    assert run.returncode == pytest.ExitCode.TESTS_FAILED, run.stdout[-2000:]
    assert bug.sign in errors or (bug.sign == "AssertionError" and "E   assert" in errors), errors[:2000]
    reached("planted bugs caught", 1)
