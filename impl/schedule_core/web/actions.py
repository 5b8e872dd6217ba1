"""The changes that a visitor may make. None of them can make or edit a command."""

from contextlib import suppress
from datetime import UTC, datetime

from starlette.exceptions import HTTPException
from starlette.responses import Response

from schedule_core import ScheduleError, ScheduleRecord, Status

from .visit import Visit, is_unreachable

_AT_ONCE = ("run-now", "pause", "resume")
_ASK_FIRST = {
    "stop": "The run in flight is asked to end. Unless it completes all the same, its occurrence is given up.",
    "rerun": "Its work is done once more, now, by a new schedule with the same content.",
    "delete": "It will never run again, and this cannot be undone. Its past runs stay in the log.",
}


def on_schedule(visit: Visit) -> Response:
    """A GET only asks."""
    action, is_post = visit.request.path_params["action"], visit.request.method == "POST"
    if action not in _ASK_FIRST and action not in _AT_ONCE:
        raise HTTPException(404, f"There is no action {action!r}.")
    if action in _AT_ONCE and not is_post:
        raise HTTPException(405, "A change must be sent by POST.", {"Allow": "POST"})
    record = visit.schedule()
    if not is_post:
        occurrence = _occurrence(visit)
        return visit.page("ask.html", record=record, action=action, effect=_ASK_FIRST[action], occurrence=occurrence)
    try:
        return _act(visit, record, action)
    except ScheduleError as error:
        if is_unreachable(error):
            raise
        return visit.redirect(f"/schedules/{record.id}", f"Nothing was changed: {error.message}", error=True)


def _act(visit: Visit, record: ScheduleRecord, action: str) -> Response:
    registry, id, worked = visit.registry, record.id, True
    match action:
        case "run-now":
            held = registry.run_now(id).status is Status.PAUSED
            notice = f"{id} will run when it is resumed." if held else f"{id} is due now."
        case "pause":
            running = registry.pause(id).running
            notice = f"Paused {id}. Its run in flight goes on." if running else f"Paused {id}."
        case "resume":
            resumed = registry.resume(id)
            worked = resumed.status is not Status.PAUSED
            notice = f"Resumed {id}." if worked else f"{id} stays paused ({resumed.last_error})."
        case "stop":
            worked = registry.stop(id)
            notice = f"Asked the run of {id} to stop." if worked else f"Nothing was changed: {id} is not running."
        case "rerun":
            id = registry.rerun(id, occurrence_at=_occurrence(visit)).id
            notice = f"This is {id}, a rerun of {record.id}."
        case "delete":
            worked = registry.delete(id)
            notice = f"Deleted {id}." if worked else f"Nothing was changed: {id} had already finished."
    return visit.redirect(f"/schedules/{id}", notice, error=not worked)


def _occurrence(visit: Visit) -> datetime | None:
    if (given := visit.given("occurrence")) is None:
        return None
    with suppress(ValueError, OverflowError):
        if (moment := datetime.fromisoformat(given)).tzinfo:
            return moment.astimezone(UTC)
    raise HTTPException(400, f"occurrence must be a time like 2030-01-31T09:00:00Z, not {given!r}")


def on_queue(visit: Visit) -> Response:
    action, name = visit.request.path_params["action"], visit.given("queue") or ""
    if action not in ("pause", "resume"):
        raise HTTPException(404, f"There is no action {action!r}.")
    visit.registry.set_queue(name, paused=action == "pause")
    return visit.redirect("/workers", f"{'Paused' if action == 'pause' else 'Resumed'} the queue {name}.")
