"""`python -m fuzz.mutants`: try each mutant until a check kills it. A run that is stopped goes on where it was."""

import argparse
import gc
import json
import logging
import sys
import tomllib
from hashlib import sha256
from pathlib import Path

from .making import KEPT, ROOT, digest, mutants_of
from .targets import TARGETS
from .trial import ControlFailed, kills

EXPLAINED = tomllib.loads(Path(__file__).with_name("survivors.toml").read_text())


def chosen(target, sample):
    """Whether a mutant is in a sample depends on its name, and not on where its line stands."""
    mutants = [mutant for module in target.modules for mutant in mutants_of(module)]
    return sorted(mutants, key=lambda mutant: sha256(mutant.name.encode()).digest())[:sample]


def explained(name):
    return {mutant: group["why"] for group in EXPLAINED.get(name, []) for mutant in group["mutants"]}


def hunt(target, mutants, depth, passed, killed, save=lambda: None):
    """Fills in how many checks each mutant has `passed`, and what has `killed` it."""
    gc.freeze()  # or each child would copy the whole heap
    for number, (label, check) in enumerate(list(target.checks.items())[:depth]):
        left = [each for each in mutants if each.name not in killed and passed.get(each.name, 0) == number]
        try:
            for name, failure in kills(check, left, target.by_value) if left else ():
                passed[name] = number + (not failure)
                killed.update({name: f"{label}: {failure}"} if failure else {})
        except ControlFailed as error:
            sys.exit(f"The code fails {label} with no mutant in it, so no kill would mean anything: {error}")
        finally:
            save()


def run(name, options):
    target, reasons, file = TARGETS[name], explained(name), options.results / f"{name}.json"
    everything = chosen(target, None)
    mutants = everything[: options.sample]
    code = digest(*(path for top in ("impl", "spec", "diff", "fuzz") for path in sorted((ROOT / top).rglob("*.py"))))
    state = json.loads(file.read_text()) if file.exists() else {"code": None, "killed": {}}
    if state["code"] != code:
        state = {"code": code, "passed": {}, "killed": state["killed"] if options.keep_kills else {}}

    def save():
        file.with_suffix(".new").write_text(json.dumps(state, indent=1))
        file.with_suffix(".new").replace(file)

    unexplained = [mutant for mutant in mutants if mutant.name not in reasons]
    hunt(target, unexplained, options.checks, state["passed"], state["killed"], save)
    survivors = sorted(mutant.name for mutant in unexplained if mutant.name not in state["killed"])
    for survivor in survivors:
        print(f"survives  {survivor}")
    for gone in sorted(reasons.keys() - {mutant.name for mutant in everything}):
        print(f"is gone, so take it out of survivors.toml  {gone}")
    dead = len(unexplained) - len(survivors)
    print(
        f"{name}: {dead} killed of {len(mutants)} tried ({dead / len(mutants):.1%}), out of {len(everything)} mutants. "
        f"Survivors: {len(mutants) - len(unexplained)} explained, {len(survivors)} not",
        flush=True,
    )
    return len(survivors)


def main():
    def count(text):
        if not text.isdecimal() or int(text) < 1:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
        return int(text)

    parser = argparse.ArgumentParser(prog="python -m fuzz.mutants", description="See which mutants the checks kill.")
    parser.add_argument("--target", action="append", choices=TARGETS, help="only this one; it may be repeated")
    parser.add_argument("--sample", type=count, metavar="N", help="only N mutants of each target, always the same ones")
    parser.add_argument("--checks", type=count, metavar="N", help="only the first N checks of each target")
    parser.add_argument(
        "--keep-kills", action="store_true", help="if the code has changed since the last run, try only its survivors"
    )
    parser.add_argument("--results", type=Path, default=KEPT, metavar="FOLDER", help="where to keep them")
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)
    logging.disable()
    try:
        return int(sum(run(name, options) for name in options.target or TARGETS) > 0)
    except KeyboardInterrupt:
        return "Stopped. The same command goes on from here."


if __name__ == "__main__":
    sys.exit(main())
