"""What users do, done to a real registry and to the spec. Each method compares what comes of it."""

from contextlib import closing
from copy import deepcopy

from schedule_core import ScheduleError
from schedule_core._store import edit, rules
from schedule_spec import Control, Define, Rerun, Revise, SetQueue
from schedule_spec.state import FINISHED
from tests.rigs.stores import connect

from .definitions import ONLY_IF_RECURRING, SELECTORS, arguments, is_malformed, refusal, span, terms_of, when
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
        before = self.world, self.completed, dict(self.given), *deepcopy((self.log, self.books))
        expected = ["invalid_rule"] if any(map(is_malformed, many)) else [self._declare(given) for given in many]
        if refusals := [code for code in expected if isinstance(code, str)]:
            self.world, self.completed, self.given, self.log, self.books = before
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
        if given == old and not restart:
            return self.same_record(got, id)
        return self.same_record(got, self._redefine(Revise(id, self._terms(id, given), restart), given))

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
        id = self.world.find(given["key"]) if "key" in given else None
        terms = self._terms(id or len(self.world.schedules) + 1, given)
        if id and terms == self.world.get(id).terms:  # it cannot be refused, whether or not it changes anything
            self.spec(Define(terms, requeue))
            return id
        return self._redefine(Define(terms, requeue), given)

    def _redefine(self, action, given):
        for change in self.spec(action):
            self.given[change.id] = given
            return change.id
        return refusal(given, self.world.now)

    def _terms(self, id, given):
        """With the offset that the library chose, which must lie below the spread and stay while that does."""
        if id in self.given and self.given[id].get("spread") == given.get("spread"):
            return terms_of(given, self.world.get(id).terms.offset)
        if "spread" not in given:
            return terms_of(given)
        name = f"sch-{id}"
        for entry in self.reader.events(name, after_seq=self.seq)[len(self.log.get(name, ())) :][:1]:
            chosen = (entry.scheduled_at - entry.next_at) // span(1) if entry.kind == "create" else None
            return terms_of(given, min(max(entry.details.get("spread_by", chosen or 0), 0), given["spread"] - 1))
        return terms_of(given)  # the call was refused

    def _unfinished(self, name):
        id = self._any(name)
        return id if id and self.world.get(id).status not in FINISHED else None

    def _any(self, name):
        if name.startswith("sch-"):
            return int(name[4:]) if self.world.get(int(name[4:])) else None
        return self.world.find(name) or max((id for id, s in self.world.items() if s.terms.key == name), default=None)
