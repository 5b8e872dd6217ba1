"""`python -m schedule_spec`: run the model check, and say what it covered."""

import argparse
import sys

from .check import names
from .diagram import diagram
from .explore import Violation, explore
from .models import models


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m schedule_spec", description="Model-check the scheduler's rules.")
    parser.add_argument("--deep", action="store_true", help="allow more claims: millions of states, and many minutes")
    parser.add_argument("--model", choices=[model.name for model in models()], help="check only this one")
    parser.add_argument("--diagram", action="store_true", help="print the state diagram instead, as Mermaid")
    options = parser.parse_args()
    if options.diagram:
        print(diagram())
        return 0
    states, unreached = 0, 0
    for model in models(deep=options.deep):
        if options.model not in (None, model.name):
            continue
        print(f"{model.name}: {model}", flush=True)
        try:
            findings = explore(model)
        except Violation as violation:
            print(violation)
            return 1
        print(f"  {findings.states:,} states, {findings.transitions:,} transitions")
        for case in model.cases:
            print(f"  {'NOT SEEN' if case.__name__ in findings.unreached else 'reached '} {case.__name__}")
        states, unreached = states + findings.states, unreached + len(findings.unreached)
    print()
    for name in names():
        print(f"holds  {name}")
    print(f"\n{states:,} distinct states")
    return int(unreached > 0)


if __name__ == "__main__":
    sys.exit(main())
