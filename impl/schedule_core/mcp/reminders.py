"""What the tools do: one owner's reminders, and nothing else in the store."""

import json
import random
import re
import reprlib
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from itertools import islice
from typing import Any

from schedule_core import Action, InputError, ScheduleRecord, ScheduleRegistry, Status, find_zone

from .._words import UNFINISHED
from . import answers
from .arguments import is_blank, new_rule, rule_changes

LISTED_PROMPT = 500  # characters of each prompt in a list
LIST_SIZE = 20_000  # characters of a whole list
_PAGE = 100
_LONGEST_NAME = 255
_ID = re.compile(r"sch-[0-9]+", re.IGNORECASE)


class Reminders:
    """Each `schedule_` method is the tool of that name. Their arguments come from a model, and may be anything."""

    def __init__(
        self,
        registry: ScheduleRegistry,
        owner: str,
        queue: str,
        cap: int,
        min_interval: timedelta,
        time_zone: str | None = None,
    ) -> None:
        self._registry, self._owner, self._queue, self._cap = registry, owner, queue, cap
        self._min_interval = min_interval
        self.time_zone = None if time_zone is None else find_zone(time_zone).key
        # With its colons escaped, no owner's prefix begins with another's.
        self._prefix = f"agent:{owner.replace('%', '%25').replace(':', '%3A')}:"
        self._editing = threading.Lock()

    def schedule_create(self, prompt: Any = None, key: Any = None, **rule: Any) -> dict[str, Any]:
        rule, key = new_rule(rule, self.time_zone), None if is_blank(key) else self._stored_key(key)
        with self._edit():
            return self._view(self._admit(prompt, key, rule))

    def schedule_list(self, after_id: Any = None) -> dict[str, Any]:
        views: list[dict[str, Any]] = []
        size = 0
        for record in self._unfinished(None if is_blank(after_id) else after_id):
            view = self._view(record)
            if len(record.prompt) > LISTED_PROMPT:
                view |= {"prompt": record.prompt[:LISTED_PROMPT], "promptTruncated": True}
            if (size := size + len(json.dumps(view, ensure_ascii=False)) + 2) > LIST_SIZE:
                return {"schedules": views, "truncated": True}
            views.append(view)
        return {"schedules": views, "truncated": False}

    def schedule_delete(self, id: Any = None) -> dict[str, Any]:
        record = self._find(id)
        if record is not None and self._registry.delete(record.id):
            return {"id": record.id, "deleted": True}
        return {"id": id, "deleted": False, "code": "schedule_not_found"}

    def schedule_get(self, id: Any = None) -> dict[str, Any]:
        record = self._require(id)
        return self._view(record) | answers.history(record, self.time_zone)

    def schedule_update(self, id: Any = None, prompt: Any = None, action: Any = None, **rule: Any) -> dict[str, Any]:
        action = None if is_blank(action) else str(action).strip().lower()
        if action not in (None, "pause", "resume"):
            raise InputError("invalid_rule", f"action must be 'pause' or 'resume', not {reprlib.repr(action)}")
        with self._edit():
            record = self._require(id)
            if record.status not in UNFINISHED:
                raise InputError("schedule_not_found", f"{record.id} has finished ({record.status}): create a new one")
            changes = rule_changes(rule, self.time_zone, record.cron and record.time_zone)
            changes |= {} if is_blank(prompt) else {"prompt": prompt}
            if changes.keys() == {"time_zone"} and action is None and record.cron is None:
                raise InputError("invalid_rule", "time_zone alone moves only a cron reminder: give the time as well")
            if not changes and action is None:
                raise InputError("invalid_rule", "nothing to change: give a prompt, a new time or rule, or an action")
            if action == "resume" and record.status is Status.PAUSED:
                self._hold(self._registry.pause, record)  # so that a refusal comes before any change
            if changes:
                record = self._registry.update(record.id, **changes)
            if action == "resume" and record.status is Status.PAUSED:
                record = self._hold(self._registry.resume, record)
            elif action == "pause" and record.status is not Status.PAUSED:
                record = self._hold(self._registry.pause, record)
            return self._view(record)

    def _hold(self, pause_or_resume: Callable[..., ScheduleRecord], record: ScheduleRecord) -> ScheduleRecord:
        try:
            return pause_or_resume(record.id, by=self._owner)
        except InputError as error:
            if error.code != "invalid_rule":
                raise
            advice = "ask the user to resume it"
            raise InputError(error.code, f"{record.id} is not known to be paused only by you: {advice}") from None

    @contextmanager
    def _edit(self) -> Iterator[None]:
        try:
            with self._editing:
                yield
        except InputError as error:
            if error.code != "frequency_too_high":
                raise InputError(error.code, error.message.replace("use every=", "use every_seconds")) from None
            # The library's advice, to lower min_interval, is of no use to a model.
            least = f"{self._min_interval.total_seconds():.12g} seconds"
            raise InputError(error.code, f"this recurs too often: leave at least {least} between runs") from None

    def _admit(self, prompt: Any, key: str | None, rule: dict[str, Any]) -> ScheduleRecord:
        """Replace the reminder that has this key, or else add one, if that leaves its owner within the cap.

        Another server may have the same owner, so each counts again after its commit: of any that overshoot
        together, the last sees them all, and withdraws.
        """
        while True:
            old = None if key is None else self._registry.get(key)
            if old is not None and not self._is_ours(old):
                raise InputError("invalid_rule", "that key cannot be used: choose another")
            if old is None and self._has_more_than(self._cap - 1):
                advice = "free one with schedule_delete first"
                raise InputError(
                    "too_large", f"you have reached the limit of {self._cap} unfinished reminders: {advice}"
                )
            record = self._registry.create(
                prompt, key=key, created_by=self._owner, queue=self._queue, payload=old and old.payload, **rule
            )
            replaced = old is not None and old.id == record.id
            if replaced or not self._has_more_than(self._cap) or not self._registry.delete(record.id):
                return record
            time.sleep(random.uniform(0, 0.05))  # both may have withdrawn, and must not meet again

    def _stored_key(self, key: object) -> str:
        if not isinstance(key, str) or _ID.fullmatch(key.strip()):
            raise InputError("invalid_rule", f"key must be a name like 'stand-up', not {reprlib.repr(key)}")
        if len(key.strip()) > (room := max(0, _LONGEST_NAME - len(self._prefix))):
            raise InputError("too_large", f"key is over {room} characters")
        return self._prefix + key.strip()

    def _find(self, id: object) -> ScheduleRecord | None:
        """By its id, by the agent's key for it, or by a key that the host gave it. It may have finished."""
        if not isinstance(id, str) or is_blank(id) or len(id) > _LONGEST_NAME:
            raise InputError("invalid_rule", f"id must be a string like 'sch-1', or a key, not {reprlib.repr(id)}")
        for reference in [id] if _ID.fullmatch(id.strip()) else [self._prefix + id.strip(), id]:
            for event in self._registry.events(reference, limit=1):  # `get` knows no finished schedule by its key
                if (record := self._registry.get(event.schedule_id)) is not None and self._is_ours(record):
                    return record
        return None

    def _require(self, id: object) -> ScheduleRecord:
        if (record := self._find(id)) is None:
            raise InputError("schedule_not_found", f"you have no reminder {reprlib.repr(id)}: see schedule_list")
        return record

    def _has_more_than(self, count: int) -> bool:
        return any(islice(self._unfinished(), count, None))

    def _unfinished(self, after: str | None = None) -> Iterator[ScheduleRecord]:
        while page := self._registry.list(created_by=self._owner, limit=_PAGE, after_id=after):
            yield from filter(self._is_ours, page)
            after = page[-1].id

    def _is_ours(self, record: ScheduleRecord) -> bool:
        return record.created_by == self._owner and record.action is Action.REMIND

    def _view(self, record: ScheduleRecord) -> dict[str, Any]:
        return answers.summary(record, record.key and record.key.removeprefix(self._prefix), self.time_zone)
