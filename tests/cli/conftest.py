"""The installed command, run as a user would: in a folder and a home of its own."""

import fcntl
import json
import os
import pty
import struct
import subprocess
import sysconfig
import termios
from contextlib import suppress
from pathlib import Path

import click
import pytest

from tests.rigs.stores import eventually

PROGRAM = str(Path(sysconfig.get_path("scripts"), "schedule-core"))


class Background:
    """A command that is still running, with its output in files."""

    def __init__(self, command, arguments, env):
        stem = command.folder / f"process-{len(command.started)}"
        self._out, self._err = stem.with_suffix(".out"), stem.with_suffix(".err")
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [PROGRAM, *arguments], cwd=command.folder, env=env, stdout=out, stderr=err, start_new_session=True
            )

    out = property(lambda self: self._out.read_text())
    err = property(lambda self: self._err.read_text())

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)


class Command:
    def __init__(self, folder):
        self.folder, self.started = folder, []
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder / "home"), "TZ": "Asia/Shanghai", "TERM": "xterm"}
        self.env["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")  # the command must run the code that the tests import

    def on(self, db):
        self.env["SCHEDULE_CORE_DB"] = db
        return self

    def run(self, *arguments, cwd=None, **env):
        where = {"cwd": cwd or self.folder, "env": self.env | env}
        return subprocess.run([PROGRAM, *arguments], capture_output=True, text=True, timeout=60, **where)

    def __call__(self, *arguments, **options):
        done = self.run(*arguments, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def json(self, name, *arguments, **options):
        return json.loads(self(name, "--json", *arguments, **options))

    def refuses(self, *arguments, code=2, **options):
        """Returns the one line of the error."""
        done = self.run(*arguments, **options)
        assert (done.returncode, done.stdout) == (code, ""), done.stderr
        assert done.stderr.startswith("error: ") and done.stderr.count("\n") == 1, done.stderr
        return done.stderr

    def start(self, *arguments, **env):
        self.started.append(Background(self, arguments, self.env | env))
        return self.started[-1]

    def worker(self, *arguments, **env):
        worker = self.start("run", *arguments, **env)
        eventually(lambda: "working on" in worker.err or worker.process.poll() is not None)
        assert worker.process.poll() is None, worker.err
        return worker

    def on_terminal(self, *arguments):
        """All that an 80-column terminal is sent, but for colours."""
        ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        sent = b""
        with subprocess.Popen([PROGRAM, *arguments], cwd=self.folder, env=self.env, stdout=theirs, stderr=theirs):
            os.close(theirs)
            with suppress(OSError):
                while chunk := os.read(ours, 4096):
                    sent += chunk
        os.close(ours)
        return click.unstyle(sent.decode()).replace("\r\n", "\n")


@pytest.fixture
def command(tmp_path):
    """With no database named."""
    command = Command(tmp_path)
    yield command
    for background in command.started:
        background.process.kill()
        background.process.wait()


@pytest.fixture
def cli(command, path):
    """On the SQLite file `path`, for what does not depend on the store."""
    return command.on(path)


@pytest.fixture
def reg(registries, path):
    return registries(path, min_interval=0)
