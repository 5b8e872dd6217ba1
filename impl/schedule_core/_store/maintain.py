"""What a worker sees to at each poll: its own claims, the leases of the dead, a clock that was ahead, new zone data."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from .._model.checks import compact
from .._model.outcomes import StopReason
from .._model.requests import Claim
from .._model.zones import data_release
from . import finish, roster, rules
from .claim import MAX_BATCH
from .row import UNREADABLE, load_stretches
from .schema import AT_PLACES, DELAYED, HAS_SKIPS, HELD
from .transaction import Transaction

_SET_IN_FUTURE = (f"{HELD} AND timed_at > $now", f"{DELAYED} AND timed_at > $now")
_FAR_AHEAD = f"schedules ${{USING schedules_skipping}} WHERE {HAS_SKIPS} AND high_water > $now + {rules.CORRECTION}"
_OLDER_ZONE_DATA = "schedules ${USING schedules_zoned} WHERE zone_data < $release"
_FINDINGS = f"""
    SELECT $ARRAY(
        (SELECT min(lease_until) FROM {HELD} AND {finish.IN_QUEUES}),
        EXISTS (SELECT 1 FROM {_SET_IN_FUTURE[0]}) OR EXISTS (SELECT 1 FROM {_SET_IN_FUTURE[1]}),
        EXISTS (SELECT 1 FROM {_FAR_AHEAD}),
        EXISTS (SELECT 1 FROM {_OLDER_ZONE_DATA}))"""


class Findings(NamedTuple):
    first_expiry: int | None  # of the leases in the worker's queues
    timers_in_future: bool  # some lease or retry delay was set later than now
    clock_corrected: bool  # the clock is far behind a schedule that has skipped something
    older_zone_data: bool


def look(tx: Transaction, queues: Sequence[str]) -> Findings:
    """Whether there is anything to see to. It only reads, so an idle worker takes no lock."""
    return Findings(*tx.arrays(_FINDINGS, queues=compact(queues), release=data_release())[0])


def unwanted(tx: Transaction, worker: str, claims: Collection[Claim]) -> dict[Claim, StopReason]:
    """Which of a worker's runs should end, and why."""
    if not claims:
        return {}
    sql = f"""
        SELECT $ARRAY($PLACE, token, CASE
            WHEN status = 'cancelled' THEN 'delete'
            WHEN claimed_by IS NULL OR claimed_by <> $worker THEN 'lease_lost'
            WHEN stopping = 1 THEN 'stop' END) AS line
        FROM {AT_PLACES}"""
    rows = tx.unordered(sql, worker=worker, places=compact([claim.place for claim in claims]))
    found = {(place, token): reason for place, token, reason in rows}
    reasons = {claim: found.get((claim.place, claim.token), "lease_lost") for claim in claims}
    return {claim: reason for claim, reason in reasons.items() if reason is not None}


def release_dead(tx: Transaction, dead: Collection[str]) -> None:
    for worker in dead:
        for row in tx.rows(f"{HELD} AND claimed_by = $worker $LOCK", worker=worker):
            finish.lose(tx, row, "dead")
        roster.leave(tx, worker)


def find_clock_jumped(tx: Transaction) -> tuple[list[int], int]:
    """The places of the schedules that must return from a false future, and how many were looked at to find them."""
    rows = tx.rows(_FAR_AHEAD)
    jumped = [row.place for row in rows if any(s.start <= tx.now < s.end for s in load_stretches(row.stretches))]
    return jumped, len(rows)


def undo_clock_jump(tx: Transaction, places: Collection[int]) -> None:
    for row in tx.rows(f"{AT_PLACES} $LOCK_OR_SKIP", places=compact(list(places))):
        tx.save(row, rules.notice_rewind(row, tx.now))


def restart_timers(tx: Transaction) -> None:
    for source in _SET_IN_FUTURE:
        for row in tx.rows(f"{source} $LOCK_OR_SKIP"):
            tx.save(row, rules.notice_rewind(row, tx.now))


def apply_new_zone_data(tx: Transaction) -> None:
    """One batch at each poll. A claim checks its own row too, so nothing runs early meanwhile."""
    for row in tx.rows(f"{_OLDER_ZONE_DATA} LIMIT {MAX_BATCH} $LOCK_OR_SKIP", release=data_release()):
        entry = None
        with suppress(*UNREADABLE):  # it is set aside when it falls due
            entry = rules.rezone(row, tx.now)
        row.zone_data = data_release()
        tx.save(row, entry)
