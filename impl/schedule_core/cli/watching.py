"""The commands that show what ran, who is working and what needs attention."""

from collections.abc import Iterator
from dataclasses import asdict
from datetime import datetime, timedelta
from functools import partial

import click

from schedule_core import InputError, Run, parse_duration

from .. import _words as words
from . import completion, views
from .options import common, existing, find, max_wait_option
from .output import Table, fields, note, say, say_array, say_json
from .paging import pages
from .times import past_time

_TROUBLE = ("failed", "retry", "missed", "lost")


@click.command()
@click.argument("id", required=False, shell_complete=completion.keys)
@click.option("--failed", is_flag=True, help="Only those that failed, were missed or lost their worker.")
@click.option("--since", metavar="WHEN", help="Such as 12h, yesterday or '2027-03-01 09:00'.")
@click.option("--queue", shell_complete=completion.queues, help="Only this queue's.")
@click.option("--output", "-o", is_flag=True, help="Give each one's output or traceback.")
@click.option("--limit", "-n", type=click.IntRange(1), default=20, metavar="COUNT", help="How many. Default: 20.")
@common
def runs(
    id: str | None, failed: bool, since: str | None, queue: str | None, output: bool, limit: int, as_json: bool
) -> None:
    """List the latest runs: when, how long, and how they ended."""
    with existing() as registry:
        select = partial(
            registry.runs,
            None if id is None else find(registry, id).id,
            outcome=_TROUBLE if failed else None,
            queue=queue,
            since=None if since is None else _since(since),
        )

        def listed() -> Iterator[list[Run]]:
            page: list[Run] = []
            for page in pages(lambda size, last: select(limit=size, before=last), limit):
                yield page
            if not page and not as_json:
                say("No such runs." if failed or since or queue else "No runs.")
            elif page and select(limit=1, before=page[-1]):
                note("There are older ones: raise --limit")

        if as_json:
            say_array(listed())
            return
        table = Table("STARTED", "ID", "NAME", "TOOK", "OUTCOME", "NOTE", most={"NAME": 18})
        for page in listed():
            alive = registry.workers()
            if output:
                for run in page:
                    views.print_run(run, alive, named=True)
            else:
                table.print(views.run_row(run, alive) for run in page)


def _since(text: str) -> timedelta | datetime:
    try:
        return parse_duration(text.strip().removesuffix(" ago"))
    except InputError:
        if text.strip()[:1].isdigit() and not any(sign in text.lower() for sign in (":", "-", "am", "pm")):
            raise
        return past_time(text, "--since", others="12h, ")


@click.command()
@common
def workers(as_json: bool) -> None:
    """List the workers that are alive."""
    with existing() as registry:
        alive = registry.workers()
    if as_json:
        say_json(alive)
    elif not alive:
        say("No worker is alive: start one with 'schedule-core run'")
    else:
        Table("HOST", "PID", "VERSION", "STARTED", "SEEN", "RUNNING", "QUEUES", most={"HOST": 16}).print(
            (
                *(each.host, str(each.pid), each.version),
                *(words.relative(each.started_at), words.relative(each.seen_at)),
                *(str(each.running), ", ".join(each.queues)),
            )
            for each in alive
        )


@click.command()
@max_wait_option
@common
def health(max_wait: timedelta, as_json: bool) -> None:
    """Say what needs attention. Exits 1 if anything does."""
    with existing() as registry:
        problems = registry.health(max_wait=max_wait)
        if as_json:
            say_json(problems)
        elif not problems:
            say("All is well")
        else:
            views.print_problems(registry, problems)
    if problems:
        raise click.exceptions.Exit(1)


@click.command()
@max_wait_option
@common
def status(max_wait: timedelta, as_json: bool) -> None:
    """Sum up the store. Exits 1 if due work is not taken up."""
    with existing() as registry:
        stats, database = registry.stats(), registry.location
        alive, problems = registry.workers(), registry.health(max_wait=max_wait)
    overdue, unclaimed = stats.oldest_overdue, stats.oldest_unclaimed
    healthy = unclaimed is None or unclaimed <= max_wait
    if as_json:
        say_json({"database": database, "healthy": healthy, **asdict(stats), "workers": alive, "problems": problems})
    else:
        names, held = {worker.name for worker in alive}, stats.leases.items()
        fields(
            {
                "Database": database,
                "Schedules": ", ".join(f"{n:,} {status}" for status, n in stats.counts.items() if n) or "none",
                "Overdue": "nothing" if overdue is None else f"for up to {words.roughly(overdue)}",
                "Unclaimed": None if unclaimed is None else f"for up to {words.roughly(unclaimed)}",
                "Workers": [f"pid {each.pid} on {each.host}, for {', '.join(each.queues)}" for each in alive] or "none",
                "Running": [f"{n:,} on {name}{'' if name in names else ', which is gone'}" for name, n in held]
                or "nothing",
                "Problems": len(problems) or "none",
            }
        )
        if problems:
            click.echo()
            with existing() as registry:
                views.print_problems(registry, problems)
    if unclaimed is not None and not healthy:
        raise click.ClickException(f"due work has waited {words.roughly(unclaimed)}: is 'schedule-core run' running?")
