"""The package works outside the checkout, as a new user would get it."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PROGRAM = """
import schedule_core, threading
done = threading.Event()
with schedule_core.ScheduleRegistry("s.db", executor=lambda rec: done.set()) as reg:
    reg.create("daily", cron="@daily", time_zone="Asia/Tokyo")
    reg.create("soon", after=0.01)
    assert done.wait(20)
assert schedule_core.verify("s.db") == []
assert "site-packages" in schedule_core.__file__
"""

pytestmark = pytest.mark.slow


def run(*command, cwd, check=True):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done


def install(folder, requirement):
    run(sys.executable, "-m", "venv", "venv", cwd=folder)
    run(folder / "venv/bin/python", "-m", "pip", "install", requirement, cwd=folder)
    run(folder / "venv/bin/python", "-c", PROGRAM, cwd=folder)
    return folder / "venv/bin"


def test_a_plain_install_of_the_wheel_is_whole_typed_and_small(tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path, cwd=ROOT)  # by way of the source distribution
    (wheel,) = tmp_path.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {"schedule_core/py.typed", "schedule_spec/py.typed"} <= set(names)
    web = (file for file in (ROOT / "impl/schedule_core/web").rglob("*.*") if file.suffix != ".pyc")
    assert {file.relative_to(ROOT / "impl").as_posix() for file in web} <= set(names)  # with templates and styles
    assert any(name.endswith("/LICENSE") for name in names)
    binaries = install(tmp_path, wheel)
    listed = run(binaries / "python", "-m", "pip", "freeze", cwd=tmp_path).stdout
    assert len(listed.splitlines()) == 3  # itself, cronsim and tzdata
    refusal = run(binaries / "schedule-core", "list", cwd=tmp_path, check=False)
    assert refusal.returncode != 0 and "pip install click" in refusal.stderr
    refusal = run(binaries / "python", "-c", "import schedule_core.tasks", cwd=tmp_path, check=False)
    assert "pip install 'pydantic" in refusal.stderr


def test_it_installs_from_a_git_url_with_its_command(tmp_path):
    repository = tmp_path / "repository"
    for name in ("impl", "spec"):
        shutil.copytree(ROOT / name, repository / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, repository)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for words in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        run(*git, *words, cwd=repository)
    binaries = install(tmp_path, f"schedule-core[cli] @ git+file://localhost{repository}")  # older pips want a host
    assert "daily" in run(binaries / "schedule-core", "list", "--db", "s.db", cwd=tmp_path).stdout
