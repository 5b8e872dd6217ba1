"""A throwaway PostgreSQL server on loopback."""

import glob
import hashlib
import hmac
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from base64 import b64encode
from pathlib import Path

PASSWORD = "s3cret-pw"


def find_binaries():
    """The folder that holds initdb, or None. Debian keeps it off the PATH."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def cheap_verifier(password, salt=b"sixteen of these"):
    """SCRAM with one round, as RFC 5802 has it. The usual 4,096 would be most of what a connection costs."""
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, 1)
    client, server = (hmac.digest(salted, name, "sha256") for name in (b"Client Key", b"Server Key"))
    return b"SCRAM-SHA-256$1:%s$%s:%s" % tuple(map(b64encode, (salt, hashlib.sha256(client).digest(), server)))


class Server:
    def __init__(self, *, fsync=False, **settings):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="schedule-pg-")), free_port()
        self._settings = " ".join(f"-c {name}={value}" for name, value in {"fsync": fsync, **settings}.items())
        self._user = "nobody" if os.geteuid() == 0 else None  # initdb refuses root
        self._schemas = itertools.count()
        (self.folder / "password").write_bytes(cheap_verifier(PASSWORD))
        if self._user:
            shutil.chown(self.folder, self._user)
            shutil.chown(self.folder / "password", self._user)
        self._run("initdb", "-U", "tester", "--pwfile=password", "-A", "password", "-E", "UTF8", "--no-locale", "-N")
        self.start()

    def _run(self, program, *arguments, check=True):
        command = [find_binaries() / program, "-D", self.folder / "data", *arguments]
        subprocess.run(command, cwd=self.folder, user=self._user, check=check, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' {self._settings}"
        self._run("pg_ctl", "start", "-w", "-l", "log", "-o", options)

    def crash(self):
        """Stop with no checkpoint, so that the next start has to recover."""
        self._run("pg_ctl", "stop", "-w", "-m", "immediate", check=False)

    def url(self, database="postgres"):
        return f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_store(self):
        """The URL of an empty schema, which is far quicker to make than a database."""
        import psycopg

        schema = f"store_{(number := next(self._schemas))}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {schema}")
            if number % 100 == 99:  # stores come faster than autovacuum, and a stale catalog slows every write
                connection.execute("ANALYZE pg_class, pg_namespace")
        return f"{self.url()}?options=-csearch_path%3D{schema}"

    def new_database(self, options=""):
        import psycopg

        name = f"database_{next(self._schemas)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE template0 {options}")
        return self.url(name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)
