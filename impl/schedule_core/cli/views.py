"""How a schedule, a log entry, a run and a problem read."""

import json
import shlex
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta

import click

from schedule_core import Event, Problem, QueueRecord, Run, ScheduleRecord, ScheduleRegistry, Status, WorkerRecord

from .. import _words as words
from . import users
from .output import HIDDEN, fields, safe, say

NEXT_TIMES = 3
_OWN_WORKERS = {"task": "schedule-core run --app MODULE:NAME", "django": "python manage.py run_tasks"}  # by job kind
_GONE = "its worker is gone"
_RELEASES = {
    "dead": "its worker died",
    "expired": "its lease ran out",
    "unstarted": "handed back unstarted",
    "interrupted": "interrupted by a shutdown, which costs no attempt",
    "retry_delay": "the clock went back",
    "false_future": "the clock was ahead, and is right again",
}
_MEANINGS = {
    "stop": "a user asked the run to end",
    "stopped": "it ended as asked, and its occurrence is given up",
    "timeout": "it has run past its timeout",
    "overlap": "it is due again, and its last run is still going",
    "missed": "it was too late to start",
    "interrupted": "its worker shut down before it ended",
    "declared": "a worker's code declares it again",
    "undeclared": "paused, since no worker's code declares it",
    "rezone": "its time zone's rules have changed",
    "snapshot": "stands for entries that were pruned",
}
_DETAILS = {
    "rerun_of": "repeats",
    "rerun_as": "repeated as",
    "damaged": "damaged:",
    "by": "by",
    "also_by": "again, after",
}
_LINES_ON_A_TERMINAL = 10


def summary(record: ScheduleRecord, times: Sequence[datetime], *, show_env: bool = False) -> dict[str, object]:
    """What a schedule does, and when."""
    job, zone = record.job, record.time_zone
    is_due = any(time <= datetime.now(UTC) for time in times)  # they leave out a run that has started
    user, command = _user_and_command(record)
    return {
        "Prompt": record.prompt.split("\n"),
        "Command": command and command.split("\n"),
        "User": user,
        "Kind": job.kind if job and job.kind != "shell" else None,
        "Label": job and job.label,
        "Folder": job and job.cwd,
        "Env": [f"{name}={value if show_env else HIDDEN}" for name, value in job.env.items()]
        if job and job.env
        else None,
        "Rule": words.rule_of(record),
        "Spread": record.spread and f"up to {words.span(record.spread)} later",
        "Catch up": "every missed occurrence" if record.catch_up == "all" else None,
        "Start": record.start and words.full(record.start, zone),
        "Until": record.until and words.full(record.until, zone),
        "Due" if is_due else "Next": [words.full(time, zone) for time in times],
    }


def details(record: ScheduleRecord, times: Sequence[datetime], *, show_env: bool) -> dict[str, object]:
    limit = record.max_attempts
    return {
        "Id": record.id,
        "Key": record.key,
        "Status": words.state(record),
        **summary(record, times, show_env=show_env),
        "Cron": record.cron,
        "Payload": None if record.payload is None else json.dumps(record.payload, ensure_ascii=False),
        "Queue": None if record.queue == "default" else record.queue,
        "Owner": record.created_by,
        "Timeout": record.timeout and words.span(record.timeout),
        "Lateness": None if record.max_lateness is None else f"at most {words.span(record.max_lateness)}",
        "Attempts": f"{record.attempt} of {limit or 'unlimited'}" if record.attempt else limit and f"at most {limit}",
        "Backoff": record.backoff and ", ".join(map(words.span, record.backoff)),
        "Worker": record.claimed_by,
        "Created": words.full(record.created_at, record.time_zone),
        "Last done": record.dispatched_at and words.full(record.dispatched_at, record.time_zone),
        "Times done": record.dispatch_count or None,
        "Last error": record.last_error and record.last_error.expandtabs().splitlines(),
    }


def changes(old: ScheduleRecord, new: ScheduleRecord) -> dict[str, str]:
    """How the definition differs, by the name of each part."""
    before, after = _definition(old), _definition(new)
    found = {
        name: f"{before[name] or 'none'} -> {value or 'none'}" for name, value in after.items() if value != before[name]
    }
    was, now = ((record.job and record.job.env) or {} for record in (old, new))
    if names := sorted(name for name in {*was, *now} if was.get(name) != now.get(name)):
        found["env"] = ", ".join(names)
    return found


def _definition(record: ScheduleRecord) -> dict[str, object]:
    job, recurs = record.job, record.every or record.cron
    user, command = _user_and_command(record)
    spans = {"timeout": record.timeout, "max-lateness": record.max_lateness, "spread": record.spread}
    times = {"time": None if recurs else record.scheduled_at, "start": record.start, "until": record.until}
    return {
        "prompt": record.prompt,
        "command": command,
        "user": user,
        "kind": job and job.kind,
        "label": job and job.label,
        "folder": job and job.cwd,
        "rule": record.cron or words.rule_of(record),
        "zone": record.time_zone,
        **{name: moment and words.stamp(moment) for name, moment in times.items()},
        **{name: None if span is None else words.span(span) for name, span in spans.items()},
        "max-attempts": record.max_attempts or "unlimited",
        "backoff": record.backoff and ", ".join(map(words.span, record.backoff)),
        "catch-up": record.catch_up,
        "key": record.key,
        "queue": record.queue,
        "owner": record.created_by,
        "payload": None if record.payload is None else json.dumps(record.payload, ensure_ascii=False, sort_keys=True),
    }


