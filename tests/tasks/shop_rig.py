"""What the shop example runs among: the services that it calls, and uvicorn."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import defaultdict
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.rigs.stores import eventually

ROOT = Path(__file__).parents[2]
FIRST = (ROOT / "docs/examples/shop.py").read_text()
_EDITS = {
    # Renamed; and renamed and re-timed
    "@app.task\nasync def trial_mail(": '@app.task(aliases=["shop.trial_mail"])\nasync def trial_ending(',
    "trial_mail.using": "trial_ending.using",
    'cron="0 2 * * *"': 'aliases=["shop.billing"], cron="0 2 1 1 *"',
    "def billing(": "def invoicing(",
    # One removed, and two added
    '@app.task(every="30s", max_attempts=1)': '@app.task(every="1h")\ndef tidy(): ...\n#',
    "# The routes": '@app.task\nasync def receipt(order: UUID):\n    await call("/mail/receipt", order=str(order))\n',
    "webhook.aenqueue(order, amount)": "webhook.aenqueue(order, amount)\n    await receipt.aenqueue(order)",
    # A new argument
    "def geocode(user: int)": "def geocode(user: int, exact: bool = False)",
    "geocode.aenqueue(user)": "geocode.aenqueue(user, exact=True)",
}


def second_version():
    source = FIRST
    for old, new in _EDITS.items():
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    return source


class Services(ThreadingHTTPServer):
    """Keeps each call, by path. An order of 429 is told once to wait, and an order of 410 is refused."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.calls, self.lock = defaultdict(list), threading.Lock()
        self.geocoding = self.most_geocoding = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def got(self, path, field):
        return sorted(call[field] for call in self.calls[path])


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        services, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with services.lock:
            seen = any(call.get("order") == body.get("order") for call in services.calls["/webhook"])
            services.calls[self.path].append(body | {"at": time.time(), "once": self.headers["Idempotency-Key"]})
        if self.path == "/geocode":
            self._take_a_while()
        status = {"410": 410, "429": 200 if seen else 429}.get(body.get("amount"), 200)
        self.send_response(status)
        if status == 429:
            self.send_header("Retry-After", "4")
        self.end_headers()

    def _take_a_while(self):
        with self.server.lock:
            self.server.geocoding += 1
            self.server.most_geocoding = max(self.server.most_geocoding, self.server.geocoding)
        time.sleep(0.1)
        with self.server.lock:
            self.server.geocoding -= 1

    def log_message(self, *_):
        pass


class Shop:
    """One version of the shop, under three uvicorn workers."""

    def __init__(self, folder, source, db, services):
        folder.mkdir()
        (folder / "shop.py").write_text(source)
        self._folder, self.log, self._server = folder, folder / "log", None
        self._env = os.environ | {
            "SHOP_DB": db,
            "SHOP_SERVICES": f"http://127.0.0.1:{services.server_port}",
            "PYTHONPATH": os.pathsep.join(str(ROOT / top) for top in ("impl", "spec")),
            "no_proxy": "127.0.0.1",
        }

    def make_tables(self):
        subprocess.run([sys.executable, "shop.py"], cwd=self._folder, env=self._env, check=True)

    def start(self):
        options = "--workers 3 --no-access-log --timeout-worker-healthcheck 60"
        with socket.create_server(("127.0.0.1", 0)) as listener, self.log.open("w") as output:
            self._address = listener.getsockname()
            self._server = subprocess.Popen(
                [sys.executable, "-m", "uvicorn", "shop:api", *options.split(), "--fd", str(listener.fileno())],
                cwd=self._folder,
                env=self._env,
                stdout=output,
                stderr=output,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        self._wait_for_starts(3)

    def restart_a_worker(self):
        pid = self.log.read_text().partition("Started server process [")[2].partition("]")[0]
        os.kill(int(pid), signal.SIGTERM)
        self._wait_for_starts(4)

    def stop(self):
        self._server.terminate()
        self._server.wait(60)

    def ask(self, method, path, body=None):
        connection = HTTPConnection(*self._address, timeout=60)
        connection.request(method, path, json.dumps(body), {"Connection": "close", "Content-Type": "application/json"})
        with connection.getresponse() as response:
            return response.status

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._server is not None:
            if self._server.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(self._server.pid, signal.SIGKILL)
                self._server.wait()
            print(self.log.read_text()[-5000:])

    def _wait_for_starts(self, count):
        eventually(lambda: self.log.read_text().count("startup complete") >= count, 90)
