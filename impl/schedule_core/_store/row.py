"""The part of a stored schedule that the rules work on, and its books of what it owes.

A schedule owes a list of occurrences. A recurring one also has `next_at`, where its rule goes on. An occurrence joins
the list when it is claimed, or when an edit would otherwise lose it, and leaves it when it is settled.
"""

import json
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, NamedTuple

from .._model.limits import Limits, load_limits
from .._model.timing import Timing, load_timing
from .._model.zones import data_release

BACKLOG = 1000  # how many occurrences a schedule makes up for
STRETCHES = 32  # how many skipped stretches it remembers: the newest and the longest

UNREADABLE = (ValueError, TypeError, AssertionError, ZeroDivisionError)  # what a damaged row raises


class Occurrence(NamedTuple):
    at: int  # its name
    due: int  # when it may start


class Stretch(NamedTuple):
    """Time that a catch-up leapt over."""

    start: int
    first: int  # its first occurrence
    end: int


@dataclass(slots=True)
class Row:
    """`tables` says what each column means."""

    place: int
    id: int
    queue: str
    rule: str
    limits: str | None
    status: str
    scheduled_at: int
    next_at: int | None
    owed: str | None
    spread_by: int
    occurrence_at: int | None
    claimed_by: str | None
    claimed_at: int | None
    lease_until: int | None
    moved_from: str | None
    stopping: int
    abandoned: int
    unconfirmed: int
    delayed_until: int | None
    timed_at: int | None
    pinned: int
    token: int
    attempt: int
    failures: int
    losses: int
    tried_at: int | None
    dispatch_count: int
    dispatched_at: int | None
    previous_at: int | None
    high_water: int | None
    stretches: str | None
    zone_data: int | None
    utc_offset: int | None
    undeclared_at: int | None
    pause_kept: int
    streak: int
    interruptions: int
    gave_up_at: int | None
    set_aside_at: int | None
    last_error: str | None

    owing: list[Occurrence] = field(init=False)  # `owed`, decoded; oldest first
    saved: tuple[Any, ...] = field(init=False)  # the columns, as the database has them

    def __post_init__(self) -> None:
        self.saved = _columns(self)
        if self.owed is None:
            self.owing = self._implied()
            return
        try:
            self.owing = [Occurrence(int(at), int(due)) for at, due in json.loads(self.owed)] or self._implied()
        except UNREADABLE:
            self.owing = [Occurrence(self.scheduled_at, self.scheduled_at)]

    def columns(self) -> tuple[Any, ...]:
        """The values to store, in the order of `COLUMNS`."""
        explicit = self.owing != self._implied()
        self.owed = f"[{','.join([f'[{at},{due}]' for at, due in self.owing])}]" if explicit else None
        values: tuple[Any, ...] = _columns(self)
        return values

    def restore(self) -> None:
        """Undo whatever has not been saved."""
        for name, value in zip(COLUMNS, self.saved, strict=True):
            setattr(self, name, value)
        self.__post_init__()

    def _implied(self) -> list[Occurrence]:
        return [] if self.next_at is not None or self.finished else [Occurrence(self.scheduled_at, self.scheduled_at)]

    # What it is

    @property
    def finished(self) -> bool:
        return self.status != "scheduled" and self.status != "paused"

    @property
    def paused_by_user(self) -> bool:
        return self.status == "paused" and (self.undeclared_at is None or bool(self.pause_kept))

    @property
    def recurs(self) -> bool:
        """Only a recurring schedule has a `previous_at`. This spares decoding a rule, which may be damaged."""
        return self.previous_at is not None

    @property
    def timing(self) -> Timing:
        return load_timing(self.rule)

    @property
    def options(self) -> Limits:
        return load_limits(self.limits)

    @property
    def only_latest(self) -> bool:
        """A newer occurrence replaces an older one. Otherwise each runs, oldest first."""
        return self.recurs and self.options.catch_up is None

    @property
    def ready_at(self) -> int:
        return (
            self.scheduled_at
            if self.delayed_until is None or self.delayed_until < self.scheduled_at
            else self.delayed_until
        )

    def is_running(self, now: int) -> bool:
        return self.lease_until is not None and self.lease_until > now

    def owes(self, at: int | None) -> bool:
        return at in [occurrence.at for occurrence in self.owing]

    @property
    def oldest_pending(self) -> int | None:
        """Of what it owes and its rule's next occurrence."""
        if not self.owing:
            return self.next_at
        return self.owing[0].at if self.next_at is None else min(self.owing[0].at, self.next_at)

    # Coming to owe

    def set_next(self, time: int | None) -> None:
        self.next_at = time
        self.utc_offset = None if time is None else self.timing.utc_offset(time)
        self.zone_data = None if self.utc_offset is None else data_release()

    def next_by_our_zone_data(self) -> int:
        """`next_at` may have been found with another release of tzdata."""
        assert self.next_at is not None
        if self.zone_data is None or self.utc_offset == self.timing.utc_offset(self.next_at):
            return self.next_at
        return self.timing.relocated(self.next_at, self.utc_offset)

    def accrue(self, through: int, now: int) -> list[int]:
        """Owe the rule's occurrences up to `through`, as far back as it makes up for. Returns them, newest first."""
        first = self.next_at
        if first is None or first > through:
            return []
        assert self.previous_at is not None and self.high_water is not None
        timing, all_of_them, twin = self.timing, not self.only_latest, self.next_by_our_zone_data()

        def latest(time: int) -> int:
            found = timing.latest(first, time)
            return first if found <= twin else found  # one local time must not run twice, at two instants

        times = [latest(through)]
        while times[-1] > first and len(times) <= BACKLOG and (all_of_them or times[-1] + self.spread_by > now):
            times.append(latest(times[-1] - 1))
        newest = times[0]
        self.owe([Occurrence(time, time + self.spread_by) for time in times])
        if newest > first:
            self.stretches = with_stretch(self.stretches, Stretch(self.previous_at, first, newest))
        self.set_next(timing.following(first, max(newest, twin)))
        self.previous_at, self.high_water = newest, max(self.high_water, now)
        return times

    def owe(self, more: list[Occurrence]) -> None:
        """It keeps one more than `BACKLOG`, so that a claim can log where the dropped ones end."""
        if self.owing or len(more) > 1:
            earliest = {occurrence.at: occurrence for occurrence in sorted(self.owing + more, reverse=True)}
            more = sorted(earliest.values())[-BACKLOG - 1 :]
        self.owing = more

    # Ceasing to owe

    def take_up(self, chosen: Occurrence, now: int) -> None:
        """Turn to this occurrence, with fresh attempts if it is a new one, and drop the due ones before it."""
        if chosen.at != self.occurrence_at:
            self.start_afresh()
        if self.tried_at != chosen.at:
            self.tried_at = None
        self.occurrence_at = chosen.at
        self.owing = [other for other in self.owing if other.at >= chosen.at or other.due > now]

    def settle(self, ending: str) -> None:
        """Be done with the occurrence last taken up."""
        self.owing = [other for other in self.owing if other.at != self.occurrence_at]
        self.aim(ending)

    def aim(self, ending: str = "failed") -> None:
        """Set the due time by what is pending. With nothing pending, the schedule ends."""
        if not self.owes(self.occurrence_at):
            self.start_afresh()
        if not self.owes(self.tried_at):
            self.tried_at = None
        coming = [] if self.next_at is None else [self.next_at + self.spread_by]
        if not (self.owing or coming):
            self.end(ending)
            return
        self.scheduled_at = min([occurrence.due for occurrence in self.owing] + coming)
        if self.delayed_until is not None and self.timed_at is not None and not self.pinned and self.only_latest:
            others = [other.due for other in self.owing if other.at != self.occurrence_at] + coming
            self.delayed_until = max(self.timed_at, min([self.delayed_until, *others]))  # a backoff never silences it

    def end(self, status: str) -> None:
        self.status, self.owing, self.pause_kept = status, [], 0
        self.zone_data = self.utc_offset = self.undeclared_at = self.set_aside_at = None

    def start_afresh(self) -> None:
        self.end_delay()
        self.attempt = self.failures = 0

    def end_delay(self) -> None:
        self.pinned = 0
        if self.delayed_until is not None:
            self.delayed_until = self.timed_at = None

    def end_lease(self) -> None:
        self.claimed_by = self.claimed_at = self.lease_until = self.timed_at = self.moved_from = None
        self.stopping = self.abandoned = self.unconfirmed = 0


# The way back from a false future


def load_stretches(stored: str | None) -> list[Stretch]:
    try:
        return [Stretch(*map(int, stretch)) for stretch in json.loads(stored)] if stored else []
    except UNREADABLE:
        return []  # damage here must not stop the schedule, let alone every poll


def dump_stretches(stretches: list[Stretch]) -> str | None:
    return str(list(map(list, stretches))) if stretches else None


def with_stretch(stored: str | None, stretch: Stretch) -> str | None:
    kept = load_stretches(stored)
    if len(kept) >= STRETCHES:
        kept = sorted(kept, key=lambda old: old.end - old.start, reverse=True)[: STRETCHES - 1]
    return dump_stretches([*sorted(kept), stretch])


COLUMNS = tuple(column.name for column in fields(Row) if column.init)
_columns = attrgetter(*COLUMNS)
