"""Cron against an oracle that, like the daemon, wakes every minute and looks at the clock."""

import random
from bisect import bisect_right
from calendar import monthrange
from datetime import date, datetime, time, timedelta
from itertools import pairwise

import pytest

from fuzz.zone_oracle import DAY, EPOCH, ZONES, changes, offset, utc
from schedule_core import ScheduleError, preview
from schedule_core._model import cron
from schedule_core._model.zones import find_zone
from schedule_core.testing import ManualClock

ODD_ZONES = [
    "America/New_York",
    "Europe/Dublin",  # its winter time is the exception
    "Australia/Lord_Howe",  # half an hour
    "Antarctica/Troll",  # two hours
    "America/Havana",  # at midnight
    "America/Santiago",  # back into the day before
    "America/Nuuk",  # forward into the day after
    "America/St_Johns",  # once at a minute past midnight
    "Pacific/Chatham",  # at a quarter to the hour
    "Pacific/Apia",  # lost a whole day
    "Pacific/Kwajalein",  # repeated 23 hours
    "Africa/Casablanca",
    "Asia/Kathmandu",
]
NAMES = {3: "jan feb mar apr may jun jul aug sep oct nov dec".split(), 4: "sun mon tue wed thu fri sat sun".split()}  # noqa: SIM905
RANGES = [(0, 59), (0, 23), (1, 31), (1, 12), (0, 7)]
STARS = ("*", "?")
SIZES = [60, 24, 31, 12, 7]


def field(rng, index, near=None):
    """Random text for a field together with the values that it means, so that the oracle parses nothing."""
    low, high = RANGES[index]

    def spelled(value):
        return NAMES[index][value - low] if index in NAMES and rng.random() < 0.4 else str(value)

    def round_the_end(first, last):
        """Count on from `first`, as round a dial, until `last` comes up."""
        dial = [*range(low, low + SIZES[index])] * 3
        return dial[first - low : dial.index(last, first - low) + 1]

    texts, values = [], set()
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        first = rng.randint(low, high) if near is None else (near + rng.randint(-1, 1)) % (high + 1)
        last, step = rng.randint(first, high), rng.choice([SIZES[index], 2, *rng.choices(range(1, high + 1), k=4)])
        star, wraps = rng.choice("**?"), []
        if first > low:
            before = rng.randrange(low, first)
            span, passed = f"{spelled(first)}-{spelled(before)}", round_the_end(first, before)
            wraps = [(span, passed), (f"{span}/{step}", passed[::step])]
        text, meant = rng.choice(
            [
                (star, range(low, high + 1)),
                (f"{star}/{step}", range(low, high + 1, step)),
                *[(spelled(first), [first])] * 3,
                (f"{first}-{spelled(last) if first else last}", range(first, last + 1)),  # 0-sun is only Sunday
                (f"{first}-{last}/{step}", range(first, last + 1, step)),
                *wraps,
            ]
        )
        texts.append(text)
        values.update(meant)
    return ",".join(texts), values


