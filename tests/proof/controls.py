"""For each proof, a fault that it must refute: a function, a piece of its source, and what to put there instead."""

import inspect
from contextlib import contextmanager
from textwrap import dedent

from schedule_core._model.timing import Timing
from schedule_core._store import rules as ours
from schedule_core._store.row import Row
from schedule_spec import Every, Terms, delays, owing, rules

from . import symbolic

# fmt: off
FAULTS = {
    # laws
    "latest_is_within_one_interval_of_the_time": (Every.latest, "- known)", "- known - 1)"),
    "latest_is_on_the_grid": (Every.latest, " // self.interval * self.interval", ""),
    "after_is_the_next_one_or_there_is_none": (Every.after, "<= self.until", "< self.until"),
    "nothing_lies_after_until": (Every.latest, "min(time, self.until)", "time"),
    "the_library_finds_the_same_occurrences": (Timing.following, "found > (", "found >= ("),
    "a_claim_is_never_early": (rules.claimable, "s.ready_at", "s.scheduled_at"),
    "a_recurring_claim_takes_the_latest": (owing.accrued, "rule.latest(first, through)", "first"),
    "due_and_free_implies_claimable": (rules.claimable, "now >= s", "now > s"),
    "a_held_schedule_cannot_be_claimed": (rules.claimable, " and s.lease is None", ""),
    "a_live_lease_ends_exactly_at_its_time": (rules.release, "now >= s", "now > s"),
    "a_stale_token_is_refused": (rules.holds, "s.token == token", "s.token <= token"),
    "another_worker_is_refused": (rules.holds, " and s.lease.worker == worker", ""),
    "a_completion_is_accepted_once_at_any_time": (rules.complete, "lease=None, ", ""),
    "a_completion_moves_one_interval_on_whatever_the_clock": (rules.complete, "losses=0", "losses=0, next_at=now"),
    "a_retry_keeps_the_work_and_waits_between_one_second_and_a_minute":
        (delays.after_failure, "attempt - 1", "attempt"),
    "an_exception_waits_at_most_an_hour_whatever_the_library_chooses":
        (delays.Bounds.delay, "min(chosen, self.most)", "chosen"),
    "it_fails_exactly_when_its_attempts_are_used_up": (rules._failed, "+ 1 >=", "+ 1 >"),
    "a_shutdown_leaves_a_schedule_as_it_was_before_the_claim": (rules.interrupt, "_uncounted", "_freed"),
    "an_edit_keeps_what_is_due": (rules.update, "accrued(s, now, now, c)", "s"),
    "an_ordinary_crash_never_ends_a_schedule": (rules.suspect, ">= c.suspicion", ">= c.suspicion - 1"),
    "a_hand_back_costs_no_attempt": (rules.hand_back, "_uncounted", "_freed"),
    "it_is_missed_exactly_when_it_is_too_late": (rules.claim, "> allowed", ">= allowed"),
    "a_deleted_schedule_stays_deleted": (rules.resume, "!= Status.PAUSED", "== Status.SCHEDULED"),
    "a_timer_from_the_future_lasts_its_own_length": (rules.notice_rewind, " + s.lease.until - s.lease.since", ""),
    "only_a_correction_into_a_stretch_brings_a_schedule_back": (rules.notice_rewind, "< stretch.end", "<= stretch.end"),
    # contracts
    "accrued_keeps_its_contract": (owing.accrued, "rule.latest(first, through)", "rule.latest(first, through + 1)"),
    "aimed_keeps_its_contract": (owing.aimed, "scheduled_at=min(", "scheduled_at=max("),
    "min_and_max_are_what_they_were": (symbolic.lesser, "a < b", "a < b - 1"),
    # induction
    "a_new_schedule_is_sound": (rules._timed, "previous_at=now, ", ""),
    "a_first_occurrence_is_not_after_the_end": (Terms.following, " if start <= rule.until else None", ""),
    "a_rerun_is_sound": (rules.rerun, "Occurrence(occurrence, now)", "Occurrence(occurrence, occurrence)"),
    "an_update_of_the_times_is_safe": (rules._timed, "s._replace(stretches=())", "s"),
    "an_update_of_the_rest_is_safe": (rules._ending_at, " if stretch.first <= until", ""),
    "a_pause_is_safe": (rules.pause, "aimed(accrued(s, now, now, c))", "accrued(s, now, now, c)"),
    "resuming_is_safe": (rules.resume, '"resume", s)', '"resume", aimed(s._replace(owed=()), Status.DISPATCHED))'),
    "running_now_is_safe": (rules.run_now, "aimed(owing(", "(owing("),
    "deleting_stopping_and_declaring_are_safe": (rules.delete, "lease=None, ", ""),
    "a_claim_is_safe": (rules.claimable, "s.ready_at", "s.scheduled_at"),
    "a_holders_word_is_safe": (rules.give_up, "lease=None, ", "lease=None, next_at=None, "),
    "a_release_is_safe": (rules.release, "losses=s.losses + 1", "token=s.token - 1"),
    "a_rewind_is_safe": (rules.notice_rewind, "aimed(s)", "s"),
    "new_zone_rules_are_safe": (rules.rezone, "aimed(", "("),
    "no_rule_changes_a_finished_schedule": (rules.delete, "in FINISHED", "== Status.CANCELLED"),
    "a_claim_that_is_over_has_no_say": (rules.holds, "s.token == token", "s.token - 10**12 == token"),
    # equivalence
    "delete_stop_and_declare_agree": (Row.is_running, "> now", ">= now"),
    "accruing_agrees": (Row.accrue, "max(self.high_water, now)", "now"),
    "aiming_agrees": (Row.aim, "scheduled_at = min(", "scheduled_at = max("),
    "pause_agrees": (ours.pause, "not row.only_latest", "row.only_latest"),
    "resume_agrees": (ours.resume, "first > through", "first >= through"),
    "run_now_agrees": (ours.run_now, "running and last > now", "last > now"),
    "an_update_of_the_times_agrees": (ours._set_times, " or first == row.occurrence_at", ""),
    "an_update_of_the_rest_agrees": (ours._fit_to_its_end, "row.next_at > until", "row.next_at >= until"),
    "claim_agrees": (ours.claim, "> allowed", ">= allowed"),
    "renew_and_overrun_agree": (ours.renew, "now + lease, 0", "now + lease, row.unconfirmed"),
    "finish_agrees": (ours._fail, "+ 1 >= allowed", "+ 1 > allowed"),
    "lose_agrees": (ours.is_suspect, ">=", ">"),
    "notice_rewind_agrees": (ours.notice_rewind, "<= CORRECTION", "< CORRECTION"),
}
# fmt: on


def faulty_code(name):
    function, right, wrong = FAULTS[name]
    source = dedent(inspect.getsource(function))
    assert source.count(right) == 1, f"the fault for {name} needs exactly one place in {function.__qualname__}"
    return next(filter(inspect.iscode, compile(source.replace(right, wrong), "<a control>", "exec").co_consts))


@contextmanager
def planted(name):
    function = FAULTS[name][0]
    kept, function.__code__ = function.__code__, faulty_code(name)
    try:
        yield
    finally:
        function.__code__ = kept
