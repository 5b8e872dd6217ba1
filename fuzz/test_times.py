"""Times as users give them, against an oracle that only converts from UTC and does its own arithmetic."""

import random
from datetime import datetime, timedelta, timezone
from fractions import Fraction
from math import ceil

from hypothesis import given
from hypothesis import strategies as st

from fuzz.zone_oracle import DAY, EPOCH, ZONES, changes, data, offset, utc, zone
from schedule_core import ScheduleError, preview
from schedule_core.testing import ManualClock

LONG_AGO = ManualClock("0001-01-01T00:00:00Z")


def read(at, time_zone=None):
    """The instant, or the error."""
    try:
        return preview(at=at, time_zone=time_zone, now=LONG_AGO)[0]
    except ScheduleError as error:
        return error


def with_offset(local, seconds):
    return local.replace(tzinfo=timezone(timedelta(seconds=seconds)))


def check(name, reading, nearby):
    """Check one reading of a zone's clocks, and return at how many instants they show it."""
    local = EPOCH + timedelta(seconds=reading)
    real = [shift for shift in nearby if offset(name, reading - shift) == shift]
    got, case = read(local.isoformat(), name), (name, local)
    if len(real) == 1:
        assert got == read(local, name) == utc(reading - real[0]), case
    else:
        assert got.code == read(local, name).code == "invalid_rule", case
        assert all(with_offset(local, shift).isoformat() in str(got) for shift in real), case
    for fold in (0, 1):
        got = read(local.replace(tzinfo=zone(name), fold=fold))
        assert got == utc(reading - (max, min)[fold](real)) if real else got.code == "invalid_rule", case
    for shift in nearby:
        aware = with_offset(local, shift)
        got = read(aware if shift % 60 else aware.isoformat(), name)
        assert got == utc(reading - shift) if shift in real else got.code == "invalid_rule", case
    return len(real)


def test_local_times_are_read_rightly_in_every_zone_around_its_changes(seed, deep, reached):
    rng, seen, kinds = random.Random(seed), set(), [0, 0, 0]
    for name in ZONES:
        assert read("2030-01-15 12:00", f" {name.swapcase()} ") == datetime(2030, 1, 15, 12, tzinfo=zone(name))
        if data(name) in seen:  # another name for the same clocks
            continue
        seen.add(data(name))
        found = changes(name, [2027, 2030, 2100, 9998] if deep else [2030])
        for change in found if deep else {*found[-2:], *rng.sample(found, min(3, len(found)))}:
            nearby = {offset(name, change + step) for step in (-2 * DAY, -1, 0, 2 * DAY)}
            low, high = sorted(change + offset(name, time) for time in (change - 1, change))
            for reading in (low - 1, low, rng.randrange(low, high), high - 1, high, high + 5400):
                kinds[check(name, reading, nearby)] += 1
    assert min(kinds) > 1000
    for kind, count in zip(("skipped", "ordinary", "repeated"), kinds, strict=True):
        reached(f"{kind} local times checked", count)


def days_in(year, month):
    leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    return [31, 28 + leap, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month - 1]


def test_rfc_3339_is_read_strictly_and_rounded_up(seed, deep, reached):
    rng, accepted = random.Random(seed), 0
    for _ in range(500_000 if deep else 10_000):
        year = rng.choice([2, 1900, 2000, 2028, 2100, 9998, rng.randint(2, 9998)])
        month, day = rng.randint(0, 13), rng.choice([0, 1, 15, 28, 29, 30, 31, 32])
        hour, hours = (rng.choice([0, 23, 24, *rng.choices(range(24), k=5)]) for _ in range(2))
        minute, second, minutes = (rng.choice([0, 59, 60, *rng.choices(range(60), k=7)]) for _ in range(3))
        digits = "".join(rng.choices("0000159", k=rng.choice([0, 1, 3, 4, 6, 7, 12, 40])))
        sign = rng.choice("+-Zz")
        hours, minutes = (0, 0) if sign in "Zz" else (hours, minutes)
        text = f"{year:04}-{month:02}-{day:02}{rng.choice('Tt ')}{hour:02}:{minute:02}:{second:02}"
        text += f"{digits and '.'}{digits}{sign}" + ("" if sign in "Zz" else f"{hours:02}:{minutes:02}")
        got = read(text)
        real_day = 1 <= month <= 12 and 1 <= day <= days_in(year, month)
        if not real_day or max(hour, hours) > 23 or max(minute, second, minutes) > 59:
            assert got.code == "invalid_rule", text
            continue
        before = year - 1
        days = before * 365 + before // 4 - before // 100 + before // 400 + day - 1
        days += sum(days_in(year, earlier) for earlier in range(1, month))
        shift = (hours * 60 + minutes) * (-60 if sign == "-" else 60)
        exact = days * DAY + hour * 3600 + minute * 60 + second - shift + Fraction(f"0.{digits}0")
        assert got - LONG_AGO.now == timedelta(milliseconds=ceil(exact * 1000)), text
        accepted += 1
    assert accepted > 1000
    reached("RFC 3339 times checked", accepted)


@given(st.timedeltas(timedelta(microseconds=1), timedelta(days=3650)))
def test_a_duration_is_never_cut_short_and_means_the_same_in_seconds(span):
    clock = ManualClock()
    (due,) = preview(after=span, now=clock)
    assert span <= due - clock.now < span + timedelta(milliseconds=1)
    assert preview(after=span.total_seconds(), now=clock) == [due]


@given(st.datetimes(max_value=datetime(9999, 12, 30)))
def test_a_manual_clock_is_read_to_the_millisecond_in_any_year(local):
    clock = ManualClock(with_offset(local, 0))
    assert preview(after=0.001, now=clock) == [clock.now + timedelta(milliseconds=1)]
