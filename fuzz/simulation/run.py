"""One seeded run: a time of faults, then none, after which everything must drain."""

import heapq
import itertools
import math
import random
import sqlite3
from collections import Counter
from contextlib import closing
from hashlib import sha256

from diff.editor import Editor
from diff.shadow import START
from schedule_core import ScheduleError, ScheduleRegistry, verify
from schedule_core._db.base import PATIENCE
from schedule_core._model.requests import ANY_QUEUE, WAKE_HORIZON, Exchange
from schedule_core._store.store import HEAD_START, Observer
from schedule_core._worker.protocol import Serve, StoreFailed
from schedule_spec import Crash

from .judge import Judge, require
from .process import HOP, HOUR, Process
from .users import QUEUES, Unfollowed, Users

FAULTS = (
    *("kill", "freeze", "shutdown", "serve_other_queues", "cut_off", "lock_store", "trouble_a_row", "lose_an_answer"),
    *("step_the_clock", "step_one_clock", "lock_waiting_rows", "hold", "sweep"),
)
MOST_EVENTS = 100_000  # far more than any seed needs
_TIMERS = """SELECT id, queue, CASE WHEN status = 'scheduled' AND claimed_by IS NULL
    THEN max(scheduled_at, coalesce(delayed_until, 0)) END, lease_until FROM schedules"""


