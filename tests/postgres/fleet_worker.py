"""A worker that writes down each run, timed by the monotonic clock, which faketime leaves alone."""

import logging
import os
import sys
import time

from schedule_core import ScheduleRegistry

logging.basicConfig(level=logging.INFO)
url, path, lease, crashed = sys.argv[1:]
runs = os.open(path, os.O_WRONLY | os.O_APPEND)


def execute(record):
    os.write(runs, f"{record.id} {record.token} {record.scheduled_at.timestamp()} {time.monotonic()}\n".encode())
    while record.prompt == "late" and not os.path.exists(crashed):  # however slow the test is to crash the server
        time.sleep(0.01)


with ScheduleRegistry(url, executor=execute, lease=float(lease), poll=0.2) as registry:
    print(time.time(), flush=True)
    sys.stdin.read()
