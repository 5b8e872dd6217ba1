"""What a worker sees to at each poll: the leases of the dead, and the traces of a clock that was ahead."""

from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from . import outcomes
from .row import CORRECTION, UNREADABLE
from .schema import DELAYED, HELD, LEAPT
from .transaction import Transaction, compact

_DELAYED = f"{DELAYED} AND timed_at > :now"
_LEAPT = f"""FROM schedules INDEXED BY schedules_leapt
    WHERE {LEAPT} AND high_water > :now + {CORRECTION} AND claimed_by IS NULL"""
_SURVEY = f"""SELECT json_array(
    (SELECT min(lease_until) {HELD}),
    EXISTS (SELECT 1 {HELD} AND timed_at > :now) OR EXISTS (SELECT 1 {_DELAYED}),
    EXISTS (SELECT 1 {_LEAPT}))"""


class Survey(NamedTuple):
    now: int
    first_expiry: int | None
    set_in_future: bool  # some lease or retry delay was
    corrected: bool  # the clock is far behind a schedule that has skipped something


def survey(tx: Transaction) -> Survey:
    """Whether there is anything to see to. It only reads, so an idle worker takes no lock."""
    return Survey(tx.now, *tx.arrays(_SURVEY)[0])


def release_dead(tx: Transaction, dead: Collection[str]) -> None:
    for worker in dead:
        for row in tx.rows(f"{HELD} AND claimed_by = :worker FOR UPDATE", worker=worker):
            outcomes.lose(tx, row, "dead")


def misled(tx: Transaction) -> tuple[list[int], int]:
    """The schedules that must return from a false future, and how many were looked at to find them."""
    found = []
    rows = tx.rows(_LEAPT)
    for row in rows:
        with suppress(*UNREADABLE):
            if row.leave_false_future(tx.now):
                found.append(row.id)
    return found, len(rows)


def recall(tx: Transaction, numbers: Collection[int]) -> None:
    rest = "FROM schedules WHERE id IN :ids AND claimed_by IS NULL FOR UPDATE SKIP LOCKED"
    for row in tx.rows(rest, ids=compact(list(numbers))):
        replaces = row.scheduled_at
        if not row.finished and row.leave_false_future(tx.now):
            tx.change(row, "rewind", reason="false_future", replaces=replaces)


def restart_timers(tx: Transaction) -> None:
    """A lease or delay that was set in what is now the future lasts its own length from now."""
    for row in tx.rows(f"{HELD} AND timed_at > :now FOR UPDATE SKIP LOCKED"):
        assert row.timed_at is not None and row.lease_until is not None
        row.timed_at, row.lease_until = tx.now, tx.now + row.lease_until - row.timed_at
        tx.change(row, None)
    for row in tx.rows(f"{_DELAYED} FOR UPDATE SKIP LOCKED"):
        assert row.timed_at is not None and row.retry_at is not None
        row.timed_at, row.retry_at = tx.now, tx.now + row.retry_at - row.timed_at
        tx.change(row, "rewind", reason="retry_delay", retry_at=row.retry_at)
