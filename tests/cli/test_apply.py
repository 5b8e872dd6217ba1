"""`schedule-core apply`, and the file that it reads."""

import getpass
import re
from datetime import UTC, datetime
from pathlib import Path

import click
import pytest

from schedule_core.cli.schedule_file import ScheduleFile
from tests.rigs.stores import eventually

GUIDE = (Path(__file__).parents[2] / "docs" / "replacing-cron.md").read_text()
(EXAMPLE,) = re.findall(r"```toml\n(.*?)```", GUIDE, re.DOTALL)
HEAD = 'name = "ops"\n[schedules.first]\nevery = "1h"\n\n[schedules.job]\n'


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "jobs.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        with (tmp_path / "jobs.toml").open("rb") as file:
            return ScheduleFile(file)

    return load


@pytest.mark.slow_on_postgres
def test_the_store_follows_the_file_and_nothing_else_is_touched(command, db, registries, tmp_path):
    cli, reg, file = command.on(db), registries(db), tmp_path / "jobs.toml"
    other = reg.create("by hand", after=600, key="mine")
    file.write_text(EXAMPLE)
    assert cli("apply", "jobs.toml") == "Added backup (sch-2)\nAdded sync (sch-3)\nAdded renew-domain (sch-4)\n"
    backup, sync, renewal = reg.list()[1:]
    assert (backup.job.cwd, backup.job.env, backup.max_attempts) == (str(tmp_path), {"BUCKET": "nightly"}, 3)
    assert (sync.job.command, sync.max_attempts) == ("rsync -a 'My Photos/' /mnt/photos", 1)
    assert (renewal.scheduled_at, renewal.max_attempts) == (datetime(2099, 3, 1, 8, tzinfo=UTC), None)

    reg.run_now("renew-domain")
    assert reg.complete(*reg.claim())
    log = reg.events()
    assert cli("apply", str(file), cwd="/", TZ="America/Lima") == "Nothing to change in 'ops'\n"
    file.write_text(EXAMPLE.replace("0 2 *", "0 3 *").replace("schedules.sync", "schedules.copy"))
    planned = "Would change backup (sch-2): cron\nWould add copy\nWould remove sync (sch-3)\n"
    assert cli("apply", "jobs.toml", "--dry-run") == planned and reg.events() == log
    assert [change["action"] for change in cli.json("apply", "jobs.toml")] == ["change", "add", "remove"]
    assert [record.key for record in reg.list()] == ["mine", "backup", "copy"] and reg.get("mine") == other


def test_neither_a_dry_run_nor_a_bad_file_makes_a_database(cli, path, tmp_path):
    (tmp_path / "jobs.toml").write_text(EXAMPLE)
    assert cli("apply", "jobs.toml", "--dry-run").startswith("Would add backup\n")
    (tmp_path / "jobs.toml").write_text(EXAMPLE.replace("2099", "2001"))
    assert "jobs.toml, line 18: in 'renew-domain': the time must be in the future" in cli.refuses("apply", "jobs.toml")
    assert not Path(path).exists()


def test_it_says_what_will_not_run_and_what_goes_on_running(cli, reg, tmp_path):
    (tmp_path / "jobs.toml").write_text(f'{HEAD}every = "1h"\nqueue = "a b"\n')
    reg.claim()
    assert cli.run("apply", "jobs.toml").stderr == (
        "No worker serves the queue 'a b'. Start one: schedule-core run --queue 'a b'\n"
    )
    reg.run_now("first")
    reg.claim()
    reg.set_queue("a b", paused=True)
    (tmp_path / "jobs.toml").write_text('name = "ops"\n[schedules.job]\nevery = "2h"\nqueue = "a b"\n')
    assert cli.run("apply", "jobs.toml").stderr.splitlines() == [
        "first is running, and goes on to its end.",
        "The queue 'a b' is paused. To let it go on: schedule-core queue resume 'a b'",
    ]