def _user_and_command(record: ScheduleRecord) -> tuple[str | None, str | None]:
    return (None, None) if record.job is None else users.split(record.job.command)


def has_hidden_error(record: ScheduleRecord) -> bool:
    return record.status in words.UNFINISHED and record.last_error is not None


def row(record: ScheduleRecord) -> tuple[str, ...]:
    due = record.scheduled_at if record.status in (Status.SCHEDULED, Status.OVERDUE) else None
    return (
        record.id,
        words.state(record) + "!" * has_hidden_error(record),
        "-" if due is None else words.brief(due),
        record.cron or words.rule_of(record),
        record.prompt if record.key in (None, record.prompt) else f"{record.key}: {record.prompt}",
    )


def happening(event: Event) -> str:
    """What there is to say about a log entry, beyond its kind."""
    facts, parts = event.details, []
    if meaning := _MEANINGS.get(event.kind):
        parts.append(meaning)
    if error := facts.get("error"):
        parts.append(error.partition("\n")[0])
    if (reason := facts.get("reason")) and (event.kind, reason) != ("stopped", "interrupted"):
        parts.append(_RELEASES.get(reason, reason.replace("_", " ")))
    if changed := facts.get("changed"):
        parts.append(f"changed {', '.join(changed)}")
    if event.kind == "claim":
        parts.append(f"by {event.worker}")
    for name, text in _DETAILS.items():
        if facts.get(name):
            parts.append(f"{text} {facts[name]}")
    if event.kind in ("create", "resume") or facts.get("replaces"):
        parts.append(f"due {words.stamp(event.scheduled_at)}")
    for name, text in (("skipped_from", "skipped from"), ("retry_at", "again at")):
        if facts.get(name):
            parts.append(f"{text} {words.stamp(facts[name])}")
    return "; ".join(parts)


def _is_orphan(run: Run, alive: Iterable[WorkerRecord]) -> bool:
    """It counts as running until another worker takes it over."""
    return run.outcome == "running" and all(worker.name != run.worker for worker in alive)


def run_row(run: Run, alive: Iterable[WorkerRecord]) -> tuple[str, ...]:
    when = run.started_at or run.ended_at
    error = _GONE if _is_orphan(run, alive) else run.error
    text = error.partition("\n")[0] if error else _last_line(run)
    started = "-" if when is None else words.short(when)
    return started, run.schedule_id, words.label(run), _took(run), run.outcome, text


def _last_line(run: Run) -> str:
    return (run.output or "").strip().rpartition("\n")[2].strip()


def _took(run: Run) -> str:
    if run.duration is None:
        return "-"
    return words.span(run.duration) if run.duration < timedelta(seconds=1) else words.roughly(run.duration)


def print_run(run: Run, alive: Iterable[WorkerRecord], *, named: bool = False) -> None:
    """With what it wrote or raised. Under its schedule on a terminal, only the end of that is shown."""
    when = run.started_at or run.ended_at
    head = [when and words.stamp(when), named and f"{run.schedule_id} {words.label(run)}", run.outcome]
    head += [run.duration is not None and _took(run), (run.attempt or 1) > 1 and f"attempt {run.attempt}"]
    click.secho(safe("  ".join(map(str, filter(None, head)))), bold=True)
    result = None if run.result is None else f"result: {json.dumps(run.result, ensure_ascii=False)}"
    error = run.error and run.error.removesuffix(f": {_last_line(run)}")  # which is just above it
    texts = (_GONE if _is_orphan(run, alive) else None, run.output, run.traceback or error, result)
    lines = [line for text in texts if text for line in text.expandtabs().splitlines()]
    if not named and sys.stdout.isatty() and len(lines) > _LINES_ON_A_TERMINAL:
        more = f"... for the rest, see 'schedule-core runs {run.schedule_id} --output'"
        lines = [more, *lines[-_LINES_ON_A_TERMINAL:]]
    for line in lines:
        say(f"    {line}")


def run_command(registry: ScheduleRegistry, queue: str | None) -> str:
    """What starts a worker for a queue. A plain worker would fail an application's tasks, and use up their attempts."""
    for record in registry.list(queue=queue or "default", limit=1):
        if record.job is not None and record.job.kind in _OWN_WORKERS:
            return _OWN_WORKERS[record.job.kind]
    return "schedule-core run" + ("" if queue in (None, "default") else f" --queue {shlex.quote(str(queue))}")


def queue_note(registry: ScheduleRegistry, name: str, queue: QueueRecord | None) -> str | None:
    """What will keep work in this queue from running."""
    if queue and queue.paused:
        return f"The queue {name!r} is paused. To let it go on: schedule-core queue resume {shlex.quote(name)}"
    if queue and queue.workers:
        return None
    return f"No worker serves the queue {name!r}. Start one: {run_command(registry, name)}"


def print_problems(registry: ScheduleRegistry, problems: Iterable[Problem]) -> None:
    for problem in problems:
        id = problem.schedule_id
        commands = {
            "no_worker": [f"schedule-core show {id}" if id else run_command(registry, problem.queue)],
            "late": ["schedule-core queue"],
            "failing": [f"schedule-core show {id}" if id else "schedule-core runs --failed"],
            "stuck": [f"schedule-core stop {id}" if id else "schedule-core list --status running"],
        }.get(problem.code, [f"schedule-core show {id}"] if id else [])
        fields({problem.code.ljust(9): [problem.message, *(f"$ {command}" for command in commands)]})
