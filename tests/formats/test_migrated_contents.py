"""What a migrated store holds, and what it goes on to do. Release 0.1 writes each one."""

from datetime import UTC, datetime, timedelta

import pytest

from schedule_core import copy, migrate, verify
from schedule_core._db.tables import TABLES
from tests.formats.old_process import HOUR, contents, go_on
from tests.rigs.stores import is_postgres, sql


def hour(number):
    return datetime(2030, 1, 1, tzinfo=UTC) + timedelta(hours=number)


@pytest.fixture
def after(db, old_release, registries, clock):
    """Runs code under 0.1, with a registry `r`. Returns ours on the migrated store, and the list of its runs."""

    def migrated(code):
        old = old_release(db)
        old("r = ScheduleRegistry(db, now=clock, lease=600)\nNone")
        old(code)
        clock.set(old("clock.now.isoformat()"))
        assert migrate(db)
        runs = []
        return registries(db, executor=runs.append, now=clock, autostart=False), runs

    return migrated


def occurrences(runs, id):
    return [(run.occurrence_at, run.attempt) for run in runs if run.id == id]


@pytest.mark.parametrize("number", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_any_past_is_kept_whole_and_verifies_across_both_formats(db, old_release, registries, clock, seed, number):
    old = old_release(db)
    told = old(f"r, attempts = live(db, clock, {seed + number}, 300)\nattempts")
    before = old("contents(r)")
    clock.set(old("clock.now.isoformat()"))
    assert migrate(db)

    registry = registries(db, executor=lambda _: None, now=clock, autostart=False)
    now, kept = contents(registry), len(before["events"])
    assert now["records"] == before["records"]
    assert now["events"][:kept] == before["events"]
    assert {event["kind"] for event in now["events"][kept:]} == {"snapshot"}
    assert verify(db) == []

    whole = "schedule IN (SELECT schedule FROM schedule_events WHERE kind = 'create')"
    claims = sql(db, f"SELECT 'sch-' || schedule, token, attempt FROM schedule_events WHERE kind = 'claim' AND {whole}")
    assert claims and set(claims) <= set(map(tuple, told))
    ends = sql(
        db,
        f"""SELECT ending.attempt = claim.attempt AND ending.claimed_at = claim.at
        FROM schedule_events ending JOIN schedule_events claim USING (schedule, token)
        WHERE claim.kind = 'claim' AND ending.kind IN ('dispatch', 'retry', 'failed', 'release') AND {whole}""",
    )
    assert set(ends) == {(True,)}

    clock.run(registry, 3 * HOUR)
    assert registry.list(status="overdue") == []
    assert verify(db) == []
    completed = sql(db, "SELECT schedule, occurrence_at FROM schedule_events WHERE kind = 'dispatch'")
    assert len(completed) == len(set(completed))


@pytest.mark.slow
@pytest.mark.parametrize("number", range(3))
def test_a_migrated_store_runs_what_the_old_release_would_have_run(path, old_release, registries, clock, seed, number):
    control, migrated = old_release(f"{path}-control"), old_release(path)
    for old in control, migrated:
        old(f"live(db, clock, {seed + number}, 300)\nNone")
    clock.set(migrated("clock.now.isoformat()"))
    assert migrate(path)
    expected = control("go_on(ScheduleRegistry(db, now=clock), clock)")
    registry = registries(path, now=clock)
    # 0.1 dropped a run in flight if its schedule was resumed meanwhile, and the lease was then lost.
    in_flight = {f"{record.id} {record.occurrence_at}" for record in registry.list() if record.claimed_by}
    ran = go_on(registry, clock)
    assert expected and [run for run in ran if run in expected or run not in in_flight] == expected


def test_what_was_begun_or_added_is_still_owed_and_runs_once(after, db, clock):
    registry, runs = after("""
        for name in ("leased", "in retry", "retimed", "extra", "last"):
            r.create(name, every=HOUR, until="2030-01-01T01:30:00Z" if name == "last" else None)
        clock.advance(HOUR)
        leased, in_retry, retimed, extra, last = r.claim(5)
        r.retry(in_retry, "no luck")
        r.update(retimed.id, every=HOUR // 2)
        r.complete(extra)
        r.run_now(extra.id)
    """)
    assert registry.sweep() == 0  # the leases are kept, and so is the delay
    clock.run(registry, 600)
    clock.run(registry, HOUR - 600)
    assert occurrences(runs, "sch-1") == occurrences(runs, "sch-2") == [(hour(1), 2), (hour(2), 1)]
    assert occurrences(runs, "sch-3") == [(hour(1.5), 1), (hour(2), 1)]
    assert occurrences(runs, "sch-4") == [(hour(1) + timedelta(milliseconds=1), 1), (hour(2), 1)]
    assert occurrences(runs, "sch-5") == [(hour(1), 2)] and registry.get("sch-5").status == "dispatched"
    assert verify(db) == []


def test_a_begun_occurrence_survives_an_edit_after_the_migration(after, clock):
    registry, runs = after("""
        r.create("x", every=HOUR)
        clock.advance(HOUR)
        r.retry(r.claim()[0], "no luck")
    """)
    registry.update("sch-1", every=5 * HOUR)
    clock.run(registry, HOUR)
    assert occurrences(runs, "sch-1") == [(hour(1), 2)]


def test_a_false_future_is_still_undone_when_the_clock_is_corrected(after, db, clock):
    registry, runs = after("""
        r.create("settled", every=HOUR)
        r.create("in flight", cron="0 * * * *", time_zone="UTC")
        clock.advance(1000 * HOUR)
        r.complete(r.claim(2)[0])
    """)
    clock.set(hour(0.5))
    clock.run(registry, 2 * HOUR)
    assert occurrences(runs, "sch-1") == occurrences(runs, "sch-2") == [(hour(1), 1), (hour(2), 1)]
    assert verify(db) == []


def test_new_columns_are_filled_and_nobody_becomes_a_suspect(after, db):
    after("""
        r.create("crashes", after=1, payload=[1], queue="other")
        r.create("fails", every=HOUR, max_attempts=2)
        r.create("cron", cron="0 0 1 6 *", time_zone="UTC")
        other = ScheduleRegistry(db, now=clock, queues=["other"], lease=1)
        clock.advance(HOUR)
        for _ in range(7):
            other.claim()
            for record in r.claim():
                r.retry(record, "no luck")
            clock.advance(100)
        other.renew(other.claim()[0])
    """)
    ms = int(hour(1).timestamp() * 1000)
    columns = "size, losses, streak, gave_up_at, claimed_at, zone_data, utc_offset"
    assert sql(db, f"SELECT {columns} FROM schedules ORDER BY id") == [
        (10, 0, 0, None, ms + 700_000, None, None),
        (5, 0, 2, ms + 100_000, None, None, None),
        (4, 0, 0, None, None, 0, None),
    ]
    ends = sql(db, "SELECT schedule, outcome, attempt FROM schedule_events WHERE outcome IS NOT NULL")
    assert sorted(ends) == [*((1, "lost", n) for n in range(1, 8)), (2, "failed", 2), (2, "retry", 1)]


def test_runs_and_health_show_what_happened_before_the_migration(db, restore, registries, clock):
    clock.set(hour(6))
    registry = registries(restore(db), now=clock)
    assert [(run.prompt, run.outcome, run.queue, run.attempt, run.error) for run in registry.runs()] == [
        ("held", "running", "mail", 1, None),
        ("hourly", "done", "default", 1, None),
        ("retries", "retry", "default", 1, "RuntimeError: no luck"),
        ("fails", "failed", "default", 1, "RuntimeError: no luck"),
        ("done", "done", "default", 1, None),
    ]
    assert {run.started_at for run in registry.runs()} == {hour(6)} and len(registry.runs(queue="default")) == 4
    assert [problem.schedule_id for problem in registry.health() if problem.code == "failing"] == ["sch-4"]


def test_pruned_ids_and_entry_numbers_are_not_given_out_again(after):
    registry, _ = after("""
        r.create("waits", after=HOUR)
        r.delete(r.create("pruned", after=1).id)
        r.prune(0)
    """)
    assert registry.create("new", after=1).id == "sch-3"
    assert [event.seq for event in registry.events()] == [1, 4]


def test_a_history_that_replays_as_it_is_gains_no_snapshot(after, db):
    registry, _ = after("""
        r.create("done", after=1), r.create("leased", after=1), r.create("waits", every=HOUR)
        r.delete(r.create("deleted", cron="0 9 * * *", time_zone="UTC").id)
        clock.advance(1)
        r.complete(r.claim(2)[0])
    """)
    assert "snapshot" not in {event.kind for event in registry.events()}
    assert verify(db) == []


def test_damaged_rows_are_kept_and_hold_up_no_other(db, old_release, registries, clock):
    old = old_release(db)
    old("""
        r = ScheduleRegistry(db, now=clock)
        r.create_many([{"prompt": "x", "every": HOUR}] * 6)
        clock.advance(HOUR)
        [r.retry(record, "no luck") for record in r.claim(6)]
    """)
    sql(db, "UPDATE schedules SET rule = '{' WHERE id = 1")
    sql(db, "UPDATE schedules SET limits = '[]', stretches = 'x' WHERE id = 2")
    sql(db, "UPDATE schedule_events SET details = '{' WHERE schedule_id = 3")
    sql(db, "DELETE FROM schedules WHERE id = 4")
    if not is_postgres(db):
        sql(db, "UPDATE schedules SET queue = x'ff', prompt = x'00ff', payload = '{' WHERE id = 5")
    entries = sql(db, "SELECT seq, details FROM schedule_events ORDER BY seq")
    rows = sql(db, stored := "SELECT id, rule, limits, queue, prompt, payload FROM schedules ORDER BY id")
    assert migrate(db)
    assert sql(db, stored) == rows
    assert sql(db, "SELECT seq, details FROM schedule_events WHERE kind <> 'snapshot' ORDER BY seq") == entries

    clock.set(hour(1.5))
    runs = []
    registry = registries(db, executor=runs.append, now=clock, autostart=False)
    registry.sweep()
    assert {"sch-3", "sch-6"} <= {run.id for run in runs}
    assert registry.get("sch-1").status == registry.get("sch-2").status == "paused"


def test_two_rows_that_would_share_a_place_are_both_kept(path, restore, registries):
    sql(restore(path), f"UPDATE schedules SET id = {3 + 2**24} WHERE id = 4")
    sql(path, f"UPDATE schedule_events SET schedule_id = {3 + 2**24} WHERE schedule_id = 4")
    registry = registries(path)
    assert (registry.get("sch-3").prompt, registry.get(f"sch-{3 + 2**24}").prompt) == ("done", "fails")
    assert verify(path) == []


def test_a_migrated_store_has_the_columns_and_indexes_of_a_new_one(db, new_db, restore, registries):
    def shape(db):
        if not is_postgres(db):
            return sorted(sql(db, "SELECT name, sql FROM sqlite_master WHERE name <> 'schedule_meta'"))
        columns = """SELECT table_name, column_name, data_type, is_nullable, column_default
            FROM information_schema.columns WHERE table_schema = current_schema() ORDER BY 1, 2"""
        indexes = """SELECT replace(indexdef, schemaname || '.', '') FROM pg_indexes
            WHERE schemaname = current_schema() ORDER BY 1"""
        return sql(db, columns) + sql(db, indexes)

    registries(restore(db))
    registries(new := new_db() if is_postgres(db) else f"{db}-new")
    assert shape(db) == shape(new) and len(shape(db)) > len(TABLES)


@pytest.mark.parametrize("opener", ["verify", "copy", "create=False"])
def test_every_way_of_opening_migrates(db, restore, registries, tmp_path, opener):
    restore(db)
    if opener == "verify":
        assert verify(db) == []
    elif opener == "copy":
        assert copy(db, tmp_path / "copy.db") == 8 and verify(tmp_path / "copy.db") == []
    else:
        registries(db, create=False)
    assert not migrate(db)
