"""One transaction's view of the store: its reading of the clock, and changes with their log entries."""

import json
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from operator import ne
from typing import Any

from .._db.session import Session
from .._db.tables import EVENTS
from .._model.checks import compact
from .._model.requests import ANY_QUEUE, WAKE_HORIZON, Wake, tag_of
from .row import COLUMNS, Row
from .rules import FAILING, Entry
from .schema import KEYED, array

ROW = array("$PLACE" if name == "place" else name for name in COLUMNS)
_ENTRY = tuple(name for name in EVENTS if name != "seq")

Reference = int | str  # the number in an id, or a key


def named(reference: Reference, *, finished_too: bool = False) -> str:
    """What follows FROM in a query for the schedule that `$reference` names. Of those with one key, the newest."""
    if isinstance(reference, int):
        return "schedules WHERE id = $reference"
    if not finished_too:
        return f"schedules ${{USING schedules_key}} WHERE key = $reference AND {KEYED}"
    return f"""schedules WHERE id = coalesce((SELECT id FROM {named(reference)}),
        (SELECT id FROM schedules ${{USING schedules_key_history}} WHERE key = $reference ORDER BY id DESC LIMIT 1))"""


class Transaction:
    """Statements may use `$now`. What is given to `save` is written before the next statement."""

    def __init__(self, session: Session, now: int) -> None:
        self.session, self.now = session, now
        self.logged: list[Sequence[int]] = []  # the numbers of the entries written
        self.wake: Wake | None = None  # for the earliest time at which something changed here can be claimed
        self.for_later = False  # some of it is soon to be due, and nobody can tell who will have a free slot then
        self.edited_claims: dict[int, int] = {}  # the tokens, by schedule, of leases under which a user made an edit
        self.alarms: list[tuple[int, str]] = []  # schedules that somebody should look at, and why
        self._rows: dict[int, Row] = {}
        self._entries: list[tuple[Any, ...]] = []

    def execute(self, sql: str, /, **parameters: Any) -> int:
        return self.session.execute(sql, self._ready(parameters))

    def column(self, sql: str, /, **parameters: Any) -> list[Any]:
        return self.session.column(sql, self._ready(parameters))

    def append(self, sql: str, /, **parameters: Any) -> None:
        """Run an INSERT ... SELECT into the log."""
        self.logged.append(self.session.append(sql, self._ready(parameters)))

    def arrays(self, sql: str, /, **parameters: Any) -> list[Any]:
        """Decode a query's one column of JSON."""
        found: list[Any] = json.loads(f"[{','.join(self.column(sql, **parameters))}]")
        return found

    def unordered(self, sql: str, /, **parameters: Any) -> list[Any]:
        """Like `arrays`, for a column named `line`. It waits for the GIL once, not once a row, but keeps no order."""
        (text,) = self.column(f"SELECT $JOIN(CAST(line AS TEXT), ',') FROM ({sql}) AS lines", **parameters)
        found: list[Any] = json.loads(f"[{text or ''}]")
        return found

    def rows(self, source: str, /, **parameters: Any) -> list[Row]:
        """`source` is what follows FROM. The rows come by id."""
        rows = [Row(*values) for values in self.unordered(f"SELECT {ROW} AS line FROM {source}", **parameters)]
        return sorted(rows, key=lambda row: row.id)

    def lock(self, reference: Reference) -> Row | None:
        """The unfinished schedule with this number or key."""
        found = self.rows(f"{named(reference)} $LOCK", reference=reference)
        return found[0] if found and not found[0].finished else None

    def save(self, row: Row, entry: Entry | None = None) -> None:
        """Store whatever has changed in the row, with the entry that a rule gave for it."""
        self._rows[row.place] = row
        if entry is None:
            return
        if row.status == "scheduled" and row.claimed_by is None:
            self.expect(row.ready_at, row.queue)
        kind, details, (worker, attempt, claimed_at), outcome = entry
        given = details and {name: value for name, value in details.items() if value is not None}
        owed_at = row.oldest_pending if row.owing and row.recurs else None
        state = (row.token, row.occurrence_at, row.scheduled_at, row.next_at, owed_at)
        run = (outcome, attempt, claimed_at, outcome and row.queue)
        self._entries.append(
            (row.id, row.place, kind, self.now, worker, *state, *run, compact(given) if given else None)
        )
        if outcome in ("failed", "missed"):
            self.alarms.append((row.id, "was missed" if outcome == "missed" else "was given up"))
        elif row.streak == FAILING and outcome in ("retry", "lost"):
            self.alarms.append((row.id, f"has failed {FAILING} times in a row"))

    def expect(self, due: int, queue: str | None = None) -> None:
        self.for_later |= 0 < due - self.now < WAKE_HORIZON
        tag = ANY_QUEUE if queue is None else tag_of(queue)
        if (before := self.wake) is None:
            self.wake = Wake(due, tag)
        elif due < before.due or before.tag not in (tag, ANY_QUEUE):
            self.wake = Wake(min(due, before.due), tag if tag == before.tag else ANY_QUEUE)

    def flush(self) -> None:
        if self._rows:
            self._write_rows()
        if self._entries:
            self.logged.append(self.session.insert("schedule_events", _ENTRY, self._entries))
            self._entries = []

    def _ready(self, parameters: dict[str, Any]) -> dict[str, Any]:
        self.flush()
        parameters["now"] = self.now
        return parameters

    def _write_rows(self) -> None:
        """Only the columns that changed are set, which spares the indexes on the others."""
        alike = defaultdict(list)
        for row in self._rows.values():
            values = row.columns()
            changed = tuple(map(ne, values, row.saved))
            alike[changed].append((*compress(values, changed), row.place))
            row.saved = values
        self._rows = {}
        for changed, rows in alike.items():
            if any(changed):
                self.session.update_schedules(tuple(compress(COLUMNS, changed)), rows)
