"""`schedule-core run`, with real commands and real signals."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from datetime import datetime, timedelta
from itertools import count

import pytest

from schedule_core import JobSpec, Stopping, verify
from schedule_core.cli.executor import Runner
from tests.cli.conftest import PROGRAM
from tests.rigs.stores import eventually

SOON = 0.001
# It notes its own pid and its parent's, and then waits to be let go.
HELD = 'echo $$ $PPID > "pids-$SCHEDULE_ATTEMPT"; until [ -e go ]; do sleep 0.02; done'
# A grandchild that ignores SIGTERM.
STUBBORN = """sh -c 'trap "" TERM; echo $$ > grandchild; while sleep 0.02 || true; do :; done' &"""


@pytest.fixture
def job(reg, tmp_path):
    def add(line, kind="shell", **options):
        options = {"max_attempts": 1, "after": SOON} | options
        return reg.create("job", job=JobSpec(kind, line, cwd=tmp_path), **options).id

    return add


def finished(reg, id):
    eventually(lambda: reg.get(id).status in ("dispatched", "failed"))
    return reg.get(id)


def pids(file):
    return [int(pid) for pid in eventually(lambda: file.exists() and file.read_text()).split()]


def alive(pid):
    """A zombie is not: some containers never reap them."""
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_a_command_runs_where_it_was_added_with_its_arguments_as_given(command, db, registries, tmp_path):
    cli, folder = command.on(db), tmp_path / "my folder"
    folder.mkdir()
    arguments = ["two words", "", "$HOME", "*", "it's", 'a"b', "; touch x", "\\n", "a\nb", "--db", "--", "\u4f60"]
    code = "import json, os, sys; json.dump([sys.argv[1:], dict(os.environ), sys.stdin.read()], open('seen', 'w'))"
    added = cli.json("add", "x", "--after", "1ms", "--", sys.executable, "-Sc", code, *arguments, cwd=folder)
    worker = cli.worker()
    assert finished(registries(db), added["id"]).status == "dispatched"
    seen, env, stdin = json.loads((folder / "seen").read_text())
    assert (seen, stdin, env["PWD"]) == (arguments, "", str(folder))
    assert [env[f"SCHEDULE_{name}"] for name in ("ID", "OCCURRENCE_AT", "ATTEMPT")] == [
        "sch-1",
        added["scheduled_at"],
        "1",
    ]
    assert worker.stop() == 0 and verify(db) == []
    assert not list(tmp_path.rglob("*.lock"))


def test_a_failure_keeps_its_code_and_the_end_of_its_output(cli, reg, job, tmp_path):
    expected = {
        job(r"seq 100000; printf 'bad \377\0\033[2J' >&2; exit 3"): "exit code 3: bad",
        job("kill -KILL $$"): "killed by signal 9",
        job("./absent"): "exit code 127",
        job("x", kind="ftp"): "runs shell and pwsh jobs, not 'ftp'",
        reg.create("x", after=SOON, max_attempts=1, job=JobSpec("shell", "true", cwd="/absent")).id: "'/absent'",
    }
    (tmp_path / "process-0.err").symlink_to(os.devnull)
    cli.start("run")
    for id, error in expected.items():
        record = finished(reg, id)
        assert record.status == "failed" and error in record.last_error and len(record.last_error) < 4200
    (run,) = reg.runs("sch-1")
    assert "\n99999\n100000\nbad" in run.output and 16_000 < len(run.output) <= 16_384 and run.traceback is None
    shown = cli("show", "sch-1")
    assert "exit code 3" in shown and "bad \ufffd\\x00\\x1b[2J" in shown


def test_the_shells_own_echo_does_not_reinterpret_arguments(cli, reg, job):
    id = job(shlex.join(["echo", r"a\tb"]))
    worker = cli.worker()
    finished(reg, id)
    assert "\nsch-1 | a\\tb\n" in worker.err and worker.out == ""


def test_pwsh_runs_where_it_is_installed(cli, reg, tmp_path):
    (tmp_path / "bin").mkdir()
    cli("add", "x", "--after", "1ms", "--max-attempts", "9", "--backoff", "1h", "--pwsh", "Get-Date | Out-File 'a b'")
    cli.worker(PATH=str(tmp_path / "bin"))
    assert "'pwsh'" in eventually(lambda: reg.get("sch-1").last_error)
    (tmp_path / "draft").write_text('#!/bin/sh\nprintf "%s\\n" "$@" > seen\n')
    (tmp_path / "draft").chmod(0o755)
    (tmp_path / "draft").rename(tmp_path / "bin" / "pwsh")
    reg.run_now("sch-1")
    assert finished(reg, "sch-1").status == "dispatched"
    assert (tmp_path / "seen").read_text() == "-NoProfile\n-NonInteractive\n-Command\nGet-Date | Out-File 'a b'\n"


def test_nothing_of_a_group_outlasts_its_timeout_or_its_command(cli, reg, job, tmp_path):
    (tmp_path / "b").mkdir()
    slow = job(f"trap 'echo asked to end; exit' TERM; {STUBBORN} wait", timeout=1.5)
    quick = job(f"cd b; {STUBBORN} until [ -s grandchild ]; do sleep 0.02; done")
    worker = cli.worker()
    error = finished(reg, slow).last_error
    assert "timed out after 1.5 s" in error and "asked to end" in error
    assert finished(reg, quick).status == "dispatched"
    assert "left processes running" in reg.runs(quick)[0].output
    for file in ("grandchild", "b/grandchild"):
        eventually(lambda file=file: not alive(*pids(tmp_path / file)))
    assert "cannot be stopped" not in worker.err and "Traceback" not in worker.err


@pytest.mark.slow
def test_a_daemon_that_leaves_the_group_holds_up_nothing(cli, reg, job, tmp_path):
    id = job(f"[ -e pids-1 ] && exit; setsid sh -c {shlex.quote(HELD)} & exit 1", max_attempts=2)
    cli.worker()
    try:
        assert finished(reg, id).status == "dispatched"
        assert alive(pids(tmp_path / "pids-1")[0])
    finally:
        (tmp_path / "go").touch()


def test_a_killed_workers_command_is_gone_before_it_runs_again(command, db, registries, tmp_path):
    cli, reg = command.on(db), registries(db)
    # The kernel keeps the file `busy` locked for as long as any process of the first run lives.
    line = f"exec 9> busy; flock -n 9 || exit 7; [ -e grandchild ] && exit; {STUBBORN} wait"
    first = cli.worker("--lease", "1")
    id = reg.create("x", after=SOON, max_attempts=1, job=JobSpec("shell", line, cwd=tmp_path)).id
    (grandchild,) = pids(tmp_path / "grandchild")
    cli.worker("--poll", "50ms")
    os.killpg(first.process.pid, signal.SIGKILL)
    assert finished(reg, id).status == "dispatched"
    assert not alive(grandchild) and verify(db) == []


@pytest.mark.parametrize("fate", [signal.SIGSTOP, signal.SIGKILL], ids=["slow", "killed too"])
def test_the_next_run_waits_for_a_command_whose_guard_is(cli, reg, job, tmp_path, fate):
    id = job(f"exec 9> busy; flock -n 9 || exit 7; {HELD}")
    first = cli.worker()
    old, guard = pids(tmp_path / "pids-1")
    first.process.send_signal(signal.SIGSTOP)
    os.waitpid(first.process.pid, os.WUNTRACED)  # or it could still see its guard die, and end the command
    os.kill(guard, fate)
    first.process.kill()
    try:
        second = cli.worker()
        eventually(lambda: "waiting for" in second.err)
        assert alive(old) and not (tmp_path / "pids-2").exists()
    finally:
        if fate == signal.SIGSTOP:
            os.kill(guard, signal.SIGCONT)
        (tmp_path / "go").touch()
    assert finished(reg, id).status == "dispatched"


def test_a_command_ends_with_its_guard(cli, reg, job, tmp_path):
    id = job(f"echo begun; {HELD}")
    worker = cli.worker()
    eventually(lambda: "sch-1 | begun" in worker.err)  # by then the guard has told the worker of the command
    process, guard = pids(tmp_path / "pids-1")
    os.kill(guard, signal.SIGKILL)
    assert "guarded the command died" in finished(reg, id).last_error
    eventually(lambda: not alive(process))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_running_work_end_and_starts_no_more(cli, reg, job, tmp_path, number):
    running, waiting = job(HELD), job("true")
    worker = cli.worker("--concurrency", "1")
    pids(tmp_path / "pids-1")
    os.killpg(worker.process.pid, number)  # as a terminal would
    eventually(lambda: "stopping" in worker.err)
    with pytest.raises(subprocess.TimeoutExpired):
        worker.process.wait(1)
    (tmp_path / "go").touch()
    assert worker.process.wait(30) == 0
    assert (reg.get(running).status, reg.get(waiting).status) == ("dispatched", "overdue")


def test_work_that_outlasts_the_drain_is_ended_and_stays_due(cli, reg, job, tmp_path):
    id = job(f"trap 'echo tidied; exit 0' TERM; {HELD}")
    worker = cli.worker("--drain", "50ms")
    process, _ = pids(tmp_path / "pids-1")
    assert worker.stop() == 0 and not alive(process)
    assert "the drain has run out: sending SIGTERM" in worker.err
    (run,) = reg.runs(id)
    assert run.outcome == "interrupted" and "tidied" in run.output
    assert (reg.get(id).status, reg.get(id).attempt) == ("overdue", 0) and verify(reg.location) == []


@pytest.mark.parametrize("reason", ["shutdown", "delete", "lease_lost"])
def test_only_a_stop_or_the_drains_end_signals_a_command(monkeypatch, reg, job, tmp_path, reason):
    looks = count()

    def ask():
        if next(looks) > 5 and (tmp_path / "pids-1").exists():
            (tmp_path / "go").touch()
        raise Stopping(reason)

    monkeypatch.setattr("schedule_core.cli.executor.raise_if_stopping", ask)
    job(f"{HELD}; echo whole", after=0)
    runner = Runner(reg.location, None, as_json=False, print_all=False)
    runner.begin_drain(timedelta(hours=1))
    assert runner.execute_job(*reg.claim()).output == "whole\n"


def test_a_stop_signals_the_command_and_keeps_its_output(cli, reg, job, tmp_path):
    id = job(f"trap 'echo tidied; exit 0' TERM; {HELD}", max_attempts=5)
    cli.worker("--poll", "50ms")
    pids(tmp_path / "pids-1")
    reg.stop(id)
    assert finished(reg, id).status == "failed"
    (run,) = reg.runs(id)
    assert run.outcome == "stopped" and "tidied" in run.output


def test_a_key_that_is_deleted_and_added_again_never_runs_twice_at_once(cli, reg, job, tmp_path):
    line = f"exec 9> busy; flock -n 9 || exit 7; {HELD}"
    job(line, key="backup")
    worker = cli.worker("--poll", "50ms")
    pids(tmp_path / "pids-1")
    reg.delete("backup")
    again = job(line, key="backup")
    eventually(lambda: "sch-2 backup is waiting" in worker.err or reg.get(again).status == "failed")
    (tmp_path / "go").touch()
    assert finished(reg, again).status == "dispatched"


def test_a_failing_notifier_is_tried_again_within_a_minute(registries, path):
    now = [time.time()]
    runner = Runner(path, "false", as_json=False, print_all=False)
    reg = registries(path, executor=runner, autostart=False, now=lambda: now[0])
    id = reg.create("x", after=0).id
    for _ in range(9):
        reg.sweep()
        now[0] += 60
    assert [run.error for run in reg.runs(id)] == ["exit code 1"] * 9 and verify(path) == []


def test_a_bare_worker_leaves_other_programs_reminders_alone(cli, reg):
    theirs = [reg.create("private", after=0, **mark).id for mark in ({"created_by": "agent"}, {"payload": {}})]
    worker = cli.worker()
    eventually(lambda: len(reg.runs(outcome="snoozed")) == 2)
    assert (worker.stop(), worker.out, worker.err.count("--print")) == (0, "", 1)
    worker = cli.worker("--print")
    assert [finished(reg, reg.run_now(id).id).status for id in theirs] == ["dispatched"] * 2
    assert worker.out.count("private") == 2


def test_a_second_interrupt_ends_running_work_at_once(cli, job, tmp_path):
    job(HELD)
    worker = cli.worker("--drain", "1h")
    process, _ = pids(tmp_path / "pids-1")
    worker.process.send_signal(signal.SIGINT)
    eventually(lambda: "stopping" in worker.err)
    worker.process.send_signal(signal.SIGINT)
    assert worker.process.wait(30) == -signal.SIGINT
    eventually(lambda: not alive(process))


def test_reminders_are_printed_as_text(cli, reg):
    worker = cli.worker("--queue", "mine")
    other = reg.create("not mine", after=SOON)
    finished(reg, reg.create("tea\x1b[2J\ntime", after=SOON, queue="mine").id)
    assert worker.out.endswith("  sch-2  tea\\x1b[2J\\ntime\n") and worker.out.count("\n") == 1
    assert reg.get(other.id).status == "overdue"


def test_a_reminder_that_nobody_reads_is_not_lost(cli, reg):
    id = reg.create("x", after=SOON).id
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([PROGRAM, "run"], env=cli.env, stdout=writer, stderr=subprocess.PIPE, text=True, timeout=60)
    os.close(writer)
    assert reg.get(id).status == "overdue" and "Exception ignored" not in done.stderr


def test_a_notifier_gets_json_on_its_input_until_it_accepts(cli, reg, tmp_path):
    prompt = "$(touch x) `touch x` '\"\n\u4f60" * 10_000  # more than a pipe holds
    record = reg.create(prompt, after=SOON, payload={"chat": 7}, backoff="1h")
    cli.worker("--notify", '[ $SCHEDULE_ATTEMPT = 2 ] && cat > seen && echo "$#" > count')
    assert "exit code 1" in eventually(lambda: reg.get(record.id).last_error)
    reg.run_now(record.id)
    assert finished(reg, record.id).status == "dispatched"
    seen = json.loads((tmp_path / "seen").read_text())
    assert (seen["id"], seen["prompt"], seen["payload"]) == (record.id, prompt, {"chat": 7})
    assert datetime.fromisoformat(seen["occurrence_at"]) >= record.scheduled_at
    assert (tmp_path / "count").read_text() == "0\n" and not (tmp_path / "x").exists()


@pytest.mark.parametrize("name", ["Host", "coroutine"])
def test_the_users_own_executor_is_loaded_from_the_current_folder(cli, reg, tmp_path, name):
    (tmp_path / "mine.py").write_text(
        "class Host:\n"
        "    def deliver_reminder(self, rec): print('got', rec.prompt)\n"
        "async def coroutine(rec): print('got', rec.prompt)\n"
    )
    worker = cli.worker("--executor", f"mine:{name}")
    finished(reg, reg.create("tea", after=SOON).id)
    assert (worker.stop(), worker.out) == (0, "got tea\n")
