"""What users do meanwhile."""

from contextlib import suppress

from diff.definitions import arguments
from schedule_core import ScheduleError

QUEUES = ("default", "mail")
KINDS = ("quick", "quick", "short", "short", "flaky", "flaky", "long", "long", "hours", "hang", "killer")
DAY = 86_400_000


class Unfollowed:
    """Stands in for the differential machine's `Editor`, when the spec is not to follow."""

    def __init__(self):
        self.heard = []

    def create(self, registry, given):
        self._try(registry.create, **arguments(given))

    def create_many(self, registry, many):
        registry.create_many(map(arguments, many))

    def update(self, registry, name, changes):
        self._try(registry.update, name, **arguments(changes))

    def control(self, registry, verb, name):
        self._try(getattr(registry, verb), name)

    def rerun(self, registry, name, occurrence):
        self._try(registry.rerun, name)

    def set_queue(self, registry, name, **settings):
        registry.set_queue(name, **settings)

    def _try(self, call, *args, **kwargs):
        with suppress(ScheduleError):
            call(*args, **kwargs)

    def __getattr__(self, name):
        return lambda *_: None


class Users:
    def __init__(self, world):
        self._world, self._dice, self._poll = world, world.dice, round(world.poll * 1000)
        self._kinds = ["quick", *self._dice.sample(KINDS, self._dice.randint(2, 7))]  # each seed has its own mix

    def _timing(self):
        dice, poll = self._dice, self._poll
        return dice.choice(
            [
                {"after": 0},
                {"after": 0},
                {"after": dice.randrange(1, 6 * poll)},
                {"after": dice.randrange(1, 6 * poll)},
                {"every": dice.choice([4, 9]) * poll},
                {"every": 6 * poll, "spread": 3 * poll},
                {"every": 5 * poll, "catch_up": "all", "max_attempts": 2, "max_lateness": 20 * poll},
            ]
        )

    def _definition(self):
        pick, poll = self._dice.choice, self._poll
        extra = pick([{}, {}, {}, {"max_attempts": 1}, {"max_lateness": 2 * poll}, {"timeout": poll}, {"key": "k"}])
        return {"prompt": pick(self._kinds), "queue": pick(("default", *QUEUES))} | extra | self._timing()

    def act(self):
        dice, editor, registry = self._dice, self._world.editor, self._world.registry
        name = f"sch-{dice.choice(self._world.judge.ids or [1])}"
        match dice.choice(["create"] * 8 + ["burst", "update", "update", "rerun", "queue", *["control"] * 3]):
            case "create":
                editor.create(registry, self._definition())
            case "burst":
                many = [{"prompt": "quick", "after": 0}] * dice.choice([5, 24])
                many[dice.randrange(len(many))] = {"prompt": dice.choice(self._kinds), "after": 0}
                editor.create_many(registry, many)
            case "update":
                editor.update(registry, name, dice.choice([self._timing(), {"queue": dice.choice(QUEUES)}]))
            case "rerun":
                editor.rerun(registry, name, None)
            case "queue":
                settings = dice.choice([{"limit": 1}, {"limit": 2}, {"limit": None}, {"paused": dice.random() < 0.4}])
                editor.set_queue(registry, dice.choice(QUEUES), **settings)
                self._world.judge.disturb_all(0)
            case "control":
                editor.control(registry, dice.choice(["pause", "resume", "run_now", "stop", "stop", "delete"]), name)

    def let_everything_run(self):
        editor, registry = self._world.editor, self._world.registry
        for queue in QUEUES:
            editor.set_queue(registry, queue, paused=False)
        for record in registry.list(status="paused"):
            editor.control(registry, "resume", record.id)

    def delete_what_recurs(self):
        for record in self._world.registry.list():
            self._world.editor.control(self._world.registry, "delete", record.id)
