"""Whom the dashboard refuses. Every request goes to the test's own server."""

import re

import pytest
from starlette.responses import RedirectResponse

from schedule_core import InputError
from schedule_core.web import dashboard

GUARDED = ("/", "/schedules", "/schedules/sch-1", "/schedules/sch-1/delete", "/runs", "/workers", "/metrics")
CHANGES = [f"/schedules/sch-1/{each}" for each in ("run-now", "pause", "resume", "stop", "rerun", "delete")]
CHANGES += ["/queues/pause", "/queues/resume"]


@pytest.fixture
def reg(registries, path):
    """Holds one schedule, and no test may change anything."""
    registry = registries(path)
    registry.create("private words", after=600)
    before = registry.events(), registry.queues()
    yield registry
    assert (registry.events(), registry.queues()) == before


def post_all(web, form=(), **headers):
    web.cookies["schedule_core_csrf"] = "right"
    form = {"csrf": "right", "queue": "default", **dict(form)}
    return {web.send("POST", path, form, **{"origin": web.url} | headers).status for path in CHANGES}


def test_it_cannot_be_set_up_carelessly(path):
    with pytest.raises(TypeError, match="authorize"):
        dashboard(path)
    for wrong in ({"authorize": None}, {"allow_changes": "false"}, {"allowed_hosts": ["https://jobs.example"]}):
        with pytest.raises(InputError):
            dashboard(path, **{"authorize": bool} | wrong)


def test_only_true_lets_a_request_in(reg, site):
    async def later():
        return False

    web = site(reg, authorize=lambda request: answer(), allow_changes=True)
    login = RedirectResponse("/login")
    for answer, status in [(bool, 403), (lambda: "no", 403), (later, 403), (lambda: login, 307)]:  # noqa: B007
        assert {web.get(path).status for path in GUARDED} == post_all(web) == {status}
    assert web.get("/healthz")[::2] == (200, "ok\n")


def test_it_is_read_only_unless_told_otherwise(reg, site):
    web = site(reg)
    assert post_all(web) == {403}
    assert not any(re.search(r'method="post"|/delete', web.get(path).body) for path in GUARDED)


def test_a_change_needs_a_post_from_one_of_its_own_forms(reg, site):
    web = site(reg, allow_changes=True)
    assert [web.get(path).status for path in CHANGES] == [405, 405, 405, 200, 200, 200, 405, 405]
    for origin in (None, "null", "https://elsewhere.example", "http://127.0.0.1", web.url + "0"):
        assert post_all(web, origin=origin) == {403}
    assert post_all(web, {"csrf": "wröng"}) == post_all(web, {"csrf": ""}, cookie=None) == {403}
    assert post_all(web, {"more": "x" * 10_000}) == {413}


def test_it_answers_only_to_the_names_that_it_was_given(reg, site):
    web = site(reg)
    assert {web.get(path, host="rebound.example").status for path in GUARDED} == {400}
    assert "allowed_hosts" in web.get("/", host="localhost.example").text
    assert {web.get("/", host=host).status for host in ("LOCALHOST", "localhost.:80", "[::1]:8765")} == {200}
    assert web.get("/", origin="https://elsewhere.example").status == 403
    assert web.get("/healthz", host="pod-7").status == 200
    named = site(reg, allowed_hosts=" Jobs.Example:8443")
    assert (named.get("/", host="jobs.example").status, named.get("/").status) == (200, 400)


def test_a_scrapers_token_opens_the_metrics_and_nothing_else(reg, site, monkeypatch):
    assert site(reg, authorize=lambda request: False).get("/metrics", authorization="Bearer ").status == 403
    monkeypatch.setenv("SCHEDULE_CORE_METRICS_TOKEN", "sesame\n")
    web = site(reg, authorize=lambda request: False, allow_changes=True)
    assert [path for path in GUARDED if web.get(path, authorization="Bearer sesame").status != 403] == ["/metrics"]
    assert web.get("/metrics", authorization="bearer sesame", host="pod-7").status == 200
    assert web.get("/metrics", authorization="Bearer sesam").status == 403


def test_every_answer_forbids_foreign_and_inline_content(reg, site):
    web = site(reg)
    for path in (*GUARDED, "/healthz", "/nowhere", "/static/live.js"):
        policy = web.get(path).headers["content-security-policy"]
        assert set(re.findall(r" ([^ ;]+)(?=;|$)", policy)) == {"'none'", "'self'"} and "unsafe" not in policy
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
