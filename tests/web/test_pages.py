"""What the pages say, and what their buttons do."""

import re
import time
from datetime import UTC, datetime, timedelta

from schedule_core import Done, GiveUp, JobSpec
from schedule_core._store import search
from schedule_core.testing import ManualClock
from schedule_core.web import charts, pages
from tests.rigs.stores import sql

PAGES = ("/", "/schedules", "/schedules/sch-1", "/runs", "/workers")


def execute(rec):
    if rec.prompt.startswith("bad"):
        raise GiveUp("the disk is full")
    return Done(result={"rows": 3}, output="all copied")


def test_a_problem_leads_to_its_schedule_and_that_shows_the_cause(db, registries, site):
    reg = registries(db, executor=execute, autostart=False)
    reg.create("bad backup", after=0)
    reg.create("good", after=0)
    reg.create("lonely", cron="0 9 * * MON-FRI", time_zone="Europe/Berlin", queue="far away")
    reg.sweep()
    web = site(db)
    overview = web.get("/")
    assert "2 problems" in overview.text and "Done in 24 h 1 Failures in 24 h 1" in overview.text
    cause = web.get(overview.link("See sch-1")).text
    assert "Traceback (most recent call last)" in cause and "the disk is full" in cause
    assert "no worker far away" in web.get(overview.link("See the queue").partition("#")[0]).text
    assert 'Output all copied Result { "rows": 3 }' in web.get("/schedules/sch-2").text
    assert re.findall(r'<li><span data-local="(.*?)"', web.get("/schedules/sch-3").body) == [
        time.isoformat() for time in reg.preview(5, cron="0 9 * * MON-FRI", time_zone="Europe/Berlin")
    ]
    assert "at 09:00 on Monday through Friday, Europe/Berlin time" in web.get("/schedules").text
    failures = web.get(web.get("/runs").link("Failures")).text
    assert "bad backup" in failures and "good" not in failures


