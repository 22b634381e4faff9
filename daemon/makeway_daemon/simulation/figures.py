"""The figures by which runs are compared."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from math import ceil

from makeway_daemon.simulation.timeline import Span, Timeline, Wait
from makeway_protocol.records import Record


class Waiting(Record):
    """In seconds. `count` is of instances, a gang being one; those that `never_started` count until they gave up."""

    count: int
    never_started: int
    median: float
    p95: float
    longest: float


class QueueFigures(Record):
    waiting: Waiting
    evictions: int
    used_hours: dict[str, float]
    lost_hours: dict[str, float]


class Figures(Record):
    name: str
    seconds: float
    jobs: int
    ended_jobs: int
    utilisation: dict[str, float]
    """By resource, from 0 to 1."""
    useful_utilisation: dict[str, float]
    """The same without the work that was lost."""
    waiting: Waiting
    evictions: dict[str, int]
    """Allocations, by reason."""
    lost_hours: dict[str, float]
    queues: dict[str, QueueFigures]


def figures_of(name: str, timeline: Timeline) -> Figures:
    used, lost, waits = defaultdict(list), defaultdict(list), defaultdict(list)
    for span in timeline.used:
        used[span.queue].append(span)
    for span in timeline.lost:
        lost[span.queue].append(span)
    for wait in timeline.waits:
        waits[wait.queue].append(wait)
    evictions, used_hours = Counter(one.queue for one in timeline.evictions), _hours(timeline.used)
    capacity, lost_hours = _hours(timeline.capacity), _hours(timeline.lost)
    return Figures(
        name,
        timeline.end,
        timeline.jobs,
        timeline.ended_jobs,
        {key: used_hours.get(key, 0) / hours for key, hours in capacity.items()},
        {key: (used_hours.get(key, 0) - lost_hours.get(key, 0)) / hours for key, hours in capacity.items()},
        waiting_of(timeline.waits),
        dict(sorted(Counter(one.reason for one in timeline.evictions).items())),
        lost_hours,
        {
            queue: QueueFigures(waiting_of(waits[queue]), evictions[queue], _hours(used[queue]), _hours(lost[queue]))
            for queue in sorted(waits)
        },
    )


def waiting_of(waits: list[Wait]) -> Waiting:
    seconds = sorted(wait.seconds for wait in waits) or [0]
    median, p95, longest = (round(seconds[ceil(len(seconds) * percent / 100) - 1], 6) for percent in (50, 95, 100))
    return Waiting(len(waits), sum(not wait.started for wait in waits), median, p95, longest)


def _hours(spans: Iterable[Span]) -> dict[str, float]:
    seconds = defaultdict[str, float](float)
    for start, end, amounts, _ in spans:
        for resource, amount in amounts.items():
            seconds[resource] += amount * (end - start)
    return {resource: total / 3600 for resource, total in sorted(seconds.items()) if total}
