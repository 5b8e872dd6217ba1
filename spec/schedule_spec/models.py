"""The small worlds that the model check explores. Nothing is claimed about what lies outside their bounds."""

from collections.abc import Iterator
from typing import NamedTuple

from .actions import (
    Action,
    Claim,
    Clock,
    Control,
    Crash,
    Create,
    Report,
    Rerun,
    Rezone,
    SetQueue,
    Tend,
    Update,
    Verb,
    Word,
)
from .state import Constants, Every, Terms
from .world import World

SMALL = Constants(first_delay=1, longest_delay=2, longest_backoff=2, correction=1, suspicion=2, backlog=2, stretches=2)


class Model(NamedTuple):
    name: str
    schedules: tuple[Create, ...]  # created in this order, at any moment up to their first times
    readings: tuple[int, ...]  # the clock may move from any of these to any other
    claims: int  # how many there may be in all
    lease: int = 1
    constants: Constants = SMALL
    controls: tuple[Verb, ...] = ("delete",)
    edits: tuple[Update | SetQueue | Rerun | Rezone, ...] = ()
    reports: tuple[Word, ...] = ("renew", "complete", "retry")
    batch: int = 1
    ahead: int = 0
    workers: tuple[str, ...] = ("a", "b")
    mortal: tuple[str, ...] = ("a",)  # these may crash, and start again once their leases are released

    @property
    def start(self) -> World:
        return World(self.readings[0], constants=self.constants)

    def within_bounds(self, world: World) -> bool:
        return sum(s.token for _, s in world.items()) <= self.claims and len(world.schedules) <= 2

    def actions(self, world: World) -> Iterator[Action]:
        """Everything that anyone might try next, including reports with any token ever given out."""
        yield from (Clock(reading) for reading in self.readings if reading != world.now)
        coming = self.schedules[len(world.schedules) : len(world.schedules) + 1]
        yield from (create for create in coming if create.terms.recurrence is None or create.first > world.now)
        yield from (edit for edit in self.edits if not isinstance(edit, Update) or edit.first != world.now)
        yield Tend()
        yield from (Crash(worker) for worker in self.mortal if worker not in world.dead)
        alive = [worker for worker in self.workers if worker not in world.dead]
        yield from (Claim(worker, self.lease, self.batch, ahead=self.ahead) for worker in alive)
        for id, s in world.items():
            yield from (Control(verb, id) for verb in self.controls)
            for token in range(1, s.token + 1):
                for verb in self.reports:
                    after = self.constants.longest_delay if verb == "snooze" else None
                    yield from (Report(verb, id, worker, token, self.lease, after) for worker in alive)

    def __str__(self) -> str:
        edits = dict.fromkeys(type(edit).__name__.lower() for edit in self.edits)
        verbs = ("create", *self.controls, *edits, "claim", *self.reports, "release", *["crash"] * bool(self.mortal))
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
    outcomes: tuple[Word, ...] = ("complete", "retry")
    billing = Terms(Every(1, until=5), max_attempts=1, catch_up_all=True)
    return [
        Model("leases", (_once(1), _every(2, 1)), (0, 1, 2, 3) if deep else (0, 1, 3), claims=3 if deep else 2),
        Model(
            "false-future",
            (_every(1, 1), _once(4)) if deep else (_every(1, 1),),
            (0, 1, 2, 4),
            claims=2,
            lease=2,
        ),
        Model(
            "limits",
            (_once(1, max_attempts=1), _every(2, 1, until=3, max_attempts=2)),
            (0, 1, 3),
            claims=6 if deep else 3,
            lease=2,
            constants=SMALL._replace(suspicion=1),
            controls=(),
            reports=("complete", "raise", "hand_back"),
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
            (_every(1, 1),),
            (0, 2),
            claims=4 if deep else 2,
            controls=("run_now",),
            edits=(Update(1, Terms(), 1), Update(1, Terms(Every(2)), 3), Rezone(1, 3)),
            reports=outcomes,
            mortal=(),
        ),
        Model(
            "outcomes",
            (_every(2, 1, max_attempts=2),),
            (0, 1, 3),
            claims=5 if deep else 3,
            controls=("stop",),
            reports=("complete", "raise", "give_up", "snooze", "interrupt", "abandon"),
        ),
        Model(
            "queues",
            (_once(1), _once(1, max_lateness=1)),
            (0, 1, 2),
            claims=5 if deep else 3,
            controls=(),
            edits=(SetQueue("default"), SetQueue("default", limit=1), SetQueue("default", paused=True)),
            reports=("renew", "complete", "hand_back"),
            ahead=1,
        ),
        Model(
            "catching-up",
            (Create(billing, 1),),
            (0, 4),
            claims=4 if deep else 2,
            controls=("pause", "resume"),
            edits=(Update(1, billing._replace(recurrence=Every(2, until=5)), 3),),
            reports=outcomes,
            workers=("a",),
            mortal=(),
        ),
        Model(
            "spreading",
            (Create(Terms(Every(2, until=3), max_lateness=1, offset=1), 1),),
            (0, 1, 4),
            claims=3 if deep else 2,
            controls=("pause", "resume"),
            edits=(Update(1, Terms(Every(2, until=3), max_lateness=1)),),
            reports=("complete",),
            workers=("a",),
            mortal=(),
        ),
        Model(
            "extras",
            (Create(Terms(Every(2, until=3), offset=1), 1),),
            (0, 1, 2),
            claims=2 if deep else 1,
            controls=("run_now", "pause", "resume"),
            reports=("complete",),
            workers=("a",),
            mortal=(),
        ),
        Model(
            "rerunning",
            (_every(2, 1),),
            (0, 1, 3),
            claims=4 if deep else 2,
            controls=("undeclare", "declare"),
            edits=(Rerun(1, 1),),
            reports=("complete", "give_up"),
            workers=("a",),
            mortal=(),
            ahead=1,
        ),
    ]
