"""The library's front door. It checks arguments, and hands each call to the store or the driver."""

import atexit
import builtins
import os
import platform
import re
import signal
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime, tzinfo
from queue import Empty, SimpleQueue
from typing import Any, Self, Unpack

from ._db import Location
from ._model import definition
from ._model.definition import Arguments, RuleArguments, check_names, define, reference, whole_number
from ._model.errors import InputError, ScheduleError, shown
from ._model.previews import upcoming
from ._model.records import Event, JobSpec, ScheduleRecord, Stats, Status
from ._model.times import Duration, Moment, duration, to_datetime
from ._runtime.clock import Clock
from ._runtime.forking import ForkAware, watch
from ._store import Store
from ._store import claim as claiming
from ._store import edit as editing
from ._store import finish as outcomes
from ._store import prune as pruning
from ._store import read as reading
from ._store.maintain import Survey
from ._store.read import NO_LIMIT
from ._store.transaction import Transaction
from ._worker.driver import Driver
from ._worker.executor import Caller, Executor, describe, is_async, working_for
from ._worker.thread_pool import Slots


class ScheduleRegistry(ForkAware):
    """Durable schedules in a SQLite file or a PostgreSQL database, shared by any number of processes.

    With an `executor` it runs them as they fall due; without one it only manages them. It is thread-safe,
    and may be used from inside its own executor. Durations are seconds or timedeltas.
    """

    def __init__(
        self,
        db: Location,
        *,
        executor: Executor | None = None,
        now: Callable[[], float] | None = None,
        autostart: bool = True,
        lease: Duration = 60,
        poll: Duration = 1,
        concurrency: int = 8,
        min_interval: Duration = 300,
        queues: Iterable[str] = ("default",),
        retention: Duration | None = None,
        on_event: Callable[[Event], object] | None = None,
        create: bool = True,
    ) -> None:
        self._lease, self._poll = duration(lease, "lease"), duration(poll, "poll") / 1000
        self._concurrency = whole_number(concurrency, "concurrency")
        self._min_interval = duration(min_interval, "min_interval", least=0)
        self._queues = sorted({definition.name(queue, "queue") for queue in _several(queues, "queues")})
        age = None if retention is None else duration(retention, "retention", least=0)
        if on_event is not None and (not callable(on_event) or is_async(on_event)):
            raise InputError("invalid_rule", "on_event must be a function; an async one needs AsyncScheduleRegistry")
        self._caller = None if executor is None else self._make_caller(executor)
        self._store = Store(db, Clock(now), create=create, on_event=on_event)
        self._retention = None if age is None else pruning.Retention(self._store, age)
        self._closed = False
        self._become_a_worker()
        watch(self)
        if autostart:
            self.start()

    # Managing schedules

    def create(
        self,
        prompt: str,
        *,
        after: Duration | None = None,
        at: Moment | None = None,
        every: Duration | None = None,
        cron: str | None = None,
        time_zone: str | tzinfo | None = None,
        start: Moment | None = None,
        until: Moment | None = None,
        job: JobSpec | None = None,
        payload: Any = None,
        created_by: str | None = None,
        key: str | None = None,
        queue: str = "default",
        max_attempts: int | None = None,
        timeout: Duration | None = None,
        max_lateness: Duration | None = None,
        connection: Any = None,
    ) -> ScheduleRecord:
        """Store a schedule with exactly one of `after`, `at`, `every` and `cron`.

        If an unfinished schedule has this `key`, that one is returned, updated if its definition differs.
        With `connection`, the change is part of the application's own transaction.
        """
        rule = (after, at, every, cron, time_zone, start, until)
        limits = (max_attempts, timeout, max_lateness)
        item = define(self._min_interval, prompt, *rule, job, payload, created_by, key, queue, *limits)
        return self._edit(connection, lambda tx: editing.create(tx, [item])[0])

    def create_many(self, items: Iterable[Mapping[str, Any]], *, connection: Any = None) -> builtins.list[str]:
        """Store all of these or none. Each dict holds `create`'s arguments. Returns the ids, in order."""
        defined = definition.define_many(self._min_interval, items)
        return [f"sch-{number}" for number in self._store.edit(connection, editing.create, defined)]

    def get(self, id: str) -> ScheduleRecord | None:
        """The schedule with this id, or the unfinished one with this key."""
        return self._store.read(reading.get, reference(id))

    def list(
        self,
        *,
        status: str | Iterable[str] | None = None,
        created_by: str | None = None,
        limit: int | None = None,
        after_id: str | None = None,
    ) -> builtins.list[ScheduleRecord]:
        """Unfinished schedules, in creation order. `status` selects one status, several, or "all"."""
        after = 0 if after_id is None else reference(after_id)
        if isinstance(after, str):
            raise InputError("invalid_rule", f"after_id must be an id like 'sch-1', not {shown(after_id)}")
        creator = None if created_by is None else definition.name(created_by, "created_by")
        return self._store.read(reading.page, _statuses(status), creator, after, _limit(limit))

    def update(self, id: str, **changes: Unpack[Arguments]) -> ScheduleRecord:
        """Change any of `create`'s arguments; None clears one. A new rule counts from now."""
        check_names(changes, Arguments.__annotations__)
        return self._edit(None, editing.update, reference(id), changes, self._min_interval)

    def delete(self, id: str, *, connection: Any = None) -> bool:
        """Cancel a schedule, even in mid-run. False if it is unknown or already finished."""
        return self._store.edit(connection, editing.delete, reference(id))

    def pause(self, id: str) -> ScheduleRecord:
        """Hold a schedule until `resume`. A run in flight goes on."""
        return self._edit(None, editing.pause, reference(id))

    def resume(self, id: str) -> ScheduleRecord:
        """Let a paused schedule run again. A recurring one does not make up for its pause."""
        return self._edit(None, editing.resume, reference(id))

    def run_now(self, id: str) -> ScheduleRecord:
        """Make a one-shot due, or give a recurring schedule one extra occurrence, off its grid."""
        return self._edit(None, editing.run_now, reference(id))

    def preview(self, count: int = 5, **rule: Unpack[RuleArguments]) -> builtins.list[datetime]:
        """The first times at which a schedule with this rule would run. Stores nothing."""
        return upcoming(count, rule, self._store.read(lambda tx: tx.now), self._min_interval)

    def events(
        self, id: str | None = None, *, limit: int | None = None, after_seq: int | None = None
    ) -> builtins.list[Event]:
        """The log, oldest first: all of it, or one schedule's. Follow it by passing the last `seq` seen."""
        after = 0 if after_seq is None else whole_number(after_seq, "after_seq", least=0)
        return self._store.read(reading.events, None if id is None else reference(id), after, _limit(limit))

    def stats(self) -> Stats:
        """Counts by status, how far behind the workers are, and who holds leases."""
        return self._store.snapshot(reading.stats)

    def prune(self, older_than: Duration, *, progress: Callable[[int], None] | None = None) -> int:
        """Remove finished schedules and log entries that are at least this old. Returns how many schedules.

        `progress` hears how many more schedules have been looked at.
        """
        return pruning.prune(self._store, duration(older_than, "older_than", least=0), progress)

    # Running them

    def start(self) -> None:
        """Start the driver, if there is an executor: after `autostart=False`, or in the child of a fork."""
        if self._driver is not None and not self._driver.claiming and not self._driver.stopping:
            self._driver.start()
            atexit.register(self._at_exit)

    def sweep(self) -> int:
        """Try once, on this thread, each schedule that is claimable now. Returns how many were dispatched."""
        driver = self._driver
        if driver is None:
            return 0
        self._tend(wait=True)
        dispatched = 0
        for place in self._store.read(claiming.claimable, self._worker):
            if driver.stopping or driver is not self._driver:
                break
            for record in self._claim(1, only=place):
                dispatched += driver.run_here(record)
        return dispatched

    def claim(self, limit: int = 1) -> builtins.list[ScheduleRecord]:
        """Lease due schedules, for a host that runs its own loop. It must `complete` or `retry` each one."""
        limit = whole_number(limit, "limit", least=0)
        return self._claim(limit, takeovers=self._tend().first_expiry is not None)

    def next_due(self) -> datetime | None:
        """When the first unclaimed schedule in this registry's queues can be claimed. It may be past."""
        ready = self._store.read(claiming.next_ready, self._worker, ())
        return None if ready is None else to_datetime(ready)

    def renew(self, rec: ScheduleRecord) -> bool:
        """Extend a claim's lease. False if that lease is no longer the current one."""
        return self._ours(rec) and self._store.write(outcomes.renew, self._worker.name, [rec], self._lease) == 1

    def complete(self, rec: ScheduleRecord) -> bool:
        """Record that a claim's work is done. False if that lease is no longer the current one."""
        return self._ours(rec) and self._store.write(outcomes.complete, self._worker.name, [rec]) == 1

    def retry(self, rec: ScheduleRecord, error: BaseException | str | None = None) -> bool:
        """Record a failed attempt, with `error` as `last_error`. False if that lease is no longer current."""
        if not isinstance(error, BaseException | str | None):
            raise InputError("invalid_rule", f"error must be an exception or text, not {shown(error)}")
        reason = None if error is None else describe(error)
        return self._ours(rec) and self._store.write(outcomes.retry, self._worker.name, {rec: reason}) == 1

    def run_forever(self, drain: Duration = 10) -> None:
        """Block until SIGINT, SIGTERM or `dispose`. A signal disposes, giving running work `drain` to end."""
        duration(drain, "drain", least=0)
        wake: SimpleQueue[None] = SimpleQueue()  # unlike an Event, it is safe to use in a signal handler
        self._sleepers.append(wake)
        handlers = {}
        try:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    handlers[number] = signal.signal(number, lambda *_: wake.put(None))
            self.start()
            while not self._closed:
                with suppress(Empty):
                    wake.get(timeout=1)  # on Windows, only a wait that ends lets a handler run
                    break
        finally:
            self._sleepers.remove(wake)
            for number, handler in handlers.items():
                signal.signal(number, handler)
        self.dispose(drain)

    def dispose(self, timeout: Duration = 10) -> None:
        """Stop claiming, wait up to `timeout` for running work, and close. Calling it again does nothing."""
        seconds, driver = duration(timeout, "timeout", least=0) / 1000, self._driver
        if driver is not None:
            driver.stop(seconds)
            if working_for.get() is driver.slots:  # it cannot wait for the very run that has called it
                threading.Thread(target=self._dispose_from_outside, args=(timeout,), daemon=False).start()
                return
            driver.join()
        with self._closing:
            if self._closed:
                return
            holds = self._has_claimed or (driver is not None and bool(driver.busy()))
            if self._has_claimed:
                with suppress(ScheduleError):
                    holds = self._store.read(claiming.holds, self._worker)
            self._store.database.close(self._lease / 1000 if holds else 0)
            self._closed = True
        atexit.unregister(self._at_exit)
        for wake in self._sleepers.copy():
            wake.put(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.dispose()

    @property
    def location(self) -> str:
        """The store's path, or its URL without user or password."""
        return self._store.database.name

    def __repr__(self) -> str:
        return f"<ScheduleRegistry {self.location}>"

    # The asyncio front replaces these two

    def _make_caller(self, executor: Executor) -> Caller:
        return Caller(executor, None)

    def _make_slots(self, ring: Callable[[], None]) -> Slots:
        assert self._caller is not None
        return Slots(self._caller, self._concurrency, ring)

    # The rest is private

    def _become_a_worker(self) -> None:
        host = re.sub(r"[^A-Za-z0-9-]", "", platform.node().partition(".")[0])[:24]
        name = f"{host or 'host'}-{os.getpid()}-{os.urandom(6).hex()}"
        self._worker = claiming.Worker(name, self._lease, self._queues)
        self._has_claimed = False
        self._closing = threading.Lock()
        self._sleepers: builtins.list[SimpleQueue[None]] = []
        self._driver: Driver | None = None
        if self._caller is not None:
            self._driver = Driver(self._store, self._worker, self._make_slots, self._poll, self._tend)

    def in_child(self) -> None:
        if self._driver is not None:
            self._driver.slots.closed = True
        self._store.observer = None
        atexit.unregister(self._at_exit)
        self._become_a_worker()

    def _at_exit(self) -> None:
        self.dispose(0)  # so that work which has just finished is not run again

    def _dispose_from_outside(self, timeout: Duration) -> None:
        working_for.set(None)
        self.dispose(timeout)

    def _edit(self, connection: Any, work: Callable[..., int], *args: Any) -> ScheduleRecord:
        record = self._store.edit(connection, lambda tx: reading.get(tx, work(tx, *args)))
        assert record is not None
        return record

    def _tend(self, *, wait: bool = False) -> Survey:
        survey = self._store.tend()
        if self._retention is not None:
            self._retention.enforce(survey.now, wait=wait)
        return survey

    def _claim(
        self, limit: int, *, takeovers: bool = True, only: claiming.Place | None = None
    ) -> builtins.list[ScheduleRecord]:
        records: builtins.list[ScheduleRecord] = []

        def work(tx: Transaction) -> claiming.Batch:
            busy = self._driver.busy() if self._driver else []
            busy += [record._number for record in records] if takeovers else []
            expired_by = tx.now if takeovers else None
            return claiming.claim(tx, self._worker, limit - len(records), busy=busy, expired_by=expired_by, only=only)

        self._store.database.enrol(self._worker.name)
        self._has_claimed = True
        while len(records) < limit:
            batch = self._store.write(work)
            records += batch.records
            if not batch.more:
                break
        return records

    def _ours(self, rec: ScheduleRecord) -> bool:
        if not isinstance(rec, ScheduleRecord):
            raise InputError("invalid_rule", f"expected a record from claim(), not {shown(rec)}")
        return rec.claimed_by == self._worker.name


def _several(value: object, name: str) -> Iterable[Any]:
    if not isinstance(value, Iterable):
        raise InputError("invalid_rule", f"{name} must be a name or a list of names, not {shown(value)}")
    return [value] if isinstance(value, str) else value


def _limit(limit: int | None) -> int:
    return NO_LIMIT if limit is None else whole_number(limit, "limit", least=0)


def _statuses(status: str | Iterable[str] | None) -> set[Status]:
    if status is None:
        return {Status.SCHEDULED, Status.OVERDUE, Status.PAUSED}
    names = {str(name).strip().lower().replace("canceled", "cancelled") for name in _several(status, "status")}
    for name in names - {*Status, "all"}:
        raise InputError("invalid_rule", f"status must be one of {', '.join(Status)} or all, not {shown(name)}")
    return set(Status) if "all" in names else set(map(Status, names))
