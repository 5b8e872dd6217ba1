"""What a worker sees to at each poll: the leases of the dead, and the traces of a clock that was ahead."""

from collections.abc import Collection
from typing import NamedTuple

from . import finish as outcomes
from .row import CORRECTION, Row
from .schema import DELAYED, HELD, LEAPT
from .transaction import Transaction, compact

_DELAYED = f"{DELAYED} AND timed_at > :now"
_LEAPT = f"""FROM schedules INDEXED BY schedules_leapt
    WHERE {LEAPT} AND high_water > :now + {CORRECTION}"""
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
    rows = tx.rows(_LEAPT)
    return [row.id for row in rows if row.leave_false_future(tx.now)], len(rows)


def recall(tx: Transaction, numbers: Collection[int]) -> None:
    for row in tx.rows("FROM schedules WHERE id IN :ids FOR UPDATE SKIP LOCKED", ids=compact(list(numbers))):
        _notice_rewind(tx, row)


def restart_timers(tx: Transaction) -> None:
    for source in (f"{HELD} AND timed_at > :now", _DELAYED):
        for row in tx.rows(f"{source} FOR UPDATE SKIP LOCKED"):
            _notice_rewind(tx, row)


def _notice_rewind(tx: Transaction, row: Row) -> None:
    replaces, restarted = row.scheduled_at, row.restart_timer(tx.now)
    if row.leave_false_future(tx.now):
        tx.change(row, "rewind", reason="false_future", replaces=replaces)
    elif restarted:
        tx.change(row, None if row.claimed_by else "rewind", reason="retry_delay", retry_at=row.retry_at)
