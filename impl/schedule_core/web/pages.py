"""What each page reads."""

import time
from collections import Counter, defaultdict
from datetime import UTC, datetime
from typing import get_args

from starlette.exceptions import HTTPException
from starlette.responses import Response

from schedule_core import Run, RunOutcome, ScheduleRecord, Status

from . import charts
from .visit import Visit

_Query = dict[str, str | None]

_PAGE = 50
_GLANCE = 8
_MOST_QUEUES = 200
_COUNT_TO = 1000
_SEARCH_TIME = 0.08  # seconds, after which a page shows what it has
_STATUSES = ("running", *Status, "all")
_BY_NEXT_TIME = (None, "running", Status.SCHEDULED, Status.OVERDUE, Status.PAUSED)


def overview(visit: Visit) -> Response:
    registry = visit.registry
    problems, queues, hourly = registry.health(), registry.queues(count_to=_COUNT_TO), registry.metrics().hourly
    totals = sum(map(Counter, hourly.values()), Counter[str]())
    running = registry.runs(outcome="running", limit=_GLANCE)
    # The queues were read a moment earlier, so their count must not contradict the list.
    running_count = len(running) if len(running) < _GLANCE else max(_GLANCE, sum(queue.running for queue in queues))
    return visit.page(
        "overview.html",
        empty=not totals and not registry.list(status="all", limit=1),
        problems=problems,
        paused=[queue.name for queue in queues if queue.paused],
        running=running,
        running_count=running_count,
        waiting=sum(queue.waiting for queue in queues),
        waiting_is_capped=any(queue.capped and queue.waiting == _COUNT_TO for queue in queues),
        alive=_alive(visit),
        done=totals["done"],
        failures=sum(totals[outcome] for outcome in charts.FAILURES),
        timeline=charts.timeline(registry, problems, datetime.now(UTC)),
        hours=charts.hours(hourly),
    )


def schedules(visit: Visit) -> Response:
    registry, filters = visit.registry, {name: visit.given(name) for name in ("q", "status", "queue", "owner")}
    status = filters["status"] = filters["status"] and filters["status"].lower()
    by_time = status in _BY_NEXT_TIME and filters["q"] is None
    records, following = (_soonest_first if by_time else _newest_first)(visit, filters)
    return visit.page(
        "schedules.html",
        empty=not records and not registry.list(status="all", limit=1),
        records=records,
        outcomes=registry.last_outcomes([record.id for record in records]),
        next_time={record.id: _next_time(visit, record) for record in records},
        filters=filters,
        statuses=_STATUSES,
        queue_names=_queue_names(visit),
        following=following,
        cut_short=following is not None and len(records) < _PAGE,
        is_first=visit.given("after") is None and visit.given("before") is None,
    )


def _next_time(visit: Visit, record: ScheduleRecord) -> datetime | None:
    """While it runs or waits between attempts, its record has only the time when it fell due."""
    if record.status is Status.OVERDUE and record.token:
        return next(iter(visit.registry.next_times(record.id, 1)), None)
    return record.scheduled_at if record.status in (Status.SCHEDULED, Status.OVERDUE) else None


def _soonest_first(visit: Visit, filters: _Query) -> tuple[list[ScheduleRecord], _Query | None]:
    """A page, and what asks for the next."""
    found = visit.registry.list(
        status=filters["status"],
        queue=filters["queue"],
        created_by=filters["owner"],
        order="next",
        limit=_PAGE + 1,
        after_id=visit.given("after"),
        after_time=visit.given("after_time"),
    )
    if len(found) <= _PAGE:
        return found, None
    last = found[_PAGE - 1]
    return found[:_PAGE], {"after": last.id, "after_time": last.scheduled_at.isoformat()}


def _newest_first(visit: Visit, filters: _Query) -> tuple[list[ScheduleRecord], _Query | None]:
    """If time runs out before anything is found, what follows is the same page, which `skip_to` takes further."""
    records, deadline = list[ScheduleRecord](), time.monotonic() + _SEARCH_TIME
    before = visit.given("skip_to") or visit.given("before")
    while True:
        found = visit.registry.search(
            filters["q"],
            status=filters["status"],
            queue=filters["queue"],
            created_by=filters["owner"],
            limit=_PAGE - len(records),
            before_id=before,
        )
        records += found.records
        if (before := found.stopped_at) is None:
            return records, None
        if len(records) >= _PAGE or time.monotonic() >= deadline:
            return records, {"before": before} if records else {"before": visit.given("before"), "skip_to": before}


def schedule(visit: Visit) -> Response:
    record = visit.schedule()
    problems = [problem for problem in visit.registry.health() if problem.schedule_id == record.id]
    times = visit.registry.next_times(record.id)
    queue = next((queue for queue in visit.registry.queues(count_to=1) if queue.name == record.queue), None)
    runs = _runs(visit, record.id)
    return visit.page("schedule.html", record=record, problems=problems, queue=queue, times=times, **runs)


def runs(visit: Visit) -> Response:
    return visit.page(
        "runs.html", outcomes=("failures", *get_args(RunOutcome)), queue_names=_queue_names(visit), **_runs(visit, None)
    )


def workers(visit: Visit) -> Response:
    running = defaultdict[str | None, list[Run]](list)
    for run in visit.registry.runs(outcome="running", limit=500):
        running[run.worker].append(run)
    wanted = (visit.given("queue") or "").casefold()
    queues = [queue for queue in visit.registry.queues(count_to=_COUNT_TO) if wanted in queue.name.casefold()]
    # Those that need a look come first, since a store may have more queues than a page can show.
    queues.sort(key=lambda queue: (not queue.paused, queue.on_demand, queue.name))
    return visit.page(
        "workers.html",
        workers=visit.registry.workers(),
        running=running,
        queues=queues[:_MOST_QUEUES],
        queue_count=len(queues),
        count_to=_COUNT_TO,
        filters={"queue": visit.given("queue")},
    )


def _runs(visit: Visit, id: str | None) -> dict[str, object]:
    outcome, before = (visit.given("outcome") or "").lower() or None, visit.given("before")
    if before is not None and not (before.isdecimal() and len(before) <= 18):
        raise HTTPException(400, f"before must be the number of a run, not {before!r}")
    found = visit.registry.runs(
        id,
        outcome=charts.FAILURES if outcome == "failures" else outcome,
        queue=visit.given("queue"),
        limit=_PAGE + 1,
        before=None if before is None else int(before),
    )
    return {
        "runs": found[:_PAGE],
        "alive": _alive(visit),
        "filters": {"outcome": outcome, "queue": visit.given("queue")},
        "following": {"before": found[_PAGE - 1].seq} if len(found) > _PAGE else None,
        "is_first": before is None,
    }


def _alive(visit: Visit) -> set[str]:
    """A run counts as running until another worker ends its lease, though its own may be gone."""
    return {worker.name for worker in visit.registry.workers()}


def _queue_names(visit: Visit) -> list[str]:
    return [queue.name for queue in visit.registry.queues(count_to=1)][:_MOST_QUEUES]
