"""The spec and real registries side by side. Each method does one thing to both, and compares what comes of it."""

from collections import Counter, defaultdict
from contextlib import closing
from datetime import timedelta

from schedule_core import ScheduleError, ScheduleRegistry, verify
from schedule_core._model.times import to_datetime
from schedule_core._store import finish as outcomes
from schedule_core.audit import as_columns
from schedule_spec import Claim, Clock, Control, Crash, Create, Every, Report, Tend, Terms, Update, World, rules, step
from schedule_spec.state import END_OF_TIME, FINISHED, Schedule, Status
from tests.rigs.stores import connect, crash, is_postgres, worker_name

START = 1_893_456_000_000  # 2030-01-01T00:00:00Z
LEASE = 60_000
SELECTORS = ("after", "at", "every", "cron")
# Cron lines whose firings in UTC are a plain grid, which the spec can state without a cron engine.
CRON_GRIDS = {"*/5 * * * *": 300_000, "0 * * * *": 3_600_000, "0 0 * * *": 86_400_000}
COLUMNS = tuple(as_columns(Schedule(Terms(), 0)))


def when(ms):
    return None if ms is None else to_datetime(ms)


def span(ms):
    return None if ms is None else timedelta(milliseconds=ms)


def arguments(given):
    """A definition in integer milliseconds, as the library's arguments."""
    convert = dict.fromkeys(("after", "every", "max_lateness"), span) | dict.fromkeys(("at", "start", "until"), when)
    zone = {"time_zone": "UTC"} if "cron" in given else {}
    return {name: convert.get(name, lambda value: value)(value) for name, value in given.items()} | zone


def terms_of(given):
    interval = given.get("every") or CRON_GRIDS.get(given.get("cron"))
    recurrence = interval and Every(interval, given.get("until") or END_OF_TIME)
    limits = given.get("max_attempts"), given.get("max_lateness")
    return Terms(recurrence, *limits, given.get("queue", "default"), given.get("key"))