class World:
    def __init__(self, db, seed, *, with_spec=True):
        self.dice = dice = random.Random(seed)
        self.tick, self._stepped, self._highest = 0.0, 0, START
        self.poll = dice.choice([1, 1, 5, 30])
        self.lease = round(1000 * self.poll * dice.choice([4, 8, 60]))
        self.faulty, self.loses_wake_ups = True, dice.random() < 0.4
        self.head_start = dice.choice([0, HEAD_START])
        self._slowest_commit = dice.choice([0.001, 0.001, 0.02])
        self._faults = dice.sample(FAULTS, dice.randint(1, 6))  # a few at a time reach deeper than all at once
        self._provable_deaths = dice.random() < 0.6  # as on SQLite; otherwise as on PostgreSQL
        self._locked_until = self._upset_began = self._upset_until = -math.inf
        self.troubled_rows = {}  # by schedule: "locked" by an application, or "poisoned" so that no write succeeds
        self._answers_to_lose, self._dead, self._acting = 0, [], None
        self._queue, self._order, self._names = [], itertools.count(), itertools.count(1)
        self.counts, self.history, self._broken = Counter(), sha256(), []

        self._reading, self._db = START, db
        self.editor = Editor(db) if with_spec else Unfollowed()
        self.registry = ScheduleRegistry(db, now=lambda: self._reading / 1000, min_interval=0, on_event=self._hear)
        self.store, self._raw = self.registry._store, sqlite3.connect(db)
        self.store.observer = Observer(self._announce, lambda tokens: None)
        database = self.store.database  # only what the operating system would do is replaced
        database.enrol, database.dead, database.forget = (
            lambda name: None,
            self._dead.copy,
            lambda _: self._dead.clear(),
        )
        self.judge, self.users, self.processes = Judge(self), Users(self), []

    def close(self):
        self._raw.close()
        self.registry.dispose()
        if isinstance(self.editor, Editor):
            self.editor.raw.close()
            self.editor.reader.dispose()

    # Time

    @property
    def wall(self):
        return START + self.tick * 1000 + self._stepped

    def after(self, delay, action):
        """What falls at one instant happens in an order that the seed chooses."""
        heapq.heappush(self._queue, (self.tick + delay, self.dice.random(), next(self._order), action))

    def every(self, mean, action):
        def again():
            if action() is not False:
                self.after(self.dice.uniform(0.2, 1.8) * mean, again)

        self.after(self.dice.uniform(0, mean), again)

    def run_for(self, seconds):
        end = self.tick + seconds
        while self._queue[0][0] <= end:
            self.tick, _, _, action = heapq.heappop(self._queue)
            self.counts["events"] += 1
            require(self.counts["events"] < MOST_EVENTS, "a worker never spins", f"at {self.tick:.3f} s")
            action()
            if self._broken:
                raise self._broken[0]
        self.tick = end

    def _read_clock(self, process=None):
        self._acting, self._reading = process, math.floor(self.wall if process is None else process.wall)
        self._highest = max(self._highest, self._reading)
        self.editor.set_clock(self._reading)

    # The store

    def sql(self, statement, *parameters):
        with closing(self._raw.execute(statement, parameters)) as cursor:
            return cursor.fetchall()

    def limits(self):
        return dict(self.sql("SELECT name, max_leases * NOT paused FROM schedule_queues WHERE max_leases NOT NULL")) | {
            name: 0 for (name,) in self.sql("SELECT name FROM schedule_queues WHERE paused")
        }

    def serve(self, process, request, answered):
        """A request waits for the lock, takes effect at one instant, and is answered a little later."""
        writes = isinstance(request, Exchange) or bool(self._dead)
        wait = max(0, self._locked_until - self.tick) if writes else 0
        if isinstance(request, Exchange) and request.at is not None:  # the real store waits for its clock, too
            wait, request = max(wait, (request.at - process.wall) / 1000), request._replace(at=None)

        def answer(result):
            process.later(self.dice.uniform(HOP, self._slowest_commit), lambda: answered(result))

        def take_effect():
            if error := self._refusal(process, request, writes):
                return answer(self._failure(error))
            result = self._perform(process, request)
            if self._answers_to_lose and isinstance(request, Exchange):  # it has committed, but the worker cannot know
                self._answers_to_lose -= 1
                self.judge.disturb(process, 3 * self.lease / 1000, harmful=True)
                result = self._failure(ScheduleError("store_error", "no answer"))
            if self.dice.random() < 0.05:  # so that a wake-up overtakes the answer
                self.after(0, self._user_acts)
            return answer(result)

        process.later(min(wait, PATIENCE) + self.dice.uniform(HOP, self._slowest_commit), take_effect)

    def serve_at_once(self, process, request):
        """For a caller's own thread. None if the store refuses."""
        return None if self._refusal(process, request, writes=True) else self._perform(process, request)

    def _refusal(self, process, request, writes):
        if writes and self.tick < self._locked_until:
            return ScheduleError("store_busy", "locked")
        if self.tick < process.cut_off_until:
            return ScheduleError("store_error", "cut off")
        return RuntimeError("poisoned") if "poisoned" in self._troubles_of(request).values() else None

    def _troubles_of(self, request):
        reports = request.reports if isinstance(request, Exchange) else ()
        return {claim: self.troubled_rows[claim.id] for claim, _ in reports if claim.id in self.troubled_rows}

    def _failure(self, error):
        self.counts["failed commits"] += 1
        return StoreFailed(error)

    def _perform(self, process, request):
        self._read_clock(process)
        if not isinstance(request, Exchange):
            survey = process.client.ask(request)
            if request.maintain:
                self.editor.tend()
            return survey
        request, passed_over = self._around_locked_rows(request)
        receipt = process.client.ask(request)
        self.judge.exchanged(process, request, receipt, self._reading)
        self.editor.exchanged(process.client, request, receipt)
        self.editor.compare_log()
        self.counts["claims"] += len(receipt.claims)
        self.judge.found_locked(process, passed_over.get("locked_leases", ()))
        return receipt._replace(**passed_over)

    def _around_locked_rows(self, request):
        """As PostgreSQL would: returns what is left of the request, and what its receipt says of the rest."""
        locked = {id for id, trouble in self.troubled_rows.items() if trouble == "locked"}
        if not locked:
            return request, {}
        rows = [row for row in self.sql(_TIMERS) if row[0] in locked and row[1] in request.queues]
        expired = {id for id, _, _, until in rows if request.takeover and until and until <= self._reading}
        passed_over = {
            "locked_reports": [report for report in request.reports if report[0].id in locked],
            "locked_renewals": any(claim.id in locked for claim in request.renew or ()),
            "locked_work": any(ready and ready <= self._reading for _, _, ready, _ in rows) and request.free > 0,
            "locked_leases": expired,
        }
        return request._replace(
            reports=[report for report in request.reports if report[0].id not in locked],
            renew=request.renew and [claim for claim in request.renew if claim.id not in locked],
            takeover=request.takeover and request.takeover._replace(spare={*request.takeover.spare, *locked}),
            busy={*request.busy, *locked},
        ), passed_over

    def _hear(self, event):
        self.history.update(repr((*event[:-1], sorted(event.details.items()))).encode())
        self.editor.heard.append(event)
        try:
            self.judge.hear(event)
        except Exception as error:  # the library would only log what a hook raises
            self._broken.append(error)

    def _announce(self, wake):
        others = [process for process in self.processes if process is not self._acting]
        if self._acting is not None:
            self._acting.hear_soon(wake)
        if others and wake.due <= self._reading and wake.tag != ANY_QUEUE and self.dice.random() < 0.7:
            self._entrust(self.dice.choice(others), wake)
        elif wake.due - self._reading < WAKE_HORIZON:
            self.wake_all_but(self._acting, wake)

    def _entrust(self, process, wake):
        """It stands for whichever of the few is well. If it is not, the work is seen to as if by the other."""
        since = self.tick
        process.hear_soon(wake._replace(to_few=True))
        self.after(0.1, lambda: (process.alive and process.frozen_until < since) or self.wake_all_but(process, wake))

    def wake_all_but(self, sender, wake):
        for process in self.processes:
            if process is not sender and not (self.loses_wake_ups and self.dice.random() < 0.5):
                process.hear_soon(wake)

    # Processes

    def spawn(self, queues=None):
        dice = self.dice
        queues = queues or dice.choice([QUEUES, QUEUES, QUEUES[:1]])
        process = Process(self, f"w{next(self._names)}", queues, dice.choice([1, 2, 3, 8]), dice.random() < 0.4)
        self.processes.append(process)
        self.judge.disturb(process, self._locked_until - self.tick)
        if any(abs(other.skew) > self.lease for other in self.processes):
            self.judge.disturb(process, math.inf, harmful=True)

    def _remove(self, process):
        process.alive = False
        self.processes.remove(process)
        if self._provable_deaths:
            self._dead.append(process.name)
            self.editor.spec(Crash(process.name))
        self.after(self.dice.uniform(0, 2 * self.poll), lambda: self.faulty and self.spawn())

    def exited(self, process):
        self.judge.exited(process)
        self._remove(process)

    @property
    def taker(self):
        return self._acting.name

    def taker_was_not_watching(self):
        """A worker that started during an upset, or just after it, cannot know of it."""
        return self._upset_began <= self._acting.started and self.tick <= self._upset_until + 3 * self.poll

    # Faults

    def _fault(self):
        if self.faulty and self.processes:
            fault = self.dice.choice(self._faults)
            self.counts[fault.replace("_", " ")] += 1
            getattr(self, fault)(self.dice.choice(self.processes))
        return self.faulty

    def _a_while(self):
        return self.dice.choice([0.3 * self.poll, 3 * self.poll, min(1.5 * self.lease / 1000, 15 * self.poll)])

    def kill(self, process):
        self._remove(process)

    def freeze(self, process):
        process.frozen_until = max(process.frozen_until, self.tick + self._a_while())
        self.judge.disturb(process, process.frozen_until - self.tick, harmful=True)

    def shutdown(self, process):
        timeout = self.dice.choice([0, self.poll, 6 * self.poll])
        process.later(0, lambda: process.shut_down(timeout))

    def serve_other_queues(self, process):
        process.queues = self.dice.choice([QUEUES, QUEUES[:1], QUEUES[1:]])
        self.judge.disturb(process, -self.poll)
        process.later(0, lambda: process.tell(Serve(process.queues)))

    def cut_off(self, process):
        process.cut_off_until = max(process.cut_off_until, self.tick + self._a_while())
        self.judge.disturb(process, process.cut_off_until - self.tick, harmful=True)

    def lock_store(self, _):
        """It holds up every worker alike, so none may lose a lease to it."""
        self._upset(self._a_while())
        self._locked_until = self._upset_until

    def trouble_a_row(self, process):
        """It holds up that schedule's outcome, and nothing else."""
        for claim in list(process.running)[:1]:
            self.troubled_rows[claim.id] = self.dice.choice(["locked", "poisoned"])
            self.after(4 * self._a_while(), lambda id=claim.id: self._untrouble(id))
            if self.troubled_rows[claim.id] == "poisoned" and len(process.running) > 1:
                process.finish_everything()  # so that its outcome shares a write with others

    def lock_waiting_rows(self, _):
        for id in [id for id, _, ready, _ in self.sql(_TIMERS) if ready and id not in self.troubled_rows][-2:]:
            self.troubled_rows[id] = "locked"
            self.after(self._a_while(), lambda id=id: self._untrouble(id))

    def hold(self, process):
        """It claims no more for a while, as when it only sweeps."""
        process.later(0, process.hold)
        process.later(self.dice.uniform(0, 2 * self.poll), process.sweep)
        process.later(self._a_while(), process.start)

    def sweep(self, process):
        for _ in range(3):
            process.later(self.dice.uniform(0, self.poll), process.sweep)

    def _untrouble(self, id):
        if self.troubled_rows.pop(id, None):
            self.judge.row_is_free(id)

    def lose_an_answer(self, _):
        self._answers_to_lose += 1

    def step_the_clock(self, _):
        """The machine's clock steps, or it sleeps. That may cost no worker a lease."""
        if self.tick > self._upset_until + 4 * self.poll:  # each worker must have a poll in which to notice
            step = round(1000 * self.dice.choice([2 * self.poll, 2 * self.lease / 1000, 5 * HOUR]))
            self._stepped += self.dice.choice([step, step, -step, -self._stepped])
            self.judge.clock_went_back |= self.wall < self._highest
            self._upset(0)

    def step_one_clock(self, process):
        """Workers' clocks must agree to well within a lease. Beyond that, leases may be lost, but nothing else."""
        process.skew = self.dice.choice([-1, 1]) * self.dice.choice(
            [self.lease // 20, self.lease // 20, 2 * self.lease]
        )
        self.judge.clock_went_back = True
        self.judge.disturb_all(
            0 if abs(process.skew) < self.lease else math.inf, harmful=abs(process.skew) > self.lease
        )

    def _upset(self, length):
        if self.tick > self._upset_until + 3 * self.poll:
            self._upset_began = self.tick
        self._upset_until = max(self._upset_until, self.tick + length)
        self.judge.disturb_all(self._upset_until - self.tick)

    # The whole run

    def _user_acts(self):
        if self.faulty and self.tick >= self._locked_until:
            self._read_clock()
            self.users.act()
        return self.faulty

    def _audit(self):
        self.judge.audit()
        if self.dice.random() < 0.25:
            self._read_clock()
            self.editor.compare()

    def _heal(self):
        self.faulty, self._answers_to_lose = False, 0
        self.run_for(max([self._locked_until, *(p.frozen_until for p in self.processes), self.tick]) - self.tick)
        for id in list(self.troubled_rows):
            self._untrouble(id)
        for process in self.processes:
            process.skew, process.cut_off_until = 0, -math.inf
            process.finish_everything()
            process.later(0, process.start)
        self.run_for(self.poll)
        ((latest,),) = self.sql(
            "SELECT max(max(scheduled_at, coalesce(delayed_until, 0), coalesce(lease_until, 0))) FROM schedules"
        )
        self._stepped += max(0, math.ceil(max(latest or 0, self._highest) - self.wall))
        self._upset(0)
        self._read_clock()
        self.users.let_everything_run()
        self.spawn(QUEUES)
        self.judge.disturb_all(0)

    def run(self):
        dice, poll = self.dice, self.poll
        for _ in range(dice.randint(1, 3)):
            self.spawn()
        self.every(poll * dice.choice([1, 2]), self._user_acts)
        self.every(poll * dice.choice([2, 5]), self._fault)
        self.every(poll, self._audit)
        self.run_for(poll * (150 if poll == 30 and dice.random() < 0.05 else 20))
        self._heal()
        healed_at = self.tick
        while (left := self.judge.check_drained(healed_at)) is not None:
            require(self.tick < healed_at + 30 * poll + 120, "nothing is lost: everything drains", left)
            self.run_for(poll)
        self._read_clock()
        self.users.delete_what_recurs()
        self.run_for(poll)
        before = [(process, process.turns, process.requests) for process in self.processes]
        self.run_for(4 * poll)
        for process, turns, requests in before:
            self.judge.check_idle_calls(process, process.turns - turns, process.requests - requests, 4 * poll)
            process.shut_down(poll)
        self.run_for(1)
        require(not self.processes, "a shutdown ends within its timeout", "an idle worker is still there")
        self._read_clock()
        self.judge.check_endings()
        self.editor.compare()
        require(not (violations := verify(self._db)), "the log obeys the spec", *violations)
