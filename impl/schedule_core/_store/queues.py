"""What is stored about a queue: its limit, its pause, and whether it normally has a worker."""

from collections.abc import Mapping

from .transaction import Transaction

MAX_LEASES = "coalesce(max_leases, declared_max_leases)"


def set_queue(tx: Transaction, name: str, columns: Mapping[str, int | None]) -> None:
    """Change only the given columns."""
    tx.execute("INSERT INTO schedule_queues (name) VALUES ($name) ON CONFLICT (name) DO NOTHING", name=name)
    for column, value in columns.items():
        tx.execute(f"UPDATE schedule_queues SET {column} = $value WHERE name = $name", name=name, value=value)
    tx.expect(tx.now)  # it may have room now
