"""When a schedule runs: its rule, checked, and the arithmetic of its occurrences."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from . import cron as crontab
from .errors import InputError, shown
from .times import FIRST, LAST, duration, in_range, instant, to_text
from .zones import find_zone, offset_at

SELECTORS = ("after", "at", "every", "cron")


class Timing(NamedTuple):
    """A rule as it was given, in milliseconds. Exactly one of the first four fields is set."""

    after: int | None = None
    at: int | None = None
    every: int | None = None
    cron: str | None = None
    time_zone: str | None = None
    start: int | None = None
    until: int | None = None

    @property
    def recurs(self) -> bool:
        return self.every is not None or self.cron is not None

    @property
    def grid(self) -> object:
        """What decides the times of occurrences. It leaves out `until`, which only says where they end."""
        return (self.after, self.at, self.every, self.cron, self.start, self.cron and self.time_zone)

    def first(self, now: int) -> int:
        """The first occurrence of a schedule that is given this rule at `now`."""
        if self.after is not None:
            due = now + self.after
        elif self.at is not None:
            due = self.at
        elif self.until is not None and self.until <= now:
            raise InputError("not_future", f"until must be in the future: now is {to_text(now)}")
        else:
            anchor = now if self.start is None else self.start
            found = self.following(anchor, max(now, anchor - 1))
            if found is None and self.until is not None:
                raise InputError("invalid_rule", f"no occurrence is left before until, {to_text(self.until)}")
            due = LAST + 1 if found is None else found
        if due < now or (due == now and self.after is None):
            raise InputError("not_future", f"the time must be in the future: now is {to_text(now)}")
        return in_range(due, "the first occurrence")

    def latest(self, known: int, time: int) -> int:
        """The last occurrence at or before `time`, given that `known` is one."""
        if self.until is not None and self.until < time:
            time = self.until
        if self.every is not None:
            return time - (time - known) % self.every
        assert self.cron is not None
        found = crontab.latest(self.cron, find_zone(self.time_zone), time)
        return known if found is None or found < known else found  # the zone's rules may have changed since

    def following(self, known: int, time: int) -> int | None:
        """The first occurrence after `time`, on the grid through `known`."""
        if self.every is not None:
            found: int | None = time + self.every - (time - known) % self.every
        else:
            assert self.cron is not None
            found = crontab.after(self.cron, find_zone(self.time_zone), time)
        return None if found is None or found > (LAST if self.until is None else self.until) else found

    def utc_offset(self, time: int) -> int | None:
        """For a cron line, its zone's offset at this time, in seconds."""
        return None if self.cron is None else _offset(self.time_zone, time // 1000)

    def relocated(self, stored: int, utc_offset: int | None) -> int:
        """Where a stored cron time belongs under today's zone rules. `utc_offset` is the one that it was found with."""
        assert self.cron is not None
        zone, offset = find_zone(self.time_zone), _offset(self.time_zone, stored // 1000)
        if crontab.follows_clock(self.cron) and crontab.latest(self.cron, zone, stored) == stored:
            return stored  # such a line goes by elapsed time, and must neither repeat an hour nor drop one
        same_local_time = stored if utc_offset is None else stored + 1000 * (utc_offset - offset)
        around = (crontab.after(self.cron, zone, same_local_time), crontab.latest(self.cron, zone, same_local_time))
        nearest = min(filter(None, around), key=lambda time: abs(time - same_local_time), default=stored)
        return nearest if (self.start or FIRST) <= nearest <= (self.until or LAST) else stored

    def dumps(self) -> str:
        if self.time_zone is None and not self.recurs:  # the common case, in a tenth of the time
            return f'{{"after":{self.after}}}' if self.at is None else f'{{"at":{self.at}}}'
        return _dumps(self)


@lru_cache(maxsize=4096)
def _offset(zone: str, second: int) -> int:
    return offset_at(second, find_zone(zone))


@lru_cache(maxsize=4096)
def _dumps(timing: Timing) -> str:
    return json.dumps({k: v for k, v in timing._asdict().items() if v is not None}, separators=(",", ":"))


@lru_cache(maxsize=4096)
def load_timing(stored: str) -> Timing:
    return Timing(**json.loads(stored))


def parse_timing(
    min_interval: int,
    *,
    after: Any = None,
    at: Any = None,
    every: Any = None,
    cron: Any = None,
    time_zone: Any = None,
    start: Any = None,
    until: Any = None,
) -> Timing:
    if (after is None) + (at is None) + (every is None) + (cron is None) != 3:
        raise InputError("invalid_selector", "give exactly one of after, at, every and cron")
    zone = None if time_zone is None else find_zone(time_zone)
    name = None if zone is None else zone.key
    if every is None and cron is None:
        if start is not None or until is not None:
            raise InputError("invalid_rule", "start and until go with every or cron")
        if at is None:
            return Timing(after=duration(after, "after", least=None), time_zone=name)
        return Timing(at=instant(at, "at", zone, must_agree=True), time_zone=name)
    if cron is None:
        gap = every = duration(every, "every")
    else:
        if not isinstance(cron, str):
            raise InputError("invalid_rule", f"cron must be a line like '0 9 * * MON-FRI', not {shown(cron)}")
        if len(cron) > 1000:
            raise InputError("too_large", "cron is over 1,000 characters")
        cron = " ".join(cron.upper().split())
        cron = cron.lower() if cron.startswith("@") else cron
        gap = crontab.shortest_gap(cron, min_interval)
        if zone is None:
            raise InputError("invalid_time_zone", "cron needs a time_zone, such as 'UTC' or 'Europe/Berlin'")
    if gap < min_interval:
        raise InputError(
            "frequency_too_high",
            f"this can recur after {gap / 1000:.12g} s, but min_interval is {min_interval / 1000:.12g} s: "
            "choose a longer interval, or lower min_interval",
        )
    start = None if start is None else instant(start, "start", zone)
    until = None if until is None else instant(until, "until", zone, up=False)
    return Timing(every=every, cron=cron, time_zone=name, start=start, until=until)


def revise_timing(old: Timing, changes: Mapping[str, Any], min_interval: int) -> Timing:
    """Apply `changes` to a rule. A new selector replaces the old one; None clears a field."""
    kept: dict[str, Any] = {name: value for name, value in old._asdict().items() if value is not None}
    for name in kept.keys() & {"after", "every"}:
        kept[name] /= 1000
    for name in kept.keys() & {"at", "start", "until"}:
        kept[name] = to_text(kept[name])
    chosen = {name for name in SELECTORS if changes.get(name) is not None}
    if chosen:
        dropped = {*SELECTORS, *(() if chosen & {"every", "cron"} else ("start", "until"))}
        kept = {name: value for name, value in kept.items() if name not in dropped}
    given = {**kept, **changes}
    if given.get("at") is not None and not {"at", "time_zone"} <= changes.keys():
        # An offset has to agree with the zone only if this one update gives both.
        zone = None if given.get("time_zone") is None else find_zone(given["time_zone"])
        timing = parse_timing(0, **{**given, "at": to_text(instant(given["at"], "at", zone)), "time_zone": None})
        return timing._replace(time_zone=None if zone is None else zone.key)
    return parse_timing(min_interval if chosen else 0, **given)
