"""What the suites themselves rely on."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rigs.floors import floors

ROOT = Path(__file__).parent.parent


def test_every_dependency_that_a_user_can_install_is_held_at_its_floor():
    extras = {"db": ["ours[cli]", "driver[binary]<4,>=3.2"], "web": ["a.b >= 6; os_name == 'nt'"], "dev": ["pytest"]}
    project = {"name": "ours", "dependencies": ["core>=2.9,<3"], "optional-dependencies": extras}
    assert list(floors(project)) == ["core==2.9", "driver==3.2", "a.b==6; os_name == 'nt'"]
    with pytest.raises(ValueError, match="no lowest version"):
        list(floors(project | {"dependencies": ["core; python_version >= '3.12'"]}))


@pytest.mark.slow
def test_a_test_that_presses_ctrl_c_passes_in_a_background_job():
    command = [sys.executable, "-m", "pytest", "tests/cli/test_commands.py::test_the_log_can_be_followed[sqlite]"]
    ignore = lambda: signal.signal(signal.SIGINT, signal.SIG_IGN)  # noqa: E731
    done = subprocess.run(command, cwd=ROOT, preexec_fn=ignore, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
