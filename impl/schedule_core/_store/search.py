"""Looking through schedules, newest first, a stretch at a time.

Text has no index, which spares every create one. So a call reads a bounded number of rows, and says where it stopped.
"""

from .._model.checks import compact
from .._model.definition import reference
from .._model.monitoring import Found
from .._model.selection import Selection
from .listing import parts_of, records
from .read import NO_LIMIT
from .schema import KEYED
from .transaction import Transaction

_STRETCH = 10_000  # rows of each stored status
_BY_KEY = 15  # rows from each of these sources. One key may have a long history
_KEY_SOURCES = (
    f"schedules ${{USING schedules_key}} WHERE {KEYED} AND key >= $text ORDER BY key",
    "schedules ${USING schedules_key_history} WHERE key = $text ORDER BY id DESC",
    "schedules ${USING schedules_key_history} WHERE key > $text ORDER BY key, id",
)


def search(tx: Transaction, wanted: Selection, before: int | None) -> Found:
    """The first call begins with what its indexes can find by name. Those are then left out wherever they are met."""
    parts, given = parts_of(tx, wanted)
    given["before"] = NO_LIMIT if before is None else before
    named = [] if wanted.text is None else _named(tx, wanted.text)
    last_of_stretch = f"AND id < $before ORDER BY id DESC LIMIT 1 OFFSET {_STRETCH - 1}"
    floors = [id for rows, _ in parts for id in tx.column(f"SELECT id FROM {rows} {last_of_stretch}", **given)]
    floor = max(floors, default=0)
    given |= {"floor": floor, "named": compact(named), "count": wanted.limit + 1}
    in_stretch = "AND id < $before AND id >= $floor AND NOT id + 0 ${AMONG named} ORDER BY id DESC LIMIT $count"
    found = {id for rows, checks in parts for id in tx.column(f"SELECT id FROM {rows} {checks} {in_stretch}", **given)}
    ids = sorted(found, reverse=True)[: wanted.limit]
    stopped_at = ids[-1] if len(found) > len(ids) else floor
    first = [record for record in records(tx, named) if wanted.takes(record)] if before is None else []
    return Found(first + records(tx, ids), f"sch-{stopped_at}" if stopped_at else None)


def _named(tx: Transaction, text: str) -> list[int]:
    """The schedule with this id, or some whose keys begin with it: by key, and then newest first."""
    if isinstance(number := reference(text), int):
        return [number]
    keys: dict[int, str] = {}
    for source in _KEY_SOURCES:
        sql = f"SELECT $ARRAY(id, CAST(key AS TEXT)) AS line FROM {source} LIMIT {_BY_KEY}"
        keys.update(tx.unordered(sql, text=text))
    return sorted((id for id, key in keys.items() if key.startswith(text)), key=lambda id: (keys[id], -id))
