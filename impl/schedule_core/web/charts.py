"""Where the overview's marks and bars go. Positions and sizes are percentages."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from schedule_core import Problem, Run, RunOutcome, ScheduleRecord, ScheduleRegistry

FAILURES: tuple[RunOutcome, ...] = ("retry", "failed", "missed", "lost")

_DAY = timedelta(days=1)
_LANES = 8
_MARKS = 50  # on each side of a lane. Where there are more, a band stands for the rest
_SAMPLE = 100
_LAYERS = {"running": 1, "retry": 2, "lost": 3, "missed": 3, "failed": 3}  # where marks overlap, the worst lies on top


class Mark(NamedTuple):
    x: float
    kind: str  # an outcome, or "upcoming"
    at: datetime


class Band(NamedTuple):
    x: float
    width: float


class Lane(NamedTuple):
    record: ScheduleRecord | None  # None for all the schedules that have no lane of their own
    marks: list[Mark]
    bands: list[Band]


class Hour(NamedTuple):
    start: datetime
    runs: int
    failures: int
    height: float
    failure_height: float


def timeline(registry: ScheduleRegistry, problems: Sequence[Problem], now: datetime) -> list[Lane]:
    """A lane each for a few recurring schedules: those in trouble, the oldest, and the next to run."""
    troubled = [registry.get(problem.schedule_id) for problem in problems[:_LANES] if problem.schedule_id]
    soonest = registry.list(status="scheduled", order="next", limit=_SAMPLE)
    candidates = {each.id: each for each in (*troubled, *registry.list(limit=_SAMPLE), *soonest) if each is not None}
    chosen = {each.id: each for each in [each for each in candidates.values() if each.every or each.cron][:_LANES]}
    # Read apart from the rest, so that a failure shows even where there are too many runs to draw.
    failures, lanes = registry.runs(outcome=FAILURES, since=now - _DAY, limit=_SAMPLE), []
    for record in sorted(chosen.values(), key=lambda record: record.created_at):
        past = registry.runs(record.id, since=now - _DAY, limit=_MARKS)
        times = registry.next_times(record.id, _MARKS)
        begins, ends = record.created_at, record.until or now + _DAY
        unread = [(begins, _when(past[-1]))] if len(past) == _MARKS else []
        unread += [(times[-1], ends)] if len(times) == _MARKS else []
        past += [run for run in failures if run.schedule_id == record.id]
        lanes.append(_lane(record, past, times, unread, now))
    past = registry.runs(since=now - _DAY, limit=_SAMPLE)
    unread = [(now - _DAY, _when(past[-1]))] if len(past) == _SAMPLE else []
    unread += [(soonest[-1].scheduled_at, now + _DAY)] if len(soonest) == _SAMPLE else []
    times = [each.scheduled_at for each in soonest if each.id not in chosen]
    rest = _lane(None, [run for run in past + failures if run.schedule_id not in chosen], times, unread, now)
    return [*lanes, rest] if rest.marks else lanes


def _when(run: Run) -> datetime:
    moment = run.started_at or run.ended_at or run.occurrence_at
    assert moment is not None
    return moment


def _lane(
    record: ScheduleRecord | None,
    past: Sequence[Run],
    times: Sequence[datetime],
    unread: Sequence[tuple[datetime, datetime]],
    now: datetime,
) -> Lane:
    def x(moment: datetime) -> float:
        return round(min(max(50 + 50 * ((moment - now) / _DAY), 0), 100), 2)

    marks = [Mark(x(time), "upcoming", time) for time in times if now < time <= now + _DAY]
    runs = sorted({run.seq: run for run in past}.values(), key=lambda run: _LAYERS.get(run.outcome, 0))
    marks += [Mark(x(_when(run)), run.outcome, _when(run)) for run in runs]
    bands = [Band(x(start), round(x(end) - x(start), 2)) for start, end in unread if x(end) > x(start)]
    return Lane(record, marks, bands)


def hours(hourly: Mapping[datetime, Mapping[RunOutcome, int]]) -> list[Hour]:
    most = max(sum(counts.values()) for counts in hourly.values())

    def height(count: int) -> float:
        return round(max(100 * count / most, 2), 1) if count else 0  # one failure among thousands still shows

    bars = []
    for start, counts in hourly.items():
        runs, failures = sum(counts.values()), sum(counts.get(outcome, 0) for outcome in FAILURES)
        bars.append(Hour(start, runs, failures, height(runs), height(failures)))
    return bars
