"""An optimisation: the two commonest transitions, made for a whole batch in SQL, without decoding a row.

For the rows that meet its condition, each does exactly what `rules.claim` or `rules.finish` does. With both conditions
false the library works the same, only slower, and a test holds it to that.
"""

from collections.abc import Collection

from .._model.checks import compact
from .._model.requests import Claim
from .schema import AT_PLACES
from .transaction import Transaction

# A one-shot that has lost no lease. The caller sees to it that it has no max_lateness, and is not damaged.
CAN_CLAIM = "previous_at IS NULL AND owed IS NULL AND losses = 0"

_CLAIM = """
    UPDATE schedules $BY_PLACE
    SET claimed_by = $worker, claimed_at = $now, timed_at = $now, lease_until = $now + $lease, delayed_until = NULL,
        token = token + 1, attempt = attempt + 1, occurrence_at = scheduled_at
    WHERE $PLACE ${AMONG places}"""
_LOG_CLAIMS = f"""
    INSERT INTO schedule_events (schedule, place, kind, at, worker, token, occurrence_at, scheduled_at, attempt)
    SELECT id, $PLACE, 'claim', $now, claimed_by, token, occurrence_at, scheduled_at, attempt FROM {AT_PLACES}"""

# A first try that nothing has troubled, at the only occurrence that the schedule owes.
# With a plain `status`, PostgreSQL might look for these rows among all that are scheduled.
CAN_COMPLETE = """
    status || '' = 'scheduled' AND losses + streak + interruptions + stopping + abandoned = 0
    AND coalesce(tried_at, gave_up_at, set_aside_at) IS NULL AND coalesce(last_error, moved_from) IS NULL
    AND CASE WHEN next_at IS NULL THEN owed IS NULL AND scheduled_at = occurrence_at AND previous_at IS NULL
        ELSE owed = '[[' || occurrence_at || ',' || (occurrence_at + spread_by) || ']]' END"""

_LOG_COMPLETIONS = f"""
    INSERT INTO schedule_events (schedule, place, kind, at, worker, token, occurrence_at, scheduled_at, next_at,
        outcome, attempt, claimed_at, queue)
    SELECT id, $PLACE, 'dispatch', $now, claimed_by, token, occurrence_at, coalesce(next_at + spread_by, scheduled_at),
        next_at, 'done', attempt, claimed_at, queue
    FROM {AT_PLACES}"""
_COMPLETE = """
    UPDATE schedules $BY_PLACE
    SET {}, claimed_by = NULL, claimed_at = NULL, timed_at = NULL, lease_until = NULL, unconfirmed = 0,
        attempt = 0, dispatch_count = dispatch_count + 1, dispatched_at = $now
    WHERE $PLACE ${{AMONG places}}"""
_END = _COMPLETE.format("status = 'dispatched'")
_GO_ON = _COMPLETE.format("owed = NULL, scheduled_at = next_at + spread_by")


def claim(tx: Transaction, places: Collection[int], worker: str, lease: int) -> None:
    """The rows are locked, and meet `CAN_CLAIM`."""
    if places:
        which = compact(sorted(places))
        tx.execute(_CLAIM, places=which, worker=worker, lease=lease)
        tx.append(_LOG_CLAIMS, places=which)


def complete(tx: Transaction, claims: Collection[Claim], worker: str) -> set[int]:
    """Complete, with no result, those that are still held and meet `CAN_COMPLETE`. Returns their places."""
    tokens = {claim.place: claim.token for claim in claims}
    found = tx.unordered(
        f"""SELECT $ARRAY($PLACE, token, next_at + spread_by) AS line
        FROM {AT_PLACES} AND claimed_by = $worker AND {CAN_COMPLETE} $LOCK_OR_SKIP""",
        places=compact(sorted(tokens)),
        worker=worker,
    )
    next_due = {place: due for place, token, due in found if tokens[place] == token}
    if next_due:
        tx.append(_LOG_COMPLETIONS, places=compact(list(next_due)))
    if ending := [place for place, due in next_due.items() if due is None]:
        tx.execute(_END, places=compact(ending))
    if going_on := {place: due for place, due in next_due.items() if due is not None}:
        tx.execute(_GO_ON, places=compact(list(going_on)))
        tx.expect(min(going_on.values()))
    return set(next_due)
