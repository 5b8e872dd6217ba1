"""One worker's way into the store: the core's two requests, and the calls of a host that runs its own loop."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial

from .._db.base import Mode
from .._model.errors import ScheduleError
from .._model.outcomes import Outcome
from .._model.records import ScheduleRecord
from .._model.requests import Claim, Exchange, Poll, Receipt, Survey, Takeover, Wake
from .._runtime.clock import monotonic
from . import claim, finish, maintain, roster
from .schema import HELD
from .store import HEAD_START, Observer, Store
from .transaction import Transaction


class Client:
    """A registry is one worker, and becomes another in the child of a fork."""

    def __init__(self, store: Store, name: str, lease: int) -> None:
        self._store, self.clock, self.name, self.lease = store, store.clock, name, lease
        self._seen_at: int | None = None  # when it last told the roster that it is alive; None if it is not listed
        self._by_hand = False  # it has swept or claimed, so no driver is sure to take it off the roster
        self._search_after = 0.0
        self.declaration: str | None = None  # for the roster

    # For the core

    @property
    def head_start(self) -> float:
        """A claim can be got ready ahead of its time only by a clock that we can watch arrive there."""
        return 0 if self.clock.is_given or self._store.database.has_clock else HEAD_START

    def listen(self, wake: Callable[[Wake], None], edited: Callable[[Mapping[int, int]], None]) -> None:
        self._store.observer = Observer(wake, edited)
        self._store.database.listen(self.name, wake)

    def pass_on(self, wake: Wake) -> None:
        self._store.database.announce(wake)

    def ask(self, request: Poll | Exchange) -> Survey | Receipt:
        if isinstance(request, Poll):
            return self._poll(request, for_worker=True)
        if request.free or request.renew is not None:
            self._enrol()
        mode = Mode.URGENT if request.free and not request.reports else Mode.WRITE
        receipt = self._store.run(mode, partial(self._exchange, request), for_worker=True, at=request.at)
        if request.leave:
            self._seen_at = None
        return receipt

    def _poll(self, request: Poll, *, for_worker: bool) -> Survey:
        run, database = partial(self._store.run, for_worker=for_worker), self._store.database
        if request.maintain:
            database.maintain()
            if dead := database.dead():
                run(Mode.WRITE, lambda tx: maintain.release_dead(tx, dead))
                database.forget(dead)

        def look(tx: Transaction) -> tuple[maintain.Findings, Survey]:
            found, unwanted = maintain.look(tx, request.queues), maintain.unwanted(tx, self.name, request.claims)
            due = claim.next_due(tx, request.queues) if for_worker and request.queues else {}
            return found, Survey(tx.now, due, found.first_expiry, unwanted)

        # One moment, or a timer set just after the clock was read would look like a rewind.
        found, survey = run(Mode.SNAPSHOT, look)
        if request.maintain:
            self._mend(found, for_worker=for_worker)
        return survey

    def _mend(self, found: maintain.Findings, *, for_worker: bool) -> None:
        run = partial(self._store.run, for_worker=for_worker)
        if found.clock_corrected and (began := monotonic()) >= self._search_after:
            places, searched = run(Mode.READ, maintain.find_clock_jumped)
            if searched - len(places) > claim.MAX_BATCH:  # a long search in vain gets a twentieth of the time
                self._search_after = began + 20 * (monotonic() - began)
            for start in range(0, len(places), claim.MAX_BATCH):
                run(Mode.WRITE, partial(maintain.undo_clock_jump, places=places[start : start + claim.MAX_BATCH]))
        if found.timers_in_future:
            run(Mode.WRITE, maintain.restart_timers)
        if found.older_zone_data:
            run(Mode.WRITE, maintain.apply_new_zone_data)

    def _exchange(self, request: Exchange, tx: Transaction) -> Receipt:
        receipt = Receipt()
        if request.renew is not None:
            renewed = finish.renew(tx, self.name, request.renew, self.lease, wait=False)
            receipt = receipt._replace(locked_renewals=bool(renewed.locked))
            self._heartbeat(tx, request.queues)
        finish.overrun(tx, self.name, request.overran)
        if request.reports:
            stored = finish.finish(tx, self.name, request.reports, wait=False)
            receipt = receipt._replace(accepted=stored.accepted, locked_reports=stored.locked)
        if request.takeover is not None:
            receipt = receipt._replace(locked_leases=finish.take_over(tx, request.queues, request.takeover))
        if request.free:
            wanted = claim.Wanted(request.queues, request.free, request.ahead, request.busy)
            batch = claim.claim(tx, self.name, self.lease, wanted)
            receipt = receipt._replace(claims=batch.claims, next_due=batch.next_due, locked_work=batch.locked)
        if request.leave:
            roster.leave(tx, self.name)
        return receipt

    def _enrol(self) -> None:
        self._store.database.enrol(self.name)

    def _heartbeat(self, tx: Transaction, queues: Sequence[str]) -> None:
        if self._seen_at is None:
            roster.forget_the_long_gone(tx)
        roster.heartbeat(tx, self.name, queues, self.lease, self.declaration)
        self._seen_at = tx.now

    # For a sweep, and for a host's own loop

    def prepare(self, queues: Sequence[str], busy: Collection[int], *, take_over: bool) -> int:
        """Do what a driver's poll would, and end expired leases at once. Returns the time."""
        self._by_hand = True
        survey = self._poll(Poll(queues), for_worker=False)
        expired = take_over and survey.first_expiry is not None and survey.first_expiry <= survey.now
        silent = self._seen_at is None or abs(survey.now - self._seen_at) >= self.lease / 3

        def work(tx: Transaction) -> None:
            self._heartbeat(tx, queues)
            if expired:
                finish.take_over(tx, queues, Takeover(spare=busy))

        if expired or silent:
            self._enrol()
            self._store.write(work)
        return survey.now

    def claim(self, wanted: claim.Wanted) -> list[Claim]:
        self._enrol()
        claims: list[Claim] = []

        def take_more(tx: Transaction) -> tuple[list[Claim], bool]:
            batch = claim.claim(tx, self.name, self.lease, wanted._replace(free=wanted.free - len(claims)))
            return batch.claims, any(due <= tx.now for due in batch.next_due.values())

        more = True
        while more and len(claims) < wanted.free:
            taken, more = self._store.write(take_more)
            claims += taken
        return claims

    def report(self, held: Claim | ScheduleRecord, outcome: Outcome) -> bool:
        """False if that lease is no longer the current one."""
        return self._speak_for(
            held, lambda tx, ours: finish.finish(tx, self.name, [(ours, outcome)], wait=True).accepted
        )

    def renew(self, held: ScheduleRecord) -> bool:
        def work(tx: Transaction, ours: Claim) -> int:
            if self._seen_at is not None:
                roster.touch(tx, self.name)
            return len(finish.renew(tx, self.name, [ours], self.lease, wait=True).rows)

        return self._speak_for(held, work)

    def _speak_for(self, held: Claim | ScheduleRecord, work: Callable[[Transaction, Claim], int]) -> bool:
        if isinstance(held, Claim):
            return self._store.write(work, held) > 0
        id = int(held.id.removeprefix("sch-"))

        def find_and_work(tx: Transaction) -> int:
            places = tx.column("SELECT $PLACE FROM schedules WHERE id = $id", id=id)
            return sum(work(tx, Claim(id, place, held.token, held)) for place in places)

        return held.claimed_by == self.name and self._store.write(find_and_work) > 0

    def join_roster(self, queues: Sequence[str]) -> None:
        self._enrol()
        self._store.write(self._heartbeat, queues)

    def update_roster(self, queues: Sequence[str]) -> None:
        if self._seen_at is not None:
            self._store.write(self._heartbeat, queues)

    def close(self, *, runs_left: bool) -> None:
        """A worker whose work may still be running must look alive until its leases end."""
        if self._by_hand:
            with suppress(ScheduleError):
                runs_left, sql = True, f"SELECT 1 FROM {HELD} AND claimed_by = $worker LIMIT 1"
                runs_left = bool(self._store.read(Transaction.column, sql, worker=self.name))
                if self._seen_at is not None:
                    self._store.write(roster.leave, self.name)
        self._store.database.close(self.lease / 1000 if runs_left else 0)
