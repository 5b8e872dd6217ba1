"""Zones by name, the hints for what is no zone, and the object that `find_zone` gives."""

import copy
import pickle
import re
from datetime import datetime, timedelta, timezone

import pytest

from schedule_core import InputError, find_zone


def suggested(name):
    """The zones that the refusal of this name suggests, apart from the example that any refusal may give."""
    with pytest.raises(InputError) as refusal:
        find_zone(name)
    advice = str(refusal.value).partition(": ")[2].replace("like 'Europe/Berlin'", "")
    return re.findall(r"'(.+?)'", advice)


@pytest.mark.parametrize(("name", "hours"), {"GMT": 0, "Japan": 9, "Singapore": 8, "CET": 2, "EST5EDT": -4}.items())
def test_an_iana_name_needs_no_area(name, hours):
    zone = find_zone(name.lower())
    assert (zone.key, zone.utcoffset(datetime(2030, 7, 1))) == (name, timedelta(hours=hours))


@pytest.mark.parametrize("hours", [*range(-12, 0), *range(1, 15)])
def test_the_hint_for_an_offset_is_a_zone_with_that_offset(hours):
    forms = ("GMT{:+}", "utc{:+}", "UTC {:+}", "GMT{:+03}:00", "{:+03}:00", "{:+03}00")
    for name in (*(form.format(hours) for form in forms), timezone(timedelta(hours=hours))):
        (hint,) = suggested(name)
        assert find_zone(hint).utcoffset(datetime(2030, 1, 1)) == timedelta(hours=hours)


@pytest.mark.parametrize(
    ("name", "meant"),
    {
        "EST": ["America/New_York"],
        "mst": ["America/Denver", "America/Phoenix"],
        "CST": ["America/Chicago", "Asia/Shanghai"],
        "WEST": ["Europe/Lisbon"],
        "Asia/Beijing": ["Asia/Shanghai"],
        "Asia/Mumbai": ["Asia/Kolkata"],
        "America/San Francisco": ["America/Los_Angeles"],
        "Europe-Berlin": ["Europe/Berlin"],
        "Europe/Tokio": ["Asia/Tokyo"],
        "America/Austin": [],
        "GMT+5:30": [],
        "Etc/GMT+15": [],
        "Etc/GMT8": [],
        "WAT": [],
    }.items(),
)
def test_a_hint_names_what_was_meant_or_nothing(name, meant):
    assert suggested(name) == meant


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_zone_that_is_pickled_or_copied_still_comes_from_the_tzdata_package(duplicate):
    zone = find_zone("Europe/Berlin")
    assert duplicate(zone) is zone
    assert duplicate(datetime(2030, 7, 1, tzinfo=zone)).tzinfo is zone
