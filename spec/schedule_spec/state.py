"""What there is to know about one schedule. Every time is an integer count of milliseconds."""

from enum import StrEnum
from typing import NamedTuple, Protocol


class Constants(NamedTuple):
    """The numbers in the rules. The defaults are the library's; the model check shrinks them."""

    first_delay: int = 1_000  # before the first retry; it doubles with each attempt
    longest_delay: int = 60_000  # after a plain "retry"
    longest_backoff: int = 3_600_000  # after an exception
    correction: int = 3 * 3_600_000  # a longer rewind may reveal that a jump was false
    suspicion: int = 5  # lost leases in a row, after which a schedule may be what kills its workers
    backlog: int = 1_000  # how many occurrences a schedule makes up for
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

    @property
    def until(self) -> int:
        """No member lies after this."""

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


class When(NamedTuple):
    """The times, as the creator wrote them. One of the first four is set."""

    after: int | None = None
    at: int | None = None
    every: int | None = None
    cron: str | None = None
    start: int | None = None


class Terms(NamedTuple):
    """What the creator asked for."""

    recurrence: Recurrence | None = None
    max_attempts: int | None = None
    max_lateness: int | None = None
    queue: str = "default"
    key: str | None = None
    backoff: tuple[int, ...] = ()  # the delay after each failed attempt; the last repeats
    catch_up_all: bool = False  # every missed occurrence runs, and not just the latest
    offset: int = 0  # how long after the recurrence's own times it runs: what `spread` chose
    when: When = When()
    content: object = None  # the prompt, the payload and all else of which it matters only whether it has changed

    @property
    def only_latest(self) -> bool:
        """A newer occurrence replaces an older one. Otherwise each runs, oldest first."""
        return self.recurrence is not None and not self.catch_up_all

    def following(self, anchor: int, time: int) -> int | None:
        """The recurrence's first member after `time`. An interval counts from its `start`, or else from `anchor`."""
        rule, start = self.recurrence, anchor if self.when.start is None else self.when.start
        assert rule is not None
        if self.when.cron is not None:  # it has times of its own, and `start` only holds it back
            return rule.after(0, max(time, start - 1))
        if start <= time:
            return rule.after(start, time)
        return start if start <= rule.until else None


class Occurrence(NamedTuple):
    """One run that is owed. It is named by `at`, and may start at `due`."""

    at: int
    due: int


class Lease(NamedTuple):
    worker: str
    since: int
    until: int
    queue: str = "default"  # where it was claimed, and whose limit it counts against
    stopping: bool = False  # a user has asked the run to end
    abandoned: bool = False  # its worker has shut down, and could not stop the run
    unconfirmed: bool = False  # its run can still be missed, and nothing shows yet that it has started


class Delay(NamedTuple):
    """The pause before a retry."""

    since: int
    until: int


class Stretch(NamedTuple):
    """Time that a catch-up leapt over: from `start` to `end`. Its first occurrence was `first`."""

    start: int
    first: int
    end: int


class Schedule(NamedTuple):
    """A schedule has occurrences that it owes, and may have a recurrence that brings more.

    A one-shot owes its only occurrence from the start. An occurrence stays owed until it is settled.
    """

    terms: Terms
    scheduled_at: int  # when the first of what is pending is due
    next_at: int | None = None  # the first member of the recurrence that it does not owe yet
    owed: tuple[Occurrence, ...] = ()  # oldest first
    status: Status = Status.SCHEDULED
    undeclared: bool = False  # no running code declares it, so it waits as if its workers were down

    lease: Lease | None = None
    delay: Delay | None = None
    token: int = 0  # how many claims there have been
    occurrence_at: int | None = None  # the occurrence last taken up
    tried_at: int | None = None  # an owed occurrence that can no longer be missed
    pinned: bool = False  # the run asked for its own delay, so a newer occurrence does not replace this one

    attempt: int = 0  # tries at the occurrence last taken up, while it is owed
    failures: int = 0  # those of them that count against max_attempts
    losses: int = 0  # leases lost since a holder last reported an outcome
    dispatch_count: int = 0
    dispatched_at: int | None = None

    # What a recurring schedule remembers, so that it can find its way back from a false future.
    previous_at: int | None = None  # the newest member that it has come to owe, or the moment that its times were set
    high_water: int | None = None  # the latest clock reading at which it has come to owe one
    stretches: tuple[Stretch, ...] = ()

    @property
    def ready_at(self) -> int:
        """When it becomes claimable: the due time, or the end of a retry delay."""
        return self.scheduled_at if self.delay is None else max(self.scheduled_at, self.delay.until)

    @property
    def begun(self) -> bool:
        """The occurrence last taken up is still owed. If not, the outcome of its run settles nothing."""
        return any(occurrence.at == self.occurrence_at for occurrence in self.owed)

    def seen(self, now: int) -> Status:
        """The status that a reader sees."""
        if self.status != Status.SCHEDULED:
            return self.status
        if self.undeclared:
            return Status.PAUSED
        return Status.OVERDUE if now >= self.scheduled_at else Status.SCHEDULED
