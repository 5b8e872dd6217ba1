"""The rules of schedule-core as pure functions on frozen values: no I/O, no clock, integer milliseconds.

Read `state`, then `rules`, then `world`. `laws` and `properties` name what must hold, and `explore` checks it.
"""

from .actions import Claim, Clock, Control, Crash, Create, Report, Rerun, Rezone, SetQueue, Tend, Update
from .state import Constants, Every, Schedule, Status, Terms
from .world import World, step

__all__ = [
    "Claim",
    "Clock",
    "Constants",
    "Control",
    "Crash",
    "Create",
    "Every",
    "Report",
    "Rerun",
    "Rezone",
    "Schedule",
    "SetQueue",
    "Status",
    "Tend",
    "Terms",
    "Update",
    "World",
    "step",
]
