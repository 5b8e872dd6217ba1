"""A real PgBouncer on loopback, in front of a throwaway server."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.rigs.postgres import PASSWORD, free_port
from tests.rigs.stores import eventually


class PgBouncer:
    def __init__(self, server, **settings):
        program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
        if program is None:
            pytest.skip("needs pgbouncer")
        self._target, self._port = server.port, free_port()
        self._folder = Path(tempfile.mkdtemp(prefix="schedule-pgbouncer-"))
        settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": self._port,
            "unix_socket_dir": "",
            "auth_type": "plain",
            "auth_file": "users",
            "pool_mode": "transaction",
            **settings,
        }
        lines = ["[databases]", f"* = host=127.0.0.1 port={server.port}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in settings.items()]
        (self._folder / "settings").write_text("\n".join(lines) + "\n")
        (self._folder / "users").write_text(f'"tester" "{PASSWORD}"\n')
        user = "nobody" if os.geteuid() == 0 else None  # it refuses root
        if user:
            for path in (self._folder, *self._folder.iterdir()):
                shutil.chown(path, user)
        self._process = subprocess.Popen([program, "-q", "settings"], cwd=self._folder, user=user)
        eventually(self._answers)

    def _answers(self):
        assert self._process.poll() is None, "pgbouncer did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0

    def url(self, db):
        return db.replace(f":{self._target}/", f":{self._port}/")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)
