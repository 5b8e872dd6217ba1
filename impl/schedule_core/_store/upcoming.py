"""When a stored schedule will run, if nothing changes."""

from contextlib import suppress
from datetime import datetime

from .._model.times import LAST, to_datetime
from .row import UNREADABLE
from .transaction import Reference, Transaction, named


def next_times(tx: Transaction, reference: Reference, count: int) -> list[datetime]:
    found = tx.rows(named(reference), reference=reference)
    if not found or (row := found[0]).status != "scheduled":
        return []
    times = [owed.due for owed in row.owing if row.claimed_by is None or owed.at != row.occurrence_at]
    following, enough = row.next_at, len(times) + count + 1
    with suppress(*UNREADABLE):
        while following is not None and len(times) < enough:
            times.append(following + row.spread_by)
            following = row.timing.following(following, max(following, max(tx.now, row.ready_at) - row.spread_by))
    ready = sorted({max(time, row.ready_at) for time in times if time <= LAST})
    overdue = [time for time in ready if time <= tx.now]
    return [to_datetime(time) for time in overdue[:1] + ready[len(overdue) :]][:count]
