"""When each of a worker's queues next has work, as far as it knows. A claim looks only where something is due."""

import math
from collections.abc import Collection, Mapping, Sequence

from .._model.requests import ANY_QUEUE, Wake, tag_of


class Agenda:
    def __init__(self, queues: Sequence[str]) -> None:
        self.queues, self._served = queues, frozenset(queues)
        self._tagged: dict[int, list[str]] = {ANY_QUEUE: list(queues)}
        for queue in queues:
            self._tagged.setdefault(tag_of(queue), []).append(queue)
        self._due: dict[str, int] = {}
        self._woken: dict[str, int] = {}  # by wake-ups since the last request, whose answer may not know of them

    @property
    def first(self) -> float:
        return min(self._due.values(), default=math.inf)

    def serves(self, queues: Collection[str]) -> bool:
        return self._served.issuperset(queues)

    def is_for_others(self, wake: Wake) -> bool:
        return wake.tag not in self._tagged

    def is_still_due(self, wake: Wake, now: float) -> bool:
        """A wake-up names only the first of the times at which its work fell due."""
        return any(self._due.get(queue, math.inf) <= max(wake.due, now) for queue in self._tagged.get(wake.tag, ()))

    def due_by(self, time: float, also: Collection[str]) -> list[str]:
        return sorted(self._served.intersection(also).union(queue for queue, due in self._due.items() if due <= time))

    def wake(self, wake: Wake) -> None:
        for queue in self._tagged.get(wake.tag, ()):
            for known in self._due, self._woken:
                known[queue] = min(known.get(queue, wake.due), wake.due)

    def look_again(self, queues: Collection[str]) -> None:
        self._due.update(dict.fromkeys(self._served.intersection(queues), 0))

    def asked(self) -> None:
        self._woken = {}

    def answered(self, looked_at: Collection[str], next_due: Mapping[str, int]) -> None:
        for queue in self._served.intersection(looked_at):
            self._due.pop(queue, None)
            if times := [known[queue] for known in (next_due, self._woken) if queue in known]:
                self._due[queue] = min(times)
