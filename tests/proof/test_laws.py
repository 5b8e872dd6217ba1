"""CrossHair exits 0 having proved nothing, so each law must be reported, by its own line, as confirmed."""

import inspect
import subprocess
import sys

import pytest

from . import laws

NAMES = [name for name, law in inspect.getmembers(laws, inspect.isfunction) if "post:" in (law.__doc__ or "")]


def prove(module, names):
    """Returns what CrossHair says of each function."""
    command = [sys.executable, "-m", "crosshair", "check", "--report_all", "--per_condition_timeout=60"]
    targets = [f"{module.__name__}.{name}" for name in names]
    output = subprocess.run([*command, *targets], capture_output=True, text=True, check=False)
    verdicts = {}
    for name in names:
        source, start = inspect.getsourcelines(getattr(module, name))
        places = tuple(f"{module.__file__}:{line}:" for line in range(start, start + len(source)))
        verdicts[name] = [line.split(": ", 2)[2] for line in output.stdout.splitlines() if line.startswith(places)]
    return verdicts


def test_there_are_laws_enough():
    assert len(NAMES) >= 15


@pytest.mark.parametrize("half", [0, 1])
def test_each_law_is_confirmed_over_all_paths(half, reached):
    names = NAMES[half::2]
    unproved = {name: said for name, said in prove(laws, names).items() if said != ["Confirmed over all paths."]}
    assert not unproved, "\n".join(f"{name}: {said}" for name, said in unproved.items())
    reached("laws confirmed over all paths", len(names))
