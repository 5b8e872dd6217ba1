"""`schedule-core import-crontab`."""

import getpass
import re
import subprocess
import tomllib

import pytest
from click.testing import CliRunner

from schedule_core.cli.importing import import_crontab
from tests.cli.conftest import PROGRAM
from tests.rigs.stores import eventually

TABLE = r"""# Before any variable
5 4 * * sun /opt/tidy --all
GREETING = " hello  $USER "
SHELL=/bin/bash
CRON_TZ=Asia/Tokyo
@daily cd /srv && /usr/bin/python3 report.py # for the shell
GREETING='bye'
CRON_TZ=
HOME=/srv
*/15 08-17 * jan mon-fri /opt/tidy
"""


@pytest.fixture
def imported(tmp_path):
    """The result has each job's fields in `jobs`, with the defaults filled in."""

    def imported(text, *options, file="table"):
        (path := tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        result = CliRunner().invoke(import_crontab, [str(path), "--tz", "Europe/Oslo", *options])
        document = tomllib.loads(result.stdout)
        result.keys, shared = list(document.get("schedules", {})), document.get("defaults", {})
        result.jobs = [
            shared | own | {"env": shared.get("env", {}) | own.get("env", {})}
            for own in document.get("schedules", {}).values()
        ]
        return result

    return imported


def test_each_job_gets_the_variables_above_it(imported):
    result = imported(TABLE, "--user", "sam")
    assert (result.exit_code, result.stderr) == (0, "3 jobs for a worker of the user sam; 0 left out\n")
    assert result.keys == ["table-tidy", "table-report", "table-tidy_2"] and "# Before any variable" in result.stdout
    assert [[job.get(field) for field in ("cron", "time_zone", "shell", "cwd", "user")] for job in result.jobs] == [
        ["5 4 * * sun", "Europe/Oslo", None, "~sam", "sam"],
        ["@daily", "Asia/Tokyo", "/bin/bash", "~sam", "sam"],
        ["*/15 08-17 * jan mon-fri", "Europe/Oslo", "/bin/bash", "/srv", "sam"],
    ]
    assert [job["env"].get("GREETING") for job in result.jobs] == [None, " hello  $USER ", "bye"]
    assert result.jobs[1]["command"] == "cd /srv && /usr/bin/python3 report.py # for the shell"


@pytest.mark.parametrize(
    ("typed", "command", "input"),
    [
        (r"date +\%F", "date +%F", None),
        (r"cat%one%%two \% \n", "cat", "one\n\ntwo % \\n\n"),
        (r"cat%one%", "cat", "one\n"),
        (r"cat%", "cat", None),
        (r"echo a\\b \! \\%in\\put", "echo a\\b \\! \\", "in\\\\put\n"),
        ('echo "it\'s"\t\x1b \x7f \u8336 \U000e0001 A=b', 'echo "it\'s"\t\x1b \x7f \u8336 \U000e0001 A=b', None),
    ],
)
def test_a_command_and_its_input_are_what_cron_would_pass_on(imported, typed, command, input):
    (job,) = imported(f"# \x1b\n* * * * * {typed}").jobs
    assert (job["command"], job.get("input")) == (command, input)


def test_a_crontab_means_the_same_however_it_was_saved(imported):
    tabbed = TABLE.replace("5 4 * * sun ", "\t5\t4  *\t*\tsun\t").replace("\n", " \n")
    for saved in ("\ufeff" + TABLE.replace("\n", "\r\n"), TABLE.rstrip(), tabbed, TABLE.replace("Tokyo", "TOKYO")):
        assert imported(saved).stdout == imported(TABLE).stdout
    assert len(imported("@DAILY true\n0 0 * JAN Mon true").jobs) == 2


@pytest.mark.parametrize(
    ("line", "cause", "code"),
    [
        ("@reboot /opt/start", "@reboot names no time", 1),
        ("0 0 30 2 * /opt/never", "never matches", 1),
        ("0 0 * * sat-sun /opt/never", "runs backwards", 1),
        ("61 * * * * /opt/bad", "minute", 1),
        ("*/5 * * * * * /opt/fast", "more than five time fields", 1),
        ("MAILTO=ops", "no mail is sent", 0),
        ("TZ=UTC", "moves no run", 0),
        ("cron_tz=UTC", "did you mean CRON_TZ?", 0),
    ],
)
def test_what_cannot_carry_over_is_named_with_its_line(imported, line, cause, code):
    result = imported(f"@daily true\n\n{line}\n")
    assert re.match(f"line 3: .*{re.escape(cause)}", result.stderr) and f"\n# {line}\n" in result.stdout
    assert (result.exit_code, len(result.jobs)) == (code, 1)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 0 * * *", "five time fields and a command"),
        ("export A=b", "neither NAME=value"),
        ('A="b" # why', "closing quote"),
        ("CRON_TZ=Berlin", "Europe/Berlin"),
        ("0\xa00 * * * true", "plain ones"),
        ("@daily root test -x /opt/a || /opt/b", "give --system"),
    ],
)
def test_a_line_that_cannot_be_read_stops_the_import(imported, line, cause):
    result = imported(f"@daily true\n{line}\n")
    assert (result.exit_code, result.stdout) == (2, "") and "line 2: " in result.stderr and cause in result.stderr


def test_a_failed_export_does_not_become_a_file_that_removes_everything(imported):
    result = imported("")
    assert (result.exit_code, result.stdout) == (2, "") and "no jobs" in result.stderr


def test_another_users_job_never_quietly_becomes_the_workers(imported):
    table = "@daily shop /opt/a\n@daily sam /opt/b\n"
    for result in (imported(table, "--system", "--user", "sam"), imported(table, "--user", "sam", file="cron.d/x")):
        assert [(job["user"], job["command"]) for job in result.jobs] == [("sam", "/opt/b")]
        assert result.exit_code == 1 and "line 1: left out: it is for the user shop" in result.stderr
    assert "line 1: 'shop' is no program on this machine" in imported(table).stderr
    assert "drop --system" in imported(TABLE, "--system").stderr
    assert {job["user"] for job in imported(TABLE, file="spool/cron/crontabs/kim").jobs} == {"kim"}
    assert f"If this one is not {getpass.getuser()}'s" in imported(TABLE).stderr


def test_a_piped_crontab_is_applied_and_run(cli, reg, tmp_path):
    table = f"HOME={tmp_path}\nWORD = tea \u8336\n*/5 * * * * {{ cat; printf '\\%s' \"$WORD\"; }} > seen%a%b\n"
    piped = subprocess.run(
        f"{PROGRAM} import-crontab - | {PROGRAM} apply -", shell=True, input=table.encode(), env=cli.env, check=False
    )
    (record,) = reg.list()
    assert (piped.returncode, record.time_zone) == (0, "Asia/Shanghai")
    reg.run_now(record.id)
    cli.worker()
    eventually(lambda: reg.runs(outcome="done"))
    assert (tmp_path / "seen").read_text() == "a\nb\ntea \u8336"
