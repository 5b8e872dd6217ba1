"""The dashboard on a server of its own, behind a token."""

import os
import secrets
import socket
from collections.abc import Callable, Iterable
from urllib.parse import quote, urlencode

import uvicorn
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from schedule_core import ScheduleRegistry

from .app import dashboard
from .guard import LOOPBACK, Authorize, has_token, same_secret
from .visit import set_cookie

_EVERY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def by_token(token: str, cookie: str) -> Authorize:
    """A browser trades the token in its first address for a cookie, so that copied links do not hold it."""

    def authorize(request: Request) -> bool | Response:
        if same_secret(request.query_params.get("token"), token):
            rest = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
            response = RedirectResponse(quote(request.scope["path"]) + (rest and f"?{rest}"), 303)
            set_cookie(request, response, cookie, token)
            return response
        if has_token(request, token) or same_secret(request.cookies.get(cookie), token):
            return True
        advice = "Open the address that 'schedule-core web' printed. It holds a token, which is new at each start."
        raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})

    return authorize


def listen(host: str, port: int) -> socket.socket:
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a body waits 40 ms behind its headers
    return listener


def serve(
    db: str | os.PathLike[str] | ScheduleRegistry,
    listener: socket.socket,
    *,
    allow_changes: bool,
    more_hosts: Iterable[str],
    announce: Callable[[str], object],
) -> None:
    """Block until a signal. `announce` is given the address to open."""
    address, port, *_ = listener.getsockname()
    address, token = _EVERY_ADDRESS.get(address, address), secrets.token_urlsafe(24)
    app = dashboard(
        db,
        authorize=by_token(token, cookie=f"schedule_core_token_{port}"),  # all ports of a host share their cookies
        allow_changes=allow_changes,
        allowed_hosts=[*LOOPBACK, address, *more_hosts],
    )
    announce(f"http://{f'[{address}]' if ':' in address else address}:{port}/?token={token}")
    # An access log would hold the token.
    config = uvicorn.Config(app, log_level="warning", access_log=False, ws="none", timeout_graceful_shutdown=5)
    uvicorn.Server(config).run([listener])
