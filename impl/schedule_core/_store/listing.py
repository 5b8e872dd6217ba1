"""Choosing a page of schedules, in the order of their creation or of their next times."""

from collections.abc import Collection
from typing import Any

from .._model.checks import compact
from .._model.records import ScheduleRecord, Status
from .._model.selection import RUNNING, Selection
from .read import RECORD, WITH_WORK, overdue_sources
from .schema import DELAYED, HELD, NOT_DISPATCHED, READY_AT, WAITING
from .transaction import Transaction

_FEW = 2000
_FOLDED = 16  # letters. SQLite's parser takes only so many calls inside each other
_RARE_FORMS = {"\N{GREEK SMALL LETTER SIGMA}": "\N{GREEK SMALL LETTER FINAL SIGMA}", "ß": "ẞ"}
_OWNED = "schedules ${USING schedules_creator} WHERE created_by = $created_by AND status = 'scheduled'"
_BY_STATUS = f"schedules ${{USING schedules_status}} WHERE {NOT_DISPATCHED} AND"


def page(tx: Transaction, wanted: Selection) -> list[ScheduleRecord]:
    return _by_creation(tx, wanted) if wanted.after_time is None else _by_next_time(tx, wanted, wanted.after_time)


def _by_creation(tx: Transaction, wanted: Selection) -> list[ScheduleRecord]:
    """Each stored status is read through its own part of an index."""
    statuses, creator, parts, few = wanted.statuses, wanted.created_by, [], None
    source = (
        _BY_STATUS if creator is None else "schedules ${USING schedules_creator} WHERE created_by = $created_by AND"
    )
    for status in sorted(set(statuses) - {Status.SCHEDULED, Status.OVERDUE}):
        if status == RUNNING:
            parts.append(f"{HELD} AND lease_until > $now {'' if creator is None else 'AND created_by = $created_by'}")
        elif status == Status.DISPATCHED and creator is None:
            parts.append("schedules WHERE status = 'dispatched'")  # most rows are, so they have no index
        else:
            parts.append(f"{source} status = '{status}'")
    if (timing := _timing(statuses, "scheduled_at")) is not None:
        few = _few(tx, wanted) if creator is None else None
        found = f"{source} status" if few is None else "schedules WHERE id ${AMONG few} AND status || ''"
        parts.append(f"{found} = 'scheduled' {timing}")
    if set(Status) <= set(statuses) and creator is None:
        parts = ["schedules WHERE TRUE"]
    matches, given = _matching(wanted._replace(created_by=None))
    firsts = " UNION ".join(
        f"SELECT id FROM (SELECT id FROM {part} {matches} AND id > $after ORDER BY id LIMIT $limit) AS part"
        for part in parts
    )
    sql = f"""SELECT (SELECT {RECORD} FROM schedules WHERE id = page.id)
        FROM ({firsts} ORDER BY id LIMIT $limit) AS page ORDER BY page.id"""
    given |= {"created_by": creator, "after": wanted.after_id, "limit": wanted.limit, "few": compact(few)}
    return [ScheduleRecord(values, tx.now) for values in (tx.arrays(sql, **given) if parts else [])]


def _by_next_time(tx: Transaction, wanted: Selection, after_time: int) -> list[ScheduleRecord]:
    """Unfinished ones only. Each queue's waiting work is in this order already, and the rest is sorted."""
    matches, given = _matching(wanted)
    given |= {"time": after_time, "after": wanted.after_id, "limit": wanted.limit}

    def firsts(source: str, time: str, **more: Any) -> list[tuple[int, int]]:
        sql = f"""SELECT $ARRAY(scheduled_at, id) AS line FROM {source} {matches}
            AND {time} >= $time AND ({time} > $time OR id > $after) ORDER BY {time}, id LIMIT $limit"""
        return [(due, id) for due, id in tx.unordered(sql, **given, **more)]

    sources = [f"{_BY_STATUS} status = 'paused'"] if Status.PAUSED in wanted.statuses else []
    if RUNNING in wanted.statuses:
        sources.append(f"{HELD} AND lease_until > $now")
    if (timing := _timing(wanted.statuses, "scheduled_at")) is not None:
        unordered = [HELD, DELAYED]
        if wanted.created_by is not None and _owns_few(tx, wanted.created_by):
            sources.append(f"{_OWNED} {timing}")
            timing, unordered = None, []
        sources += [f"{source} AND status || '' = 'scheduled' {timing}" for source in unordered]
    page = sorted({each for source in sources for each in firsts(source, "scheduled_at")})[: wanted.limit]
    if timing is not None and wanted.limit:
        source = f"{WAITING} AND queue = $served {_timing(wanted.statuses, READY_AT)} AND {READY_AT} <= $by"
        for head, queue in _heads(tx, wanted.queue, after_time):
            by = page[-1][0] if len(page) == wanted.limit else 2**62
            if head > by:
                break
            more = firsts(f"{source} AND delayed_until IS NULL", READY_AT, served=queue, by=by)
            page = sorted(page + more)[: wanted.limit]
    sql = f"SELECT $ARRAY(scheduled_at, id, {RECORD}) FROM schedules WHERE id ${{AMONG ids}}"
    found = sorted(tx.arrays(sql, ids=compact([id for _, id in page])))
    return [ScheduleRecord(values, tx.now) for _, _, values in found]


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
