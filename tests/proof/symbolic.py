"""Arbitrary values for CrossHair. Each call stands for every value of its kind, and works only inside a proof."""

from functools import reduce

import z3
from crosshair import IgnoreAttempt, NoTracing, register_patch
from crosshair.libimpl.builtinslib import SymbolicBool, SymbolicInt
from crosshair.statespace import context_statespace

from schedule_spec.invariant import sound
from schedule_spec.state import FINISHED, Constants, Delay, Lease, Occurrence, Schedule, Status, Stretch, Terms

# CrossHair cannot confirm anything of a tuple of unknown length, so the two lists that a schedule keeps are short.
SHORT = Constants(backlog=1, stretches=1)
REACHED = set()


def most_owed(recurs):
    """A one-shot that used to recur owes its own time too."""
    return SHORT.backlog + (1 if recurs else 2)


def _any(kind):
    with NoTracing():
        return kind(f"value{context_statespace().uniq()}")


def number():
    return _any(SymbolicInt)


def flag():
    return _any(SymbolicBool)


def unknown_function():
    """Any function from numbers to a number. Equal arguments give equal answers."""
    with NoTracing():
        function = z3.Function(f"function{context_statespace().uniq()}", *[z3.IntSort()] * 4)

    def call(*three):
        with NoTracing():
            return SymbolicInt(function(*(getattr(each, "var", each) for each in three)))

    return call


def one_of(*options):
    with NoTracing():
        return next((option for option in options[:-1] if context_statespace().smt_fork()), options[-1])


def assume(condition):
    if not condition:
        raise IgnoreAttempt


def reached(what):
    """A proof whose assumptions leave no case is confirmed too, so the test demands to hear of each case."""
    with NoTracing():
        REACHED.add(what)


def _either(condition, a, b):
    with NoTracing():
        if isinstance(condition, bool):
            return a if condition else b
        return SymbolicInt(z3.If(condition.var, getattr(a, "var", a), getattr(b, "var", b)))


def lesser(a, b):
    return _either(a < b, a, b)


def greater(a, b):
    return _either(a < b, b, a)


def keep_min_and_max_in_one_path():
    """The built-in ones branch at each comparison, which multiplies the paths by ten."""

    def folding(pick):
        def fold(*values, **more):
            values = list(values[0] if len(values) == 1 else values)
            return reduce(pick, values) if values else more["default"]

        return fold

    register_patch(min, folding(lesser))
    register_patch(max, folding(greater))


class AnyRecurrence:
    """Any set of instants, be it an interval or a cron line. Each answer is whatever `Recurrence` allows."""

    def __init__(self):
        self.last = number()
        self.until = self.last + abs(number())

    def guess(self, question, known, time):
        return number()

    def latest(self, known, time):
        assert known <= time
        assume(known <= self.last)  # it is a member
        return self.last if time >= self.last else greater(known, lesser(self.guess(0, known, time), time))

    def after(self, known, time):
        return None if time >= self.last else greater(time + 1, lesser(self.guess(1, known, time), self.last))


def any_terms(recurs):
    """A limit that is not set acts as one that is never reached."""
    if not recurs:
        return Terms(None, number(), number())
    return Terms(AnyRecurrence(), number(), number(), catch_up_all=flag(), offset=abs(number()))


def any_owed(least, most):
    return tuple(Occurrence(number(), number()) for _ in range(one_of(*range(least, most + 1))))


def any_schedule(recurs=None, timers=("none", "lease", "delay"), statuses=(Status.SCHEDULED, Status.PAUSED), **given):
    """Sound or not. An occurrence that is None acts as a number that no other equals, and an empty stretch as none."""
    recurs, timer = one_of(False, True) if recurs is None else recurs, one_of(*timers)
    s = Schedule(
        any_terms(recurs),
        scheduled_at=number(),
        owed=given["owed"] if "owed" in given else any_owed(int(not recurs), most_owed(recurs)),
        status=one_of(*statuses),
        undeclared=flag(),
        lease=Lease("a", number(), number(), "default", flag(), flag(), flag()) if timer == "lease" else None,
        delay=Delay(number(), number()) if timer == "delay" else None,
        token=number(),
        occurrence_at=number(),
        tried_at=number(),
        pinned=flag(),
        attempt=number(),
        failures=number(),
        losses=number(),
        dispatch_count=number(),
    )
    if recurs:
        next_at, stretch = one_of(number(), None), Stretch(number(), number(), number())
        s = s._replace(next_at=next_at, previous_at=number(), high_water=number(), stretches=(stretch,))
    return s._replace(**given)


def sound_schedule(**choices):
    s = any_schedule(**choices)
    assume(sound(s))
    return s


def finished_schedule():
    return sound_schedule(timers=("none", "delay"), statuses=FINISHED, owed=())
