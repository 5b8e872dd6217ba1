"""Runs under release 0.1, as its parent says. The parent uses `contents` and `go_on` under this release too."""

import json
import random
import sys
from contextlib import suppress
from datetime import timedelta
from textwrap import dedent

import schedule_core
from schedule_core import ScheduleError, ScheduleRegistry
from schedule_core.testing import ManualClock

HOUR = 3600
_FIELDS = (
    *("id", "prompt", "status", "token", "claimed_by", "lease_until", "occurrence_at", "dispatch_count", "key"),
    *("dispatched_at", "created_at", "created_by", "last_error", "queue", "job", "payload", "every", "cron", "until"),
)


def contents(registry):
    """What users see of a store, as JSON would give it."""
    records = [{name: getattr(record, name) for name in _FIELDS} for record in registry.list(status="all", limit=None)]
    events = [event._asdict() for event in registry.events(limit=None)]
    for event in events:
        if event["kind"] == "snapshot":  # its details are the row's columns
            del event["details"]
    return json.loads(json.dumps({"records": records, "events": events}, default=str))


def live(db, clock, seed, steps):
    """Give a store a random past. Returns the attempt that each claim was told it was."""
    rng, held, attempts = random.Random(seed), [], []
    registry = ScheduleRegistry(db, now=clock, lease=HOUR)

    def rule():
        until = {"until": clock.now + timedelta(hours=4)}
        hourly = [{"every": HOUR}, {"every": HOUR, **until}, {"cron": "0 * * * *", "time_zone": "Europe/Berlin"}]
        return rng.choice([{"after": 60}, {"after": 2 * HOUR}, *hourly])

    def some():
        return rng.choice([record.id for record in registry.list()[-8:] + held] or ["sch-1"])

    def claim():
        for record in registry.claim(2):
            held.append(record)
            attempts.append([record.id, record.token, record.attempt])

    def end(how):
        return held and how(held.pop(rng.randrange(len(held))))

    limits = [{}, {}, {"max_attempts": 2}, {"max_lateness": 600}]
    weights = {
        lambda: registry.create("x", **rule(), **rng.choice(limits)): 6,
        claim: 14,
        lambda: end(registry.complete): 8,
        lambda: end(lambda record: registry.retry(record, "no luck")): 8,
        lambda: clock.advance(rng.choice([2, 61, 900, HOUR])): 6,
        lambda: registry.update(some(), **rule()): 2,
        lambda: registry.run_now(some()): 3,
        lambda: registry.pause(some()): 1,
        lambda: registry.resume(some()): 3,
        lambda: registry.delete(some()): 1,
    }
    chosen = rng.choices(list(weights), list(weights.values()), k=steps)
    chosen.insert(steps // 2, lambda: registry.prune(2 * HOUR))
    for step in chosen:
        with suppress(schedule_core.InputError):
            step()
    return registry, attempts


def go_on(registry, clock):
    """Work for three hours. Returns the occurrences that ran."""
    ran = []
    for _ in range(18):
        clock.advance(600)
        while records := registry.claim(100):
            ran += [f"{record.id} {record.occurrence_at}" for record in records if registry.complete(record)]
    return sorted(ran)


def failure(call):
    try:
        call()
    except ScheduleError as error:
        return error.code
    return None


if __name__ == "__main__":
    db, clock = sys.argv[1], ManualClock("2030-01-01T00:00:00Z")
    if "://" not in db:  # 0.1 counts on a subquery's JSON staying JSON, which a newer SQLite does not promise
        pruning = schedule_core.store.pruning
        pruning._CENSUS = pruning._CENSUS.replace("), (", "), json((").replace("schedules.id)", "schedules.id))")
    for line in sys.stdin:
        *_statements, _last = dedent(json.loads(line)).strip().splitlines()
        exec("\n".join(_statements))
        print(json.dumps(eval(_last), default=str), flush=True)
