"""How long a schedule waits before another try, and the scatter that keeps schedules from moving in step."""

from .row import Row

FIRST_DELAY = 1_000
LONGEST_DELAY = 60_000  # after a plain "retry"
LONGEST_BACKOFF = 3_600_000  # after an exception


def scatter(seed: int, below: int) -> int:
    """A number under `below`. Neighbouring seeds fall far apart, and a seed always gives the same number."""
    return (seed * 0x9E3779B97F4A7C15 % 2**64) * below >> 64


def after_failure(row: Row, *, raised: bool) -> int:
    if steps := row.options.backoff:
        return steps[min(row.failures, len(steps) - 1)]
    if not raised:
        return _doubled(row.attempt - 1, LONGEST_DELAY)
    length = _doubled(row.failures, LONGEST_BACKOFF)
    return length - _share(row, length // 4)


def after_loss(row: Row) -> int | None:
    """None the first time. After that, schedules that crashed together drift apart, and a killer dies alone."""
    return _share(row, _doubled(row.losses, LONGEST_DELAY)) if row.losses else None


def _doubled(times: int, longest: int) -> int:
    return min(FIRST_DELAY << max(0, min(times, 30)), longest)


def _share(row: Row, length: int) -> int:
    # Multiplied by the token, so that two schedules which fall close together once do not stay so.
    return scatter(row.id * (2 * row.token + 1), length + 1)
