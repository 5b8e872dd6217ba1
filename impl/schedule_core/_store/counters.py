"""Totals that outlive the log.

Nothing is counted as a run ends, since all workers would then wait for the same few rows. Instead the log is folded
into a small table from time to time, behind a cursor, and a reader adds what has not been folded yet. Only the
entries that end runs are read, by their index, so schedules that were made while no worker was folding cost nothing.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple, cast

from .._db.base import Mode
from .._model.monitoring import ENDINGS, Histogram, Metrics, RunOutcome
from .._model.times import to_datetime
from . import cursors, log
from .chores import Chore
from .read import NO_LIMIT
from .schema import HAS_OUTCOME
from .store import Store
from .transaction import Transaction

# Stored counts go by these, in milliseconds, so they are part of the format.
BOUNDS = (10, 50, 100, 500, 1000, 5000, 10_000, 30_000, 60_000, 300_000, 900_000, 3_600_000, 21_600_000, 86_400_000)
WORTH_FOLDING = 2000  # entries
_BEYOND = -1  # the bucket of what is above every bound
_HOUR, _HOURS = 3_600_000, 24
_CURSOR = ""  # no user can give this name

_WITHIN = " ".join(f"WHEN {{0}} <= {bound} THEN {bound}" for bound in BOUNDS)
_BUCKET = f"CASE {_WITHIN} WHEN {{0}} IS NOT NULL THEN {_BEYOND} END"
_EARLIER = "schedule_events ${USING schedule_events_schedule} WHERE place = entry.place AND seq < entry.seq"
# When the run that `entry` ends fell due, if it was a first try. The first case only saves looking back.
# A snooze or a shutdown gives the attempt back, so only the run before it shows that a run is no first try.
_DUE = f"""CASE WHEN token = 1 AND scheduled_at = occurrence_at THEN scheduled_at
    WHEN attempt <= 1 AND coalesce(
        occurrence_at <> (SELECT occurrence_at FROM {_EARLIER} AND {HAS_OUTCOME} ORDER BY seq DESC LIMIT 1), TRUE)
    THEN (SELECT scheduled_at FROM {_EARLIER} AND kind = 'claim' ORDER BY seq DESC LIMIT 1) END"""
# The ORDER BY holds PostgreSQL to that index. The LIMIT keeps `late` from being worked out again for each bound.
_ENDINGS = f"""
    SELECT $ARRAY(queue, outcome, hour_number, count(*), took_bucket, sum(CASE WHEN took > 0 THEN took ELSE 0 END),
        late_bucket, sum(CASE WHEN late > 0 THEN late ELSE 0 END)) AS line
    FROM (SELECT *, {_BUCKET.format("took")} AS took_bucket, {_BUCKET.format("late")} AS late_bucket FROM (
        SELECT queue, outcome, at / {_HOUR} AS hour_number, at - claimed_at AS took, claimed_at - {_DUE} AS late
        FROM schedule_events AS entry ${{USING schedule_events_outcome}}
        WHERE outcome IN ({", ".join(f"'{each}'" for each in ENDINGS)}) AND seq > $passed AND seq <= $to
        ORDER BY outcome, seq LIMIT {NO_LIMIT}) AS timed) AS sorted
    GROUP BY queue, outcome, hour_number, took_bucket, late_bucket"""
_ADD = """
    INSERT INTO schedule_counters (measure, queue, outcome, bucket, total)
    VALUES ($measure, $queue, $outcome, $bucket, $total)
    ON CONFLICT (measure, queue, outcome, bucket) DO UPDATE SET total = schedule_counters.total + excluded.total"""


class _Key(NamedTuple):
    measure: str
    queue: str = ""
    outcome: str = ""
    bucket: int = 0


def metrics(tx: Transaction) -> Metrics:
    """It needs a snapshot, or a fold in between would count some entries twice."""
    totals = _tally(tx, cursors.position(tx, _CURSOR), NO_LIMIT)
    for *key, total in tx.unordered(
        "SELECT $ARRAY(measure, queue, outcome, bucket, total) AS line FROM schedule_counters"
    ):
        totals[_Key(*key)] += total
    runs: dict[str, dict[RunOutcome, int]] = defaultdict(dict)
    this_hour = tx.now // _HOUR
    hourly: dict[int, dict[RunOutcome, int]] = {hour: {} for hour in range(this_hour - _HOURS + 1, this_hour + 1)}
    for key, total in sorted(totals.items()):
        if key.measure == "runs":
            runs[key.queue][cast(RunOutcome, key.outcome)] = total
        elif key.measure == "hourly" and key.bucket in hourly:
            hourly[key.bucket][cast(RunOutcome, key.outcome)] = total
    return Metrics(
        runs=dict(runs),
        lateness=_histogram(totals, "lateness"),
        duration=_histogram(totals, "duration"),
        hourly={to_datetime(hour * _HOUR): counts for hour, counts in hourly.items()},
    )


def fold(store: Store) -> int:
    """Count the log as far as it is complete. Returns the last entry that has been counted."""
    end = store.read(log.end)
    while (passed := store.read(cursors.position, _CURSOR)) < end:
        to = store.read(cursors.stride, passed, end)
        store.write(_add, passed, to, store.read(_tally, passed, to))
    return passed


class Folding:
    """Keeps what is not folded short. While little happens, it only reads."""

    def __init__(self, store: Store) -> None:
        self._store, self._chore = store, Chore("counter", lambda: fold(store), interval=2000)

    def keep_up(self, now: int, *, wait: bool) -> None:
        if self._chore.is_due(now) and self._store.run(Mode.READ, _unfolded, for_worker=True) >= WORTH_FOLDING:
            self._chore.start(wait=wait)


def _unfolded(tx: Transaction) -> int:
    return log.newest(tx) - cursors.position(tx, _CURSOR)


def _tally(tx: Transaction, passed: int, to: int) -> Counter[_Key]:
    totals = Counter[_Key]()
    groups = tx.unordered(_ENDINGS, passed=passed, to=to)
    for queue, outcome, hour, count, took_bucket, took, late_bucket, late in groups:
        totals[_Key("runs", queue or "", outcome)] += count
        totals[_Key("hourly", outcome=outcome, bucket=hour)] += count
        for measure, bucket, total in (("duration", took_bucket, took), ("lateness", late_bucket, late)):
            if bucket is not None:
                totals.update({_Key(measure, bucket=bucket): count, _Key(f"{measure}_sum"): total})
    return totals


def _add(tx: Transaction, passed: int, to: int, totals: Mapping[_Key, int]) -> None:
    """Of two that have counted the same entries, only the first moves the cursor."""
    cursors.ensure(tx, _CURSOR, 0)
    sql = "UPDATE schedule_cursors SET passed = $to, used_at = $now WHERE name = $name AND passed = $passed"
    if tx.execute(sql, name=_CURSOR, passed=passed, to=to):
        for key, total in totals.items():
            tx.execute(_ADD, total=total, **key._asdict())
        sql = "DELETE FROM schedule_counters WHERE measure = 'hourly' AND bucket <= $hour"
        tx.execute(sql, hour=tx.now // _HOUR - _HOURS)


def _histogram(totals: Counter[_Key], measure: str) -> Histogram:
    counts = list(accumulate(totals[_Key(measure, bucket=bucket)] for bucket in (*BOUNDS, _BEYOND)))
    bounds = [*(bound / 1000 for bound in BOUNDS), math.inf]
    return Histogram(dict(zip(bounds, counts, strict=True)), counts[-1], totals[_Key(f"{measure}_sum")] / 1000)
