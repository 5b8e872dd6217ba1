"""The small worlds that the model check explores. Nothing is claimed about what lies outside their bounds."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from . import cases
from .actions import (
    Action,
    Claim,
    Clock,
    Control,
    Crash,
    Create,
    Define,
    Report,
    Rerun,
    Revise,
    Rezone,
    SetQueue,
    Tend,
    Update,
    Verb,
    Word,
)
from .state import Constants, Every, Terms, When
from .transition import Property
from .world import World

SMALL = Constants(first_delay=1, longest_delay=2, longest_backoff=2, correction=1, suspicion=2, backlog=2, stretches=2)


class Model(NamedTuple):
    name: str
    schedules: tuple[Create, ...]  # created in this order, at any moment up to their first times
    readings: tuple[int, ...]  # the clock may move from any of these to any other
    claims: int  # how many there may be in all
    lease: int = 1
    constants: Constants = SMALL
    controls: tuple[Verb, ...] = ("delete",)
    others: tuple[Action, ...] = ()  # any of these may be tried at any moment
    reports: tuple[Word, ...] = ("renew", "complete", "retry")
    batch: int = 1
    ahead: int = 0
    workers: tuple[str, ...] = ("a", "b")
    mortal: tuple[str, ...] = ("a",)  # these may crash, and start again once their leases are released
    cases: tuple[Property, ...] = ()  # each must happen somewhere

    @property
    def start(self) -> World:
        return World(self.readings[0], constants=self.constants)

    def within_bounds(self, world: World) -> bool:
        return sum(s.token for _, s in world.items()) <= self.claims and len(world.schedules) <= 2

    def actions(self, world: World) -> Iterator[Action]:
        """Everything that anyone might try next, including reports with any token ever given out."""
        yield from (Clock(reading) for reading in self.readings if reading != world.now)
        coming = self.schedules[len(world.schedules) : len(world.schedules) + 1]
        yield from (create for create in coming if create.terms.recurrence is None or create.first > world.now)
        for other in self.others:
            if getattr(other, "worker", None) not in world.dead and getattr(other, "first", None) != world.now:
                yield other
        alive = tuple(worker for worker in self.workers if worker not in world.dead)
        yield from _by_workers(alive, self.mortal, self.lease, self.batch, self.ahead)
        for id, s in world.items():
            yield from _about(id, s.token, self.controls, self.reports, alive, self.lease)

    def __str__(self) -> str:
        others = (getattr(other, "verb", type(other).__name__.lower()) for other in (*self.schedules, *self.others))
        verbs = dict.fromkeys((*others, *self.controls, "claim", *self.reports, "tend", *["crash"] * bool(self.mortal)))
        return (
            f"{len(self.workers)} workers, at most {self.claims} claims, "
            f"lease {self.lease}, clock in {list(self.readings)}\n  {', '.join(verbs)}"
        )


@cache
def _by_workers(alive: tuple[str, ...], mortal: tuple[str, ...], lease: int, batch: int, ahead: int) -> list[Action]:
    crashes = [Crash(worker) for worker in mortal if worker in alive]
    return [Tend(), *crashes, *(Claim(worker, lease, batch, ahead=ahead) for worker in alive)]


@cache
def _about(
    id: int, tokens: int, controls: tuple[Verb, ...], words: tuple[Word, ...], alive: tuple[str, ...], lease: int
) -> list[Action]:
    reports = [
        Report(word, id, worker, token, lease, SMALL.longest_delay if word == "snooze" else None)
        for token in range(1, tokens + 1)
        for word in words
        for worker in alive
    ]
    return [*(Control(verb, id) for verb in controls), *reports]


def _once(at: int, max_attempts: int | None = None, max_lateness: int | None = None) -> Create:
    return Create(Terms(None, max_attempts, max_lateness), at)


def _every(interval: int, first: int, until: int = 99, max_attempts: int | None = None) -> Create:
    return Create(Terms(Every(interval, until), max_attempts), first)


def models(*, deep: bool = False) -> list[Model]:
    """Each puts a different part of the rules under strain. The deep ones allow more claims."""
    outcomes: tuple[Word, ...] = ("complete", "retry")
    billing = Terms(Every(1, until=5), max_attempts=1, catch_up_all=True)
    mail = Terms(key="mail", when=When(after=1), content="a")
    report = Terms(Every(2, until=3), key="report", when=When(every=2, start=1))
    hourly = report._replace(recurrence=Every(2, until=5), when=When(cron="0 * * * *"))
    return [
        Model(
            "leases",
            (_once(1), _every(2, 1)),
            (0, 1, 2, 3) if deep else (0, 1, 3),
            claims=4 if deep else 2,
            cases=(
                cases.a_stolen_lease,
                cases.a_duplicate_run_after_a_crash,
                cases.a_rewind_under_a_lease,
                cases.a_stale_outcome,
            ),
        ),
        Model(
            "false-future",
            (_every(1, 1), _once(4)) if deep else (_every(1, 1),),
            (0, 1, 2, 4),
            claims=2,
            lease=2,
            cases=(
                cases.a_skipped_stretch,
                cases.a_run_that_is_still_going_when_next_due,
                cases.a_return_from_a_false_future,
                cases.an_outcome_after_the_lease_ran_out,
            ),
        ),
        Model(
            "limits",
            (_once(1, max_attempts=1), _every(2, 1, until=3, max_attempts=2)),
            (0, 1, 3),
            claims=6 if deep else 3,
            lease=2,
            constants=SMALL._replace(suspicion=1),
            controls=(),
            reports=("complete", "raise", "hand_back"),
            batch=2,
            cases=(cases.a_job_that_kills_its_workers_fails, cases.ordinary_work_beside_a_suspect),
        ),
        Model(
            "pausing",
            (_every(2, 1, until=3), _once(1, max_lateness=1)),
            (0, 1, 3),
            claims=5 if deep else 2,
            controls=("pause", "resume"),
            reports=outcomes,
            mortal=(),
            cases=(cases.a_missed_occurrence,),
        ),
        Model(
            "new-times",
            (_every(1, 1),),
            (0, 2),
            claims=5 if deep else 2,
            controls=("run_now",),
            others=(Update(1, Terms(), 1), Update(1, Terms(Every(2)), 3), Rezone(1, 3)),
            reports=outcomes,
            mortal=(),
            cases=(cases.a_new_time_during_a_run, cases.an_edit_while_a_run_is_owed, cases.a_zone_whose_rules_change),
        ),
        Model(
            "outcomes",
            (_every(2, 1, max_attempts=2),),
            (0, 1, 3),
            claims=5 if deep else 3,
            controls=("stop",),
            reports=("complete", "raise", "give_up", "snooze", "interrupt", "abandon"),
            cases=(
                cases.a_backoff_that_the_next_occurrence_ends,
                cases.a_snooze_that_outlasts_the_next_occurrence,
                cases.a_run_that_a_shutdown_left_behind,
                cases.a_stopped_run,
            ),
        ),
        Model(
            "queues",
            (_once(1), _once(1, max_lateness=1)),
            (0, 1, 2),
            claims=5 if deep else 3,
            controls=(),
            others=(SetQueue("default"), SetQueue("default", limit=1), SetQueue("default", paused=True)),
            reports=("renew", "complete", "hand_back"),
            ahead=1,
            cases=(cases.a_full_queue,),
        ),
        Model(
            "catching-up",
            (Create(billing, 1),),
            (0, 4),
            claims=4 if deep else 2,
            controls=("pause", "resume"),
            others=(Update(1, billing._replace(recurrence=Every(2, until=5)), 3),),
            reports=outcomes,
            workers=("a",),
            mortal=(),
            cases=(cases.a_backlog_that_survives_a_pause, cases.a_backlog_that_is_too_long),
        ),
        Model(
            "crowding",
            (Create(billing, 1),),
            (0, 1, 4),
            claims=3 if deep else 1,
            controls=(),
            others=(Update(1, billing, 1), Update(1, billing, 5)),
            reports=("complete",),
            workers=("a",),
            mortal=(),
            cases=(cases.a_full_backlog_that_lies_ahead,),
        ),
        Model(
            "spreading",
            (Create(Terms(Every(2, until=3), max_lateness=1, offset=1), 1),),
            (0, 1, 4),
            claims=3 if deep else 2,
            controls=("pause", "resume"),
            others=(Update(1, Terms(Every(2, until=3), max_lateness=1)),),
            reports=("complete",),
            workers=("a",),
            mortal=(),
            cases=(cases.a_run_that_is_spread,),
        ),
        Model(
            "extras",
            (Create(Terms(Every(2, until=3), offset=1), 1),),
            (0, 1, 2),
            claims=2 if deep else 1,
            controls=("run_now", "pause", "resume"),
            reports=("complete",),
            workers=("a",),
            mortal=(),
            cases=(cases.a_run_that_is_spread,),
        ),
        Model(
            "rerunning",
            (_every(2, 1),),
            (0, 1, 3),
            claims=4 if deep else 2,
            controls=("undeclare", "declare"),
            others=(Rerun(1, 1),),
            reports=("complete", "give_up"),
            workers=("a",),
            mortal=(),
            ahead=1,
            cases=(cases.a_rerun, cases.a_claim_ahead_of_a_slot, cases.a_schedule_that_is_declared_again),
        ),
        Model(
            "keys",
            (),
            (0, 1, 2),
            claims=3 if deep else 2,
            controls=("prune",),
            others=(
                Define(mail, "if_running"),
                Define(mail, "always"),
                Define(mail._replace(content="b")),
                Define(mail._replace(when=When(at=1))),
            ),
            reports=outcomes,
            workers=("a",),
            mortal=(),
            cases=(
                cases.a_key_that_is_free_again,
                cases.a_pruned_schedule,
                cases.new_content_during_a_run,
                cases.a_requeue_during_a_run,
                cases.a_one_shot_that_is_put_off,
            ),
        ),
        Model(
            "revising",
            (),
            (0, 2, 3),
            claims=3 if deep else 1,
            controls=(),
            others=(
                Define(report),
                Define(hourly),
                Revise(1, report._replace(recurrence=Every(2, until=5))),
                Revise(1, report._replace(when=When(every=2)), restart=True),
            ),
            reports=("complete",),
            workers=("a",),
            mortal=(),
            cases=(
                cases.a_start_that_has_passed,
                cases.an_ended_rule_that_goes_on,
                cases.an_interval_that_starts_again,
            ),
        ),
        Model(
            "ending",
            (_every(1, 1),),
            (0, 1, 2, 4),
            claims=4 if deep else 2,
            controls=(),
            others=(Update(1, Terms(Every(1, until=1))), Update(1, Terms(Every(1, until=5)))),
            reports=outcomes,
            workers=("a",),
            mortal=(),
            cases=(cases.an_end_that_moves_in_a_false_future,),
        ),
        Model(
            "routing",
            (_once(1), _once(1)),
            (0, 1, 2, 3),
            claims=6 if deep else 4,
            controls=(),
            others=(
                Update(1, Terms(queue="mail")),
                SetQueue("default", limit=1),
                Claim("b", 1, queues=("default", "mail"), expired_by=2),
                Claim("b", 1, only=2, expired_by=None),
                Claim("b", 1, busy=frozenset({1})),
            ),
            reports=("complete",),
            workers=("a",),
            mortal=(),
            cases=(
                cases.a_run_that_moves_to_another_queue,
                cases.a_claim_out_of_turn,
                cases.an_expired_lease_that_is_given_time,
            ),
        ),
        Model(
            "waiting",
            (Create(Terms(max_attempts=4, backoff=(2, 1)), 0),),
            (0, 1, 2, 3),
            claims=6 if deep else 4,
            controls=("prune",),
            others=(
                Rerun(1),
                Report("raise", 1, "a", token=1, after=1),
                Report("raise", 1, "a", token=2, wait=0),
                Claim("a", 1, waits=((1, 0),)),
                Tend(waits=((1, 1),)),
            ),
            reports=("overrun", "raise", "give_up"),
            workers=("a",),
            cases=(
                cases.a_run_that_outlasts_its_timeout,
                cases.a_backoff_whose_last_step_repeats,
                cases.a_retry_that_names_its_own_delay,
                cases.a_delay_that_the_library_chose,
                cases.a_rerun_of_a_one_shot,
            ),
        ),
        Model(
            "doubling",
            (_once(0),),
            (0, 99),
            claims=5 if deep else 4,
            constants=SMALL._replace(first_delay=4, longest_delay=20, longest_backoff=17),
            controls=("run_now",),
            others=(Report("raise", 1, "a", token=2, wait=0), Tend(waits=((1, 0),)), Update(1, Terms(), 0)),
            reports=("retry", "raise"),
            workers=("a",),
        ),
        Model(
            "copying",
            (Create(billing._replace(recurrence=Every(2, until=3), key="bill", offset=1), 1),),
            (0, 2, 4),
            claims=2 if deep else 1,
            controls=("delete",),
            others=(Rerun(1, 1), Rerun(1, 3), Rerun(1)),
            reports=("complete",),
            workers=("a",),
            mortal=(),
            cases=(cases.a_rerun,),
        ),
    ]
