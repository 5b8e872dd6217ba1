"""Which workers are alive. Each says so as it renews its leases."""

import json
import os
import platform
import re
from collections.abc import Collection, Sequence

from .._model.checks import compact
from .._model.monitoring import WorkerRecord
from .._model.times import to_datetime
from .._model.version import VERSION
from .schema import IN_FLIGHT
from .transaction import Transaction

# An entry from the future is a dead worker's, since a live one speaks again as soon as its clock steps.
ALIVE = "abs($now - seen_at) < lease"

_HEARTBEAT = """
    INSERT INTO schedule_workers (name, host, pid, version, queues, lease, started_at, seen_at, declaration)
    VALUES ($name, $host, $pid, $version, $queues, $lease, $now, $now, $declaration)
    ON CONFLICT (name) DO UPDATE
    SET queues = excluded.queues, seen_at = excluded.seen_at, declaration = excluded.declaration"""
_FORGET = """
    DELETE FROM schedule_workers WHERE name IN (
        SELECT name FROM schedule_workers WHERE abs($now - seen_at) > lease + 86400000 $LOCK_OR_SKIP)"""


def new_worker_name() -> str:
    host = re.sub(r"[^A-Za-z0-9-]", "", platform.node().partition(".")[0])[:24]
    return f"{host or 'host'}-{os.getpid()}-{os.urandom(6).hex()}"


def heartbeat(tx: Transaction, name: str, queues: Sequence[str], lease: int, declaration: str | None) -> None:
    process = {"host": platform.node(), "pid": os.getpid(), "version": VERSION}
    tx.execute(_HEARTBEAT, name=name, queues=compact(queues), lease=lease, declaration=declaration, **process)


def workers(tx: Transaction, dead: Collection[str]) -> list[WorkerRecord]:
    running = dict(tx.arrays(f"SELECT $ARRAY(claimed_by, count(*)) FROM {IN_FLIGHT} GROUP BY claimed_by"))
    sql = f"""SELECT $ARRAY(started_at, name, seen_at, host, pid, version, CAST(queues AS TEXT)) AS line
        FROM schedule_workers WHERE {ALIVE}"""
    return [
        WorkerRecord(
            name=name,
            host=host,
            pid=pid,
            version=version,
            queues=tuple(json.loads(queues)),
            running=running.get(name, 0),
            started_at=to_datetime(started_at),
            seen_at=to_datetime(seen_at),
        )
        for started_at, name, seen_at, host, pid, version, queues in sorted(tx.unordered(sql))
        if name not in dead
    ]


def touch(tx: Transaction, name: str) -> None:
    tx.execute("UPDATE schedule_workers SET seen_at = $now WHERE name = $name", name=name)


def leave(tx: Transaction, name: str) -> None:
    tx.execute("DELETE FROM schedule_workers WHERE name = $name", name=name)


def forget_the_long_gone(tx: Transaction) -> None:
    """Where a death cannot be proved, nothing else removes a killed worker's entry."""
    tx.execute(_FORGET)
