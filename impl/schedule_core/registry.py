"""The library's front door. It checks arguments, and hands each call to the store or the worker."""

import builtins
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, tzinfo
from types import EllipsisType
from typing import Any, Literal, Self, Unpack

from ._db import Location
from ._model import checks
from ._model.checks import check_names, whole_number
from ._model.definition import Arguments, Requeue, RuleArguments, check_requeue, define, define_many, reference
from ._model.errors import ErrorCode, InputError, ScheduleError, shown
from ._model.limits import CatchUp
from ._model.outcomes import COMPLETED, Done, completed, not_completed
from ._model.previews import upcoming
from ._model.records import Event, JobSpec, ScheduleRecord, Stats
from ._model.selection import in_order, select
from ._model.sets import Change, define_set
from ._model.times import Duration, Moment, duration, instant, to_datetime
from ._monitor import Monitor
from ._runtime.clock import Clock
from ._store import claim, declared, edit, listing, log, prune, read, rules, sets
from ._store.queues import set_queue
from ._store.sharing import SharedCommits
from ._store.store import Store
from ._worker.executor import Caller, Executor, is_async
from ._worker.thread_pool import ThreadPool
from ._worker.worker import Hosted, Options, Worker


class ScheduleRegistry(Monitor):
    """Durable schedules in a SQLite file or a PostgreSQL database, shared by any number of processes.

    With an `executor` it runs them as they fall due; without one it only manages them. It is thread-safe,
    and may be used from inside its own executor. Durations are seconds, timedeltas or text like "10m".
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
        retention_created_by: str | None = None,
        on_event: Callable[[Event], object] | None = None,
        create: bool = True,
    ) -> None:
        self._min_interval = duration(min_interval, "min_interval", least=0)
        served, age = _queue_names(queues), None if retention is None else duration(retention, "retention", least=0)
        creator = _optional_name(retention_created_by, "created_by")
        if on_event is not None and (not callable(on_event) or is_async(on_event)):
            raise InputError("invalid_rule", "on_event must be a function; an async one needs AsyncScheduleRegistry")
        given: object = executor
        hosted = given if isinstance(given, Hosted) else None
        options = Options(
            caller=None if given is None else Caller(hosted.executor if hosted else given, may_be_async=bool(hosted)),
            make_pool=hosted.make_pool if hosted else ThreadPool,
            concurrency=whole_number(concurrency, "concurrency"),
            lease=duration(lease, "lease"),
            poll=duration(poll, "poll") / 1000,
            retention=None,
        )
        try:
            self._store = Store(db, Clock(now), create=create, on_event=on_event)
        except ScheduleError as error:
            if error.code is ErrorCode.STORE_BUSY:  # what opens lazily may do so inside its caller's own transaction
                error.add_note("A new store cannot be made during your own transaction: use it once at start-up.")
            raise
        self._shared_commits = SharedCommits(self._store)
        if age is not None:
            options = options._replace(retention=prune.Retention(self._store, age, creator))
        self._worker = Worker(self._store, options, served)
        if autostart:
            self.start()

    # Making and changing schedules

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
        backoff: Sequence[Duration] | Duration | None = None,
        catch_up: CatchUp | None = None,
        spread: Duration | None = None,
        requeue: Requeue = "if_changed",
        connection: Any = None,
    ) -> ScheduleRecord:
        """Store a schedule with exactly one of `after`, `at`, `every` and `cron`.

        If an unfinished schedule has this `key`, that one is returned, updated if its definition differs.
        `requeue` says when such a one-shot counts its time from now again.
        With `connection`, the change is part of the application's own transaction.
        """
        given = {name: value for name, value in locals().items() if value is not None and name in _ARGUMENTS}
        item = define(self._min_interval, **given | {"queue": queue})
        check_requeue(requeue)
        if key is None and connection is None and not self._store.has_hook:  # a hook is called on the caller's thread
            return self._shared_commits.create(item)
        return self._edit(connection, lambda tx: edit.create(tx, [item], requeue)[0])

    def create_many(self, items: Iterable[Mapping[str, Any]], *, connection: Any = None) -> builtins.list[str]:
        """Store all of these or none. Each dict holds `create`'s arguments. Returns the ids, in order."""
        defined = define_many(self._min_interval, items)
        return [f"sch-{number}" for number in self._store.edit(connection, edit.create, defined)]

    def update(self, id: str, *, connection: Any = None, **changes: Unpack[Arguments]) -> ScheduleRecord:
        """Change any of `create`'s arguments; None clears one. A new rule counts from now, and costs no owed run."""
        check_names(changes, _ARGUMENTS)
        return self._edit(connection, edit.update, reference(id), changes, self._min_interval)

    def delete(self, id: str, *, connection: Any = None) -> bool:
        """Cancel a schedule, even in mid-run. False if it is unknown or already finished."""
        return self._store.edit(connection, edit.delete, reference(id))

    def pause(self, id: str, *, by: str | None = None, connection: Any = None) -> ScheduleRecord:
        """Hold a schedule until `resume`. A run in flight goes on. With `by`, see `resume`."""
        return self._edit(connection, edit.pause, reference(id), _optional_name(by, "by"))

    def resume(self, id: str, *, by: str | None = None, connection: Any = None) -> ScheduleRecord:
        """Let a paused schedule run again. A recurring one does not make up for its pause.

        `by` is a name for a caller who may undo only its own pause. It is refused if anybody else has paused it.
        """
        return self._edit(connection, edit.resume, reference(id), _optional_name(by, "by"))

    def run_now(self, id: str, *, connection: Any = None) -> ScheduleRecord:
        """Make a one-shot due, or give a recurring schedule one extra occurrence, off its grid."""
        return self._edit(connection, edit.control, reference(id), rules.run_now)

    def rerun(self, id: str, *, occurrence_at: Moment | None = None, connection: Any = None) -> ScheduleRecord:
        """Repeat a finished one-shot, or one past occurrence of a recurring schedule, as a new one-shot due now."""
        occurrence = None if occurrence_at is None else instant(occurrence_at, "occurrence_at", None)
        return self._edit(connection, edit.rerun, reference(id), occurrence)

    def stop(self, id: str, *, connection: Any = None) -> bool:
        """Ask the run in flight to end, in whichever process it is. False if nothing is running.

        Unless the run completes all the same, its occurrence is given up.
        """
        return self._store.edit(connection, edit.stop, reference(id))

    def set_queue(
        self,
        name: str,
        *,
        limit: int | EllipsisType | None = ...,
        paused: bool | None = None,
        on_demand: bool | None = None,
    ) -> None:
        """Store what is given, for all workers. `limit` caps the queue's runs across all machines; None lifts it."""
        flags = {"paused": paused, "on_demand": on_demand}
        columns: dict[str, int | None] = {k: checks.flag(v, k) for k, v in flags.items() if v is not None}
        if limit is not ...:
            columns["max_leases"] = None if limit is None else whole_number(limit, "limit")
        self._store.edit(None, set_queue, checks.name(name, "queue"), columns)

    def apply(
        self, name: str, schedules: Iterable[Mapping[str, Any]], *, dry_run: bool = False
    ) -> builtins.list[Change]:
        """Make the set with this name hold just these schedules, all or nothing. Returns what that changes.

        Each dict holds `create`'s arguments, with a `key`. A one-shot that has finished is not made again.
        """
        items = define_set(self._min_interval, schedules)
        return sets.apply(self._store, checks.name(name, "name"), items, dry_run=bool(checks.flag(dry_run, "dry_run")))

    def declare(
        self,
        name: str,
        schedules: Iterable[Mapping[str, Any]] = (),
        *,
        aliases: Mapping[str, Iterable[str]] | None = None,
        limits: Mapping[str, int] | None = None,
        prompts: Mapping[str, Iterable[str]] | None = None,
        unknown: Iterable[str] = (),
    ) -> None:
        """Say what this worker's code wants. While it works, the store follows what the workers of this name agree on.

        `aliases` gives the earlier keys of its recurring `schedules`. `limits` and `prompts` are by queue: how many
        runs it allows at once, and which work it knows how to run. Code that cannot list that work names as `unknown`
        what it has found that it cannot run.
        """
        code = declared.check(
            self._min_interval, name, schedules, aliases=aliases, limits=limits, prompts=prompts, unknown=unknown
        )
        self._worker.declare(code)

    # Looking at them

    def get(self, id: str, *, connection: Any = None) -> ScheduleRecord | None:
        """The schedule with this id, or the unfinished one with this key."""
        which = reference(id)
        return self._store.read_through(connection, lambda tx: read.get(tx, which))

    def list(
        self,
        *,
        status: str | Iterable[str] | None = None,
        created_by: str | None = None,
        queue: str | None = None,
        text: str | None = None,
        order: Literal["created", "next"] = "created",
        limit: int | None = None,
        after_id: str | None = None,
        after_time: Moment | None = None,
    ) -> builtins.list[ScheduleRecord]:
        """Unfinished schedules, in creation order. `status` selects one status, several, "running" or "all".

        `text` is looked for in keys and prompts, in any letter case. For the next page, pass the last record's `id`
        and, with `order="next"`, its `scheduled_at` as `after_time`.
        """
        wanted = select(status, created_by=created_by, queue=queue, text=text, limit=_limit(limit))
        wanted = in_order(wanted, order, after_id=after_id, after_time=after_time)
        if wanted.after_time is None:
            return self._store.read(listing.page, wanted)
        return self._store.snapshot(listing.page, wanted)  # that order merges several queries

    def preview(self, count: int = 5, **rule: Unpack[RuleArguments]) -> builtins.list[datetime]:
        """The first times at which a schedule with this rule would run. Stores nothing."""
        return upcoming(count, rule, self._store.read(lambda tx: tx.now), self._min_interval)

    def events(
        self, id: str | None = None, *, limit: int | None = None, after_seq: int | None = None
    ) -> builtins.list[Event]:
        """The log, oldest first: all of it, or one schedule's. Follow it by passing the last `seq` seen."""
        after = 0 if after_seq is None else whole_number(after_seq, "after_seq", least=0)
        return self._store.read(log.events, None if id is None else reference(id), after, _limit(limit))

    def stats(self) -> Stats:
        """Counts by status, how far behind the workers are, and who holds leases."""
        return self._store.snapshot(read.stats)

    def prune(
        self, older_than: Duration, *, created_by: str | None = None, progress: Callable[[int], None] | None = None
    ) -> int:
        """Remove finished schedules and log entries that are at least this old. Returns how many schedules.

        With `created_by`, only that creator's. `progress` hears how many more schedules have been looked at.
        """
        return prune.prune(
            self._store, duration(older_than, "older_than", least=0), progress, _optional_name(created_by, "created_by")
        )

    # Running them

    def start(self) -> None:
        """Start the driver, if there is an executor: after `autostart=False`, or in the child of a fork."""
        self._worker.start()

    def serve(self, queues: Iterable[str]) -> None:
        """Claim from these queues from now on, and from no others. Runs in flight go on."""
        self._worker.serve(_queue_names(queues))

    def sweep(self) -> int:
        """Try once, on this thread, each schedule that is claimable now. Returns how many were dispatched."""
        return self._worker.sweep()

    def claim(self, limit: int = 1) -> builtins.list[ScheduleRecord]:
        """Lease due schedules, for a host that runs its own loop. It must `complete` or `retry` each one."""
        return self._worker.claim(whole_number(limit, "limit", least=0))

    def next_due(self) -> datetime | None:
        """When the first unclaimed schedule in this registry's queues can be claimed. It may be past."""
        ready = min(self._store.read(claim.next_due, self._worker.queues).values(), default=None)
        return None if ready is None else to_datetime(ready)

    def renew(self, rec: ScheduleRecord) -> bool:
        """Extend a claim's lease. False if that lease is no longer the current one."""
        return self._worker.client.renew(_claimed(rec))

    def complete(self, rec: ScheduleRecord, done: Done | None = None) -> bool:
        """Record that a claim's work is done. False if that lease is no longer the current one."""
        if not isinstance(done, Done | None):
            raise InputError("invalid_rule", f"give a result as Done(result=...), not {shown(done)}")
        return self._worker.client.report(_claimed(rec), COMPLETED if done is None else completed(done))

    def retry(self, rec: ScheduleRecord, error: BaseException | str | None = None) -> bool:
        """Record what an executor would have raised, such as `Retry`, `Snooze` or `GiveUp`, or why it failed.

        False if that lease is no longer the current one.
        """
        return self._worker.client.report(_claimed(rec), not_completed(error))

    def run_forever(self, drain: Duration = 10) -> None:
        """Block until SIGINT, SIGTERM or `dispose`. A signal disposes, giving running work `drain` to end."""
        self._worker.run_forever(duration(drain, "drain", least=0) / 1000)

    def dispose(self, timeout: Duration = 10) -> None:
        """Stop claiming, wait up to `timeout` for running work, and close. Calling it again does nothing."""
        self._worker.dispose(duration(timeout, "timeout", least=0) / 1000)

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

    def _edit(self, connection: Any, work: Callable[..., int], *args: Any) -> ScheduleRecord:
        record = self._store.edit(connection, lambda tx: read.get(tx, work(tx, *args)))
        assert record is not None
        return record


_ARGUMENTS = Arguments.__annotations__


def _queue_names(queues: Iterable[str]) -> list[str]:
    return sorted({checks.name(queue, "queue") for queue in checks.several(queues, "queues")})


def _optional_name(name: str | None, what: str) -> str | None:
    return None if name is None else checks.name(name, what)


def _claimed(rec: object) -> ScheduleRecord:
    if not isinstance(rec, ScheduleRecord):
        raise InputError("invalid_rule", f"expected a record from claim(), not {shown(rec)}")
    return rec


def _limit(limit: int | None) -> int:
    return read.NO_LIMIT if limit is None else whole_number(limit, "limit", least=0)
