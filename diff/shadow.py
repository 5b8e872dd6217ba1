"""The spec's own account of a store. It takes each step that the library takes, and says where the two differ."""

from collections import Counter, defaultdict

from schedule_core import ScheduleRegistry, verify
from schedule_core._model import outcomes
from schedule_core._replay import as_columns
from schedule_spec import Claim, Report, Tend, World, rules, step
from schedule_spec.cases import SOMETIMES
from schedule_spec.check import first_broken
from schedule_spec.laws import ENDS_A_RUN, left_behind
from schedule_spec.progress import PROGRESS, healed, makes_progress
from schedule_spec.properties import completed_after
from schedule_spec.state import END_OF_TIME, FINISHED, Schedule, Status, Terms
from schedule_spec.transition import Transition
from tests.rigs.stores import connect, is_postgres

from .books import Books
from .definitions import SELECTORS, span, spans, when

START = 1_893_456_000_000  # 2030-01-01T00:00:00Z
PATIENCE = 3 * 3_600_000  # longer than a lease and any delay that these suites ask for
COLUMNS = tuple(as_columns(Schedule(Terms(), 0)))
_WORDS = {
    outcomes.Completed: "complete",
    outcomes.Snoozed: "snooze",
    outcomes.Interrupted: "interrupt",
    outcomes.Abandoned: "abandon",
    outcomes.Unstarted: "hand_back",
}


def word_for(outcome):
    if isinstance(outcome, outcomes.Failed):
        return "give_up" if outcome.final else "raise" if outcome.raised else "retry"
    return _WORDS[type(outcome)]


def delay_in(outcome, now):
    time = getattr(outcome, "not_before", None)
    return getattr(outcome, "after", None) if time is None else max(0, time - now)


def expected_entry(change, now):
    kind, before, s = change.kind, change.before, change.after
    holder = s.lease or (before and before.lease)
    concerns_a_claim = kind in (*ENDS_A_RUN, "claim", "timeout", "overlap", "interrupted", "stop", "delete")
    pending = [each.at for each in s.owed[:1]] + [s.next_at] * (s.next_at is not None)
    skipped = []
    if kind in ("claim", "missed", "pause", "resume") or (
        kind in ("update", "run_now") and before.terms.recurrence and before.status != Status.PAUSED
    ):
        skipped = [
            each.at for each in left_behind(before, kind, s, now) if (kind, each.at) != ("missed", s.occurrence_at)
        ]
    times = (s.occurrence_at, s.scheduled_at, min(pending, default=None) if s.terms.recurrence else None)
    worker = holder.worker if holder and concerns_a_claim else None
    return (kind, when(now), worker, s.token, *map(when, times), when(min(skipped, default=None)))


