"""Root and the store's owner, who take turns at one SQLite file, and the lock that a command holds."""

import json
import os
import stat
import subprocess
import sys
import tempfile

import pytest

from schedule_core import ScheduleRegistry
from schedule_core.cli import guard
from tests.rigs.driving import due
from tests.rigs.processes import die
from tests.rigs.stores import eventually

HOUR = 3600
OWNER = 65534


@pytest.fixture
def path():
    if os.geteuid() != 0:
        pytest.skip("acting as two users needs root")
    with tempfile.TemporaryDirectory() as folder:  # the owner may not enter pytest's
        with ScheduleRegistry(file := f"{folder}/schedules.db") as registry:
            due(registry, "x")
        for name in (folder, file):
            os.chown(name, OWNER, OWNER)
        yield file


def claims_and_dies(ledger, path, user):
    with tempfile.TemporaryDirectory() as folder, ScheduleRegistry(f"{folder}/first.db") as registry:
        due(registry, "x")
        eventually(registry.claim)  # so that all is imported while it can still be read
    os.setgid(user)
    os.setuid(user)
    eventually(ScheduleRegistry(path, lease=HOUR).claim)
    die()


def killed(fleet, path, user):
    return fleet.start(claims_and_dies, path, user).wait(60) < 0


def test_the_owner_takes_over_at_once_from_a_killed_worker_of_roots_and_then_from_its_own(path, fleet):
    assert [killed(fleet, path, user) for user in (0, OWNER, OWNER)] == [True] * 3


def test_so_it_does_from_its_own_beside_a_folder_that_only_root_may_use(path, fleet):
    os.mkdir(f"{path}-workers", 0o700)
    os.mkfifo(f"{path}-workers/gone")
    assert [killed(fleet, path, user) for user in (OWNER, OWNER)] == [True] * 2


def lock_as_the_command_sees_it(folder):
    program = (
        "import fcntl, os; s = os.fstat(20); print(fcntl.fcntl(20, fcntl.F_GETFL) & os.O_ACCMODE, s.st_mode, s.st_uid)"
    )
    order = guard.Order([sys.executable, "-c", program], None, {}, "", 60, [f"{folder}/lock"], "", {})
    command = [sys.executable, guard.__file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        print(json.dumps(order._asdict()), file=process.stdin, flush=True)
        *_, report = process.stdout
    return dict(zip(("access", "mode", "owner"), map(int, json.loads(report)["output"].split()), strict=True))


def test_a_commands_lock_is_open_for_writing_as_nfs_requires(tmp_path):
    assert lock_as_the_command_sees_it(tmp_path)["access"] == os.O_RDWR


def test_a_commands_lock_that_root_leaves_behind_can_be_taken_by_the_owner(path):
    lock = lock_as_the_command_sees_it(os.path.dirname(path))
    assert (lock["owner"], stat.S_IMODE(lock["mode"])) == (OWNER, 0o660)
