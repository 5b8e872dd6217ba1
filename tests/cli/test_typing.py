"""What people type, and how it is read back to them."""

from datetime import UTC, datetime, timedelta

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

from schedule_core import find_zone, preview
from schedule_core.cli import parsing, words
from schedule_core.cli.output import hide_passwords, safe


@pytest.mark.parametrize(
    ("text", "seconds"),
    {
        "90": 90,
        "10m": 600,
        "1h30m": 5400,
        "2 days": 172_800,
        " 1 Hour, and 30 MINUTES ": 5400,
        "1.5h": 5400,
        ".5": 0.5,
        "250ms": 0.25,
        "1w 1d": 691_200,
        "\uff11\uff10m": 600,
    }.items(),
)
def test_durations_are_read_as_people_type_them(text, seconds):
    assert parsing.duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize("text", ["", "m", "-5m", "1h30", "1,5h", "1:30", "1e3", "nan", "5 m x", "1 month", "9" * 30])
def test_a_duration_is_never_guessed(text):
    with pytest.raises(ValueError, match=r"not a duration|year 9999"):
        parsing.duration(text)


@given(st.integers(0, 10**13))
def test_a_duration_that_is_shown_can_be_typed_back(ms):
    assert parsing.duration(words.span(timedelta(milliseconds=ms))) == timedelta(milliseconds=ms)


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
    }.items(),
)
def test_a_time_of_day_is_the_next_one_unless_a_day_is_named(text, expected):
    noon = datetime(2030, 1, 1, 12, tzinfo=find_zone("Asia/Tokyo"))
    assert parsing._local_time(text.upper(), noon) == f"2030-01-{expected}:00"


@pytest.mark.parametrize(
    "text", ["2099-03-01 9:00", "2099-03-01 9am", " 2099-03-01t09:00:00.000 ", "2099-03-01T09:00+01:00"]
)
def test_a_date_and_time_may_be_typed_loosely(text):
    rule = parsing.settle_rule({"at": text, "time_zone": "europe/berlin"})
    assert preview(**rule) == [datetime(2099, 3, 1, 8, tzinfo=UTC)]


@pytest.mark.parametrize("text", ["", "9", "25:00", "13pm", "tomorrow", "2099-03-01", "01/03/2099 9:00"])
def test_a_time_is_never_guessed(text):
    with pytest.raises(click.UsageError, match="--at must look like"):
        parsing.settle_rule({"at": text, "time_zone": "UTC"})


def test_a_weekend_is_put_into_words():
    assert words.rule(None, "0 9 * * sat-sun", "UTC") == "at 09:00 on Saturday and Sunday, UTC time"


def test_only_what_a_terminal_would_act_on_is_escaped():
    assert safe("a\x1b[2J\x9b\r\n\u202e\x7f") == r"a\x1b[2J\x9b\r\n\u202e\x7f"
    ordinary = "\u4f60\u597d\u3000\U0001f468\u200d\U0001f469 [bold] C:\\new"
    assert safe(ordinary) == ordinary


@pytest.mark.parametrize("password", ["s3cret", "s3@cr/et", "s3 cret", "12/s3", "s3:'x"])
def test_a_password_is_hidden_however_it_is_misspelt(password):
    for text in (f"(postgresql://u:{password}@h/d)", f"postgres+psycopg:/:{password}@h", "postgres://h?password=s3"):
        assert "s3" not in hide_passwords(text)


def test_an_error_keeps_its_host_and_user():
    message = 'cannot use postgresql://db:5432/app: no role "me@example"'
    assert hide_passwords(message) == message
