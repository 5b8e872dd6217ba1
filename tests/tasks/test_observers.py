"""The examples of tracing and error reporting, against the real SDKs."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def printed(name, folder):
    example = Path(__file__).parents[2] / "docs" / "examples" / name
    done = subprocess.run([sys.executable, example], cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_each_run_has_a_span_which_is_the_parent_of_its_own(tmp_path):
    assert printed("tracing.py", tmp_path) == [
        "tracing.charge, attempt 1: ok",
        "tracing.charge, attempt 1: ConnectionError: the bank is down",
        "call the bank for sch-1, inside tracing.charge: ok",
        "tracing.charge, attempt 2: ok",
    ]


def test_sentry_hears_of_an_exception_and_of_giving_up_but_not_of_an_expected_retry(tmp_path):
    exception, given_up = printed("sentry.py", tmp_path)
    assert exception == "KeyError in sentry.charge, attempt 2: 'currency'"
    assert given_up.startswith("schedule_core: sch-1 (prompt 'sentry.charge') was given up")
