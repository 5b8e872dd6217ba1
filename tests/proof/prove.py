"""`python -m tests.proof.prove [--control] MODULE [NAME ...]` runs CrossHair on a module's proofs.

Each module patches CrossHair in its own way, so each needs a process of its own.
"""

import argparse
import inspect
import json
import subprocess
import sys
import time
from contextlib import nullcontext
from importlib import import_module

from crosshair.core_and_libs import AnalysisKind, MessageType, analyze_function, run_checkables
from crosshair.enforce import EnforcedConditions
from crosshair.options import AnalysisOptionSet

from . import controls, symbolic

# A busy machine must not end a proof.
OPTIONS = AnalysisOptionSet(
    analysis_kind=[AnalysisKind.PEP316], per_condition_timeout=1e5, per_path_timeout=1e5, report_all=True
)


def verdict(said):
    """Short of a proof or a false claim, a rule has raised, or CrossHair could not follow every path."""
    if said.state == MessageType.POST_FAIL or said.message.startswith("AssertionError"):
        return "refuted"
    return "proved" if said.state == MessageType.CONFIRMED else "not proved"


def proofs_in(module):
    own = [each for each in vars(module).values() if inspect.isfunction(each) and each.__module__ == module.__name__]
    return [each.__name__ for each in own if "post:" in (each.__doc__ or "")]


def require(wanted, module, names, *options):
    """Returns what `main` finds of each, which must be this verdict. CrossHair can end well having proved nothing."""
    command = [sys.executable, "-m", __name__, *options, module.__name__.rpartition(".")[2], *names]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    found = [json.loads(line) for line in run.stdout.splitlines()]
    assert [each["name"] for each in found] == names, run.stderr[-2000:]
    wrong = [f"{each['name']} is {each['verdict']}: {each['said']}" for each in found if each["verdict"] != wanted]
    assert not wrong, "\n".join(wrong)
    return found


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--control", action="store_true", help="plant each proof's fault first")
    parser.add_argument("module")
    parser.add_argument("names", nargs="*")
    given = parser.parse_args()
    module = import_module(f"{__package__}.{given.module}")
    # Nothing that a proof calls has a contract, and looking for one at each call takes two thirds of the time.
    EnforcedConditions.trace_call = lambda *call: None
    getattr(module, "prepare", lambda: None)()
    for name in given.names or proofs_in(module):
        symbolic.REACHED.clear()
        start = time.process_time()
        with controls.planted(name) if given.control else nullcontext():
            (said,) = run_checkables(analyze_function(getattr(module, name), OPTIONS))
        found = {"name": name, "verdict": verdict(said), "cases": sorted(symbolic.REACHED)}
        print(json.dumps(found | {"seconds": round(time.process_time() - start), "said": said.message}), flush=True)


if __name__ == "__main__":
    main()
