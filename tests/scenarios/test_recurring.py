"""`every` and `cron`, `start` and `until`, and previews of them."""

from datetime import timedelta

import pytest

from schedule_core import preview
from schedule_core.testing import ManualClock
from tests.scenarios.kit import DAY, HOUR, refused, t, times


def test_every_follows_its_anchor_however_long_the_runs_take(front, reg, host, clock):
    host.otherwise = lambda rec: clock.advance(70)
    rec = reg.create("p", every=timedelta(minutes=10))
    assert clock.run(reg, 2000) == 3
    assert host.occurrences == [t(600), t(1200), t(1800)] and {run.attempt for run in host.runs} == {1}
    rec = reg.get(rec.id)
    assert (rec.status, rec.scheduled_at, rec.dispatch_count) == ("scheduled", t(2400), 3)


@pytest.mark.parametrize("rule", [{"every": HOUR}, {"cron": "0 * * * *", "time_zone": "UTC"}], ids=["every", "cron"])
class TestEitherRule:
    def test_only_the_latest_missed_occurrence_runs_and_the_log_says_what_was_skipped(self, rule, reg, host, clock):
        rec = reg.create("p", **rule)
        clock.advance(5.5 * HOUR)
        assert [reg.sweep(), reg.sweep()] == [1, 0]
        assert host.occurrences == [t(5 * HOUR)] and reg.get(rec.id).scheduled_at == t(6 * HOUR)
        assert reg.events()[1].details == {"skipped_from": t(HOUR)}

    def test_a_board_that_boots_in_1970_runs_once_when_it_learns_the_time(self, rule, reg, host, clock):
        clock.set(0)
        reg.create("p", **rule)
        clock.set("9000-01-01T00:00:01Z")  # too far to count through
        assert [reg.sweep(), reg.sweep()] == [1, 0]
        assert host.occurrences == times("9000-01-01T00:00Z")

    def test_noon_does_not_run_again_when_the_clock_goes_back_two_minutes(self, rule, reg, host, clock):
        clock.advance(11 * HOUR)
        reg.create("p", **rule)
        clock.run(reg, HOUR + 1)
        clock.rewind(120)
        clock.run(reg, HOUR + 120)
        assert host.occurrences == [t(12 * HOUR), t(13 * HOUR)]

    def test_a_newer_occurrence_supersedes_one_that_keeps_failing(self, rule, reg, host, clock):
        host.answers = ["retry"]
        reg.create("p", **rule)
        clock.run(reg, HOUR)
        clock.advance(HOUR)
        clock.run(reg, 60)
        assert [(run.occurrence_at, run.attempt) for run in host.runs] == [(t(HOUR), 1), (t(2 * HOUR), 1)]

    def test_a_schedule_never_overlaps_itself(self, rule, worker, clock):
        slow, idle = worker(lease=DAY), worker()
        slow.create("p", **rule)
        clock.advance(HOUR)
        (run,) = slow.claim()
        clock.advance(2 * HOUR)
        assert idle.claim() == slow.claim() == [] and slow.complete(run)
        assert [rec.occurrence_at for rec in idle.claim()] == [t(3 * HOUR)]

    def test_start_and_until_are_both_included_and_then_it_is_finished(self, rule, reg, host, clock):
        rec = reg.create("p", **rule, start=t(3 * HOUR), until=t(5 * HOUR))
        clock.run(reg, DAY)
        assert host.occurrences == [t(3 * HOUR), t(4 * HOUR), t(5 * HOUR)]
        assert reg.get(rec.id).status == "dispatched"

    def test_a_late_worker_runs_the_last_occurrence_before_until(self, rule, reg, host, clock):
        reg.create("p", **rule, until=t(3 * HOUR) - timedelta(microseconds=1))
        clock.advance(DAY)
        assert (reg.sweep(), host.occurrences, reg.list()) == (1, [t(2 * HOUR)], [])

    def test_it_is_dispatched_when_the_calendar_ends(self, rule, reg, clock):
        clock.set("9999-12-31T22:00:00Z")
        rec = reg.create("p", **rule)
        assert clock.run(reg, 1.5 * HOUR) == 1 and reg.get(rec.id).status == "dispatched"


