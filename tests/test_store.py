"""The store's own machinery: the bulk path, the dialects' pieces, where rows are kept, and the size of a batch."""

import random

from schedule_core import Snooze, verify
from schedule_core._db.sqlite import session as sqlite
from schedule_core._db.tables import EVENTS, SCHEDULES
from schedule_core._model.requests import Exchange
from schedule_core._store import bulk, claim, rules
from tests.rigs.driving import Host, drained, due
from tests.rigs.stores import eventually, is_postgres, sql, worker_name

RULES = [
    {"after": 5},
    {"after": 0, "timeout": 9},
    {"every": 300},
    {"every": 300, "spread": 99, "until": "2030-01-01T00:15:00Z"},
]
RULES += [{"every": 7, "start": "2030-01-01T00:00:01Z"}]  # it skips times at most runs
RULES += [{"cron": "*/5 * * * *", "time_zone": "UTC"}, {"every": 300, "catch_up": "all", "max_attempts": 2}]


def a_busy_hour(db, registries, clock):
    dice, held = random.Random(0), []
    clock.set("2030-01-01T00:00:00Z")
    registry = registries(db, now=clock, lease=3600, min_interval=0)
    registry.create_many({"prompt": "p", **rule} for rule in RULES * 2)
    for _ in range(40):
        registry.create("p", **dice.choice(RULES[:2]))
        clock.advance(dice.choice([0, 5, 200]))
        held += registry.claim(9)
        for rec in [held.pop() for _ in range(len(held) - 1)]:
            dice.choice([registry.pause, registry.run_now, registry.stop, *[str] * 9])(rec.id)
            dice.choice([registry.retry, lambda rec: registry.retry(rec, Snooze(1)), *[registry.complete] * 5])(rec)
    tables = {"schedules": SCHEDULES, "schedule_events": EVENTS}
    stored = [sql(db, f"SELECT {', '.join(columns)} FROM {table} ORDER BY 1") for table, columns in tables.items()]
    by_schedule = [row[1:] for row in sorted(stored[1], key=lambda row: row[1])]  # without their numbers
    return repr((stored[0], by_schedule)).replace(worker_name(registry), "worker")


def test_the_bulk_path_stores_exactly_what_the_rules_do(new_db, registries, clock, monkeypatch):
    calls = []
    for name in ("claim", "finish"):
        rule = getattr(rules, name)
        monkeypatch.setattr(rules, name, lambda *args, rule=rule: calls.append(rule.__name__) or rule(*args))
    in_bulk, ruled = a_busy_hour(new_db(), registries, clock), calls.copy()
    calls.clear()
    monkeypatch.setattr(claim, "_CANDIDATE", claim._CANDIDATE.replace(bulk.CAN_CLAIM, "FALSE"))
    monkeypatch.setattr(bulk, "CAN_COMPLETE", "FALSE")
    assert a_busy_hour(new_db(), registries, clock) == in_bulk
    assert all(calls.count(name) > ruled.count(name) + 20 > 20 for name in ("claim", "finish")), "both ways were used"


def test_a_statement_is_not_touched_outside_its_pieces(db, registries):
    statement = """SELECT $ARRAY('a:b %s 5%', $text) FROM ${EACH names} AS given
        WHERE value IN (SELECT 'x') AND (2 ${AMONG numbers})"""
    found = registries(db)._store.read(lambda tx: tx.arrays(statement, text="$LOCK", names='["x","y"]', numbers="[2]"))
    assert found == [["a:b %s 5%", "$LOCK"]]


def test_two_schedules_that_would_have_one_place_are_both_stored(path, registries, clock):
    registry = registries(path, now=clock)
    registry.create("first", after=60)
    sql(path, f"INSERT INTO schedule_meta VALUES ('last_id', {2**24})")
    second = registry.create("second", after=60)
    clock.advance(60)
    assert [registry.complete(rec) for rec in registry.claim(2)] == [True, True]
    assert len(registry.events(second.id)) == 3 and verify(path) == []


def test_a_claim_reads_no_more_large_payloads_than_it_takes(path, registries, monkeypatch):
    parsed, plain = [], sqlite.SQLiteSession.__init__

    def counting(session, connection):
        connection.create_function("json_valid", 1, lambda text: text and (parsed.append(len(text)) or 1))
        plain(session, connection)

    registry = registries(path)
    registry.create_many([{"prompt": "p", "after": 0, "payload": "x" * 500_000}] * 60)
    monkeypatch.setattr(sqlite.SQLiteSession, "__init__", counting)
    assert len(registry.claim(1000)) == len(parsed) == 60


def test_an_outcome_that_the_store_refuses_holds_up_no_other_and_is_stored_once_it_can_be(db, registries, caplog):
    registry = registries(db, executor=(host := Host()), autostart=False, poll=0.05)
    refused = "schedule = 5 AND kind = 'dispatch'"
    if is_postgres(db):
        sql(db, f"ALTER TABLE schedule_events ADD CONSTRAINT no CHECK (NOT ({refused}))")
    else:
        when = refused.replace("schedule", "new.schedule").replace("kind", "new.kind")
        sql(db, f"CREATE TRIGGER no BEFORE INSERT ON schedule_events WHEN {when} BEGIN SELECT RAISE(ABORT, 'no'); END")
    due(registry, *["p"] * 40)
    registry.start()
    eventually(lambda: [rec.id for rec in registry.list()] == ["sch-5"])
    due(registry, "later")
    eventually(lambda: len(registry.list()) == 1 and len(host.calls) == 41)
    sql(db, "ALTER TABLE schedule_events DROP CONSTRAINT no" if is_postgres(db) else "DROP TRIGGER no")
    drained(registry)
    assert len(host.calls) == 41 and verify(db) == []
    assert caplog.text.count("the driver cannot work") == 1


def test_a_claim_that_is_got_ready_ahead_of_its_time_commits_only_once_the_clock_is_there(path, registries, clock):
    registry = registries(path, now=clock)
    due_at = round(registry.create("p", after=0.001).scheduled_at.timestamp() * 1000)
    request = Exchange(queues=["default"], free=1, at=due_at)
    assert registry._worker.client.ask(request).claims == [], "this clock never gets there"
    readings = iter([0, 0, 0, 0.001])
    moving = registries(path, now=lambda: clock() + next(readings))
    (held,) = moving._worker.client.ask(request).claims
    assert (held.token, next(readings, "all were read"), verify(path)) == (1, "all were read", [])
