import time
from pathlib import Path

from django.db import connection
from django.tasks import task

from schedule_core import GiveUp, Snooze, raise_if_stopping

from .models import Order


class OutOfStock(Exception):
    pass


@task
def order(item):
    return Order.objects.create(item=item).item


@task
async def order_later(item):
    return (await Order.objects.acreate(item=item)).item


@task
def echo(*args, **kwargs):
    return [args, kwargs]


@task
def fail(how):
    if how == "return":
        return Order.objects.create(item="done")
    raise {
        "builtin": ValueError("no\nKeyError: more"),
        "own": OutOfStock(),
        "exit": SystemExit(1),
        "group": ExceptionGroup("two", [KeyError(), OSError()]),
        "give up": GiveUp("example.com: gone"),
        "snooze": Snooze("1h"),
    }[how]


@task(takes_context=True)
def third_time_lucky(context):
    if context.attempt < 3:
        raise OutOfStock
    return [context.task_result.id, len(context.task_result.errors), context.task_result.status]


@task(takes_context=True)
def tick(context, word):
    Order.objects.create(item=context.task_result.id)
    return word


@task
def wait_for(file):
    Order.objects.create(item="waiting")
    while not Path(file).exists():
        raise_if_stopping()
        time.sleep(0.01)


@task
def backend_pid():
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        Order.objects.create(item=cursor.fetchone()[0])


def plain():
    Order.objects.create(item="plain")
