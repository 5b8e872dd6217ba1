"""The command that serves the dashboard."""

from importlib.util import find_spec

import click

from schedule_core import ScheduleRegistry

from .options import db_option, location, never_used
from .output import say

_NEEDED = ("starlette", "jinja2", "prometheus_client", "uvicorn")


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8765, show_default=True, help="0 takes any free one.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--allow-host", multiple=True, metavar="NAME", help="Another name by which browsers may reach it.")
@click.option("--allow-changes", is_flag=True, help="Offer run now, pause, resume, stop, rerun and delete.")
@db_option
def web(port: int, host: str, allow_host: tuple[str, ...], allow_changes: bool) -> None:
    """Serve the dashboard, /metrics and /healthz.

    Open the address that it prints, which holds a token. A scraper may use $SCHEDULE_CORE_METRICS_TOKEN instead.
    """
    if not all(map(find_spec, _NEEDED)):
        raise click.ClickException(f"the dashboard needs the web extra: pip install {' '.join(_NEEDED)}")
    from ..web.server import listen, serve

    if not (host := host.strip().strip("[]")):  # which would mean every address
        raise click.UsageError("--host must be an address, such as 127.0.0.1")
    try:
        listener = listen(host, port)
    except OSError as error:
        raise click.ClickException(f"cannot listen: {error.strerror}. Give another --port or --host") from None
    with listener, ScheduleRegistry(location(), create=never_used()) as registry:

        def announce(address: str) -> None:
            say(f"The dashboard of {registry.location}{'' if allow_changes else ', read-only'}: {address}")

        serve(registry, listener, allow_changes=allow_changes, more_hosts=[host, *allow_host], announce=announce)
