"""One request as a handler sees it, and its answer: a page, or a redirect that carries a notice."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import quote, unquote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response

from schedule_core import ErrorCode, ScheduleError, ScheduleRecord, ScheduleRegistry

from .display import FILTERS, text
from .guard import CSRF_COOKIE

_NOTICE_COOKIE = "schedule_core_notice"
_TITLES = {401: "A token is needed", 403: "Not allowed", 404: "Not found", 503: "The store cannot be reached"}

_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(FILTERS)


@dataclass(frozen=True)
class Visit:
    request: Request
    registry: ScheduleRegistry
    allow_changes: bool
    form: Mapping[str, str]

    def given(self, name: str) -> str | None:
        """A value from the form or the address. A blank one counts as left out."""
        return self.form.get(name, self.request.query_params.get(name, "")).strip() or None

    def schedule(self) -> ScheduleRecord:
        """The one with the id in the address, or the newest with that key."""
        reference = self.request.path_params["id"]
        record = self.registry.get(reference)
        if record is None and (entries := self.registry.events(reference, limit=1)):  # they know a finished one's key
            record = self.registry.get(entries[0].schedule_id)
        if record is None:
            raise HTTPException(404, f"No schedule has the id or key {reference!r}. It may have been pruned.")
        return record

    def page(self, template: str, **values: Any) -> Response:
        cookies = self.request.cookies
        csrf = cookies.get(CSRF_COOKIE) or secrets.token_urlsafe(24)
        notice = "" if "x-refresh" in self.request.headers else unquote(cookies.get(_NOTICE_COOKIE, ""))
        tone, _, message = notice.partition(":")
        values |= {"store": self.registry.location, "allow_changes": self.allow_changes, "csrf": csrf}
        response = _render(self.request, template, 200, notice=message, notice_is_error=tone == "error", **values)
        if self.allow_changes and csrf != cookies.get(CSRF_COOKIE):
            set_cookie(self.request, response, CSRF_COOKIE, csrf)
        if notice:
            set_cookie(self.request, response, _NOTICE_COOKIE, "", max_age=0)
        return response

    def redirect(self, path: str, notice: str, *, error: bool = False) -> Response:
        """The notice is not in the address, where a reload would repeat it and any link could forge it."""
        response = RedirectResponse(_url(self.request, path), 303)
        value = quote(f"{'error' if error else 'done'}:{text(notice, 300)}", safe="")
        set_cookie(self.request, response, _NOTICE_COOKIE, value, max_age=60)
        return response


def is_unreachable(error: ScheduleError) -> bool:
    return error.code in (ErrorCode.STORE_BUSY, ErrorCode.STORE_ERROR)


def error_page(request: Request, status: int, message: str) -> Response:
    if "text/html" not in request.headers.get("accept", ""):
        return PlainTextResponse(f"{text(message)}\n", status)
    title, retry = _TITLES.get(status, "That did not work"), status == 503 and request.method == "GET"
    return _render(request, "error.html", status, title=title, message=message, retry=retry)


def set_cookie(request: Request, response: Response, name: str, value: str, max_age: int | None = None) -> None:
    secure = request.scope["scheme"] == "https"
    response.set_cookie(name, value, max_age, path=_url(request, "/"), secure=secure, httponly=True, samesite="lax")


def _url(request: Request, path: str, /, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value is not None})
    return quote(request.scope.get("root_path", "").rstrip("/") + path) + (given and f"?{given}")


def _render(request: Request, template: str, status: int, /, **values: Any) -> Response:
    html = _templates.get_template(template).render(url=partial(_url, request), **values)
    return HTMLResponse(html.encode(errors="backslashreplace"), status)  # JSON can hold half a surrogate pair
