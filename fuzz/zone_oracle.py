"""What every zone's clocks read, found only by converting from UTC: the direction that has no gaps or overlaps."""

import struct
from datetime import UTC, datetime, timedelta
from functools import cache
from importlib.resources import files
from io import BytesIO
from zoneinfo import ZoneInfo

DAY = 86_400
EPOCH = datetime(1970, 1, 1)
ZONES = sorted(
    name for name in files("tzdata").joinpath("zones").read_text().split() if name not in ("EST", "MST", "Factory")
)


def data(name):
    return files("tzdata").joinpath(f"zoneinfo/{name}").read_bytes()


@cache
def zone(name):
    return ZoneInfo.from_file(BytesIO(data(name)), key=name)


def utc(second):
    return EPOCH.replace(tzinfo=UTC) + timedelta(seconds=second)


def offset(name, second):
    return int(utc(second).astimezone(zone(name)).utcoffset().total_seconds())


def changes(name, years):
    """The seconds at which the offset changes: all that the zone's file lists, and those of its rule in `years`."""
    raw = data(name)
    second_header = raw.index(b"TZif", 4)
    (count,) = struct.unpack_from(">l", raw, second_header + 32)
    found = {time for time in struct.unpack_from(f">{count}q", raw, second_header + 44) if time > -(10**10)}
    for year in years:
        start = int((datetime(year, 1, 1) - EPOCH).total_seconds())
        for low in range(start, start + 365 * DAY, 28 * DAY):
            high = low + 28 * DAY
            if offset(name, low) != offset(name, high):
                while high - low > 1:
                    middle = (low + high) // 2
                    low, high = (middle, high) if offset(name, middle) == offset(name, low) else (low, middle)
                found.add(high)
    return sorted(time for time in found if offset(name, time - 1) != offset(name, time))
