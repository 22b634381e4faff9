"""Each partition's summary, which is also the `metrics` event, in Prometheus's text format."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate
from typing import NamedTuple

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from makeway_protocol.control import Status
from makeway_protocol.records import Amounts, Histogram, QueueInfo, Summary
from makeway_protocol.text import WAITING_FOR

MEDIA_TYPE = "text/plain; version=0.0.4"

# A series that first appears above zero hides its first rise from `increase`.
_NO_EVICTIONS = dict.fromkeys(
    ("priority", "task_priority", "reclaim", "fair_share", "required_node", "quota", "drain"), 0
)
_NONE_PENDING = dict.fromkeys(WAITING_FOR, 0)

_Samples = Iterable[tuple[list[str], float]]


class _Figure(NamedTuple):
    name: str
    help: str
    labels: list[str]
    samples: Callable[[Summary], _Samples]


def _plain(name: str, help: str, value: Callable[[Summary], float]) -> _Figure:
    return _Figure(name, help, [], lambda summary: [([], value(summary))])


def _by(label: str, name: str, help: str, table: Callable[[Summary], Mapping[str, float]]) -> _Figure:
    return _Figure(name, help, [label], lambda summary: [([key], value) for key, value in table(summary).items()])


def _by_queue(name: str, help: str, value: Callable[[QueueInfo], float]) -> _Figure:
    return _by("queue", name, help, lambda summary: {queue.queue: value(queue) for queue in summary.queues})


def _by_queue_and_resource(name: str, help: str, amounts: Callable[[Summary, QueueInfo], Amounts]) -> _Figure:
    def samples(summary: Summary) -> _Samples:
        return [
            ([queue.queue, key], value) for queue in summary.queues for key, value in amounts(summary, queue).items()
        ]

    return _Figure(name, help, ["queue", "resource"], samples)


def _with_zeros(amounts: Amounts, *others: Amounts) -> Amounts:
    return {resource: 0 for other in others for resource in other} | amounts


_FIGURES = [
    _by("state", "nodes", "Nodes, by state.", lambda s: s.nodes),
    _by("resource", "capacity", "What the nodes offer; cpu in cores, memory in bytes.", lambda s: s.capacity),
    _by("resource", "used", "What is allocated.", lambda s: _with_zeros(s.used, s.capacity)),
    _plain("jobs", "Unfinished jobs.", lambda s: s.jobs),
    _plain("allocations", "Allocations, those that are leaving included.", lambda s: s.allocations),
    _plain("leaving_allocations", "Allocations that have been told to leave.", lambda s: s.leaving),
    _by("reason", "pending_instances", "Waiting instances, by main cause.", lambda s: _NONE_PENDING | s.pending),
    _plain("placements_total", "Allocations made.", lambda s: s.placements),
    _by("reason", "evictions_total", "Allocations evicted, by rule.", lambda s: _NO_EVICTIONS | s.evictions),
    _by_queue_and_resource(
        "queue_used",
        "What a queue and those below it have allocated.",
        lambda s, q: _with_zeros(q.used, s.capacity, q.guaranteed, q.max),
    ),
    _by_queue_and_resource("queue_guaranteed", "What a queue can always get back.", lambda _, q: q.guaranteed),
    _by_queue_and_resource("queue_max", "A queue's limit; absent where it has none.", lambda _, q: q.max),
    _by_queue("queue_jobs", "Unfinished jobs in a queue and those below it.", lambda q: q.jobs),
    _by_queue("queue_allocations", "Running allocations in a queue and those below it.", lambda q: q.allocations),
    _by_queue("queue_pending_instances", "Waiting instances in a queue and those below it.", lambda q: q.pending),
]
_HISTOGRAMS = {
    "wait_seconds": "How long instances waited to be placed.",
    "round_seconds": "How long a round took to serve requests and schedule.",
    "commit_seconds": "How long a round took to write to the journal.",
}


class _Scrape(NamedTuple):
    status: Status
    restarts: dict[str, int]

    def collect(self) -> Iterator[Metric]:
        partitions = self.status.partitions
        yield _family("build_info", "Always 1.", ["version"], [([self.status.version], 1)])
        yield _family("uptime_seconds", "Time since the daemon started.", [], [([], self.status.uptime)])
        for name, help, values in (
            ("partition_up", "1 if the partition is working.", {one.partition: int(one.healthy) for one in partitions}),
            ("events_total", "Events published.", {one.partition: one.seq for one in partitions}),
            ("partition_restarts_total", "Times that the partition's worker failed.", self.restarts),
        ):
            yield _family(name, help, ["partition"], [([partition], value) for partition, value in values.items()])
        summaries = {one.partition: one.summary for one in partitions if one.summary}
        for figure in _FIGURES:
            samples = [
                ([partition, *labels], value)
                for partition, summary in summaries.items()
                for labels, value in figure.samples(summary)
            ]
            yield _family(figure.name, figure.help, ["partition", *figure.labels], samples)
        for name, help in _HISTOGRAMS.items():
            yield _histogram(name, help, {partition: getattr(one, name) for partition, one in summaries.items()})


def exposition(status: Status, restarts: dict[str, int]) -> bytes:
    return generate_latest(_Scrape(status, restarts))


def _family(name: str, help: str, labels: list[str], samples: _Samples) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"makeway_{name}", help, labels=labels)
    for values, value in samples:
        family.add_metric(values, value)
    return family


def _histogram(name: str, help: str, histograms: dict[str, Histogram]) -> Metric:
    family = HistogramMetricFamily(f"makeway_{name}", help, labels=["partition"])
    for partition, histogram in histograms.items():
        bounds = [*map(floatToGoString, histogram.bounds), "+Inf"]
        family.add_metric([partition], list(zip(bounds, accumulate(histogram.counts), strict=True)), histogram.sum)
    return family
