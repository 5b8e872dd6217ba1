"""Hypothesis chooses what happens next; `Pair` does it to the spec and to three registries on one store."""

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from schedule_spec.state import FINISHED

from .definitions import CRON_GRIDS
from .pair import DRIVERS_OWN, ENDINGS, Pair
from .shadow import START

HOUR, DAY = 3_600_000, 86_400_000

CONTROLS = ("run_now", "pause", "resume", "resume", "delete", "stop", "undeclare", "declare", "declare")
BEHAVIOURS = ("done", "done", "delete", "pause", "run_now", "stop", *ENDINGS)
WORDS = ("complete", "complete", "result", "renew", "overrun", *ENDINGS, *DRIVERS_OWN)

workers = st.integers(0, 2)
picks = st.integers(0, 11)  # counts back from the newest of whatever there is
nudges = st.sampled_from([0, -1, 1])
requeues = st.sampled_from(["if_changed", "if_running", "always"])
keys = st.sampled_from(["report", "backup"])
spans = st.sampled_from([1, 1_000, 60_000, 300_000, HOUR, DAY])
offsets = st.sampled_from([1, 1_000, HOUR, 400 * DAY, 0, -HOUR])  # from now


def choice(*options):
    return st.sampled_from(options)


def merged(*parts):
    return st.tuples(*parts).map(lambda dicts: {name: value for part in dicts for name, value in part.items()})


bounds = choice({}, {}, {}, {"start": -HOUR - 1}, {"start": 1_000}, {"until": 300_000}, {"until": DAY}, {"until": 0})
catching_up = choice({}, {}, {"spread": 100_000}, {"catch_up": "all", "max_attempts": 2, "max_lateness": HOUR})
timings = st.one_of(
    st.fixed_dictionaries({"after": offsets}),
    st.fixed_dictionaries({"at": offsets}),
    merged(st.fixed_dictionaries({"every": spans}), bounds),
    merged(st.fixed_dictionaries({"every": choice(300_000, HOUR, DAY)}), bounds, catching_up),
    choice({"every": DAY, "catch_up": "all", "max_attempts": 1}, {"every": 60_000, "spread": 200_000}),
    merged(st.fixed_dictionaries({"cron": choice(*CRON_GRIDS)}), bounds, catching_up),
)
extras = merged(
    choice({}, {}, {"key": "report"}, {"key": "backup"}),
    choice({}, {}, {"max_attempts": 1}, {"max_attempts": 2}),
    choice({}, {}, {}, {}, {"max_lateness": 0}, {"max_lateness": 1_000}, {"queue": "mail"}, {"backoff": (5, 2 * HOUR)}),
)
definitions = merged(st.fixed_dictionaries({"prompt": choice("a", "b")}), timings, extras)
cleared = choice({"prompt": "c"}, {"until": HOUR}, {"until": None}, {"max_attempts": None}, {"key": None})
revised = choice({"queue": "mail"}, {"queue": "default"}, {"spread": 1_000}, {"spread": None}, {"catch_up": None})
queues = choice("default", "default", "mail")


