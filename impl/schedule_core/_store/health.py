"""Finding what somebody should look at, and saying what to do about it."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

from .._model.checks import compact
from .._model.errors import shown
from .._model.limits import load_limits
from .._model.monitoring import Problem, ProblemCode, QueueRecord
from .._model.passwords import REACH, hide_passwords
from .._model.times import MS
from .declared import unknown_work
from .queues import queues
from .row import UNREADABLE
from .rules import FAILING, STUCK
from .schema import IN_FLIGHT, TROUBLE, TROUBLE_AT, TROUBLED
from .transaction import Transaction

_DAY = 86_400_000
_LISTED = 5  # more problems of one kind than this become one
_COUNTED = 100
_SKEW = 60_000  # by which the log may be ahead of the clock
_LATELY = 50  # entries. Once the log has gone on this far, the clock counts as corrected


class _Kind(NamedTuple):
    code: ProblemCode
    what: str  # follows the name of a schedule or queue, and suits several too
    advice: str


_NO_WORKER = _Kind(
    "no_worker",
    "work to do, and no live worker",
    "Start a worker that serves it, or mark the queue on_demand if that is normal",
)
_UNKNOWN = _Kind(
    "no_worker",
    "stored work that no live worker's code knows",
    "Deploy the code that does, give a renamed task its old name as an alias, or delete the work",
)
_LATE = _Kind("late", "due work has waited too long", "Add workers, or raise their concurrency or the queue's limit")
_STOP_IT = "Stop the run if it hangs"
_OVERRAN = _Kind("stuck", "running past the timeout", f"{_STOP_IT}, and restart its worker if it does not end")
_OVERLAPS = _Kind("stuck", "still running when next due", f"{_STOP_IT}, or schedule it less often")
_TROUBLES = {  # by the values of `TROUBLE`
    "set_aside": _Kind("set_aside", "paused because what is stored is damaged", "Update and resume it, or delete it"),
    "undeclared": _Kind(
        "undeclared",
        "paused because no running code declares it",
        "Deploy the code that does, or delete it if it was removed on purpose",
    ),
    "interrupted": _Kind(
        "stuck",
        f"interrupted by a shutdown {STUCK} or more times in a row",
        "Give workers a longer drain, or make the job save its progress",
    ),
    "failing": _Kind("failing", f"failed {FAILING} or more times in a row", "Look at the runs, and fix the cause"),
    "gave_up": _Kind("failing", "the latest occurrence was given up or missed", "Fix the cause, then rerun it"),
    "ended": _Kind("failing", "ended by being given up or missed", "Fix the cause, then rerun it"),
}
_FOR_A_DAY = ("undeclared", "ended")


class _Case(NamedTuple):
    name: str
    note: str | None
    queue: str
    schedule_id: str | None = None


def health(tx: Transaction, dead: Collection[str], max_wait: int) -> list[Problem]:
    problems = list(_clock_behind(tx))
    for kind, cases in _queue_cases(queues(tx, dead, count_to=1), max_wait).items():
        problems += _problems(kind, cases[:_LISTED], len(cases), {case.queue for case in cases}, "queues")
    unknown = [
        _Case(f"{shown(each.prompt)} in queue {shown(each.queue)}", f"{each.schedules} waiting", each.queue, each.id)
        for each in unknown_work(tx, dead)
    ]
    problems += _problems(_UNKNOWN, unknown[:_LISTED], len(unknown), {case.queue for case in unknown}, "kinds of work")
    for kind, found in (_stuck_runs(tx) | _troubled(tx)).items():
        if found:
            affected = set(found.values()) if len(found) <= _COUNTED else set()
            problems += _problems(kind, _named(tx, list(found)[:_LISTED]), len(found), affected, "schedules")
    return problems


def _problems(kind: _Kind, first: Sequence[_Case], count: int, affected: set[str], plural: str) -> Iterator[Problem]:
    if count <= _LISTED:
        for case in first:
            note = f" ({case.note})" if case.note else ""
            yield Problem(kind.code, f"{case.name}: {kind.what}{note}. {kind.advice}.", case.schedule_id, case.queue)
        return
    many = f"Over {_COUNTED}" if count > _COUNTED else count
    examples = ", ".join(case.name for case in first[:3])
    message = f"{many} {plural}, such as {examples}: {kind.what}. For each: {kind.advice[0].lower()}{kind.advice[1:]}."
    yield Problem(kind.code, message, queue=min(affected) if len(affected) == 1 else None)


def _clock_behind(tx: Transaction) -> Iterator[Problem]:
    (latest,) = tx.column(
        f"SELECT max(at) FROM (SELECT at FROM schedule_events ORDER BY seq DESC LIMIT {_LATELY}) AS e"
    )
    if latest is not None and latest - tx.now > _SKEW:
        yield Problem(
            "clock_behind",
            f"The log is {_roughly(MS * (latest - tx.now))} ahead of the clock, so work may be waiting for a time that "
            "has passed. Set the clock right. If it was ahead and is right now, this clears as the log goes on.",
        )


def _queue_cases(records: Sequence[QueueRecord], max_wait: int) -> dict[_Kind, list[_Case]]:
    cases: dict[_Kind, list[_Case]] = {_NO_WORKER: [], _LATE: []}
    for queue in records:
        name = f"queue {shown(queue.name)}"
        if queue.paused:
            continue
        if not queue.workers and not queue.on_demand and (queue.waiting or queue.upcoming or queue.running):
            cases[_NO_WORKER].append(_Case(name, None, queue.name))
        elif queue.workers and queue.oldest_wait is not None and queue.oldest_wait > MS * max_wait:
            cases[_LATE].append(_Case(name, _roughly(queue.oldest_wait), queue.name))
    return cases


def _stuck_runs(tx: Transaction) -> dict[_Kind, dict[int, str]]:
    """The queues of such schedules, by id."""
    sql = f"""SELECT $ARRAY(id, queue, CAST(limits AS TEXT), $now - claimed_at,
        status = 'scheduled' AND next_at + spread_by < $now) AS line FROM {IN_FLIGHT} AND lease_until > $now"""
    found: dict[_Kind, dict[int, str]] = {_OVERRAN: {}, _OVERLAPS: {}}
    for id, queue, limits, age, is_due_again in sorted(tx.unordered(sql)):
        timeout = None
        with suppress(*UNREADABLE):
            timeout = load_limits(limits).timeout
        if timeout is not None and age is not None and age > timeout:
            found[_OVERRAN][id] = queue
        elif is_due_again:
            found[_OVERLAPS][id] = queue
    return found


def _troubled(tx: Transaction) -> dict[_Kind, dict[int, str]]:
    sql = f"""SELECT $ARRAY(id, queue) AS line FROM schedules ${{USING schedules_troubled}}
        WHERE {TROUBLED} AND {TROUBLE} = $trouble AND {TROUBLE_AT} > $since
        ORDER BY {TROUBLE_AT} DESC LIMIT {_COUNTED + 1}"""
    return {
        kind: dict(sorted(tx.unordered(sql, trouble=name, since=tx.now - _DAY if name in _FOR_A_DAY else -(2**62))))
        for name, kind in _TROUBLES.items()
    }


def _named(tx: Transaction, ids: list[int]) -> list[_Case]:
    sql = f"""SELECT $ARRAY(id, queue, CAST(key AS TEXT), substr(CAST(prompt AS TEXT), 1, {60 + REACH}),
        CAST(last_error AS TEXT)) AS line FROM schedules WHERE id ${{AMONG ids}}"""
    cases = []
    for id, queue, key, prompt, error in sorted(tx.unordered(sql, ids=compact(ids))):
        name = f"sch-{id} {shown(key or hide_passwords(prompt, 60))}"
        cases.append(_Case(name, error and f"last error: {shown(error)}", queue, f"sch-{id}"))
    return cases


def _roughly(span: timedelta) -> str:
    seconds = int(span.total_seconds())
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length} {unit}"
    return f"{seconds} s"
