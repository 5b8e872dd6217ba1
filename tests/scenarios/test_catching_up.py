"""`catch_up="all"` and `spread`."""

from datetime import timedelta

import pytest

from tests.scenarios.kit import DAY, HOUR, kinds, t

RULES = pytest.mark.parametrize("rule", [{"every": DAY}, {"cron": "@daily", "time_zone": "UTC"}], ids=["every", "cron"])
BILLING = {"catch_up": " All", "max_attempts": 2, "key": "billing"}


def days(host):
    return [(run.occurrence_at - t(0)) / timedelta(days=1) for run in host.runs]


@RULES
def test_every_missed_day_runs_in_order_and_a_bad_one_blocks_no_other(front, reg, worker, host, clock, rule):
    host.otherwise = lambda rec: "retry" if rec.occurrence_at == t(2 * DAY) else None
    reg.create("bill", **rule, **BILLING)
    clock.advance(4.5 * DAY)
    assert [len(worker().claim(9)) for _ in range(2)] == [1, 0], "one at a time"
    clock.advance(60)
    clock.run(reg, DAY)
    assert days(host) == [1, 2, 2, 3, 4, 5] and [run.attempt for run in host.runs] == [2, 1, 2, 1, 1, 1]


@RULES
def test_max_lateness_bounds_how_far_back_it_goes_and_the_rest_is_one_entry(reg, host, clock, rule):
    reg.create("bill", **rule, **BILLING, max_lateness="2d")
    clock.advance(10.5 * DAY)
    clock.run(reg, 0)
    (missed,) = [event for event in reg.events() if event.kind == "missed"]
    assert (days(host), missed.details["skipped_from"], missed.occurrence_at) == ([9, 10], t(DAY), t(8 * DAY))


@RULES
def test_only_the_newest_thousand_are_made_up_for(reg, clock, rule):
    reg.create("bill", **rule, **BILLING)
    clock.advance(5000 * DAY)
    assert reg.claim()[0].occurrence_at == t(4001 * DAY) and kinds(reg) == ["create", "missed", "claim"]
    assert (reg.events()[1].details["skipped_from"], reg.events()[1].occurrence_at) == (t(DAY), t(4000 * DAY))


@RULES
def test_a_full_backlog_that_becomes_a_one_shot_drops_its_excess_in_one_entry(reg, clock, rule):
    reg.create("bill", **rule, **BILLING)
    clock.advance(5000.5 * DAY)
    reg.update("billing", after=0, catch_up=None)
    assert reg.claim()[0].occurrence_at == t(4002 * DAY) and kinds(reg) == ["create", "update", "missed", "claim"]


@RULES
def test_a_full_backlog_that_lies_ahead_of_the_clock_holds_up_no_other_schedule(reg, clock, rule):
    reg.create("bill", **rule, **BILLING)
    clock.advance(5000 * DAY)
    reg.pause("billing")
    clock.rewind(5000 * DAY)
    reg.update("billing", every=HOUR)
    reg.resume("billing")
    other = reg.create("other", after=2 * HOUR)
    clock.advance(2 * HOUR)
    assert [rec.id for rec in reg.claim(2)] == [other.id]
    assert [event.occurrence_at for event in reg.events() if event.kind == "missed"] == [t(2 * HOUR)]


@RULES
def test_what_is_owed_survives_run_now_an_edit_and_a_pause(reg, host, clock, rule):
    reg.create("bill", **rule, **BILLING)
    clock.advance(1.5 * DAY)
    reg.run_now("billing")
    clock.advance(DAY)
    reg.update("billing", cron="0 6 * * *", time_zone="UTC")
    clock.advance(DAY)
    reg.pause("billing")
    clock.advance(2 * DAY)
    reg.resume("billing")
    clock.run(reg, DAY)
    assert days(host) == [1, 1.5, 2, 3.25, 6.25]


@RULES
def test_a_corrected_clock_does_not_silence_it(reg, host, clock, rule):
    reg.create("bill", **rule, **BILLING)
    clock.advance(30 * DAY)
    assert clock.run(reg, 0) == 30
    clock.rewind(29.5 * DAY)
    assert clock.run(reg, DAY) == 1 and days(host)[-1] == 1


@RULES
def test_spread_delays_each_run_by_one_offset_and_keeps_the_rules_own_time(front, reg, host, clock, rule):
    rec = reg.create("digest", **rule, spread="30m", max_lateness=0, key="digest")
    offset = rec.scheduled_at - t(DAY)
    assert timedelta(0) < offset < rec.spread == timedelta(minutes=30)
    clock.run(reg, DAY + offset.total_seconds() - 0.001)
    assert not host.runs
    assert reg.create("reworded", **rule, spread="30m", max_lateness=0, key="digest").scheduled_at == rec.scheduled_at
    assert clock.run(reg, DAY + 1) == 2 and days(host) == [1, 2]
    assert [event.at - offset for event in reg.events() if event.kind == "claim"] == [t(DAY), t(2 * DAY)]


@pytest.mark.parametrize("keyed", [True, False])
def test_many_schedules_are_spread_evenly(reg, keyed):
    items = [
        {"prompt": "p", "every": DAY, "spread": "10m", "key": f"digest:{n}" if keyed else None} for n in range(500)
    ]
    reg.create_many(items)
    minutes = [rec.scheduled_at.minute for rec in reg.list()]
    assert set(minutes) == set(range(10)) and all(25 < minutes.count(minute) < 75 for minute in range(10))


def test_an_edit_while_a_run_waits_out_its_spread_neither_drops_it_nor_brings_it_forward(reg, host, clock):
    rec = reg.create("p", every=DAY, spread=HOUR, key="digest")
    clock.advance(DAY + 1)
    assert reg.update(rec.id, every=2 * DAY).scheduled_at == rec.scheduled_at
    assert reg.sweep() == 0 and clock.run(reg, HOUR) == 1 and days(host) == [1]


def test_run_now_is_not_spread(reg, host, clock):
    reg.run_now(reg.create("p", every=DAY, spread=HOUR).id)
    assert reg.sweep() == 1 and host.occurrences == [t(0)]


def test_skipped_times_are_logged_when_the_first_of_them_was_owed_already(reg, clock):
    reg.create("p", key="k", every=HOUR, start=t(-HOUR))
    reg.run_now("k")  # which owes this very moment
    clock.advance(-1)
    reg.update("k", every=2 * HOUR, start=t(0))
    clock.advance(7 * HOUR)
    reg.update("k", every=3 * HOUR)
    assert reg.events("k")[-1].details["skipped_from"] == t(2 * HOUR)
