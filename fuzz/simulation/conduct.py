"""Exact checks on what one core asks for, given what it has been told. The judge must allow for faults."""

import math
from collections import Counter
from logging import ERROR, INFO, WARNING

from schedule_core import ScheduleError
from schedule_core._model.outcomes import Abandoned
from schedule_core._model.requests import ANY_QUEUE, Exchange, Poll, Receipt, Survey, Wake, tag_of
from schedule_core._worker import protocol as p
from schedule_core._worker.shutdown import CANCEL_TIME, LAST_TRIES

from .judge import require

NEVER = math.inf
MOMENT = 1e-5  # seconds that rounding may cost
CONFIRM_TIME = 0.04


class Pause:
    """The wait after something has gone wrong. It doubles with each miss in a row, up to a second."""

    def __init__(self, first):
        self._first = first
        self.end()

    def end(self):
        self.misses, self.not_before, self.by = 0, -NEVER, NEVER

    def miss(self, tick):
        length = self._first * 2 ** min(self.misses, 10)
        self.misses, self.not_before, self.by = self.misses + 1, tick + min(length, 1) / 2, tick + min(1.5 * length, 1)


class Conduct:
    def __init__(self, settings, queues):
        self._settings, self._queues, self._claiming = settings, queues, False
        self._now, self._asked, self._resent = None, None, False
        self._held, self._swept = set(), set()
        self._unsent, self._refused = set(), set()  # claims whose outcomes are not stored yet
        self._poll_by = self._renew_by = NEVER
        self._due, self._woken, self._entrusted = {}, {}, set()  # the first two by queue
        self._deadlines, self._unconfirmed, self._overran = {}, {}, set()
        self._store, self._resending, self._locked_work = Pause(0.1), Pause(0.02), Pause(0.02)
        self._expired, self._grace_until = False, -NEVER
        self._finished, self._batch_began = 0, 0
        self._to_log, self._to_stop, self._complained = [], set(), False
        self._ask_at = self._stop_by = NEVER
        self._told_to_stop, self._cancelled, self._last_tries = set(), False, None
        self._idle_turns = 0
        self._abandoned = set()

    @property
    def _free(self):
        return max(0, self._settings.slots - len(self._held - self._swept)) * self._claiming

    @property
    def _first_due(self):
        return min(self._due.values(), default=NEVER)

    def _concerned(self, wake):
        return [queue for queue in self._queues if wake.tag in (ANY_QUEUE, tag_of(queue))]

    def _is_still_due(self, wake):
        return any(self._due.get(queue, NEVER) <= max(wake.due, self._now.wall) for queue in self._concerned(wake))

    def _learn(self, next_due):
        for queue in set(self._asked.queues) & set(self._queues):
            self._due[queue] = min(next_due.get(queue, NEVER), self._woken.get(queue, NEVER))

    def _end(self, claims):
        self._held -= set(claims)
        self._deadlines = {claim: at for claim, at in self._deadlines.items() if claim in self._held}
        self._unconfirmed = {claim: at for claim, at in self._unconfirmed.items() if claim in self._held}

    # What the core is told

    def heard(self, event, now):
        tick, settings = now.tick, self._settings
        self._idle_turns *= isinstance(event, p.Ended) and not event.reports
        match event:
            case p.Start() if self._stop_by == NEVER and not self._claiming:
                self._claiming, self._poll_by, self._renew_by = True, tick, tick
            case p.Hold():
                self._claiming = False
            case p.Serve(queues):
                self._queues, self._due, self._woken = queues, dict.fromkeys(queues, 0), dict.fromkeys(queues, 0)
                self._renew_by = tick if self._claiming else self._renew_by
            case p.Shutdown(timeout) if tick + timeout < self._stop_by:
                self._claiming, self._stop_by = False, tick + timeout
                self._ask_at = min(self._ask_at, tick + timeout / 2)
            case Wake(due, tag, to_few):
                self._entrusted |= {Wake(due, tag)} if to_few else set()
                for known in self._due, self._woken:
                    known |= {queue: min(due, known.get(queue, NEVER)) for queue in self._concerned(event)}
            case p.Began(claim, on_thread):
                self._deadlines[claim] = tick + claim.timeout / 1000 if on_thread else NEVER
            case p.Ended(reports):
                self._finished += len(reports)
                self._unsent |= self._held & {claim for claim, _ in reports}
                self._end(claim for claim, _ in reports)
            case p.SweepBegan(claim):
                self._held, self._swept = self._held | {claim}, self._swept | {claim}
                self._unconfirmed |= {claim: tick + CONFIRM_TIME} if claim.unconfirmed else {}
                self._poll_by = min(self._poll_by, tick + settings.poll)
                self._renew_by = min(self._renew_by, tick + settings.lease / 3000)
            case p.SweepEnded(claim, unstored):
                self._unsent |= self._held & {claim} if unstored else set()
                self._end([claim])
            case Survey():
                left = NEVER if event.first_expiry is None else (event.first_expiry - event.now) / 1000
                self._expired, self._poll_by = (
                    left <= 0,
                    tick + (min(left, settings.poll) if left > 0 else settings.poll),
                )
                self._to_stop = set(event.unwanted.items())
                self._learn(event.next_due)
            case Receipt():
                self._heard_receipt(event, self._asked, tick)
            case p.StoreFailed(error):
                self._heard_failure(error, self._asked, tick)

    def _heard_receipt(self, receipt, asked, tick):
        if late := len(asked.reports) - receipt.accepted - len(receipt.locked_reports):
            self._to_log.append((INFO, f"{late} outcomes came after", None))
        self._refused -= {claim for claim, _ in asked.reports}
        self._refused |= {claim for claim, _ in receipt.locked_reports}
        if receipt.locked_reports:
            self._resending.miss(tick)
        elif self._resent:
            self._resending.end()
        if receipt.locked_renewals:
            self._renew_by = min(self._renew_by, tick + self._settings.poll / 2)
        if asked.free:
            self._learn(receipt.next_due)
            self._finished, self._batch_began = 0, tick
            self._locked_work.miss(tick) if receipt.locked_work else self._locked_work.end()
        else:
            self._due |= {claim.record.queue: 0 for claim, _ in asked.reports if claim.record.queue in self._queues}
        if self._claiming and set(asked.queues) <= set(self._queues):
            self._held |= set(receipt.claims)
            self._unconfirmed |= {claim: tick + CONFIRM_TIME for claim in receipt.claims if claim.unconfirmed}
        else:
            self._unsent |= set(receipt.claims)
        if self._store.misses:
            self._grace_until = tick + 2 * self._settings.poll
        self._expired &= asked.takeover is None
        self._store.end()
        if self._complained and not self._refused:
            self._complained = False
            self._to_log.append((WARNING, "the driver is working again", None))

    def _heard_failure(self, error, asked, tick):
        if not self._complained:
            self._complained, said = True, f"the driver cannot work, and will keep trying: {error}"
            self._to_log.append((ERROR, said, None if isinstance(error, ScheduleError) else error))
        self._refused |= {claim for claim, _ in getattr(asked, "reports", ())}
        if self._resent:
            return self._resending.miss(tick)
        if getattr(asked, "reports", ()):
            self._resending.end()
        self._renew_by, self._grace_until = tick, tick + 2 * self._settings.poll
        return self._store.miss(tick)

    # What it does

    def decided(self, commands, now):
        before, self._now, last = self._now or now, now, commands[-1]
        if abs((now.wall - before.wall) / 1000 - (now.tick - before.tick)) > self._settings.poll:
            self._grace_until, self._renew_by = now.tick + 2 * self._settings.poll, now.tick
        self._check_messages([command for command in commands if isinstance(command, p.Log)])
        self._check_stops(commands)
        self._check_wake_ups([command.wake for command in commands if isinstance(command, p.PassOn)], last)
        reported = {claim for claim, _ in getattr(last, "reports", ())}
        self._resent = bool(reported) and reported <= self._refused
        launched = {claim for command in commands if isinstance(command, p.Launch) for claim in command.claims}
        require(launched <= self._held, "nothing is launched that the worker no longer wants", launched)
        if self._last_tries is not None or getattr(last, "leave", False):
            self._check_goodbye(last)
        elif isinstance(last, Poll | Exchange):
            require(now.tick >= self._store.not_before, "a failing store is given a rest", last)
            self._check_poll(last) if isinstance(last, Poll) else self._check_exchange(last)
        else:
            require(isinstance(last, p.Sleep), "a worker leaves the roster before it exits", last)
            self._check_sleep(NEVER if last.seconds is None else last.seconds)
        if isinstance(last, Poll | Exchange):
            self._asked, self._woken = last, {}
            self._unsent -= reported

    def exited(self, core):
        require(core.has_exited and core.abandoned_runs == bool(self._abandoned), "a worker knows how it has ended")

    def _check_messages(self, logs):
        for claim in [claim for claim, at in self._deadlines.items() if at <= self._now.tick]:
            self._to_log.append((WARNING, f"sch-{claim.id} has outlasted its timeout", None))
            self._overran.add(claim)
            del self._deadlines[claim]
        starts = tuple(start for _, start, _ in self._to_log)
        said = [(level, next(filter(text.startswith, starts), text), error) for level, text, error in logs]
        require(Counter(said) == Counter(self._to_log), "a worker says once what has gone wrong", logs, self._to_log)
        self._to_log = []

    def _check_stops(self, commands):
        tick, asked = self._now.tick, {tuple(command) for command in commands if isinstance(command, p.AskToStop)}
        for_shutdown = {(claim, "shutdown") for claim in self._held if tick >= self._ask_at}
        self._told_to_stop |= asked
        require(self._to_stop <= asked <= self._to_stop | for_shutdown, "a run is asked to end for a cause", asked)
        require(for_shutdown <= self._told_to_stop, "runs are asked to end half-way through a shutdown")
        self._cancelled |= any(isinstance(command, p.CancelAll) for command in commands)
        if self._last_tries is None:
            require(self._cancelled == (tick >= self._stop_by), "coroutines are cancelled at the end of the timeout")
        self._to_stop = set()

    def _check_wake_ups(self, passed_on, last):
        """One that went to only a few is passed on, unless this worker has taken its work or is about to look."""
        foreign = {wake for wake in self._entrusted if not self._concerned(wake)}
        left = {wake for wake in self._entrusted if self._is_still_due(wake)}
        self._entrusted = left if getattr(last, "free", 0) else set()
        require(
            set(passed_on) == foreign | (left - self._entrusted), "work that it cannot take is passed on", passed_on
        )

    def _check_goodbye(self, last):
        if self._last_tries is None:
            self._abandoned = {claim for claim, outcome in last.reports if isinstance(outcome, Abandoned)}
            over = self._now.tick >= self._stop_by + CANCEL_TIME * self._settings.can_cancel
            require(over or not (self._held or self._refused), "a shutdown gives work all of its timeout", last)
            require(self._abandoned == self._held, "what is still running is abandoned", last)
            self._last_tries = 0
            self._end(self._abandoned)
        elif self._refused and self._last_tries < LAST_TRIES:
            require(self._resent, "a shutdown tries again to store its outcomes", last)
            self._last_tries += 1
        else:
            require(isinstance(last, p.Exit), "a shutdown does not try for ever", last)

    def _check_poll(self, poll):
        expected = (self._queues if self._claiming else (), self._held, self._claiming)
        require((poll.queues, set(poll.claims), poll.maintain) == expected, "a poll asks about its own work", poll)
        self._poll_by = self._now.tick + self._settings.poll

    def _check_exchange(self, asked):
        (tick, wall), settings = self._now, self._settings
        if self._resent:
            return require(tick >= self._resending.not_before, "refused outcomes are given a rest", asked)
        require(asked.free or asked.reports or asked.overran or asked.renew is not None, "no call is empty", asked)
        require(set(asked.overran) == self._overran, "an overrun is logged once", asked)
        self._overran = set()
        if asked.renew is not None and set(asked.renew) >= self._held:
            self._renew_by = tick + settings.lease / 3000
        self._unconfirmed = {claim: at for claim, at in self._unconfirmed.items() if claim not in (asked.renew or ())}
        if (takeover := asked.takeover) is not None:
            in_time = takeover.not_after is not None and wall <= takeover.not_after <= wall + 500 * settings.poll
            patient = takeover.expired_by is not None or (in_time and tick >= self._grace_until)
            require(self._expired and self._free and patient, "others get two polls to renew after an upset", asked)
            own = {claim.id for claim in self._held | self._refused}
            require(own <= set(takeover.spare), "a worker spares its own leases", asked)
        due = {queue for queue, at in self._due.items() if at <= wall + 1000 * settings.head_start}
        freed = {claim.record.queue for claim, _ in asked.reports} & set(self._queues)
        everywhere = asked.renew is not None or takeover is not None or self._locked_work.misses
        require(set(asked.queues) == (set(self._queues) if everywhere else due | freed), "it looks where work may be")
        cause = due or asked.reports or takeover is not None or tick >= self._locked_work.by
        may = cause or (self._locked_work.misses and tick >= self._locked_work.not_before)
        require(asked.free in (self._free * bool(cause), self._free * bool(may)), "free slots ask for work", asked)
        early = self._first_due if asked.free and due and self._first_due > wall else None
        require(asked.at == early, "a claim that begins early commits at the due time", asked)
        pace = self._finished * 0.02 / max(tick - self._batch_began, MOMENT / 10)  # what 20 ms would finish
        batch = max(asked.free, min(pace, 4 * self._finished)) if asked.free else 0
        return require(batch - 1 < asked.free + asked.ahead <= batch, "a batch lasts about 20 ms", asked, batch)

    def _check_sleep(self, seconds):
        (tick, wall), settings = self._now, self._settings
        self._idle_turns += 1
        require(seconds >= 0 and self._idle_turns < 10, "a worker never spins", seconds)
        has_work = self._held or self._unsent or self._refused
        require(has_work or self._stop_by == NEVER, "a shutdown with nothing to wait for ends")
        if not (self._claiming or has_work):
            self._poll_by = self._renew_by = NEVER
            return require(seconds == NEVER, "a worker with nothing to look after sets no timer", seconds)
        calls = {
            "poll": self._poll_by,
            "renew": self._renew_by,
            "confirm a start": min(self._unconfirmed.values(), default=NEVER),
            "store an outcome": tick if self._unsent else NEVER,
            "send an outcome again": self._resending.by if self._refused else NEVER,
            "claim": tick + (self._first_due - wall) / 1000 - settings.head_start if self._free else NEVER,
            "claim what was locked": self._locked_work.by if self._free else NEVER,
        }
        over_at = self._stop_by + CANCEL_TIME * settings.can_cancel
        timers = {what: max(at, self._store.by if self._store.misses else tick) for what, at in calls.items()} | {
            "log an overrun": min(self._deadlines.values(), default=NEVER),
            "shut down": min((at for at in (self._ask_at, self._stop_by, over_at) if at > tick), default=tick),
        }
        late = [what for what, at in timers.items() if tick + seconds > max(at, tick) + MOMENT]
        return require(not late, "a worker wakes in time to", *late)
