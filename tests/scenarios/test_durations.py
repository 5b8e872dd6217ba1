"""Durations as text."""

from datetime import timedelta

import pytest

from schedule_core import parse_duration, preview
from tests.scenarios.kit import refused, t


@pytest.mark.parametrize(
    ("text", "seconds"),
    {
        "90": 90,
        "0": 0,
        "10m": 600,
        "1h30m": 5400,
        "1H30M": 5400,
        "2 days": 172_800,
        " 1 Hour, AND 30 MINUTES ": 5400,
        "1.5h": 5400,
        ".5": 0.5,
        "250ms": 0.25,
        "0.1ms": 0.001,
        "1w 1d": 691_200,
        "\uff11\uff10m": 600,
    }.items(),
)
def test_durations_are_read_as_people_type_them(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)


def test_a_duration_is_never_guessed():
    for text in ("", "m", "-5m", "1h30", "1,5h", "1:30", "1e3", "nan", "5 m x", "9" * 100_000):
        with refused("invalid_rule", "not a duration"):
            parse_duration(text)
    for text in ("6M", "6 M", "1M 2d", "1d 6M"):
        with refused("invalid_rule", "minutes or months"):
            parse_duration(text)
    for text in ("1 month", "2Y"):
        with refused("invalid_rule", "vary in length"):
            parse_duration(text)
    with refused("time_out_of_range", "9999"):
        parse_duration("9" * 30)


def test_a_schedule_takes_text_for_each_duration(front, reg):
    assert reg.create("p", after="10m").scheduled_at == t(600)
    rec = reg.create("p", every="1h30m", timeout="30s", max_lateness="1d", key="k")
    assert reg.create("p", every=5400, timeout=30, max_lateness=86_400, key="k") == rec
    assert reg.update(rec.id, every="2h").every == timedelta(hours=2)
    assert reg.prune("30 days") == 0


def test_a_registry_and_a_manual_clock_take_text_for_each_duration(registries, path, clock):
    options = {"lease": "2m", "poll": "500ms", "min_interval": "1m", "retention": "1w"}
    reg = registries(path, executor=lambda rec: None, now=clock, autostart=False, **options)
    reg.create("p", every="1m")
    assert clock.run(reg, "5m") == 5
    clock.advance("1h")
    clock.rewind("30m")
    assert reg.claim()[0].lease_until == t(37 * 60)
    assert preview(1, every="2s", min_interval="1s", now=clock) == [t(35 * 60 + 2)]
    reg.dispose("0s")
