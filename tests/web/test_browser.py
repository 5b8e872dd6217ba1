"""The dashboard in Chromium, mounted in FastAPI under a prefix, beside a worker in another process."""

import shutil
import time
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest
from axe_playwright_python.sync_playwright import Axe
from fastapi import FastAPI
from playwright.sync_api import expect, sync_playwright

from schedule_core import Done, GiveUp, JobSpec, ScheduleRegistry, raise_if_stopping
from schedule_core._store import search
from schedule_core.web import dashboard, pages
from tests.rigs.processes import Fleet
from tests.rigs.proxy import Proxy
from tests.rigs.stores import eventually

from .serving import serving

pytestmark = pytest.mark.slow

PREFIX = "/admin/my%20jobs"
MARKUP = """"'><img src=x onerror=alert(1)></pre><b id=injected>{{ 7 * 7 }}"""
QUIET = [f"--disable-{each}" for each in ("gpu", "quic", "background-networking", "component-update", "sync")]


def execute(rec):
    while rec.prompt == "hang":
        raise_if_stopping()
        time.sleep(0.02)
    if rec.prompt.startswith("bad"):
        raise GiveUp(rec.payload or "the disk is full")
    return Done(output=rec.payload or "all copied")


def worker(ledger, db):
    ScheduleRegistry(db, executor=execute, poll=0.1).run_forever(0)


@pytest.fixture(scope="module")
def browser():
    if (program := shutil.which("chromium")) is None:
        pytest.skip("chromium is not installed")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def servers():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def visit(browser, servers):
    """Mounts a store's dashboard, and opens a page of it. No script may fail, break the policy or leave the prefix."""
    faults = []

    def open_page(db, path="/"):
        async def authorize(request):
            return True

        app = FastAPI()
        app.mount("/admin/my jobs", dashboard(db, authorize=authorize, allow_changes=True))
        base = servers.enter_context(serving(app)).url + PREFIX + "/"
        page = browser.new_page(base_url=base, timezone_id="Asia/Kolkata", locale="en-GB")
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(base) or faults.append(request.url))
        page.goto(f".{path}")
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert faults == []


