"""Planted bugs: each is one edit to a copy of the source, and the suite that must then fail."""

from typing import NamedTuple


class Bug(NamedTuple):
    name: str
    file: str
    right: str
    wrong: str
    suite: tuple[str, ...]  # pytest's arguments
    sign: str = "AssertionError"  # what the failure must say


def model(name):
    return ("tests/proof/test_model.py", "-k", f"holds_in_every_state and {name}")


LAWS = ("tests/proof/test_laws.py",)
MACHINE = ("diff/test_machine.py", "-k", "sqlite")
GRAPH = ("diff/test_graph.py",)
DISORDER = ("fuzz/test_disorder.py", "-k", "sqlite")
TIMES = ("fuzz/test_times.py",)

RULES, WORLD, STATE = (f"spec/schedule_spec/{name}.py" for name in ("rules", "world", "state"))
CLAIMING, OUTCOMES, ROW, EDITING, PRUNING = (
    f"impl/schedule_core/_store/{name}.py" for name in ("claim", "finish", "row", "edit", "prune")
)
DRIVER, TIMING = "impl/schedule_core/_worker/driver.py", "impl/schedule_core/_model/timing.py"

# fmt: off
BUGS = [
    # In the spec, where the model check must name the property that is broken
    Bug("spec claims early", RULES, "and now >= s.ready_at and", "and now >= s.ready_at - 1 and",
        model("leases"), "never_early"),
    Bug("spec claims late", RULES, "and now >= s.ready_at and", "and now > s.ready_at and",
        model("leases"), "due_and_free_implies_claimable"),
    Bug("spec drops the token check", RULES, " and s.token == token", "",
        model("leases"), "stale_tokens_are_refused"),
    Bug("spec reuses a token", RULES, "token=s.token + 1, ", "",
        model("leases"), "one_holder"),
    Bug("spec keeps a cancelled lease", RULES, "Status.CANCELLED, lease=None,", "Status.CANCELLED,",
        model("leases"), "finished_is_final_and_holds_no_lease"),
    Bug("spec cancels the finished", RULES, 'if s.status in FINISHED:\n        return None\n    return Step("delete"',
        'return Step("delete"', model("leases"), "only_legal_transitions"),
    Bug("spec forgets its count", RULES, "dispatch_count=s.dispatch_count + 1", "dispatch_count=1",
        model("leases"), "counts_and_tokens_never_fall"),
    Bug("spec skips silently", RULES, "recurrence.after(next_at, ran)",
        "recurrence.after(next_at, max(now, ran))",
        model("leases"), "nothing_is_skipped_silently"),
    Bug("spec leaves the grid", STATE, " // self.interval * self.interval", "",
        model("leases"), "recurring_times_stay_on_the_grid"),
    Bug("spec runs the oldest occurrence", RULES, "occurrence = s.terms.recurrence.latest(s.next_at, now)",
        "occurrence = s.next_at", model("leases"), "only_the_latest_occurrence_runs"),
    Bug("spec repeats an occurrence", RULES, "after(next_at, ran)", "after(next_at, min(now, ran))",
        model("leases"), "one_completion_per_occurrence"),
    Bug("spec frees a live lease", WORLD, "if s.lease and s.lease.worker in world.dead:", "if s.lease and world.dead:",
        model("leases"), "live_leases_are_never_freed"),
    Bug("spec waits too long to retry", RULES, "now + min(length, c.longest_delay))", "now + 100 * length)",
        model("leases"), "every_due_schedule_is_dispatched_once_faults_stop"),
    Bug("spec blames the first crash", RULES, "    if not suspect(s, c):\n", "    if False:\n",
        model("limits"), "one_crash_never_ends_a_schedule"),
    Bug("spec lets a suspect keep company", WORLD, "elif rules.suspect(head, c) and held:", "elif False:",
        model("limits"), "a_suspect_runs_alone"),
    Bug("spec returns after any rewind", RULES, "s.high_water - now > c.correction", "s.high_water > now",
        model("false-future"), "a_schedule_returns_exactly_when_a_jump_was_false"),
    Bug("spec lets a run undo an update", RULES, "return s.attempt == 0", "return False",
        model("new-times"), "a_run_in_flight_undoes_nothing"),
    # In the spec, beyond the model's small numbers
    Bug("spec misses at the limit itself", RULES, "now - occurrence > allowed", "now - occurrence >= allowed",
        LAWS, "it_is_missed_exactly_when_it_is_too_late"),
    Bug("spec is wrong for one token", RULES, "and s.token == token", "and token in (s.token, 10**12)",
        LAWS, "a_stale_token_is_refused"),
    # In the library's SQL
    Bug("SQL claims late", CLAIMING, '{READY_AT} <= :now"', '{READY_AT} < :now"', MACHINE),
    Bug("SQL claims early", CLAIMING, '{READY_AT} <= :now"', '{READY_AT} <= :now + 1000"', DISORDER, "ran early"),
    Bug("SQL drops the token check", OUTCOMES, " AND token = :token", "", MACHINE),
    Bug("SQL accepts a stale outcome", OUTCOMES, " AND token = :token", "", DISORDER, "stale complete"),
    Bug("SQL drops the worker check", OUTCOMES, " AND claimed_by = :worker", " AND :worker IS NOT NULL", GRAPH),
    Bug("SQL steals a live lease", CLAIMING, "{HELD} AND lease_until <= :expired_by",
        "{HELD} AND lease_until <= :expired_by + 1", MACHINE),
    Bug("SQL claims out of order", CLAIMING, "ORDER BY {READY_AT}, id LIMIT", "ORDER BY id LIMIT", MACHINE),
    Bug("SQL lets a run undo an update", OUTCOMES, "attempt > 0 AND scheduled_at <= occurrence_at", "next_at IS NULL",
        MACHINE),
    Bug("SQL ends a recurring schedule", OUTCOMES, "attempt > 0 AND scheduled_at <= occurrence_at", "attempt > 0",
        DISORDER, "ended dispatched"),
    # In the rest of the library
    Bug("dispatch before execute", DRIVER, "        mark, interrupt = working_for",
        "        self._store.write(self._held.record, [(record, None)])\n        mark, interrupt = working_for",
        MACHINE),
    Bug("a live worker is taken for dead", "impl/schedule_core/_db/sqlite/presence.py", "os.write(pipe, message)",
        "dead.append(worker)", MACHINE),
    Bug("a cancelled row keeps its lease", EDITING, '"cancelled"\n    row.free()', '"cancelled"', GRAPH),
    Bug("a drifting anchor", ROW, ".following(self.next_at, ran)", ".following(now, ran)", DISORDER,
        "dispatch has scheduled_at"),
    Bug("every reports the oldest occurrence", TIMING, "return time - (time - known) % self.every", "return known",
        DISORDER, "not the latest"),
    Bug("the retry delay never doubles", ROW, "FIRST_DELAY << min(self.attempt - 1, 30)", "FIRST_DELAY", MACHINE),
    Bug("a day is taken for no correction", ROW, "CORRECTION = 3 * ", "CORRECTION = 30 * ",
        MACHINE),
    Bug("a false future is never left", ROW, "if start <= now < end:", "if False:", MACHINE),
    Bug("resume makes up for the pause", ROW, "if self.attempt and timing.latest(waiting, now) == self.occurrence_at:",
        "if True:",
        MACHINE),
    Bug("declaring a key again moves it", EDITING, "restart=False", "restart=True", MACHINE),
    Bug("prune removes unfinished work", PRUNING, "finished and not recent", "not recent", MACHINE),
    Bug("due times round down", "impl/schedule_core/_model/times.py", "up: bool = True", "up: bool = False", TIMES),
    Bug("a repeated hour is guessed", "impl/schedule_core/_model/times.py", "if first != second:", "if False:", TIMES,
        "has no attribute 'code'"),
    Bug("verify believes any row", "impl/schedule_core/audit.py", "return fault or _compare(state, terms, item)",
        "return fault", ("tests/test_verify.py", "-k", "sqlite")),
]
# fmt: on
