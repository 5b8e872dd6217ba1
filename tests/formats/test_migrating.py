"""When a store is migrated, by whom, and what others see meanwhile."""

import os
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from unittest.mock import patch

import pytest

from schedule_core import ScheduleError, ScheduleRegistry, copy, migrate, verify
from schedule_core._store.migrations import history
from tests.rigs.processes import kill, line_up
from tests.rigs.stores import connect, eventually, is_postgres, sql

NOBODY = 65534


def format_of(db):
    ((version,),) = sql(db, "SELECT value FROM schedule_meta WHERE name = 'format'")
    return int(version)


def everything(db):
    return [sql(db, f"SELECT * FROM {table} ORDER BY 1") for table in ("schedules", "schedule_events", "schedule_meta")]


def opens(db):
    try:
        ScheduleRegistry(db).dispose()
    except ScheduleError:
        return False
    return True


@pytest.mark.parametrize("options", ["executor=print", ""], ids=["a worker", "a process that only creates"])
def test_opening_is_refused_while_the_old_release_runs_and_migrates_once_it_is_gone(db, old_release, options):
    old = old_release(db)
    old(f"r = ScheduleRegistry(db, {options})\nr.create('x', after=HOUR).id")
    with pytest.raises(ScheduleError, match=r"0\.1 seems to be using it.*migrate\(db\) or 'schedule-core migrate'"):
        ScheduleRegistry(db)
    assert old("r.create('y', after=HOUR).id") == "sch-2"
    old.kill()
    assert opens(db) and format_of(db) == 2


def test_verify_and_copy_are_refused_too_and_a_worker_is_seen_in_a_shared_file(path, old_release, tmp_path):
    sql(path, "CREATE TABLE orders (id)")
    old_release(path)("r = ScheduleRegistry(db, executor=print)\nNone")
    for call in verify, lambda db: copy(db, tmp_path / "copy.db"), lambda db: ScheduleRegistry(db, create=False):
        with pytest.raises(ScheduleError, match=r"the worker \S+ is alive"):
            call(path)
    assert format_of(path) == 1


@pytest.mark.postgres
@pytest.mark.parametrize("sign", ["listener", "lease"])
def test_the_old_release_is_seen_under_another_application_name(server, old_release, sign):
    old = old_release(f"{(url := server.new_database())}?application_name=shop")
    if sign == "listener":
        old("r = ScheduleRegistry(db, executor=print)\nNone")
        eventually(lambda: sql(url, "SELECT 1 FROM pg_stat_activity WHERE query = 'LISTEN schedule_core'"))
    else:
        old("r = ScheduleRegistry(db)\nr.run_now(r.create('x', after=60).id)\nr.claim()[0].id")
    with pytest.raises(ScheduleError, match="it is connected" if sign == "listener" else "renewed a lease"):
        ScheduleRegistry(url)


@pytest.mark.postgres
def test_our_own_worker_in_another_schema_is_not_taken_for_the_old_release(server, restore, registries):
    sql(url := restore(server.new_database()), "CREATE SCHEMA other")
    registries(f"{url}?schema=other", executor=print)
    listening = "SELECT 1 FROM pg_stat_activity WHERE query LIKE 'LISTEN%' AND datname = current_database()"
    eventually(lambda: sql(url, listening))
    assert opens(url)


def test_every_call_of_a_running_old_process_fails_afterwards_and_changes_nothing(db, old_release):
    old = old_release(db)
    old(
        """
        r = ScheduleRegistry(db, now=clock, executor=print, autostart=False)
        r.create("once", after=1), r.create("hourly", every=HOUR), r.create("keyed", after=1, key="k")
        r.delete(r.create("finished", after=1).id)
        clock.advance(HOUR)
        held = r.claim(3)
        import sqlite3, psycopg
        own = psycopg.connect(db, autocommit=True) if "://" in db else sqlite3.connect(db, isolation_level=None)
        None
    """.replace(", psycopg", ", psycopg" if is_postgres(db) else "")
    )
    assert migrate(db)
    before = everything(db)
    calls = [
        *("create('x', after=1)", "create('x', after=1, key='k')", "create_many([{'prompt': 'x', 'after': 1}])"),
        *("create('x', after=1, connection=own)", "delete('sch-1', connection=own)"),
        *("get('sch-1')", "get('k')", "get('sch-99')", "list()", "list(status='all')", "list(status='overdue')"),
        *("events()", "events('sch-1')", "stats()", "next_due()", "prune(0)", "claim()", "sweep()"),
        *(f"{edit}('sch-2')" for edit in ("delete", "pause", "resume", "run_now")),
        "update('sch-1', prompt='y')",
        *(f"{report}(held[{n}])" for report in ("renew", "complete", "retry") for n in range(3)),
    ]
    assert {call: old(f"failure(lambda: r.{call})") for call in calls} == dict.fromkeys(calls, "store_error")
    assert old("failure(lambda: ScheduleRegistry(db))") == "store_error"
    assert everything(db) == before


