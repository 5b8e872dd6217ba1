"""The registry's calls for watching a store. Like the rest, they check arguments and hand on."""

import re
from collections.abc import Iterable
from datetime import datetime

from ._model import checks
from ._model.checks import whole_number
from ._model.definition import reference
from ._model.errors import InputError, shown
from ._model.monitoring import OUTCOMES, Found, Metrics, Problem, QueueRecord, Run, RunOutcome, WorkerRecord
from ._model.previews import MAX_COUNT
from ._model.records import Event
from ._model.selection import id_number, select
from ._model.times import Duration, Moment, duration, instant
from ._store import counters, cursors, health, log, queues, roster, runs, search, upcoming
from ._store.read import NO_LIMIT
from ._store.store import Store
from ._worker.worker import Worker


class Monitor:
    """A part of `ScheduleRegistry`."""

    _store: Store
    _worker: Worker

    def runs(
        self,
        id: str | None = None,
        *,
        outcome: str | Iterable[str] | None = None,
        queue: str | None = None,
        since: Moment | Duration | None = None,
        limit: int | None = 100,
        before: Run | int | None = None,
    ) -> list[Run]:
        """Attempts, newest first: of all schedules, or of one. For the next page, pass the last one as `before`.

        `since` is a time, or a duration back from now. It leaves out the runs that ended before then.
        """
        seq = before.seq if isinstance(before, Run) else before
        wanted = runs.Wanted(
            reference=None if id is None else reference(id),
            outcomes=OUTCOMES if outcome is None else _among(outcome, OUTCOMES, "outcome"),
            queue=None if queue is None else checks.name(queue, "queue"),
            since=None,
            before=NO_LIMIT if seq is None else whole_number(seq, "before", least=0),
            limit=NO_LIMIT if limit is None else whole_number(limit, "limit", least=0),
        )
        if isinstance(since, datetime) or (isinstance(since, str) and re.match(r"\s*\d{4}-", since)):
            wanted = wanted._replace(since=instant(since, "since", None, up=False))
        elif since is not None:
            age = duration(since, "since", least=0)
            return self._store.snapshot(lambda tx: runs.runs(tx, wanted._replace(since=tx.now - age)))
        return self._store.snapshot(runs.runs, wanted)

    def last_outcomes(self, ids: Iterable[str], *, limit: int = 5) -> dict[str, list[RunOutcome]]:
        """How the latest runs of each of these schedules ended, newest first."""
        references = {str(id): reference(id) for id in checks.several(ids, "ids")}
        found = self._store.snapshot(runs.last_outcomes, references.values(), whole_number(limit, "limit", least=0))
        return dict(zip(references, found, strict=True))

    def search(
        self,
        text: str | None = None,
        *,
        status: str | Iterable[str] | None = None,
        created_by: str | None = None,
        queue: str | None = None,
        limit: int = 50,
        before_id: str | None = None,
    ) -> Found:
        """Like `list`, but newest first, and quick in a store of any size, since each call looks only so far.

        To go on, pass `stopped_at` as `before_id`. The first call begins, on top of `limit`, with the schedule whose id
        is `text`, or a few whose keys begin with it.
        """
        wanted = select(status, created_by=created_by, queue=queue, text=text, limit=whole_number(limit, "limit"))
        before = None if before_id is None else id_number(before_id, "before_id")
        return self._store.snapshot(search.search, wanted, before)

    def next_times(self, id: str, count: int = 5) -> list[datetime]:
        """When a schedule will run, with its spread and any wait for a retry. The first is past if it is overdue."""
        if whole_number(count, "count", least=0) > MAX_COUNT:
            raise InputError("too_large", f"count is over {MAX_COUNT:,}")
        return self._store.read(upcoming.next_times, reference(id), count)

    def workers(self) -> list[WorkerRecord]:
        """The workers that are alive, oldest first."""
        return self._store.snapshot(roster.workers, self._store.database.dead())

    def queues(self, *, count_to: int = 1000) -> list[QueueRecord]:
        """Each queue that has work, a live worker or a setting, by name. Counting its work stops at `count_to`."""
        return self._store.snapshot(queues.queues, self._store.database.dead(), whole_number(count_to, "count_to"))

    def health(self, *, max_wait: Duration = 300) -> list[Problem]:
        """What somebody should look at; empty if all is well. Due work is late once it has waited `max_wait`."""
        return self._store.snapshot(health.health, self._store.database.dead(), duration(max_wait, "max_wait", least=0))

    def metrics(self) -> Metrics:
        """How many runs have ended and how, how late they began and how long they took. Pruning changes none of it."""
        return self._store.snapshot(counters.metrics)

    def next_event(self, cursor: str, *, kind: str | Iterable[str] | None = None, lease: Duration = 60) -> Event | None:
        """The first log entry of these kinds that has not been acknowledged at this cursor. A new one starts from now.

        Other registries get None until it is acknowledged, or `lease` has passed. This one gets it again.
        """
        name = checks.name(cursor, "cursor")
        kinds = log.KINDS if kind is None else _among(kind, (*log.KINDS, cursors.ALARM), "kind")
        return cursors.next_event(self._store, name, self._worker.client.name, kinds, duration(lease, "lease"))

    def acknowledge(self, cursor: str, event: Event) -> bool:
        """Move a cursor past the entry that `next_event` gave. False if it does not stand at that entry any more."""
        if not isinstance(event, Event):
            raise InputError("invalid_rule", f"expected an entry from next_event(), not {shown(event)}")
        return self._store.write(cursors.acknowledge, checks.name(cursor, "cursor"), event.seq)


def _among(given: object, known: tuple[str, ...], what: str) -> set[str]:
    names = {str(name).strip().lower() for name in checks.several(given, what)}
    for name in sorted(names - set(known)):
        raise InputError("invalid_rule", f"{what} must be one of {', '.join(known)}, not {shown(name)}")
    return names
