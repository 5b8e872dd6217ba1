"""Reading any number of schedules, runs or log entries, without holding them all."""

from collections.abc import Callable, Iterator
from typing import TypeVar

T = TypeVar("T")

_PAGE = 200


def pages(fetch: Callable[[int, T | None], list[T]], limit: int | None = None) -> Iterator[list[T]]:
    """`fetch` is given a size, and the last item so far."""
    last, seen = None, 0
    while page := fetch(_PAGE if limit is None else min(_PAGE, limit - seen), last):
        yield page
        last, seen = page[-1], seen + len(page)
