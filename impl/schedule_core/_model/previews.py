"""What can be told without a store: whether a schedule is sound, and when a rule would run."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, Unpack

from .._runtime.clock import Clock
from .checks import check_names, whole_number
from .definition import Arguments, RuleArguments, define
from .errors import InputError
from .times import Duration, duration, to_datetime
from .timing import parse_timing

MAX_COUNT = 10_000


def check_schedule(*, min_interval: Duration = 300, **arguments: Unpack[Arguments]) -> None:
    """Refuse what `create` would refuse at any time, and in any store."""
    check_names(arguments, Arguments.__annotations__)
    define(duration(min_interval, "min_interval", least=0), **arguments)


def preview(
    count: int = 5,
    *,
    now: Callable[[], float] | None = None,
    min_interval: Duration = 300,
    **rule: Unpack[RuleArguments],
) -> list[datetime]:
    """Like `ScheduleRegistry.preview`, for when there is no database at hand."""
    return upcoming(count, rule, Clock(now).read(), duration(min_interval, "min_interval", least=0))


def upcoming(count: int, rule: Mapping[str, Any], now: int, min_interval: int) -> list[datetime]:
    if whole_number(count, "count", least=0) > MAX_COUNT:
        raise InputError("too_large", f"count is over {MAX_COUNT:,}")
    check_names(rule, RuleArguments.__annotations__)
    timing = parse_timing(min_interval, **rule)
    times: list[datetime] = []
    time: int | None = timing.first(now)
    while time is not None and len(times) < count:
        times.append(to_datetime(time))
        time = timing.following(time, time) if timing.recurs else None
    return times