def test_a_command_gets_its_settings_and_never_runs_as_another_user(cli, reg, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "jobs.toml").write_text(rf"""
        name = "ops"
        defaults = {{ env = {{ A = "$HOME", B = 1 }}, cwd = "sub" }}
        [schedules.ours]
        after = 0
        user = "{getpass.getuser()}"
        shell = "/bin/bash"
        env.B = true
        input = "it's 100% \\n $A\n"
        command = '{{ cat; echo "$0 $A $B"; }} > seen # a comment'
        [schedules.theirs]
        after = 0
        user = "someone-else"
        command = "false || touch ran; touch ran"
    """)
    cli("apply", "jobs.toml")
    cli.worker()
    eventually(lambda: not reg.list())
    assert (tmp_path / "sub/seen").read_text() == "it's 100% \\n $A\n/bin/bash $HOME true\n"
    (run,) = reg.runs("theirs")
    assert run.outcome == "failed" and "the user someone-else" in run.output and not (tmp_path / "sub/ran").exists()
    shown = cli("show", run.key)
    assert re.search("^User +someone-else$", shown, re.MULTILINE) and "id -un" not in shown


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text.rstrip(),
        lambda text: text.replace(" = ", "\t=\t").replace("\n", " \n\t"),
        lambda text: re.sub(r"(?m)^\[?\w+", lambda name: name[0].upper().replace("_", "-"), text),
        lambda text: text.replace("Europe/Berlin", "europe/berlin"),
        lambda text: text.replace("= 3", '= "3"'),
    ],
    ids=["crlf", "cr", "mark", "tabs", "capitals", "zone", "quoted"],
)
def test_a_file_means_the_same_however_it_was_saved(load, save):
    clean, saved = load(EXAMPLE), load(save(EXAMPLE))
    assert (saved.name, saved.schedules) == (clean.name, clean.schedules)


def test_a_default_goes_only_where_it_has_a_meaning(load, reg):
    defaults = '[defaults]\ntime_zone = "Asia/Tokyo"\nspread = "5m"\ncwd = "/srv"\nowner = "ops"'
    reg.apply("ops", load(f"{HEAD}at = 2099-01-01T00:00:00Z\n{defaults}").schedules)
    seen = [(record.spread and record.spread.seconds, record.time_zone, record.created_by) for record in reg.list()]
    assert seen == [(300, None, "ops"), (None, None, "ops")]


MISTAKES = [
    (HEAD + 'comand = "x"', "line 6: unknown field 'comand': did you mean 'command'?"),
    (HEAD + 'tz = "UTC"', "line 6: unknown field 'tz': did you mean 'time_zone'?"),
    (HEAD + "[schedule.x]", "line 6: unknown field 'schedule': did you mean 'schedules'?"),
    (HEAD + "[schedules.a.com]\nafter = 1", "line 6: unknown field 'com': put a key that has dots in"),
    ('time_zone = "UTC"\n' + HEAD, "line 1: unknown field 'time_zone': it belongs under [defaults] or"),
    (HEAD + "after = 1\nAfter = 2", "line 6: after is given twice"),
    (HEAD + "[schedules.first]", "line 6: this is not TOML: cannot declare"),
    (HEAD + "every = 10m", "line 6: this is not TOML: expected newline or end of document after a statement; put text"),
    (HEAD + "every = \u201c10m\u201d", r"the line holds '\u201c'"),
    (HEAD + r'command = "a\.b"', "'single quotes'"),
    (HEAD + "x = " + "[" * 2000, "nested too deeply"),
    (HEAD, "line 5: in 'job': give exactly one of after, at, every and cron"),
    (HEAD + 'cron = "@daily"', "line 6: in 'job': cron needs a time_zone"),
    (HEAD + 'time_zone = "Berlin"', "line 6: unknown time zone 'Berlin': did you mean 'Europe/Berlin'?"),
    (HEAD + 'at = "tomorrow 9:00"', "line 6: in 'job': at must look like"),
    (HEAD + 'after = 1\n[defaults]\ntimeout = "6M"', "line 8: in 'first': timeout '6M' is ambiguous"),
    (HEAD + 'after = 1\ncwd = "/"', "line 7: cwd goes with a command"),
    (HEAD + 'command = "x"\nenv = { V = 1.10 }', "line 7: put the value of 'V' in quotes"),
    (HEAD + 'cwd = "~someone-else"', "line 6: this machine has no home folder"),
    ('name = "ops"\n[[schedules]]\nkey = "a"', "line 2: give each schedule a table named for its key"),
    ("", "jobs.toml: it needs a line like name ="),
    ((HEAD + "# caf\xe9").encode("latin-1"), "line 6: this is not UTF-8"),
    (HEAD.encode("utf-16"), "line 1: this is not UTF-8"),
    (HEAD + "#" * 10_000_000, "over 10 MB"),
]


def test_a_mistake_is_refused_with_its_line_and_its_cause(load, reg):
    for content, message in MISTAKES:
        with pytest.raises(click.UsageError, match=re.escape(message)):
            load(content).apply(reg, dry_run=False)
    assert reg.list(status="all") == []
