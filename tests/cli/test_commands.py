"""Every command but `run` and `mcp`."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from rich.cells import cell_len

from schedule_core import JobSpec
from tests.cli.conftest import PROGRAM
from tests.rigs.postgres import PASSWORD
from tests.rigs.stores import eventually, sql

CHINESE = "\u63d0\u9192\u6211\u7ed9\u5988\u5988\u6253\u7535\u8bdd"


@pytest.mark.slow_on_postgres
def test_a_schedule_is_managed_from_start_to_finish(command, db, registries):
    cli, reg = command.on(db), registries(db)
    added = cli("add", "stand-up", "--cron", "0 9 * * mon-fri", "--tz", "europe/berlin", "--key", "daily")
    assert "sch-1" in added and "at 09:00 on Monday through Friday, Europe/Berlin time" in added
    assert added.count(" 09:00:00 CE") == 3
    assert cli.json("pause", "daily")["status"] == "paused"
    assert "paused until 'schedule-core resume sch-1'" in cli("run-now", "SCH-1")
    assert cli.json("resume", "daily")["id"] == "sch-1" and reg.get("daily").status != "paused"
    changed = cli.json("update", "daily", "--cron", "30 9 * * *", "--prompt", "later", "--payload", '{"a": 1}')
    assert (changed["prompt"], changed["payload"], changed["time_zone"]) == ("later", {"a": 1}, "Europe/Berlin")
    assert cli.json("list") == [{name: value for name, value in changed.items() if name != "next"}]
    assert cli.json("delete", "daily") == {"id": "sch-1", "deleted": True}
    assert cli.json("show", "sch-1")["status"] == "cancelled"
    kinds = [entry["kind"] for entry in cli.json("log", "sch-1")]
    assert kinds == ["create", "pause", "run_now", "resume", "update", "delete"]
    assert cli.json("prune", "--older-than", "0") == {"removed": 1}


def test_a_command_gets_one_attempt_unless_told_otherwise(cli, tmp_path):
    added = cli.json("add", "backup", "--every", "6h", "--", "./backup.sh", "--full", "--", "--json")
    assert added["job"] == {
        "env": None,
        "kind": "shell",
        "command": "./backup.sh --full -- --json",
        "label": None,
        "cwd": str(tmp_path),
    }
    assert (added["max_attempts"], added["every"]) == (1, 21_600)
    first, second, _ = map(datetime.fromisoformat, added["next"])
    assert (first, second - first) == (datetime.fromisoformat(added["scheduled_at"]), timedelta(hours=6))
    assert cli.json("add", "x", "--after", "1h", "--max-attempts", "unlimited", "--", "true")["max_attempts"] is None
    assert cli.json("add", "reminder", "--after", "1h")["max_attempts"] is None
    assert cli.json("update", "sch-3", "--shell", "a | b")["max_attempts"] == 1


def test_update_changes_only_what_it_is_given(cli, reg):
    old = reg.create("x", every=600, timeout=5, key="k", max_attempts=3, job=JobSpec("shell", "old", label="mine"))
    cli("update", "k", "--clear", "timeout", "--", "new")
    new = reg.get(old.id).to_dict()
    assert (new["job"].command, new["job"].label, new["timeout"]) == ("new", "mine", None)
    assert new | {"job": old.job, "timeout": old.timeout} == old.to_dict()


def test_the_machines_zone_is_stored_by_name_and_never_guessed(cli):
    added = cli.json("add", "x", "--at", "2099-03-01 09:00")
    assert (added["time_zone"], added["scheduled_at"]) == ("Asia/Shanghai", "2099-03-01T01:00:00.000Z")
    assert cli.json("add", "x", "--cron", "@daily", TZ="America/New_York")["time_zone"] == "America/New_York"
    assert "--tz" in cli.refuses("add", "x", "--cron", "@daily", TZ="XYZ-9:17")
    assert cli.json("next", "--at", "2099-03-01T09:00:00Z", TZ="XYZ-9:17") == ["2099-03-01T09:00:00.000Z"]


def test_the_preview_makes_plain_that_either_day_field_is_enough(command):
    shown = command(
        "next", "--cron", "0 9 1-7 * 1", "--start", "2099-05-31 12:00", "--until", "2099-06-30 00:00", "-n", "20"
    )
    assert "from 1 through 7, and also on Monday, Asia/Shanghai time" in shown
    days = [int(word[-2:]) for word in shown.split() if word.startswith("2099-06")]
    assert days == [1, 2, 3, 4, 5, 6, 7, 8, 15, 22, 29]


def test_the_database_is_the_option_then_the_environment_then_the_users_own(command, tmp_path):
    command("add", "x", "--after", "1h")
    command("add", "x", "--after", "1h", SCHEDULE_CORE_DB="env.db")
    command("--db", "option.db", "add", "x", "--after", "1h", SCHEDULE_CORE_DB="env.db")
    assert len(command.json("list", "--db", "option.db", SCHEDULE_CORE_DB="absent.db")) == 1
    assert {file.name for file in tmp_path.glob("*.db")} == {"env.db", "option.db"}
    assert len(list((tmp_path / "home").rglob("schedule-core/schedules.db"))) == 1


@pytest.mark.parametrize("line", ["list", "show sch-1", "log", "status", "verify", "delete sch-1", "copy other.db"])
def test_a_missing_database_is_not_created(cli, tmp_path, line):
    assert "no database file" in cli.refuses(*line.split(), code=1)
    assert not any(tmp_path.iterdir())


def test_a_first_listing_is_empty_and_creates_nothing(command, tmp_path):
    assert command.json("list") == []
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["add", "x"], "exactly one of --after, --at, --every and --cron"),
        (["add", " ", "--after", "1m"], "not blank"),
        (["add", "rm", "the", "files", "--after", "1m"], "quote a value"),
        (["add", "x", "--after", "1m", "--", "ls | wc"], "--shell"),
        (["add", "x", "--after", "1m", "--shell", "a", "--", "b"], "only one of"),
        (["add", "x", "--every", "59s"], "lower --min-interval"),
        (["add", "x", "--every", "1 month"], "--cron"),
        (["add", "x", "--cron", "@daily", "--tz", "min_interval\n\x1b"], r"'min_interval\n\x1b'"),
        (["add", "x", "--at", "2099-03-29 02:30", "--tz", "Europe/Berlin"], "does not exist"),
        (["run", "--executor", "nowhere:host"], "No module named 'nowhere'"),
        (["add", "x", "--after", "1m", "--env", "A=b"], "need a command"),
        (["add", "x", "--after", "1m", "--cwd", "absent", "--", "true"], "no folder"),
        (["run", "--app", "os:path"], "must name a Scheduler"),
        (["run", "--app", "a:b", "--retention", "1d"], "--retention cannot be used with --app"),
        (["run", "--poll", "0"], "more than zero, not 0"),
    ],
)
def test_bad_input_gets_one_line_of_advice_and_changes_nothing(cli, tmp_path, arguments, advice):
    assert advice in cli.refuses(*arguments)
    assert not any(tmp_path.iterdir())


def test_an_unknown_or_finished_schedule_is_named_as_such(cli, reg):
    reg.delete(reg.create("x", after=60).id)
    assert "did you mean sch-1?" in cli.refuses("show", "1")
    assert "has finished (cancelled)" in cli.refuses("delete", "sch-1")


def test_a_list_on_a_terminal_shows_enough_of_a_key_to_type_it(cli, reg):
    reg.create("send the invoices", key="shop-send-queued-mail", cron="0,10,20,30 * * * *", time_zone="UTC")
    assert "shop-send-queued-mail" in cli.on_terminal("list")


def test_a_table_fits_the_terminal_and_shows_text_as_text(cli, reg):
    reg.create(CHINESE * 9, at="2099-03-01T00:00:00Z")
    reg.create("[red]a\x1b]0;b\x07\n", every=5400)
    reg.create("x" * 200, cron="0,10,20,30,40,50 9-17 * * MON-FRI", time_zone="UTC")
    head, *rows = cli.on_terminal("list").splitlines()
    assert len(rows) == 3 and max(map(cell_len, rows)) == 80
    prompts = [row[head.index("KEY: PROMPT") :] for row in rows]
    assert prompts[0].startswith(CHINESE[:5]) and prompts[1].startswith(r"[red]a\x1b]0;b") and prompts[2][0] == "x"
    local = reg.get("sch-2").scheduled_at + timedelta(hours=8)
    assert f"{local:%b %d %H:%M} in 1h" in rows[1]
    shown = cli.on_terminal("show", "sch-1")
    assert max(map(cell_len, shown.splitlines())) <= 80 and CHINESE * 9 in "".join(shown.split())
    assert CHINESE * 9 in cli("list"), "a pipe gets it whole"


def test_the_ends_of_the_calendar_and_damaged_rows_are_shown(cli, reg, path):
    reg.create("last", at="9999-12-31T23:59:59Z")
    reg.create("broken", every=600)
    sql(path, "UPDATE schedules SET rule = '{' WHERE id = 2")
    listed = cli("list")
    assert "9999-12-31" in listed and "scheduled!" in listed
    assert "the stored rule is damaged" in cli("show", "sch-2")


def test_long_listings_are_whole_and_in_order(cli, reg):
    ids = reg.create_many({"prompt": "x", "after": 60, "created_by": "ab"[n % 2]} for n in range(450))
    reg.delete(ids[0])
    assert [line.split()[0] for line in cli("list").splitlines()] == ["ID", *ids[1:]]
    assert [item["id"] for item in cli.json("list", "--all", "--owner", "a", "--limit", "201")] == ids[:402:2]
    assert [item["seq"] for item in cli.json("log", "--last", "205")] == list(range(247, 452))
    assert [item["kind"] for item in cli.json("log", ids[0], "--last", "1")] == ["delete"]


def test_runs_are_listed_past_one_page(cli, registries, path):
    reg = registries(path, executor=lambda rec: None, autostart=False)
    reg.create_many([{"prompt": "x", "after": 0}] * 250)
    reg.sweep()
    assert [run["seq"] for run in cli.json("runs", "-n", "999")] == [run.seq for run in reg.runs(limit=None)]
    some, every = cli.run("runs", "-n", "249"), cli.run("runs", "-n", "250")
    assert (some.stdout.count("\n"), some.stderr) == (250, "There are older ones: raise --limit\n")
    assert (every.stdout.count("\n"), every.stderr) == (251, "")


def test_a_reader_who_leaves_early_gets_no_error(cli, reg):
    reg.create_many([{"prompt": "x" * 1000, "after": 60}] * 400)
    done = subprocess.run(["sh", "-c", '"$0" list | head -1', PROGRAM], env=cli.env, capture_output=True, text=True)
    assert done.stdout.startswith("ID") and done.stderr == ""


def test_the_log_can_be_followed(command, db, registries):
    reg = registries(db)
    reg.create("x", after=60)
    follower = command.on(db).start("log", "--follow", "--json")
    eventually(lambda: follower.out)
    reg.delete("sch-1")
    eventually(lambda: "delete" in follower.out)
    follower.process.send_signal(signal.SIGINT)
    assert follower.process.wait(30) == 130 and follower.err.strip() == ""
    assert [json.loads(line)["kind"] for line in follower.out.splitlines()] == ["create", "delete"]


@pytest.mark.slow_on_postgres
def test_status_fails_only_while_due_work_has_long_gone_unclaimed(command, db, registries):
    registries(db, now=lambda: time.time() - 3600).create("x", after=1)
    done = command.on(db).run("status", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["healthy"], report["counts"]["overdue"]) == (1, False, 1)
    assert "schedule-core run" in done.stderr
    assert command.json("status", "--max-wait", "2h")["healthy"]
    (claim,) = registries(db, lease=600).claim()
    assert f"1 on {claim.claimed_by}" in command("status")


def test_a_store_is_copied_and_verified(cli, reg, new_db, registries):
    record, target = reg.create("x", after=60), new_db()
    assert cli.json("copy", target) == {"copied": 1}
    assert registries(target).get(record.id) == record
    assert cli.json("verify", "--db", target) == []
    sql(target, "UPDATE schedules SET status = 'dispatched'")
    done = cli.run("verify", "--db", target)
    assert (done.returncode, done.stderr) == (1, "error: found 1 violation\n") and done.stdout.startswith("sch-1")


def test_long_work_shows_progress_on_a_terminal_only(cli, reg):
    reg.create_many([{"prompt": "x", "after": 60}] * 3)
    assert "Verifying: 3 schedules" in cli.on_terminal("verify")
    assert "Pruning: 3 schedules" in cli.on_terminal("prune", "--older-than", "0")
    assert cli.run("verify").stderr == ""


@pytest.mark.postgres
def test_a_password_is_never_shown(command, server, registries):
    url = server.new_store()
    registries(url).create(
        "x", after=0.001, max_attempts=1, job=JobSpec("shell", 'echo "$SCHEDULE_CORE_DB" >o; cat o; false')
    )
    worker = command.on(url).worker()
    eventually(lambda: "failed" in worker.err)
    shown = [line for line in worker.err.splitlines() if line != f"sch-1 | {url}"]  # but for the command's own printing
    shown += [command("status"), command("show", "sch-1"), command("list", "--help"), command.refuses("list", url)]
    shown.append(command.refuses("list", "--db", url.replace(PASSWORD, f"{PASSWORD}-wrong"), code=1))
    shown.append(command.refuses("add", "x", "--after", "1", "--db", f"host=127.0.0.1 password={PASSWORD}"))
    assert not [text for text in shown if PASSWORD in text]
    assert f"127.0.0.1:{server.port}" in shown[0]


def _python(code, *arguments, env):
    return subprocess.run([sys.executable, "-c", code, *arguments], env=env, capture_output=True, text=True)


@pytest.mark.parametrize(("missing", "needed"), [("click", "click rich tzlocal"), ("mcp", "'mcp==2.*'")])
def test_a_missing_extra_names_the_packages_to_install(cli, missing, needed):
    code = f"import sys; sys.modules[{missing!r}] = None; from schedule_core.__main__ import main; main()"
    done = _python(code, "mcp", env=cli.env)
    assert done.returncode == 1 and done.stderr.endswith(f": pip install {needed}\n")
    assert done.stderr.count("\n") == 1 and not os.path.exists(cli.env["SCHEDULE_CORE_DB"])


def test_heavy_libraries_are_loaded_only_when_needed(cli, reg):
    reg.create("x", at=datetime(2099, 1, 1, tzinfo=UTC))
    loaded = "print(*{'click', 'rich', 'mcp', 'asyncio', 'psycopg', 'tzlocal'} & sys.modules.keys(), file=sys.stderr)"
    code = f"import sys, schedule_core; {loaded}; from schedule_core.cli import run; run(); {loaded}"
    assert _python(code, "list", env=cli.env).stderr == "\nclick\n"


@pytest.mark.slow
def test_the_manuals_commands_work(cli):
    manual = "".join((Path(__file__).parents[2] / "docs" / page).read_text() for page in ("cli.md", "backups.md"))
    examples = [shlex.split(line)[1:] for line in manual.splitlines() if line.startswith("schedule-core ")]
    assert len(examples) > 10
    for name, *arguments in examples:
        if name == "run":
            assert cli.worker(*arguments).stop() == 0
        else:
            assert cli(name, *arguments)