@pytest.mark.slow
def test_the_command_migrates_beside_a_busy_old_worker_and_no_schedule_is_lost(db, old_release, registries):
    old = old_release(db)
    old("""
        r = ScheduleRegistry(db, executor=lambda _: None, min_interval=0, lease=1)
        r.create_many([{"prompt": "x", "every": 0.01}] * 20)
    """)
    eventually(lambda: sql(db, "SELECT 1 FROM schedules WHERE dispatch_count > 2"))
    command = [sys.executable, "-m", "schedule_core", "migrate", "--db", db]
    assert subprocess.check_output(command, text=True) == "Migrated the store\n"
    assert not migrate(db) and verify(db) == []
    assert len(registries(db).list()) == 20


def opener(ledger, db, together=False):
    carry_over = history.carry_over

    def noted(*arguments):
        carry_over(*arguments)
        ledger.write("migrating")
        together or ledger.wait("finish")

    together and line_up(ledger)
    with patch.object(history, "carry_over", noted), ScheduleRegistry(db) as registry:
        ledger.write("opened", count=len(registry.list(status="all")))


@pytest.mark.slow
def test_eight_processes_open_at_once_and_one_migrates(db, restore, fleet):
    restore(db)
    is_postgres(db) or sql(db, "PRAGMA journal_mode=WAL")
    fleet.together(8, opener, db, True)
    assert len(fleet.ledger.read("migrating")) == 1 and len(fleet.ledger.read("opened", count=8)) == 8
    assert verify(db) == []


def test_a_migration_that_is_killed_changes_nothing_and_the_next_opener_does_it(db, restore, fleet, tmp_path):
    before = everything(restore(db))
    process = fleet.start(opener, db)
    fleet.ledger.wait("migrating")
    kill(process)
    assert everything(db) == before
    assert verify(db) == [] and format_of(db) == 2
    assert not list(tmp_path.glob("*-migration*"))


@pytest.mark.slow
def test_other_openers_wait_for_longer_than_for_any_lock_or_answer(db, restore, fleet):
    first = fleet.start(opener, restore(db))
    fleet.ledger.wait("migrating")
    second = fleet.start(opener, db)
    with pytest.raises(subprocess.TimeoutExpired):
        second.wait(17 if is_postgres(db) else 12)
    fleet.ledger.write("finish")
    assert (first.wait(30), second.wait(30), len(fleet.ledger.read("migrating"))) == (0, 0, 1)


