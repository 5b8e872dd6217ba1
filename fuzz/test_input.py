"""Whatever a caller passes, the answer is a result or a ScheduleError, and a refusal changes nothing."""

import inspect
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction

from hypothesis import given, settings
from hypothesis import strategies as st

from fuzz.zone_oracle import zone
from schedule_core import JobSpec, ScheduleError, ScheduleRegistry, preview, verify

NASTY = [
    *(None, True, False, 0, -1, 2**31, 2**63, 10**400, -(10**5000), Fraction(10**400, 3), Decimal("NaN"), 1j),
    *(float("nan"), float("inf"), -float("inf"), -0.0, 5e-324, 1e308, timedelta.max, timedelta.min),
    *("", " ", "\0", "\ud800", "a\nb\u2028", "'; DROP TABLE schedules; --", "%s :now {x} ?", "\\u0000", "x" * 256),
    *("sch-1", "sch-" + "9" * 5000, "sch-\u0661", b"bytes", object(), [], {}, {1: 2}, {"\ud800": 1}, ["\0"], {1}),
    *(datetime.min, datetime.max, datetime.max.replace(tzinfo=UTC), datetime.max.date(), UTC, timezone.max),
    *(datetime.max.replace(tzinfo=zone("America/Lima")), datetime.min.replace(tzinfo=zone("Asia/Tokyo"))),
]
# By index, since Hypothesis cannot print some of these.
scalars = (
    st.integers(0, len(NASTY) - 1).map(lambda index: NASTY[index])
    | st.integers()
    | st.floats()
    | st.text(st.characters())
)
anything = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=4)

spans = st.integers(1, 10**6) | st.floats(0.001, 1e12) | st.timedeltas(timedelta(0))
aware = st.datetimes(datetime(2029, 1, 1), timezones=st.sampled_from([UTC, timezone.min, zone("Europe/Berlin")]))
moments = aware | aware.map(datetime.isoformat) | st.datetimes().map(str)
terms = st.sampled_from(["*", "*", "*", "1", "5", "*/5", "2-7", "30", "L", "5L", "1#5", "LW", "sun", "feb"])
fields = terms | terms | terms | st.text("0123*/-,L#W?\u00b2", min_size=1, max_size=5)
zones = st.sampled_from(["UTC", "Europe/Berlin", "pacific/apia", "Etc/GMT+12"])
names = st.sampled_from(["a", "b", " a "]) | st.text(min_size=1)
crons = st.lists(fields, min_size=5, max_size=5).map(" ".join)
window = {"start": moments, "until": moments}
rules = st.one_of(
    st.fixed_dictionaries({"after": spans}),
    st.fixed_dictionaries({"at": moments}, optional={"time_zone": zones}),
    st.fixed_dictionaries({"every": spans}, optional=window | {"time_zone": zones}),
    st.fixed_dictionaries({"cron": crons, "time_zone": zones}, optional=window),
)
extras = st.fixed_dictionaries(
    {},
    optional={
        "job": st.builds(JobSpec, names, names | scalars, st.none() | scalars, st.none() | scalars),
        "payload": anything,
        "max_attempts": st.integers(1),
        **dict.fromkeys(["created_by", "key", "queue"], names),
        **dict.fromkeys(["timeout", "max_lateness"], spans),
    },
)


def spoiling(function):
    """Up to two of a function's arguments, with any values at all."""
    arguments = [name for name in inspect.signature(function).parameters if name not in ("self", "progress")]
    return st.dictionaries(st.sampled_from(arguments), anything, max_size=2)


def examples(deep):
    return settings(max_examples=10_000 if deep else 150)


def test_any_definition_is_stored_and_runs_or_is_refused_whole(db, clock, registries, deep, reached):
    registry = registries(db, now=clock, autostart=False, executor=lambda rec: None, min_interval=0)
    outcomes = []

    @examples(deep)
    @given(rules, extras, spoiling(ScheduleRegistry.create), st.booleans())
    def attempt(rule, extra, spoilt, as_update):
        arguments = {"prompt": "p", **rule, **extra, **spoilt}
        target = registry.create("target", every=600, key="b")
        last = registry.events(target.id)[-1].seq
        try:
            record = registry.update(target.id, **arguments) if as_update else registry.create(**arguments)
        except ScheduleError as error:
            assert isinstance(error, ValueError), error
            assert str(error).encode() and len(str(error)) < 1000
            assert registry.list() == [target] and not registry.events(after_seq=last)
            outcomes.append(False)
        else:
            assert record == registry.get(record.id) and record.last_error is None
            assert record.prompt == arguments["prompt"] and record.scheduled_at >= clock.now
            registry.run_now(record.id)
            assert registry.sweep() == (record.queue == "default")
            outcomes.append(True)
        finally:
            for left in registry.list():
                registry.delete(left.id)

    attempt()
    assert min(outcomes.count(True), outcomes.count(False)) >= 10
    assert verify(db) == []
    reached("fuzzed definitions", len(outcomes))


def test_every_awkward_value_in_every_argument_gives_a_result_or_an_input_error(db, clock, registries, reached):
    registry = registries(db, now=clock)
    registry.create("target", every=600, key="target")
    record, by_id = registry.get("target"), {"id": "sch-99"}
    cron = {"cron": "@daily", "time_zone": "Europe/Berlin"}
    calls = [
        *((registry.create, {"prompt": "p", **rule}) for rule in ({"after": 1}, {"at": "2031-01-01T00:00:00Z"}, cron)),
        (registry.create, {"prompt": "p", "every": 600}),
        *((getattr(registry, name), by_id) for name in ("get", "delete", "pause", "resume", "run_now", "update")),
        *((call, {"rec": record}) for call in (registry.renew, registry.complete, registry.retry)),
        *((call, {"limit": 1}) for call in (registry.list, registry.events, registry.claim)),
        (registry.create_many, {"items": []}),
        (registry.prune, {"older_than": 1}),
        (registry.preview, cron),
    ]
    tried, spoilt = 0, set()
    for call, good in calls:
        for name in inspect.signature(call).parameters.keys() - {"changes", "rule", "progress"}:
            if (call, name) in spoilt and name not in ("time_zone", "start", "until"):
                continue
            spoilt.add((call, name))
            selects = name in ("after", "at", "every", "cron")
            for index, value in enumerate(NASTY):
                try:
                    call(**{**({"prompt": "p", "time_zone": "UTC"} if selects else good), name: value})
                except ScheduleError as error:
                    assert isinstance(error, ValueError) and str(error).encode(), (call.__name__, name, index)
                tried += 1
    assert all(record.last_error is None for record in registry.list(status="all"))
    reached("awkward arguments tried", tried)


def test_any_rule_previews_in_order_or_is_refused(clock, deep):
    @examples(deep)
    @given(rules, st.dictionaries(st.sampled_from(["at", "cron", "time_zone", "start", "until"]), scalars, max_size=1))
    def attempt(rule, spoilt):
        try:
            times = preview(now=clock, min_interval=0, **rule | spoilt)
        except ScheduleError as error:
            assert isinstance(error, ValueError)
        else:
            assert times == sorted(set(times)) and times[0] > clock.now

    attempt()
