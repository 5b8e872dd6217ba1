"""What becomes of a lease: it is renewed, or ends with its holder's word, or is taken away.

A holder's word counts only while that very claim is held: same worker, same token.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeVar

from .._model.checks import compact
from .._model.outcomes import COMPLETED, Unstarted
from .._model.requests import Claim, Report, Takeover
from . import bulk, rules
from .row import UNREADABLE, Row
from .schema import AT_PLACES, HELD
from .transaction import Transaction

T = TypeVar("T")

IN_QUEUES = "(queue IN (SELECT value FROM ${EACH queues}) OR moved_from IN (SELECT value FROM ${EACH queues}))"


class Held(NamedTuple):
    rows: dict[Claim, Row]  # locked
    locked: list[Claim]  # still held, but another transaction has the row


class Stored(NamedTuple):
    accepted: int
    locked: list[Report]


def finish(tx: Transaction, worker: str, reports: Collection[Report], *, wait: bool) -> Stored:
    """Store outcomes. Unless asked to `wait`, it passes over a row that another transaction holds."""
    simple = [claim for claim, outcome in reports if outcome is COMPLETED]
    completed = bulk.complete(tx, simple, worker) if simple else set()
    if len(completed) == len(reports):
        return Stored(len(completed), [])
    outcomes = {claim: outcome for claim, outcome in reports if claim.place not in completed}
    held = _held(tx, worker, outcomes, wait=wait)
    for claim, row in held.rows.items():
        if rules.is_suspect(row):
            tx.expect(tx.now)  # another, in any queue, may be waiting for its turn
        _end(tx, row, rules.finish, outcomes[claim])
    return Stored(len(completed) + len(held.rows), [(claim, outcomes[claim]) for claim in held.locked])


def renew(tx: Transaction, worker: str, claims: Collection[Claim], lease: int, *, wait: bool) -> Held:
    held = _held(tx, worker, claims, wait=wait)
    for row in held.rows.values():
        tx.save(row, rules.renew(row, lease, tx.now))
    return held


def overrun(tx: Transaction, worker: str, claims: Collection[Claim]) -> None:
    for row in _held(tx, worker, claims, wait=False).rows.values():
        tx.save(row, rules.overrun(row))


def take_over(tx: Transaction, queues: Sequence[str], takeover: Takeover) -> set[int]:
    """End the leases that have run out in these queues. Returns the ids of those that are locked."""
    if takeover.not_after is not None and tx.now > takeover.not_after:
        return set()
    expired = f"{HELD} AND lease_until <= $by AND {IN_QUEUES}"
    given = {
        "by": tx.now if takeover.expired_by is None else min(tx.now, takeover.expired_by),
        "queues": compact(queues),
    }
    locked = set(tx.column(f"SELECT id FROM {expired}", **given))
    for row in tx.rows(f"{expired} $LOCK_OR_SKIP", **given) if locked else ():
        locked.discard(row.id)
        if row.id not in takeover.spare:
            lose(tx, row, "expired")
    return locked


def lose(tx: Transaction, row: Row, reason: str) -> None:
    _end(tx, row, rules.lose, reason)


def _end(tx: Transaction, row: Row, rule: Callable[[Row, T, int], rules.Entry], how: T) -> None:
    try:
        tx.save(row, rule(row, how, tx.now))
    except UNREADABLE as error:
        row.restore()
        tx.save(row, rules.finish(row, Unstarted(), tx.now))  # which needs nothing that can be damaged
        if not row.finished:
            tx.save(row, rules.set_aside(row, error, tx.now))


def _held(tx: Transaction, worker: str, claims: Collection[Claim], *, wait: bool) -> Held:
    if not claims:
        return Held({}, [])
    wanted = {(claim.place, claim.token): claim for claim in claims}
    ours = f"{AT_PLACES} AND claimed_by = $worker"
    places = compact(sorted({claim.place for claim in claims}))
    found = tx.rows(f"{ours} ORDER BY $PLACE {'$LOCK' if wait else '$LOCK_OR_SKIP'}", places=places, worker=worker)
    rows = {wanted.pop((row.place, row.token)): row for row in found if (row.place, row.token) in wanted}
    if wait or not wanted:
        return Held(rows, [])
    rest = tx.unordered(f"SELECT $ARRAY($PLACE, token) AS line FROM {ours}", places=places, worker=worker)
    return Held(rows, [wanted[place, token] for place, token in rest if (place, token) in wanted])
