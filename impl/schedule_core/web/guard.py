"""Who may come in, and what keeps other sites from using a visitor's browser."""

import inspect
import re
import secrets
from collections.abc import Awaitable, Callable, Iterable
from urllib.parse import parse_qsl

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from schedule_core import InputError

Authorize = Callable[[Request], bool | Response | Awaitable[bool | Response]]

LOOPBACK = ("localhost", "127.0.0.1", "::1")
CSRF_COOKIE = "schedule_core_csrf"

_HOST = re.compile(r"\[([0-9a-f:.]+)\](?::\d+)?|([\w.-]+?)\.?(?::\d+)?|([0-9a-f:.]+)", re.ASCII)
_LARGEST_FORM = 8192
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # with no-referrer, our own forms would send "Origin: null"
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self, authorize: Authorize, allowed_hosts: Iterable[str]) -> None:
        if not callable(authorize):
            raise InputError("invalid_rule", "authorize must be a function that takes a request and returns True")
        self._authorize, self._hosts = authorize, set[str]()
        for given in [allowed_hosts] if isinstance(allowed_hosts, str) else allowed_hosts:
            if (name := _host_name(str(given))) is None:
                raise InputError("invalid_rule", f"an allowed host is a name like jobs.example.com, not {given!r}")
            self._hosts.add(name)

    async def refusal(self, request: Request) -> Response | None:
        """None lets the request in. Most refusals are raised."""
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        # Another site can point its own name at this address, and would then count as the same origin.
        if _host_name(host) not in self._hosts:
            raise HTTPException(
                400, f"The dashboard does not answer to {host!r}. Add that name with allowed_hosts= or --allow-host."
            )
        # A proxy may have taken the TLS off.
        ours = {f"https://{host}", f"{request.scope['scheme']}://{host}"}
        if (origin is not None or request.method == "POST") and (origin or "").lower() not in ours:
            raise HTTPException(
                403, "The request did not come from the dashboard's own pages. A proxy must pass on the Host header."
            )
        answer = await run_in_threadpool(self._authorize, request)
        if inspect.isawaitable(answer):
            answer = await answer
        if isinstance(answer, Response):
            return answer
        if answer is not True:
            raise HTTPException(403, "You are not allowed to see this dashboard.")
        return None


def _host_name(text: str) -> str | None:
    found = _HOST.fullmatch(text.strip().lower())
    return None if found is None else found[1] or found[2] or found[3]


def same_secret(given: str | None, secret: str | None) -> bool:
    return bool(given and secret and secrets.compare_digest(given.encode(), secret.encode()))


def has_token(request: Request, token: str) -> bool:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and same_secret(given.strip(), token)


async def checked_form(request: Request) -> dict[str, str]:
    """A form must repeat the cookie that came with its page. So the processes of one site need share no secret."""
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _LARGEST_FORM:
            raise HTTPException(413, "The form is too large.")
    form = dict(parse_qsl(body.decode(errors="replace")))
    if not same_secret(form.get("csrf"), request.cookies.get(CSRF_COOKIE)):
        raise HTTPException(403, "The form is out of date, and nothing was changed. Load the page again.")
    return form


class SecurityHeaders:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                # A copy, since `authorize` may give the same response again.
                message = {**message, "headers": list(message.get("headers", ()))}
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await self._app(scope, receive, send_with_headers)
