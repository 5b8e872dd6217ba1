"""Moving a store, between any two kinds of database."""

import os

import pytest

from schedule_core import JobSpec, ScheduleError, copy, verify
from tests.rigs.stores import sql

pytestmark = pytest.mark.postgres

TEXT = "é 🙂 ' \" \\ %s :now\n"


@pytest.fixture(params=["sqlite", "postgres"])
def target(request, server, tmp_path):
    return server.new_store() if request.param == "postgres" else str(tmp_path / "target.db")


def contents(registry):
    return registry.list(status="all"), registry.events(), registry.stats()


def test_a_copy_is_the_same_store_and_goes_on_from_there(db, target, registries, clock):
    old = registries(db, now=clock)
    old.create(TEXT, after=1, key="held", payload={"z": [2**70, 1e-7, "\0"], "a": None}, job=JobSpec("shell", TEXT))
    old.create("retried", after=1, max_attempts=3, created_by="ann")
    old.create("skipped", every=300)
    old.pause(old.create("paused", cron="0 9 * * *", time_zone="Europe/Berlin").id)
    old.delete(old.create("cancelled", after=1).id)
    old.create_many([{"prompt": "many", "after": 86400, "queue": "other"}] * 450)
    clock.advance(1000)
    _, retried, skipped = old.claim(3)
    assert old.retry(retried, TEXT) and old.complete(skipped)
    before, heard = contents(old), []

    assert copy(db, target, progress=heard.append) == 455
    new = registries(target, now=clock)
    assert contents(new) == contents(old) == before
    assert new.get("held").payload == old.get("held").payload
    assert sum(heard) == 455 + len(before[1])
    clock.advance(60)
    assert [(record.id, record.token) for record in new.claim(9)] == [("sch-1", 2), ("sch-2", 2)]
    assert verify(target) == []


@pytest.mark.parametrize("kept", [0, 1])
def test_numbers_that_were_pruned_are_not_given_out_again(db, target, registries, clock, kept):
    old = registries(db, now=clock)
    for id in old.create_many([{"prompt": "x", "after": 60}] * 3)[kept:]:
        old.delete(id)
    last = old.events()[-1].seq
    old.prune(0)
    assert copy(db, target) == kept
    new = registries(target, now=clock)
    assert new.create("x", after=60).id == "sch-4"
    assert new.events("sch-4")[0].seq > last


def test_a_target_that_is_not_empty_is_refused_and_untouched(db, target, registries, clock):
    registries(db).create_many([{"prompt": "x", "after": 60}] * 3)
    new = registries(target, now=clock)
    new.delete(new.create("finished", after=60).id)
    before = contents(new)
    for source in (db, target):
        with pytest.raises(ScheduleError, match="empty"):
            copy(source, target)
    assert contents(new) == before and new.create("x", after=60).id == "sch-2"


def test_an_interrupted_copy_leaves_nothing_and_can_be_run_again(db, target, registries):
    def interrupt(_):
        raise KeyboardInterrupt

    registries(db).create("x", after=60)
    with pytest.raises(KeyboardInterrupt):
        copy(db, target, progress=interrupt)
    assert copy(db, target) == 1 and verify(target) == []


def test_a_source_in_use_is_copied_as_of_one_moment(db, target, registries):
    old = registries(db)
    old.create("x", after=60)
    assert copy(db, target, progress=lambda _: old.delete("sch-1")) == 1
    assert registries(target).get("sch-1").status == "scheduled" and verify(target) == []


def test_a_schedule_made_in_the_target_meanwhile_gets_a_number_of_its_own(db, url, registries):
    registries(db).create_many([{"prompt": "x", "after": 60}] * 3)
    new, made = registries(url), []
    assert copy(db, url, progress=lambda _: made.append(new.create("meanwhile", after=60).id)) == 3
    assert made == ["sch-4", "sch-5"] and verify(url) == []


def test_a_missing_source_makes_no_target(db, path):
    with pytest.raises(ScheduleError):
        copy(db, path)
    assert not os.path.exists(path)


@pytest.mark.parametrize("damage", ["payload = '{'", "prompt = 'a' || char(0)"])
def test_a_row_that_the_target_cannot_hold_is_named(path, url, registries, damage):
    registries(path).create_many([{"prompt": "x", "after": 60}] * 3)
    sql(path, f"UPDATE schedules SET {damage} WHERE id = 2")
    with pytest.raises(ScheduleError, match="sch-1 to sch-3"):
        copy(path, url)
    assert registries(url).list(status="all") == []
