"""Planted bugs: each is one edit to a copy of the source, and the suite that must then fail."""

from typing import NamedTuple


class Bug(NamedTuple):
    name: str
    file: str
    right: str
    wrong: str
    suite: tuple[str, ...]  # pytest's arguments
    sign: str = "AssertionError"  # what the failure must say


def declarations(name):
    return ("tests/scenarios/test_declarations.py", "-k", f"sqlite and {name}")


def model(name):
    return ("tests/proof/test_model.py", "-k", f"holds_in_every_state and {name}")


LAWS = ("tests/proof/test_laws.py",)
MACHINE = ("diff/test_machine.py", "-k", "sqlite and whole")
GRAPH = ("diff/test_graph.py",)
DISORDER = ("fuzz/test_disorder.py", "-k", "sqlite and whole")
TIMES = ("fuzz/test_times.py",)
SIMULATOR = ("fuzz/test_simulation.py", "-k", "without_the_spec")
SIMULATOR_AND_SPEC = ("fuzz/test_simulation.py", "-k", "keep_every_promise")
ZONES = ("tests/scenarios/test_zone_updates.py", "-k", "sqlite")

SPEC, OWING, DELAYS, WORLD, DEFINING = (
    f"spec/schedule_spec/{name}.py" for name in ("rules", "owing", "delays", "world", "defining")
)
CLAIM, FINISH, BULK, RULES, ROW, WAITS, EDIT, PRUNE = (
    f"impl/schedule_core/_store/{name}.py"
    for name in ("claim", "finish", "bulk", "rules", "row", "delays", "edit", "prune")
)
CORE, AGENDA, PACING, LEDGER, DRAIN, SHELL = (
    f"impl/schedule_core/_worker/{name}.py" for name in ("core", "agenda", "pacing", "ledger", "shutdown", "shell")
)
TIMING = "impl/schedule_core/_model/timing.py"
AGREEMENT, DECLARED = "impl/schedule_core/_model/agreement.py", "impl/schedule_core/_store/declared.py"
IDLE = "no slot idle while ordinary work is due"

