"""What is stored only for people to read: how each run went, and what troubles a schedule. The spec has none of it.

It is worked out here from the spec's changes and from what the runs said, as the reference describes it.
"""

import json
from collections import defaultdict
from dataclasses import astuple, dataclass, fields, replace

from schedule_core._model.outcomes import Completed, Failed, Interrupted, Snoozed, Unstarted
from schedule_spec import Constants, Tend
from schedule_spec.laws import ENDS_A_RUN

_OUTCOMES = {"dispatch": "done", "retry": "retry", "snooze": "snoozed", "failed": "failed", "missed": "missed"}
_DETAILS = {"result", "output", "error", "traceback", "after", "raised", "gave_up", "reason", "unconfirmed"}
_DETAILS |= {"retry_at", "replaces", "skipped_to", "rerun_as", "occurrence_at", "alarm"}
_ENTRIES = """SELECT seq, schedule, kind, outcome, attempt, claimed_at, CAST(details AS TEXT) FROM schedule_events
    WHERE seq > {} AND kind NOT IN ('create', 'snapshot') ORDER BY seq"""
_STRAY_ZONE_DATA = "SELECT id FROM schedules WHERE zone_data IS NOT NULL AND CAST(rule AS TEXT) NOT LIKE '%cron%'"


@dataclass
class Standing:
    claimed_at: int | None = None
    moved_from: str | None = None
    streak: int = 0
    interruptions: int = 0
    gave_up_at: int | None = None
    last_error: str | None = None


class Books:
    def __init__(self):
        self._standing, self._entries, self._seq = defaultdict(Standing), defaultdict(list), 0

    def note(self, t, said):
        """`said` is the outcome that a holder has reported, if that is what the transition is."""
        for id, kind, before, after in t.changes:
            if before is not None and kind != "renew":
                details = _details(t, kind, before, after, said)
                self._entries[id].append((kind, *self._run(id, kind, before, after, details), details))
                self._update(self._standing[id], t, kind, before, after, said, details)

    def _run(self, id, kind, before, after, details):
        """Its outcome, which is logged once for each run that started, its attempt, and when it was claimed."""
        handed_back = kind == "release" and details["reason"] == "unstarted"
        if before.lease is None or handed_back or kind not in (*ENDS_A_RUN, "interrupted", "delete"):
            return _OUTCOMES.get(kind), after.attempt if kind == "claim" else None, None
        outcome = "stopped" if kind in ("stopped", "delete") else "lost" if _is_lost(details) else "interrupted"
        outcome = _OUTCOMES.get(kind, None if before.lease.abandoned else outcome)
        return outcome, max(1, before.attempt), self._standing[id].claimed_at

    def _update(self, row, t, kind, before, after, said, details):
        now, lease, old = t.after.now, after.lease, replace(row)
        row.claimed_at = now if kind == "claim" else lease and row.claimed_at
        row.moved_from = lease.queue if lease and lease.queue != after.terms.queue else None
        if isinstance(said, Completed | Failed | Snoozed):
            row.interruptions = 0
        elif kind == "interrupted" or (kind == "release" and isinstance(said, Interrupted)):
            row.interruptions += not before.lease.abandoned
        if kind == "dispatch":
            row.streak, row.last_error = 0, None
        elif kind == "stopped":
            row.last_error = "stopped: a user asked the run to end"
        elif kind == "missed":
            limit = before.terms.max_lateness
            crowded = limit is None or len(after.owed) >= Constants().backlog
            row.last_error = (
                f"missed: {'over 1000 runs were owed' if crowded else 'it could not start within max_lateness'}"
            )
        elif isinstance(said, Failed):
            row.streak, row.last_error = row.streak + 1, said.error
        elif _is_lost(details) and before.losses >= t.before.constants.suspicion:
            row.streak, row.last_error = row.streak + 1, "its worker died or froze while running it, time after time"
        if old.interruptions < row.interruptions == 3:
            details["alarm"] = "stuck"
        if old.streak < row.streak == 5 and kind != "failed":
            details["alarm"] = "failing"
        seen_to = kind == "rerun" and (not before.terms.recurrence or details["occurrence_at"] == before.occurrence_at)
        if kind in ("failed", "missed"):
            row.gave_up_at = now
        elif kind in ("dispatch", "delete") or seen_to:
            row.gave_up_at = None

    def compare_entries(self, raw):
        stored = defaultdict(list)
        for seq, id, kind, *run, text in raw.execute(_ENTRIES.format(self._seq)).fetchall():
            self._seq, details = seq, json.loads(text or "{}")
            if "traceback" in details:  # its frames depend on where it was raised
                details["traceback"] = details["traceback"].splitlines()[-1]
            if kind == "update" and "first" not in details:  # only new times replace any, and `verify` judges those
                assert "replaces" not in details
                details["replaces"] = self._entries[id][len(stored[id])][-1]["replaces"]
            stored[id].append((kind, *run, {name: details[name] for name in details.keys() & _DETAILS}))
        raw.rollback()
        assert stored == self._entries
        self._entries.clear()

    def compare_rows(self, raw):
        rows = raw.execute(f"SELECT id, {', '.join(each.name for each in fields(Standing))} FROM schedules").fetchall()
        assert not raw.execute(_STRAY_ZONE_DATA).fetchall()
        raw.rollback()
        assert rows == [(id, *astuple(self._standing[id])) for id, *_ in rows]


def _is_lost(details):
    return details.get("reason") in ("dead", "expired")


def _details(t, kind, before, after, said):
    match said:
        case Completed(result, output):
            details = {"result": result, "output": output}
        case Failed():
            details = {"error": said.error, "output": said.output, "after": t.action.after}
            details |= {"traceback": said.traceback and said.traceback.splitlines()[-1]}
            details |= {"raised": said.raised or None, "gave_up": said.final or None}
        case Snoozed(length):
            details = {"after": length}
        case Interrupted(output):
            details = {"reason": "interrupted", "output": output}
        case Unstarted():
            details = {"reason": "unstarted"}
        case None if kind in ENDS_A_RUN and before.lease.abandoned:
            details = {"reason": "interrupted"}
        case None if kind in ENDS_A_RUN:
            details = {"reason": "dead" if isinstance(t.action, Tend) else "expired"}
            details |= {"unconfirmed": (before.lease.unconfirmed and kind != "stopped") or None}
        case _ if kind == "rewind" and (before.next_at, before.high_water) != (after.next_at, after.high_water):
            details = {"reason": "false_future", "replaces": before.scheduled_at}
        case _ if kind == "rewind":
            details = {"reason": "retry_delay", "retry_at": after.delay.until}
        case _ if kind == "update":
            details = {"replaces": before.scheduled_at}
        case _ if kind == "resume" and after.next_at != before.next_at:
            details = {"skipped_to": after.previous_at}
        case _ if kind == "rerun":
            details = {"rerun_as": f"sch-{t.changes[0].id}", "occurrence_at": t.changes[0].after.owed[0].at}
        case _:
            details = {}
    if kind in ENDS_A_RUN and after.delay is not None:
        details["retry_at"] = after.delay.until
    return {name: value for name, value in details.items() if value is not None}
