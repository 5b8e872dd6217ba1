"""What a URL, the environment and the server's own set-up mean for a store."""

from urllib.parse import quote

import pytest

from schedule_core import ScheduleError, ScheduleRegistry
from schedule_core._model.version import VERSION
from tests.rigs.postgres import PASSWORD
from tests.rigs.stores import eventually, sql

pytestmark = pytest.mark.postgres


@pytest.fixture
def service(tmp_path, monkeypatch):
    def define(**settings):
        (tmp_path / "services").write_text("[prod]\n" + "".join(f"{key}={value}\n" for key, value in settings.items()))
        monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))

    return define


def connected(url, name):
    return bool(sql(url, f"SELECT 1 FROM pg_stat_activity WHERE application_name = '{name}'"))


@pytest.mark.parametrize("encoding", ["LATIN1", "EUC_JP"])
def test_a_database_that_cannot_hold_all_text_is_refused_untouched(server, encoding):
    url = server.new_database(f"ENCODING '{encoding}'")
    with pytest.raises(ScheduleError, match=f"{encoding}.*UTF8") as caught:
        ScheduleRegistry(f"{url}?application_name=unfit")
    assert caught.value.code == "store_error"
    assert sql(url, "SELECT 1 FROM pg_tables WHERE schemaname = 'public'") == []
    eventually(lambda: not connected(url, "unfit"))


def test_a_role_without_the_sequence_grant_is_told_of_it(url, registries):
    made = registries(url).create("x", after=60)
    ((schema,),) = sql(url, "SELECT current_schema()")
    sql(
        url,
        f"""CREATE ROLE ungranted LOGIN PASSWORD 'other'; GRANT USAGE ON SCHEMA {schema} TO ungranted;
        GRANT ALL ON ALL TABLES IN SCHEMA {schema} TO ungranted""",
    )
    registry = registries(f"{url}&user=ungranted&password=other")
    for call in (registry.events, lambda: registry.create("y", after=60)):
        with pytest.raises(ScheduleError, match=r"GRANT USAGE ON \S+ TO ungranted") as caught:
            call()
    assert registry.list() == [made]
    sql(url, str(caught.value).partition("needs a grant: ")[2])
    assert registry.create("y", after=60) and len(registry.events()) == 2


@pytest.mark.parametrize("name", ["My Jobs", "a\"b'c\\d%s,é"])
def test_a_schema_is_taken_by_its_exact_name(server, registries, application, name):
    quoted = '"' + name.replace('"', '""') + '"'
    sql(server.url(), f"CREATE SCHEMA {quoted}")
    registry = registries(f"{server.url()}?schema={quote(name)}&sslmode=disable")
    registry.create("x", after=60)
    registry.create("y", after=60, connection=application)
    application.commit()
    assert len(registry.events()) == len(sql(server.url(), f"SELECT 1 FROM {quoted}.schedules")) == 2


def test_other_options_still_reach_the_server_beside_the_search_path(url, registries):
    made = registries(url).create("x", after=60)
    registry = registries(f"{url}%20-c%20default_transaction_read_only%3Don")
    assert registry.list() == [made]
    with pytest.raises(ScheduleError, match="read-only"):
        registry.create("y", after=60)


def test_the_environment_may_name_the_application_and_the_schema(server, url, registries, monkeypatch):
    made = registries(url).create("x", after=60)
    assert connected(url, f"schedule-core {VERSION}")
    with monkeypatch.context() as patch:
        patch.setenv("PGAPPNAME", "billing")
        patch.setenv("PGOPTIONS", f"--search-path={sql(url, 'SELECT current_schema()')[0][0]}")
        assert registries(server.url()).list() == [made]
    eventually(lambda: connected(url, "billing"))


@pytest.mark.parametrize("named_in", ["url", "environment"])
def test_a_service_file_is_honoured(server, url, registries, service, monkeypatch, named_in):
    made = registries(url).create("x", after=60)
    options = f"-csearch_path={sql(url, 'SELECT current_schema()')[0][0]}"
    place = {"host": "127.0.0.1", "port": server.port, "dbname": "postgres"}
    service(**place, user="tester", password=PASSWORD, application_name=named_in, options=options)
    with monkeypatch.context() as patch:
        if named_in == "environment":
            patch.setenv("PGSERVICE", "prod")
        registry = registries("postgresql://?service=prod" if named_in == "url" else "postgresql://")
    assert registry.list() == [made] and registry.location == f"postgresql://127.0.0.1:{server.port}/postgres"
    eventually(lambda: connected(url, named_in))


@pytest.mark.parametrize("source", ["environment", "service"])
def test_a_time_out_for_connecting_is_taken_from_outside_the_url(url, registries, service, monkeypatch, source):
    if source == "service":
        service(connect_timeout="soon")
    else:
        monkeypatch.setenv("PGCONNECT_TIMEOUT", "soon")
    url += "&service=prod" if source == "service" else ""
    with pytest.raises(ScheduleError, match=r"connect_timeout.*soon"):
        ScheduleRegistry(url)
    assert registries(f"{url}&connect_timeout=5").list() == []
