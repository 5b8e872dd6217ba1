"""From what a user writes to the times that the rules take: the first occurrence, and a key that is given again."""

from typing import Literal

from . import rules
from .rules import Step
from .state import Constants, Schedule, Terms

Requeue = Literal["if_changed", "if_running", "always"]  # when a one-shot whose key is given again takes a new time


def first_occurrence(terms: Terms, now: int) -> int | None:
    """It lies in the future, unless the user has asked for a run `after` no time at all."""
    when = terms.when
    if terms.recurrence is not None:
        return terms.following(now, now)
    if when.after is not None:
        return now + when.after if when.after >= 0 else None
    return when.at if when.at is not None and when.at > now else None


def define(terms: Terms, now: int) -> Step | None:
    first = first_occurrence(terms, now)
    return None if first is None else rules.create(terms, first, now)


def revise(s: Schedule, terms: Terms, restart: bool, now: int, c: Constants) -> Step | None:
    """Take a new definition. The times stay, unless it asks for others, or to `restart` the same ones from now."""
    if terms.when == s.terms.when and not restart:
        return rules.update(s, terms, None, now, c)
    first = first_occurrence(terms, now)
    return None if first is None else rules.update(s, terms, first, now, c)


def redefine(s: Schedule, terms: Terms, requeue: Requeue, now: int, c: Constants) -> Step | None:
    """Its key is given again, as it is each time that a program starts. The same definition changes nothing."""
    changed, when = terms != s.terms, terms.when
    # A run in flight has the old content, or may already have read what the caller has just changed.
    outdated = s.lease is not None and (changed or (requeue == "if_running" and s.begun))
    if terms.recurrence is None and when == s.terms.when and (outdated or requeue == "always"):
        first = first_occurrence(terms, now)
        return rules.update(s, terms, now if first is None else first, now, c)
    return revise(s, terms, False, now, c) if changed else None
