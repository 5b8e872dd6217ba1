"""Hypothesis chooses what happens next; `Pair` does it to the spec and to three registries on one store."""

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from .pair import CRON_GRIDS, START, Pair

HOUR, DAY = 3_600_000, 86_400_000

workers = st.integers(0, 2)
picks = st.integers(0, 11)  # counts back from the newest of whatever there is
nudges = st.sampled_from([0, -1, 1])
keys = st.sampled_from(["report", "backup"])
spans = st.sampled_from([1, 1_000, 60_000, 300_000, HOUR, DAY])
offsets = st.sampled_from([1, 1_000, HOUR, 400 * DAY, 0, -HOUR])  # from now


def choice(*options):
    return st.sampled_from(options)


def merged(*parts):
    return st.tuples(*parts).map(lambda dicts: {name: value for part in dicts for name, value in part.items()})


bounds = choice({}, {}, {}, {"start": -HOUR - 1}, {"start": 1_000}, {"until": 300_000}, {"until": DAY}, {"until": 0})
timings = st.one_of(
    st.fixed_dictionaries({"after": offsets}),
    st.fixed_dictionaries({"at": offsets}),
    merged(st.fixed_dictionaries({"every": spans}), bounds),
    merged(st.fixed_dictionaries({"cron": choice(*CRON_GRIDS)}), bounds),
)
extras = merged(
    choice({}, {}, {"key": "report"}, {"key": "backup"}),
    choice({}, {}, {"max_attempts": 1}, {"max_attempts": 2}),
    choice({}, {}, {}, {}, {"max_lateness": 0}, {"max_lateness": 1_000}, {"queue": "mail"}),
)
definitions = merged(st.fixed_dictionaries({"prompt": choice("a", "b")}), timings, extras)
cleared = choice({"prompt": "c"}, {"until": HOUR}, {"until": None}, {"max_attempts": None}, {"key": None})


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
            self.pair.create(0, self.absolute(given))

    @rule(worker=workers, given=definitions, commit=choice(None, None, None, True, False))
    def create(self, worker, given, commit):
        self.pair.create(worker, self.absolute(given), commit=commit)

    @rule(worker=workers, many=st.lists(definitions, max_size=3))
    def create_many(self, worker, many):
        self.pair.create_many(worker, [self.absolute(given) for given in many])

    @rule(worker=workers, key=keys, change=choice({}, {"prompt": "c"}))
    def declare_again(self, worker, key, change):
        if id := self.pair.world.find(key):
            self.pair.create(worker, self.pair.given[id] | change)

    @rule(worker=workers, pick=picks, changes=timings | extras | cleared)
    def update(self, worker, pick, changes):
        self.pair.update(worker, self.name(pick), self.absolute(changes))

    @rule(worker=workers, pick=picks, verb=choice("run_now", "pause", "resume", "resume", "delete"))
    def control(self, worker, pick, verb):
        self.pair.control(worker, verb, self.name(pick))

    @rule(worker=workers, age=choice(0, 1, HOUR))
    def prune(self, worker, age):
        self.pair.prune(worker, age)

    @rule(worker=workers, limit=choice(1, 2, 5))
    def claim(self, worker, limit):
        self.pair.claim(worker, limit)

    @rule(
        worker=workers,
        behaviours=st.lists(choice("done", "retry", "raise", "delete", "pause", "run_now"), min_size=1, max_size=3),
    )
    def sweep(self, worker, behaviours):
        self.pair.sweep(worker, behaviours)

    @precondition(lambda self: self.pair.claims)
    @rule(
        pick=picks,
        verb=choice("complete", "retry", "renew", "complete", "hand_back", "abandon", "overrun"),
        other=workers,
    )
    def report(self, pick, verb, other):
        """By the worker that made the claim, if it is still there; and now and then by another."""
        registry, record = self.pair.claims[-1 - pick % min(len(self.pair.claims), 4)]
        own = registry in self.pair.workers and pick != 11
        self.pair.report(self.pair.workers.index(registry) if own else other, verb, record)

    @precondition(lambda self: self.pair.claims)
    @rule(verb=choice("complete", "retry", "renew"), taker=workers)
    def speak_after_a_takeover(self, verb, taker):
        """The taker may be the old holder itself, which only the token tells apart."""
        registry, record = self.pair.claims[-1]
        if registry in self.pair.workers:
            self.pair.now += self.pair.lease
            self.pair.claim(taker, 5)
            self.pair.report(self.pair.workers.index(registry), verb, record)

    @rule(worker=workers, crashed=choice(True, True, False))
    def restart(self, worker, crashed):
        self.pair.restart(worker, crashed=crashed)

    @rule(worker=workers, times=choice(2, 3, 4), wait=choice(0, 1_000, 60_000), crashed=st.booleans())
    def keep_losing_leases(self, worker, times, wait, crashed):
        for _ in range(times):
            self.pair.claim(worker, 2)
            if crashed:
                self.pair.restart(worker, crashed=True)
            self.pair.now += wait
            self.pair.compare()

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
            edges += [s.ready_at, s.scheduled_at + (s.terms.max_lateness or 0), *(s.lease or ())[1:]]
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
