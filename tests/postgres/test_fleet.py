"""Four processes, each with its own wrong clock, drain one store while its server crashes."""

import glob
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from schedule_core import verify
from tests.rigs.postgres import PASSWORD
from tests.rigs.stores import eventually, sql

pytestmark = pytest.mark.postgres

ERRORS = (-86400, -90, 90, 86400)  # seconds


@pytest.mark.parametrize(("count", "span"), [(4000, 2), pytest.param(100_000, 10, marks=pytest.mark.slow)])
def test_nothing_is_lost_or_early(own_server, registries, tmp_path, reached, count, span):
    library = next(iter(glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")), None)
    if library is None:
        pytest.skip("faketime is not installed")
    url, log, sign = own_server.new_store(), tmp_path / "log", tmp_path / "crashed"
    files = [tmp_path / f"runs{error}" for error in ERRORS]
    with ExitStack() as stack:
        workers = []
        for error, file in zip(ERRORS, files, strict=True):
            file.touch()
            fake = {"LD_PRELOAD": library, "FAKETIME": f"{error:+}", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
            command = [sys.executable, Path(__file__).with_name("fleet_worker.py"), url, file, str(span), sign]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stack.enter_context(log.open("a"))}
            workers.append(stack.enter_context(subprocess.Popen(command, env=os.environ | fake, **pipes)))
        for error, worker in zip(ERRORS, workers, strict=True):
            assert float(worker.stdout.readline()) - time.time() == pytest.approx(error, abs=60)

        registry, tick = registries(url), time.monotonic()
        offset = time.time() - tick  # in this order, a pause between the two cannot make a run look early
        ids = registry.create_many(
            {"prompt": "late" if n > 0.9 * count else "x", "after": 0.1 + span * n / count} for n in range(count)
        )
        registry.create("within reach of a clock that is a day ahead", after=3600)
        eventually(lambda: sum(file.stat().st_size for file in files) > count * 4, 600)
        own_server.crash()
        crashed = time.monotonic()
        sign.touch()
        eventually(lambda: log.read_text().count("cannot work") >= len(workers))
        own_server.start()
        while registry.list(limit=2)[1:]:
            assert time.monotonic() - crashed < 600
            time.sleep(0.1)
        eventually(lambda: log.read_text().count("working again") >= len(workers))
    assert [worker.returncode for worker in workers] == [0] * 4

    runs = [line.split() for file in files for line in file.read_text().splitlines()]
    assert {id for id, *_ in runs} == set(ids)
    assert len({(id, token) for id, token, *_ in runs}) == len(runs), "a token was given out twice"
    assert min(float(tick) + offset - float(due) for *_, due, tick in runs) > -0.001  # `offset` is not exact
    assert min(float(run[3]) for run in runs) < crashed < max(float(run[3]) for run in runs)
    assert sql(url, "SELECT count(*) FROM schedules WHERE dispatch_count = 1") == [(count,)]
    early_takeovers = f"""SELECT count(*) FROM schedule_events lost
        JOIN schedule_events claim USING (schedule, token)
        WHERE lost.details LIKE '%expired%' AND claim.kind = 'claim' AND lost.at < claim.at + {span * 1000}"""
    assert sql(url, early_takeovers) == [(0,)]
    assert verify(url) == [] and PASSWORD not in log.read_text()
    reached("schedules drained through a PostgreSQL crash by workers with wrong clocks", count)
    reached("runs repeated because of that crash", len(runs) - count)
