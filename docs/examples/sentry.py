"""A task's errors in Sentry: each exception through `around=`, and giving up through logging.

It needs `sentry-sdk`. A real program would give `init` its DSN, in place of the transport that prints.
"""

import logging
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration
from sentry_sdk.transport import Transport

from schedule_core.tasks import Retry, Scheduler, Snooze
from schedule_core.testing import ManualClock


class Printer(Transport):
    def capture_envelope(self, envelope):
        if (event := envelope.get_event()) is None:
            return
        if "exception" in event:
            error, tags = event["exception"]["values"][-1], event["tags"]
            print(f"{error['type']} in {tags['task']}, attempt {tags['attempt']}: {error['value']}")
        else:
            print(f"{event['logger']}: {event['logentry']['formatted']}")


# The library logs at ERROR when work is given up or missed, or has failed five times in a row.
sentry_sdk.init(transport=Printer(), integrations=[LoggingIntegration(event_level=logging.ERROR)])


@contextmanager
def reported(run):
    with sentry_sdk.isolation_scope() as scope:
        scope.set_tags({"task": run.task.name, "schedule": run.id, "attempt": run.attempt})
        try:
            yield
        except (Retry, Snooze):
            raise  # the task expected this
        except Exception:
            sentry_sdk.capture_exception()
            raise


folder, clock = TemporaryDirectory(), ManualClock()
app = Scheduler(f"{folder.name}/schedules.db", around=reported, now=clock)
errors = [Retry("the bank is busy"), KeyError("currency")]


@app.task(max_attempts=2)
def charge(order: int) -> None:
    raise errors.pop(0)


with folder:
    charge.enqueue(7)
    clock.run(app, "5m")
    app.close()
