"""The shop example under three uvicorn workers, through a rolling deploy, a rollback and the deploy again."""

import itertools
import time
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta
from uuid import uuid4
from zoneinfo import ZoneInfo

import pytest

from schedule_core import verify
from schedule_core.tasks import Scheduler
from schedule_core.testing import ManualClock
from tests.rigs.stores import connect, eventually, sql
from tests.tasks.shop_rig import FIRST, Services, Shop, second_version

pytestmark = pytest.mark.slow

USERS = 5000
ZONES = ["Asia/Tokyo", "Asia/Kathmandu", "Europe/Berlin", "America/Sao_Paulo", "America/Denver", "Pacific/Auckland"]


def until(condition):
    """Not so often that the looking takes the workers' processor."""
    return eventually(lambda: condition() or time.sleep(0.1), 90)


def trial(seconds, card="good"):
    return {"ends": (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat(), "card": card}


def leave_a_past(db, zones):
    """The shop last ran three days ago, and most users subscribed yesterday. Returns the days to be billed."""
    clock = ManualClock(time.time() - 3 * 86_400)
    app = Scheduler(db, name="shop", now=clock)
    app.task(name="shop.billing", cron="0 2 * * *", time_zone="UTC", catch_up="all")(lambda: None)
    digest = app.task(name="shop.digest", spread="30m")(lambda user: None)
    app.sweep()
    first = app.registry.get("shop.billing").scheduled_at
    clock.advance("2d")
    with closing(connect(db)) as connection:
        for user, zone in zip(range(USERS), itertools.cycle(zones)):
            digest.using(cron="0 9 * * *", time_zone=zone, key=f"digest:{user}", connection=connection).enqueue(user)
        connection.commit()
    app.close()
    return [str(first.date() + timedelta(days=n)) for n in range(3)]


def check_the_features(shop, services, reg, db, zones, days):
    for sent in range(USERS // 10, USERS + 1, USERS // 10):  # a busy machine may be slow, so long as it goes on
        until(lambda sent=sent: len(services.calls["/mail/digest"]) >= sent)
    assert services.got("/mail/digest", "user") == list(range(USERS))
    assert [call["day"] for call in services.calls["/bill"]][:3] == days
    assert shop.ask("POST", "/digests", [{"user": USERS + n, "zone": zone} for n, zone in enumerate(zones)]) == 200
    assert shop.ask("POST", "/digests", [{"user": -1, "zone": zones[0]}, {"user": -2, "zone": "Mars"}]) == 422
    digests = [rec for rec in reg.list() if rec.queue == "shop.digest"]
    local = Counter(rec.scheduled_at.astimezone(ZoneInfo(rec.time_zone)).strftime("%H:%M") for rec in digests)
    assert len(digests) == USERS + len(zones) and sorted(local) == [f"09:{minute:02}" for minute in range(30)]
    assert max(local.values()) < 1.5 * USERS / 30

    moved = trial(2)
    assert [shop.ask("PUT", f"/users/{user}/trial", trial(3600)) for user in (1, 2, 3)] == [200] * 3
    assert shop.ask("PUT", "/users/1/trial", moved) == shop.ask("DELETE", "/users/2/trial") == 200
    assert [shop.ask("PUT", f"/users/{user}/trial", trial(0, "declined")) for user in (3, 4)] == [402] * 2
    assert [reg.get(f"trial:{user}") is not None for user in (2, 3, 4)] == [False, True, False]
    assert sql(db, "SELECT id FROM users ORDER BY id") == [(1,), (2,), (3,)]
    for amount in (429, 410):
        shop.ask("POST", f"/orders/{uuid4()}?amount={amount}")
    reg.set_queue("shop.geocode", paused=True)  # so that all twelve are waiting when the workers get to them
    for user in range(12):
        shop.ask("POST", f"/users/{user}/address")
    reg.set_queue("shop.geocode", paused=False)
    for title in ("t", "te", "tea"):
        edited = time.time()
        shop.ask("PUT", f"/products/1?title={title}")
    until(lambda: services.calls["/search"] and len(services.calls["/webhook"]) == 3 and services.calls["/mail/trial"])
    until(lambda: len(services.calls["/geocode"]) == 12)
    (mail,), (search,) = services.calls["/mail/trial"], services.calls["/search"]
    assert mail["user"] == 1 and mail["at"] >= datetime.fromisoformat(moved["ends"]).timestamp()
    assert search["title"] == "tea" and search["at"] >= edited + 4.999
    told, again = (call["at"] for call in services.calls["/webhook"] if call["amount"] == "429")
    assert again - told >= 3.999 and services.most_geocoding == 2
    assert [rec.last_error for rec in reg.list(status="failed")] == ["the partner answered 410"]
    assert reg.get("shop.poll_payments").every == timedelta(seconds=30)
    reg.run_now("shop.poll_payments")  # rather than wait for it
    until(lambda: services.calls["/payments"])


def test_the_shop_works_and_a_rolling_deploy_loses_repeats_and_fails_nothing(tmp_path, db, registries):
    # Where it is about nine o'clock, today's digest would fall due during the test.
    zones = [zone for zone in ZONES if not 7 <= datetime.now(ZoneInfo(zone)).hour <= 10]
    days, reg = leave_a_past(db, zones), registries(db)
    numbers, users, orders, receipts = itertools.count(100), [], [], []

    def traffic(*shops):
        for shop in shops * 3:
            users.append(user := next(numbers))
            orders.append(order := str(uuid4()))
            receipts.extend([order] * (shop is new))
            assert shop.ask("PUT", f"/users/{user}/trial", trial(3)) == 200
            assert shop.ask("POST", f"/orders/{order}?amount=1.50") == shop.ask("POST", f"/users/{user}/address") == 200

    def declared():
        found = (reg.get(f"shop.{name}") for name in ("billing", "invoicing", "poll_payments", "tidy"))
        return {rec.key[5:]: (rec.id, rec.cron) for rec in found if rec is not None and rec.status != "paused"}

    with (
        Services() as services,
        Shop(tmp_path / "old", FIRST, db, services) as old,
        Shop(tmp_path / "new", second_version(), db, services) as new,
    ):
        old.make_tables()
        old.start()
        check_the_features(old, services, reg, db, zones, days)
        before = declared()

        new.start()
        traffic(old, new)
        old.restart_a_worker()
        traffic(old, new)
        (misfit, *_) = until(lambda: reg.runs(outcome="retry", queue="shop.geocode") or traffic(new))
        assert "no argument 'exact'" in misfit.error
        after = {"invoicing": (before["billing"][0], "0 2 1 1 *"), "tidy": (reg.get("shop.tidy").id, None)}
        assert declared() == before | {"tidy": after["tidy"]}
        old.stop()
        until(lambda: declared() == after)

        for coming, going, wanted in [(old, new, before), (new, old, after)]:
            coming.start()
            traffic(old, new)
            going.stop()
            traffic(coming)
            until(lambda wanted=wanted: declared() == wanted)

        lasting = USERS + len(zones) + len(["trial:3", "invoicing", "tidy", "poll_payments"])
        until(lambda: len(reg.list()) == lasting)
        assert sorted(problem.code for problem in reg.health()) == ["failing", "undeclared"]  # the 410, and the poll
        new.stop()

    assert services.got("/mail/trial", "user") == [1, *users]
    assert services.got("/geocode", "user") == [*range(12), *users] and services.most_geocoding == 2
    assert sorted(call["order"] for call in services.calls["/webhook"] if call["amount"] == "1.50") == sorted(orders)
    assert services.got("/mail/receipt", "order") == sorted(receipts)
    runs = Counter(call["once"] for calls in services.calls.values() for call in calls if call.get("amount") != "429")
    assert max(runs.values()) == 1 and len(reg.list(status="failed")) == 1
    assert verify(db) == []