@pytest.mark.postgres
def test_a_statement_of_the_migration_may_take_longer_than_any_time_limit(server, restore, monkeypatch):
    url = restore(server.new_database())
    sql(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET statement_timeout = 400")
    monkeypatch.setattr("schedule_core._db.postgres.channel.SILENCE", 0.4)
    monkeypatch.setattr(history, "carry_over", lambda _, tx: tx.execute("SELECT pg_sleep(0.6)"))
    assert migrate(url)


def test_the_applications_own_objects_and_connection_are_unharmed(db, restore, registries):
    restore(db)
    is_postgres(db) or sql(db, "PRAGMA journal_mode=WAL")
    trigger = "CREATE TRIGGER watch AFTER UPDATE ON schedules BEGIN INSERT INTO seen VALUES (new.id); END"
    if is_postgres(db):
        trigger = """CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
                AS 'BEGIN INSERT INTO public.seen VALUES (new.id); RETURN new; END';
            CREATE TRIGGER watch AFTER UPDATE ON schedules FOR EACH ROW EXECUTE FUNCTION note()"""
    for statement in (
        """CREATE TABLE orders (schedule_id bigint REFERENCES schedules (id) ON DELETE CASCADE,
            other bigint REFERENCES "schedules" ON DELETE CASCADE, note text DEFAULT 'REFERENCES schedules')""",
        "INSERT INTO orders (schedule_id, other) VALUES (3, 4)",
        "CREATE TABLE seen (id bigint)",
        "CREATE VIEW waits AS SELECT id, retry_at AS again, extra_at FROM schedules WHERE retry_at IS NOT NULL",
        "CREATE VIEW steps AS SELECT kind FROM schedule_events WHERE schedule_id = 3",
        "CREATE INDEX by_prompt ON schedules (prompt, created_at)",
        "ALTER TABLE schedules ADD COLUMN tenant text DEFAULT 'a'",
        "UPDATE schedules SET tenant = 'b' WHERE id = 3",
        trigger,
    ):
        sql(db, statement)
    queries = [f"SELECT * FROM {name}" for name in ("orders", "seen", "waits", "steps")]
    queries.append("SELECT id, tenant FROM schedules ORDER BY id")
    before = [sorted(sql(db, query)) for query in queries]

    with closing(connect(db)) as own:
        is_postgres(db) or own.execute("PRAGMA foreign_keys=ON")
        own.execute("SELECT * FROM orders").fetchall()
        own.commit()
        registry = registries(db)
        assert [sorted(own.execute(query).fetchall()) for query in queries] == before
        registry.pause("sch-8", connection=own)
        assert own.execute("SELECT id FROM seen").fetchall() == [(8,)]
        own.execute("INSERT INTO orders (schedule_id, other) VALUES (5, 6)")
        own.execute("DELETE FROM schedules WHERE id = 4")
        assert own.execute("SELECT * FROM orders").fetchall() == [(5, 6, "REFERENCES schedules")]
        own.execute("DROP INDEX by_prompt")


@pytest.mark.skipif(sqlite3.sqlite_version_info < (3, 38), reason="an older ALTER TABLE checks every view")
def test_a_view_that_only_the_application_can_read_does_not_stop_the_migration(path, restore):
    sql(restore(path), "CREATE VIEW loud AS SELECT shout(prompt) FROM schedules WHERE id = 3")
    assert migrate(path)
    with closing(connect(path)) as own:
        own.create_function("shout", 1, str.upper)
        assert own.execute("SELECT * FROM loud").fetchall() == [("DONE",)]


def test_a_table_of_the_applications_with_a_name_that_we_need_stops_it_and_nothing_changes(db, restore):
    sql(restore(db), "CREATE TABLE schedule_queues (mine text)")
    before = everything(db)
    with pytest.raises(ScheduleError, match=r"could not be migrated.*schedule_queues.*already exists"):
        ScheduleRegistry(db)
    assert everything(db) == before


@pytest.mark.postgres
def test_new_tables_get_the_owner_and_the_grants_of_the_old(server, restore, registries):
    url = restore(server.new_database())
    owner, worker, reader = (f"{role}_{url.rpartition('/')[2]}" for role in ("Owner", "worker", "reader"))
    tables = ("schedules", "schedule_events", "schedule_meta")
    sql(
        url,
        f"""CREATE ROLE "{owner}"; CREATE ROLE {worker} LOGIN PASSWORD 'pw'; CREATE ROLE {reader};
        {"".join(f'ALTER TABLE {table} OWNER TO "{owner}";' for table in tables)}
        GRANT SELECT, INSERT, UPDATE, DELETE ON {", ".join(tables)} TO {worker};
        GRANT USAGE ON schedules_id_seq, schedule_events_seq_seq TO {worker};
        GRANT SELECT ON {", ".join(tables)} TO {reader} WITH GRANT OPTION""",
    )
    as_worker = re.sub("//.*@", f"//{worker}:pw@", url)
    with pytest.raises(ScheduleError, match=f"has format 1.*only the role {owner}"):
        ScheduleRegistry(as_worker)
    assert migrate(url)
    rights = """SELECT pg_get_userbyid(relowner), (SELECT array_agg(CAST(acl AS text) ORDER BY CAST(acl AS text))
        FROM unnest(relacl) acl) FROM pg_class WHERE relkind = 'r' AND relname LIKE 'schedule%'"""
    first, *others = sql(url, rights)
    assert first[0] == owner and len(others) > 2 and all(other == first for other in others)
    registry = registries(as_worker, executor=lambda _: None, autostart=False)
    registry.create("x", after=0)
    assert registry.sweep() == 1


def reads_only(ledger, path, warm_up):
    migrate(warm_up)  # so that all is imported while it can still be read
    if os.geteuid() == 0:
        os.setuid(NOBODY)
    with pytest.raises(ScheduleError, match=r"has format 1, and could not be migrated.*read-only"):
        ScheduleRegistry(path)


def test_a_read_only_file_gets_a_clear_message(path, restore, fleet):
    with tempfile.TemporaryDirectory() as folder:  # another user may not enter pytest's
        os.chmod(folder, 0o777)
        os.chmod(file := restore(f"{folder}/schedules.db"), 0o444)
        fleet.run(reads_only, file, restore(path))
        assert format_of(file) == 1


def measured(ledger, db):
    began = time.monotonic()
    migrate(db)
    with open("/proc/self/status") as status:
        (peak,) = (int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    ledger.write("migrated", megabytes=peak / 1024, seconds=time.monotonic() - began)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_store(store, request, tmp_path, old_release, fleet, deep, reached):
    for count in (20_000, 1_000_000 if deep else 100_000):
        db = request.getfixturevalue("server").new_database() if store == "postgres" else f"{tmp_path}/{count}.db"
        old = old_release(db)
        old(f"""
            r = ScheduleRegistry(db, now=clock)
            for _ in range({count} // 1000):
                r.create_many([{{"prompt": "x" * 100, "after": 1 + n % 10 * HOUR}} for n in range(1000)])
            clock.advance(1)
            for _ in range({count} // 10_000):
                r._store.write(schedule_core.store.outcomes.complete, r._worker.name, r.claim(1000))
            None
        """)
        old.kill()
        assert fleet.start(measured, db).wait(600) == 0
        assert sql(db, "SELECT count(*), count(dispatched_at) FROM schedules") == [(count, count // 10)]
    small, large = fleet.ledger.read("migrated")
    reached(f"MB to migrate {count:,} rows on {store}", round(large["megabytes"]))
    reached(f"seconds to migrate {count:,} rows on {store}", round(large["seconds"]))
    assert large["megabytes"] < small["megabytes"] + 10
