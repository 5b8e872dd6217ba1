"""Seeing what happened and acting on it: runs, health, queues, alerts, secrets and backups."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from datetime import datetime, timedelta

import pytest

from schedule_core import Done, GiveUp, JobSpec, Retry, verify
from schedule_core.cli import commands, guard
from tests.rigs.stores import eventually

SECRET = "s3cret-t0ken"
QUICK = ("--poll", "50ms")


def alerts(folder):
    file = folder / "alerts"
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


def test_a_failure_is_reported_shown_by_its_key_and_rerun(cli, reg, registries, path):
    yesterday = registries(path, now=lambda: time.time() - 86_400)
    yesterday.create("old", after=0)
    yesterday.complete(*yesterday.claim(), Done(output="fine"))
    yesterday.dispose()
    assert cli("health") == "All is well\n"
    reg.create("x", after=0, key="backup", max_attempts=1)
    reg.retry(*reg.claim(), Retry("exit code 3", output="disk\x1b full\n"))
    health = cli.run("health")
    assert health.returncode == 1 and "'backup'" in health.stdout and "schedule-core show sch-2" in health.stdout
    assert [problem["code"] for problem in cli.json("status")["problems"]] == ["failing"]
    assert "disk\\x1b full" in cli("show", "backup")
    (row,) = cli("runs", "--failed").splitlines()[1:]
    assert row.split()[3:5] == ["sch-2", "backup"] and row.endswith("failed   exit code 3")
    assert [run["schedule_id"] for run in cli.json("runs", "--since", "12h")] == ["sch-2"]
    assert cli.json("rerun", "backup")["rerun_of"] == "sch-2" and reg.get("sch-3").status == "overdue"


def test_a_recurring_schedule_is_rerun_for_its_last_occurrence(cli, reg, registries, path):
    reg = registries(path, now=lambda: time.time() - 5)
    reg.run_now(reg.create("x", every="1d").id)
    reg.retry(claim := reg.claim()[0], GiveUp("no"))
    cli("rerun", "sch-1")
    assert registries(path).claim()[0].occurrence_at == claim.occurrence_at


@pytest.mark.slow
def test_a_run_in_flight_is_listed_and_stopped_and_a_delete_says_that_it_goes_on(cli, reg):
    reg.create("x", after=0, key="slow")
    reg.create("y", after=60)
    reg.claim()
    assert [row.split()[:2] for row in cli("list", "--status", "running").splitlines()[1:]] == [["sch-1", "running"]]
    assert [(each["pid"], each["running"]) for each in cli.json("workers")] == [(os.getpid(), 1)]
    assert "is not running" in cli("stop", "sch-2")
    assert cli.json("stop", "slow")["stopping"] and reg.events("slow")[-1].kind == "stop"
    assert "still running" in cli("delete", "slow")


@pytest.mark.slow
def test_a_queue_is_paused_limited_and_resumed(cli, reg):
    reg.create_many([{"prompt": "x", "after": 0}] * 3)
    cli("queue", "pause", "default")
    assert reg.claim(3) == [] and "is paused" in cli("run-now", "sch-1")
    cli("queue", "limit", "default", "2")
    cli("queue", "resume", "default")
    assert len(reg.claim(3)) == 2
    assert cli("queue").splitlines()[1].split()[:5] == ["active", "2", "1", "2", "1"]
    assert cli.json("queue", "limit", "default", "unlimited")["limit"] is None
    assert "Is the name right?" in cli.run("queue", "pause", "defualt").stderr


def test_adding_a_key_again_says_what_changed(cli, tmp_path):
    (tmp_path / "b").mkdir()
    line = ("add", "x", "--key", "k", "--cron", "* * * * *", "--", "true")
    first = cli(*line)
    assert first.startswith("Added sch-1 k") and "No worker serves the queue 'default'" in first
    assert cli(*line).startswith("Unchanged sch-1")
    moved = cli(*line, cwd=tmp_path / "b", TZ="Europe/Berlin")
    assert f"folder: {tmp_path} -> {tmp_path}/b" in moved and "zone: Asia/Shanghai -> Europe/Berlin" in moved


def test_a_prompt_that_looks_like_a_command_is_called_a_reminder(cli, reg):
    reg.claim()
    answer = cli("add", "/usr/bin/backup.sh --full", "--cron", "@daily")
    assert "no command will run" in answer and "after --" in answer and "No worker" not in answer


def test_backoff_catch_up_and_spread_are_stored_and_cleared(cli):
    more = ("--backoff", "1m, 1h", "--catch-up", "ALL", "--spread", "10m", "--max-attempts", "3")
    added = cli.json("add", "x", "--every", "day", *more)
    assert (added["backoff"], added["catch_up"], added["spread"]) == ([60, 3600], "all", 600)
    changed = cli.json("update", "sch-1", "--clear", "backoff", "--clear", "spread", "--catch-up", "latest")
    assert (changed["backoff"], changed["catch_up"], changed["spread"]) == (None, "latest", None)


def test_the_next_times_of_a_spread_schedule_are_a_day_apart_and_include_its_spread(cli, reg):
    added = cli.json("add", "x", "--cron", "0 9 * * *", "--tz", "UTC", "--spread", "10m", "--key", "report")
    first = reg.get("report").scheduled_at
    assert (first.minute, first.second) != (0, 0)
    for answer in (added, cli.json("show", "report")):
        assert [datetime.fromisoformat(time) for time in answer["next"]] == [first + timedelta(n) for n in range(3)]


@pytest.mark.slow
def test_an_update_keeps_the_variables_that_it_does_not_name(cli, reg):
    reg.create("x", after=60, job=JobSpec("shell", "old", cwd="/", env={"A": "1", "B": "2"}))
    cli("update", "sch-1", "--env", "B=3=4")
    assert (reg.get("sch-1").job.cwd, reg.get("sch-1").job.env) == ("/", {"A": "1", "B": "3=4"})
    cli("update", "sch-1", "--cwd", "/", "--", "new")
    assert reg.get("sch-1").job == JobSpec("shell", "new", cwd="/", env={"A": "1", "B": "3=4"})
    cli("update", "sch-1", "--clear", "env")
    assert reg.get("sch-1").job == JobSpec("shell", "new", cwd="/")


def test_a_secret_reaches_the_command_and_no_output(cli, tmp_path):
    (tmp_path / "b").mkdir()
    line = 'echo "$TOKEN" | tee seen; false'
    shown = [cli("add", "x", "--at", "now", "--cwd", "b", "--env", "TOKEN", "--shell", line, TOKEN=SECRET)]
    shown.append(cli("list", "--json"))
    worker = cli.worker("--on-failure", "cat >> alerts", *QUICK)
    (alert,) = eventually(lambda: alerts(tmp_path))
    assert (tmp_path / "b" / "seen").read_text() == f"{SECRET}\n" and alert["output"] == "${TOKEN}\n"
    shown += [worker.err, str(alert), cli("show", "sch-1"), cli("show", "sch-1", "--json")]
    shown.append(cli.refuses("add", "x", "--at", "now", "--env", "TOKEN=", SECRET, "--", "true"))
    assert not [text for text in shown if SECRET in text]
    assert cli.json("show", "sch-1", "--show-env")["job"]["env"] == {"TOKEN": SECRET}


def test_a_secret_is_hidden_wherever_the_output_is_cut(capfd):
    env = {"TOKEN": SECRET, "PEM": "first line\nsecond line"}
    line = 'yes "$TOKEN" | head -20000 | tr -d "\\n"; echo "$PEM"'
    order = guard.Order(commands.shell(line), None, env, "", None, [], "", commands.secrets(env))
    assert commands.run(order, lambda: False).output.endswith("${TOKEN}${PEM}\n${PEM}\n")
    assert capfd.readouterr().err.replace("\n", "") == "${TOKEN}" * 20_000 + "${PEM}" * 2


@pytest.mark.slow
def test_an_alert_is_retried_and_survives_a_restart(command, db, registries, tmp_path):
    cli, reg = command.on(db), registries(db)
    first = cli.worker("--on-failure", "echo no mail; false", "--lease", "1", *QUICK)
    reg.create("x", after=0, key="backup", max_attempts=1, job=JobSpec("shell", "echo full; exit 3"))
    eventually(lambda: "alert was not sent (exit code 1: no mail)" in first.err)
    first.process.kill()
    second = cli.worker("--on-failure", "[ -e tried ] && cat >> alerts || ! touch tried", *QUICK)
    (alert,) = eventually(lambda: alerts(tmp_path))
    assert (alert["alert"], alert["message"]) == ("failed", "sch-1 backup failed: exit code 3: full")
    assert second.stop() == 0 and len(alerts(tmp_path)) == 1


@pytest.mark.slow
def test_each_missed_timed_out_or_hanging_run_brings_one_alert(cli, reg, registries, path, tmp_path):
    worker = cli.worker("--on-failure", "cat >> alerts", "--drain", "0", "--lease", "6", *QUICK)
    hang = JobSpec("shell", "sleep 100")
    registries(path, now=lambda: time.time() - 60).create("missed", after=0, max_lateness=1)
    reg.create("last attempt", after=0, job=hang, timeout=0.2, max_attempts=1)
    reg.create("first attempt", after=0, job=hang, timeout=0.2, backoff="1h")
    reg.create("hanging", every=1, job=hang)
    eventually(lambda: len(alerts(tmp_path)) >= 4)
    assert worker.stop() == 0
    assert sorted((alert["prompt"], alert["alert"]) for alert in alerts(tmp_path)) == [
        ("first attempt", "stuck"),
        ("hanging", "stuck"),
        ("last attempt", "failed"),
        ("missed", "missed"),
    ]


@pytest.mark.slow
def test_what_went_wrong_while_no_worker_sent_alerts_is_sent_later_and_once(cli, registries, path, tmp_path, clock):
    def run(rec):
        raise Retry("no disk", after=60)

    reg = registries(path, now=clock, executor=run, queues=["elsewhere"], autostart=False)
    reg.next_event("on-failure")
    reg.create("for ever", after=0, queue="elsewhere")
    assert clock.run(reg, 400) == 0 and len(reg.runs()) == 7
    reg.delete("sch-1")
    reg.create("long", every=600, queue="elsewhere")
    clock.advance(600)
    (held,) = reg.claim()
    clock.advance(600)
    reg.renew(held)
    reg.complete(held)
    for _ in range(2):
        worker = cli.worker("--on-failure", "cat >> alerts", *QUICK)
        eventually(lambda: cli.started[0].err.count("alert sent") == 2)
        assert worker.stop() == 0
    assert [(alert["alert"], alert["message"], alert["attempt"]) for alert in alerts(tmp_path)] == [
        ("failing", "sch-1 for ever has failed five times in a row: no disk", 5),
        ("stuck", "sch-2 long was still running when it was next due", 1),
    ]


@pytest.mark.slow
def test_an_application_runs_its_tasks_on_its_own_database(command, registries, tmp_path):
    (tmp_path / "shop.py").write_text(
        "from schedule_core.tasks import Scheduler\n"
        "app = Scheduler('shop.db')\n"
        "@app.task(every=1, max_attempts=1)\n"
        "async def bill(): raise KeyError('card')\n"
    )
    worker = command.worker("--app", "shop:app", "--on-failure", "cat >> alerts", *QUICK)
    assert "KeyError: 'card'" in eventually(lambda: alerts(tmp_path))[0]["traceback"]
    assert worker.stop() == 0 and not (tmp_path / "home").exists()


@pytest.mark.slow
def test_a_backup_is_made_beside_a_worker_and_restored_only_without_one(command, db, registries, tmp_path):
    cli, reg = command.on(db), registries(db)
    kept = reg.create("kept", after=600)
    worker = cli.worker()
    assert cli.json("backup", "saved.db")["saved"] == 1
    saved = (tmp_path / "saved.db").read_bytes()
    later = reg.create("later", after=600)
    assert f"pid {worker.process.pid}" in cli.refuses("restore", "saved.db", code=1) and reg.get(later.id)
    worker.stop()
    cli("restore", "saved.db")
    assert reg.list() == [kept] and verify(db) == []
    assert reg.create("new", after=600).id == "sch-3", "an id is never given out twice"
    assert (tmp_path / "saved.db").read_bytes() == saved and len(list(tmp_path.glob("*saved*"))) == 1


@pytest.mark.parametrize("file_is_lost", [False, True])
@pytest.mark.slow
def test_a_leftover_wal_does_not_undo_a_restore(cli, registries, path, file_is_lost):
    with registries(path) as reg:
        kept = reg.create("kept", after=600)
    cli("backup", "saved.db")
    crash = "import os, sys, schedule_core; reg = schedule_core.ScheduleRegistry(sys.argv[1]); reg.delete('sch-1')"
    crash += "; os.kill(os.getpid(), 9)"
    assert subprocess.run([sys.executable, "-c", crash, path], env=cli.env).returncode == -signal.SIGKILL
    assert os.path.getsize(f"{path}-wal")
    if file_is_lost:
        os.remove(path)
    cli("restore", "saved.db")
    assert registries(path).list() == [kept]


@pytest.mark.slow
def test_a_mistake_in_a_backup_or_restore_loses_nothing(cli, reg, path, tmp_path):
    kept = reg.create("kept", after=600)
    (tmp_path / "notes").write_text("my notes")
    (tmp_path / "empty").touch()
    assert "the store itself" in cli.refuses("backup", "--force", path)
    assert "--force" in cli.refuses("backup", "notes") and (tmp_path / "notes").read_text() == "my notes"
    assert "not a usable backup" in cli.refuses("restore", "empty")
    cli("backup", "--force", "notes")
    shutil.copy(tmp_path / "notes", tmp_path / "cut")
    os.truncate(tmp_path / "cut", os.path.getsize(tmp_path / "cut") // 2)
    assert cli.run("restore", "cut").returncode and reg.list() == [kept]


@pytest.mark.slow
def test_the_shell_completes_keys_and_zones(cli, reg, path):
    reg.create_many({"prompt": "x", "after": 60, "key": key} for key in ("backup", "feedback", "a:b:c", "ba;ls"))

    def offered(line, **env):
        env |= {"_SCHEDULE_CORE_COMPLETE": "bash_complete", "COMP_CWORD": str(len(line.split()))}
        return cli(COMP_WORDS=f"schedule-core {line}", **env).split()

    assert offered(f"--db {path} stop ba", SCHEDULE_CORE_DB="absent") == ["plain,backup"]
    assert offered("show a : b") == offered("show a :") == ["plain,b:c"]  # as bash cuts a word
    assert offered("add x --tz europe/berl") == offered("mcp --tz europe/berl") == ["plain,Europe/Berlin"]
    assert offered("show ba", SCHEDULE_CORE_DB="absent") == []


def test_a_run_whose_worker_is_gone_does_not_pass_for_a_healthy_one(cli, registries, path):
    gone = registries(path, now=lambda: time.time() - 3600)
    gone.create("x", after=0)
    gone.claim()
    assert "its worker is gone" in cli("runs") and "its worker is gone" in cli("show", "sch-1")
    assert "which is gone" in cli.run("status").stdout


def test_a_run_that_has_started_is_not_shown_as_due(cli, reg):
    reg.create("x", every="1d", key="backup")
    assert "\nDue " in cli("run-now", "backup")
    reg.claim()
    shown = cli("update", "backup", "--prompt", "y")
    assert "\nNext " in shown and "\nDue " not in shown and "It is running now" in shown


def test_the_last_line_of_a_failed_runs_output_is_shown_once(cli, reg):
    reg.create("x", after=0)
    reg.retry(*reg.claim(), Retry("exit code 3: no disk", output="saving\nno disk\n"))
    assert cli("runs", "--output").splitlines()[1:] == ["    saving", "    no disk", "    exit code 3"]


def test_the_log_says_who_paused(cli, reg):
    reg.pause(reg.create("x", after=600).id, by="assistant")
    reg.pause("sch-1")
    first, second = cli("log", "--last", "2").splitlines()[1:]
    assert first.endswith("by assistant") and second.endswith("again, after assistant")


def test_the_log_puts_a_stop_and_a_rerun_into_words(cli, reg):
    reg.create("x", after=0, key="backup")
    (claim,) = reg.claim()
    reg.stop("backup")
    reg.retry(claim)
    reg.rerun("backup")
    shown = cli("log")
    for words in ("backup  stop      a user asked", "occurrence is given up", "repeats sch-1", "repeated as sch-2"):
        assert words in shown
