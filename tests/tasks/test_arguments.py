"""Arguments come back as they were given, or are refused by name."""

import socket
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, ConfigDict, Field, SecretStr

from tests.scenarios.kit import refused


@pytest.fixture
def store():
    return "sqlite"


class Plan(Enum):
    PRO = "pro"


class Order(BaseModel):
    model_config = ConfigDict(strict=True)
    id: UUID = Field(alias="orderId")
    note: str = "none"


@dataclass
class Line:
    price: Decimal
    day: date


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (UUID, uuid4()),
        (Decimal, Decimal("0.10")),
        (datetime, datetime(2030, 6, 1, 9, tzinfo=ZoneInfo("Asia/Tokyo"))),
        (datetime, datetime(2030, 6, 1, 9)),
        (timedelta, timedelta(days=1, microseconds=1)),
        (bytes, b"\xff\x00"),
        (Plan, Plan.PRO),
        (Order, Order(orderId=uuid4())),
        (list[Line], [Line(Decimal(1), date(2030, 1, 1))]),
        (dict[int, set[str]], {1: {"a", "b"}}),
        (int | None, None),
        (int, 2**80),
        ("Plan", Plan.PRO),
        (Any, {"a": [1, "é\0", None]}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_comes_back_as_it_was_given(app, clock, calls, hint, value):
    @app.task
    def take(it: hint):
        calls.append(it)

    take.enqueue(value)
    clock.run(app, 0)
    assert calls == [value] and type(calls[0]) is type(value)


def test_a_value_that_the_hint_can_convert_is_converted(app, clock, calls):
    @app.task
    def take(id: UUID, items: Sequence[int], when: datetime):
        calls.append((id, items, when.timestamp()))

    id, repeated = uuid4(), datetime(2030, 10, 27, 1, 30, fold=1, tzinfo=ZoneInfo("Europe/London"))
    take.enqueue(str(id), (1, 2), repeated)
    clock.run(app, 0)
    assert calls == [(id, [1, 2], repeated.timestamp())]


def test_every_kind_of_parameter_is_passed_on(app, clock, calls):
    @app.task
    def take(a: int, b: int = 2, /, *rest: Plan, self: str = "d", **more: date):
        calls.append((a, b, rest, self, more))

    take.enqueue(1)
    take.enqueue(1, 3, Plan.PRO, self="e", day=date(2030, 1, 1))
    clock.run(app, 0)
    assert calls == [(1, 2, (), "d", {}), (1, 3, (Plan.PRO,), "e", {"day": date(2030, 1, 1)})]


@pytest.mark.parametrize(
    ("hint", "value", "words"),
    [
        (UUID, "seven", "argument 'it': Input should be a valid UUID"),
        (list[Line], [{"price": "x", "day": "2030-01-01"}], "argument 'it.0.price'"),
        (Annotated[int, Field(gt=0)], 0, "greater than 0"),
        (Any, uuid4(), "argument 'it' (a UUID) would not come back the same"),
        (Any, object(), "would not come back the same"),
        (SecretStr, SecretStr("hunter2"), "would not come back the same"),
        (float, float("nan"), "would not come back the same"),
        (str | UUID, str(uuid4()), "would not come back the same"),
        (socket.socket, None, "the type hint of 'it' is <class 'socket.socket'>"),
        ("Missing", 1, "the type hint of 'it' cannot be read"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_that_does_not_fit_or_would_not_come_back_is_refused(app, hint, value, words):
    @app.task
    def take(it: hint): ...

    with refused("invalid_rule", words):
        take.enqueue(value)
    assert app.registry.list() == []


def test_a_missing_or_unknown_argument_is_refused(app):
    @app.task
    def take(user: int): ...

    with refused("invalid_rule", "'user'"):
        take.enqueue()
    with refused("invalid_rule", "'usr'"):
        take.enqueue(1, usr=1)


@pytest.mark.parametrize(
    ("stored", "words"),
    [({"user": 1, "new": 2}, "no argument 'new'"), ({}, "'user' is missing"), ({"user": "x"}, "'user'"), (3, "a dict")],
)
def test_stored_arguments_that_do_not_fit_fail_visibly_and_are_kept(app, clock, stored, words):
    @app.task(max_attempts=2)
    def take(user: int): ...

    id = app.registry.update(take.enqueue(1).id, payload=stored).id
    assert clock.run(app, "1m") == 0
    failed = app.registry.get(id)
    assert failed.status == "failed" and words in failed.last_error
    assert [run.outcome for run in app.registry.runs(id)] == ["failed", "retry"]
    assert app.registry.rerun(id).payload == stored
