"""Bad input gets its code and a message that says what to change, and stores nothing."""

import inspect
from datetime import date, datetime, timedelta, tzinfo
from functools import reduce
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from schedule_core import JobSpec, ScheduleRegistry
from tests.scenarios.kit import DAY, refused, t

NAN, INF, MIB = float("nan"), float("inf"), 1 << 20
NEW_YORK = {"time_zone": "America/New_York"}


class WithoutFolds(tzinfo):
    """New York in the spring of 2030, from a library that gives a skipped time one offset, as dateutil does."""

    def utcoffset(self, time):
        return timedelta(hours=-5) + self.dst(time)

    def dst(self, time):
        return timedelta(hours=time.replace(tzinfo=None) >= datetime(2030, 3, 10, 2))


def nested(depth):
    return reduce(lambda inner, _: [inner], range(depth), 0)


def each(name, values, mention=None, **others):
    return [({**others, name: value}, name if mention is None else mention) for value in values]


endless = []
endless.append(endless)
NOT_DURATIONS = [NAN, INF, -INF, True, False, "soon", "6M", "-5m", b"60", [60], t(60)]
NOT_TIMES = [
    *("2030-02-30T00:00:00Z", "2031-02-29T00:00:00Z", "2030-13-01T00:00:00Z", "2030-06-01T24:00:00Z"),
    *("2030-06-30T23:59:60Z", "2030-06-01T00:00:00+05:60", "2030-06-01T00:00:00+24:00", "2030-06-01+05:00"),
    *("2030-W23-1T00:00:00Z", "20300601T000000Z", "2030-06-01T00:00:00Z!", "2030-06-01T00:00:00.Z", "2030-06-01"),
    *("\uff12030-06-01T00:00:00Z", "tomorrow", "", 1_900_000_000, date(2030, 6, 1)),
]
NOT_CRON = ["", "* * * *", "60 * * * *", "0 24 * * *", "0 0 0 * *", "0 0 * 13 *", "0 0 * * 8", "*/0 * * * *"]
NOT_CRON += ["0 0 * * funday", "@reboot", "0 0 ?? * *", "1,,2 * * * *", 5]
NOT_CRON += ["60-1 * * * *", "0 22-5/0 * * *", "0 0 5-0 * *", "0 0 * * 8-1", "0 0 * * FRI-MON#2", "0 0 * FRI-MON *"]
CASES = {
    "invalid_prompt": each("prompt", ["", " \t\n", "\ud800", "a\0b", None, 5, b"p"], after=1),
    "invalid_selector": [
        ({"time_zone": "UTC"}, "exactly one"),
        *each("after", [1, 0], "exactly one", at=t(5)),
        *each("cron", ["@daily"], "exactly one", every=600, time_zone="UTC"),
    ],
    "invalid_rule": [
        *each("after", NOT_DURATIONS),
        *each("every", [*NOT_DURATIONS, 0, -600]),
        *each("timeout", [*NOT_DURATIONS, 0, -1], after=1),
        *each("max_lateness", [*NOT_DURATIONS, -1], after=1),
        *each("max_attempts", [0, -1, 1.5, True, "3"], after=1),
        *each("at", NOT_TIMES),
        *each("start", NOT_TIMES, every=600),
        *each("until", [*NOT_TIMES, t(599)], every=600),
        *each("start", [t(5)], at=t(9)),
        *each("at", ["2030-03-10 02:30", datetime(2030, 3, 10, 2), "2030-03-10T02:30:00-05:00"], "skip", **NEW_YORK),
        *each("at", [datetime(2030, 3, 10, 2, 30, tzinfo=z) for z in (ZoneInfo("US/Eastern"), WithoutFolds())], "skip"),
        *each("at", ["2030-11-03 01:30"], "01:30:00-04:00", **NEW_YORK),
        *each("at", ["2030-11-03 01:30"], "01:30:00-05:00", **NEW_YORK),
        *each("at", ["2030-06-01T09:00:00-05:00"], "-04:00", **NEW_YORK),
        *each("cron", NOT_CRON, time_zone="UTC"),
        *each("cron", ["0 0 9 * * *"], "five fields", time_zone="UTC"),
        *each("cron", ["*/61 * * * *", "0 22-5/25 * * *", "0 0 */45 * *"], "every=", time_zone="UTC"),
        *each("cron", ["0 0 30 2 *", "0 0 31 4,6 *", "0 0 */20 * 1L"], "never matches", time_zone="UTC"),
        *each(
            "job", ["ls", {"kind": "shell"}, JobSpec("", "ls"), JobSpec("sh", None), JobSpec("sh", "\ud800")], after=1
        ),
        *each("payload", [NAN, [INF], {1: 2}, {"a"}, b"x", t(0), object(), "\ud800", {"\ud800": 1}], after=1),
        *each("key", ["", " ", "sch-7", " SCH-07", 7, "\ud800"], after=1),
        *each("queue", ["", None, 7], after=1),
        *each("created_by", ["", 7, "\ud800"], after=1),
    ],
    "invalid_time_zone": [
        *each("at", ["2030-06-01 09:00", datetime(2030, 6, 1)], "time_zone"),
        *each("start", ["2030-06-01 09:00"], "time_zone", every=600),
        *each("cron", ["@daily"], "time_zone"),
        *each("time_zone", ["EST", "MST", "+01:00", "", "localtime", "Factory", "right/UTC", "../x", 1], "", after=1),
        *each("time_zone", ["Europe/Berln", "berlin"], "Europe/Berlin'?", after=1),
    ],
    "not_future": [
        *each("after", [-1, -0.0001, timedelta(seconds=-1)], "2030-01-01T00:00:00"),
        *each("at", [t(0), t(-1)], "2030-01-01T00:00:00"),
        *each("until", [t(0)], every=600),
    ],
    "time_out_of_range": [
        *each("after", [1e12, 10**30, timedelta.max], "9999"),
        *each("every", [8000 * 366 * DAY], "9999"),
        *each("at", ["9999-12-31T23:59:59-01:00", "9999-12-31T23:59:59.9991Z", "0000-01-01T00:00:00Z"], "9999"),
    ],
    "frequency_too_high": [
        *each("every", [299.999, 1], "min_interval"),
        *each("cron", ["* * * * *", "0,4 9 1 1 *", "*/7 * * * *", "0,59 0,23 * * *"], "min_interval", time_zone="UTC"),
    ],
    "too_large": [
        *each("prompt", ["x" * (MIB + 1), "\u00e9" * (MIB // 2 + 1)], after=1),
        *each("job", [JobSpec("sh", "x" * (MIB + 1)), JobSpec("x" * 256, "ls")], after=1),
        *each("payload", ["x" * MIB, [0.123456789] * (MIB // 8), nested(65), endless], after=1),
        *(case for name in ("key", "queue", "created_by") for case in each(name, ["x" * 256], after=1)),
    ],
}


@pytest.mark.parametrize("code", CASES)
@pytest.mark.slow_on_postgres
def test_a_bad_definition_is_refused_by_create_and_by_update(code, reg):
    target = reg.create("target", after=5)
    for arguments, mention in CASES[code]:
        print(ascii(arguments)[:200])
        with refused(code, mention):
            reg.create(**{"prompt": "p"} | arguments)
        if arguments != {"time_zone": "UTC"}:  # the target has a rule already
            with refused(code, mention):
                reg.update(target.id, **arguments)
    assert reg.list(status="all") == [target] and len(reg.events()) == 1


def test_what_is_just_within_each_limit_is_accepted(reg):
    rec = reg.create("x" * MIB, every=300, key="k" * 255, payload=nested(64), job=JobSpec("sh", "y" * MIB))
    assert (len(rec.prompt), len(rec.job.command), rec.payload) == (MIB, MIB, nested(64))
    assert reg.create("p", at="9999-12-31T23:59:59.999Z").scheduled_at.year == 9999
    assert reg.create("p", after=1e-9).scheduled_at == t(0.001)
    assert reg.create("p", at=datetime(2030, 3, 10, 4, 30, tzinfo=WithoutFolds())).scheduled_at.hour == 8


def test_bad_arguments_to_other_calls_are_refused(front, reg):
    bad = {
        "list": [{"status": "late"}, {"limit": -1}, {"limit": True}, {"after_id": "key"}],
        "events": [{"after_seq": "1"}, {"id": 1}],
        "get": [{"id": 1}],
        "claim": [{"limit": 1.5}],
        "complete": [{"rec": "sch-1"}],
        "prune": [{"older_than": -1}, {"older_than": None}],
        "preview": [{"count": -1, "every": 600}, {"evry": 600}],
        "update": [{"id": "sch-1", "status": "dispatched"}],
        "run_forever": [{"drain": NAN}],
        "dispose": [{"timeout": -1}],
    }
    for name, cases in bad.items():
        for arguments in cases:
            with refused("invalid_rule"):
                getattr(reg, name)(**arguments)
    assert reg.create("still open", after=1).id == "sch-1"


def test_bad_options_are_refused_before_a_file_is_made(path):
    def generator(rec):
        yield

    bad = {
        "lease": [0, NAN, True],
        "poll": [0, INF, "0s"],
        "concurrency": [0, 1.5, True],
        "min_interval": [-1],
        "retention": [-1, NAN],
        "queues": [None, [""], [1]],
        "now": [5],
        "on_event": [5],
        "executor": [5, object(), dict, generator],
    }
    assert bad.keys() < inspect.signature(ScheduleRegistry).parameters.keys()
    for name, values in bad.items():
        for value in values:
            with refused("invalid_rule", name.removesuffix("s")):
                ScheduleRegistry(path, **{name: value})
    for db in ("", ":memory:", None):
        with refused("invalid_rule", "db"):
            ScheduleRegistry(db)
    assert list(Path(path).parent.iterdir()) == []


@pytest.mark.parametrize("content", [b"x", b"name,amount\n" * 500, b"SQLite format 3\0" + b"\xff" * 5000], ids=len)
def test_a_file_that_is_not_a_database_is_left_untouched(content, path):
    Path(path).write_bytes(content)
    with refused("store_error", path):
        ScheduleRegistry(path)
    assert Path(path).read_bytes() == content and list(Path(path).parent.iterdir()) == [Path(path)]
