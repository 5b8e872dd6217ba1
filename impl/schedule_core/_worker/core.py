"""Every decision that a worker makes. It has no thread, lock, clock or I/O, so a simulator can run it unchanged.

A shell tells the core what has happened with `hear`, asks what to do with `decide`, and does it. The last command
is always a request to the store, a sleep or the exit. The shell tells the core the store's answer, and asks again.

**Claiming.** The core knows when each queue next has work, from the store's answers and from wake-ups. At that time,
if a slot is free, it asks for work. When runs are quick it also claims ahead of its slots, as much as it can finish in
about 20 ms. What has not started after 40 ms is handed back, so that no claim waits behind a slow run.
New work may wake only a few workers, to spare the rest a race. A core that cannot take all of it passes that on.

**Reporting.** The outcomes that have piled up go to the store in the same transaction as the next claim. If that
fails, or a row is locked, they are tried again by themselves, in ever smaller groups. So one outcome that cannot be
stored holds up nothing else, and no work is ever run again because a write failed.

**Leases.** All are renewed together, three times in each lease, and at once after the clock jumps. An expired lease
of another worker is taken over, unless its holder may have had no chance to renew it: see `TakeoverGrace`.
A claim that could still be missed, and was taken beside other work, is also renewed 40 ms into its run. That tells
the store that it has started, so that `max_lateness` no longer applies to it after a crash.

**Polling.** Once in each poll the core asks the store to look around. That finds dead workers, expired leases, runs
that a user has stopped, and work whose wake-up was lost. It also bounds every sleep, so a clock step is noticed.

**Shutting down.** The core stops claiming and hands back what has not started. Half-way to the deadline it asks the
runs to end, and at the deadline it cancels coroutines. Whatever is still running then is reported as abandoned. That
costs the schedule nothing, but it keeps its lease, since a thread cannot be stopped.
"""

import math
from collections.abc import Collection, Sequence
from logging import ERROR, INFO, WARNING

from .._model.errors import ScheduleError
from .._model.requests import WAKE_HORIZON, Exchange, Poll, Receipt, Survey, Wake
from .agenda import Agenda
from .ledger import ClaimLedger
from .pacing import Backoff, BatchSizer, TakeoverGrace
from .protocol import (
    AskToStop,
    Began,
    CancelAll,
    Command,
    Ended,
    Event,
    Exit,
    Hold,
    Launch,
    Log,
    Now,
    PassOn,
    Serve,
    Settings,
    Shutdown,
    Sleep,
    Start,
    StoreFailed,
    SweepBegan,
    SweepEnded,
    Withdraw,
)
from .shutdown import Drain

FLUSH_TIME = 0.04  # outcomes are collected, and waiting claims handed back, at least this often
_LEAD = 0.0002  # a sleeping thread wakes about this late, so the last of a wait is spent awake
_NEVER = math.inf


