"""Opening a URL: a clear message for each mistake, and never the password."""

import logging
import subprocess
import sys

import pytest

from schedule_core import ScheduleError, ScheduleRegistry, copy, verify
from tests.rigs.postgres import PASSWORD, free_port

pytestmark = pytest.mark.postgres


def chain(error):
    """Everything that a reporter could print, suppressed context included."""
    return "" if error is None else f"{error} {error!r} {chain(error.__cause__)} {chain(error.__context__)}"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("postgresql://tester:wrong-{secret}@{address}/postgres", "password authentication failed"),
        ("postgresql://tester@{address}/postgres?password=wrong-{secret}", "password authentication failed"),
        ("postgresql://tester:{secret}@{address}/missing", '"missing" does not exist'),
        ("postgresql://tester:{secret}@127.0.0.1:{closed}/postgres", "refused"),
        ("postgresql://tester:{secret}@{address}/postgres?options=-csearch_path%3Dmissing", "no schema"),
        ("postgresql://tester:{secret}@{address}/postgres?sslmode=sometimes", "sslmode"),
        ("postgresql://tester:{secret}@{address}/postgres?connect_timeout=soon", "connect_timeout"),
        ("postgresql://tester:{secret}@{address}/postgres?unknown=1", "malformed"),
        ("postgresql://tester:x@{secret}@{address}/postgres?hostaddr=127.0.0.1", "percent-encode"),
        ("postgresql://127.0.0.1:{closed}/{secret}@{address}/postgres", "percent-encode"),
        ("postgresql://tester:%{secret}@{address}/postgres", "percent-encode"),
        ("postgresql://tester:%ff{secret}@{address}/postgres", "percent-encode"),
        ("postgresql://tester:\udc80{secret}@{address}/postgres", "malformed"),
        ("postgresql://127.0.0.1:{secret}/postgres", "malformed"),
        ("postgresql://tester@{address}/postgres&password={secret}", "malformed"),
        ("postgresql://tester:{secret}@{address}/postgres\0other", "malformed"),
        ("postgresql://tester:{secret}@[::1/postgres", "malformed"),
        ("postgresql://tester:{secret}@{address}/postgres?schema=missing", 'no schema "missing"'),
        ("postgresql://tester:{secret}@{address}/postgres?schema=", "takes a name"),
        ("postgresql://tester:{secret}@{address}/postgres?listen=maybe", "only true"),
        ("postgresql://tester@{address}/postgres?schema=jobs;password={secret}", "malformed"),
        ("postgresql://tester:{secret}@{address}/postgres?service=missing", "service"),
        ("mysql://tester:{secret}@{address}/postgres", "not a mysql:// URL"),
        ("postgresql:/tester:{secret}@{address}/postgres", "postgresql://"),
        ("host=127.0.0.1 port={closed} password={secret}", "postgresql://"),
    ],
)
def test_a_mistake_is_named_and_the_password_is_not(server, path, caplog, monkeypatch, tmp_path, mistake, message):
    monkeypatch.chdir(tmp_path)
    for logger in (None, "psycopg"):
        caplog.set_level(logging.DEBUG, logger)
    url = mistake.format(secret=PASSWORD, address=f"127.0.0.1:{server.port}", closed=free_port())
    ScheduleRegistry(path).dispose()
    for call in (ScheduleRegistry, lambda db: copy(path, db), verify):
        with pytest.raises(ScheduleError, match=None if call is verify else message) as caught:
            call(url)
        assert PASSWORD not in chain(caught.value) + caplog.text


@pytest.mark.parametrize(
    "scheme", ["postgresql", "postgres", "postgresql+psycopg", "postgresql+psycopg_async", " PostgreSQL"]
)
def test_a_registry_shows_where_it_is_but_not_its_password(server, url, registries, scheme):
    registry = registries(url.replace("postgresql", scheme) + "\n")
    assert repr(registry) == f"<ScheduleRegistry postgresql://127.0.0.1:{server.port}/postgres>"


def test_without_the_extra_the_error_names_the_install_command(url):
    program = (
        "import sys; sys.modules['psycopg'] = None; import schedule_core; schedule_core.ScheduleRegistry(sys.argv[1])"
    )
    printed = subprocess.run([sys.executable, "-c", program, url], capture_output=True, text=True).stderr
    assert printed.endswith("pip install 'psycopg[binary]'\n")
    assert PASSWORD not in printed
