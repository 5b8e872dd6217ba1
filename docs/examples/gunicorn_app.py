"""With --preload, the registry is opened once, in the master. Each worker starts its own driver after the fork.

Run it with `gunicorn --preload --workers 3 --config python:gunicorn_app gunicorn_app:app`,
then `curl -X POST localhost:8000`.
"""

import os

from schedule_core import ScheduleRegistry


def execute(rec):
    print(f"process {os.getpid()} runs {rec.id}: {rec.prompt}", flush=True)


schedules = ScheduleRegistry("schedules.db", executor=execute, autostart=False)  # the master runs nothing
schedules.create("clear old sessions", key="sessions", cron="@hourly", time_zone="UTC")


def app(environ, start_response):
    if environ["REQUEST_METHOD"] == "POST":
        schedules.create("send the welcome mail", after=1)
    start_response("200 OK", [("Content-Type", "text/plain")])
    return [f"{rec.id} {rec.prompt}\n".encode() for rec in schedules.list()]


# Gunicorn's hooks. In a larger application they go in gunicorn.conf.py, and import `schedules`.


def post_fork(server, worker):
    schedules.start()


def worker_exit(server, worker):
    if worker.pid == os.getpid():  # the master calls this too, for a worker that has vanished
        schedules.dispose()