def test_filters_narrow_the_list_and_last_through_its_pages(db, registries, site):
    reg = registries(db)
    mine = reg.create_many(
        {"prompt": f"Grüße & 100% {n}", "after": 900 - n // 3, "queue": "a&b", "created_by": "ann"} for n in range(60)
    )
    other = reg.pause(reg.create("other", after=60, key="the-key").id).id
    web = site(db)
    for query in ("q=+GR%C3%9C%C3%9FE+%26+100%25", "queue=a%26b&status=&q=", "owner=ann&status=ALL"):
        first = web.get(f"/schedules?{query}")
        second = web.get(first.link("Next page"))
        assert sorted(first.ids + second.ids) == sorted(mine) and second.link("Next page") is None
    assert web.get("/schedules?status=paused").ids == web.get("/schedules?q=the-k").ids == [other]
    assert "No unfinished schedule matches" in web.get("/schedules?q=nowhere").text


def test_a_search_that_runs_out_of_time_says_how_far_it_looked_and_goes_on(path, registries, site, monkeypatch):
    monkeypatch.setattr(search, "_STRETCH", 4)
    monkeypatch.setattr(pages, "_SEARCH_TIME", 0)
    registries(path).create_many({"prompt": "needle" if n == 7 else "hay", "after": 60} for n in range(1, 14))
    web = site(path)
    first = web.get("/schedules?q=needle")
    assert "No match yet, as far back as sch-10" in first.text
    second = web.get(first.link("Search further"))
    assert second.ids == ["sch-7"] and "as far back as sch-6" in second.text and not second.link("First page")
    last = web.get(web.get(second.link("Search further")).link("Search further"))
    assert "No other unfinished schedule matches" in last.text and last.link("First page") == "/schedules?q=needle"


def test_runs_are_paged_newest_first_with_none_left_out(path, registries, site):
    reg = registries(path, executor=execute, autostart=False)
    reg.create_many({"prompt": "work", "after": 0} for _ in range(70))
    reg.sweep()
    web = site(path)
    first = web.get("/runs")
    seqs = re.findall(r'id="run-(\d+)', first.body + web.get(first.link("Next page")).body)
    assert list(map(int, seqs)) == [run.seq for run in reg.runs()] and len(seqs) == 70


def test_a_key_in_the_address_still_finds_its_schedule_once_that_has_finished(path, registries, site):
    reg = registries(path, executor=execute, autostart=False)
    for prompt in ("earlier", "later"):
        reg.create(prompt, after=0, key="import")
        reg.sweep()
    assert "Prompt later" in site(path).get("/schedules/import").text


def test_a_run_whose_worker_is_gone_says_so(path, registries, site):
    reg, web = registries(path), site(path, allow_changes=True)
    reg.create("work", after=0)
    reg.claim()
    showing_runs = ("/", "/runs", "/schedules/sch-1")
    assert not any("gone" in web.get(page).text for page in showing_runs)
    assert web.get("/schedules/sch-1/delete").link("stop it") == "/schedules/sch-1/stop"
    sql(path, "DELETE FROM schedule_workers")
    assert all("gone" in web.get(page).text for page in showing_runs)


def test_the_list_has_the_true_next_time_of_one_that_runs_or_waits_to_try_again(path, registries, site):
    def next_times():
        return re.findall(r'<time datetime="(.*?)"', web.get("/schedules").body)

    reg, web = registries(path, now=ManualClock(1_000_000_000)), site(registries(path, now=lambda: 1_000_000_001))
    reg.create("work", after=0, backoff="1h")
    assert next_times() == ["2001-09-09T01:46:40+00:00"]
    (run,) = reg.claim()
    assert next_times() == []
    reg.retry(run)
    assert next_times() == [reg.next_times("sch-1")[0].isoformat()] and next_times()[0] > "2001-09-09T02"


def test_calls_of_one_task_are_told_apart_by_their_payloads(path, registries, site):
    registries(path).create_many({"prompt": "greet", "after": 60, "payload": {"name": name}} for name in ("Åsa", "Bo"))
    listed = site(path).get("/schedules").text
    assert 'sch-1 · {"name": "Åsa"}' in listed and 'sch-2 · {"name": "Bo"}' in listed


def test_work_that_its_queue_holds_up_says_why(path, registries, site):
    reg, web = registries(path), site(path, allow_changes=True)
    reg.create("work", every="1h")
    assert "No live worker serves its queue" in web.act("/schedules/sch-1/run-now").text
    reg.claim()
    assert "no run can start" not in web.get("/schedules/sch-1").text and "paused queue" not in web.get("/").text
    reg.set_queue("default", paused=True)
    assert "Its queue is paused" in web.get("/schedules/sch-1").text
    assert "1 paused queue, where no run can start: default." in web.get("/").text
    reg.delete("sch-1")
    assert "no run can start" not in web.get("/schedules/sch-1").text


def test_a_mistake_in_the_address_is_named(path, registries, site):
    registries(path).create("work", after=60)
    web = site(path, allow_changes=True)
    for address, status, words in [
        ("/schedules?status=late", 400, "status must be one of"),
        ("/schedules?after=x", 400, "must be an id"),
        ("/schedules?q=a&before=x", 400, "must be an id"),
        ("/schedules?q=%00", 400, "text"),
        ("/runs?outcome=ok", 400, "outcome must be one of"),
        ("/runs?before=-1", 400, "before must be"),
        ("/schedules/sch-1/rerun?occurrence=soon", 400, "occurrence must be"),
        ("/schedules/sch-9", 404, "No schedule has the id or key 'sch-9'"),
        ("/schedules/sch-1/update", 404, "no action 'update'"),
    ]:
        answer = web.get(address)
        assert answer.status == status and words in answer.text, address


def test_a_store_that_is_missing_is_not_made_and_is_shown_once_it_is_there(path, tmp_path, registries, site):
    web = site(path)
    assert web.get("/").status == 503 and "The store cannot be reached" in web.get("/").text
    assert web.get("/healthz")[::2] == (503, "unavailable\n") and web.get("/metrics").status == 503
    assert list(tmp_path.iterdir()) == []
    registries(path)
    assert web.get("/healthz")[::2] == (200, "ok\n")
    assert "schedule-core add" in web.get("/").text and "schedule-core add" in web.get("/schedules").text
    assert "No worker is alive" in web.get("/workers").text


def test_damaged_and_extreme_schedules_break_no_page(path, registries, site):
    reg = registries(path)
    reg.create_many({"prompt": "x" * 50_000, "cron": "@daily", "time_zone": "UTC", "payload": 1} for _ in range(3))
    reg.create("far", at="9999-12-30T00:00:00Z", key="a/b?c")
    reg.create("rare", every=timedelta(days=365 * 3000))
    sql(path, "UPDATE schedules SET rule = '{', payload = '{', job = '[', limits = '3' WHERE id = 1")
    sql(path, "UPDATE schedules SET rule = replace(rule, 'UTC', 'Mars/Base'), payload = '\"\\ud800\"' WHERE id = 2")
    web = site(path, allow_changes=True)
    for page in (*PAGES, "/metrics", *(f"/schedules/sch-{n}" for n in range(2, 6))):
        assert web.get(page).status == 200, page
    assert "damaged" in web.get("/schedules/sch-1").text and len(web.get("/schedules").body) < 20_000


def test_no_page_shows_a_password_or_an_environment(path, registries, site):
    leak = "postgresql://ann:hunter2@db/shop\nredis://:hunter2@cache\nPGPASSWORD=hunter2\n{'password': 'hunter2'}"

    def fail(rec):
        raise GiveUp(leak)

    reg = registries(path, executor=fail, autostart=False)
    job = JobSpec("shell", leak, env={"HIDDEN_NAME": "hunter2"})
    reg.create(f"{'x' * 92} {leak}", after=0, job=job, payload={"password": 'a "b", hunter2', "db": leak, "n": "plain"})
    reg.sweep()
    web = site(path)
    everything = "".join(web.get(page).body for page in (*PAGES, "/schedules?status=all", "/metrics"))
    assert "hunter" not in everything and "HIDDEN_NAME" not in everything
    assert "postgresql://ann:***@db/shop" in everything and "plain" in everything


def test_each_change_is_made_and_says_what_came_of_it(db, registries, site):
    reg = registries(db)
    id = reg.create("work", every="1h").id
    web, here = site(db, allow_changes=True), f"/schedules/{id}"
    assert "Paused sch-1." in web.act(f"{here}/pause").text and reg.get(id).status == "paused"
    assert "Paused sch-1." not in web.get(here).text
    assert "Resumed sch-1." in web.act(f"{here}/resume").text and reg.get(id).status == "scheduled"
    assert "sch-1 is not running" in web.act(f"{here}/stop").text
    assert "sch-1 is due now" in web.act(f"{here}/run-now").text
    (claim,) = reg.claim()
    assert "to stop" in web.act(f"{here}/stop").text
    reg.retry(claim)
    assert [run.outcome for run in reg.runs()] == ["stopped"]
    assert "This is sch-2" in web.act(f"{here}/rerun", occurrence=claim.occurrence_at.isoformat()).text
    assert reg.claim()[0].occurrence_at == claim.occurrence_at
    assert "Deleted sch-1." in web.act(f"{here}/delete").text and reg.get(id).status == "cancelled"
    assert "Nothing was changed" in web.act(f"{here}/pause").text
    assert "Paused the queue default" in web.act("/queues/pause", queue="default").text and reg.queues()[0].paused
    assert "Resumed the queue" in web.act("/queues/resume", queue="default").text and not reg.queues()[0].paused


def test_the_timeline_shows_an_old_failure_among_more_runs_than_it_draws(path, registries):
    clock = ManualClock(time.time() - 20 * 3600)
    reg = registries(path, executor=execute, now=clock, autostart=False)
    id = reg.create("bad", every="10m").id
    clock.run(reg, "10m")
    reg.update(id, prompt="good")
    reg.create("once", after=(20 - 1 / 6 + 12) * 3600)
    clock.run(reg, 20 * 3600 - 601)
    lane, rest = charts.timeline(reg, [], datetime.now(UTC))
    assert [round(mark.x) for mark in lane.marks if mark.kind == "failed"] == [9]
    assert [(round(band.x), round(band.x + band.width)) for band in lane.bands] == [(8, 33), (67, 100)]
    assert [(round(mark.x), mark.kind) for mark in rest.marks] == [(75, "upcoming")]


def test_a_failure_is_drawn_over_the_retries_that_led_to_it(path, registries):
    clock = ManualClock(time.time() - 600)
    reg = registries(path, executor=lambda rec: "retry", now=clock, autostart=False)
    reg.create("bad", after=0, max_attempts=3, backoff=1)
    clock.run(reg, 60)
    (lane,) = charts.timeline(reg, [], datetime.now(UTC))
    assert [mark.kind for mark in lane.marks] == ["retry", "retry", "failed"]


def test_the_overview_counts_as_running_just_what_it_lists(path, registries, site, monkeypatch):
    def ending_meanwhile():
        reg.complete(run)
        return metrics()

    reg = registries(path)
    reg.create("work", after=0)
    (run,), metrics = reg.claim(), reg.metrics
    monkeypatch.setattr(reg, "metrics", ending_meanwhile)
    overview = site(reg).get("/").text
    assert "Running 0" in overview and "Running now Nothing is running" in overview
