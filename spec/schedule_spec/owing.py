"""How a schedule comes to owe occurrences, and how it stops owing them. The rules are made of these parts."""

from .state import Constants, Delay, Occurrence, Schedule, Status, Stretch


def accrued(s: Schedule, through: int, now: int, c: Constants) -> Schedule:
    """Owe the recurrence's members up to `through`. Under "latest", one that is due replaces those before it."""
    rule, first, offset = s.terms.recurrence, s.next_at, s.terms.offset
    if rule is None or first is None or first > through:
        return s
    assert s.previous_at is not None and s.high_water is not None
    newest = oldest = rule.latest(first, through)
    members = [Occurrence(newest, newest + offset)]
    while oldest > first and len(members) <= c.backlog and (s.terms.catch_up_all or oldest + offset > now):
        oldest = rule.latest(first, oldest - 1)
        members.append(Occurrence(oldest, oldest + offset))
    stretches = s.stretches
    if newest > first:
        longest = sorted(stretches, key=lambda old: old.start - old.end)[: c.stretches - 1]
        stretches = (*sorted(longest), Stretch(s.previous_at, first, newest))
    return owing(s, members, c)._replace(
        next_at=rule.after(first, newest), previous_at=newest, high_water=max(s.high_water, now), stretches=stretches
    )


def owing(s: Schedule, more: list[Occurrence], c: Constants) -> Schedule:
    """Owe these too. It keeps one more than its backlog, so that a claim can log where the dropped ones end."""
    earliest = {occurrence.at: occurrence for occurrence in sorted([*s.owed, *more], reverse=True)}
    return s._replace(owed=tuple(sorted(earliest.values()))[-c.backlog - 1 :])


def taken_up(s: Schedule, chosen: Occurrence, now: int) -> Schedule:
    """Turn to this occurrence, with fresh attempts if it is a new one, and drop the due ones before it."""
    s = s if chosen.at == s.occurrence_at else afresh(s)
    owed = tuple(other for other in s.owed if other.at >= chosen.at or other.due > now)
    return s._replace(occurrence_at=chosen.at, owed=owed, tried_at=s.tried_at if s.tried_at == chosen.at else None)


def settled(s: Schedule, ending: Status) -> Schedule:
    """Be done with the occurrence last taken up."""
    return aimed(s._replace(owed=tuple(other for other in s.owed if other.at != s.occurrence_at)), ending)


def aimed(s: Schedule, ending: Status = Status.FAILED) -> Schedule:
    """Point a schedule at the first of what is pending. With nothing pending, it ends."""
    s = s if s.begun else afresh(s)
    if all(occurrence.at != s.tried_at for occurrence in s.owed):
        s = s._replace(tried_at=None)
    coming = [] if s.next_at is None else [s.next_at + s.terms.offset]
    if not s.owed and not coming:
        return s._replace(status=ending)
    others = [other.due for other in s.owed if other.at != s.occurrence_at] + coming
    if s.delay is not None and others and s.terms.only_latest and not s.pinned:  # a backoff never silences it
        s = s._replace(delay=Delay(s.delay.since, min(s.delay.until, max(s.delay.since, min(others)))))
    return s._replace(scheduled_at=min([occurrence.due for occurrence in s.owed] + coming))


def afresh(s: Schedule) -> Schedule:
    return s._replace(delay=None, pinned=False, attempt=0, failures=0)
