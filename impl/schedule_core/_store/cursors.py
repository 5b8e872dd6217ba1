"""Named places in the log. Readers take turns at one under a lease, and a prune keeps what it has not passed."""

from collections.abc import Collection
from typing import NamedTuple

from .._model.checks import compact
from .._model.records import Event
from . import log
from .store import Store
from .transaction import Transaction

ABANDONED = 7 * 86_400_000  # a cursor that nobody has read for this long no longer holds back a prune
OURS = " "  # begins the name of a cursor that holds back no prune. A user's names are stripped, so none of them does
STRIDE = 20_000  # entries that one statement goes through
_REFRESH = 3_600_000  # how often a reader with nothing to read says that it is still there

ALARM = "alarm"  # in place of a kind: every entry that has this detail
_HAS_ALARM = "kind IN ('retry', 'release', 'interrupted') AND details LIKE $alarm"  # a user's own quotes are escaped
_FREE = "(holder IS NULL OR holder = $reader OR abs($now - used_at) >= lease)"
_MOVE = f"""UPDATE schedule_cursors SET passed = $to, holder = $holder, lease = $lease, used_at = $now
    WHERE name = $name AND passed = $passed AND {_FREE}"""


class _Look(NamedTuple):
    passed: int
    to: int  # there is nothing for the reader up to here
    event: Event | None
    at_end: bool
    stale: bool


def next_event(store: Store, name: str, reader: str, kinds: Collection[str], lease: int) -> Event | None:
    """Searching takes no lock. The cursor then moves only if nobody has moved or taken it meanwhile."""
    if not store.read(Transaction.column, "SELECT 1 FROM schedule_cursors WHERE name = $name", name=name):
        store.edit(None, ensure, name, store.read(log.end))
    while (look := store.read(_look, name, reader, kinds)) is not None:
        if look.event is None and look.to == look.passed and not look.stale:
            break
        given = {"passed": look.passed, "to": look.to, "holder": look.event and reader, "lease": lease}
        moved = store.write(Transaction.execute, _MOVE, name=name, reader=reader, **given)
        if moved and (look.event or look.at_end):
            return look.event
    return None


def acknowledge(tx: Transaction, name: str, seq: int) -> bool:
    """The entry has been handled, so it does not matter who holds the cursor by now."""
    sql = "UPDATE schedule_cursors SET passed = $seq, holder = NULL, used_at = $now WHERE name = $name AND passed = $at"
    return tx.execute(sql, name=name, seq=seq, at=seq - 1) > 0


def ensure(tx: Transaction, name: str, passed: int) -> None:
    sql = """INSERT INTO schedule_cursors (name, passed, used_at) VALUES ($name, $passed, $now)
        ON CONFLICT (name) DO NOTHING"""
    tx.execute(sql, name=name, passed=passed)


def position(tx: Transaction, name: str) -> int:
    seq: int = max(tx.column("SELECT passed FROM schedule_cursors WHERE name = $name", name=name), default=0)
    return seq


def put(tx: Transaction, name: str, passed: int) -> None:
    sql = """INSERT INTO schedule_cursors (name, passed, used_at) VALUES ($name, $passed, $now)
        ON CONFLICT (name) DO UPDATE SET passed = excluded.passed, used_at = excluded.used_at"""
    tx.execute(sql, name=name, passed=passed)


def passed_by_all(tx: Transaction, at_most: int) -> int:
    """The last entry that every cursor in use has passed."""
    sql = f"SELECT passed FROM schedule_cursors WHERE abs($now - used_at) < {ABANDONED} AND name NOT LIKE '{OURS}%'"
    return min([at_most, *map(int, tx.column(sql))])


def stride(tx: Transaction, passed: int, end: int) -> int:
    """How far one statement should read from here. A gap in the numbers costs nothing."""
    following = tx.column("SELECT seq FROM schedule_events WHERE seq > $passed ORDER BY seq LIMIT 1", passed=passed)
    return max(passed, min([end, *(seq + STRIDE for seq in following)]))


def _look(tx: Transaction, name: str, reader: str, kinds: Collection[str]) -> _Look | None:
    """None if another reader holds the cursor."""
    sql = f"SELECT $ARRAY(passed, used_at) FROM schedule_cursors WHERE name = $name AND {_FREE}"
    for passed, used_at in tx.arrays(sql, name=name, reader=reader):
        to = stride(tx, passed, end := log.end(tx))
        sql = f"""SELECT {log.ENTRY} FROM schedule_events WHERE seq > $passed AND seq <= $to
            AND (kind IN (SELECT value FROM ${{EACH kinds}}){f" OR {_HAS_ALARM}" if ALARM in kinds else ""})
            ORDER BY seq LIMIT 1"""
        found = tx.arrays(sql, passed=passed, to=to, kinds=compact(list(kinds)), alarm=f'%"{ALARM}":%')
        event = log.to_event(log.StoredEntry(*found[0])) if found else None
        return _Look(passed, event.seq - 1 if event else to, event, to >= end, abs(tx.now - used_at) >= _REFRESH)
    return None
