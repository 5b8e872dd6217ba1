"""A zone's rules change between releases of tzdata. A cron line still runs at its local time, once."""

from contextlib import contextmanager
from datetime import datetime
from importlib.resources import files
from zoneinfo import ZoneInfo

import pytest
import tzdata

from schedule_core import find_zone
from schedule_core._model import timing, zones
from tests.rigs.stores import sql
from tests.scenarios.kit import DAY, HOUR, kinds

ZONE = "America/Mexico_City"  # at UTC-6 all year
# Older data, in which it has another zone's rules: an hour ahead in summer, as it really was, or an hour behind.
OLD = pytest.mark.parametrize("old", ["America/Chicago", "America/Phoenix"], ids=["now later", "now sooner"])


@contextmanager
def older_data(stand_in):
    def forget():
        for cached in (zones._find, zones.data_release, timing._offset):
            cached.cache_clear()

    with pytest.MonkeyPatch.context() as patch, files("tzdata").joinpath(f"zoneinfo/{stand_in}").open("rb") as data:
        zone = ZoneInfo.from_file(data, key=ZONE)
        patch.setattr(zones, "_load", lambda name: zone)
        patch.setattr(tzdata, "IANA_VERSION", "2022e")
        forget()
        try:
            yield
        finally:
            forget()


def local_starts(reg):
    claims = [event.at.astimezone(find_zone(ZONE)) for event in reg.events() if event.kind == "claim"]
    return [f"{time:%d %H:%M}" for time in claims]


@pytest.fixture(autouse=True)
def april(clock):
    clock.set("2030-04-20T00:00:00Z")


@OLD
@pytest.mark.parametrize("catch_up", ["latest", "all"])
@pytest.mark.parametrize("offset_is_known", [True, False], ids=["", "as migrated"])
def test_a_time_stored_before_the_upgrade_runs_at_the_right_local_time(db, reg, clock, old, catch_up, offset_is_known):
    with older_data(old):
        reg.create("p", cron="0 9 1 * *", time_zone=ZONE, catch_up=catch_up, max_attempts=1)
    if not offset_is_known:
        sql(db, "UPDATE schedules SET zone_data = 0, utc_offset = NULL")
    clock.run(reg, 45 * DAY)
    assert local_starts(reg) == ["01 09:00", "01 09:00"] and kinds(reg)[:2] == ["create", "rezone"]


@OLD
def test_two_times_an_hour_apart_each_run_once_across_the_upgrade(reg, clock, old):
    with older_data(old):
        reg.create("p", cron="0 9,10 1 * *", time_zone=ZONE)
        clock.run(reg, reg.next_due() - clock.now)
    clock.run(reg, DAY)
    # The first ran by the old data. Where that was at the second's right time, the second keeps its own name.
    assert local_starts(reg) == (["01 08:00", "01 10:00"] if "Chicago" in old else ["01 10:00", "01 11:00"])


@OLD
@pytest.mark.parametrize("first", ["older", "newer"])
@pytest.mark.slow_on_postgres
def test_while_workers_disagree_no_local_time_runs_twice(reg, worker, host, clock, old, first):
    reg.create("p", cron="0 9 * * *", time_zone=ZONE)
    newer = worker(host)
    for half_hour in range(4 * 48):
        clock.advance(HOUR / 2)
        if first == "newer" and half_hour // 48 % 2:
            newer.sweep()
        with older_data(old):
            reg.sweep()
        newer.sweep()
    assert [start[:2] for start in local_starts(reg)] == ["20", "21", "22", "23"]


@OLD
def test_a_line_that_follows_the_clock_neither_repeats_nor_drops_an_hour(reg, host, clock, old):
    with older_data(old):
        reg.create("p", cron="*/30 * * * *", time_zone=ZONE, catch_up="all", max_attempts=1)
        clock.run(reg, HOUR)
    clock.run(reg, HOUR)
    assert [f"{time:%H:%M}" for time in host.occurrences] == ["00:30", "01:00", "01:30", "02:00"]


def test_a_claim_checks_its_own_row_so_nothing_is_early_while_a_large_store_is_gone_through(reg, clock, monkeypatch):
    with older_data("America/Chicago"):
        rec = reg.create("p", cron="0 9 1 * *", time_zone=ZONE)
    monkeypatch.setattr("schedule_core._store.maintain.apply_new_zone_data", lambda tx: None)
    clock.set(rec.scheduled_at)
    assert reg.claim() == [] and reg.next_due() == datetime(2030, 5, 1, 9, tzinfo=find_zone(ZONE))
