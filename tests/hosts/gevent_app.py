"""A web application with a worker inside. The environment names its store, and says when gevent patches."""

import os

if os.environ["PATCH"] == "first":
    from gevent import monkey

    monkey.patch_all()

import subprocess
import time

from schedule_core import ScheduleRegistry


def execute(rec):
    time.sleep(0.01)
    subprocess.run(["true"], check=True)  # gevent forks for this
    os.write(1, f"ran {rec.id}\n".encode())


schedules = ScheduleRegistry(os.environ["STORE"], executor=execute, autostart=False, poll=3600)


def app(environ, start_response):
    schedules.start()
    answer = schedules.create("mail", after=0.05).id if environ["REQUEST_METHOD"] == "POST" else len(schedules.list())
    start_response("200 OK", [("Content-Type", "text/plain")])
    return [str(answer).encode()]
