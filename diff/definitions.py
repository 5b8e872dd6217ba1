"""A definition, given as a dict in integer milliseconds, as the library takes it and as the spec does."""

from datetime import timedelta

from schedule_core._model.times import to_datetime
from schedule_spec import Every, Terms, When
from schedule_spec.state import END_OF_TIME

SELECTORS = ("after", "at", "every", "cron")
ONLY_IF_RECURRING = ("start", "until", "catch_up", "spread")
# Cron lines whose firings in UTC are a plain grid, which the spec can state without a cron engine.
CRON_GRIDS = {"*/5 * * * *": 300_000, "0 * * * *": 3_600_000, "0 0 * * *": 86_400_000}


def when(ms):
    return None if ms is None else to_datetime(ms)


def span(ms):
    return None if ms is None else timedelta(milliseconds=ms)


def spans(several):
    return several and tuple(map(span, several))


_CONVERT = {
    **dict.fromkeys(("after", "every", "max_lateness", "spread", "timeout"), span),
    **dict.fromkeys(("at", "start", "until"), when),
    "backoff": spans,
}


def arguments(given):
    zone = {"time_zone": "UTC"} if "cron" in given else {}
    return {name: _CONVERT.get(name, lambda value: value)(value) for name, value in given.items()} | zone


def terms_of(given, offset=0):
    interval = given.get("every") or CRON_GRIDS.get(given.get("cron"))
    return Terms(
        recurrence=interval and Every(interval, given.get("until") or END_OF_TIME),
        max_attempts=given.get("max_attempts"),
        max_lateness=given.get("max_lateness"),
        queue=given.get("queue", "default"),
        key=given.get("key"),
        backoff=given.get("backoff", ()),
        catch_up_all=given.get("catch_up") == "all",
        offset=offset,
        when=When(*map(given.get, When._fields)),
        content=frozenset(given.items()),
    )


def is_malformed(given):
    misplaced = given.keys() & set(ONLY_IF_RECURRING) and not given.keys() & {"every", "cron"}
    return bool(misplaced) or ("catch_up" in given and "max_attempts" not in given)


def refusal(given, now):
    """The code for a definition that has no occurrence left."""
    recurrence = terms_of(given).recurrence
    return "invalid_rule" if recurrence and recurrence.until > now else "not_future"
