"""An optimisation: the two commonest transitions, made for a whole batch at once, without decoding whole rows.

For the rows that meet its condition, each does exactly what `rules.claim` or `rules.finish` does. With both conditions
false the library works the same, only slower, and a test holds it to that.
"""

from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from .._model.checks import compact
from .._model.limits import load_limits
from .._model.requests import Claim
from .._model.timing import load_timing
from .._model.zones import data_release
from .row import UNREADABLE, Stretch, with_stretch
from .schema import AT_PLACES, array
from .transaction import Transaction

# It has lost no lease, and is a one-shot, or recurs and owes nothing yet. Its limits must pass `can_claim_with`.
CAN_CLAIM = """owed IS NULL AND losses = 0 AND CASE WHEN next_at IS NULL THEN previous_at IS NULL
    ELSE scheduled_at = next_at + spread_by AND previous_at + high_water IS NOT NULL
        AND attempt + failures + pinned = 0 AND coalesce(tried_at, delayed_until) IS NULL END"""

_RECURRENCE = array(
    ("$PLACE", "rule", "next_at", "spread_by", "previous_at", "high_water", "stretches", "utc_offset", "token")
)
_TAKEN_UP = (
    *("occurrence_at", "previous_at", "owed", "next_at", "utc_offset", "zone_data", "high_water", "stretches"),
    *("claimed_by", "claimed_at", "timed_at", "lease_until", "token", "attempt"),
)
_CLAIM = """
    UPDATE schedules $BY_PLACE
    SET claimed_by = $worker, claimed_at = $now, timed_at = $now, lease_until = $now + $lease, delayed_until = NULL,
        token = token + 1, attempt = attempt + 1, occurrence_at = scheduled_at
    WHERE $PLACE ${AMONG places}"""
_LOG_CLAIMS = f"""
    INSERT INTO schedule_events (schedule, place, kind, at, worker, token, occurrence_at, scheduled_at, next_at,
        owed_at, attempt, details)
    SELECT id, $PLACE, 'claim', $now, claimed_by, token, occurrence_at, scheduled_at, next_at, previous_at, attempt,
        CASE WHEN previous_at > scheduled_at - spread_by
            THEN '{{"skipped_from":' || (scheduled_at - spread_by) || '}}' END
    FROM {AT_PLACES}"""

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


@lru_cache(maxsize=1024)
def can_claim_with(stored_limits: str) -> bool:
    try:
        limits = load_limits(stored_limits)
    except UNREADABLE:
        return False
    return limits.max_lateness is None and limits.catch_up is None


def plan(tx: Transaction, places: Collection[int], worker: str, lease: int) -> dict[int, tuple[Any, ...]]:
    """What a claim would write to each of these recurring schedules, which meet `CAN_CLAIM`. It changes nothing.

    It leaves out one that is damaged, whose rule is at its end, or whose zone has new rules.
    """
    now, release, plans = tx.now, data_release(), {}
    held = (worker, now, now, now + lease)
    rows = tx.unordered(f"SELECT {_RECURRENCE} AS line FROM {AT_PLACES}", places=compact(places))
    for place, rule, first, spread_by, previous, high_water, stretches, offset, token in rows:
        try:
            timing = load_timing(rule)
            newest = timing.latest(first, now - spread_by)
            following = timing.following(first, newest)
            if following is None or newest < first or offset != timing.utc_offset(first):
                continue
            offset = timing.utc_offset(following)
        except UNREADABLE:
            continue
        if newest > first:
            stretches = with_stretch(stretches, Stretch(previous, first, newest))
        owed, zone_data = f"[[{newest},{newest + spread_by}]]", None if offset is None else release
        times = (newest, newest, owed, following, offset, zone_data, max(high_water, now), stretches)
        plans[place] = (*times, *held, token + 1, 1, place)
    return plans


def claim(
    tx: Transaction, places: Collection[int], plans: Mapping[int, tuple[Any, ...]], worker: str, lease: int
) -> None:
    """The rows are locked, and meet `CAN_CLAIM`. Those that recur have `plans`."""
    places = sorted(places)
    if one_shots := [place for place in places if place not in plans]:
        tx.execute(_CLAIM, places=compact(one_shots), worker=worker, lease=lease)
    if len(one_shots) < len(places):
        tx.session.update_schedules(_TAKEN_UP, [plans[place] for place in places if place in plans])
    if places:
        tx.append(_LOG_CLAIMS, places=compact(places))


def complete(tx: Transaction, claims: Collection[Claim], worker: str) -> set[int]:
    """Complete, with no result, those that are still held and meet `CAN_COMPLETE`. Returns their places."""
    tokens = {claim.place: claim.token for claim in claims}
    found = tx.unordered(
        f"""SELECT $ARRAY($PLACE, token, next_at + spread_by, queue) AS line
        FROM {AT_PLACES} AND claimed_by = $worker AND {CAN_COMPLETE} $LOCK_OR_SKIP""",
        places=compact(sorted(tokens)),
        worker=worker,
    )
    ending, going_on = [], []
    for place, token, due, queue in found:
        if tokens[place] != token:
            continue
        if due is None:
            ending.append(place)
        else:
            going_on.append(place)
            tx.expect(due, queue)
    if completed := sorted(ending + going_on):
        tx.append(_LOG_COMPLETIONS, places=compact(completed))
    for statement, places in (_END, ending), (_GO_ON, going_on):
        if places:
            tx.execute(statement, places=compact(places))
    return set(completed)
