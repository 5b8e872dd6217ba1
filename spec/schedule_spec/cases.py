"""Cases that the model check must reach. A property that holds only for want of its case has proved little."""

from collections.abc import Callable

from .actions import Claim, Report, Tend
from .properties import Property, Transition
from .state import Schedule

SOMETIMES: dict[str, Property] = {}


def sometimes(check: Property) -> Property:
    SOMETIMES[check.__name__] = check
    return check


def _any(t: Transition, kind: str, test: Callable[[Schedule, Schedule], object] = lambda before, after: True) -> bool:
    return any(c.kind == kind and c.before is not None and test(c.before, c.after) for c in t.changes)


@sometimes
def a_stolen_lease(t: Transition) -> bool:
    taker = t.action.worker if isinstance(t.action, Claim) else None
    return _any(t, "claim") and _any(
        t, "release", lambda s, _: s.lease and s.lease.worker not in {taker, *t.before.dead}
    )


@sometimes
def a_duplicate_run_after_a_crash(t: Transition) -> bool:
    # Only a death ends a lease outside a claim.
    again = _any(t, "claim", lambda s, after: s.losses == 1 and s.tried_at == after.occurrence_at)
    return again and not _any(t, "release")


@sometimes
def a_rewind_under_a_lease(t: Transition) -> bool:
    return t.after.now < t.before.now and any(s.lease for _, s in t.before.items())


@sometimes
def a_skipped_stretch(t: Transition) -> bool:
    return _any(t, "claim", lambda s, after: after.stretches != s.stretches)


@sometimes
def a_return_from_a_false_future(t: Transition) -> bool:
    return _any(t, "rewind", lambda s, after: after.next_at != s.next_at)


@sometimes
def a_stale_outcome(t: Transition) -> bool:
    s = t.before.get(t.action.id) if isinstance(t.action, Report) and not t.changes else None
    return s is not None and s.lease is not None


@sometimes
def an_outcome_after_the_lease_ran_out(t: Transition) -> bool:
    return _any(t, "dispatch", lambda s, _: s.lease and s.lease.until < t.before.now)


@sometimes
def a_job_that_kills_its_workers_fails(t: Transition) -> bool:
    return isinstance(t.action, Tend) and _any(t, "failed")


@sometimes
def ordinary_work_beside_a_suspect(t: Transition) -> bool:
    held = t.after.held_by(t.action.worker) if isinstance(t.action, Claim) else []
    return len({s.losses >= t.after.constants.suspicion for s in held}) == 2


@sometimes
def a_missed_occurrence(t: Transition) -> bool:
    return _any(t, "missed")


@sometimes
def a_new_time_during_a_run(t: Transition) -> bool:
    return _any(t, "dispatch", lambda s, _: not s.begun)


@sometimes
def an_edit_while_a_run_is_owed(t: Transition) -> bool:
    return _any(t, "update", lambda s, after: s.terms.recurrence and len(after.owed) > len(s.owed) and after.next_at)


@sometimes
def a_backoff_that_the_next_occurrence_ends(t: Transition) -> bool:
    return _any(t, "claim", lambda s, after: s.failures and after.occurrence_at != s.occurrence_at)


@sometimes
def a_snooze_that_outlasts_the_next_occurrence(t: Transition) -> bool:
    return _any(t, "claim", lambda s, after: s.pinned and after.next_at != s.next_at)


@sometimes
def a_run_that_a_shutdown_left_behind(t: Transition) -> bool:
    return not isinstance(t.action, Report) and _any(t, "release", lambda s, _: s.lease and s.lease.abandoned)


@sometimes
def a_stopped_run(t: Transition) -> bool:
    return _any(t, "stopped")


@sometimes
def a_full_queue(t: Transition) -> bool:
    waiting = isinstance(t.action, Claim) and not t.changes and t.before.line(t.action.queues)
    return bool(waiting) and any(queue.limit and not queue.paused for queue in t.before.queues)


@sometimes
def a_claim_ahead_of_a_slot(t: Transition) -> bool:
    return isinstance(t.action, Claim) and sum(change.kind == "claim" for change in t.changes) > t.action.limit


@sometimes
def a_backlog_that_survives_a_pause(t: Transition) -> bool:
    return _any(t, "resume", lambda s, after: len(after.owed) > 1 and after.next_at != s.next_at)


@sometimes
def a_backlog_that_is_too_long(t: Transition) -> bool:
    return _any(t, "missed", lambda s, _: s.terms.max_lateness is None)


@sometimes
def a_run_that_is_spread(t: Transition) -> bool:
    return _any(t, "claim", lambda _, after: after.terms.offset and after.owed[0].due > after.owed[0].at)


@sometimes
def a_rerun(t: Transition) -> bool:
    return _any(t, "rerun")


@sometimes
def a_zone_whose_rules_change(t: Transition) -> bool:
    return _any(t, "rezone")
