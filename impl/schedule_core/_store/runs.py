"""Reading runs: those that have ended from the log, and those in flight from the rows that are held."""

from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import NamedTuple, cast

from .._model.checks import compact
from .._model.monitoring import ENDINGS, Run, RunOutcome
from .._model.outcomes import MAX_TEXT
from .._model.times import MS, to_datetime
from .log import ENTRY, StoredEntry, details_of, optional_time
from .schema import HAS_OUTCOME, IN_FLIGHT
from .transaction import Reference, Transaction, named

_OF_SCHEDULE = "schedule_events ${USING schedule_events_schedule} WHERE place = $place"
_UNSTATED = {  # the errors of runs that could give none
    "missed": "it was too late to start",
    "dead": "its worker died",
    "expired": "its worker stopped renewing the lease",
}
# A prune may have taken the claim of a long run, and left a snapshot.
_HELD_RUN = """
    SELECT $ARRAY(
        coalesce((SELECT seq FROM schedule_events ${USING schedule_events_schedule}
            WHERE schedule_events.place = schedules.$PLACE AND kind = 'claim' ORDER BY seq DESC LIMIT 1),
            (SELECT min(seq) FROM schedule_events WHERE schedule_events.place = schedules.$PLACE), 0),
        id, queue, occurrence_at, attempt, claimed_by, claimed_at) AS line"""


class Wanted(NamedTuple):
    reference: Reference | None
    outcomes: Collection[str]
    queue: str | None
    since: int | None
    before: int
    limit: int


class _InFlight(NamedTuple):
    seq: int
    schedule: int
    queue: str
    occurrence_at: int | None
    attempt: int
    worker: str
    claimed_at: int | None


class _Name(NamedTuple):
    key: str | None = None
    prompt: str = ""


def runs(tx: Transaction, wanted: Wanted) -> list[Run]:
    """Newest first."""
    place = None
    if wanted.reference is not None and (place := _place(tx, wanted.reference)) is None:
        return []
    seqs = compact(list(islice(_ended(tx, wanted, place), wanted.limit)))
    sql = f"SELECT {ENTRY} FROM schedule_events WHERE seq ${{AMONG seqs}}"
    found: list[StoredEntry | _InFlight] = [StoredEntry(*values) for values in tx.arrays(sql, seqs=seqs)]
    if "running" in wanted.outcomes:
        found += _in_flight(tx, wanted, place)
    found = sorted(found, key=lambda each: each.seq, reverse=True)[: wanted.limit]
    names = _names(tx, {each.schedule for each in found})
    return [_run(each, names.get(each.schedule, _Name()), tx.now) for each in found]


def last_outcomes(tx: Transaction, references: Iterable[Reference], limit: int) -> list[list[RunOutcome]]:
    sql = f"""SELECT outcome FROM schedule_events ${{USING schedule_events_schedule}}
        WHERE {HAS_OUTCOME} AND place = (SELECT $PLACE FROM """
    return [
        tx.column(f"{sql}{named(each, finished_too=True)}) ORDER BY seq DESC LIMIT $limit", reference=each, limit=limit)
        for each in references
    ]


def _place(tx: Transaction, reference: Reference) -> int | None:
    found = tx.column(f"SELECT $PLACE FROM {named(reference, finished_too=True)}", reference=reference)
    return found[0] if found else None


def _ended(tx: Transaction, wanted: Wanted, place: int | None) -> Iterator[int]:
    """The numbers of the entries that end such runs. Each outcome is read through its own part of an index."""
    endings = [f"'{outcome}'" for outcome in ENDINGS if outcome in wanted.outcomes]
    if not endings:
        return
    if place is not None:
        in_queue = "" if wanted.queue is None else "AND queue || '' = $queue"
        sources = [f"{_OF_SCHEDULE} AND outcome || '' IN ({', '.join(endings)}) {in_queue}"]
    elif wanted.queue is None:
        sources = [f"schedule_events ${{USING schedule_events_outcome}} WHERE outcome = {each}" for each in endings]
    else:
        source = "schedule_events ${USING schedule_events_queue} WHERE queue = $queue"
        sources = [f"{source} AND outcome || '' = {each}" for each in endings]
    parts = " UNION ALL ".join(
        f"SELECT * FROM (SELECT seq, at FROM {source} AND seq < $before ORDER BY seq DESC LIMIT $count) AS part"
        for source in sources
    )
    sql = f"SELECT $ARRAY(seq, at) AS line FROM ({parts}) AS parts ORDER BY seq DESC LIMIT $count"
    before, count = wanted.before, min(wanted.limit if wanted.since is None else max(wanted.limit, 20), 1000)
    while batch := sorted(tx.unordered(sql, place=place, queue=wanted.queue, before=before, count=count), reverse=True):
        # Times follow the log's order only roughly, so one older run does not end the search. A whole batch does.
        recent = [seq for seq, at in batch if wanted.since is None or at >= wanted.since]
        yield from recent
        if not recent or len(batch) < count:
            return
        before, _ = batch[-1]


def _in_flight(tx: Transaction, wanted: Wanted, place: int | None) -> list[_InFlight]:
    sql = f"{_HELD_RUN} FROM {IN_FLIGHT} {'' if place is None else 'AND $PLACE = $place'}"
    found = (_InFlight(*values) for values in tx.unordered(sql, place=place))
    return [each for each in found if each.seq < wanted.before and wanted.queue in (None, each.queue)]


def _names(tx: Transaction, ids: Collection[int]) -> dict[int, _Name]:
    sql = f"""SELECT $ARRAY(id, CAST(key AS TEXT), substr(CAST(prompt AS TEXT), 1, {MAX_TEXT})) AS line
        FROM schedules WHERE id ${{AMONG ids}}"""
    found = tx.unordered(sql, ids=compact(list(ids)))
    return {id: _Name(key, prompt.encode()[:MAX_TEXT].decode(errors="ignore")) for id, key, prompt in found}


def _run(source: StoredEntry | _InFlight, name: _Name, now: int) -> Run:
    outcome, ended, details = "running", None, {}
    if isinstance(source, StoredEntry):
        outcome, ended, details = str(source.outcome), source.at, details_of(source)
    started = source.claimed_at
    return Run(
        seq=source.seq,
        schedule_id=f"sch-{source.schedule}",
        key=name.key,
        prompt=name.prompt,
        queue=source.queue or "",
        occurrence_at=optional_time(source.occurrence_at),
        attempt=None if source.attempt is None else max(source.attempt, 1),  # an edit may have reset the count
        worker=source.worker,
        started_at=optional_time(started),
        ended_at=None if ended is None else to_datetime(ended),
        duration=None if started is None else MS * max(0, (now if ended is None else ended) - started),
        outcome=cast(RunOutcome, outcome),
        error=details.get("error") or _UNSTATED.get(str(details.get("reason", outcome))),
        traceback=details.get("traceback"),
        output=details.get("output"),
        result=details.get("result"),
    )
