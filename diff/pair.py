"""The spec beside several real registries, which claim by hand, sweep, and make a driver's own transactions."""

from schedule_core import Done, GiveUp, Retry, ScheduleRegistry, Snooze
from schedule_core._model import outcomes
from schedule_core._model.requests import Claim, Exchange, Takeover
from schedule_spec import Claim as SpecClaim
from schedule_spec import Crash
from tests.rigs.stores import crash, is_postgres, worker_name

from .definitions import span
from .editor import Editor
from .shadow import START

LEASE = 60_000
# What an executor raises, the spec's word for it, and the delay that it asks for.
ENDINGS = {
    "retry": (None, "retry", None),
    "raise": (RuntimeError("on purpose"), "raise", None),
    "retry after": (Retry("busy", after=span(400_000)), "raise", 400_000),
    "snooze": (Snooze(span(400_000)), "snooze", 400_000),
    "snooze briefly": (Snooze(0), "snooze", 0),
    "give up": (GiveUp("no use"), "give_up", None),
}
DRIVERS_OWN = {
    "hand_back": outcomes.Unstarted(),
    "interrupt": outcomes.Interrupted("so far"),
    "abandon": outcomes.Abandoned(),
}


def said(verb):
    """The outcome that the store is told of, if there is one."""
    if verb in ENDINGS:
        return outcomes.not_completed(ENDINGS[verb][0])
    return {"renew": None, "result": outcomes.Completed("1", "text")}.get(verb, outcomes.COMPLETED)


class Pair(Editor):
    def __init__(self, db, queues, lease=LEASE):
        super().__init__(db)
        self.queues, self.lease = list(queues), lease
        self.skews = [0] * len(queues)  # how far each worker's clock is from the others'
        self.now = START
        self.claims = []  # every record ever handed out, stale or not, with the registry that got it
        self.executor = None
        self.workers = [self._open(index) for index in range(len(queues))]

    def _open(self, index):
        return ScheduleRegistry(
            self.db,
            executor=lambda record: self.executor(record),
            now=self.clock,
            autostart=False,
            lease=span(self.lease),
            poll=3600,
            min_interval=0,
            queues=self.queues[index],
            on_event=self.heard.append,
        )

    def close(self):
        self.raw.close()
        for registry in [*self.workers, self.reader]:
            crash(registry)

    def acting(self, index):
        """Worker `index` reads its own clock, and is about to act."""
        self.set_clock(self.now + self.skews[index])
        return self.workers[index]

    def serve(self, index, queues):
        self.acting(index).serve(queues)
        self.queues[index] = queues

    def claim(self, index, limit):
        registry, queues = self.acting(index), self.queues[index]
        records = registry.claim(limit)
        self.tend()
        if limit:
            self.take_over(worker_name(registry), queues)
        self.claimed(records, worker_name(registry), self.lease, limit, queues)
        self.claims += [(registry, record) for record in records]

    def exchange(self, index, free, ahead=0, busy=()):
        """A driver, unlike `claim`, does not tend before each batch, and may claim ahead."""
        registry = self.acting(index)
        request = Exchange(takeover=Takeover(spare=busy), queues=self.queues[index], free=free, ahead=ahead, busy=busy)
        receipt = registry._worker.client.ask(request)
        self.exchanged(registry._worker.client, request, receipt)
        self.claims += [(registry, claim.record) for claim in receipt.claims]

    def report(self, index, verb, record):
        """Worker `index` speaks for a record, which may be stale or another's."""
        registry, id = self.acting(index), int(record.id[4:])
        error, word, after = ENDINGS.get(verb, (None, verb, None))
        if verb == "overrun" or verb in DRIVERS_OWN:
            place = registry._store.read(lambda tx: tx.column("SELECT $PLACE FROM schedules WHERE id = $id", id=id))
            claims = [Claim(id, each, record.token, record) for each in place]
            reports = [(claim, DRIVERS_OWN[verb]) for claim in claims if verb != "overrun"]
            request = Exchange(overran=claims if verb == "overrun" else (), reports=reports)
            return self.exchanged(registry._worker.client, request, registry._worker.client.ask(request))
        if verb == "result":
            accepted, word = registry.complete(record, Done(1, "text")), "complete"
        else:
            accepted = registry.retry(record, error) if verb in ENDINGS else getattr(registry, verb)(record)
        assert accepted == self.reported(worker_name(registry), id, record.token, word, self.lease, after, said(verb))
        return None

    def sweep(self, index, behaviours):
        """The executor takes its behaviour from the list, in turn. The spec follows it call by call."""
        registry, queues = self.acting(index), self.queues[index]
        name, faults, ran = worker_name(registry), [], []

        def follow():
            """Yields the id of each schedule as it is claimed, and returns how many were dispatched."""
            self.tend()
            self.take_over(name, queues)
            open_queues, dispatched = tuple(queue for queue in queues if not self.world.queue(queue).paused), 0
            for id in self.world.line(open_queues):
                changes = self.spec(SpecClaim(name, self.lease, 1, queues, only=id, expired_by=None))
                if changes and changes[-1].kind == "claim":
                    yield id
                    _, word, after = ENDINGS.get(ran[-1], (None, "complete", None))
                    accepted = self.reported(name, id, changes[-1].after.token, word, after=after, said=said(ran[-1]))
                    dispatched += accepted and word == "complete"
            yield f"dispatched {dispatched}"

        def executor(record):
            try:
                self.same_record(record, next(spec))
                self.compare()  # the claim is committed, and no outcome yet
                ran.append(behaviours[len(ran) % len(behaviours)])
                if ran[-1] in ("delete", "pause", "run_now", "stop"):
                    self.control(registry, ran[-1], record.id)
            except BaseException as fault:  # the library would take it for a failed attempt
                faults.append(fault)
                raise
            if error := ENDINGS.get(ran[-1], [None])[0]:
                raise error.with_traceback(None)
            return ran[-1]

        self.executor, spec = executor, follow()
        got = registry.sweep()
        if faults:
            raise faults[0]
        assert f"dispatched {got}" == next(spec)

    def restart(self, index, *, crashed):
        """The worker's process dies, or its registry is disposed in a process that lives on."""
        old = self.acting(index)
        if crashed:
            if not is_postgres(self.db):  # there, nothing proves a death
                self.spec(Crash(worker_name(old)))
            crash(old)
        else:
            old.dispose()
        self.workers[index] = self._open(index)
