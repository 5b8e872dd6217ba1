"""What is mutated, and the checks that must notice. A check is small and seeded, and raises if something is wrong."""

import os
import random
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import NamedTuple

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from diff.machine import Differential
from fuzz.simulation.run import World
from schedule_spec import step
from schedule_spec.check import first_broken
from schedule_spec.explore import explore
from schedule_spec.models import models
from schedule_spec.properties import completed_after
from schedule_spec.transition import Transition


class Target(NamedTuple):
    modules: list[str]
    checks: dict[str, Callable[[str], object]]  # the cheapest first; each is given an empty folder
    by_value: bool  # its functions can be tried on copies of their arguments: see `trial.Screen`


def simulate(number, with_spec, folder):
    with closing(World(os.path.join(folder, "schedules.db"), number, with_spec=with_spec)) as world:
        world.run()


def compare(number, folder):
    machine = seed(number)(lambda: Differential(os.path.join(tempfile.mkdtemp(dir=folder), "schedules.db"), Counter()))
    once = {"deadline": None, "database": None, "phases": [Phase.generate], "suppress_health_check": HealthCheck}
    run_state_machine_as_test(machine, settings=settings(max_examples=3, stateful_step_count=100, **once))


def walk(model, number, _):
    """A few of the paths that `explore` takes. They get deep at once, where it would first finish what is shallow."""
    dice = random.Random(number)
    for _ in range(8):
        world, completed = model.start, frozenset()
        for _ in range(25):
            ways = [Transition(world, action, *step(world, action), completed) for action in model.actions(world)]
            assert (broken := next(filter(None, map(first_broken, ways)), None)) is None, broken
            t = dice.choice([t for t in ways if t.after != world and model.within_bounds(t.after)])
            world, completed = t.after, completed_after(t)


def _for_the_spec():
    for number in range(10):
        yield from ((f"walk {number} in {model.name}", partial(walk, model, number)) for model in models())
    yield from ((f"model {model.name}", lambda _, model=model: explore(model)) for model in models())


def _for_the_store():
    for number in range(200):
        yield f"simulation {number}", partial(simulate, number, True)
        if number >= 10:
            yield f"machine {number}", partial(compare, number)


TARGETS = {
    "spec": Target(
        [f"schedule_spec.{name}" for name in ("rules", "owing", "delays", "defining")], dict(_for_the_spec()), True
    ),
    "store": Target(["schedule_core._store.rules"], dict(_for_the_store()), True),
    "worker": Target(
        [f"schedule_core._worker.{name}" for name in ("core", "agenda", "ledger", "pacing", "shutdown")],
        {f"simulation {number}": partial(simulate, number, False) for number in range(500)},
        False,
    ),
}
