"""The small worlds that the model check explores. Nothing is claimed about what lies outside their bounds."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from .state import Constants, Every, Terms
from .world import Action, Claim, Clock, Control, Crash, Create, Report, Tend, Update, World

Verb = Literal["delete", "pause", "resume", "run_now"]


class Model(NamedTuple):
    name: str
    schedules: tuple[Create, ...]  # created in this order, at any moment before their first times
    readings: tuple[int, ...]  # the clock may move from any of these to any other
    claims: int  # how many there may be in all
    lease: int = 1
    constants: Constants = Constants(first_delay=1, longest_delay=2, correction=1)
    controls: tuple[Verb, ...] = ("delete",)
    updates: tuple[Update, ...] = ()
    reports: tuple[Literal["renew", "complete", "retry", "hand_back", "abandon"], ...] = ("renew", "complete", "retry")
    batch: int = 1
    workers: tuple[str, ...] = ("a", "b")
    mortal: tuple[str, ...] = ("a",)  # these may crash, and start again once their leases are released

    @property
    def start(self) -> World:
        return World(self.readings[0], constants=self.constants)

    def within_bounds(self, world: World) -> bool:
        return sum(s.token for _, s in world.items()) <= self.claims

    def actions(self, world: World) -> Iterator[Action]:
        """Everything that anyone might try next, including reports with any token ever given out."""
        yield from (Clock(reading) for reading in self.readings if reading != world.now)
        yield from self.schedules[len(world.schedules) : len(world.schedules) + 1]
        yield from self.updates
        yield Tend()
        yield from (Crash(worker) for worker in self.mortal if worker not in world.dead)
        alive = [worker for worker in self.workers if worker not in world.dead]
        yield from (Claim(worker, self.lease, self.batch) for worker in alive)
        for id, s in world.items():
            yield from (Control(verb, id) for verb in self.controls)
            for token in range(1, s.token + 1):
                yield from (Report(verb, id, worker, token, self.lease) for verb in self.reports for worker in alive)

    def __str__(self) -> str:
        optional = {"update": self.updates, "crash": self.mortal}
        verbs = ("create", *self.controls, "claim", *self.reports, "release", *filter(optional.get, optional))
        return (
            f"{len(self.schedules)} schedules, {len(self.workers)} workers, at most {self.claims} claims, "
            f"lease {self.lease}, clock in {list(self.readings)}\n  {', '.join(verbs)}"
        )


def _once(at: int, max_attempts: int | None = None, max_lateness: int | None = None) -> Create:
    return Create(Terms(None, max_attempts, max_lateness), at)


def _every(interval: int, first: int, until: int = 99, max_attempts: int | None = None) -> Create:
    return Create(Terms(Every(interval, until), max_attempts), first)


def models(*, deep: bool = False) -> list[Model]:
    """Each puts a different part of the rules under strain. The deep ones allow more claims."""
    outcomes: tuple[Literal["complete", "retry"], ...] = ("complete", "retry")
    return [
        Model("leases", (_once(1), _every(2, 1)), (0, 1, 2, 3), claims=4 if deep else 2),
        Model("false-future", (_every(1, 1), _once(4)), (0, 1, 2, 4), claims=3 if deep else 2, lease=2),
        Model(
            "limits",
            (_once(1, max_attempts=1), _every(2, 1, until=3, max_attempts=2)),
            (0, 1, 3),
            claims=7 if deep else 4,
            lease=2,
            controls=(),
            reports=(*outcomes, "hand_back", "abandon"),
            batch=2,
        ),
        Model(
            "pausing",
            (_every(2, 1, until=3), _once(1, max_lateness=1)),
            (0, 1, 3),
            claims=5 if deep else 2,
            controls=("pause", "resume"),
            reports=outcomes,
            mortal=(),
        ),
        Model(
            "new-times",
            (_every(1, 1), _once(2)),
            (0, 2),
            claims=3 if deep else 2,
            controls=("run_now",),
            updates=(Update(1, Terms(), 1),),
            reports=outcomes,
            mortal=(),
        ),
    ]
