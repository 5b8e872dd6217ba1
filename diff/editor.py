"""What users do, done to a real registry and to the spec. Each method compares what comes of it."""

from collections import defaultdict
from contextlib import closing

from schedule_core import ScheduleError
from schedule_core._store import edit, rules
from schedule_spec import Control, Create, Rerun, SetQueue, Update
from schedule_spec.state import FINISHED
from tests.rigs.stores import connect

from .definitions import ONLY_IF_RECURRING, SELECTORS, arguments, first_of, is_malformed, span, terms_of, when
from .shadow import Shadow


def attempt(call, *args, **kwargs):
    try:
        return call(*args, **kwargs)
    except ScheduleError as error:
        return error.code


class Editor(Shadow):
    def create(self, registry, given, *, commit=None, requeue="if_changed"):
        """With `commit` True or False, in an application's transaction that ends that way."""
        if commit is None:
            got = attempt(registry.create, **arguments(given), requeue=requeue)
            return self.same_record(got, self._declare(given, requeue))
        with closing(connect(self.db)) as connection:
            got = attempt(registry.create, **arguments(given), connection=connection)
            connection.commit() if commit else connection.rollback()
        if commit:
            self.same_record(got, self._declare(given))
            self.compare_log(hooked=False)
        return None

    def create_many(self, registry, many):
        got = attempt(registry.create_many, map(arguments, many))
        before = self.world, self.completed, dict(self.given), {id: list(entries) for id, entries in self.log.items()}
        expected = ["invalid_rule"] if any(map(is_malformed, many)) else [self._declare(given) for given in many]
        if refusals := [code for code in expected if isinstance(code, str)]:
            self.world, self.completed, self.given, self.log = *before[:3], defaultdict(list, before[3])
            self.skip_burnt_ids()
        assert got == (refusals[0] if refusals else [f"sch-{id}" for id in expected])

    def update(self, registry, name, changes):
        got = attempt(registry.update, name, **arguments(changes))
        id = self._unfinished(name)
        if id is None:
            return self.same_record(got, "schedule_not_found")
        old, selected = self.given[id], changes.keys() & set(SELECTORS)
        dropped = (*SELECTORS, *(ONLY_IF_RECURRING if selected & {"after", "at"} else ())) if selected else ()
        kept = {name: value for name, value in old.items() if name not in dropped}
        given = {name: value for name, value in (kept | changes).items() if value not in (None, "default")}
        if is_malformed(given) or ("key" in given and self.world.find(given["key"]) not in (None, id)):
            return self.same_record(got, "invalid_rule")
        if ("cron" not in given and "cron" in old) or old.get("time_zone"):
            given["time_zone"] = "UTC"  # an update keeps the zone, so declaring it again without one is a change
        restart = bool(selected) and not ("at" in changes and changes["at"] == old.get("at"))
        return self.same_record(got, id if given == old and not restart else self._redefine(id, given, restart=restart))

    def control(self, registry, verb, name):
        id = self._unfinished(name)
        if verb in ("declare", "undeclare"):  # workers do these, by what the roster says
            got = attempt(registry._edit, None, edit.control, id or 0, getattr(rules, verb))
        else:
            got = attempt(getattr(registry, verb), name)
        if id is not None:
            self.spec(Control(verb, id))
        if verb == "delete":
            assert got is (id is not None)
        elif verb == "stop":
            known = self._any(name)
            lease = known and self.world.get(known).lease
            assert got == (bool(lease and lease.until > self.world.now) if known else "schedule_not_found")
        else:
            self.same_record(got, id or "schedule_not_found")

    def rerun(self, registry, name, occurrence):
        """The occurrence is None, or one that the schedule really has or had."""
        got, id = attempt(registry.rerun, name, occurrence_at=when(occurrence)), self._any(name)
        changes = id and self.spec(Rerun(id, occurrence))
        if not changes:
            return self.same_record(got, "invalid_rule" if id else "schedule_not_found")
        dropped = (*SELECTORS, *ONLY_IF_RECURRING, "key", "time_zone")
        self.given[changes[0].id] = {k: v for k, v in self.given[id].items() if k not in dropped} | {"after": 0}
        return self.same_record(got, changes[0].id)

    def set_queue(self, registry, name, **settings):
        registry.set_queue(name, **settings)
        self.spec(SetQueue(**vars(self.world.queue(name)) | settings))

    def prune(self, registry, age):
        self.compare_log()
        entries = [event for event in self.reader.events() if event.kind != "snapshot"]
        removed = registry.prune(span(age))
        cutoff, before = when(self.world.now - age), len(self.world.items())
        for id, _ in self.world.items():
            if all(event.at <= cutoff for event in entries if event.schedule_id == f"sch-{id}"):
                self.spec(Control("prune", id))
        assert removed == before - len(self.world.items())
        self.seen["prune"] += removed
        for event in self.reader.events(after_seq=self.seq):
            assert event.kind == "snapshot"
            self.seen["snapshot"] += 1
            self.seq = event.seq
        self.heard.clear()

    def _declare(self, given, requeue="if_changed"):
        given = {name: value for name, value in given.items() if value != "default"}
        if is_malformed(given):
            return "invalid_rule"
        if id := "key" in given and self.world.find(given["key"]):
            s, same = self.world.get(id), given == self.given[id]
            last_run = s.lease is not None and any(each.at == s.occurrence_at for each in s.owed)
            again = s.terms.recurrence is None and (requeue == "always" or (requeue == "if_running" and last_run))
            return id if same and not again else self._redefine(id, given, declared=True, again=again)
        first = first_of(given, self.world.now)
        if isinstance(first, str):
            return first
        (change,) = self.spec(Create(terms_of(given, self._offset(len(self.world.schedules) + 1, given)), first))
        self.given[change.id] = given
        return change.id

    def _redefine(self, id, given, *, restart=False, declared=False, again=False):
        old, s, now, first = self.given[id], self.world.get(id), self.world.now, None
        if restart or any(old.get(name) != given.get(name) for name in (*SELECTORS, "start")):
            first = first_of(given, now)
        elif again or (s.terms.recurrence is None and s.lease and declared):  # the run in flight has the old content
            first = max(given["at"], now) if "at" in given else now + given["after"]
        elif s.terms.recurrence and s.next_at is None and old.get("until") != given.get("until"):
            first = first_of(given, max(now, s.previous_at), anchor=s.previous_at)
            first = None if isinstance(first, str) else first
        if isinstance(first, str):
            return first
        offset = s.terms.offset if old.get("spread") == given.get("spread") else self._offset(id, given)
        if not self.spec(Update(id, terms_of(given, offset), first)):
            return "not_future" if given["until"] <= now else "invalid_rule"
        self.given[id] = given
        return id

    def _offset(self, id, given):
        """What the library chose, which must lie below the spread."""
        if "spread" not in given:
            return 0
        name = f"sch-{id}"
        for entry in self.reader.events(name, after_seq=self.seq)[len(self.log.get(name, ())) :][:1]:
            chosen = (entry.scheduled_at - entry.next_at) // span(1) if entry.kind == "create" else None
            return min(max(entry.details.get("spread_by", chosen or 0), 0), given["spread"] - 1)
        return 0  # the call was refused

    def _unfinished(self, name):
        id = self._any(name)
        return id if id and self.world.get(id).status not in FINISHED else None

    def _any(self, name):
        if name.startswith("sch-"):
            return int(name[4:]) if self.world.get(int(name[4:])) else None
        return self.world.find(name) or max((id for id, s in self.world.items() if s.terms.key == name), default=None)
