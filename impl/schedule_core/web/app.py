"""The routes, and what stands between a request and its handler."""

import os
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from schedule_core import InputError, ScheduleError, ScheduleRegistry

from . import actions, metrics, pages
from .guard import LOOPBACK, Authorize, Guard, SecurityHeaders, checked_form, has_token
from .visit import Visit, error_page, is_unreachable

Handler = Callable[[Visit], Response]
Endpoint = Callable[[Request], Awaitable[Response]]

# A tab rests this many times as long as its page took, so that a slow page is asked for less often.
_REST, _SOONEST, _LATEST = 100, 4, 30


def dashboard(
    db: str | os.PathLike[str] | ScheduleRegistry,
    *,
    authorize: Authorize,
    allow_changes: bool = False,
    allowed_hosts: Iterable[str] = LOOPBACK,
) -> Starlette:
    """An application to mount under any prefix. It opens the store at the first request, and never creates one.

    `authorize(request)`, plain or async, returns True to let a request in. It may instead return a response to send,
    such as a redirect to a login page. `allowed_hosts` are the names by which browsers may reach it.
    """
    if not isinstance(allow_changes, bool):
        raise InputError("invalid_rule", f"allow_changes must be True or False, not {allow_changes!r}")
    site = _Site(db, Guard(authorize, allowed_hosts), allow_changes)
    routes = [
        Route("/", site.page(pages.overview)),
        Route("/schedules", site.page(pages.schedules)),
        Route("/schedules/{id}", site.page(pages.schedule)),
        Route("/schedules/{id}/{action}", site.page(actions.on_schedule, changes=True), methods=["GET", "POST"]),
        Route("/runs", site.page(pages.runs)),
        Route("/workers", site.page(pages.workers)),
        Route("/queues/{action}", site.page(actions.on_queue, changes=True), methods=["POST"]),
        Route("/metrics", site.metrics),
        Route("/healthz", site.healthz),
        Mount("/static", StaticFiles(packages=[(__package__, "static")])),
    ]
    return Starlette(
        routes=routes,
        middleware=[Middleware(SecurityHeaders)],
        exception_handlers={HTTPException: _refused, ScheduleError: _failed},
        lifespan=site.lifespan,
    )


class _Site:
    def __init__(self, db: str | os.PathLike[str] | ScheduleRegistry, guard: Guard, allow_changes: bool) -> None:
        self._db, self._guard, self._allow_changes = db, guard, allow_changes
        self._opened: ScheduleRegistry | None = None
        self._lock = threading.Lock()
        self._scraper_token = os.environ.get("SCHEDULE_CORE_METRICS_TOKEN", "").strip()

    def _registry(self) -> ScheduleRegistry:
        if isinstance(self._db, ScheduleRegistry):
            return self._db
        if self._opened is None:
            opened = ScheduleRegistry(self._db, create=False)  # outside the lock, or requests would time out in turn
            with self._lock:
                self._opened = self._opened or opened
            if self._opened is not opened:
                opened.dispose()
        return self._opened

    @asynccontextmanager
    async def lifespan(self, _: Starlette) -> AsyncIterator[None]:
        yield
        opened, self._opened = self._opened, None
        if opened is not None:
            await run_in_threadpool(opened.dispose)

    def page(self, handler: Handler, *, changes: bool = False) -> Endpoint:
        def handle(request: Request, form: dict[str, str]) -> Response:
            began = time.perf_counter()
            response = handler(Visit(request, self._registry(), self._allow_changes, form))
            rest = min(max(_REST * (time.perf_counter() - began), _SOONEST), _LATEST)
            response.headers["X-Refresh-After"] = f"{rest:.1f}"
            return response

        async def endpoint(request: Request) -> Response:
            if (refusal := await self._guard.refusal(request)) is not None:
                return refusal
            if changes and not self._allow_changes:
                raise HTTPException(403, "This dashboard is read-only. To act from it, start it with changes allowed.")
            form = await checked_form(request) if request.method == "POST" else {}
            return await run_in_threadpool(handle, request, form)

        return endpoint

    async def metrics(self, request: Request) -> Response:
        # A scraper calls by whatever address it has discovered. No web page can borrow its token, as it can a cookie.
        if not has_token(request, self._scraper_token) and (refusal := await self._guard.refusal(request)) is not None:
            return refusal
        return await run_in_threadpool(lambda: metrics.scrape(self._registry()))

    def healthz(self, _: Request) -> Response:
        try:
            self._registry().get("sch-1")
        except ScheduleError:
            return PlainTextResponse("unavailable\n", 503)
        return PlainTextResponse("ok\n")


def _refused(request: Request, error: Any) -> Response:
    response = error_page(request, error.status_code, error.detail)
    response.headers.update(error.headers or {})
    return response


def _failed(request: Request, error: Any) -> Response:
    return error_page(request, 503 if is_unreachable(error) else 400, error.message)
