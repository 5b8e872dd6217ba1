"""How a run can end: what an executor may say, and the closed set of outcomes that the store takes."""

import json
import traceback
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from .checks import json_text
from .errors import InputError, shown
from .passwords import hide_passwords
from .times import Duration, duration, instant

MAX_TEXT = 16 << 10  # bytes that are kept of an error, a traceback or a run's output

StopReason = Literal["stop", "timeout", "delete", "lease_lost", "shutdown"]


# What executors say


@dataclass(frozen=True, slots=True)
class Done:
    """Return this to keep a `result` (JSON data) or some `output` (text) with the run."""

    result: Any = None
    output: str | None = None


class Retry(Exception):
    """Raise this for a failed attempt. `after` replaces the backoff, and may be a Retry-After header's value.

    `output`, such as a command's, is kept with the run in place of a traceback. With `soon`, the wait is that of a
    returned "retry": a minute at most, unless the schedule has a backoff of its own.
    """

    def __init__(
        self, reason: object = None, after: Duration | None = None, *, output: str | None = None, soon: bool = False
    ) -> None:
        super().__init__(reason, after)
        self.reason, self.after, self.output, self.soon = reason, after, output, soon
        if after is not None and _http_date(after) is None:
            duration(after, "after", least=None)

    def __str__(self) -> str:
        return "" if self.reason is None else str(self.reason)


class Snooze(Exception):
    """Raise this to run the same occurrence again later. It is no failure, and uses no attempt."""

    def __init__(self, after: Duration) -> None:
        super().__init__(after)
        self.after = after
        duration(after, "after", least=None)


class GiveUp(Exception):
    """Raise this when another attempt would not help. It counts as if the last attempt had failed."""

    def __init__(self, reason: object) -> None:
        super().__init__(reason)
        self.reason = reason


class Stopping(BaseException):
    """What `raise_if_stopping` raises. Like KeyboardInterrupt, it passes through `except Exception`."""

    output: str | None = None  # a job may set this as it passes, to keep it with the run

    def __init__(self, reason: StopReason) -> None:
        super().__init__(reason)
        self.reason = reason


# What the store is told. Durations are milliseconds, and any database can hold the text.


@dataclass(frozen=True, slots=True)
class Completed:
    result: str | None = None  # as JSON
    output: str | None = None


@dataclass(frozen=True, slots=True)
class Failed:
    error: str | None = None
    traceback: str | None = None
    raised: bool = False  # an exception backs off further than a plain "retry"
    after: int | None = None  # replaces the backoff
    not_before: int | None = None  # likewise, as a time
    final: bool = False  # give up, whatever attempts are left
    output: str | None = None


@dataclass(frozen=True, slots=True)
class Snoozed:
    after: int


@dataclass(frozen=True, slots=True)
class Interrupted:
    """A shutdown ended the run, through no fault of the work."""

    output: str | None = None


@dataclass(frozen=True, slots=True)
class Abandoned:
    """A shutdown could not wait for the run, whose thread may still be going."""


@dataclass(frozen=True, slots=True)
class Unstarted:
    """The claim is handed back, and the executor never saw it."""


Outcome = Completed | Failed | Snoozed | Interrupted | Abandoned | Unstarted

COMPLETED = Completed()


def completed(done: Done) -> Completed:
    """The work has been done, so nothing that is wrong with its result may undo it."""
    try:
        result = None if done.result is None else json_text(done.result, "result")
    except InputError as error:
        result = json.dumps(f"(not stored: {error})")
    return Completed(result, kept_output(done.output))


def kept_output(output: object) -> str | None:
    if isinstance(output, bytes):
        output = output.decode(errors="replace")
    return None if output is None else storable(str(output), keep_start=False)


def not_completed(error: BaseException | str | None) -> Failed | Snoozed:
    """What an executor means by raising this, or a host by passing it to `retry`."""
    match error:
        case None:
            return Failed()
        case str():
            return Failed(storable(error))
        case Snooze():
            return Snoozed(_wait(error.after))
        case Retry():
            time = _http_date(error.after)
            after = None if error.after is None or time is not None else _wait(error.after)
            output = kept_output(error.output)
            trace = _traceback(error) if output is None else None
            reason = _reason(error.reason)
            return Failed(reason, trace, raised=not error.soon, after=after, not_before=time, output=output)
        case GiveUp():
            return Failed(_reason(error.reason), _traceback(error), raised=True, final=True)
        case BaseException():
            return Failed(_reason(error), _traceback(error), raised=True)
    raise InputError("invalid_rule", f"error must be an exception or text, not {shown(error)}")


def storable(text: str, *, keep_start: bool = True) -> str:
    """Text that any database can store, with no password. Of a long one the end is kept, and the start if asked."""
    data = hide_passwords(text).replace("\0", "\\x00").encode(errors="backslashreplace")
    if len(data) > MAX_TEXT:
        start = data[: MAX_TEXT // 2] + b" ... " if keep_start else b""
        data = start + data[len(start) - MAX_TEXT :]
    return data.decode(errors="ignore")  # a cut may have split a character


def _http_date(after: object) -> int | None:
    """A Retry-After header holds seconds, or a date like `Wed, 21 Oct 2026 07:28:00 GMT`."""
    if not (isinstance(after, str) and after.strip().upper().endswith("GMT")):
        return None
    from email.utils import parsedate_to_datetime

    with suppress(ValueError):
        return instant(parsedate_to_datetime(after), "after", None)
    return None


def _wait(after: Duration) -> int:
    """A time that has passed already, as a Retry-After date may have, means at once."""
    return max(0, duration(after, "after", least=None))


def _reason(reason: object) -> str | None:
    if isinstance(reason, BaseException):
        reason = "".join(traceback.format_exception_only(reason)).strip()
    return None if reason is None else storable(str(reason))


def _traceback(error: BaseException) -> str | None:
    return storable("".join(traceback.format_exception(error))) if error.__traceback__ else None
