"""An OpenTelemetry span for each run of a task. Spans that the task makes become its children.

It needs `opentelemetry-sdk`. A real program would export the spans to a collector, not keep them in memory.
"""

from contextlib import contextmanager
from tempfile import TemporaryDirectory

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from schedule_core.tasks import Scheduler, Snooze, current_run
from schedule_core.testing import ManualClock

exporter, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
tracer = provider.get_tracer("shop")


@contextmanager
def traced(run):
    attributes = {"schedule.id": run.id, "schedule.attempt": run.attempt}
    with tracer.start_as_current_span(run.task.name, kind=trace.SpanKind.CONSUMER, attributes=attributes):
        try:
            yield
            return
        except Snooze as snooze:  # no failure, so it is raised only once the span has ended
            later = snooze
    raise later


folder, clock = TemporaryDirectory(), ManualClock()
app = Scheduler(f"{folder.name}/schedules.db", around=traced, now=clock)
answers = [Snooze("1m"), ConnectionError("the bank is down")]


@app.task
async def charge(order: int) -> None:
    if answers:
        raise answers.pop(0)
    with tracer.start_as_current_span(f"call the bank for {current_run().id}"):
        pass


with folder:
    charge.enqueue(7)
    clock.run(app, "5m")
    app.close()

names = {span.context.span_id: span.name for span in exporter.get_finished_spans()}
for span in exporter.get_finished_spans():
    where = f"inside {names[span.parent.span_id]}" if span.parent else f"attempt {span.attributes['schedule.attempt']}"
    print(f"{span.name}, {where}: {span.status.description or 'ok'}")
