"""What passes between a worker and the store: two requests, their answers, and wake-ups.

Times are milliseconds by the wall clock.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from zlib import crc32

from .outcomes import Outcome, StopReason
from .records import ScheduleRecord

WAKE_HORIZON = 60_000  # workers are woken only for work that is due within this, and find the rest by polling
ANY_QUEUE = 0


def tag_of(queue: str) -> int:
    """What stands for a queue in a wake-up. Two queues with one tag only cost a look in vain."""
    return crc32(queue.encode())


class Wake(NamedTuple):
    """Something becomes claimable at this time."""

    due: int
    tag: int = ANY_QUEUE
    to_few: bool = False  # it is due now, and not every worker has been told: one that cannot take it tells the rest


@dataclass(slots=True, weakref_slot=True, eq=False)
class Claim:
    """One lease on one schedule. The executor sees only the `record`."""

    id: int
    place: int  # where the store keeps the row
    token: int
    record: ScheduleRecord
    timeout: int | None = None
    unconfirmed: bool = False  # the store needs a renewal to know that its run has started


Report = tuple[Claim, Outcome]


class Poll(NamedTuple):
    """Ask what is due and what has changed. It takes no lock unless it finds something to repair."""

    queues: Sequence[str]
    claims: Collection[Claim] = ()  # those to check on
    maintain: bool = True  # also free dead workers' leases, and repair times after a clock jump or new zone data


class Survey(NamedTuple):
    now: int
    next_due: Mapping[str, int]  # when each queue that has any next has work for this worker; it may be past
    first_expiry: int | None  # of the leases in those queues
    unwanted: Mapping[Claim, StopReason]  # of the claims that were checked, those whose runs should end


class Takeover(NamedTuple):
    """Permission to end leases that have run out."""

    expired_by: int | None = None  # only those that had run out by this time; None for now
    not_after: int | None = None  # and none if the clock has passed this, since their holders may be waiting too
    spare: Collection[int] = ()  # and none of these schedules' leases


class Exchange(NamedTuple):
    """One transaction, in this order: renew, report, take over, claim."""

    renew: Collection[Claim] | None = None  # with any collection, the worker also says that it is alive
    overran: Collection[Claim] = ()
    reports: Collection[Report] = ()
    takeover: Takeover | None = None
    queues: Sequence[str] = ()
    free: int = 0  # how many claims can start at once
    ahead: int = 0  # how many more may wait for a slot
    busy: Collection[int] = ()  # the schedules that this worker is running, and so must not claim
    at: int | None = None  # a due time that is a moment away: act as of then, and commit no sooner
    leave: bool = False  # the worker is shutting down, and leaves the roster


class Receipt(NamedTuple):
    """On PostgreSQL another transaction may hold a row. An exchange never waits for it, but skips it."""

    claims: Sequence[Claim] = ()
    next_due: Mapping[str, int] = {}  # as in a survey, if work was asked for
    accepted: int = 0  # how many reports
    locked_reports: Sequence[Report] = ()
    locked_renewals: bool = False
    locked_work: bool = False  # it is due, and `next_due` leaves it out
    locked_leases: Collection[int] = ()  # they have run out, but their holders cannot have renewed them
