"""The rules of schedule-core as pure functions on frozen values: no I/O, no clock, integer milliseconds.

Read `state`, then `rules`, then `world`. `properties` names what must hold, and `explore` checks it.
"""

from .state import Constants, Every, Schedule, Status, Terms
from .world import Claim, Clock, Control, Crash, Create, Report, Tend, Update, World, step

__all__ = [
    "Claim",
    "Clock",
    "Constants",
    "Control",
    "Crash",
    "Create",
    "Every",
    "Report",
    "Schedule",
    "Status",
    "Tend",
    "Terms",
    "Update",
    "World",
    "step",
]
