"""What is true of a schedule at every moment of its life.

It is inductive: it holds at creation, and every rule keeps it, whatever has gone before. So it needs no history.
"""

from itertools import pairwise

from .state import FINISHED, Schedule, Status


def sound(s: Schedule) -> bool:
    if s.status in FINISHED:
        return s.lease is None and not s.owed
    return all(
        [
            s.status != Status.OVERDUE,
            s.lease is None or s.delay is None,
            _its_books_are_in_order(s),
            _it_points_at_what_is_pending(s),
        ]
    )


def _its_books_are_in_order(s: Schedule) -> bool:
    """Each occurrence is owed once. Only a recurrence brings more, and none after its end."""
    rule, in_order = s.terms.recurrence, [older.at < newer.at for older, newer in pairwise(s.owed)]
    if rule is None:
        return all([*in_order, s.next_at is None, s.previous_at is None, s.high_water is None, not s.stretches])
    may_come = [stretch.first for stretch in s.stretches] + ([] if s.next_at is None else [s.next_at])
    remembers = s.previous_at is not None and s.high_water is not None
    return all([*in_order, remembers, *(time <= rule.until for time in may_come)])


def _it_points_at_what_is_pending(s: Schedule) -> bool:
    """Something is pending, and `scheduled_at` is when the first of it is due. A claim leaves that to the run's end."""
    due = [occurrence.due for occurrence in s.owed] + ([] if s.next_at is None else [s.next_at + s.terms.offset])
    if s.lease is not None:
        return bool(due)
    return all([any(s.scheduled_at == time for time in due), *(s.scheduled_at <= time for time in due)])
