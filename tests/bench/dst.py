"""Local times that a clock change skips or repeats, in every zone: what we do, and what the standard library does."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from importlib.resources import files

from schedule_core import ScheduleError, find_zone, preview

QUARTER = timedelta(minutes=15)


def count(year):
    """The truth comes from walking through UTC and reading the local clock, which is never ambiguous."""
    found = Counter()
    for name in [name for name in files("tzdata").joinpath("zones").read_text().split() if "/" in name]:
        zone = find_zone(name)
        for day in (datetime(year, 1, 1, tzinfo=UTC) + timedelta(days=n) for n in range(365)):
            if day.astimezone(zone).utcoffset() == (day + timedelta(days=1)).astimezone(zone).utcoffset():
                continue
            readings = {}
            for instant in (day + n * QUARTER for n in range(-96, 192)):
                readings.setdefault(instant.astimezone(zone).replace(tzinfo=None, fold=0), []).append(instant)
            for local in (min(readings) + n * QUARTER for n in range(48, 240)):
                truth = readings.get(local, [])
                try:
                    ours = preview(at=local, time_zone=name, now=lambda: 0)
                except ScheduleError:
                    ours = []
                kind = ("skipped", "plain", "repeated")[len(truth)]
                right = truth if kind == "plain" else []
                found[kind] += 1
                found[f"{kind}, ours wrong"] += ours != right
                found[f"{kind}, naive wrong"] += [local.replace(tzinfo=zone).astimezone(UTC)] != right
    return found