# fmt: off
BUGS = [
    # In the spec, where the model check must name the property that is broken
    Bug("spec claims early", SPEC, "and now >= s.ready_at", "and now >= s.ready_at - 1 and now >= s.scheduled_at",
        model("outcomes"), "never_early"),
    Bug("spec claims late", SPEC, "and now >= s.ready_at", "and now > s.ready_at",
        model("leases"), "every_due_schedule_is_dispatched_once_faults_stop"),
    Bug("spec drops the token check", SPEC, " and s.token == token", "",
        model("leases"), "stale_tokens_are_refused"),
    Bug("spec reuses a token", SPEC, "token=s.token + 1, ", "",
        model("leases"), "one_holder"),
    Bug("spec keeps a cancelled lease", SPEC, "owed=(), lease=None,", "owed=(),",
        model("leases"), "finished_is_final_and_holds_no_lease"),
    Bug("spec cancels the finished", SPEC, 'if s.status in FINISHED:\n        return None\n    return Step("delete"',
        'return Step("delete"', model("leases"), "only_legal_transitions"),
    Bug("spec forgets its count", SPEC, "dispatch_count=s.dispatch_count + 1", "dispatch_count=1",
        model("leases"), "counts_and_tokens_never_fall"),
    Bug("spec skips silently", OWING, "rule.after(first, newest)", "rule.after(first, newest + 2)",
        model("leases"), "finishing_needs_a_cause"),
    Bug("spec leaves the grid", OWING, "rule.after(first, newest), previous", "newest + 1, previous",
        model("leases"), "recurring_times_stay_on_the_grid"),
    Bug("spec runs the oldest occurrence", SPEC, "or due[-1:]", "or due[:1]",
        model("outcomes"), "only_the_latest_occurrence_runs"),
    Bug("spec repeats an occurrence", SPEC, "(s.lease is not None or s.occurrence_at == now)", "s.lease is not None",
        model("new-times"), "one_completion_per_occurrence"),
    Bug("spec frees a live lease", WORLD, "if s.lease and s.lease.worker in world.dead:", "if s.lease and world.dead:",
        model("leases"), "live_leases_are_never_freed"),
    Bug("spec waits too long to retry", DELAYS, "return min(length, longest)", "return 100 * length",
        model("leases"), "a_delay_doubles"),
    Bug("spec blames the first crash", SPEC, "    if suspect(s, c):  #", "    if True:  #",
        model("limits"), "a_schedule_fails_only_when_its_attempts_are_used_up"),
    Bug("spec lets a worker hold two suspects", WORLD, "return not (rules.suspect(s, c) and", "return not (False and",
        model("limits"), "a_worker_holds_one_suspect_at_a_time"),
    Bug("spec lets a suspect hold up all else", WORLD, "return not (rules.suspect(s, c) and", "return not (True and",
        model("limits"), "no_slot_stands_idle_while_ordinary_work_is_due"),
    Bug("spec returns after any rewind", SPEC, "s.high_water - now > c.correction", "s.high_water > now",
        model("false-future"), "a_schedule_returns_exactly_when_a_jump_was_false"),
    Bug("spec lets a run undo an update", OWING, "if other.at != s.occurrence_at)), ending)", "if False)), ending)",
        model("new-times"), "finishing_needs_a_cause"),
    Bug("spec lets an edit cost a run", SPEC, "    elif s.status != Status.PAUSED:\n", "    elif False:\n",
        model("new-times"), "finishing_needs_a_cause"),
    Bug("spec finishes a one-shot on resuming", SPEC, '        return Step("resume", s)\n    skipped',
        '        return Step("resume", aimed(s._replace(owed=() if s.lease is None else s.owed), Status.DISPATCHED))\n'
        "    skipped", model("pausing"), "finishing_needs_a_cause"),
    Bug("spec lets a pause cost a backlog", SPEC, "if s.terms.catch_up_all else s", "if False else s",
        model("catching-up"), "a_pause_costs_no_backlog"),
    Bug("spec catches up backwards", SPEC, "taken_up(s, due[0], now)", "taken_up(s, due[-1], now)",
        model("catching-up"), "catching_up_goes_in_order"),
    Bug("spec counts a shutdown as a crash", SPEC, "    if s.lease.abandoned:\n", "    if False:\n",
        model("outcomes"), "a_shutdown_uses_no_attempt_and_raises_no_suspicion"),
    Bug("spec counts a snooze", SPEC, '"snooze", aimed(_uncounted(s)', '"snooze", aimed(_freed(s)',
        model("outcomes"), "a_snooze_uses_no_attempt"),
    Bug("spec lets a backoff silence a schedule", OWING, "and others and", "and False and",
        model("outcomes"), "a_backoff_never_silences_a_schedule"),
    Bug("spec retries a stopped run", SPEC, "if held.lease.stopping else", "if False else",
        model("outcomes"), "a_stopped_run_is_not_tried_again"),
    Bug("spec lets a queue run one over", WORLD, ">= queue.limit)", "> queue.limit)",
        model("queues"), "a_queue_never_exceeds_its_limit"),
    Bug("spec claims ahead what can be missed", WORLD, " and s.terms.max_lateness is None", "",
        model("queues"), "a_claim_that_may_not_start_gains_nothing_from_a_crash"),
    Bug("spec ignores the spread", OWING, "members = [Occurrence(newest, newest + offset)]",
        "members = [Occurrence(newest, newest)]", model("spreading"), "an_occurrence_waits_out_its_spread"),
    Bug("spec ends a rule whose end has moved", SPEC, "s._replace(next_at=s.terms.following(s.previous_at,",
        "s._replace(next_at=None and s.terms.following(s.previous_at,", model("revising"), "a_revision_moves"),
    Bug("spec may return to a time after the end", SPEC, " if stretch.first <= until", "",
        model("ending"), "every_schedule_is_sound"),
    Bug("spec loses new content under a run", DEFINING, "(changed or (requeue", "((requeue",
        model("keys"), "a_key_that_is_given_again"),
    Bug("spec prunes unfinished work", WORLD, " if found.status in FINISHED else result", "",
        model("keys"), "a_finished_schedule_that_is_pruned"),
    # In the spec, beyond the model's small numbers
    Bug("spec misses at the limit itself", SPEC, "now - occurrence.due > allowed", "now - occurrence.due >= allowed",
        LAWS, "it_is_missed_exactly_when_it_is_too_late"),
    Bug("spec is wrong for one token", SPEC, "and s.token == token", "and token in (s.token, 10**12)",
        LAWS, "a_stale_token_is_refused"),
    # In the library's SQL
    Bug("SQL claims late", CLAIM, "{READY_AT} <= $by", "{READY_AT} < $by", MACHINE),
    Bug("SQL claims early", CLAIM, '"count": count}, self._tx.now', '"count": count}, self._tx.now + 1000', MACHINE,
        "Failing test case"),
    Bug("SQL drops the token check", BULK, "if tokens[place] != token:", "if False:",
        ("diff/test_machine.py", "-k", "sqlite and late_word")),
    Bug("a claim in bulk forgets what it skipped", BULK, "if newest > first:", "if False:", MACHINE),
    Bug("SQL accepts a stale outcome", BULK, "if tokens[place] != token:", "if False:", DISORDER, "stale complete"),
    Bug("SQL drops the worker check", FINISH, " AND claimed_by = $worker", " AND claimed_by <> '' AND $worker <> ''",
        MACHINE),
    Bug("SQL steals a live lease", FINISH, "lease_until <= $by", "lease_until <= $by + 1", MACHINE),
    Bug("SQL claims out of order", CLAIM, "ORDER BY {READY_AT}, id LIMIT", "ORDER BY id LIMIT", MACHINE),
    Bug("SQL lets a run undo an update", BULK, " AND scheduled_at = occurrence_at", "", MACHINE),
    Bug("SQL lets a queue run one over", CLAIM, "return queue.limit - held", "return queue.limit - held + 1", MACHINE),
    Bug("SQL claims from a paused queue", CLAIM, "WHERE coalesce(paused, 0) = 0", "", MACHINE),
    # In the library's rules
    Bug("dispatch before execute", SHELL, "        try:\n            outcome = copy_context()",
        "        self._client.report(claim, Completed())\n        try:\n            outcome = copy_context()", MACHINE),
    Bug("a live worker is taken for dead", "impl/schedule_core/_db/sqlite/presence.py", "                return False",
        "                return True", MACHINE),
    Bug("a cancelled row keeps its lease", RULES, "    row.end_lease()\n    row.delayed_until = row.gave_up_at",
        "    row.delayed_until = row.gave_up_at", GRAPH),
    Bug("a drifting anchor", ROW, "timing.following(first, max(newest, twin))", "timing.following(now, now)", DISORDER,
        "left its grid"),
    Bug("every reports the oldest occurrence", TIMING, "return time - (time - known) % self.every", "return known",
        DISORDER, "not the latest"),
    Bug("the retry delay never doubles", WAITS, "_doubled(row.attempt - 1, LONGEST_DELAY)", "FIRST_DELAY", MACHINE),
    Bug("an exception waits too little", WAITS, "_share(row, length // 4)", "_share(row, length // 2)", MACHINE),
    Bug("backoff never gets to its second delay", WAITS, "steps[min(row.failures, len(steps) - 1)]", "steps[0]",
        MACHINE),
    Bug("a day is taken for no correction", RULES, "CORRECTION = 3 * ", "CORRECTION = 30 * ", MACHINE),
    Bug("a false future is never left", RULES, "if start <= now < end:", "if False:", MACHINE),
    Bug("resume makes up for the pause", RULES, "if first is None or first > through:", "if True:", MACHINE),
    Bug("an edit costs a run", RULES, "details |= _accrue(row, now, now)", "pass", MACHINE),
    Bug("new content is lost under a run", EDIT, "outdated = running and", "outdated = False and", MACHINE),
    Bug("a snooze is replaced by the next occurrence", RULES, "max(0, row.attempt - 1), 1\n",
        "max(0, row.attempt - 1), 0\n", MACHINE),
    Bug("giving up is a plain failure", RULES, "if failure.final or (", "if (", MACHINE),
    Bug("a shutdown is a crash", RULES, '"expired"."""\n    if row.abandoned:', '"expired"."""\n    if False:',
        SIMULATOR, "judge.Broken"),
    Bug("a stopped run is tried again", RULES, "    if not row.stopping:\n", "    if True:\n", MACHINE),
    Bug("what can be missed is claimed ahead", RULES, " and row.options.max_lateness is None", "",
        SIMULATOR_AND_SPEC),
    Bug("an unstarted claim gains from a crash", RULES, "    if unconfirmed:\n", "    if False:\n", MACHINE),
    Bug("only the latest is made up for", ROW, "(all_of_them or times[-1]", "(times[-1]", MACHINE),
    Bug("lateness counts from the rule's own time", RULES, "now - each.due > allowed", "now - each.at > allowed",
        MACHINE),
    Bug("a rerun has a time of its own", EDIT, "compact([[occurrence, tx.now]])", "None", MACHINE),
    Bug("declaring a key again moves it", EDIT, "return None if _same_grid(old, new) else", "return None if False else",
        MACHINE),
    Bug("every renewal logs an overlap", RULES, "if since < row.next_at", "if row.next_at", MACHINE),
    Bug("prune removes unfinished work", PRUNE, "finished and not recent", "not recent", MACHINE),
    Bug("new zone data moves nothing", RULES, "    if right == stored or (", "    if True or (", ZONES),
    Bug("older zone data runs a local time again", ROW, "max(newest, twin)", "newest", ZONES),
    Bug("due times round down", "impl/schedule_core/_model/times.py", "up: bool = True", "up: bool = False", TIMES),
    Bug("a repeated hour is guessed", "impl/schedule_core/_model/times.py", "if first != second:", "if False:", TIMES,
        "has no attribute 'code'"),
    Bug("verify believes any row", "impl/schedule_core/_replay.py", "return fault or _compare(state, declared, item)",
        "return fault", ("tests/test_verify.py", "-k", "sqlite")),
    # In the rules for declarations
    Bug("a rule changes before the workers agree", AGREEMENT, " and len(versions[row.id]) == 1:", ":",
        declarations("only_once_the_live_workers_agree")),
    Bug("a renamed schedule is stored twice", AGREEMENT, "{key, *declaration.aliases.get(key, ())}", "{key}",
        declarations("stays_one_schedule")),
    Bug("a dead worker's declaration still counts", DECLARED, " WHERE {roster.ALIVE}", "",
        declarations("falls_silent")),
    # In the worker, where the simulator must name the promise that is broken, without the spec's help
    Bug("a suspect runs alone, as in 0.1", CLAIM,
        "            if room[queue] <= 0 or (suspect and self._has_suspect()):",
        '            sql = f"SELECT max(losses) FROM {HELD} AND claimed_by = $worker"\n'
        "            (most,) = self._tx.column(sql, worker=self._worker)\n"
        "            if (most or 0) >= 2 or (row and row.state.losses >= 2 and (taken or most is not None)):\n"
        "                self._room = dict.fromkeys(room, 0)\n"
        '                return "look again"\n'
        "            if room[queue] <= 0:", SIMULATOR, IDLE),
    Bug("leases are renewed too late", CORE, "settings.lease / 1000 / 3", "settings.lease / 1000 * 3", SIMULATOR,
        "a healthy worker"),
    Bug("a renewal leaves out the runs", LEDGER, "return [*self.active.values(), *(", "return [*(", SIMULATOR,
        "a healthy worker"),
    Bug("there is no grace after a clock step", PACING, " or abs(step) > self._tolerance", "", SIMULATOR,
        "a healthy worker"),
    Bug("expired leases are never taken over", CORE, "            self._expiry = survey.first_expiry\n",
        "            pass\n", SIMULATOR, "taken over"),
    Bug("wake-ups are ignored", CORE, "self._agenda.wake(event)", "pass", SIMULATOR, IDLE),
    Bug("a wake-up that went to few stops there", CORE, "if self._entrusted:", "if False:", SIMULATOR, IDLE),
    Bug("an answer hides a wake-up that overtook it", AGENDA, "in (next_due, self._woken)", "in (next_due,)",
        SIMULATOR, IDLE),
    Bug("a poll finds no work", CORE, "self._agenda.answered(asked.queues, survey.next_due)", "pass", SIMULATOR,
        IDLE),
    Bug("claims wait behind a slow run", CORE, "elif self.stopping or now.tick >= self._flush_at:",
        "elif not self.stopping and now.tick >= self._flush_at:\n            self._flush_at += 1\n"
        "        elif self.stopping:", SIMULATOR, "no claim waits behind a slow run"),
    Bug("a failed write drops its outcomes", CORE, "            self._ledger.deferred.appendleft(reports)\n", "",
        SIMULATOR, "an outcome is stored"),
    Bug("one bad outcome holds up its batch", CORE, "filter(None, (reports[::2], reports[1::2]))", "[reports]",
        SIMULATOR, "an outcome is stored"),
    Bug("a worker claims what it is running", CORE, "            busy=ledger.active,\n", "", SIMULATOR,
        "no second run without a cause"),
    Bug("a stopped run is never told", CORE, "for claim, reason in survey.unwanted.items()]",
        "for claim, reason in ()]", SIMULATOR, "a run learns within a poll"),
    Bug("every timeout has passed already", CORE, "now.tick + claim.timeout / 1000", "now.tick", SIMULATOR,
        "judge.Broken"),
    Bug("a shutdown sleeps through its deadline", DRAIN, "return min(self._ask_at, self._cancel_at, self._over_at)",
        "return math.inf", SIMULATOR, "a shutdown ends within its timeout"),
    Bug("a shutdown leaves its runs to look like a crash", CORE, "        ledger.abandon_the_rest()\n", "", SIMULATOR,
        "a shutdown costs a schedule nothing"),
    Bug("an idle worker polls too often", CORE, "        self._poll_at = now.tick + self._poll_every\n",
        "        self._poll_at = now.tick + self._poll_every / 4\n", SIMULATOR, "a bounded number of calls"),
]
# fmt: on
