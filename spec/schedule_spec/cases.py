"""Cases that the model check must reach. A property that holds only for want of its case has proved little."""

from collections.abc import Callable

from .actions import Claim, Define, Report, Rerun, Revise, Tend
from .state import FINISHED, Schedule
from .transition import Property, Transition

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
def a_full_backlog_that_lies_ahead(t: Transition) -> bool:
    return _any(t, "missed", lambda s, after: len(s.owed) > t.before.constants.backlog and after.owed == s.owed)


@sometimes
def a_run_that_is_spread(t: Transition) -> bool:
    return _any(t, "claim", lambda _, after: after.terms.offset and after.owed[0].due > after.owed[0].at)


@sometimes
def a_run_that_is_still_going_when_next_due(t: Transition) -> bool:
    return _any(t, "overlap")


@sometimes
def a_rerun(t: Transition) -> bool:
    return _any(t, "rerun")


@sometimes
def a_zone_whose_rules_change(t: Transition) -> bool:
    return _any(t, "rezone")


@sometimes
def a_rerun_of_a_one_shot(t: Transition) -> bool:
    return isinstance(t.action, Rerun) and t.action.occurrence is None and bool(t.changes)


@sometimes
def a_pruned_schedule(t: Transition) -> bool:
    return len(t.after.items()) < len(t.before.items())


@sometimes
def a_key_that_is_free_again(t: Transition) -> bool:
    keys = {s.terms.key for _, s in t.before.items() if s.status in FINISHED} - {None}
    return any(change.before is None and change.after.terms.key in keys for change in t.changes)


@sometimes
def new_content_during_a_run(t: Transition) -> bool:
    return isinstance(t.action, Define) and _any(t, "update", lambda s, after: s.lease and s.terms != after.terms)


@sometimes
def a_requeue_during_a_run(t: Transition) -> bool:
    asked = isinstance(t.action, Define) and t.action.requeue == "if_running"
    return asked and _any(t, "update", lambda s, after: s.terms == after.terms)


@sometimes
def a_one_shot_that_is_put_off(t: Transition) -> bool:
    asked = isinstance(t.action, Define) and t.action.requeue == "always"
    return asked and _any(t, "update", lambda s, after: not s.lease and after.scheduled_at > s.scheduled_at)


@sometimes
def a_start_that_has_passed(t: Transition) -> bool:
    start = t.action.terms.when.start if isinstance(t.action, Define) else None
    return start is not None and start < t.before.now and bool(t.changes)


@sometimes
def an_ended_rule_that_goes_on(t: Transition) -> bool:
    same_grid = _any(t, "update", lambda s, after: s.terms.when == after.terms.when and after.next_at and not s.next_at)
    return same_grid and isinstance(t.action, Revise) and not t.action.restart


@sometimes
def an_interval_that_starts_again(t: Transition) -> bool:
    return isinstance(t.action, Revise) and t.action.restart and _any(t, "update", lambda s, a: s.next_at != a.next_at)


@sometimes
def a_run_that_moves_to_another_queue(t: Transition) -> bool:
    return _any(t, "update", lambda _, after: after.lease and after.lease.queue != after.terms.queue)


@sometimes
def a_claim_out_of_turn(t: Transition) -> bool:
    if not isinstance(t.action, Claim) or (t.action.only is None and not t.action.busy):
        return False
    return any(change.kind == "claim" and change.id in t.before.line(t.action.queues)[1:] for change in t.changes)


@sometimes
def an_expired_lease_that_is_given_time(t: Transition) -> bool:
    patient = isinstance(t.action, Claim) and (t.action.expired_by is None or t.action.expired_by < t.before.now)
    return patient and any(s.lease and s.lease.until <= t.after.now for _, s in t.after.items())


@sometimes
def a_run_that_outlasts_its_timeout(t: Transition) -> bool:
    return _any(t, "timeout")


@sometimes
def a_backoff_whose_last_step_repeats(t: Transition) -> bool:
    return _any(t, "retry", lambda s, _: s.begun and 0 < len(s.terms.backoff) <= s.failures)


@sometimes
def a_retry_that_names_its_own_delay(t: Transition) -> bool:
    return _any(t, "retry", lambda _, after: after.pinned)


@sometimes
def a_delay_that_the_library_chose(t: Transition) -> bool:
    return _any(t, "release", lambda _, after: after.delay and after.delay.until == after.delay.since)


@sometimes
def a_schedule_that_is_declared_again(t: Transition) -> bool:
    return _any(t, "declared", lambda s, _: s.scheduled_at <= t.before.now)


@sometimes
def an_end_that_moves_in_a_false_future(t: Transition) -> bool:
    return _any(t, "update", lambda s, after: s.stretches and s.next_at and after.next_at is None and s.lease)
