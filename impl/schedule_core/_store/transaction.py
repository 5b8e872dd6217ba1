"""One transaction's view of the store: its reading of the clock, and changes with their log entries."""

import json
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

from .._db.session import Session
from .._db.tables import EVENTS
from .row import STATE, Row
from .schema import KEYED, array

ROW = array(STATE)
_CHANGEABLE = STATE[STATE.index("status") :]
_values = attrgetter(*_CHANGEABLE, "id")
_ENTRY = tuple(EVENTS)[1:]

compact = json.JSONEncoder(separators=(",", ":")).encode


def where(reference: int | str) -> str:
    """The rest of a query for the schedule that `:reference`, an id's number or a key, names."""
    if isinstance(reference, int):
        return "FROM schedules WHERE id = :reference"
    return f"FROM schedules INDEXED BY schedules_key WHERE key = :reference AND {KEYED}"


def among(numbers: Sequence[int]) -> tuple[str, dict[str, Any]]:
    """A condition for these schedules, whose numbers are in rising order, and its parameters.

    What was created together mostly falls due together, and an unbroken run is half the work to find.
    """
    if numbers[-1] - numbers[0] < len(numbers):
        return "id BETWEEN :low AND :high", {"low": numbers[0], "high": numbers[-1]}
    return "id IN :ids", {"ids": compact(numbers)}


class Transaction:
    """Statements may use `:now`. Changes made through `change` are written before the next statement."""

    def __init__(self, session: Session, now: int) -> None:
        self.session, self.now = session, now
        self.logged: list[Sequence[int]] = []  # the numbers of the entries written
        self.due: int | None = None  # the earliest time at which something changed here can be claimed
        self.changed: list[int] = []  # the schedules saved through `change`
        self._rows: dict[int, Row] = {}
        self._entries: list[tuple[Any, ...]] = []

    def execute(self, sql: str, /, **parameters: Any) -> int:
        self.flush()
        parameters["now"] = self.now
        return self.session.execute(sql, parameters)

    def column(self, sql: str, /, **parameters: Any) -> list[Any]:
        self.flush()
        parameters["now"] = self.now
        return self.session.column(sql, parameters)

    def arrays(self, sql: str, /, **parameters: Any) -> list[Any]:
        """Decode a query's one column of JSON."""
        found: list[Any] = json.loads(f"[{','.join(self.column(sql, **parameters))}]")
        return found

    def rows(self, rest: str, **parameters: Any) -> list[Row]:
        return [Row(*values) for values in self.arrays(f"SELECT {ROW} {rest}", **parameters)]

    def lock(self, reference: int | str) -> Row | None:
        """The unfinished schedule with this number or key."""
        found = self.rows(f"{where(reference)} FOR UPDATE", reference=reference)
        return found[0] if found and not found[0].finished else None

    def change(self, row: Row, kind: str | None, worker: str | None = None, **details: Any) -> None:
        """Save a row, and log why unless `kind` is None."""
        self._rows[row.id] = row
        self.changed.append(row.id)
        if row.status == "scheduled" and row.claimed_by is None:
            self.expect(row.ready_at)
        if kind is not None:
            self.note(row, kind, worker, **details)

    def note(self, row: Row, kind: str, worker: str | None = None, **details: Any) -> None:
        given = {name: value for name, value in details.items() if value is not None}
        state = (row.token, row.occurrence_at, row.scheduled_at, row.next_at)
        self._entries.append((row.id, kind, self.now, worker, *state, compact(given) if given else None))

    def note_all(self, kind: str, condition: str, details: str = "NULL", **parameters: Any) -> int:
        """Log one entry for each schedule that meets a condition on its id, and return how many."""
        self.flush()
        sql = (
            f"INSERT INTO schedule_events ({', '.join(_ENTRY)}) "
            f"SELECT id, '{kind}', :now, claimed_by, token, occurrence_at, scheduled_at, next_at, {details} "
            f"FROM schedules NOT INDEXED WHERE {condition}"
        )
        parameters["now"] = self.now
        self.logged.append(self.session.append(sql, parameters))
        return len(self.logged[-1])

    def set(self, columns: Sequence[str], rows: Iterable[Row]) -> None:
        """Save only these columns, which is cheaper than `change` where it spares the indexes."""
        self.flush()
        if values := list(map(attrgetter(*columns, "id"), rows)):
            self.session.update(columns, values)

    def expect(self, due: int) -> None:
        if self.due is None or due < self.due:
            self.due = due

    def flush(self) -> None:
        if self._rows:
            self.session.update(_CHANGEABLE, list(map(_values, self._rows.values())))
            self._rows = {}
        if self._entries:
            self.logged.append(self.session.insert("schedule_events", _ENTRY, self._entries))
            self._entries = []
