"""A queue's statistics are always stale. Whatever they say, no everyday call may walk a large table."""

import json
from contextlib import closing
from itertools import product

import pytest

from schedule_core._db.postgres.database import Postgres
from schedule_core._store import prune, search
from tests.rigs.stores import connect, sql

pytestmark = pytest.mark.postgres

GROUP = 6000  # rows of each kind
MOST_ROWS, MOST_PAGES = 50, 25  # for one pass of one scan
EXPLAIN = """LOAD 'auto_explain'; SET auto_explain.log_min_duration = 0; SET auto_explain.log_level = notice;
    SET auto_explain.log_analyze = on; SET auto_explain.log_buffers = on; SET auto_explain.log_format = json"""


def add(db, status, due, count=GROUP, delayed_until="NULL"):
    sql(
        db,
        f"""WITH new AS (
            INSERT INTO schedules (status, scheduled_at, delayed_until, added_at, created_by, key, queue, rule, prompt)
            SELECT '{status}', {due} + n, {delayed_until}, 0, 'ann', gen_random_uuid(), 'default', '{{"after":1}}', 'x'
            FROM generate_series(1, {count}) AS n RETURNING id)
        INSERT INTO schedule_events (schedule, place, kind, at, token, scheduled_at, outcome, queue)
        SELECT id, id, 'dispatch', 0, 0, 0, 'done', 'default' FROM new""",
    )


# What the table held when it was last analysed.
PASTS = {
    "never analysed": None,
    "empty": ("scheduled", 0, 0),
    "three rows": ("scheduled", 0, 3),
    "all finished": ("dispatched", 0, GROUP),
    "all in the future": ("scheduled", 2**42, GROUP),
}


def scans(node):
    if "Relation Name" in node and "Scan" in node["Node Type"] and node["Actual Loops"]:
        yield node
    for child in node.get("Plans", ()):
        yield from scans(child)


def walks(scan):
    rows = scan["Actual Rows"] + scan.get("Rows Removed by Filter", 0)
    pages = (scan["Shared Hit Blocks"] + scan["Shared Read Blocks"]) / scan["Actual Loops"]
    return rows > MOST_ROWS or pages > MOST_PAGES + 4 * rows


def explained(connection, plans):
    connection.execute(EXPLAIN)
    connection.add_notice_handler(lambda note: plans.append(json.loads(note.message_primary.partition("plan:")[2])))
    return connection


def all_plans(monkeypatch):
    plans, plain = [], Postgres._connect
    monkeypatch.setattr(Postgres, "_connect", lambda self: explained(plain(self), plans))
    return plans


def checked_scans(plans):
    ours = [(plan, scan) for plan in plans for scan in scans(plan["Plan"]) if "schedule" in scan["Relation Name"]]
    bad = {(scan.get("Index Name"), " ".join(plan["Query Text"].split())[-260:]) for plan, scan in ours if walks(scan)}
    assert not bad, "\n".join(map(str, bad))
    return len(ours)


def watching_calls(registry):
    for id, outcome, queue in product((None, "mine"), (None, "done", "failed"), (None, "default", "other")):
        for more in ({}, {"before": 2 * GROUP}, {"since": 60}):
            registry.runs(id, outcome=outcome, queue=queue, limit=5, **more)
    assert registry.last_outcomes(["sch-1", "mine"]) and registry.metrics().runs
    assert registry.workers() and registry.queues(count_to=5) and registry.health()
    assert registry.acknowledge("alerts", registry.next_event("alerts", kind="retry"))
    for status, queue in product((None, "scheduled", "overdue"), (None, "default", "other")):
        registry.list(status=status, queue=queue, order="next", limit=5)
    assert registry.list(queue="other", limit=5) == []
    for text, status, creator in product((None, "nowhere", "mine"), (None, "all", "dispatched"), (None, "ann")):
        registry.search(text, status=status, created_by=creator, limit=5, before_id=f"sch-{2 * GROUP}")
    assert registry.prune("100000d") == 0


def everyday_calls(registry, clock, application):
    assert registry.next_event("alerts") is None
    for connection in (None, application):
        registry.create("a", after=1, key="mine", created_by="bob", connection=connection)
        registry.create("b", every=600, key="mine", connection=connection)
        ids = registry.create_many([{"prompt": "c", "after": 1, "created_by": "bob"}] * 3, connection=connection)
        assert registry.delete(ids[0], connection=connection) and registry.delete("mine", connection=connection)
        application.commit()
    registry.create("d", every=600, key="mine")
    for call in (registry.get, registry.pause, registry.resume, registry.run_now, registry.events):
        assert call("mine") and call(ids[1])
    registry.update("mine", prompt="e")
    statuses = (None, "all", "paused", "dispatched", "cancelled", "failed")
    for status, creator, after in product(statuses, (None, "ann", "bob"), (None, f"sch-{2 * GROUP}")):
        if (status, creator) != ("dispatched", None):  # these have no index, which spares every drain one
            registry.list(status=status, created_by=creator, after_id=after, limit=5)
    assert len(registry.events(after_seq=2 * GROUP, limit=5)) == 5
    assert registry.next_due()
    done, failed, _ = registry.claim(3)
    assert registry.renew(done) and registry.complete(done) and registry.retry(failed)
    watching_calls(registry)
    clock.advance(61)
    assert registry.claim(3)
    clock.rewind(30)
    assert registry.claim(3)
    clock.set(0.02)  # when only the last few rows were overdue
    assert len(registry.list(status="overdue", limit=5)) == 5


@pytest.mark.parametrize("past", PASTS)
def test_no_call_walks_the_table(server, registries, clock, monkeypatch, reached, past):
    db = server.new_store()
    registries(db).dispose()
    for table in ("schedules", "schedule_events"):
        sql(db, f"ALTER TABLE {table} SET (autovacuum_enabled = off)")
    if PASTS[past]:
        add(db, *PASTS[past])
        sql(db, "ANALYZE schedules, schedule_events")
        sql(db, "UPDATE schedules SET status = 'failed'")
        with closing(connect(db)) as vacuum:
            vacuum.autocommit = True
            vacuum.execute("VACUUM schedules")
    for status, due in (("dispatched", 0), ("scheduled", 2**42), ("scheduled", 0)):
        add(db, status, due)
    sql(
        db, "INSERT INTO schedule_cursors (name, passed, used_at) SELECT '', max(seq), 0 FROM schedule_events"
    )  # folded
    sql(
        db,
        """INSERT INTO schedule_events (schedule, place, kind, at, token, scheduled_at)
        SELECT id, id, 'create', 0, 0, 0 FROM schedules WHERE status = 'scheduled'""",
    )  # and these are not
    monkeypatch.setattr(search, "_STRETCH", 20)
    monkeypatch.setattr(prune, "_WINDOW", 20)

    plans = all_plans(monkeypatch)
    with closing(explained(connect(db), plans)) as application:
        application.commit()
        everyday_calls(registries(db, now=clock, on_event=lambda _: None), clock, application)

    count = checked_scans(plans)
    assert count > 100
    reached("PostgreSQL scans checked against stale statistics", count)


def test_a_page_by_next_time_does_not_sort_all_that_is_paused_or_between_attempts(server, registries, monkeypatch):
    db = server.new_store()
    registries(db).dispose()
    add(db, "scheduled", 0, delayed_until=2**42)
    add(db, "paused", 0)
    plans, registry = all_plans(monkeypatch), registries(db)
    for status in (None, "overdue", "paused"):
        assert len(registry.list(status=status, order="next", limit=5)) == 5
    assert checked_scans(plans)
