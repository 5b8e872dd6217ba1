"""The rules of schedule-core as pure functions on frozen values: no I/O, no clock, integer milliseconds.

Read `state`, then `rules`, then `world`. `invariant`, `laws`, `properties` and `effects` name what must hold,
and `explore` checks it.
"""

from .actions import Claim, Clock, Control, Crash, Create, Define, Report, Rerun, Revise, Rezone, SetQueue, Tend, Update
from .state import Constants, Every, Schedule, Status, Terms, When
from .world import World, step

__all__ = [
    "Claim",
    "Clock",
    "Constants",
    "Control",
    "Crash",
    "Create",
    "Define",
    "Every",
    "Report",
    "Rerun",
    "Revise",
    "Rezone",
    "Schedule",
    "SetQueue",
    "Status",
    "Tend",
    "Terms",
    "Update",
    "When",
    "World",
    "step",
]
