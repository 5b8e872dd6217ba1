"""What people type, and how it is read back to them."""

import json
import time
from datetime import UTC, datetime, timedelta

import click
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from schedule_core import _words as words
from schedule_core import find_zone, parse_duration, preview
from schedule_core.cli import times
from schedule_core.cli.output import safe
from schedule_core.cli.reading import next_


@pytest.mark.parametrize(
    ("option", "text", "advice"),
    [("--after", "6M", "minutes or months"), ("--every", "1h30", "like 90, 10m"), ("--max-attempts", "0", "unlimited")],
)
def test_a_value_that_cannot_be_read_gets_advice(cli, option, text, advice):
    refusal = cli.refuses("add", "x", option, text)
    assert option in refusal and advice in refusal


@given(st.integers(0, 10**13))
def test_a_duration_that_is_shown_can_be_typed_back(ms):
    assert parse_duration(words.span(timedelta(milliseconds=ms))) == timedelta(milliseconds=ms)


@pytest.mark.parametrize(
    ("seconds", "text"), [(59.7, "1m"), (95, "1m 35s"), (21_599, "6h"), (93_000, "1d 2h"), (10**8, "3y")]
)
def test_relative_times_round_to_what_they_show(seconds, text):
    assert words.roughly(timedelta(seconds=seconds)) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        "17:30": "01 17:30",
        "9:00": "02 09:00",
        "12:00": "02 12:00",
        "5 pm": "01 17:00",
        "today 9:00": "01 09:00",
        "tomorrow at 5:30pm": "02 17:30",
        "tomorrow at 9": "02 09:00",
        "9am tomorrow": "02 09:00",
        "noon": "02 12:00",
        "midnight": "02 00:00",
        "friday noon": "04 12:00",
        "on fri, 17:00": "04 17:00",
        "tuesday 9:00": "08 09:00",
        "tuesday 13:00": "01 13:00",
        "next monday 9am": "07 09:00",
        "next tuesday 13:00": "08 13:00",
    }.items(),
)
def test_a_time_of_day_is_the_next_one_unless_a_day_is_named(text, expected):
    noon = datetime(2030, 1, 1, 12, tzinfo=find_zone("Asia/Tokyo"))
    assert times.local_time(text.upper(), noon) == f"2030-01-{expected}:00"


@pytest.mark.parametrize(
    "text", ["2099-03-01 9:00", "2099-03-01 9am", " 2099-03-01t09:00:00.000 ", "2099-03-01T09:00+01:00"]
)
def test_a_date_and_time_may_be_typed_loosely(text):
    rule = times.settle_rule({"at": text, "time_zone": "europe/berlin"})
    assert preview(**rule) == [datetime(2099, 3, 1, 8, tzinfo=UTC)]


@pytest.mark.parametrize("text", ["", "9", "25:00", "13pm", "01/03/2099 9:00"])
def test_a_time_is_never_guessed(text):
    with pytest.raises(click.UsageError, match="--at must look like"):
        times.settle_rule({"at": text, "time_zone": "UTC"})


@pytest.mark.parametrize(
    ("text", "why"),
    {
        "friday": "needs a time of day",
        "2099-03-01": "needs a time of day",
        "tomorrow at 5": "5am or 5pm",
        "friday midnight": "either end",
        "next friday 9am": "2030-01-04 or 2030-01-11",
    }.items(),
)
def test_an_ambiguous_time_is_refused_with_the_reason(text, why):
    with pytest.raises(times.UnclearTime, match=why):
        times.local_time(text.upper(), datetime(2030, 1, 1, 12, tzinfo=UTC))


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        "9:00": "2030-01-01 09",
        "13:00": "2029-12-31 13",
        "yesterday": "2029-12-31 00",
        "friday": "2029-12-28 00",
    }.items(),
)
def test_a_past_time_is_the_last_one(text, expected):
    assert times.local_time(text.upper(), datetime(2030, 1, 1, 12, tzinfo=UTC), past=True) == f"{expected}:00:00"


@pytest.mark.parametrize(
    ("option", "text", "seconds"),
    [("--at", "now", 0), ("--at", "In 20 minutes", 1200), ("--after", "in 2h", 7200), ("--every", "day", 86_400)],
)
def test_a_wait_may_be_typed_in_words(option, text, seconds):
    before = datetime.now(UTC)
    shown = CliRunner().invoke(next_, [option, text, "--tz", "Asia/Tokyo", "--json"], catch_exceptions=False).output
    first = datetime.fromisoformat(json.loads(shown)[0]) - timedelta(seconds=seconds)
    assert before - timedelta(milliseconds=1) <= first <= datetime.now(UTC) + timedelta(milliseconds=1)


@pytest.fixture
def unnamed_zone(monkeypatch):
    """Sets the process's zone, on a machine where tzlocal finds no name, as it does without /etc/localtime."""

    def follow(rule):
        monkeypatch.setenv("TZ", rule)
        time.tzset()

    monkeypatch.setattr("tzlocal.get_localzone_name", lambda: None)
    yield follow
    monkeypatch.undo()
    time.tzset()


def test_a_machine_with_no_zone_is_on_utc(unnamed_zone):
    unnamed_zone("")
    assert times.settle_rule({"cron": "@daily"})["time_zone"] == "UTC"


@pytest.mark.parametrize("rule", ["GMT0BST,M3.5.0/1,M10.5.0", "GMT0BST,M10.5.0,M3.5.0/1", "UTC-8"])
def test_a_zone_with_no_name_is_not_taken_for_utc_in_any_season(unnamed_zone, rule):
    unnamed_zone(rule)
    with pytest.raises(click.UsageError, match="no IANA name"):
        times.settle_rule({"cron": "@daily"})


@pytest.mark.parametrize(
    ("line", "plain"),
    {
        "0 9 ? * MON": "0 9 * * MON",
        "0 9 1 * ?": "0 9 1 * *",
        "0 22-2 * * *": "0 0,1,2,22,23 * * *",
        "50-10/10 23-5/3,12 * * *": "0,10,50 2,5,23,12 * * *",
        "0 9 30-2 NOV-FEB *": "0 9 1,2,30,31 1,2,11,12 *",
        "0 9 * * FRI-MON": "0 9 * * 1,5,6,7",
        "0 9 * * FRIDAY": "0 9 * * 5",
    }.items(),
)
def test_every_spelling_of_a_cron_line_is_put_into_the_right_words(line, plain):
    assert words.rule(None, line, "UTC") == words.rule(None, plain, "UTC") != f"{plain}, UTC time"


@pytest.mark.parametrize(
    ("line", "text"),
    {
        "0 9 * * sat-sun": "at 09:00 on Saturday and Sunday",
        "*/60 * * * *": "every 60th minute of every hour",
        "0 */24 * * *": "at minute 0 past every 24th hour",
        "@daily": "@daily",
        "0 99-1 * * *": "0 99-1 * * *",
    }.items(),
)
def test_a_cron_line_is_put_into_words_or_shown_as_it_is(line, text):
    assert words.rule(None, line, "UTC") == f"{text}, UTC time"


def test_only_what_a_terminal_would_act_on_is_escaped():
    assert safe("a\x1b[2J\x9b\r\n\u202e\x7f") == r"a\x1b[2J\x9b\r\n\u202e\x7f"
    ordinary = "\u4f60\u597d\u3000\U0001f468\u200d\U0001f469 [bold] C:\\new"
    assert safe(ordinary) == ordinary
