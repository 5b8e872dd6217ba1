"""`connection=`: a schedule commits or rolls back with the application's own work."""

import sqlite3
from contextlib import closing

import pytest

from schedule_core import ScheduleRegistry
from tests.rigs.stores import connect, eventually, is_postgres, sql
from tests.scenarios.kit import kinds, prompts, refused


@pytest.fixture
def app(db, reg):
    sql(db, "CREATE TABLE orders (item TEXT)")
    with closing(connect(db)) as connection:
        yield connection


def orders(db):
    return len(sql(db, "SELECT * FROM orders"))


@pytest.mark.parametrize("order_first", [True, False])
def test_a_schedule_commits_or_rolls_back_with_the_order(order_first, front, db, reg, app):
    steps = [
        lambda: app.execute("INSERT INTO orders VALUES ('tea')"),
        lambda: reg.create("follow up", after=5, connection=app),
        lambda: reg.create_many([{"prompt": "invoice", "after": 9}], connection=app),
    ]
    for end, expected in ((app.rollback, 0), (app.commit, 1)):
        for step in steps if order_first else reversed(steps):
            step()
        assert reg.list() == []
        end()
        assert (orders(db), len(reg.list()), kinds(reg)) == (expected, 2 * expected, ["create"] * 2 * expected)


def test_so_does_a_delete(front, reg, app):
    rec = reg.create("p", after=5, key="k")
    assert reg.delete("k", connection=app)
    app.rollback()
    assert reg.get("k") == rec
    assert [reg.delete("k", connection=app), reg.delete("k", connection=app)] == [True, False]
    app.commit()
    assert reg.get(rec.id).status == "cancelled"


def test_a_refused_call_leaves_the_applications_transaction_as_it_was(db, reg, app):
    app.execute("INSERT INTO orders VALUES ('tea')")
    items = [{"prompt": "p", "after": 1, "key": "k"}] * 2 + [{"prompt": "p", "at": "2001-01-01T00:00:00Z"}]
    with refused("not_future"):
        reg.create_many(items, connection=app)
    assert orders(db) == 0
    app.commit()
    assert (orders(db), reg.list(), reg.events()) == (1, [], [])


def test_a_key_is_seen_within_its_own_transaction(reg, app):
    assert reg.create("p", after=5, key="k", connection=app) == reg.create("p", after=5, key="k", connection=app)


def test_a_connection_that_autocommits_does_so_here_too(db, reg, app):
    setattr(app, *(("autocommit", True) if is_postgres(db) else ("isolation_level", None)))
    reg.create("p", after=5, connection=app)
    assert prompts(reg.list()) == ["p"]


def test_it_fires_no_hook_and_a_running_worker_notices_by_itself(worker, host, app, clock):
    heard = []
    reg = worker(host, autostart=True, poll=0.05, on_event=lambda event: heard.append(event.kind))
    reg.create("p", after=5, connection=app)
    app.commit()
    clock.advance(5)
    eventually(lambda: "dispatch" in heard)
    assert heard == ["claim", "dispatch"]


def test_a_connection_to_another_database_is_refused(reg, store, new_db, registries, request):
    other = request.getfixturevalue("server").new_database() if store == "postgres" else new_db()
    elsewhere = registries(other)
    with closing(connect(other)) as stranger:
        for connection in (stranger, stranger.cursor(), "connection"):
            with refused("invalid_rule", "connection"):
                reg.create("p", after=5, connection=connection)
        stranger.commit()
    assert reg.list() == elsewhere.list() == []


def test_an_applications_own_sqlite_settings_do_not_get_in_the_way(path):
    with ScheduleRegistry(path) as reg, closing(sqlite3.connect(path, detect_types=sqlite3.PARSE_DECLTYPES)) as app:
        app.row_factory, app.text_factory = lambda cursor, row: {"row": row}, bytes
        with app:
            assert reg.create("caf\u00e9", after=5, key="k", connection=app).prompt == "caf\u00e9"
        assert app.execute("SELECT 'x'").fetchone() == {"row": (b"x",)}
