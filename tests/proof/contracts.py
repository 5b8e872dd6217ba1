"""What the rules may count on from `accrued` and `aimed`, with proofs that they can.

Nearly every rule calls both, and their paths would multiply. So `induction` puts these contracts in their place.
"""

from schedule_spec import owing
from schedule_spec.invariant import sound
from schedule_spec.state import Lease, Status

from .symbolic import (
    SHORT,
    any_owed,
    any_schedule,
    assume,
    flag,
    greater,
    keep_min_and_max_in_one_path,
    lesser,
    most_owed,
    number,
    reached,
    sound_schedule,
)

prepare = keep_min_and_max_in_one_path

CASES = {"a longer backlog", "a rule that has ended", "an ending", "a new aim"}


class Unknown:
    """A field of which a contract says nothing. To use it is an error."""

    __bool__ = __eq__ = __ne__ = __hash__ = None


def same_but_for(names, s, after):
    return all(old is new for name, old, new in zip(s._fields, s, after, strict=True) if name not in names)


def has_accrued(s, through, after):
    rule, offset = s.terms.recurrence, s.terms.offset
    crowded_out = all(new.at > after.previous_at for new in after.owed)

    def has_a_source(new):
        brought = all([s.next_at <= new.at, new.at <= through, new.due == new.at + offset])
        return any([brought, *(all([old.at == new.at, old.due == new.due]) for old in s.owed)])

    return all(
        [
            sound(after._replace(lease=Lease("a", 0, 0), delay=None)),  # under a lease, `scheduled_at` may be stale
            all(has_a_source(new) for new in after.owed),
            all([s.next_at <= after.previous_at, after.previous_at <= through]),
            any([crowded_out, *(new.due <= through + offset for new in after.owed)]),
            after.next_at is not None or rule.last <= through,
            len(after.owed) <= most_owed(recurs=True) and len(after.stretches) == 1,
        ]
    )


def accrued(s, through, now, c):
    assert sound(s)
    if s.next_at is None or s.next_at > through:
        return s
    after = s._replace(
        owed=any_owed(1, most_owed(recurs=True)),
        next_at=number() if flag() else None,
        previous_at=number(),
        high_water=number(),
        stretches=(s.stretches[0]._replace(start=number(), first=number(), end=number()),),
    )
    assume(has_accrued(s, through, after))
    return after


def aimed(s, ending=Status.FAILED):
    due = [each.due for each in s.owed] + ([] if s.next_at is None else [s.next_at + s.terms.offset])
    unknown = Unknown()
    s = s._replace(delay=s.delay and unknown, tried_at=unknown, pinned=unknown, attempt=unknown, failures=unknown)
    return s._replace(scheduled_at=min(due)) if due else s._replace(status=ending)


def accrued_keeps_its_contract() -> bool:
    """post: _"""
    # It reads neither the status nor the timers.
    s, through = sound_schedule(recurs=True, timers=("lease",), statuses=(Status.SCHEDULED,)), number()
    after = owing.accrued(s, through, number(), SHORT)
    if s.next_at is None or s.next_at > through:
        return after is s
    reached("a rule that has ended" if after.next_at is None else "a longer backlog")
    assert has_accrued(s, through, after), (s, through, after)
    return same_but_for(("owed", "next_at", "previous_at", "high_water", "stretches"), s, after)


def aimed_keeps_its_contract() -> bool:
    """post: _"""
    s = any_schedule(timers=("none", "delay"), statuses=(Status.PAUSED,))
    real, promised = owing.aimed(s, Status.DISPATCHED), aimed(s, Status.DISPATCHED)
    reached("an ending" if real.status == Status.DISPATCHED else "a new aim")
    unknown = [name for name, value in promised._asdict().items() if isinstance(value, Unknown)]
    return same_but_for(("scheduled_at", *unknown), promised, real) and real.scheduled_at == promised.scheduled_at


def min_and_max_are_what_they_were(a: int, b: int) -> bool:
    """post: _"""
    return (lesser(a, b), greater(a, b)) == ((a, b) if a < b else (b, a))