def first_of(given, now):
    """The first occurrence of a rule given at `now`, or the code with which it must be refused."""
    recurrence = terms_of(given).recurrence
    if recurrence is None:
        first = given["at"] if "at" in given else now + given["after"]
        return first if first > now else "not_future"
    if recurrence.until <= now:
        return "not_future"
    first = 0 if "cron" in given else given.get("start", now)
    floor = max(now + 1, given.get("start", now))
    first += max(0, -((first - floor) // recurrence.interval)) * recurrence.interval
    return first if first <= recurrence.until else "invalid_rule"


def attempt(call, *args, **kwargs):
    try:
        return call(*args, **kwargs)
    except ScheduleError as error:
        return error.code


class Pair:
    def __init__(self, db, queues, lease=LEASE):
        self.db, self.queues, self.lease = db, queues, lease
        self.world = World(START)
        self.skews = [0] * len(queues)  # how far each worker's clock is from the others'
        self.now = START
        self.given = {}  # each schedule's definition
        self.claims = []  # every record ever handed out, stale or not, with the registry that got it
        self.log = defaultdict(list)  # the entries that the spec expects, not yet compared
        self.seq = 0
        self.heard = []  # what the hooks were given
        self.seen = Counter()
        self.executor = None
        self.workers = [self._open(index) for index in range(len(queues))]
        self.reader = ScheduleRegistry(db, now=lambda: self.world.now / 1000)
        self.raw = connect(db)

    def _open(self, index):
        return ScheduleRegistry(
            self.db,
            executor=lambda record: self.executor(record),
            now=lambda: self.world.now / 1000,
            autostart=False,
            lease=span(self.lease),
            poll=3600,
            min_interval=0,
            queues=self.queues[index],
            on_event=self.heard.append,
        )

    def close(self):
        self.raw.close()
        for registry in [*self.workers, self.reader]:
            crash(registry)

    def spec(self, action):
        self.world, changes = step(self.world, action)
        for change in changes:
            self.seen[change.kind] += 1
            if change.kind != rules.UNLOGGED:
                s, holder = change.after, change.after.lease or (change.before and change.before.lease)
                by_worker = change.kind in ("claim", "dispatch", "retry", "release", "failed", "timeout")
                times = map(when, (s.occurrence_at, s.scheduled_at, s.next_at))
                entry = (change.kind, when(self.world.now), holder.worker if by_worker else None, s.token, *times)
                self.log[f"sch-{change.id}"].append(entry)
            if change.kind == "rewind" and change.before.stretches != change.after.stretches:
                self.seen["return from a false future"] += 1
        return changes

    def acting(self, index):
        """Worker `index` reads its own clock, and is about to act."""
        self.spec(Clock(self.now + self.skews[index]))
        return self.workers[index]

    # What users do

    def create(self, index, given, *, commit=None):
        """With `commit` True or False, in an application's transaction that ends that way."""
        registry = self.acting(index)
        if commit is None:
            return self._same_record(attempt(registry.create, **arguments(given)), self._declare(given))
        with closing(connect(self.db)) as connection:
            got = attempt(registry.create, **arguments(given), connection=connection)
            connection.commit() if commit else connection.rollback()
        if commit:
            self._same_record(got, self._declare(given))
            self._compare_log(hooked=False)
        return None

    def create_many(self, index, many):
        got = attempt(self.acting(index).create_many, map(arguments, many))
        before = self.world, dict(self.given), {id: list(entries) for id, entries in self.log.items()}
        expected = [self._declare(given) for given in many]
        if refusals := [code for code in expected if isinstance(code, str)]:
            self.world, self.given, self.log = before[0], before[1], defaultdict(list, before[2])
        assert got == (refusals[0] if refusals else [f"sch-{id}" for id in expected])
        if refusals:
            self._skip_burnt_ids()

    def _skip_burnt_ids(self):
        """PostgreSQL does not give back the ids that a rolled-back transaction drew."""
        if is_postgres(self.db):
            (last,) = self.raw.execute("SELECT pg_sequence_last_value('schedules_id_seq')").fetchone()
            gap = (None,) * ((last or 0) - len(self.world.schedules))
            self.world = self.world._replace(schedules=self.world.schedules + gap)

    def _declare(self, given):
        if id := "key" in given and self.world.find(given["key"]):
            return id if given == self.given[id] else self._redefine(id, given, restart=False)
        first = first_of(given, self.world.now)
        if isinstance(first, str):
            return first
        (change,) = self.spec(Create(terms_of(given), first))
        self.given[change.id] = given
        return change.id

    def _redefine(self, id, given, restart):
        old, s, terms = self.given[id], self.world.get(id), terms_of(given)
        moved = any(old.get(name) != given.get(name) for name in (*SELECTORS, "start"))
        cut_off = old.get("until") != given.get("until") and (
            s.next_at is None or s.next_at > terms.recurrence.until if terms.recurrence else False
        )
        first = first_of(given, self.world.now) if restart or moved or cut_off else None
        if isinstance(first, str):
            return first
        assert self.spec(Update(id, terms, first))
        self.given[id] = given
        return id

    def update(self, index, name, changes):
        got = attempt(self.acting(index).update, name, **arguments(changes))
        id = self._unfinished(name)
        if id is None:
            return self._same_record(got, "schedule_not_found")
        given, restart = dict(self.given[id]), bool(changes.keys() & set(SELECTORS))
        for dropped in (*SELECTORS, *(("start", "until") if changes.keys() & {"after", "at"} else ())):
            if restart:
                given.pop(dropped, None)
        given = {name: value for name, value in (given | changes).items() if value is not None}
        if given.keys() & {"start", "until"} and not given.keys() & {"every", "cron"}:
            return self._same_record(got, "invalid_rule")
        if "key" in given and self.world.find(given["key"]) not in (None, id):
            return self._same_record(got, "invalid_rule")
        if ("cron" not in given and "cron" in self.given[id]) or self.given[id].get("time_zone"):
            given["time_zone"] = "UTC"  # an update keeps the zone, so declaring it again without one is a change
        return self._same_record(
            got, id if given == self.given[id] and not restart else self._redefine(id, given, restart)
        )

    def control(self, index, verb, name):
        got = attempt(getattr(self.acting(index), verb), name)
        id = self._unfinished(name)
        if id is not None:
            self.spec(Control(verb, id))
        if verb == "delete":
            assert got is (id is not None)
        else:
            self._same_record(got, id or "schedule_not_found")

    def prune(self, index, age):
        self._compare_log()
        entries = [event for event in self.reader.events() if event.kind != "snapshot"]
        removed = self.acting(index).prune(span(age))
        cutoff, before = when(self.world.now - age), len(self.world.items())
        for id, _ in self.world.items():
            if all(event.at <= cutoff for event in entries if event.schedule_id == f"sch-{id}"):
                self.spec(Control("prune", id))
        assert removed == before - len(self.world.items())
        self.seen["prune"] += removed
        for event in self.reader.events(after_seq=self.seq):
            assert event.kind == "snapshot"
            self.seen["snapshot"] += 1
            self.seq = event.seq
        self.heard.clear()

    def _unfinished(self, name):
        id = int(name[4:]) if name.startswith("sch-") else self.world.find(name)
        s = id and self.world.get(id)
        return id if s and s.status not in FINISHED else None

    # What workers do

    def claim(self, index, limit, *, tend=True):
        """The driver, unlike `claim`, does not tend before each batch."""
        registry = self.acting(index)
        records = registry.claim(limit) if tend else registry._claim(limit)
        if tend:
            self.spec(Tend())
        changes = self.spec(Claim(worker_name(registry), self.lease, limit, self.queues[index]))
        expected = [change.id for change in changes if change.kind == "claim"]
        assert [record.id for record in records] == [f"sch-{id}" for id in expected]
        for record, id in zip(records, expected, strict=True):
            self._same_record(record, id)
            self.seen["run alone"] += rules.suspect(self.world.get(id), self.world.constants)
        self.claims += [(registry, record) for record in records]

    def report(self, index, verb, record):
        """Worker `index` speaks for a record, which may be stale or another's."""
        registry = self.acting(index)
        name = worker_name(registry)
        if verb in ("hand_back", "abandon", "overrun"):  # only the driver does these
            accepted = registry._store.write(getattr(outcomes, verb), name, [record])
        else:
            accepted = getattr(registry, verb)(record)
        changes = self.spec(Report(verb, int(record.id[4:]), name, record.token, self.lease))
        assert accepted == len(changes)
        self.seen["refused report"] += not changes

    def sweep(self, index, behaviours):
        """The executor takes its behaviour from the list, in turn. The spec follows it call by call."""
        registry = self.acting(index)
        name, queues = worker_name(registry), self.queues[index]
        self.spec(Tend())
        line, pending, dispatched, calls, faults = self.world.line(queues), [], [], [], []

        def next_claim():
            while pending:
                dispatched.extend(c for c in self.spec(pending.pop()) if c.kind == "dispatch")
            while line:
                changes = self.spec(Claim(name, self.lease, 1, queues, only=line.pop(0)))
                if changes and changes[-1].kind == "claim":
                    return changes[-1].id
            return None

        def executor(record):
            behaviour = behaviours[len(calls) % len(behaviours)]
            calls.append(record)
            try:
                self._same_record(record, id := next_claim())
                self.compare()  # the claim is committed, and no outcome yet
                if behaviour in ("delete", "pause", "run_now"):
                    self.control(index, behaviour, record.id)
            except BaseException as fault:  # the library would take it for a failed attempt
                faults.append(fault)
                raise
            pending.append(Report("retry" if behaviour in ("retry", "raise") else "complete", id, name, record.token))
            if behaviour == "raise":
                raise RuntimeError("on purpose")
            return behaviour

        self.executor = executor
        got = registry.sweep()
        if faults:
            raise faults[0]
        assert next_claim() is None
        assert got == len(dispatched)

    def restart(self, index, *, crashed):
        """The worker's process dies, or its registry is disposed in a process that lives on."""
        old = self.acting(index)
        if crashed:
            if not is_postgres(self.db):  # there, nothing proves a death
                self.spec(Crash(worker_name(old)))
            crash(old)
        else:
            old.dispose()
        self.workers[index] = self._open(index)

    # Comparing

    def _same_record(self, record, id):
        if not isinstance(id, int):
            assert record == id
            self.seen[f"error {id}"] += 1
            return
        s, given = self.world.get(id), self.given[id]
        expected = {
            "id": f"sch-{id}",
            "status": s.seen(self.world.now),
            "prompt": given["prompt"],
            "rule": next(name for name in SELECTORS if name in given),
            "every": span(given.get("every")),
            "until": when(given.get("until")),
            "key": s.terms.key,
            "queue": s.terms.queue,
            "max_attempts": s.terms.max_attempts,
            "max_lateness": span(s.terms.max_lateness),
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

    def _compare_log(self, hooked=True):
        events = self.reader.events(after_seq=self.seq)
        got = defaultdict(list)
        for event in events:
            got[event.schedule_id].append(event[2:-1])
            self.seq = event.seq
        assert got == self.log
        assert self.heard == (events if hooked else [])
        self.log.clear()
        self.heard.clear()

    def compare(self):
        """Every stored column that the spec speaks of, the log, and what a reader sees."""
        self._skip_burnt_ids()
        rows = self.raw.execute(f"SELECT id, {', '.join(COLUMNS)} FROM schedules").fetchall()
        self.raw.rollback()
        stored = {id: dict(zip(COLUMNS, values, strict=True)) for id, *values in rows}
        assert stored == {id: as_columns(s) for id, s in self.world.items()}
        self._compare_log()
        listed = [(record.id, record.status) for record in self.reader.list()]
        unfinished = [(id, s) for id, s in self.world.items() if s.status not in FINISHED]
        assert listed == [(f"sch-{id}", s.seen(self.world.now)) for id, s in unfinished]
        self.seen["compared steps"] += 1

    def compare_reads(self):
        now, items = self.world.now, self.world.items()
        for id, _ in items:
            self._same_record(self.reader.get(f"sch-{id}"), id)
        stats = self.reader.stats()
        for status in Status:
            ids = [f"sch-{id}" for id, s in items if s.seen(now) == status]
            assert [record.id for record in self.reader.list(status=status)] == ids
            assert stats.counts[status] == len(ids)
        overdue = [s.scheduled_at for _, s in items if s.seen(now) == Status.OVERDUE]
        assert stats.oldest_overdue == (span(now - min(overdue)) if overdue else None)
        assert stats.leases == Counter(s.lease.worker for _, s in items if s.lease)
        assert verify(self.db) == []
