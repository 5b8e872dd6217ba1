"""One worker process: the real core and the real client, in a shell whose threads are timers."""

import math
from collections import deque
from dataclasses import dataclass

from schedule_core._model import outcomes
from schedule_core._model.requests import Exchange, Poll
from schedule_core._store.client import Client
from schedule_core._worker import protocol as p
from schedule_core._worker.core import Core

from .conduct import Conduct

HOP = 0.00005  # seconds for one thread to wake another
HOUR = 3600


@dataclass
class Run:
    claim: object
    began: float
    coroutine: bool
    swept: bool = False  # it runs on a caller's thread, and takes no slot
    asked: str | None = None


class Process:
    def __init__(self, world, name, queues, slots, coroutines):
        self.world, self.name, self.queues, self.slots, self.coroutines = world, name, queues, slots, coroutines
        settings = p.Settings(slots, world.lease, world.poll, coroutines, world.head_start)
        self.core, self.conduct = Core(settings, queues), Conduct(settings, queues)
        self.client = Client(world.store, name, world.lease)
        self.alive, self.on_hold, self.started = True, False, world.tick
        self.skew = 0  # of its clock, in ms
        self.frozen_until = self.cut_off_until = -math.inf
        self.waiting, self.running, self.ended = deque(), {}, []
        self.asking = False  # its driver is inside a call to the store
        self.wake_at, self.stop_by = math.inf, None
        self.turns = self.requests = 0
        self.tell(p.Start())

    @property
    def wall(self):
        return self.world.wall + self.skew

    @property
    def claiming(self):
        return self.alive and self.stop_by is None and not self.on_hold

    @property
    def slots_in_use(self):
        return sum(not run.swept for run in self.running.values())

    def later(self, delay, action):
        """Nothing happens in a frozen process until it thaws, or in a dead one at all."""

        def fire():
            if self.alive and self.world.tick < self.frozen_until:
                self.later(self.frozen_until - self.world.tick, action)
            elif self.alive:
                action()

        self.world.after(delay, fire)

    # The shell

    def tell(self, event):
        self._hear(event)
        self._wake_in(HOP)

    def hear_soon(self, wake):
        self.later(HOP, lambda: self.tell(wake))

    def _hear(self, event):
        for listener in (self.core.hear, self.conduct.heard):
            listener(event, p.Now(self.world.tick, self.wall))

    def hold(self):
        self.on_hold = True
        self.tell(p.Hold())

    def start(self):
        self.on_hold, self.started = False, self.world.tick if self.on_hold else self.started
        self.tell(p.Start())

    def shut_down(self, timeout):
        self.stop_by = min(self.stop_by or math.inf, self.world.tick + timeout)
        self.tell(p.Shutdown(timeout))

    def _wake_in(self, delay):
        if (at := self.world.tick + delay) < self.wake_at and not self.asking:
            self.wake_at = at
            self.later(delay, lambda: self.wake_at == at and self._turn())

    def _turn(self):
        self.wake_at, self.turns = math.inf, self.turns + 1
        now = p.Now(self.world.tick, self.wall)
        ended, self.ended = self.ended, []
        self._hear(p.Ended(ended, len(self.waiting)))
        commands = self.core.decide(now)
        self.conduct.decided(commands, now)
        for command in commands:
            self._carry_out(command)

    def _carry_out(self, command):
        match command:
            case Poll() | Exchange():
                self.asking, self.wake_at, self.requests = True, math.inf, self.requests + 1
                self.world.serve(self, command, self._answered)
            case p.Launch(claims):
                self.waiting += [(claim, self.world.tick) for claim in claims]
                self._fill()
            case p.Withdraw(keep):
                while len(self.waiting) > keep:
                    self.ended.append((self.waiting.pop()[0], outcomes.Unstarted()))
                    self._wake_in(HOP)
            case p.AskToStop(claim, reason) if claim in self.running:
                self._ask(self.running[claim], reason)
            case p.CancelAll():
                for run in [run for run in self.running.values() if run.coroutine]:
                    self._end_in(self.world.dice.choice([0.001, 0.3, 1]), run, outcomes.Interrupted())
            case p.PassOn(wake):
                self.world.wake_all_but(self, wake)
            case p.Sleep(seconds) if seconds is not None:
                self._wake_in(seconds + HOP)
            case p.Exit():
                self.conduct.exited(self.core)
                self.world.exited(self)

    def _answered(self, answer):
        self.asking = False
        self.tell(answer)

    # The pool

    def _fill(self):
        while self.alive and self.waiting and self.slots_in_use < self.slots:
            self._begin(Run(self.waiting.popleft()[0], self.world.tick, self.coroutines))

    def sweep(self):
        """A caller claims and reports for itself. Only the lease, and an outcome that is refused, are the core's."""
        request = Exchange(queues=self.queues, free=1, busy=self.core.busy)
        receipt = self.stop_by is None and not self.asking and self.world.serve_at_once(self, request)
        for claim in receipt.claims if receipt else ():
            self.tell(p.SweepBegan(claim))
            self._begin(Run(claim, self.world.tick, coroutine=False, swept=True))

    def _begin(self, run):
        self.running[run.claim] = run
        self.world.judge.run_began(self, run)
        if run.claim.timeout is not None:
            self.tell(p.Began(run.claim))
            if run.coroutine:
                self.tell(p.Began(run.claim, on_thread=False))
        self._behave(run)

    def _behave(self, run):
        """The prompt says what kind of job it is. Once the faults have ended, every job is quick and succeeds."""
        dice, poll, kind = self.world.dice, self.world.poll, run.claim.record.prompt if self.world.faulty else "quick"
        length = {
            "quick": dice.choice([0, 0.0001, 0.001]),
            "long": dice.uniform(0, 15 * poll),
            "hours": dice.uniform(1, 3) * HOUR,
            "hang": math.inf,
        }.get(kind, dice.uniform(0, poll))
        if kind == "killer":
            return self.later(length, lambda: self.world.faulty and run.claim in self.running and self.world.kill(self))
        troubles = [
            outcomes.Failed(),
            outcomes.Failed("on purpose", "a traceback", raised=True),
            outcomes.Failed("busy", raised=True, after=round(3000 * poll), output="so far"),
            outcomes.Failed("closed", raised=True, not_before=round(self.wall) + dice.choice([0, 3000 * poll])),
            outcomes.Failed("no use", raised=True, final=True),
            outcomes.Snoozed(round(2000 * poll)),
            outcomes.Completed(result="1", output="text"),
        ]
        if run.coroutine and run.claim.timeout is not None and length > run.claim.timeout / 1000:
            return self._end_in(run.claim.timeout / 1000 + 0.01, run, outcomes.Failed("timeout", raised=True))
        return self._end_in(length, run, dice.choice(troubles) if kind == "flaky" else outcomes.COMPLETED)

    def _ask(self, run, reason):
        run.asked = reason
        if (run.coroutine and reason == "stop") or run.claim.record.prompt == "long":  # those check now and then
            self._end_in(0.01, run, outcomes.Interrupted("so far"))

    def finish_everything(self):
        for run in self.running.values():
            self._end_in(0, run, outcomes.COMPLETED)

    def _end_in(self, length, run, outcome):
        def end():
            if self.running.pop(run.claim, None) is not None:
                self.world.judge.run_ended(self, run, outcome)
                if run.swept:
                    receipt = self.world.serve_at_once(self, Exchange(reports=[(run.claim, outcome)]))
                    unstored = None if receipt and not receipt.locked_reports else (run.claim, outcome)
                    self.tell(p.SweepEnded(run.claim, unstored))
                    return
                self.ended.append((run.claim, outcome))
                if not self.waiting:  # as in the real pool, a slot rings only when it finds nothing more to do
                    self._wake_in(HOP)
                self._fill()

        if length != math.inf:
            self.later(length, end)