class Differential(RuleBasedStateMachine):
    def __init__(self, db, seen):
        super().__init__()
        self.pair, self.seen = Pair(db, [("default",), ("default",), ("default", "mail")]), seen

    def teardown(self):
        self.seen.update(self.pair.seen)
        self.pair.close()

    def absolute(self, given):
        timed = ("at", "start", "until")
        return {k: self.pair.now + v if k in timed and v is not None else v for k, v in given.items()}

    def name(self, pick):
        """An id, mostly of a schedule that exists, or a key."""
        count = len(self.pair.world.schedules)
        return {10: "report", 11: f"sch-{count + 1}"}.get(pick, f"sch-{count - pick % max(1, min(count, 5))}")

    @invariant()
    def they_agree(self):
        self.pair.compare()

    @initialize(many=st.lists(definitions, max_size=3))
    def begin(self, many):
        for given in many:
            self.pair.create(self.pair.acting(0), self.absolute(given))

    @rule(worker=workers, given=definitions, commit=choice(None, None, None, True, False))
    def create(self, worker, given, commit):
        self.pair.create(self.pair.acting(worker), self.absolute(given), commit=commit)

    @rule(worker=workers, many=st.lists(definitions, max_size=3))
    def create_many(self, worker, many):
        self.pair.create_many(self.pair.acting(worker), [self.absolute(given) for given in many])

    @rule(worker=workers, key=keys, change=choice({}, {"prompt": "c"}), requeue=requeues)
    def declare_again(self, worker, key, change, requeue):
        if id := self.pair.world.find(key):
            self.pair.create(self.pair.acting(worker), self.pair.given[id] | change, requeue=requeue)

    @rule(worker=workers, pick=picks, changes=timings | extras | cleared | revised)
    def update(self, worker, pick, changes):
        self.pair.update(self.pair.acting(worker), self.name(pick), self.absolute(changes))

    @rule(worker=workers, pick=picks, verb=choice(*CONTROLS))
    def control(self, worker, pick, verb):
        self.pair.control(self.pair.acting(worker), verb, self.name(pick))

    @rule(worker=workers, pick=picks, which=choice("none", "last", "next"))
    def rerun(self, worker, pick, which):
        name = self.name(pick)
        s = self.pair.world.get(int(name[4:])) if name.startswith("sch-") else None
        on_its_grid = s and s.terms.recurrence and s.dispatch_count and s.occurrence_at == s.previous_at
        occurrence = s and {"none": None, "last": s.occurrence_at if on_its_grid else None, "next": s.next_at}[which]
        if s is None or which != "next" or s.status not in FINISHED:
            self.pair.rerun(self.pair.acting(worker), name, occurrence)

    @rule(worker=workers, queue=queues, settings=choice({"limit": 1}, {"limit": 2}, {"limit": None}, {"paused": False}))
    def set_queue(self, worker, queue, settings):
        self.pair.set_queue(self.pair.acting(worker), queue, **settings)

    @rule(worker=workers, queue=queues)
    def claim_from_a_paused_queue(self, worker, queue):
        self.pair.set_queue(self.pair.acting(worker), queue, paused=True)
        self.pair.claim(worker, 2)
        self.pair.set_queue(self.pair.acting(worker), queue, paused=False)

    @rule(worker=workers, served=choice(("default",), ("default", "mail"), ("default", "mail"), ("mail",)))
    def serve(self, worker, served):
        self.pair.serve(worker, served)

    @rule(worker=workers, free=choice(1, 2), ahead=choice(0, 3), busy=st.sets(st.integers(1, 8), max_size=2))
    def claim_as_a_driver(self, worker, free, ahead, busy):
        self.pair.exchange(worker, free, ahead, busy)

    @rule(worker=workers, key=keys, calls=st.lists(requeues, min_size=1, max_size=2), verb=choice("complete", "retry"))
    def requeue_during_a_run(self, worker, key, calls, verb):
        registry, given = self.pair.acting(worker), {"prompt": "a", "after": 0, "key": key}
        self.pair.create(registry, given)
        self.pair.claim(worker, 1)
        for requeue in calls:
            self.pair.create(registry, given, requeue=requeue)
        if self.pair.claims and self.pair.claims[-1][0] is registry:
            self.pair.report(worker, verb, self.pair.claims[-1][1])

    @rule(worker=workers, pick=picks, changes=timings, verb=choice("complete", "retry", "snooze", "stop"))
    def edit_during_a_run(self, worker, pick, changes, verb):
        """By an update, or by declaring its key again with other content."""
        self.pair.now += 300_000
        self.pair.claim(worker, 1)
        if self.pair.claims and self.pair.claims[-1][0] is (registry := self.pair.acting(worker)):
            record = self.pair.claims[-1][1]
            self.pair.compare()
            if verb == "stop":
                self.pair.control(registry, "stop", record.id)
            elif record.key and self.pair.world.find(record.key):
                self.pair.create(registry, self.pair.given[self.pair.world.find(record.key)] | {"prompt": f"{pick}"})
            else:
                self.pair.update(registry, record.id, self.absolute(changes))
            self.pair.report(worker, WORDS[-1 - pick] if verb == "stop" else verb, record)

    @rule(worker=workers, nudge=nudges, spread=choice({}, {"spread": 2}))
    def renew_when_next_due(self, worker, nudge, spread):
        self.pair.create(registry := self.pair.acting(worker), {"prompt": "a", "every": 1_000, **spread})
        self.pair.now += 1_001
        self.pair.claim(worker, 5)
        for wait in (999 + nudge, 1) if self.pair.claims and self.pair.claims[-1][0] is registry else ():
            self.pair.compare()
            self.pair.now += wait
            self.pair.report(worker, "renew", self.pair.claims[-1][1])

    @rule(worker=workers, age=choice(0, 1, HOUR))
    def prune(self, worker, age):
        self.pair.prune(self.pair.acting(worker), age)

    @rule(worker=workers, limit=choice(1, 2, 5))
    def claim(self, worker, limit):
        self.pair.claim(worker, limit)

    @rule(
        worker=workers,
        behaviours=st.lists(choice(*BEHAVIOURS), min_size=1, max_size=3),
    )
    def sweep(self, worker, behaviours):
        self.pair.sweep(worker, behaviours)

    @precondition(lambda self: self.pair.claims)
    @rule(
        pick=picks,
        verb=choice(*WORDS),
        other=workers,
    )
    def report(self, pick, verb, other):
        """By the worker that made the claim, if it is still there; and now and then by another."""
        registry, record = self.pair.claims[-1 - pick % min(len(self.pair.claims), 4)]
        own = registry in self.pair.workers and pick not in (4, 11)
        self.pair.report(self.pair.workers.index(registry) if own else other, verb, record)

    @rule(worker=workers, verb=choice("complete", "retry", "renew"), taker=choice(None, None, 0, 1))
    def speak_after_a_takeover(self, worker, verb, taker):
        """The taker may be the old holder itself, which only the token tells apart."""
        if record := self.claim_a_new_one(worker):
            self.pair.now += self.pair.lease
            self.pair.claim(worker if taker is None else taker, 5)
            self.pair.report(worker, verb, record)

    @rule(worker=workers, verb=choice("overrun", *DRIVERS_OWN))
    def speak_for_another_worker(self, worker, verb):
        if record := self.claim_a_new_one(worker):
            self.pair.report((worker + 1) % 3, verb, record)

    def claim_a_new_one(self, worker):
        self.pair.create(self.pair.acting(worker), {"prompt": "a", "after": 0})
        before = len(self.pair.claims)
        self.pair.claim(worker, 5)
        return self.pair.claims[-1][1] if len(self.pair.claims) > before else None

    @rule(worker=workers, more=catching_up, length=choice(299_999, 300_000, HOUR))
    def pause_for_a_while(self, worker, more, length):
        self.pair.create(self.pair.acting(worker), {"prompt": "a", "every": 300_000, **more})
        self.pair.control(self.pair.acting(worker), "pause", self.name(0))
        self.pair.now += length
        self.pair.control(self.pair.acting(worker), "resume", self.name(0))

    @rule(worker=workers, crashed=choice(True, True, False))
    def restart(self, worker, crashed):
        self.pair.restart(worker, crashed=crashed)

    @rule(worker=workers, times=choice(2, 4, 7), wait=choice(0, 20_000, 60_000, 80_000), crashed=st.booleans())
    def keep_losing_leases(self, worker, times, wait, crashed):
        for _ in range(times):
            self.pair.claim(worker, 2)
            if crashed:
                self.pair.restart(worker, crashed=True)
            self.pair.now += wait
            self.pair.compare()

    @rule(worker=workers, renewed=st.booleans())
    def crash_with_a_batch_that_can_be_missed(self, worker, renewed):
        self.pair.create_many(self.pair.acting(worker), [{"prompt": "a", "after": 0, "max_lateness": 1_000}] * 2)
        self.pair.claim(worker, 5)
        if renewed and self.pair.claims and self.pair.claims[-1][0] is self.pair.acting(worker):
            self.pair.report(worker, "renew", self.pair.claims[-1][1])
        self.pair.restart(worker, crashed=True)

    @rule(by=choice(1, 999, 1_000, 60_000, 300_000, 5 * HOUR, 365 * DAY, -1, -1_000, -120_000, -4 * HOUR))
    def move_clock(self, by):
        self.pair.now += by
        self.pair.acting(0)

    @rule(worker=workers, skew=choice(0, 1, -1, 30_000, -90_000))
    def skew_clock(self, worker, skew):
        self.pair.skews[worker] = skew

    @rule(worker=workers, pick=st.integers(0, 40), nudge=nudges, limit=choice(1, 5))
    def claim_at_a_boundary(self, worker, pick, nudge, limit):
        """Put this worker's clock on, or a millisecond beside, a time at which some rule changes its answer."""
        edges = [START]
        for _, s in self.pair.world.items():
            edges += [s.ready_at, s.scheduled_at + (s.terms.max_lateness or 0), *(s.lease or ())[1:3]]
            edges += [edge for stretch in s.stretches for edge in (stretch.start, stretch.end)]
            edges += [s.high_water - self.pair.world.constants.correction] if s.stretches else []
        self.pair.now = edges[-1 - pick % len(edges)] + nudge - self.pair.skews[worker]
        self.pair.claim(worker, limit)

    @rule(worker=workers, jump=choice(3 * HOUR, 3 * HOUR + 1, DAY, 365 * DAY), outcome=choice("done", "done", "retry"))
    def visit_a_false_future(self, worker, jump, outcome):
        self.pair.now += jump
        self.pair.sweep(worker, [outcome])
        self.pair.now -= jump

    @rule()
    def read(self):
        self.pair.compare_reads()
