"""`python -m schedule_spec`: run the model check, and say what it covered."""

import argparse
import sys

from .cases import SOMETIMES
from .diagram import diagram
from .explore import PROGRESS, Violation, explore
from .laws import LAWS
from .models import models
from .properties import ALWAYS


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m schedule_spec", description="Model-check the scheduler's rules.")
    parser.add_argument("--deep", action="store_true", help="allow more claims: millions of states, and many minutes")
    parser.add_argument("--model", choices=[model.name for model in models()], help="check only this one")
    parser.add_argument("--diagram", action="store_true", help="print the state diagram instead, as Mermaid")
    options = parser.parse_args()
    if options.diagram:
        print(diagram())
        return 0
    states, reached = 0, set[str]()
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
        states, reached = states + findings.states, reached | findings.reached
    print()
    for name in (*LAWS, *ALWAYS):
        print(f"always     holds    {name}")
    print(f"progress   holds    {PROGRESS}")
    for name in SOMETIMES:
        print(f"sometimes  {'reached ' if name in reached else 'NOT SEEN'} {name}")
    print(f"\n{states:,} distinct states")
    return int(options.model is None and reached != SOMETIMES.keys())


if __name__ == "__main__":
    sys.exit(main())
