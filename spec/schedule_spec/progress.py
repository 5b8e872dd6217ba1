"""The one property that concerns the future: once faults stop, what is due gets done."""

from .actions import Claim, Clock, Report, Tend
from .owing import aimed
from .state import Status
from .world import World, step

PROGRESS = "every_due_schedule_is_dispatched_once_faults_stop"


def healed(world: World) -> World:
    """The dead are released, and no queue is paused."""
    unpaused = frozenset(queue for queue in world.queues if not queue.paused)
    return step(world, Tend()).world._replace(dead=frozenset(), queues=unpaused)


def makes_progress(world: World, patience: int) -> bool:
    """From a healed world, the clock goes forward, and one new worker completes all that it claims.

    Every schedule that is due must be dispatched within `patience`, unless its own limits end that occurrence first.
    """
    deadline, queues = world.now + patience, tuple({s.terms.queue for _, s in world.items()})
    owed = {id for id, s in world.items() if aimed(s).seen(world.now) == Status.OVERDUE}  # as it is without a lease
    for _ in range(10 * len(world.schedules)):  # each may have timers to wait out, an old run, a grid time and an extra
        if not owed or world.now > deadline:
            break
        world, changes = step(world, Claim("heir", 1, queues=queues))
        if not changes:
            ends = [timer.until for _, s in world.items() for timer in (s.lease, s.delay) if timer]
            world = step(world, Clock(min((end for end in ends if end > world.now), default=deadline + 1))).world
        elif changes[-1].kind == "claim":
            world, done = step(world, Report("complete", changes[-1].id, "heir", changes[-1].after.token))
            changes += done
        owed -= {change.id for change in changes if change.kind in ("dispatch", "missed", "failed", "stopped")}
    return not owed
