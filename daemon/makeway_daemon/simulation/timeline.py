"""A run as stretches of time: what capacity there was, what was allocated, and who waited."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from makeway_protocol import events
from makeway_protocol.records import Amounts, Victim

Key = tuple[str, str]
"""A partition, and a name in it."""
_Unit = tuple[str, int] | None
"""What waits: an instance, or None for a gang as a whole."""


class Span(NamedTuple):
    start: float
    end: float
    amounts: Amounts
    queue: str = ""


class Wait(NamedTuple):
    """All the time that an instance or a gang spent in line. If it never `started`, that is a lower bound."""

    job: str
    queue: str
    seconds: float
    started: bool


class Eviction(NamedTuple):
    time: float
    queue: str
    reason: str


@dataclass
class Timeline:
    end: float = 0
    capacity: list[Span] = field(default_factory=list)
    used: list[Span] = field(default_factory=list)
    lost: list[Span] = field(default_factory=list)
    in_line: list[Span] = field(default_factory=list)
    waits: list[Wait] = field(default_factory=list)
    evictions: list[Eviction] = field(default_factory=list)
    jobs: int = 0
    ended_jobs: int = 0


ONE_WAITING: Amounts = {"waiting": 1}


@dataclass(slots=True)
class _Job:
    name: str
    queue: str
    is_gang: bool
    after: "list[_Job]"
    tasks: dict[str, tuple[int, Amounts]] = field(default_factory=dict)
    waiting_since: dict[_Unit, float] = field(default_factory=dict)
    waited: dict[_Unit, tuple[float, bool]] = field(default_factory=dict)
    running: int = 0
    ended: float = inf


def queue_label(partition: str, queue: str) -> str:
    return queue if partition == "default" else f"{partition}:{queue}"


class Recorder:
    """`queues` gives the queue under which a job counts, where that is not the one that it ran in."""

    def __init__(self, queues: dict[Key, str], resumable: Container[tuple[str, str, str]]) -> None:
        self._queues, self._resumable = queues, resumable
        self._timeline = Timeline()
        self._jobs: dict[Key, _Job] = {}
        self._nodes: dict[Key, Span] = {}
        self._allocations: dict[tuple[str, int], Span] = {}

    def observe(self, batch: Iterable[events.AnyEvent]) -> None:
        for event in batch:
            self._timeline.end = event.time
            if isinstance(event, events.Evaluation):
                self._evaluation(event)
            elif isinstance(event, events.Released):
                self._released(event)
            elif isinstance(event, events.Submitted):
                self._submitted(event)
            elif isinstance(event, events.Closing | events.Ended):
                self._closed(event)
            elif isinstance(event, events.Preemption) or (
                isinstance(event, events.Notice) and event.cause == "preempted"
            ):
                self._evicted(event, event.victims)
            elif isinstance(event, events.NodePut | events.NodeRemoved):
                self._node_changed(event)
            elif isinstance(event, events.Forgotten):
                for name in event.jobs:
                    self._sum_up(self._jobs.pop((event.partition, name)))

    def finish(self, until: float | None) -> Timeline:
        timeline = self._timeline
        timeline.end = end = timeline.end if until is None else until
        timeline.capacity += [span._replace(end=end) for span in self._nodes.values()]
        timeline.used += [span._replace(end=end) for span in self._allocations.values()]
        for job in self._jobs.values():
            self._sum_up(job)
        return timeline

    def _sum_up(self, job: _Job) -> None:
        timeline = self._timeline
        for unit in list(job.waiting_since):
            self._stop_waiting(job, unit, timeline.end, False)
        timeline.waits += [Wait(job.name, job.queue, *waited) for waited in job.waited.values()]
        timeline.jobs += 1
        timeline.ended_jobs += job.ended < inf

    def _submitted(self, event: events.Submitted) -> None:
        key = event.partition, event.job
        if (job := self._jobs.get(key)) is None:
            queue = queue_label(event.partition, self._queues.get(key, event.queue))
            after = [self._jobs[event.partition, name] for name in event.spec.after]
            job = self._jobs[key] = _Job(event.job, queue, event.spec.min_available > 0, after)
        job.ended = inf
        for task in event.tasks:
            if not job.is_gang:
                new = range(job.tasks.get(task.name, (0,))[0], task.count)
                job.waiting_since.update(((task.name, index), event.time) for index in new)
            elif not job.running:
                job.waiting_since.setdefault(None, event.time)
            job.tasks[task.name] = task.count, task.resources

    def _evaluation(self, event: events.Evaluation) -> None:
        job = self._jobs[event.partition, event.job]
        job.running += len(event.placed)
        for placed in event.placed:
            span = Span(event.time, inf, job.tasks[placed.task][1], job.queue)
            self._allocations[event.partition, placed.allocation] = span
            self._stop_waiting(job, None if job.is_gang else (placed.task, placed.index), event.time, True)

    def _stop_waiting(self, job: _Job, unit: _Unit, now: float, started: bool) -> None:
        since = job.waiting_since.pop(unit, inf)
        if job.after:  # time spent on the jobs in `after` is not time in line
            since = max(since, *(before.ended for before in job.after))
        if since < now:
            self._timeline.in_line.append(Span(since, now, ONE_WAITING, job.queue))
        if since <= now or started:
            seconds, has_run = job.waited.get(unit, (0, False))
            job.waited[unit] = seconds + max(now - since, 0), has_run or started

    def _released(self, event: events.Released) -> None:
        job = self._jobs[event.partition, event.job]
        span = self._allocations.pop((event.partition, event.allocation))._replace(end=event.time)
        self._timeline.used.append(span)
        if event.cause == "preempted" and (event.partition, event.job, event.task) not in self._resumable:
            self._timeline.lost.append(span)
        job.running -= 1
        if event.requeued and not (job.is_gang and job.running):
            job.waiting_since[None if job.is_gang else (event.task, event.index)] = event.retry_at or event.time

    def _closed(self, event: events.Closing | events.Ended) -> None:
        job = self._jobs[event.partition, event.job]
        if not (isinstance(event, events.Closing) and event.outcome == "failed" and job.after and not job.waited):
            for unit in list(job.waiting_since):
                self._stop_waiting(job, unit, event.time, False)
        job.waiting_since.clear()
        if isinstance(event, events.Ended):
            job.ended = event.time

    def _evicted(self, event: events.Event, victims: list[Victim]) -> None:
        for victim in victims:
            queue = self._jobs[event.partition, victim.job].queue
            self._timeline.evictions.append(Eviction(event.time, queue, victim.reason))

    def _node_changed(self, event: events.NodePut | events.NodeRemoved) -> None:
        key = event.partition, event.node
        if before := self._nodes.pop(key, None):
            self._timeline.capacity.append(before._replace(end=event.time))
        if isinstance(event, events.NodePut):
            self._nodes[key] = Span(event.time, inf, event.spec.resources)