class Line:
    def __init__(self, fields):
        self.texts, (self.minutes, self.hours, self.days, self.months, weekdays) = zip(*fields, strict=True)
        self.weekdays = {day % 7 for day in weekdays}
        self.text = " ".join(self.texts)
        self.fixed = not self.texts[0].startswith(STARS) and not self.texts[1].startswith(STARS)

    def on(self, day):
        either = all if self.texts[2].startswith(STARS) or self.texts[4].startswith(STARS) else any
        return day.month in self.months and either([day.day in self.days, day.isoweekday() % 7 in self.weekdays])

    def matches(self, minute):
        return (
            minute % 60 in self.minutes
            and minute // 60 % 24 in self.hours
            and self.on(EPOCH + timedelta(days=minute // 1440))
        )

    def firings(self, readings):
        """A fixed time fires when the clock first reaches or passes it. Any other, whenever the clock reads it."""
        fired, highest = [], readings[0][1] - 1
        for second, minute in readings:
            if any(map(self.matches, range(highest + 1, minute + 1))) if self.fixed else self.matches(minute):
                fired.append(second)
            highest = max(highest, minute)
        return fired


def any_day():
    return [("*", set(range(low, high + 1))) for low, high in RANGES[2:]]


def check_around(name, change, rng, lines):
    readings = [(s, (s + offset(name, s)) // 60) for s in range(change - 2 * DAY, change + 2 * DAY, 60)]
    zone, hour, asked = find_zone(name), (change + offset(name, change - 1)) // 3600 % 24, 0
    for _ in range(lines):
        days = any_day() if rng.random() < 0.8 else [field(rng, 2), any_day()[1], field(rng, 4)]
        line = Line([field(rng, 0, rng.choice([None, 0, 30])), field(rng, 1, hour), *days])
        fired = [second * 1000 for second in line.firings(readings)]
        near = sorted(fired, key=lambda ms: abs(ms - change * 1000))[:6]
        times = [ms + nudge for ms in [change * 1000, *near] for nudge in (-1, 0, 1)]
        times += [change * 1000 + rng.randint(-span, span) for span in (3_600_000, 7_200_000, DAY * 1000) * 3]
        for ms in times:
            index, case = bisect_right(fired, ms), (line.text, name, utc(ms / 1000))
            following, last = cron.after(line.text, zone, ms), cron.latest(line.text, zone, ms)
            assert following == fired[index] if index < len(fired) else following > readings[-1][0] * 1000, case
            assert last == fired[index - 1] if index else last < readings[0][0] * 1000, case
        asked += 2 * len(times)
    return asked


def whole_minute_changes(name):
    found = changes(name, [2030])
    return [time for time in found if not (time % 60 or offset(name, time - 3 * DAY) % 60 or offset(name, time) % 60)]


@pytest.mark.parametrize("name", ODD_ZONES)
def test_next_and_latest_agree_with_the_daemon_around_clock_changes(name, seed, deep, reached):
    rng, found = random.Random(f"{seed} {name}"), whole_minute_changes(name)
    by_size = sorted(found, key=lambda time: offset(name, time) - offset(name, time - 1))
    chosen = found if deep else {by_size[0], by_size[-1], *found[-2:], rng.choice(found)}
    reached("cron answers checked", sum(check_around(name, change, rng, 15) for change in sorted(chosen)))


@pytest.mark.slow
def test_next_and_latest_agree_with_the_daemon_in_every_zone(seed, reached):
    rng = random.Random(seed)
    asked = sum(check_around(name, change, rng, 4) for name in ZONES for change in whole_minute_changes(name)[-2:])
    assert asked > 10_000
    reached("cron answers checked", asked)


def test_days_and_months_agree_with_a_walk_through_the_calendar(seed, deep, reached):
    rng, compared = random.Random(seed), 0
    days = [date(2030, 1, 1) + timedelta(days=n) for n in range(41 * 366)]
    for _ in range(5000 if deep else 200):
        minute, hour = rng.randint(1, 59), rng.randint(0, 23)
        line = Line([(str(minute), {minute}), (str(hour), {hour}), *(field(rng, index) for index in (2, 3, 4))])
        walk = (datetime.combine(day, time(hour, minute), utc(0).tzinfo) for day in days if line.on(day))
        expected = [moment for _, moment in zip(range(12), walk, strict=False)]
        if not expected:
            with pytest.raises(ScheduleError, match="never matches"):
                preview(cron=line.text, time_zone="UTC")
            continue
        assert preview(len(expected), cron=line.text, time_zone="UTC", now=ManualClock()) == expected, line.text
        for earlier, later in pairwise(int(moment.timestamp()) * 1000 for moment in expected):
            assert cron.latest(line.text, find_zone("UTC"), rng.randrange(earlier, later)) == earlier, line.text
        compared += len(expected)
    reached("cron answers checked", compared)


def test_min_interval_goes_by_the_two_closest_matches(seed, deep):
    rng = random.Random(seed)
    days = [date(2030, 1, 1) + timedelta(days=n) for n in range(29 * 366)]
    for _ in range(500 if deep else 25):
        line = Line([field(rng, 0), field(rng, 1), field(rng, 2), any_day()[1], field(rng, 4)])
        times = sorted(hour * 3600 + minute * 60 for hour in line.hours for minute in line.minutes)
        apart = min((b - a).days for a, b in pairwise(filter(line.on, days)))
        gap = min(b - a for a, b in pairwise([*times, apart * DAY + times[0]]))
        assert preview(1, cron=line.text, time_zone="UTC", min_interval=gap)
        with pytest.raises(ScheduleError, match="min_interval"):
            preview(1, cron=line.text, time_zone="UTC", min_interval=gap + 1)


def test_the_last_day_of_the_month_is_found_in_every_month():
    found = preview(48, cron="0 0 L * *", time_zone="UTC", now=ManualClock("2030-01-01T00:00:00Z"))
    months = [(year, month) for year in range(2030, 2034) for month in range(1, 13)]
    assert [moment.date() for moment in found] == [date(*month, monthrange(*month)[1]) for month in months]


@pytest.mark.parametrize("name", ["UTC", "Etc/GMT+12", "Etc/GMT-14"])
def test_the_calendar_can_be_used_to_both_its_ends(name):
    first = preview(2, cron="@hourly", time_zone=name, now=ManualClock("0001-01-02T00:30:00Z"))
    assert [moment.isoformat() for moment in first] == ["0001-01-02T01:00:00+00:00", "0001-01-02T02:00:00+00:00"]
    assert len(preview(9, cron="0 0 1 6 *", time_zone=name, now=ManualClock("9997-01-01T00:00:00Z"))) == 3
