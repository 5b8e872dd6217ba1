"""Choosing a page of schedules, in the order of their creation or of their next times."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from .._model.checks import compact
from .._model.records import ScheduleRecord, Status
from .._model.selection import RUNNING, Selection
from .read import NO_LIMIT, RECORD, WITH_WORK, overdue_sources
from .schema import HELD, NOT_DISPATCHED, PUT_OFF, READY_AT, WAITING
from .transaction import Transaction

_FEW = 2000
_FOLDED = 16  # letters. SQLite's parser takes only so many calls inside each other
_RARE_FORMS = {"\N{GREEK SMALL LETTER SIGMA}": "\N{GREEK SMALL LETTER FINAL SIGMA}", "ß": "ẞ"}
_BY_CREATOR = "schedules ${USING schedules_creator} WHERE created_by = $created_by"
_OWNED = f"{_BY_CREATOR} AND status = 'scheduled'"
_BY_STATUS = f"schedules ${{USING schedules_status}} WHERE {NOT_DISPATCHED}"
_PUT_OFF = f"schedules ${{USING schedules_put_off}} WHERE {PUT_OFF}"
_EVERY_ROW = "schedules WHERE TRUE"


class Part(NamedTuple):
    """Some of the schedules that are wanted."""

    rows: str  # what follows FROM. They are few, or an index has them in the order of their ids
    checks: str  # what each must then meet


def page(tx: Transaction, wanted: Selection) -> list[ScheduleRecord]:
    return _by_creation(tx, wanted) if wanted.after_time is None else _by_next_time(tx, wanted, wanted.after_time)


def parts_of(tx: Transaction, wanted: Selection) -> tuple[list[Part], dict[str, Any]]:
    """Each stored status is read through its own part of an index. The parameters come with them."""
    statuses, creator = wanted.statuses, wanted.created_by
    matches, given = _matching(wanted)
    if set(Status) <= statuses and creator is None:
        return [Part(_EVERY_ROW, matches)], given
    source, parts = _BY_STATUS if creator is None else _BY_CREATOR, []
    for status in sorted(statuses - {Status.SCHEDULED, Status.OVERDUE}):
        if status == RUNNING:
            parts.append(Part(f"{HELD} AND lease_until > $now", matches))
        elif status == Status.DISPATCHED and creator is None:  # most rows are, so they have no index
            parts.append(Part(_EVERY_ROW, f"AND status = 'dispatched' {matches}"))
        else:
            parts.append(Part(f"{source} AND status = '{status}'", matches))
    if (timing := _timing(statuses, "scheduled_at")) is not None:
        if creator is None and (few := _few(tx, wanted)) is not None:
            parts.append(Part("schedules WHERE id ${AMONG few}", f"AND status || '' = 'scheduled' {timing} {matches}"))
            given["few"] = compact(few)
        else:
            parts.append(Part(f"{source} AND status = 'scheduled'", f"{timing} {matches}"))
    return parts, given


def records(tx: Transaction, ids: Sequence[int]) -> list[ScheduleRecord]:
    """In the order of `ids`."""
    sql = f"SELECT $ARRAY(id, {RECORD}) FROM schedules WHERE id ${{AMONG ids}}"
    found = dict(tx.arrays(sql, ids=compact(ids)))
    return [ScheduleRecord(found[id], tx.now) for id in ids if id in found]


def _by_creation(tx: Transaction, wanted: Selection) -> list[ScheduleRecord]:
    parts, given = parts_of(tx, wanted)
    firsts = " UNION ".join(
        f"SELECT id FROM (SELECT id FROM {rows} {checks} AND id > $after ORDER BY id LIMIT $limit) AS part"
        for rows, checks in parts
    )
    sql = f"""SELECT (SELECT {RECORD} FROM schedules WHERE id = page.id)
        FROM ({firsts} ORDER BY id LIMIT $limit) AS page ORDER BY page.id"""
    found = tx.arrays(sql, after=wanted.after_id, limit=wanted.limit, **given) if parts else []
    return [ScheduleRecord(values, tx.now) for values in found]


def _by_next_time(tx: Transaction, wanted: Selection, after_time: int) -> list[ScheduleRecord]:
    """Unfinished ones only. Indexes have them in this order already, except for the few that workers hold."""
    matches, given = _matching(wanted)
    given |= {"time": after_time, "after": wanted.after_id, "limit": wanted.limit}

    def firsts(source: str, time: str, **more: Any) -> list[tuple[int, int]]:
        sql = f"""SELECT $ARRAY(scheduled_at, id) AS line FROM {source} {matches}
            AND {time} >= $time AND ({time} > $time OR id > $after) ORDER BY {time}, id LIMIT $limit"""
        return [(due, id) for due, id in tx.unordered(sql, **given, **more)]

    sources = [f"{_PUT_OFF} AND status = 'paused'"] if Status.PAUSED in wanted.statuses else []
    if RUNNING in wanted.statuses:
        sources.append(f"{HELD} AND lease_until > $now")
    timing, from_queues = _timing(wanted.statuses, "scheduled_at"), False
    if timing is not None and wanted.created_by is not None and _owns_few(tx, wanted.created_by):
        sources.append(f"{_OWNED} {timing}")
    elif timing is not None:
        sources += [f"{HELD} AND status || '' = 'scheduled' {timing}", f"{_PUT_OFF} AND status = 'scheduled' {timing}"]
        from_queues = True
    page = sorted({each for source in sources for each in firsts(source, "scheduled_at")})[: wanted.limit]
    if from_queues and wanted.limit:
        source = f"{WAITING} AND queue = $served {_timing(wanted.statuses, READY_AT)} AND {READY_AT} <= $by"
        for head, queue in _heads(tx, wanted.queue, after_time):
            by = page[-1][0] if len(page) == wanted.limit else NO_LIMIT
            if head > by:
                break
            more = firsts(f"{source} AND delayed_until IS NULL", READY_AT, served=queue, by=by)
            page = sorted(page + more)[: wanted.limit]
    return records(tx, [id for _, id in page])


def _owns_few(tx: Transaction, created_by: str) -> bool:
    return not tx.column(f"SELECT 1 FROM {_OWNED} LIMIT 1 OFFSET {_FEW}", created_by=created_by)


def _heads(tx: Transaction, queue: str | None, time: int) -> list[list[Any]]:
    """Each queue's first time from `time` on, with its name, earliest first."""
    if queue is not None:
        return [[time, queue]]
    head = f"SELECT {READY_AT} FROM {WAITING} AND queue = name AND {READY_AT} >= $time ORDER BY {READY_AT} LIMIT 1"
    found = tx.unordered(f"SELECT $ARRAY(({head}), name) AS line FROM ({WITH_WORK}) AS names", time=time)
    return sorted([first, name] for first, name in found if first is not None)


