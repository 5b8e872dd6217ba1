"""A real Django project, through its `manage.py`."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from schedule_core import verify
from tests.rigs.stores import eventually, is_postgres, sql

pytestmark = [pytest.mark.django, pytest.mark.slow]

HERE = Path(__file__).parent
on_postgres = pytest.mark.parametrize("store", [pytest.param("postgres", marks=pytest.mark.postgres)])
on_sqlite = pytest.mark.parametrize("store", ["sqlite"])


def tasks_setting(**options):
    return {"default": {"BACKEND": "schedule_core.django.Backend", "OPTIONS": options}}


class Project:
    def __init__(self, folder, db):
        self.folder, self.db, self.workers = folder, db, []
        self.database = {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": db,
            "OPTIONS": {"transaction_mode": "immediate"},
        }
        if is_postgres(db):
            url = urlsplit(db)
            self.database = {"ENGINE": "django.db.backends.postgresql", "NAME": url.path[1:], "USER": url.username}
            self.database |= {"PASSWORD": url.password, "HOST": url.hostname, "PORT": url.port}
            self.database["OPTIONS"] = {"server_side_binding": True, "isolation_level": 2}

    def _start(self, arguments, settings):
        env = os.environ | {"SETTINGS": json.dumps({"DATABASES": {"default": self.database}} | settings)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL, "text": True}
        return subprocess.Popen([sys.executable, "manage.py", *arguments], cwd=self.folder, env=env, **pipes)

    def manage(self, *arguments, fails=False, **settings):
        process = self._start(arguments, settings)
        output, _ = process.communicate()
        assert bool(process.returncode) is fails, output
        return output

    def shell(self, code, **settings):
        return self.manage("shell", "-v", "0", "-c", f"from shop.tasks import *\n{code}", **settings).strip()

    def worker(self, *arguments, **settings):
        self.workers.append(worker := self._start(["run_tasks", *arguments], settings))
        assert "Running the tasks" in (line := worker.stdout.readline()), line + worker.stdout.read()
        return worker

    def orders(self):
        return [item for (item,) in sql(self.db, "SELECT item FROM shop_order ORDER BY id")]


@pytest.fixture
def project(store, request, tmp_path):
    folder = shutil.copytree(HERE / "project", tmp_path / "project")
    db = request.getfixturevalue("server").new_database() if store == "postgres" else str(folder / "db.sqlite3")
    yield (made := Project(folder, db))
    for worker in made.workers:
        worker.kill()
        worker.communicate()


@pytest.mark.parametrize("arguments", [[], ["--parallel", "2"]], ids=["serial", "parallel"])
def test_the_projects_own_tests_pass_and_leave_nothing_behind(project, arguments):
    output = project.manage("test", *arguments)
    written = (HERE / "project/shop/tests.py").read_text().count("def test_")
    assert f"Ran {written} tests" in output
    if is_postgres(project.db):
        assert sql(project.db, "SELECT datname FROM pg_database WHERE datname LIKE 'test%'") == []
        assert sql(project.db, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []
    else:
        assert list(project.folder.glob("*.sqlite3*")) == []


def test_a_worker_runs_what_is_committed_and_a_shutdown_costs_no_attempt(project):
    assert "manage.py migrate" in project.manage("run_tasks", fails=True)
    project.manage("migrate", "--run-syncdb")
    worker = project.worker("--drain", "0.2s")
    id = project.shell("order_later.enqueue('tea'); print(wait_for.enqueue('go').id)")
    eventually(lambda: sorted(project.orders()) == ["tea", "waiting"])
    look = f"result = wait_for.get_result({id!r}); print(result.status, result.attempts)"
    assert project.shell(look) == "RUNNING 1"
    worker.send_signal(signal.SIGTERM)
    assert worker.wait() == 0
    project.manage("flush", "--no-input")  # outside tests, it leaves tasks alone
    (project.folder / "go").touch()
    project.manage("run_tasks", "--once")
    assert project.shell(look) == "SUCCESSFUL 1"
    assert verify(project.db) == []


def test_two_workers_run_each_occurrence_of_a_recurring_task_once(project):
    project.manage("migrate", "--run-syncdb")
    setting = tasks_setting(recurring={"tick": {"task": "shop.tasks.tick", "every": "1s", "kwargs": {"word": "x"}}})
    project.worker(TASKS=setting), project.worker(TASKS=setting)
    eventually(lambda: len(project.orders()) >= 2)
    orders = project.orders()
    assert len(set(orders)) == len(orders) and len({id.partition(".")[0] for id in orders}) == 1


@on_postgres
def test_a_connection_that_died_between_runs_fails_no_task(project):
    project.manage("migrate", "--run-syncdb")
    project.database |= {"CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True}
    project.worker("--concurrency", "1")
    project.shell("backend_pid.enqueue()")
    (pid,) = eventually(project.orders)
    assert sql(project.db, f"SELECT pg_terminate_backend({pid}, 5000)") == [(True,)]
    project.shell("backend_pid.enqueue()")
    eventually(lambda: len(project.orders()) == 2)


@on_postgres
def test_a_worker_holds_no_connection_of_djangos_between_runs(project):
    project.manage("migrate", "--run-syncdb")
    project.shell("backend_pid.enqueue()")
    project.worker()
    (pid,) = eventually(project.orders)
    eventually(lambda: not sql(project.db, f"SELECT 1 FROM pg_stat_activity WHERE pid = {pid}"))


@on_postgres
def test_the_tables_belong_to_the_role_and_schema_that_the_project_assumes(project):
    role = f"owner of {project.database['NAME']}"
    sql(project.db, f'CREATE ROLE "{role}"; CREATE SCHEMA shop AUTHORIZATION "{role}"')
    project.database["OPTIONS"] = {"assume_role": role, "options": "-c search_path=shop"}
    project.manage("migrate", "--run-syncdb")
    project.shell("order.enqueue('tea')")
    owners = "SELECT schemaname, tableowner FROM pg_tables WHERE tablename = 'schedules'"
    assert sql(project.db, owners) == [("shop", role)]


@on_sqlite
def test_system_checks_name_each_mistake_without_opening_the_database(project):
    over = {"task": "shop.tasks.echo", "every": 9, "until": "2001-01-01T00:00:00Z"}
    project.manage("check", TASKS=tasks_setting(recurring={"over": over}))
    mistakes = {
        "unknown option 'retries'": {"retries": 3},
        "'other', which is not in DATABASES": {"database": "other"},
        "'a' in TASKS: 'shop.tasks.plain' is not a task": {
            "recurring": {"a": {"task": "shop.tasks.plain", "every": 9}}
        },
        "'b' in TASKS: .*61": {"recurring": {"b": {"task": "shop.tasks.echo", "cron": "61 * * * *"}}},
        "'schedule' is unknown": {"recurring": {"c": {"task": "shop.tasks.echo", "schedule": 9}}},
        'one of "cron" and "every"': {"recurring": {"d": {"task": "shop.tasks.echo"}}},
        "'e' in TASKS: .*'item'": {"recurring": {"e": {"task": "shop.tasks.order", "every": 9}}},
        "in TASKS, backoff 'soon' is not a duration": {"backoff": "soon"},
        "in TASKS, retention 'ever' is not a duration": {"retention": "ever"},
        '"packages" must be a list': {"packages": None},
        "'f' in TASKS: catch_up": {"recurring": {"f": {"task": "shop.tasks.echo", "every": 9, "catch_up": True}}},
        'write "recurring"': {"recurring": ["shop.tasks.echo"]},
    }
    backends = {message: tasks_setting(**options)["default"] for message, options in mistakes.items()}
    output = project.manage("check", fails=True, TASKS=backends | tasks_setting())
    assert [message for message in mistakes if not re.search(message, output)] == []
    project.database["OPTIONS"] = {}
    assert '"transaction_mode": "IMMEDIATE"' in project.manage("check", fails=True)
    check = "import django.tasks, django.core.checks; print(django.core.checks.run_checks())"
    assert "to INSTALLED_APPS" in project.shell(check, INSTALLED_APPS=["shop"])
    assert not Path(project.db).exists()


def test_the_docs_make_a_working_project(tmp_path):
    def run(*arguments):
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stderr

    run("-m", "django", "startproject", "mysite", ".")
    run("manage.py", "startapp", "shop")
    page = (HERE.parents[1] / "docs/django.md").read_text()
    blocks = re.findall(r"^```python\n# (\S+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert len(blocks) == page.count("```python")
    for name, code in blocks:
        with (tmp_path / name).open("a") as file:
            file.write(code)
    run("manage.py", "makemigrations")
    run("manage.py", "migrate")
    run("manage.py", "run_tasks", "--once")
    assert sql(str(tmp_path / "db.sqlite3"), "SELECT key FROM schedules") == [("nightly-report",)]
    assert "Ran 1 test" in run("manage.py", "test")