def test_a_start_in_the_past_anchors_every_and_makes_up_for_nothing(reg):
    assert reg.create("p", every=HOUR, start="2020-05-05 10:20", time_zone="Asia/Kolkata").scheduled_at == t(50 * 60)
    assert reg.create("p", every=HOUR, start=t(0)).scheduled_at == t(HOUR)


def test_a_restart_that_spans_half_past_eight_runs_it_once_late(front, worker, host, clock):
    before = worker(host)
    before.create("p", cron="30 8 * * *", time_zone="UTC")
    clock.run(before, 8 * HOUR)
    before.dispose()
    clock.advance(HOUR)
    clock.run(worker(host), HOUR)
    assert host.occurrences == [t(8.5 * HOUR)]


@pytest.mark.parametrize(
    ("line", "zone", "start", "expected"),
    [
        ("30 * * * *", "Europe/Helsinki", "2017-10-29T00:00", ["10-29T00:30", "10-29T01:30", "10-29T02:30"]),
        ("30 1 * * *", "America/New_York", "2026-11-01T00:00", ["11-01T05:30", "11-02T06:30"]),
        ("0 2 * * *", "America/New_York", "2017-03-11T08:00", ["03-12T07:00", "03-13T06:00"]),
        ("*/30 2 * * *", "America/New_York", "2017-03-11T08:00", ["03-13T06:00", "03-13T06:30"]),
        ("0 9 1-7 * 1", "UTC", "2026-06-01T00:00", [f"06-{day:02}T09:00" for day in (*range(1, 9), 15, 22, 29)]),
    ],
)
def test_cron_runs_at_the_times_that_its_preview_gave(line, zone, start, expected, reg, host, clock):
    clock.set(f"{start}:00Z")
    expected = times(*(f"{start[:5]}{time}Z" for time in expected))
    assert reg.preview(len(expected), cron=line, time_zone=zone) == expected
    reg.create("p", cron=line, time_zone=zone)
    clock.run(reg, expected[-1] - clock.now)
    assert host.occurrences == expected


@pytest.mark.parametrize(
    ("spellings", "days"),
    [
        (["0 0 * * 0", "0 0 * * 7", "0 0 * * SUN", " 00  00\t* * sunday\n", "@weekly", "@WEEKLY"], [5, 12, 19]),
        (["0 0 * * sat-sun", "0 0 * * 6-7", "0 0 * * 6,0", "0 0 * January Saturday-Sunday"], [4, 5, 11]),
        (["@daily", "@midnight", "0 0 * * sun-sat"], [1, 2, 3]),
        (["@monthly"], [31, 59, 90]),
        (["@yearly", "@annually"], [365, 730, 1096]),
    ],
)
def test_each_spelling_of_a_line_means_the_same(spellings, days, clock):
    for line in spellings:
        assert preview(3, cron=line, time_zone="UTC", now=clock) == [t(day * DAY) for day in days], line


def test_preview_takes_any_rule_and_stores_nothing(front, worker):
    reg = worker(min_interval=60)
    assert reg.preview(every=60) == [t(60 * n) for n in range(1, 6)]
    assert reg.preview(9, every=60, until=t(120)) == [t(60), t(120)]
    assert reg.preview(after=5) == reg.preview(at=t(5)) == [t(5)]
    with refused("frequency_too_high"):
        reg.preview(every=59)
    with refused("too_large"):
        reg.preview(10**9, every=60)
    assert reg.list(status="all") == reg.events() == []


def test_a_manual_clock_moves_only_when_told():
    clock = ManualClock("2030-01-01T01:00:00+01:00")
    assert (clock.now, clock()) == (t(0), t(0).timestamp())
    clock.advance(timedelta(days=1))
    clock.rewind(0.5)
    assert clock.now == t(DAY - 0.5)
    with refused("invalid_time_zone"):
        clock.set("2030-01-01 00:00")
    with refused("invalid_rule"):
        clock.advance(float("nan"))
    assert clock.now == t(DAY - 0.5)


def test_a_manual_clock_lives_through_a_week_stopping_at_each_due_time(reg, host, clock):
    woken = []
    host.otherwise = lambda rec: woken.append(clock.now)
    reg.create("standup", cron="0 9 * * MON-FRI", time_zone="Europe/Berlin")
    assert clock.run(reg, timedelta(weeks=1)) == 5
    assert woken == [t(day * DAY + 8 * HOUR) for day in (0, 1, 2, 3, 6)] and clock.now == t(7 * DAY)
