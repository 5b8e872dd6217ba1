"""Type checkers see a task's own signature through `enqueue`."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

SOURCES = [str(Path(__file__).parents[2] / folder) for folder in ("impl", "spec")]
PROGRAM = """
from datetime import date
from typing import assert_type
from uuid import UUID, uuid4

from schedule_core import ScheduleRecord
from schedule_core.tasks import Scheduler, current_run
from schedule_core.testing import ManualClock

app = Scheduler("s.db", concurrency=2)


@app.task
def plain(user: int, *, loud: bool = False) -> str:
    assert_type(current_run().occurrence_at.date(), date)
    return ""


@app.task(backoff=["1m"], limit=2)
async def hook(order: UUID) -> int:
    return 1


async def use() -> None:
    assert_type(plain(1), str)
    assert_type(await hook(uuid4()), int)
    assert_type(plain.enqueue(1, loud=True), ScheduleRecord)
    assert_type(await hook.using(after="1h", key="k").aenqueue(uuid4()), ScheduleRecord)
    ManualClock().run(app, 1)
    ManualClock().run(app.registry, 1)
    await ManualClock().run_async(app, 1)
    await ManualClock().run_async(app.async_registry, 1)
    plain.enqueue("1")  # wrong
    plain.enqueue()  # wrong
    plain.enqueue(1, lod=True)  # wrong
    await hook.aenqueue(7)  # wrong
    hook.using(key="k").enqueue("7")  # wrong
    hook.using(max_attempts="3")  # wrong
    hook.using(aftr=1)  # wrong
"""
WRONG = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}


@pytest.mark.parametrize(
    "command",
    [["mypy", "--strict", "--follow-imports=silent"], ["pyright", "--pythonpath", sys.executable]],
    ids=lambda command: command[0],
)
def test_a_checker_finds_each_wrong_call_and_nothing_else(tmp_path, command):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "pyrightconfig.json").write_text(json.dumps({"extraPaths": SOURCES, "typeCheckingMode": "strict"}))
    # Without the second, pyright's launcher would look online for a newer release.
    env = os.environ | {"MYPYPATH": os.pathsep.join(SOURCES), "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    command = [sys.executable, "-m", *command, "program.py"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, check=False)
    found = {int(line) for line in re.findall(r"program\.py:(\d+):.*error", done.stdout)}
    assert found == WRONG, done.stdout + done.stderr
