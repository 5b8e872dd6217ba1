"""Everything that users, workers and the clock can do to a world."""

from dataclasses import dataclass
from typing import Literal

from .defining import Requeue
from .state import END_OF_TIME, Terms

Verb = Literal["delete", "pause", "resume", "run_now", "stop", "declare", "undeclare", "prune"]
Word = Literal[
    "renew", "overrun", "complete", "retry", "raise", "give_up", "snooze", "interrupt", "abandon", "hand_back"
]
Waits = tuple[tuple[int, int], ...]  # the delays that the library chose after lost leases, by schedule


@dataclass(frozen=True)
class Clock:
    """The next reading of the wall clock. An advance, a jump and a rewind differ only in the number."""

    now: int


@dataclass(frozen=True)
class Create:
    """Add a schedule whose first occurrence is known. If its key is in use, nothing is added."""

    terms: Terms
    first: int


@dataclass(frozen=True)
class Update:
    id: int
    terms: Terms
    first: int | None = None


@dataclass(frozen=True)
class Define:
    """The library's `create`: it finds the first occurrence. If the key is in use, it brings that one up to date."""

    terms: Terms
    requeue: Requeue = "if_changed"


@dataclass(frozen=True)
class Revise:
    """The library's `update`: it finds whether the times move, and where to."""

    id: int
    terms: Terms
    restart: bool = False  # the times were given again


@dataclass(frozen=True)
class Control:
    verb: Verb
    id: int


@dataclass(frozen=True)
class Rerun:
    id: int
    occurrence: int | None = None


@dataclass(frozen=True)
class Rezone:
    id: int
    to: int


@dataclass(frozen=True)
class SetQueue:
    name: str
    limit: int | None = None  # of its leases, across all workers
    paused: bool = False


@dataclass(frozen=True)
class Claim:
    """End expired leases, then lease `limit` schedules for free slots, and up to `ahead` more to wait for one."""

    worker: str
    length: int
    limit: int = 1
    queues: tuple[str, ...] = ("default",)
    only: int | None = None  # a sweep names each schedule
    ahead: int = 0
    expired_by: int | None = END_OF_TIME  # a worker that gives others time to renew names an earlier time, or none
    busy: frozenset[int] = frozenset()  # what it leaves alone, as it does what it is still running
    waits: Waits = ()


@dataclass(frozen=True)
class Report:
    """A worker speaks of a claim that it believes it holds."""

    verb: Word
    id: int
    worker: str
    token: int
    length: int = 0  # of a renewal
    after: int | None = None  # the delay that the run itself asks for
    wait: int | None = None  # the delay that the library chose


@dataclass(frozen=True)
class Crash:
    worker: str


@dataclass(frozen=True)
class Tend:
    """What every worker does at each poll: free the leases of the dead, and look for a rewind."""

    waits: Waits = ()


Action = Clock | Create | Update | Define | Revise | Control | Rerun | Rezone | SetQueue | Claim | Report | Crash | Tend
