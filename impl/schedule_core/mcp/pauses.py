"""Telling an agent's own pause from anybody else's.

The store does not know who paused a schedule. So the number of the log entry that the agent's pause made is kept in
the reminder's payload, and the pause is the agent's for as long as that entry is the last of its kind.
"""

from contextlib import suppress

from schedule_core import InputError, ScheduleRecord, ScheduleRegistry, Status

_MARK = "paused_by_agent"


def check_may_pause(record: ScheduleRecord) -> None:
    if not isinstance(record.payload, dict | None):
        raise InputError("invalid_rule", f"{record.id} holds the host's own data, so only the host can pause it")


def check_may_resume(registry: ScheduleRegistry, record: ScheduleRecord) -> None:
    mark = record.payload.get(_MARK) if isinstance(record.payload, dict) else None
    is_own = isinstance(mark, int) and mark > 0 and _last_pause(registry, record.id, mark - 1) == mark
    if record.status is Status.PAUSED and not is_own:
        raise InputError("invalid_rule", f"{record.id} is not known to be paused by you: ask the user to resume it")


def pause(registry: ScheduleRegistry, record: ScheduleRecord) -> ScheduleRecord:
    if record.status is Status.PAUSED:  # pausing it again must not make another's pause the agent's
        return record
    recent = max((run.seq for run in registry.runs(record.id, limit=1)), default=0)  # so as not to read all its log
    paused = registry.pause(record.id)
    mark = _last_pause(registry, record.id, recent)
    return registry.update(record.id, payload=(paused.payload or {}) | {_MARK: mark})


def resume(registry: ScheduleRegistry, record: ScheduleRecord) -> ScheduleRecord:
    if record.status is not Status.PAUSED:
        return record
    unmarked = {name: value for name, value in record.payload.items() if name != _MARK}
    resumed = registry.resume(record.id)
    with suppress(InputError):  # it may have finished by now
        registry.update(record.id, payload=unmarked or None)
    return resumed


def _last_pause(registry: ScheduleRegistry, id: str, after_seq: int) -> int | None:
    return max((event.seq for event in registry.events(id, after_seq=after_seq) if event.kind == "pause"), default=None)
