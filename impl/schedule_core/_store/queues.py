"""What is stored about a queue: its limit, its pause, and whether it normally has a worker. And its state."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from .._model.checks import compact
from .._model.monitoring import QueueRecord
from .._model.times import MS
from . import roster
from .read import WITH_WORK
from .schema import IN_FLIGHT, LEASED_IN, READY_AT, WAITING
from .transaction import Transaction

MAX_LEASES = "coalesce(max_leases, declared_max_leases)"

_IN_QUEUE = f"{WAITING} AND queue = listed.value"
_COUNT = f"SELECT count(*) FROM (SELECT 1 FROM {_IN_QUEUE} AND {READY_AT} %s $now ORDER BY {READY_AT} LIMIT $most) AS a"
_STATE = f"""
    SELECT $ARRAY(listed.value, {MAX_LEASES}, paused, on_demand, ({_COUNT % "<="}), ({_COUNT % ">"}),
        (SELECT {READY_AT} FROM {_IN_QUEUE} ORDER BY {READY_AT} LIMIT 1)) AS line
    FROM ${{EACH names}} AS listed LEFT JOIN schedule_queues ON name = listed.value"""
_WITH_SETTINGS = f"SELECT name FROM schedule_queues WHERE {MAX_LEASES} IS NOT NULL OR paused + on_demand > 0"


def queues(tx: Transaction, dead: Collection[str], count_to: int) -> list[QueueRecord]:
    served = defaultdict(list)
    for worker in roster.workers(tx, dead):
        for name in worker.queues:
            served[name].append(worker.name)
    running = dict(tx.arrays(f"SELECT $ARRAY({LEASED_IN}, count(*)) FROM {IN_FLIGHT} GROUP BY {LEASED_IN}"))
    names = compact(list({*tx.column(WITH_WORK), *tx.column(_WITH_SETTINGS), *served, *running}))
    return [
        QueueRecord(
            name=name,
            limit=limit,
            paused=bool(paused),
            on_demand=bool(on_demand),
            waiting=min(waiting, count_to),
            upcoming=min(upcoming, count_to),
            capped=max(waiting, upcoming) > count_to,
            running=running.get(name, 0),
            oldest_wait=MS * (tx.now - first) if waiting else None,
            workers=tuple(served[name]),
        )
        for name, limit, paused, on_demand, waiting, upcoming, first in sorted(
            tx.unordered(_STATE, names=names, most=count_to + 1)
        )
    ]


def set_queue(tx: Transaction, name: str, columns: Mapping[str, int | None]) -> None:
    """Change only the given columns."""
    tx.execute("INSERT INTO schedule_queues (name) VALUES ($name) ON CONFLICT (name) DO NOTHING", name=name)
    for column, value in columns.items():
        tx.execute(f"UPDATE schedule_queues SET {column} = $value WHERE name = $name", name=name, value=value)
    tx.expect(tx.now)  # it may have room now, and every worker has to learn when it next has work
