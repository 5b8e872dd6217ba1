"""What the core hears, and what it commands. The store's own requests and answers are in `_model.requests`."""

from collections.abc import Sequence
from typing import NamedTuple

from .._model.outcomes import StopReason
from .._model.requests import Claim, Exchange, Poll, Receipt, Report, Survey, Wake


class Now(NamedTuple):
    """Two clocks, read together. Timers go by the first, and due times by the second."""

    tick: float  # seconds, monotonic
    wall: float  # milliseconds; it may jump either way


class Settings(NamedTuple):
    slots: int
    lease: int  # milliseconds
    poll: float  # seconds
    can_cancel: bool = False  # runs may be coroutines
    head_start: float = 0  # seconds before a due time at which the store can begin its claim


# Events


class Start(NamedTuple):
    """Begin to claim."""


class Hold(NamedTuple):
    """Claim no more, until the next `Start`. Runs in flight go on."""


class Serve(NamedTuple):
    queues: Sequence[str]


class Began(NamedTuple):
    """A run that has a timeout is under way."""

    claim: Claim
    on_thread: bool = True  # or else it has turned out to be a coroutine, which is cancelled at its timeout


class Ended(NamedTuple):
    reports: Sequence[Report]
    waiting: int = 0  # claims that no slot has taken yet


class SweepBegan(NamedTuple):
    """A caller runs this claim on its own thread, and needs only its lease kept."""

    claim: Claim


class SweepEnded(NamedTuple):
    claim: Claim
    unstored: Report | None = None  # the caller has stored the outcome, unless it is here


class StoreFailed(NamedTuple):
    """The last request changed nothing."""

    error: BaseException


class Shutdown(NamedTuple):
    timeout: float


Answer = Survey | Receipt | StoreFailed
Event = Start | Hold | Serve | Shutdown | Wake | Began | Ended | SweepBegan | SweepEnded | Answer


# Commands


class Launch(NamedTuple):
    """Run these, in order, as slots come free."""

    claims: Sequence[Claim]


class Withdraw(NamedTuple):
    """End as `Unstarted` the claims that are waiting for a slot, but for `keep` of them."""

    keep: int


class AskToStop(NamedTuple):
    claim: Claim
    reason: StopReason


class CancelAll(NamedTuple):
    """Cancel every run that is a coroutine."""


class PassOn(NamedTuple):
    """Tell every worker."""

    wake: Wake


class Log(NamedTuple):
    level: int
    message: str
    error: BaseException | None = None


class Sleep(NamedTuple):
    """Decide again after this long, or as soon as there is an event. None means that there is no timer."""

    seconds: float | None


class Exit(NamedTuple):
    """The shutdown is over."""


Command = Launch | Withdraw | AskToStop | CancelAll | PassOn | Log | Poll | Exchange | Sleep | Exit