class Core:
    def __init__(self, settings: Settings, queues: Sequence[str]) -> None:
        self._settings, self._agenda = settings, Agenda(queues)
        self._poll_every = min(settings.poll, WAKE_HORIZON / 1000 / 2)
        self._renew_every = settings.lease / 1000 / 3
        self._ledger, self._batches = ClaimLedger(settings.slots), BatchSizer()
        self._grace = TakeoverGrace(self._poll_every, max(0.02, min(self._poll_every, self._renew_every) / 2))
        self._commands: list[Command] = []
        self._asked: Poll | Exchange | None = None  # the request whose answer has yet to come
        self._resending = False  # it holds deferred outcomes, and nothing else
        self.claiming = self.abandoned_runs = self.has_exited = False
        self._drain: Drain | None = None

        self._entrusted: set[Wake] = set()  # wake-ups that went to only a few workers, and have not been seen to
        self._expiry: int | None = None  # when a lease that was found expired ran out
        self._poll_at = self._renew_at = self._flush_at = _NEVER  # ticks
        self._waiting = 0  # claims that no slot has taken yet

        patience = min(self._poll_every, 1)
        self._trouble = Backoff(0.1, patience)  # the store is failing
        self._resend = Backoff(0.02, patience)  # deferred outcomes could not be stored
        self._contention = Backoff(0.02, patience)  # work that is due is locked
        self._complained = False

    @property
    def busy(self) -> Collection[int]:
        """The schedules that are running here, or about to."""
        return self._ledger.active

    @property
    def outstanding(self) -> int:
        """How many claims the pool has."""
        return self._settings.slots - self._ledger.free_slots

    @property
    def stopping(self) -> bool:
        return self._drain is not None

    @property
    def settled(self) -> bool:
        """No run and no outcome would be lost if the worker ended now."""
        return self._ledger.is_empty and not (isinstance(self._asked, Exchange) and self._asked.reports)

    # What has happened

    def hear(self, event: Event, now: Now) -> None:
        match event:
            case Ended(reports, waiting):
                self._ledger.end(reports)
                self._batches.finished += len(reports)
                self._waiting = waiting + sum(len(each.claims) for each in self._commands if isinstance(each, Launch))
            case Receipt():
                self._hear_receipt(event, now)
            case Survey():
                self._hear_survey(event, now)
            case StoreFailed(error):
                self._hear_failure(error, now)
            case Wake():
                self._agenda.wake(event)
                self._entrusted.update([event] * event.to_few)
            case Began(claim, on_thread) if claim.timeout is not None:
                self._ledger.watch(claim, now.tick + claim.timeout / 1000 if on_thread else _NEVER)
            case SweepBegan(claim):
                self._ledger.add_swept(claim)
                self._ledger.confirm_at(now.tick + FLUSH_TIME, [claim])
                self._poll_at = min(self._poll_at, now.tick + self._poll_every)
                self._renew_at = min(self._renew_at, now.tick + self._renew_every)
            case SweepEnded(claim, unstored):
                self._ledger.end([unstored] if unstored else [])
                self._ledger.end_swept(claim)
            case Start() if not (self.stopping or self.claiming):
                self.claiming, self._poll_at, self._renew_at = True, now.tick, now.tick
            case Hold():
                self.claiming = False
                self._commands.append(Withdraw(0))
            case Serve(queues):
                self._agenda = Agenda(queues)
                self._agenda.wake(Wake(0))
                self._commands.append(Withdraw(0))
                self._renew_at = now.tick if self.claiming else self._renew_at  # which tells the roster
            case Shutdown(timeout):
                self.claiming, self._drain = False, self._drain or Drain(self._settings.can_cancel)
                self._drain.end_within(timeout, now.tick)

    def _hear_survey(self, survey: Survey, now: Now) -> None:
        asked = self._answered()
        assert isinstance(asked, Poll)
        self._agenda.answered(asked.queues, survey.next_due)
        self._poll_at = now.tick + self._poll_every
        self._expiry = None
        if survey.first_expiry is not None and survey.first_expiry <= survey.now:
            self._expiry = survey.first_expiry
        elif survey.first_expiry is not None:
            self._poll_at = min(self._poll_at, now.tick + (survey.first_expiry - survey.now) / 1000)
        self._commands += [AskToStop(claim, reason) for claim, reason in survey.unwanted.items()]

    def _hear_receipt(self, receipt: Receipt, now: Now) -> None:
        asked = self._answered()
        assert isinstance(asked, Exchange)
        if refused := len(asked.reports) - receipt.accepted - len(receipt.locked_reports):
            self._commands.append(Log(INFO, f"{refused} outcomes came after their leases had ended, and were refused"))
        if receipt.locked_reports:
            self._ledger.deferred.append(receipt.locked_reports)
            self._resend.miss(now.tick)
        elif self._resending:
            self._resend.reset()
        if receipt.locked_renewals:
            self._renew_at = min(self._renew_at, now.tick + self._poll_every / 2)
        if asked.takeover is not None:
            self._grace.found_locked(receipt.locked_leases, now.tick)
            self._expiry = None
        if asked.free:
            self._agenda.answered(asked.queues, receipt.next_due)
            self._batches.begin(now.tick)
            self._contention.miss(now.tick) if receipt.locked_work else self._contention.reset()
        else:  # an outcome may have made room in its queue
            self._agenda.look_again({claim.record.queue for claim, _ in asked.reports})
        if receipt.claims and not (self.claiming and self._agenda.serves(asked.queues)):
            self._ledger.hand_back(receipt.claims)
        elif receipt.claims:
            self._ledger.add(receipt.claims)
            self._ledger.confirm_at(now.tick + FLUSH_TIME, receipt.claims)
            self._commands.append(Launch(receipt.claims))
            self._waiting, self._flush_at = self._waiting + len(receipt.claims), now.tick + FLUSH_TIME
        if self._trouble.misses:  # the others may have been refused until this very moment
            self._grace.begin(now)
        self._trouble.reset()
        if self._complained and not self._ledger.deferred:
            self._complained = False
            self._commands.append(Log(WARNING, "the driver is working again"))

    def _hear_failure(self, error: BaseException, now: Now) -> None:
        asked = self._answered()
        if not self._complained:
            self._complained = True
            unexpected = None if isinstance(error, ScheduleError) else error
            self._commands.append(Log(ERROR, f"the driver cannot work, and will keep trying: {error}", unexpected))
        reports = list(asked.reports) if isinstance(asked, Exchange) else []
        if self._resending:
            self._ledger.deferred += filter(None, (reports[::2], reports[1::2]))
            self._resend.miss(now.tick)
            return
        if reports:
            self._ledger.deferred.appendleft(reports)
            self._resend.reset()
        self._trouble.miss(now.tick)
        self._grace.begin(now)
        self._renew_at = now.tick  # which also shows when the store takes writes again

    def _answered(self) -> Poll | Exchange | None:
        asked, self._asked = self._asked, None
        return asked

    # What to do about it

    def decide(self, now: Now) -> list[Command]:
        assert self._asked is None, "the store's answer comes first"
        if self._grace.observe(now) and self._renew_at != _NEVER:
            self._renew_at = now.tick
        self._watch_runs(now)
        ending = self._shut_down(self._drain, now) if self._drain else None
        last: Command = ending if ending is not None else self._request(now) or self._sleep(now)
        if isinstance(last, Poll | Exchange):
            self._asked = last
            self._agenda.asked()
        if self._entrusted:
            self._pass_on(now, looking=isinstance(last, Exchange) and last.free > 0)
        commands, self._commands = self._commands, []
        return [*commands, last]

    def _pass_on(self, now: Now, *, looking: bool) -> None:
        """What it is about to look for itself waits for the answer."""
        agenda = self._agenda
        open_ones = sorted(
            wake for wake in self._entrusted if agenda.is_for_others(wake) or agenda.is_still_due(wake, now.wall)
        )
        self._entrusted = {wake for wake in open_ones if looking and not agenda.is_for_others(wake)}
        self._commands += [PassOn(Wake(wake.due, wake.tag)) for wake in open_ones if wake not in self._entrusted]

    def _watch_runs(self, now: Now) -> None:
        for claim in self._ledger.newly_overran(now.tick):
            self._commands.append(
                Log(WARNING, f"sch-{claim.id} has outlasted its timeout, but a thread cannot be stopped")
            )
        if not self._waiting:
            self._flush_at = _NEVER  # from here on, a slot that comes free finds nothing to do, and says so
        elif self.stopping or now.tick >= self._flush_at:
            self._commands.append(Withdraw(0 if self.stopping else max(0, self._ledger.free_slots + self._waiting)))
            self._flush_at = now.tick + FLUSH_TIME

    def _shut_down(self, drain: Drain, now: Now) -> Exchange | Exit | Sleep | None:
        ledger = self._ledger
        if drain.said_goodbye and ledger.deferred and drain.may_try_again():
            self._resending = True
            return Exchange(reports=ledger.deferred.popleft())
        if drain.said_goodbye:
            self.has_exited = True
            return Exit()
        if drain.time_to_ask(now.tick):
            self._commands += [AskToStop(claim, "shutdown") for claim in ledger.active.values()]
        if drain.time_to_cancel(now.tick):
            self._commands.append(CancelAll())
        if not (ledger.is_empty or drain.is_over(now.tick)):
            return None
        if self._waiting:
            return Sleep(0)  # they have just been withdrawn, and must not be reported as abandoned
        drain.said_goodbye, self._resending, self.abandoned_runs = True, False, bool(ledger.active)
        ledger.abandon_the_rest()
        return Exchange(reports=ledger.take_pending()[0], leave=True)

    def _request(self, now: Now) -> Poll | Exchange | None:
        ledger, agenda, self._resending = self._ledger, self._agenda, False
        if not self.claiming and ledger.is_empty:
            self._poll_at = self._renew_at = _NEVER
            return None
        if now.tick < self._trouble.until:
            return None
        renew = now.tick >= self._renew_at
        if now.tick >= self._poll_at and not (renew and ledger.active):
            self._poll_at = now.tick + self._poll_every  # or a poll that always fails would keep out all else
            return Poll(agenda.queues if self.claiming else (), list(ledger.active.values()), self.claiming)
        if ledger.deferred and now.tick >= self._resend.until and not renew:
            self._resending = True
            return Exchange(reports=ledger.deferred.popleft())
        free = max(0, ledger.free_slots) if self.claiming else 0
        takeover = self._grace.permit(self._expiry, now) if free and self._expiry is not None else None
        if takeover is not None:  # its own lease, too, may have run out while an outcome could not be stored
            takeover = takeover._replace(spare={*takeover.spare, *(claim.id for claim in ledger.leased())})
        contended = self._contention.misses > 0 and now.tick >= self._contention.until
        first, soon = agenda.first, now.wall + 1000 * self._settings.head_start
        due = first <= soon
        # With outcomes to store anyway, look for work too: one of them may have made room in its queue.
        wanted = free > 0 and (due or contended or takeover is not None or bool(ledger.pending))
        started = ledger.take_unconfirmed(now.tick)
        if not (wanted or renew or started or ledger.pending or ledger.overran):
            return None
        if renew:
            self._renew_at = now.tick + self._renew_every
        reports, overran = ledger.take_pending()
        # A renewal tells the roster its queues, and the agenda leaves out work that is locked or has a lapsed lease.
        everywhere = renew or started or self._contention.misses or takeover is not None
        return Exchange(
            renew=ledger.leased() if renew else started or None,
            overran=overran,
            reports=reports,
            takeover=takeover,
            queues=agenda.queues if everywhere else agenda.due_by(soon, {claim.record.queue for claim, _ in reports}),
            free=free if wanted else 0,
            ahead=self._batches.ahead_of(free, now.tick) if wanted else 0,
            busy=ledger.active,
            at=int(first) if wanted and due and first > now.wall else None,
        )

    def _sleep(self, now: Now) -> Sleep:
        ledger = self._ledger
        requests = [self._poll_at, self._renew_at, self._resend.until if ledger.deferred else _NEVER]
        requests.append(ledger.next_confirmation())
        if self.claiming and ledger.free_slots > 0:
            requests.append(now.tick + (self._agenda.first - now.wall) / 1000 - (self._settings.head_start or _LEAD))
            requests.append(self._contention.until if self._contention.misses else _NEVER)
        if now.tick < self._trouble.until and min(requests) != _NEVER:
            requests = [self._trouble.until]
        wake_at = min(
            *requests, self._flush_at, ledger.next_deadline(), self._drain.next_step if self._drain else _NEVER
        )
        self._grace.expect(max(wake_at, now.tick))
        return Sleep(None if wake_at == _NEVER else max(0, wake_at - now.tick))
