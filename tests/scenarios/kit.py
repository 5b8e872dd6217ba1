"""What the scenarios share: a scripted executor, the asyncio adapter, and a few short spellings."""

import asyncio
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from schedule_core import AsyncScheduleRegistry, ScheduleError

HOUR, DAY = 3600, 86_400


def t(seconds):
    """This long after the clock's start, which is a Tuesday."""
    return datetime(2030, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)


def times(*texts):
    return [datetime.fromisoformat(text) for text in texts]


def kinds(registry, id=None):
    return [event.kind for event in registry.events(id)]


def prompts(records):
    return [record.prompt for record in records]


@contextmanager
def refused(code, mentioning=""):
    with pytest.raises(ScheduleError) as caught:
        yield
    assert caught.value.code == code, caught.value
    assert mentioning in str(caught.value)
    assert isinstance(caught.value, ValueError) or code.startswith("store_")


class Host:
    """Keeps what it is given. It gives each of `answers` in turn, then `otherwise`; an exception is raised."""

    def __init__(self):
        self.runs, self.answers, self.otherwise = [], [], None

    def __call__(self, rec):
        self.runs.append(rec)
        answer = self.answers.pop(0) if self.answers else self.otherwise
        if isinstance(answer, BaseException):
            raise answer
        return answer(rec) if callable(answer) else answer

    @property
    def occurrences(self):
        return [rec.occurrence_at for rec in self.runs]


class ThroughAsyncio:
    """An AsyncScheduleRegistry, with an async executor, behind the sync registry's face."""

    def __init__(self, db, *, executor, **options):
        async def execute(rec):
            return await asyncio.to_thread(executor, rec)  # so that it can call back through this adapter

        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._registry = AsyncScheduleRegistry(db, executor=executor and execute, **options)
        self.__getattr__("__aenter__")()

    def __getattr__(self, name):
        call = getattr(self._registry, name)
        return lambda *args, **kwargs: asyncio.run_coroutine_threadsafe(call(*args, **kwargs), self._loop).result()

    def dispose(self, timeout=10):
        if not self._loop.is_closed():
            self.__getattr__("dispose")(timeout)
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()
