"""What the tools do: one owner's reminders, and nothing else in the store."""

import json
import math
import random
import reprlib
import threading
import time
from collections.abc import Iterator
from datetime import timedelta
from itertools import islice
from typing import Any

from schedule_core import Action, InputError, ScheduleRecord, ScheduleRegistry

LISTED_PROMPT = 500  # characters of each prompt in a list
LIST_SIZE = 20_000  # characters of a whole list
_PAGE = 100


class Reminders:
    """Each public method is the tool of that name. Their arguments come from a model, and may be anything."""

    def __init__(self, registry: ScheduleRegistry, owner: str, queue: str, cap: int, min_interval: timedelta) -> None:
        self._registry, self._owner, self._queue, self._cap = registry, owner, queue, cap
        self._min_interval = min_interval
        self._creating = threading.Lock()

    def schedule_create(
        self,
        prompt: Any = None,
        after_seconds: Any = None,
        at: Any = None,
        every_seconds: Any = None,
        cron: Any = None,
        time_zone: Any = None,
    ) -> dict[str, Any]:
        if sum(selector is not None for selector in (after_seconds, at, every_seconds, cron)) != 1:
            raise InputError("invalid_selector", "give exactly one of after_seconds, at, every_seconds and cron")
        if isinstance(at, dict):
            at, time_zone = _local_time(at, time_zone)
        elif not isinstance(at, str | None):
            raise InputError("invalid_rule", "at must be an RFC 3339 string, or {date, time, time_zone}")
        after, every = _seconds(after_seconds, "after_seconds"), _seconds(every_seconds, "every_seconds")
        try:
            return _view(self._admit(prompt, after=after, at=at, every=every, cron=cron, time_zone=time_zone))
        except InputError as error:
            if error.code != "frequency_too_high":
                raise
            # The library's advice, to lower min_interval, is of no use to a model.
            least = f"{self._min_interval.total_seconds():.12g} seconds"
            raise InputError(error.code, f"this recurs too often: leave at least {least} between runs") from None

    def schedule_list(self, after_id: Any = None) -> dict[str, Any]:
        views: list[dict[str, Any]] = []
        size = 0
        for record in self._unfinished(after_id):
            view = _view(record)
            if len(record.prompt) > LISTED_PROMPT:
                view |= {"prompt": record.prompt[:LISTED_PROMPT], "promptTruncated": True}
            if (size := size + len(json.dumps(view, ensure_ascii=False)) + 2) > LIST_SIZE:
                return {"schedules": views, "truncated": True}
            views.append(view)
        return {"schedules": views, "truncated": False}

    def schedule_delete(self, id: Any = None) -> dict[str, Any]:
        if not isinstance(id, str) or len(id) > 255:
            raise InputError("invalid_rule", f"id must be a string like 'sch-1', not {reprlib.repr(id)}")
        record = self._registry.get(id)
        if record is not None and self._is_ours(record) and self._registry.delete(record.id):
            return {"id": record.id, "deleted": True}
        return {"id": id, "deleted": False, "code": "schedule_not_found"}

    def _admit(self, prompt: Any, **rule: Any) -> ScheduleRecord:
        """Create a reminder, if that leaves its owner within the cap.

        The lock orders this server's calls. Another server may have the same owner, so each counts again after
        its commit: of any that overshoot together, the last sees them all, and withdraws.
        """
        with self._creating:
            while not self._has_more_than(self._cap - 1):
                record = self._registry.create(prompt, created_by=self._owner, queue=self._queue, **rule)
                if not self._has_more_than(self._cap) or not self._registry.delete(record.id):
                    return record
                time.sleep(random.uniform(0, 0.05))  # both may have withdrawn, and must not meet again
        raise InputError(
            "too_large",
            f"you have reached the limit of {self._cap} unfinished reminders: free one with schedule_delete first",
        )

    def _has_more_than(self, count: int) -> bool:
        return any(islice(self._unfinished(), count, None))

    def _unfinished(self, after: str | None = None) -> Iterator[ScheduleRecord]:
        while page := self._registry.list(created_by=self._owner, limit=_PAGE, after_id=after):
            yield from filter(self._is_ours, page)
            after = page[-1].id

    def _is_ours(self, record: ScheduleRecord) -> bool:
        return record.created_by == self._owner and record.action is Action.REMIND


def _seconds(value: object, name: str) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float) or not -math.inf < value < math.inf:
        raise InputError("invalid_rule", f"{name} must be a number of seconds, like 600, not {reprlib.repr(value)}")
    return value


def _local_time(at: dict[str, Any], beside: object) -> tuple[str, object]:
    """The library's `at` and `time_zone`, from an object and any zone that was given beside it."""
    date, clock, zone = at.get("date"), at.get("time"), at.get("time_zone") or beside
    if at.keys() - {"date", "time", "time_zone"} or not isinstance(date, str) or not isinstance(clock, str):
        example = '{"date": "2027-03-01", "time": "09:00", "time_zone": "Europe/Berlin"}'
        raise InputError("invalid_rule", f"at takes only these strings: {example}")
    if beside is not None and beside != zone:
        raise InputError("invalid_time_zone", "at.time_zone and time_zone differ: give only at.time_zone")
    return f"{date.strip()}T{clock.strip()}", zone


def _view(record: ScheduleRecord) -> dict[str, Any]:
    view: dict[str, Any] = {
        "id": record.id,
        "kind": record.rule,
        "prompt": record.prompt,
        "scheduledAt": record.scheduled_at.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "state": record.status,
    }
    if (every := record.every) is not None:
        view["everySeconds"] = every.total_seconds() if every.microseconds else every // timedelta(seconds=1)
    if record.cron is not None:
        view["cron"] = record.cron
    return view
