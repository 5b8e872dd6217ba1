"""The commands that control one schedule, and the answer that they give."""

from collections.abc import Callable, Iterable, Mapping

import click

from schedule_core import InputError, ScheduleRecord, ScheduleRegistry, Status

from .. import _words as words
from . import completion, views
from .options import common, existing, find
from .output import fields, note, say, say_json
from .times import past_time


@click.command()
@click.argument("id", shell_complete=completion.keys)
@common
def delete(id: str, as_json: bool) -> None:
    """Cancel a schedule. A command that has started goes on."""
    with existing() as registry:
        record = unfinished(registry, id)
        if not registry.delete(record.id):
            raise InputError("schedule_not_found", f"{record.id} has just finished")
    going_on = f"It is still running on {record.claimed_by}, and goes on to its end."
    if as_json:
        say_json({"id": record.id, "deleted": True})
    else:
        say(f"Deleted {words.name(record)}")
    if record.running:
        (note if as_json else say)(going_on)


def _control(name: str, call: Callable[[ScheduleRegistry, str], ScheduleRecord], done: str, text: str) -> click.Command:
    @click.command(name, help=text)
    @click.argument("id", shell_complete=completion.keys)
    @common
    def command(id: str, as_json: bool) -> None:
        with existing() as registry:
            record = call(registry, unfinished(registry, id).id)
            report(registry, record, done, as_json, notes=[worker_note(registry, record)])

    return command


pause = _control("pause", ScheduleRegistry.pause, "Paused", "Hold a schedule until it is resumed.")
resume = _control("resume", ScheduleRegistry.resume, "Resumed", "Let a paused schedule run again.")
run_now = _control("run-now", ScheduleRegistry.run_now, "Queued", "Make a schedule due now, for a worker to run.")


@click.command()
@click.argument("id", shell_complete=completion.keys)
@common
def stop(id: str, as_json: bool) -> None:
    """End the run in flight, and give up that occurrence."""
    with existing() as registry:
        record = find(registry, id)
        stopping = registry.stop(record.id)
    if as_json:
        say_json({"id": record.id, "stopping": stopping})
    elif stopping:
        say(f"Asked {words.name(record)} to stop. See 'schedule-core runs {record.id}'")
    else:
        advice = ". To hold its next runs, pause it" if record.status in (Status.SCHEDULED, Status.OVERDUE) else ""
        say(f"{words.name(record)} is not running{advice}")


@click.command()
@click.argument("id", shell_complete=completion.keys)
@click.option("--occurrence", metavar="TIME", help="Which one, of a recurring schedule. Default: the last that ended.")
@common
def rerun(id: str, occurrence: str | None, as_json: bool) -> None:
    """Repeat a past run, as a new one-shot that is due now."""
    with existing() as registry:
        old = find(registry, id)
        when = None if occurrence is None else past_time(occurrence, "--occurrence", old.time_zone)
        if when is None and (old.every or old.cron):
            ended = registry.runs(old.id, outcome=("done", "failed", "missed", "stopped"), limit=1)
            if not ended:
                raise click.UsageError(f"no run of {old.id} has ended: use run-now, or give --occurrence")
            when = ended[0].occurrence_at
        new = registry.rerun(old.id, occurrence_at=when)
        repeats = f"It repeats {words.name(old)}" + (f" of {words.full(when, old.time_zone)}." if when else ".")
        notes = [None if as_json else repeats, worker_note(registry, new)]
        report(registry, new, "Added", as_json, facts={"rerun_of": old.id}, notes=notes)


def unfinished(registry: ScheduleRegistry, reference: str) -> ScheduleRecord:
    record = find(registry, reference)
    if record.status not in words.UNFINISHED:
        advice = "rerun it, or add a new schedule"
        raise InputError("schedule_not_found", f"{record.id} has finished ({record.status}): {advice}")
    return record


def worker_note(registry: ScheduleRegistry, record: ScheduleRecord) -> str | None:
    """What will keep a schedule from running, if that is not its own pause."""
    queue = next((each for each in registry.queues(count_to=1) if each.name == record.queue), None)
    if queue is None or record.status is Status.PAUSED:
        return None
    return views.queue_note(registry, queue.name, queue)


def report(
    registry: ScheduleRegistry,
    record: ScheduleRecord,
    done: str,
    as_json: bool,
    *,
    changes: Mapping[str, str] | None = None,
    facts: Mapping[str, object] = {},
    notes: Iterable[str | None] = (),
) -> None:
    """`facts` are for the JSON answer alone."""
    said = [text for text in notes if text]
    times = registry.next_times(record.id, views.NEXT_TIMES)
    if as_json:
        say_json({**record.to_dict(), "next": times, **facts})
        for text in said:
            note(text)
        return
    say(f"{done} {words.name(record)}")
    if (latest := registry.get(record.id)) and latest.running:  # its next times leave that run out
        said.append("It is running now.")
    held = f"paused until 'schedule-core resume {record.id}'" if record.status is Status.PAUSED else None
    changed = [f"{name}: {how}" for name, how in (changes or {}).items()]
    fields({"Changed": changed or None, **views.summary(record, times), "Status": held, "Note": said or None})
