"""Every transition of a small explored graph, replayed on real registries from an empty store."""

import pytest

from schedule_spec import Claim, Clock, Constants, Control, Crash, Create, Every, Report, Tend, Terms
from schedule_spec.explore import explore
from schedule_spec.models import Model

from .pair import Pair
from .shadow import START

SECOND = 1_000  # the real retry delay, so the graph is drawn at the library's own scale
MODEL = Model(
    "replayed",
    (Create(Terms(Every(SECOND)), START + SECOND),),
    (START, START + SECOND, START + 2 * SECOND),
    claims=1,
    lease=SECOND,
    constants=Constants(),
)


def perform(pair, action):
    """The library tends at the start of each claim, so `claim(0)` is a Tend."""
    index = MODEL.workers.index(getattr(action, "worker", "b"))
    match action:
        case Clock(now):
            pair.now = now
            pair.acting(index)
        case Create(terms, first):
            pair.create(pair.acting(index), {"prompt": "a", "every": terms.recurrence.interval, "start": first})
        case Control(verb, id):
            pair.control(pair.acting(index), verb, f"sch-{id}")
        case Crash():
            pair.restart(index, crashed=True)
        case Tend():
            pair.claim(index, 0)
        case Claim(limit=limit):
            pair.exchange(index, limit)
        case Report(verb, id, _, token):
            pair.report(index, verb, next(r for _, r in pair.claims if (r.id, r.token) == (f"sch-{id}", token)))


def unnamed(world):
    """Real workers have names of their own, and real definitions have content."""
    return [s._replace(terms=s.terms.recurrence, lease=s.lease and s.lease[1:]) for _, s in world.items()]


@pytest.mark.slow
@pytest.mark.parametrize("store", ["sqlite"])
def test_every_transition_of_a_small_graph_happens_on_sqlite(scratch_db, reached):
    ways = []
    explore(MODEL, lambda way, transition: ways.append((way(), transition)))
    for way, transition in ways:
        pair = Pair(scratch_db(), [("default",)] * 2, lease=MODEL.lease)
        try:
            for action in (*way, transition.action):
                perform(pair, action)
            pair.compare()
            assert unnamed(pair.world) == unnamed(transition.after)
        finally:
            pair.close()
    reached("graph transitions replayed on sqlite", len(ways))
    assert len(ways) > 500
