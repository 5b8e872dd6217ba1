"""A user's program that follows the docs passes a type checker."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# Strict mode reports an ignore that is not needed, so the last line shows that arguments are checked at all.
PROGRAM = """
from datetime import UTC
from zoneinfo import ZoneInfo

from schedule_core import AsyncScheduleRegistry, ScheduleRegistry, find_zone, preview


async def use(reg: ScheduleRegistry, aio: AsyncScheduleRegistry) -> None:
    reg.create("p", cron="@daily", time_zone=ZoneInfo("Europe/Berlin"))
    reg.update("sch-1", time_zone=find_zone("Asia/Tokyo"))
    await aio.create("p", cron="@daily", time_zone=ZoneInfo("Europe/Berlin"))
    reg.create("p", every="1h30m", timeout="10m")
    preview(cron="@daily", time_zone=UTC)
    reg.create("p", cron="@daily", time_zone=8)  # type: ignore[arg-type]
"""


@pytest.mark.slow
def test_mypy_accepts_each_documented_form_of_an_argument(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "program.py"]
    env = os.environ | {"MYPYPATH": os.pathsep.join(str(ROOT / folder) for folder in ("impl", "spec"))}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