def refresh(page):
    """As on coming back to the tab, which saves waiting for the timer."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def test_an_operator_follows_a_failure_reruns_it_and_stops_a_run(db, registries, visit, tmp_path):
    reg = registries(db)
    page = visit(reg)
    expect(page.get_by_text("Nothing is scheduled yet")).to_be_visible()
    with Fleet(tmp_path) as fleet:
        fleet.start(worker, db)
        reg.create("bad backup", after=0)
        reg.create("hang", after=0)
        eventually(lambda: sorted(run.outcome for run in reg.runs()) == ["failed", "running"])
        refresh(page)
        expect(page.locator("#running")).to_contain_text("hang")
        page.get_by_role("link", name="See sch-1").click()
        page.locator("summary").click()
        expect(page.get_by_text("Traceback (most recent call last)")).to_be_visible()
        page.get_by_role("link", name="Rerun…").click()
        page.get_by_role("button", name="Rerun").click()
        expect(page.get_by_role("status")).to_have_text("This is sch-3, a rerun of sch-1.")
        eventually(lambda: reg.get("sch-3").status == "failed")

        page.get_by_role("link", name="Workers").click()
        page.get_by_role("button", name="Pause").click()
        expect(page.locator("#queues .badge")).to_have_text("paused")
        page.get_by_role("link", name="hang").click()
        page.get_by_role("link", name="Stop…").click()
        page.get_by_role("link", name="Cancel").click()
        assert reg.get("sch-2").running
        page.get_by_role("link", name="Stop…").click()
        page.get_by_role("button", name="Stop").click()
        eventually(lambda: reg.runs("sch-2")[0].outcome == "stopped")
        refresh(page)
        expect(page.locator("#runs .badge")).to_have_text("stopped")
        expect(page.get_by_role("status")).to_contain_text("to stop")


def test_a_refresh_comes_by_itself_and_keeps_typing_focus_and_what_is_open(path, registries, visit):
    reg = registries(path, executor=execute, autostart=False)
    reg.create("bad", after=0)
    reg.sweep()
    page = visit(reg, "/runs")
    page.locator("summary").click()
    page.get_by_label("Outcome").select_option("done")
    page.get_by_label("Queue").press_sequentially("dfault")
    page.keyboard.press("Home")
    page.keyboard.press("ArrowRight")
    reg.create("newcomer", after=0)
    reg.sweep()
    expect(page.get_by_role("link", name="newcomer")).to_be_visible(timeout=40_000)
    expect(page.get_by_text("Traceback (most recent call last)")).to_be_visible()
    page.keyboard.type("e\n")
    page.wait_for_url("**/runs?outcome=done&queue=default")


def test_a_refresh_keeps_the_readers_place_and_selection(path, registries, visit):
    def run(prompt, count):
        reg.create_many({"prompt": f"{prompt} {n}.", "after": 0} for n in range(count))
        reg.sweep()
        refresh(page)

    reg = registries(path, executor=execute, autostart=False)
    page = visit(reg, "/runs")
    run("early", 40)
    row = page.get_by_role("link", name="early 20.")
    row.evaluate("link => link.scrollIntoView({block: 'center'})")
    place = row.bounding_box()["y"]
    run("later", 5)
    expect(page.get_by_role("link", name="later 4.")).to_be_attached()
    assert row.bounding_box()["y"] == pytest.approx(place, abs=1)

    run("flood", 60)  # which would push every row in view off the page
    expect(page.locator("#pulse")).to_have_text("Held while you read")
    assert row.bounding_box()["y"] == pytest.approx(place, abs=1)
    page.evaluate("scrollTo(0, 0)")
    refresh(page)
    expect(page.locator("#pulse")).to_have_text("Live")

    page.get_by_role("link", name="flood 59.").select_text()
    run("last", 60)
    expect(page.locator("#pulse")).to_have_text("Held while you read")
    assert page.evaluate("getSelection().toString()") == "flood 59."


def test_a_long_search_goes_on_by_itself(path, registries, visit, monkeypatch):
    monkeypatch.setattr(search, "_STRETCH", 4)
    monkeypatch.setattr(pages, "_SEARCH_TIME", 0)
    registries(path).create_many({"prompt": "hay" if n else "the needle", "after": 600} for n in range(18))
    page = visit(path, "/schedules?q=needle")
    expect(page.get_by_role("link", name="the needle")).to_be_visible()
    assert page.url.endswith("/schedules?q=needle")


@pytest.mark.postgres
def test_a_page_stays_and_says_so_while_the_store_or_the_server_is_away(server, registries, visit, servers):
    registries(db := server.new_store()).create("still here", after=600)
    with Proxy(server) as proxy:
        page = visit(registries(proxy.url(db)), "/schedules")
        proxy.cut("reset")
        refresh(page)
        expect(page.get_by_role("alert")).to_contain_text("The store cannot be reached")
        expect(page.get_by_role("link", name="still here")).to_be_visible()
        assert page.request.get("healthz").status == 503
        proxy.heal()
        refresh(page)
        expect(page.locator("#pulse")).to_have_text("Live")
        expect(page.locator("#offline")).to_be_empty()
        servers.close()
        refresh(page)
        expect(page.get_by_role("alert")).to_contain_text("server cannot be reached")


def test_it_works_by_keyboard_and_in_the_browsers_zone(path, registries, visit):
    def press(name):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.textContent") == name:
                with page.expect_navigation():
                    return page.keyboard.press("Enter")
        pytest.fail(f"Tab never reaches {name}")

    reg = registries(path)
    reg.create("far off", at=datetime(2200, 3, 4, 20, 0, tzinfo=UTC))
    page = visit(reg)
    press("Schedules")
    expect(page.locator("td.time")).to_contain_text("5 Mar 2200, 01:30:00")
    for name in ("far off", "Pause", "Delete…", "Delete"):
        press(name)
    assert [event.kind for event in reg.events()] == ["create", "pause", "delete"]


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 360)])
def test_every_page_is_accessible_fits_and_shows_markup_as_text(path, registries, visit, scheme, width):
    reg = registries(path, executor=execute, autostart=False, queues=[MARKUP])
    page = visit(reg)
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 800})

    def check():
        found = Axe().run(page)
        assert found.violations_count == 0, found.generate_report()
        assert page.evaluate("document.documentElement.scrollWidth") <= width, page.url
        assert page.locator("#injected, main img").count() == 0

    check()
    content = {"payload": MARKUP, "queue": MARKUP, "created_by": MARKUP, "job": JobSpec("shell", MARKUP + "x" * 300)}
    reg.run_now(reg.create(f"bad {MARKUP}", every="1h", key=MARKUP, **content).id)
    reg.create("w" * 300, after=0, **content)
    reg.sweep()
    reg.pause(reg.create("paused", after=60).id)
    reg.create("overdue", after=0)
    registries(path, executor=execute, queues=["idle"])
    for address in ("", "schedules?status=all", "schedules/sch-1", "schedules/sch-1/delete", "runs", "workers"):
        page.goto(f"./{address}")
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        expect(page.locator("main")).to_contain_text(MARKUP)
        check()
    page.goto("schedules/sch-99")
    check()
