"""The part of a stored schedule that the rules work on, and the rules that need more than SQL.

Nothing here touches a database: a method changes the row in place, and its caller saves it.
"""

import json
from dataclasses import dataclass, fields

from .._model.definition import load_limits
from .._model.timing import load_timing

FIRST_DELAY = 1_000
LONGEST_DELAY = 60_000
CORRECTION = 3 * 3_600_000  # a longer rewind is a correction, as it is for cron
SUSPICION = 2  # lost leases in a row, after which a schedule runs alone
STRETCHES = 32  # how many skipped stretches a schedule remembers: the newest and the longest

UNREADABLE = (ValueError, TypeError, AssertionError, ZeroDivisionError)  # what a damaged row raises here


@dataclass(slots=True)
class Row:
    id: int
    rule: str
    limits: str | None
    token: int
    status: str
    scheduled_at: int
    next_at: int | None
    extra_at: int | None
    occurrence_at: int | None
    claimed_by: str | None
    lease_until: int | None
    retry_at: int | None
    timed_at: int | None
    attempt: int
    failures: int
    losses: int
    tried_at: int | None
    previous_at: int | None
    high_water: int | None
    stretches: str | None
    last_error: str | None

    @property
    def finished(self) -> bool:
        return self.status not in ("scheduled", "paused")

    @property
    def recurs(self) -> bool:
        return self.previous_at is not None

    @property
    def ready_at(self) -> int:
        return self.scheduled_at if self.retry_at is None or self.retry_at < self.scheduled_at else self.retry_at

    @property
    def suspect(self) -> bool:
        return self.losses >= SUSPICION

    def free(self) -> None:
        """Drop the lease or the retry delay; a row never has both."""
        self.claimed_by = self.lease_until = self.retry_at = self.timed_at = None

    def _undelay(self) -> None:
        if self.retry_at is not None:
            self.free()

    def _clear_attempts(self) -> None:
        self._undelay()
        self.attempt = self.failures = 0
        self.tried_at = None

    def retime(self, first: int, recurs: bool, now: int) -> None:
        self._clear_attempts()
        self.scheduled_at, self.extra_at, self.stretches = first, None, None
        self.next_at, self.previous_at, self.high_water = (first, now, now) if recurs else (None, None, None)

    def _aim(self) -> bool:
        """Point at the earliest pending occurrence, if there is one."""
        first, second = self.next_at, self.extra_at
        if first is None or (second is not None and second < first):
            first = second
        if first is not None:
            self.scheduled_at = first
        return first is not None

    def take_up(self, now: int) -> bool:
        """Choose the occurrence to run. False if it is too late to begin it."""
        occurrence = self.scheduled_at
        if self.next_at is not None and self.next_at <= now:
            occurrence = load_timing(self.rule).latest(self.next_at, now)
        if self.extra_at is not None and occurrence < self.extra_at <= now:
            occurrence = self.extra_at
        allowed = load_limits(self.limits).max_lateness
        in_time = allowed is None or now - occurrence <= allowed or occurrence == self.tried_at
        self.occurrence_at = occurrence
        return in_time

    def advance(self, now: int) -> bool:
        """Move a recurring schedule past the occurrence that it took up. False if none is left."""
        ran = self.occurrence_at
        assert ran is not None and self.high_water is not None
        if self.next_at is not None and self.next_at <= ran:
            skipped, self.next_at = self.next_at, load_timing(self.rule).following(self.next_at, ran)
            if skipped < ran:
                kept = self._stretches()
                if len(kept) >= STRETCHES:
                    kept = sorted(kept, key=lambda old: old[2] - old[0], reverse=True)[: STRETCHES - 1]
                self.stretches = str([*sorted(kept), [self.previous_at, skipped, ran]])
        if self.extra_at is not None and self.extra_at <= ran:
            self.extra_at = None
        self.previous_at, self.high_water = ran, max(self.high_water, now, ran)
        return self._aim()

    def give_up(self, now: int) -> None:
        """Leave the occurrence undone."""
        self._clear_attempts()
        if not (self.recurs and self.advance(now)):
            self.status = "failed"

    def fail(self, now: int, *, delay: bool) -> bool:
        """Count a failed attempt. True if that was the last one allowed."""
        self.failures += 1
        self.tried_at = self.occurrence_at
        allowed = load_limits(self.limits).max_attempts
        if allowed is not None and self.failures >= allowed:
            self.give_up(now)
            return True
        if delay:
            self.timed_at, self.retry_at = (now, now + min(FIRST_DELAY << min(self.attempt - 1, 30), LONGEST_DELAY))
        return False

    def resume(self, now: int) -> None:
        ended = self.next_at is not None and self.next_at <= now and not self._skip_pause(self.next_at, now)
        self.status = "dispatched" if ended else "scheduled"

    def _skip_pause(self, waiting: int, now: int) -> bool:
        """Move past what fell due during a pause. False if nothing is left."""
        timing = load_timing(self.rule)
        if self.attempt and timing.latest(waiting, now) == self.occurrence_at:
            return True  # that one was begun before the pause, and is still owed
        following = timing.following(waiting, now)
        if self.claimed_by is None:
            self._clear_attempts()
        elif following is None:
            return True  # its last run is in flight, and will end it
        self.next_at, self.previous_at = following, now
        return self._aim()

    def run_now(self, now: int) -> None:
        self._undelay()
        running = self.claimed_by is not None
        if not self.recurs and not running and self.scheduled_at <= now:
            self.tried_at = self.scheduled_at  # it is due already, and now cannot be missed
            return
        extra, last = now, self.occurrence_at
        if last is not None and (last == now or (running and last > now)):
            extra = last + 1  # occurrences are told apart by their times
        if self.recurs:
            self.extra_at = extra
            self._aim()
        else:
            self.retime(extra, False, now)

    def leave_false_future(self, now: int) -> bool:
        """If the clock has been corrected into a stretch that a catch-up skipped, go back to its start."""
        if self.high_water is None or self.high_water - now <= CORRECTION or self.finished:
            return False
        stretches = self._stretches()
        for start, first, end in stretches:
            if start <= now < end:
                self.retime(first, True, now)
                self.previous_at = start
                self.stretches = str(real) if (real := [old for old in stretches if old[2] <= now]) else None
                return True
        return False

    def restart_timer(self, now: int) -> bool:
        """Make a lease or retry delay that was set in what is now the future last its own length from now."""
        if self.timed_at is None or self.timed_at <= now:
            return False
        ahead, self.timed_at = self.timed_at - now, now
        if self.lease_until is not None:
            self.lease_until -= ahead
        if self.retry_at is not None:
            self.retry_at -= ahead
        return True

    def _stretches(self) -> list[list[int]]:
        """Each holds the previous run, the first occurrence skipped, and the one that ran."""
        if self.stretches is None:
            return []
        try:
            return [[int(start), int(first), int(end)] for start, first, end in json.loads(self.stretches)]
        except UNREADABLE:
            return []  # damage here must not stop the schedule, let alone every poll


STATE = tuple(field.name for field in fields(Row))
