"""What is meant as a database's address never becomes a file, and its password is never shown."""

from pathlib import Path

import pytest

from schedule_core import InputError, ScheduleRegistry

URL = "postgresql://ann:hunter2@127.0.0.1:1/app"


@pytest.mark.parametrize(
    ("db", "advice"),
    [
        ("sslmode=disable host=127.0.0.1 password=hunter2", "settings"),
        ("service=prod", "postgresql://?service="),
        (" connect_timeout = 5 dbname=app", "settings"),
        ("Server=127.0.0.1;User ID=ann;Password=hunter2", "settings"),
        ("Pooling=true;Pwd=hunter2", "settings"),
        ("jdbc:postgresql://127.0.0.1:1/app?password=hunter2", "jdbc:"),
        (f'"{URL}"', "quotes"),
        (f"'{URL}'\n", "quotes"),
        ("'jobs.db'", "quotes"),
        (f"DATABASE_URL={URL}", "URL"),
        (f"psql {URL}", "URL"),
        (f"<{URL}>", "URL"),
        ("$DATABASE_URL", "variable"),
        ("${DATABASE_URL}", "variable"),
        ("%DATABASE_URL%", "variable"),
        ("ann:hunter2@127.0.0.1", "URL"),
        ("127.0.0.1:1/app", "URL"),
        (Path(URL), "URL"),
        (Path("data") / URL, "URL"),
        (Path("mysql://ann:hunter2@127.0.0.1:1/app"), "URL"),
        (URL.encode(), "not bytes"),
        ({"password": "hunter2"}, "not dict"),
        ("file::memory:", "memory"),
        ("file::memory:?cache=shared", "memory"),
        ("file:memorydb_default?mode=memory&cache=shared", "memory"),
        ("file:jobs.db?mode=rwc", "path alone"),
        ("sqlite:jobs.db", "path alone"),
        ("sqlite:///jobs.db", "sqlite://"),
    ],
)
def test_an_address_that_is_not_understood_is_refused_and_makes_no_file(tmp_path, monkeypatch, db, advice):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError) as caught:
        ScheduleRegistry(db)
    assert advice in str(caught.value) and "hunter2" not in repr(caught.value)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "name", ["year=2030.db", "ann@home.db", "09:30.db", "ann's.db", "postgres.db", "file.db", "./service=prod"]
)
def test_an_unusual_file_name_is_still_a_file(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    ScheduleRegistry(name).dispose()
    assert (tmp_path / name).is_file()
