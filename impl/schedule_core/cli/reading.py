"""The commands that show schedules, their log, and what a rule would do."""

import time
from collections.abc import Iterator
from dataclasses import asdict
from functools import lru_cache
from typing import Any

import click

from schedule_core import Event, ScheduleRecord, ScheduleRegistry, Status, find_zone, preview

from .. import _words as words
from . import completion, views
from .options import common, existing, find, never_used, rule_options
from .output import Table, fields, say, say_array, say_json, to_json
from .paging import pages
from .times import settle_rule

_RECENT_RUNS = 5
_FOLLOW_POLL = 0.2


@click.command("list")
@click.option("--all", "-a", "everything", is_flag=True, help="Finished schedules too.")
@click.option("--status", multiple=True, help=f"Only those that are running, {', '.join(Status)}. May be repeated.")
@click.option("--queue", shell_complete=completion.queues, help="Only this queue's.")
@click.option("--owner", help="Only this owner's.")
@click.option("--limit", "-n", type=click.IntRange(1), metavar="COUNT", help="Only the first so many.")
@common
def list_(
    everything: bool, status: tuple[str, ...], queue: str | None, owner: str | None, limit: int | None, as_json: bool
) -> None:
    """List the unfinished schedules."""
    statuses = [name for given in status for name in given.split(",")] or ("all" if everything else None)

    def listed() -> Iterator[list[ScheduleRecord]]:
        if never_used():
            return
        with existing() as registry:
            yield from pages(
                lambda size, last: registry.list(
                    status=statuses, created_by=owner, queue=queue, limit=size, after_id=last.id if last else None
                ),
                limit,
            )

    if as_json:
        say_array(listed())
        return
    table = Table("ID", "STATUS", "NEXT", "RULE", "KEY: PROMPT", most={"RULE": 13})
    found, troubled = False, None
    for page in listed():
        table.print(map(views.row, page))
        found, troubled = True, troubled or next(filter(views.has_hidden_error, page), None)
    if not found:
        say("No schedules." if statuses or owner or queue else "No unfinished schedules.")
    if troubled:
        click.echo(f"! has an error: see 'schedule-core show {troubled.id}'", err=True)


@click.command()
@click.argument("id", shell_complete=completion.keys)
@click.option("--show-env", is_flag=True, help="Give the values of the command's variables, which may be secrets.")
@common
def show(id: str, show_env: bool, as_json: bool) -> None:
    """Show one schedule, with its latest runs and their output."""
    with existing() as registry:
        record = find(registry, id)
        runs, alive = registry.runs(record.id, limit=_RECENT_RUNS), registry.workers()
        times = registry.next_times(record.id, views.NEXT_TIMES)
    if as_json:
        job = asdict(record.job) if record.job and show_env else record.job
        say_json(record.to_dict() | {"job": job, "next": times, "runs": runs})
        return
    fields(views.details(record, times, show_env=show_env))
    for run in runs:
        click.echo()
        views.print_run(run, alive)


@click.command()
@click.argument("id", required=False, shell_complete=completion.keys)
@click.option("--follow", "-f", is_flag=True, help="Go on printing entries as they are written.")
@click.option("--last", "-n", type=click.IntRange(0), metavar="COUNT", help="Begin this many entries from the end.")
@common
def log(id: str | None, follow: bool, last: int | None, as_json: bool) -> None:
    """Show what has happened, to one schedule or to all."""
    with existing() as registry:
        id = None if id is None else find(registry, id).id
        entries = _entries(registry, id, 0 if last is None else _before_last(registry, id, last), follow=follow)
        if as_json and not follow:
            say_array([event._asdict() for event in page] for page in entries)
            return
        table = Table("TIME", "ID", "KEY", "EVENT", "DETAILS", least={"ID": 7, "EVENT": 8}, most={"KEY": 16})
        key_of = lru_cache(1024)(lambda id: ((record := registry.get(id)) and record.key) or "-")
        for page in entries:
            if as_json:
                click.echo("\n".join(to_json(event._asdict()) for event in page))
            else:
                table.print(
                    (words.short(e.at), e.schedule_id, key_of(e.schedule_id), e.kind, views.happening(e)) for e in page
                )


@click.command("next")
@rule_options
@click.option("--count", "-n", type=click.IntRange(1), default=10, metavar="COUNT", help="How many times to show.")
@common
def next_(count: int, as_json: bool, **options: Any) -> None:
    """Preview the times of a rule. Nothing is stored."""
    rule = settle_rule({name: value for name, value in options.items() if value is not None})
    times = preview(count, **rule)
    if as_json:
        say_json(times)
        return
    zone = find_zone(rule["time_zone"]).key if "time_zone" in rule else None
    described = words.rule(rule.get("every"), rule.get("cron"), zone)
    fields({"Rule": described, "Next": [words.full(moment, zone) for moment in times]})


def _entries(
    registry: ScheduleRegistry, id: str | None, after: int, *, follow: bool = False, limit: int | None = None
) -> Iterator[list[Event]]:
    def fetch(size: int, last: Event | None) -> list[Event]:
        while not (page := registry.events(id, limit=size, after_seq=last.seq if last else after)) and follow:
            time.sleep(_FOLLOW_POLL)
        return page

    return pages(fetch, limit)


def _before_last(registry: ScheduleRegistry, id: str | None, count: int) -> int:
    """The `seq` after which only `count` entries are left. It bisects, since the log reads only forwards."""

    def too_early(seq: int) -> bool:
        return sum(map(len, _entries(registry, id, seq, limit=count + 1))) > count

    low, high = -1, 0
    while too_early(high):
        low, high = high, 4 * high + 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if too_early(middle) else (low, middle)
    return high
