"""Which schedules a caller wants listed, and in what order."""

from typing import NamedTuple

from . import checks
from .definition import reference
from .errors import InputError, shown
from .records import ScheduleRecord, Status
from .times import FIRST, instant

RUNNING = "running"  # `list` takes it as a status
_UNFINISHED = frozenset({Status.SCHEDULED, Status.OVERDUE, Status.PAUSED})


class Selection(NamedTuple):
    statuses: frozenset[str]
    created_by: str | None
    queue: str | None
    text: str | None
    limit: int
    after_id: int = 0
    after_time: int | None = None  # None for the order of creation

    def takes(self, record: ScheduleRecord) -> bool:
        """Whether it has a wanted status, creator and queue."""
        has_status = record.status in self.statuses or (record.running and RUNNING in self.statuses)
        return has_status and self.created_by in (None, record.created_by) and self.queue in (None, record.queue)


def select(status: object, *, created_by: object, queue: object, text: object, limit: int) -> Selection:
    blank = text is None or (isinstance(text, str) and not text.strip())  # as an empty search box gives
    return Selection(
        statuses=_UNFINISHED if status is None else _statuses(status),
        created_by=None if created_by is None else checks.name(created_by, "created_by"),
        queue=None if queue is None else checks.name(queue, "queue"),
        text=None if blank else checks.name(text, "text"),
        limit=limit,
    )


def in_order(wanted: Selection, order: object, *, after_id: object, after_time: object) -> Selection:
    after = 0 if after_id is None else id_number(after_id, "after_id")
    if checks.either(order, "order", "created", "next") == "created":
        if after_time is not None:
            raise InputError("invalid_rule", "after_time goes with order='next'")
        return wanted._replace(after_id=after)
    if not wanted.statuses <= {*_UNFINISHED, RUNNING}:
        raise InputError("invalid_rule", "a finished schedule has no next time: list those with order='created'")
    if after_id is not None and after_time is None:  # by now, that schedule may have another time
        raise InputError("invalid_rule", "with order='next', give the last record's scheduled_at as after_time too")
    time = FIRST if after_time is None else instant(after_time, "after_time", None)
    return wanted._replace(after_id=after, after_time=time)


def id_number(id: object, what: str) -> int:
    if isinstance(number := reference(id), str):
        raise InputError("invalid_rule", f"{what} must be an id like 'sch-1', not {shown(id)}")
    return number


def _statuses(status: object) -> frozenset[str]:
    names = {str(name).strip().lower().replace("canceled", "cancelled") for name in checks.several(status, "status")}
    for name in names - {*Status, RUNNING, "all"}:
        raise InputError(
            "invalid_rule", f"status must be one of {', '.join(Status)}, running or all, not {shown(name)}"
        )
    return frozenset(Status if "all" in names else names)
