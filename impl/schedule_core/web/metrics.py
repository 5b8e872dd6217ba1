"""The store's figures, as Prometheus reads them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import get_args

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString
from starlette.responses import Response

from schedule_core import Histogram, ProblemCode, QueueRecord, RunOutcome, ScheduleRegistry

_MOST_QUEUES = 100
_FEW = 1000
_COUNTED = 250_000  # shared by the queues that have more than a few, so that a scrape stays quick
_BY_QUEUE: dict[str, tuple[str, Callable[[list[QueueRecord]], float]]] = {
    "waiting": (
        "Schedules that could be claimed now. Deep queues are counted only so far.",
        lambda qs: sum(q.waiting for q in qs),
    ),
    "running": ("Runs in flight.", lambda qs: sum(q.running for q in qs)),
    "oldest_wait_seconds": ("How long the first in line has waited.", lambda qs: max(map(_wait, qs))),
    "workers": ("Live workers that serve the queue.", lambda qs: len({name for q in qs for name in q.workers})),
    "paused": ("1 if the queue is paused.", lambda qs: all(q.paused for q in qs)),
}


def scrape(registry: ScheduleRegistry) -> Response:
    collectors = CollectorRegistry(auto_describe=False)
    collectors.register(_Store(registry))
    return Response(generate_latest(collectors), media_type="text/plain; version=0.0.4; charset=utf-8")


class _Store(Collector):
    def __init__(self, registry: ScheduleRegistry) -> None:
        self._registry = registry

    def collect(self) -> Iterator[Metric]:
        groups = _by_label(_queues(self._registry))
        for name, (meaning, measure) in _BY_QUEUE.items():
            gauge = GaugeMetricFamily(f"schedule_core_queue_{name}", meaning, labels=["queue"])
            for label, group in groups.items():
                gauge.add_metric([label], measure(group))
            yield gauge
        yield GaugeMetricFamily("schedule_core_workers", "Live workers.", len(self._registry.workers()))

        # Every series is there from the start, since a rate misses the first step of one that appears.
        codes = Counter[str](problem.code for problem in self._registry.health())
        problems = GaugeMetricFamily("schedule_core_problems", "What the health check reports.", labels=["code"])
        for code in get_args(ProblemCode):
            problems.add_metric([code], codes[code])
        yield problems

        totals = self._registry.metrics()
        runs = CounterMetricFamily("schedule_core_runs", "Runs that have ended.", labels=["outcome"])
        for outcome in get_args(RunOutcome):
            if outcome != "running":
                runs.add_metric([outcome], sum(counts.get(outcome, 0) for counts in totals.runs.values()))
        yield runs
        yield _histogram(
            "lateness", "From falling due to being claimed, for first tries that have ended.", totals.lateness
        )
        yield _histogram("duration", "From a claim to the end of its run.", totals.duration)


def _queues(registry: ScheduleRegistry) -> list[QueueRecord]:
    queues = registry.queues(count_to=_FEW)
    if all(queue.waiting < _FEW for queue in queues):
        return queues
    deep = sum(max(queue.waiting, queue.upcoming) == _FEW for queue in queues)
    return registry.queues(count_to=share) if (share := _COUNTED // deep) > _FEW else queues


def _wait(queue: QueueRecord) -> float:
    return (queue.oldest_wait or timedelta(0)).total_seconds()


def _by_label(queues: Sequence[QueueRecord]) -> dict[str, list[QueueRecord]]:
    """There may be a queue for each user or conversation, and Prometheus pays for each label that it has ever seen."""
    groups = defaultdict[str, list[QueueRecord]](list)
    for place, queue in enumerate(sorted(queues, key=lambda queue: (queue.on_demand, queue.name))):
        groups["(on demand)" if queue.on_demand else queue.name if place < _MOST_QUEUES else "(other)"].append(queue)
    return groups


def _histogram(name: str, meaning: str, values: Histogram) -> Metric:
    buckets = [(floatToGoString(bound), count) for bound, count in values.buckets.items()]  # type: ignore[no-untyped-call]
    return HistogramMetricFamily(f"schedule_core_run_{name}_seconds", meaning, buckets, values.sum)