def _timing(statuses: Collection[str], time: str) -> str | None:
    """Which of the rows that are stored as 'scheduled' are wanted. None if none are."""
    if Status.SCHEDULED in statuses:
        return "" if Status.OVERDUE in statuses else f"AND {time} > $now"
    return f"AND {time} <= $now" if Status.OVERDUE in statuses else None


def _few(tx: Transaction, wanted: Selection) -> list[int] | None:
    """A few among many are quicker to find by their queue or their times than by walking past the rest."""
    if wanted.queue is not None:
        sources = [(f"{WAITING} AND queue = $queue", wanted.queue), (f"{HELD} AND queue || '' = $queue", wanted.queue)]
    elif Status.SCHEDULED in wanted.statuses:
        return None
    found: list[int] = []
    for source, queue in overdue_sources(tx) if wanted.queue is None else sources:
        found += tx.unordered(f"SELECT id AS line FROM {source} LIMIT {_FEW}", queue=queue)
        if len(found) >= _FEW:
            return None
    return found


def _matching(wanted: Selection) -> tuple[str, dict[str, Any]]:
    """Conditions that lead the planner to no index, with their parameters."""
    given: dict[str, Any] = {"queue": wanted.queue, "created_by": wanted.created_by}
    sql = "".join(f" AND {column} || '' = ${column}" for column, value in given.items() if value is not None)
    if wanted.text is not None:
        contains, more = _containing(wanted.text)
        sql, given = f"{sql} AND ({contains.format('key')} OR {contains.format('prompt')})", given | more
    return sql, given


def _containing(text: str) -> tuple[str, dict[str, str]]:
    """A condition on the column `{}`. SQL's `lower` may know only ASCII, so other letters are replaced one by one."""
    column, pattern = "{}", ""
    plain: dict[str, str] = {}  # the form that each other form of a letter is replaced by
    for letter in text:
        small = letter.upper().lower() if len(letter.upper().lower()) == 1 else letter
        forms = {letter, small.upper(), _RARE_FORMS.get(small, small)} - {small}
        others = {form: small for form in sorted(forms) if len(form) == 1 and not form.isascii()}
        if len(plain | others) > _FOLDED:
            pattern += "_"  # with that many letters matching, the rest do too
        else:
            plain |= others
            pattern += f"!{small}" if small in "!%_" else small
    given: dict[str, str] = {}
    for number, (form, small) in enumerate(plain.items()):
        column = f"replace({column}, $form{number}, $small{number})"
        given |= {f"form{number}": form, f"small{number}": small}
    return f"lower({column}) LIKE $pattern ESCAPE '!'", given | {"pattern": f"%{pattern}%"}
