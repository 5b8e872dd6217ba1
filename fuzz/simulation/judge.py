"""What a simulation checks, from what it has seen itself: the runs, the log, and a look at the rows now and then."""

import math
from collections import defaultdict

from diff.definitions import when
from schedule_core._model.outcomes import Completed
from schedule_core._worker.shutdown import CANCEL_TIME

SLACK = 0.25  # seconds in which a healthy worker gets round to anything that it knows of
SUSPICION = 5
_ROWS = """SELECT id, queue, max(scheduled_at, coalesce(delayed_until, 0)), claimed_by, token, losses, stopping,
    coalesce(moved_from, queue), status FROM schedules WHERE status IN ('scheduled', 'paused')"""
_HELD = "SELECT id, token FROM schedules WHERE claimed_by = ?"
_LEASES = "SELECT id, queue, claimed_by, lease_until FROM schedules WHERE claimed_by IS NOT NULL"


class Broken(AssertionError):
    pass


def require(condition, promise, *facts):
    if not condition:
        raise Broken(f"{promise}: {', '.join(map(str, facts))}")


class Judge:
    def __init__(self, world):
        self._world = world
        self.ids = []
        self._touched = {}  # when each schedule last had an entry, or a run of it ended
        self._queue_touched = defaultdict(float)
        self._calm_since = defaultdict(float)  # by process: no fault has slowed it since
        self._harmed_until = defaultdict(lambda: -math.inf)  # by process: a fault may have cost it leases until then
        self._busy_at = defaultdict(float)  # by process: when it last had no free slot
        self._returned = {}  # each claim's outcome, by (id, token)
        self._unstored = {}  # when each outcome that the store has not had yet was ready, and where
        self._lost = set()  # the claims whose leases were taken away, or given up by a shutdown
        self._done = {}  # the token under which each occurrence last returned done
        self._overran, self._reruns = set(), set()
        self._deadlines = {}
        self._freed_at = {}  # by schedule: when its row could be written again
        self._found_locked = defaultdict(lambda: -math.inf)  # by process and schedule: its expired lease
        self.clock_went_back = False
        self.last_done = {}  # by schedule

    # Faults

    def disturb(self, process, length, *, harmful=False):
        until = self._world.tick + length
        self._calm_since[process.name] = max(self._calm_since[process.name], until + self._world.poll)
        if harmful:
            self._harmed_until[process.name] = max(self._harmed_until[process.name], until)

    def disturb_all(self, length, *, harmful=False):
        for process in self._world.processes:
            self.disturb(process, length, harmful=harmful)

    def found_locked(self, process, ids):
        self._found_locked |= {(process.name, id): self._world.tick for id in ids}

    def row_is_free(self, id):
        """Its row can be written again, and a worker that has been refused tries again within a second."""
        self._freed_at[id] = self._world.tick
        for claim, (_, process) in self._unstored.items():
            if claim[0] == id:
                self._unstored[claim] = self._world.tick + 3, process

    def _calm_for(self, process, since):
        return self._world.tick - max(since, self._calm_since[process.name], process.started)

    def _was_harmed(self, name):
        """A lease that could not be renewed runs out within a lease, and its holder knows within a poll."""
        world = self._world
        return world.tick <= self._harmed_until[name] + world.lease / 1000 + 3 * world.poll + 2

    def _had_no_chance_to_renew(self, id, name):
        """Its row has just been locked, and the taker cannot know that."""
        world = self._world
        holder = next(process for process in world.processes if process.name == name)
        told = world.tick < self._found_locked[world.taker, id] + 2 * world.poll
        return not told and self._calm_for(holder, self._freed_at[id]) <= world.poll / 2 + SLACK

    # Runs

    def run_began(self, process, run):
        record, id = run.claim.record, run.claim.id
        for other in self._world.processes:
            for claim in other.running:
                if claim.id == id and claim is not run.claim:
                    explained = other is not process and (id, claim.token) in self._lost
                    require(explained, "no second run without a cause", record, "still runs on", other.name)
        if (token := self._done.get((id, record.occurrence_at))) is not None:
            explained = (id, token) in self._lost or self.clock_went_back
            require(explained, "no second run without a cause", record, "was done under token", token)
        if run.claim.timeout is not None:
            self._deadlines[id, run.claim.token] = run.began + run.claim.timeout / 1000
        self._note_load(process)

    def run_ended(self, process, run, outcome):
        id, token = run.claim.id, run.claim.token
        self._busy_at[process.name] = max(self._busy_at[process.name], self._was_full(process, not run.swept))
        self._returned[id, token], self._touched[id] = outcome, self._world.tick
        self._unstored[id, token] = self._world.tick, process
        if isinstance(outcome, Completed):
            self._done[id, run.claim.record.occurrence_at] = token

    def _note_load(self, process):
        self._busy_at[process.name] = max(self._busy_at[process.name], self._was_full(process, 0))

    def _was_full(self, process, just_ended):
        return self._world.tick * (process.slots_in_use + len(process.waiting) + just_ended >= process.slots)

    def exchanged(self, process, request, receipt, reading):
        for claim, _ in request.reports:
            self._unstored.pop((claim.id, claim.token), None)
        for claim in receipt.claims:
            record = claim.record
            due = record.scheduled_at if claim.id in self._reruns else max(record.occurrence_at, record.scheduled_at)
            require(due <= when(reading), "nothing early", record, reading)

    def exited(self, process):
        late = self._calm_for(process, process.stop_by + CANCEL_TIME * process.coroutines)
        require(late <= SLACK, "a shutdown ends within its timeout", process.name, f"{late:.2f} s late")
        held = {id for id, _ in self._world.sql(f"{_HELD} AND NOT abandoned", process.name)}
        held -= self._world.troubled_rows.keys()
        calm = self._calm_since[process.name] <= self._world.tick and self._harmed_until[process.name] < 0
        require(not (held and calm), "a shutdown costs a schedule nothing", process.name, "still holds", held)

    # The log

    def hear(self, event):
        world, id = self._world, int(event.schedule_id[4:])
        self._touched[id] = world.tick
        for queue in world.limits():
            self._queue_touched[queue] = world.tick
        reason, claim = event.details.get("reason"), (id, event.token)
        if event.kind == "create":
            self.ids.append(id)
            self._reruns |= {id} if "rerun_of" in event.details else set()
        elif event.kind == "dispatch":
            require(isinstance(self._returned.get(claim), Completed), "only what returned is done", event)
            self.last_done[id] = world.tick
        elif event.kind == "timeout":
            self._overran.add(claim)
            require(world.tick >= self._deadlines.get(claim, math.inf), "only an overrun is logged as one", event)
        elif event.kind == "interrupted" or reason == "interrupted":
            self._lost.add(claim)
        elif reason in ("dead", "expired"):
            self._lost.add(claim)
            world.counts[f"leases {reason}"] += 1
            gone = all(process.name != event.worker for process in world.processes)
            excused = reason == "expired" and (self._was_harmed(event.worker) or world.taker_was_not_watching())
            excused = excused or (id in self._freed_at and not gone and self._had_no_chance_to_renew(id, event.worker))
            require(gone or excused, "a healthy worker never loses a lease", event)

    # A look at the rows

    def audit(self):
        world = self._world
        rows, limits = world.sql(_ROWS), world.limits()
        held = defaultdict(int)
        for *_, holder, _, _, _, leased_in, _ in rows:
            held[leased_in] += holder is not None
        for process in world.processes:
            self._note_load(process)
            self._check_promptness(process, rows)
            self._check_leases(process)
            if process.claiming:
                open_queues = {queue for queue in process.queues if held[queue] < limits.get(queue, math.inf)}
                self._check_idleness(process, rows, open_queues, limits)
            elif process.stop_by is not None:
                late = self._calm_for(process, process.stop_by + CANCEL_TIME)
                require(late <= SLACK, "a shutdown ends within its timeout", process.name, "is still there")
        for claim, (since, process) in self._unstored.items():
            stored = not process.alive or self._calm_for(process, since) <= SLACK or claim[0] in world.troubled_rows
            require(stored, "an outcome is stored at once, whatever holds up another", claim, process.name)

    def _check_leases(self, process):
        world = self._world
        running = {claim.id for claim in process.running} | {id for id, _ in self._unstored}
        for id, queue, holder, until in world.sql(_LEASES):
            expired_since = world.tick - (process.wall - until) / 1000
            if id in world.troubled_rows:
                continue
            expired_since = max(expired_since, self._freed_at.get(id, -math.inf) + world.poll / 2)
            if holder == process.name and id in running:
                renewed = self._calm_for(process, expired_since) <= SLACK
                require(renewed, "a healthy worker renews its leases in time", f"sch-{id}", holder)
            elif process.claiming and queue in process.queues and id not in running:
                waited = self._calm_for(process, max(expired_since, self._busy_at[process.name]))
                require(waited <= 4 * world.poll + SLACK, "an expired lease is taken over", f"sch-{id}", process.name)

    def _check_idleness(self, process, rows, open_queues, limits):
        """The bound is a poll where no wake-up is to be expected, and otherwise next to nothing."""
        world, running = self._world, {claim.id for claim in process.running}
        for id, queue, ready, holder, _, losses, _, _, status in rows:
            if status != "scheduled" or holder or losses >= SUSPICION or queue not in open_queues or id in running:
                continue
            if id in world.troubled_rows:
                continue
            ready_since = world.tick - (process.wall - ready) / 1000
            since = max(ready_since, self._touched[id], self._busy_at[process.name], self._freed_at.get(id, -1) + 1)
            since = max(since, self._queue_touched[queue]) if queue in limits else since
            bound = SLACK + (world.poll if world.loses_wake_ups or queue in limits else 0)
            waited = self._calm_for(process, since)
            require(
                waited <= bound, "no slot idle while ordinary work is due", f"sch-{id}", process.name, f"{waited:.2f} s"
            )

    def _check_promptness(self, process, rows):
        world = self._world
        for claim, since in process.waiting:
            require(self._calm_for(process, since) <= SLACK, "no claim waits behind a slow run", claim.record)
        ours = {(id, token): stopping for id, _, _, holder, token, _, stopping, *_ in rows if holder == process.name}
        for claim, run in process.running.items():
            key = claim.id, claim.token
            if (key not in ours or ours[key]) and run.asked is None:
                waited = self._calm_for(process, max(self._touched[claim.id], run.began))
                require(waited <= world.poll + SLACK, "a run learns within a poll that it should end", claim.record)
            if claim.timeout is not None and key in ours and key not in self._overran and not run.coroutine:
                late = self._calm_for(process, run.began + claim.timeout / 1000)
                harmed = self._calm_since[process.name] > run.began  # a note that fails to commit is not repeated
                require(late <= SLACK or harmed, "an overrun is logged", claim.record)

    # The end

    def check_drained(self, healed_at):
        world = self._world
        for record in world.registry.list():
            done = self.last_done.get(int(record.id[4:]), -math.inf) >= healed_at
            if not (record.every and done):
                return record
        return None

    def check_endings(self):
        for record in self._world.registry.list(status=["failed", "dispatched"]):
            last = [event for event in self._world.registry.events(record.id) if event.kind != "rerun"][-1]
            allowed = {"dispatched": ("dispatch",), "failed": ("failed", "missed", "stopped")}[record.status]
            require(last.kind in allowed, "nothing is lost", record, last)
            require(last.kind != "missed" or record.max_lateness is not None, "nothing is lost", record, last)

    def check_idle_calls(self, process, turns, requests, seconds):
        world = self._world
        expected = seconds / world.poll + seconds / (world.lease / 3000) + 3
        require(requests <= expected, "an idle worker makes a bounded number of calls", process.name, requests)
        require(turns <= 3 * expected, "an idle worker makes a bounded number of calls", process.name, f"{turns} turns")
