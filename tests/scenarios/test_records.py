"""Creating, finding, listing and deleting schedules, and reading the log."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from schedule_core import JobSpec, Retry
from tests.scenarios.kit import DAY, HOUR, kinds, prompts, refused, t


def test_every_argument_comes_back_as_a_field_after_a_restart(front, worker):
    plain = {"job": JobSpec("shell", "./backup.sh", "nightly", "/srv"), "payload": {"n": [1, 2.5, None, True]}}
    plain |= {"cron": "0 9 * * MON-FRI", "time_zone": "Europe/Berlin", "start": t(DAY), "until": t(9 * DAY)}
    plain |= {"created_by": "ops", "key": "backup", "queue": "slow", "max_attempts": 3}
    plain |= {"timeout": timedelta(minutes=5), "max_lateness": timedelta(hours=1)}
    plain |= {"backoff": (timedelta(seconds=1),), "spread": None}
    first = worker()
    made = first.create("backup", **plain)
    first.dispose()
    assert worker().get("sch-1") == made
    assert made.to_dict() == plain | {
        "id": "sch-1",
        "prompt": "backup",
        "rule": "cron",
        "action": "job",
        "status": "scheduled",
        "scheduled_at": t(DAY + 8 * HOUR),
        "created_at": t(0),
        "running": False,
        "catch_up": "latest",
        "attempt": 0,
        "token": 0,
        "dispatch_count": 0,
        **dict.fromkeys(["every", "occurrence_at", "claimed_by", "lease_until", "dispatched_at", "last_error"]),
    }
    assert made.scheduled_at.utcoffset() == timedelta(0)


def test_a_record_cannot_be_changed(reg):
    rec = reg.create("p", after=1, payload={"list": []})
    for name in ("prompt", "status", "id", "novel"):
        with pytest.raises(AttributeError):
            setattr(rec, name, "x")
    rec.payload["list"].append(1)
    assert (rec.payload, rec.action, rec.rule, rec.queue) == ({"list": []}, "remind", "after", "default")


def test_users_text_stays_text(reg, host, clock):
    texts = [
        "'); DROP TABLE schedules; --",
        "%s %(now)s :now ? {id}",
        'a\nb\r\n"c"\\u0000\\',
        "\U0001f600\u2028\x1b[2J",
    ]
    for text in texts:
        reg.create(text, after=1, key=text, created_by=text, payload={text: text + "\0"}, job=JobSpec(text, text))
        assert reg.list(created_by=text) == [reg.get(text)]
    clock.run(reg, 1)
    found = [(rec.prompt, rec.payload, rec.job.command) for rec in host.runs]
    assert found == [(text, {text: text + "\0"}, text) for text in texts]


def test_input_as_people_type_it_means_what_clean_input_means(reg):
    berlin = [" europe/berlin ", "EUROPE/BERLIN", ZoneInfo("Europe/Berlin")]
    spellings = [
        *({"at": at} for at in ("2030-01-01T08:00:00Z", " 2030-01-01t08:00:00.000z\n", "2030-01-01 09:00:00+01:00")),
        *({"at": "2030-01-01 09:00", "time_zone": zone} for zone in berlin),
        {"at": "2030-01-01T09:00:00+01:00", "time_zone": "Europe/Berlin"},
        {"at": datetime(2030, 1, 1, 3), "time_zone": "America/New York"},
        {"at": datetime(2030, 1, 1, 8), "time_zone": UTC},
        *({"after": after} for after in (8 * HOUR, 8.0 * HOUR, timedelta(hours=8))),
    ]
    assert {reg.create("p", **rule).scheduled_at for rule in spellings} == {t(8 * HOUR)}
    assert reg.get(" SCH-1 ").id == "sch-1"
    assert reg.create("p", after=1, job=JobSpec("shell", "ls", cwd=Path("srv"))).job.cwd == "srv"


def test_half_past_four_on_a_dst_day_is_accepted(reg):
    for day, hour in (("2030-03-10", 8), ("2030-11-03", 9)):
        rec = reg.create("p", at=f"{day} 04:30", time_zone="America/New_York")
        assert rec.scheduled_at.isoformat() == f"{day}T{hour:02}:30:00+00:00"


def test_create_many_is_all_or_nothing(front, reg):
    good = [{"prompt": "a", "after": 1}, {"prompt": "b", "every": 600}]
    with refused("invalid_rule", "item 2"):
        reg.create_many([*good, {"prompt": "c", "after": "soon"}])
    with refused("not_future"):
        reg.create_many([*good, {"prompt": "k", "after": 1, "key": "k"}, {"prompt": "c", "at": t(0)}])
    with refused("invalid_rule", "'evry'"):
        reg.create_many([{"prompt": "c", "evry": 600}])
    assert reg.list(status="all") == reg.events() == reg.create_many([]) == []
    assert prompts(map(reg.get, reg.create_many(iter(good)))) == ["a", "b"]


def test_list_shows_unfinished_schedules_in_creation_order_and_selects_others(front, reg, host, clock):
    reg.create("scheduled", after=99, created_by="ann")
    reg.create("overdue", after=2)
    reg.pause(reg.create("paused", after=1, created_by="ann").id)
    reg.create("dispatched", after=1, created_by="ann")
    reg.create("failed", after=1, max_attempts=1)
    reg.delete(reg.create("cancelled", after=1).id)
    host.answers = ["done", "retry"]
    clock.run(reg, 1)
    clock.advance(1)
    assert prompts(reg.list()) == ["scheduled", "overdue", "paused"]
    for rec in reg.list(status="all"):
        assert rec.status == rec.prompt and reg.list(status=rec.status) == [rec]
    assert prompts(reg.list(status=["failed", "overdue"])) == ["overdue", "failed"]
    assert prompts(reg.list(created_by="ann")) == ["scheduled", "paused"]
    assert prompts(reg.list(status="all", after_id="sch-2", limit=3)) == ["paused", "dispatched", "failed"]
    assert reg.list(limit=0) == reg.list(created_by="bob") == []


def test_delete_is_true_once(front, reg, clock):
    kept, gone = reg.create("kept", after=1), reg.create("gone", after=1)
    assert [reg.delete(gone.id), reg.delete(gone.id), reg.delete("sch-9"), reg.delete("what")] == [True, *[False] * 3]
    assert clock.run(reg, 5) == 1
    assert reg.delete(kept.id) is False
    assert [rec.status for rec in reg.list(status="all")] == ["dispatched", "cancelled"]
    assert reg.get("sch-9") is None


def test_the_log_tells_the_story_oldest_first_and_can_be_followed(front, reg, host, clock):
    reg.create("a", after=5)
    reg.delete(reg.create("b", after=5).id)
    host.answers = [Retry("no route", after=1)]
    clock.run(reg, 10)
    story = [(event.kind, event.at) for event in reg.events("sch-1")]
    assert story == [("create", t(0)), ("claim", t(5)), ("retry", t(5)), ("claim", t(6)), ("dispatch", t(6))]
    assert reg.events("sch-1")[2].details.items() >= {"error": "no route", "retry_at": t(6)}.items()
    assert kinds(reg, "sch-2") == ["create", "delete"] and kinds(reg, "sch-3") == []
    followed = reg.events(limit=2)
    while page := reg.events(after_seq=followed[-1].seq, limit=2):
        followed += page
    assert followed == reg.events() == sorted(followed) and len(followed) == 7
