"""The core's books: the claims that a worker holds, and the outcomes that the store has still to be told."""

import math
from collections import deque
from collections.abc import Iterable, Sequence

from .._model.outcomes import Abandoned, Unstarted
from .._model.requests import Claim, Report


class ClaimLedger:
    def __init__(self, slots: int) -> None:
        self._slots = slots
        self.active: dict[int, Claim] = {}  # running, or waiting for a slot; by schedule
        self._swept: set[Claim] = set()  # those of them that take no slot
        self._deadlines: dict[Claim, float] = {}
        self._unconfirmed: deque[tuple[float, Claim]] = deque()  # each with the tick at which to renew it
        self.pending: list[Report] = []  # for the next exchange
        self.overran: list[Claim] = []  # likewise
        self.deferred: deque[Sequence[Report]] = deque()  # not stored at the first try; each group goes by itself

    @property
    def free_slots(self) -> int:
        """Negative while claims are waiting for a slot."""
        return self._slots - len(self.active) + len(self._swept)

    @property
    def is_empty(self) -> bool:
        return not (self.active or self.pending or self.deferred)

    def leased(self) -> list[Claim]:
        """What will still need its lease once the pending outcomes are stored."""
        return [*self.active.values(), *(claim for group in self.deferred for claim, _ in group)]

    def add(self, claims: Iterable[Claim]) -> None:
        self.active.update({claim.id: claim for claim in claims})

    def add_swept(self, claim: Claim) -> None:
        self.add([claim])
        self._swept.add(claim)

    def end(self, reports: Iterable[Report]) -> None:
        for report in reports:
            if self.active.pop(report[0].id, None) is not None:  # or else it was abandoned
                self.pending.append(report)

    def hand_back(self, claims: Iterable[Claim]) -> None:
        self.pending += [(claim, Unstarted()) for claim in claims]

    def end_swept(self, claim: Claim) -> None:
        self.active.pop(claim.id, None)
        self._swept.discard(claim)

    def watch(self, claim: Claim, deadline: float) -> None:
        self._deadlines[claim] = deadline

    def confirm_at(self, tick: float, claims: Iterable[Claim]) -> None:
        self._unconfirmed += [(tick, claim) for claim in claims if claim.unconfirmed]

    def next_confirmation(self) -> float:
        while self._unconfirmed and self.active.get(self._unconfirmed[0][1].id) is not self._unconfirmed[0][1]:
            self._unconfirmed.popleft()  # its run has ended
        return self._unconfirmed[0][0] if self._unconfirmed else math.inf

    def take_unconfirmed(self, tick: float) -> list[Claim]:
        claims = []
        while self.next_confirmation() <= tick:
            claims.append(self._unconfirmed.popleft()[1])
        return claims

    def next_deadline(self) -> float:
        return min(self._deadlines.values(), default=math.inf)

    def newly_overran(self, tick: float) -> list[Claim]:
        running = {claim: at for claim, at in self._deadlines.items() if self.active.get(claim.id) is claim}
        self._deadlines = {claim: at for claim, at in running.items() if at > tick}
        late = [claim for claim in running if claim not in self._deadlines]
        self.overran += late
        return late

    def take_pending(self) -> tuple[list[Report], list[Claim]]:
        taken, self.pending, self.overran = (self.pending, self.overran), [], []
        return taken

    def abandon_the_rest(self) -> None:
        self.end([(claim, Abandoned()) for claim in self.active.values()])
        self._swept.clear()
