"""Every example in the docs runs, and everything that they point to exists."""

import doctest
import os
import re
import shlex
import signal
import subprocess
import sys
import sysconfig
from contextlib import ExitStack

import click
import pytest

from schedule_core.cli import cli
from schedule_spec import check
from schedule_spec.diagram import diagram
from tests.rigs.docs import ROOT, blocks, write_file
from tests.rigs.stores import eventually

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
# The Python on these pages is several files. Django's page is run in tests/django_backend.
PROJECTS = ("tutorial.md", "testing.md", "django.md")
PROGRAMS = [page for page in PAGES if blocks(page, "python") and page.name not in PROJECTS]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


class Terminal:
    """A reader's shell, in an empty folder and with a home of its own."""

    def __init__(self, folder):
        self.folder = folder
        path = os.pathsep.join([str(folder), sysconfig.get_path("scripts"), os.environ["PATH"]])
        self.env = {"PATH": path, "HOME": str(folder), "PYTHONPATH": os.environ.get("PYTHONPATH", ""), "TZ": "UTC"}

    def __call__(self, line):
        done = subprocess.run(line, shell=True, cwd=self.folder, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start(self, line, output):
        env = self.env | {"PYTHONUNBUFFERED": "1"}
        with output.open("w") as file:
            return subprocess.Popen(shlex.split(line), cwd=self.folder, env=env, stdout=file, stderr=file)


@pytest.mark.parametrize("page", PROGRAMS, ids=name_of)
def test_a_pages_python_runs_from_top_to_bottom(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")))
    run = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (run.returncode, run.stderr) == (0, "")


def test_the_tests_in_the_guide_to_testing_pass(tmp_path):
    page = ROOT / "docs/testing.md"
    for code in blocks(page, "python"):
        write_file(tmp_path, code)
    shown = Terminal(tmp_path)("PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -q")
    assert f"{page.read_text().count('def test_')} passed" in shown
    assert not list(tmp_path.glob("*.db"))


def timeless(text):
    """The words of some output, without the times and durations that differ from one day to the next."""
    spans = r"\b[\d.]+(?:ms|[smhd])\b"
    return re.sub(rf"\b[A-Z][a-z]+ \d\d \d\d:[\d:]+|{spans}|\b(?:in|ago|now)\b", "", text).split()


@pytest.mark.slow
def test_the_tutorial_goes_as_it_says(tmp_path):
    terminal, second_terminal, worker = Terminal(tmp_path), tmp_path / "output", None

    def follow(line, shown):
        nonlocal worker
        if line.startswith("export "):
            terminal.env.update([line.removeprefix("export ").split("=")])
        elif line.startswith("schedule-core run "):
            if worker is not None and worker.poll() is None:
                worker.send_signal(signal.SIGINT)
                assert worker.wait(60) == 0
            worker = terminal.start(line, second_terminal)
            processes.callback(worker.wait)
            processes.callback(worker.kill)
            eventually(lambda: all(text in second_terminal.read_text() for text in ("working on", shown)), 120)
        elif re.match("schedule-core (list|runs|health)", line):  # these only look, and a reader is slower than a test
            eventually(lambda: timeless(terminal(f"{line} || true")) == timeless(shown), 120)
        else:
            assert terminal(line) == shown
            if "crash" in line:
                assert worker.wait(120) == 1

    with ExitStack() as processes:
        for block in blocks(ROOT / "docs/tutorial.md", "python", "console"):
            if block.startswith("#"):
                write_file(tmp_path, block)
            for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
                follow(*step.split("\n", 1))
    assert second_terminal.read_text().count("Done, after a crash") == 1


@pytest.mark.slow
def test_the_steps_for_moving_a_crontab_store_its_jobs(tmp_path):
    (tmp_path / "crontab").write_text("#!/bin/sh\necho '30 2 * * * ./nightly.sh'\n")
    (tmp_path / "crontab").chmod(0o755)
    terminal = Terminal(tmp_path)
    for steps in blocks(ROOT / "docs/replacing-cron.md", "sh"):
        terminal(f"set -e; {steps}")
    assert "30 2 * * *" in terminal("schedule-core list")


def test_every_command_line_names_a_real_command_and_its_own_options():
    text = "".join(block for page in PAGES for block in blocks(page, "sh", "console"))
    lines = re.findall(r"(?:^|\$ |\| )schedule-core (.*)", text, re.MULTILINE)
    assert len(lines) > 30
    for name, *arguments in map(shlex.split, lines):
        known = {option for each in cli.commands[name].get_params(click.Context(cli)) for option in each.opts}
        ours = arguments[: arguments.index("--")] if "--" in arguments else arguments
        assert {word for word in ours if word.startswith("--")} <= known, name


@pytest.mark.parametrize("index", ["README.md", "docs/README.md"])
def test_every_page_is_in_the_index(index):
    linked = {(ROOT / index).parent / target for target in re.findall(r"\]\((.*?)\)", (ROOT / index).read_text())}
    assert set(ROOT.glob("docs/*.md")) - linked <= {ROOT / index}


def test_the_walk_through_the_spec_runs_as_a_doctest():
    text = "\n".join(blocks(ROOT / "docs/spec.md", "pycon"))
    failed, attempted = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, "spec.md", None, 0))
    assert failed == 0 and attempted > 20


def test_the_state_diagram_is_current():
    assert blocks(ROOT / "docs/spec.md", "mermaid") == [diagram() + "\n"], "see python -m schedule_spec --diagram"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([^)]*))?\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_each_guarantee_names_real_properties_and_tests_and_no_property_is_left_out():
    text = (ROOT / "docs/guarantees.md").read_text()
    sources = "".join(file.read_text() for top in ("tests", "diff", "fuzz") for file in (ROOT / top).rglob("*.py"))
    named = set(re.findall(r"`([a-z0-9]+(?:_[a-z0-9]+)+)`", text))
    assert [name for name in named if name.startswith("test_") and f"def {name}(" not in sources] == []
    assert named >= set(check.names())
