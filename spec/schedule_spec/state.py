"""What there is to know about one schedule. Every time is an integer count of milliseconds."""

from enum import StrEnum
from typing import NamedTuple, Protocol


class Constants(NamedTuple):
    """The numbers in the rules. The defaults are the library's; the model check shrinks them."""

    first_delay: int = 1_000  # before the first retry; it doubles with each attempt
    longest_delay: int = 60_000
    correction: int = 3 * 3_600_000  # a longer rewind may reveal that a jump was false
    suspicion: int = 2  # lost leases in a row, after which a schedule runs alone
    stretches: int = 32  # how many skipped stretches a schedule remembers


class Status(StrEnum):
    SCHEDULED = "scheduled"
    OVERDUE = "overdue"  # never stored: it is how a reader sees SCHEDULED once the time has come
    PAUSED = "paused"
    DISPATCHED = "dispatched"
    CANCELLED = "cancelled"
    FAILED = "failed"


FINISHED = (Status.DISPATCHED, Status.CANCELLED, Status.FAILED)


class Recurrence(Protocol):
    """A set of instants. Both questions start from `known`, a member with `known <= time`."""

    def latest(self, known: int, time: int) -> int:
        """The last member at or before `time`."""

    def after(self, known: int, time: int) -> int | None:
        """The first member after `time`, if there is one."""


END_OF_TIME = 253_402_300_799_999  # the last millisecond of the year 9999


class Every(NamedTuple):
    """Instants that lie `interval` apart, up to and including `until`."""

    interval: int
    until: int = END_OF_TIME

    def latest(self, known: int, time: int) -> int:
        return known + (min(time, self.until) - known) // self.interval * self.interval

    def after(self, known: int, time: int) -> int | None:
        following = self.latest(known, time) + self.interval
        return following if following <= self.until else None


class Terms(NamedTuple):
    """What the creator asked for, apart from the times."""

    recurrence: Recurrence | None = None
    max_attempts: int | None = None
    max_lateness: int | None = None
    queue: str = "default"
    key: str | None = None


class Lease(NamedTuple):
    worker: str
    since: int
    until: int


class Delay(NamedTuple):
    """The pause before a retry."""

    since: int
    until: int


class Stretch(NamedTuple):
    """Time that a catch-up leapt over: from `start` to `end`, where it ran. It skipped `first` first."""

    start: int
    first: int
    end: int


class Schedule(NamedTuple):
    terms: Terms
    scheduled_at: int  # when it is due; for a recurring schedule, the earlier of the next two
    next_at: int | None = None  # the oldest unsettled member of the recurrence
    extra_at: int | None = None  # an occurrence that run_now added
    status: Status = Status.SCHEDULED

    lease: Lease | None = None
    delay: Delay | None = None
    token: int = 0  # how many claims there have been
    occurrence_at: int | None = None  # the occurrence last taken up
    tried_at: int | None = None  # an unsettled occurrence that can no longer be missed

    attempt: int = 0  # tries since it last settled or was given a new time
    failures: int = 0  # those of them that count against max_attempts
    losses: int = 0  # leases lost since a holder last reported an outcome
    dispatch_count: int = 0
    dispatched_at: int | None = None

    # What a recurring schedule remembers, so that it can find its way back from a false future.
    previous_at: int | None = None  # its previous run, or the moment that its times were set
    high_water: int | None = None  # the latest clock reading at which it has settled
    stretches: tuple[Stretch, ...] = ()

    @property
    def ready_at(self) -> int:
        """When it becomes claimable: the due time, or the end of a retry delay."""
        return self.scheduled_at if self.delay is None else max(self.scheduled_at, self.delay.until)

    def seen(self, now: int) -> Status:
        """The status that a reader sees."""
        due = self.status == Status.SCHEDULED and now >= self.scheduled_at
        return Status.OVERDUE if due else self.status