class Shadow:
    def __init__(self, db):
        self.db, self.world = db, World(START)
        self.completed = frozenset()
        self.given = {}  # each schedule's definition
        self.log = defaultdict(list)  # the entries that the spec expects, not yet compared
        self.seq, self.books = 0, Books()
        self.heard = []  # what the hooks were given
        self.seen = Counter()
        self._unreached = dict(SOMETIMES)
        self._recovers = set()
        self.reader = ScheduleRegistry(db, now=self.clock)
        self.raw = connect(db)

    def clock(self):
        return self.world.now / 1000

    def set_clock(self, now):
        self.world = self.world._replace(now=now)

    def spec(self, action, said=None):
        """Take one step, which must keep every property."""
        after, changes = step(self.world, action)
        t = Transition(self.world, action, after, changes, self.completed)
        assert first_broken(t) is None, f"{first_broken(t)} is violated by {action}: {changes}"
        self.world, self.completed = after, completed_after(t)
        self.books.note(t, said)
        for name in [name for name, case in self._unreached.items() if case(t)] if changes else ():
            self.seen[self._unreached.pop(name).__name__] += 1
        for change in changes:
            self.seen[change.kind] += 1
            if change.kind != rules.UNLOGGED:
                self.log[f"sch-{change.id}"].append(expected_entry(change, after.now))
        return changes

    # Following workers. The library has acted already, and its log shows which delays it chose.

    def waits(self):
        chosen = {}
        for event in self.heard:
            s = self.world.get(id := int(event.schedule_id[4:]))
            if event.kind != "rewind" and "retry_at" in event.details and s and s.token == event.token:
                chosen[id] = (event.details["retry_at"] - event.at) // span(1)
        return tuple(chosen.items())

    def tend(self):
        self.spec(Tend(self.waits()))

    def take_over(self, worker, queues, expired_by=END_OF_TIME, spare=()):
        self.spec(Claim(worker, 0, 0, tuple(queues), expired_by=expired_by, busy=frozenset(spare), waits=self.waits()))

    def claimed(self, records, worker, lease, limit, queues, **more):
        changes = self.spec(Claim(worker, lease, limit, tuple(queues), expired_by=None, **more))
        expected = [change.id for change in changes if change.kind == "claim"]
        assert [record.id for record in records] == [f"sch-{id}" for id in expected]
        for record, id in zip(records, expected, strict=True):
            self.same_record(record, id)

    def reported(self, worker, id, token, word, lease=0, after=None, said=None):
        changes = self.spec(Report(word, id, worker, token, lease, after, dict(self.waits()).get(id)), said)
        self.seen["refused report"] += not changes
        return len(changes)

    def exchanged(self, client, request, receipt):
        """One transaction of a driver."""
        name = client.name
        for word, claims in (("renew", request.renew or ()), ("overrun", request.overran)):
            for claim in claims:
                self.reported(name, claim.id, claim.token, word, client.lease)
        assert receipt.accepted == sum(
            self.reported(
                name, claim.id, claim.token, word_for(outcome), after=delay_in(outcome, self.world.now), said=outcome
            )
            for claim, outcome in request.reports
        )
        if (leave := request.takeover) and (leave.not_after is None or self.world.now <= leave.not_after):
            self.take_over(name, request.queues, leave.expired_by or END_OF_TIME, leave.spare)
        if request.free:
            records, more = [claim.record for claim in receipt.claims], {"busy": frozenset(request.busy)}
            self.claimed(records, name, client.lease, request.free, request.queues, ahead=request.ahead, **more)

    # Comparing

    def skip_burnt_ids(self):
        """PostgreSQL does not give back the ids that a rolled-back transaction drew."""
        if is_postgres(self.db):
            (last,) = self.raw.execute("SELECT pg_sequence_last_value('schedules_id_seq')").fetchone()
            gap = (None,) * ((last or 0) - len(self.world.schedules))
            self.world = self.world._replace(schedules=self.world.schedules + gap)

    def same_record(self, record, id):
        if not isinstance(id, int):
            assert record == id
            self.seen[f"error {id}"] += 1
            return
        s, given = self.world.get(id), self.given[id]
        expected = {
            "id": f"sch-{id}",
            "status": s.seen(self.world.now),
            "running": bool(s.lease and s.lease.until > self.world.now),
            "prompt": given["prompt"],
            "rule": next(name for name in SELECTORS if name in given),
            "every": span(given.get("every")),
            "until": when(given.get("until")),
            "key": s.terms.key,
            "queue": s.terms.queue,
            "max_attempts": s.terms.max_attempts,
            "max_lateness": span(s.terms.max_lateness),
            "backoff": spans(given.get("backoff")),
            "catch_up": given.get("catch_up", "latest"),
            "spread": span(given.get("spread")),
            "scheduled_at": when(s.scheduled_at),
            "occurrence_at": when(s.occurrence_at),
            "attempt": s.attempt,
            "token": s.token,
            "claimed_by": s.lease and s.lease.worker,
            "lease_until": s.lease and when(s.lease.until),
            "dispatched_at": when(s.dispatched_at),
            "dispatch_count": s.dispatch_count,
        }
        assert {name: getattr(record, name, record) for name in expected} == expected

    def compare_log(self, hooked=True):
        events = self.reader.events(after_seq=self.seq)
        got = defaultdict(list)
        for e in events:
            entry = (e.kind, e.at, e.worker, e.token, e.occurrence_at, e.scheduled_at, e.next_at)
            got[e.schedule_id].append((*entry, e.details.get("skipped_from")))
            self.seq = e.seq
        assert got == self.log
        assert self.heard == (events if hooked else [])
        self.books.compare_entries(self.raw)
        self.log.clear()
        self.heard.clear()

    def compare(self):
        """Every stored column that the spec speaks of, the log, and what a reader sees."""
        self.skip_burnt_ids()
        rows = self.raw.execute(f"SELECT id, {', '.join(COLUMNS)} FROM schedules").fetchall()
        self.raw.rollback()
        stored = {id: dict(zip(COLUMNS, values, strict=True)) for id, *values in rows}
        for row in stored.values():
            row["undeclared_at"] = row["undeclared_at"] and True
        assert stored == {id: as_columns(s) for id, s in self.world.items()}
        self.compare_log()
        self.books.compare_rows(self.raw)
        listed = [(record.id, record.status) for record in self.reader.list()]
        unfinished = [(id, s) for id, s in self.world.items() if s.status not in FINISHED]
        assert listed == [(f"sch-{id}", s.seen(self.world.now)) for id, s in unfinished]
        self.check_progress()
        self.seen["compared steps"] += 1

    def check_progress(self):
        """Each due schedule by itself, since a backlog of real size would take too long to work off at every step."""
        for _, s in self.world.items():
            if s.status == Status.SCHEDULED and s.scheduled_at <= self.world.now:
                alone = self.world._replace(schedules=(s,))
                assert alone in self._recovers or makes_progress(healed(alone), PATIENCE), f"{PROGRESS}: {alone}"
                self._recovers.add(alone)

    def compare_reads(self):
        now, items = self.world.now, self.world.items()
        for id, _ in items:
            self.same_record(self.reader.get(f"sch-{id}"), id)
        stats = self.reader.stats()
        for status in Status:
            ids = [f"sch-{id}" for id, s in items if s.seen(now) == status]
            assert [record.id for record in self.reader.list(status=status)] == ids
            assert stats.counts[status] == len(ids)
        running = [f"sch-{id}" for id, s in items if s.lease and s.lease.until > now]
        assert [record.id for record in self.reader.list(status="running")] == running
        overdue = [s.scheduled_at for _, s in items if s.seen(now) == Status.OVERDUE]
        assert stats.oldest_overdue == (span(now - min(overdue)) if overdue else None)
        assert stats.leases == Counter(s.lease.worker for _, s in items if s.lease)
        assert verify(self.db) == []
