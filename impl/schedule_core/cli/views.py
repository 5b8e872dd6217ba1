"""How a schedule and a log entry read."""

import json

from schedule_core import Event, ScheduleRecord, Status

from .. import _words as words

UNFINISHED = (Status.SCHEDULED, Status.OVERDUE, Status.PAUSED)
_RELEASES = {"dead": "its worker died", "expired": "its lease ran out", "unstarted": "handed back unstarted"}


def summary(record: ScheduleRecord) -> dict[str, object]:
    """What a schedule does, and when."""
    job, zone = record.job, record.time_zone
    return {
        "Prompt": record.prompt.split("\n"),
        "Command": job and job.command.split("\n"),
        "Kind": job.kind if job and job.kind != "shell" else None,
        "Label": job and job.label,
        "Folder": job and job.cwd,
        "Rule": words.rule_of(record),
        "Start": record.start and words.full(record.start, zone),
        "Until": record.until and words.full(record.until, zone),
        "Due" if record.status is Status.OVERDUE else "Next": [
            words.full(time, zone) for time in words.next_times(record, 3)
        ],
    }


def details(record: ScheduleRecord) -> dict[str, object]:
    limit = record.max_attempts
    return {
        "Id": record.id,
        "Key": record.key,
        "Status": words.state(record),
        **summary(record),
        "Cron": record.cron,
        "Payload": None if record.payload is None else json.dumps(record.payload, ensure_ascii=False),
        "Queue": None if record.queue == "default" else record.queue,
        "Owner": record.created_by,
        "Timeout": record.timeout and words.span(record.timeout),
        "Lateness": None if record.max_lateness is None else f"at most {words.span(record.max_lateness)}",
        "Attempts": f"{record.attempt} of {limit or 'unlimited'}" if record.attempt else limit and f"at most {limit}",
        "Worker": record.claimed_by,
        "Created": words.full(record.created_at, record.time_zone),
        "Last done": record.dispatched_at and words.full(record.dispatched_at, record.time_zone),
        "Times done": record.dispatch_count or None,
        "Last error": record.last_error and record.last_error.expandtabs().splitlines(),
    }


def has_hidden_error(record: ScheduleRecord) -> bool:
    return record.status in UNFINISHED and record.last_error is not None


def row(record: ScheduleRecord) -> tuple[str, ...]:
    due = record.scheduled_at if record.status in (Status.SCHEDULED, Status.OVERDUE) else None
    return (
        record.id,
        words.state(record) + "!" * has_hidden_error(record),
        "-" if due is None else words.brief(due),
        record.cron or words.rule_of(record),
        record.prompt,
    )


def happening(event: Event) -> str:
    """What there is to say about a log entry, beyond its kind."""
    facts, parts = event.details, []
    if error := facts.get("error"):
        parts.append(error.partition("\n")[0])
    if reason := facts.get("reason"):
        parts.append(_RELEASES.get(reason, reason.replace("_", " ")))
    if changed := facts.get("changed"):
        parts.append(f"changed {', '.join(changed)}")
    if event.kind == "claim":
        parts.append(f"by {event.worker}")
    if event.kind in ("create", "resume") or facts.get("replaces"):
        parts.append(f"due {words.stamp(event.scheduled_at)}")
    for name, text in (("skipped_from", "skipped from"), ("retry_at", "again at")):
        if facts.get(name):
            parts.append(f"{text} {words.stamp(facts[name])}")
    return "; ".join(parts)
