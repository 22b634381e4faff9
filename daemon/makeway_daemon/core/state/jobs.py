"""Jobs, their tasks, and the seats that instances have on nodes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct
from sortedcontainers import SortedDict

from makeway_daemon.core.state.nodes import Node
from makeway_daemon.core.state.queues import Account, Queue, Tier
from makeway_daemon.core.state.room import Devices, Ports
from makeway_daemon.core.state.shapes import Shape
from makeway_protocol.records import Cause, Eviction, Held, JobSpec, Outcome, TaskSpec
from makeway_protocol.requests import JobState, Launch
from makeway_protocol.results import PastAllocation


class Departure(NamedTuple):
    """The notice that an allocation has been given."""

    deadline: float
    reason: str
    cause: Cause
    requeue: bool


class Report(NamedTuple):
    """What was last published about a blocked task."""

    task: str
    pending: int
    status: str
    reason: str


class Seat(Struct, eq=False, repr_omit_defaults=True):
    """An instance's room on a node: an allocation once it has an id, and until then a hold or a trial."""

    task: Task
    node: Node
    devices: Devices = None
    ports: Ports = None
    index: int = 0
    id: int = 0
    since: float = 0
    """When it started; for a hold, when the instance became pending."""
    departure: Departure | None = None

    def as_held(self) -> Held:
        return Held(self.task.spec.name, self.index, self.node.name, self.devices, self.ports)


class Task(Struct, eq=False):
    """An unfinished instance is in just one place: from `fresh` on, `requeued`, `resting`, `holds` or `running`."""

    job: Job
    spec: TaskSpec
    shape: Shape
    order: int
    """Its turn within the job."""
    pending: int
    """The fresh and the requeued."""
    asked: tuple[tuple[int, float], ...]
    """Since when the fresh instances have waited: (the count reached, the time) for each ask."""
    fresh: int = 0
    requeued: SortedDict[int, float] | None = None
    resting: dict[int, float] | None = None
    holds: dict[int, Seat] | None = None
    running: dict[int, Seat] = {}
    ready: int = 0
    finished: int = 0
    tier: Tier | None = None
    launch: Launch | None = None
    ticket: int = 0
    """Tells the live entry among the awake from stale ones."""
    line: object = None

    @property
    def waiting(self) -> int:
        return self.pending + len(self.holds or ()) + len(self.resting or ())

    def queued(self) -> Iterator[tuple[int, float]]:
        """Each pending index, lowest first, with when it became pending."""
        if self.requeued:
            yield from self.requeued.items()
        start = self.fresh
        for count, time in self.asked:
            yield from ((index, time) for index in range(start, count))
            start = max(start, count)

    def pending_times(self) -> list[float]:
        fresh = [time for count, time in self.asked if count > self.fresh] if self.pending else []
        return [*self.requeued.values(), *fresh] if self.requeued else fresh

    def dequeue(self, index: int | None = None) -> tuple[int, float]:
        """Takes a pending instance, by default the lowest. Returns its index and when it became pending."""
        self.pending -= 1
        if self.requeued:
            if index is None:
                return self.requeued.popitem(0)
            if index in self.requeued:
                return index, self.requeued.pop(index)
        index = self.fresh
        self.fresh += 1
        while self.asked[0][0] <= index:
            self.asked = self.asked[1:]
        return index, self.asked[0][1]

    def requeue(self, index: int, since: float) -> None:
        if self.requeued is None:
            self.requeued = SortedDict()
        self.requeued[index] = since
        self.pending += 1


class Job(Struct, eq=False):
    name: str
    arrival: int
    account: Account
    queue: Queue
    priority: int
    asked_priority: int
    spec: JobSpec
    submitted: float
    tasks: dict[str, Task] = {}
    unfinished: int = 0
    allocated: int = 0
    """Allocations, those leaving included."""
    held: int = 0
    ready: int = 0
    failed: int = 0
    outcome: Outcome | None = None
    reason: str | None = None
    ended: float | None = None
    exit_status: int | None = None
    awaited: int = 0
    """How many of the jobs in `after` have not finished."""
    dependents: tuple[()] | list[Job] = ()
    reclaimed: bool = False
    barred: bool = False
    broken_until: float | None = None
    """When a gang that lost a node gives up waiting for its minimum."""
    failures: dict[str, int] | None = None
    reported: tuple[Report, ...] = ()
    evictions: tuple[Eviction, ...] = ()
    past: tuple[()] | list[PastAllocation] = ()

    @property
    def state(self) -> JobState:
        if self.outcome:
            return "stopping" if self.ended is None else self.outcome
        return "running" if self.allocated else "pending"

    @property
    def waiting(self) -> int:
        return self.unfinished - self.allocated

    @property
    def missing(self) -> int:
        """How many instances the gang lacks."""
        return max(self.spec.min_available - self.ready, 0)

    @property
    def surplus(self) -> int:
        """How many allocations may go one by one."""
        return max(self.ready - self.spec.min_available, 0)

    def allocations(self) -> list[Seat]:
        return [seat for task in self.tasks.values() for seat in task.running.values()]

    def members(self) -> list[Seat]:
        """The allocations that are not leaving."""
        return [seat for seat in self.allocations() if seat.departure is None]

    def holds(self) -> list[Seat]:
        return [seat for task in self.tasks.values() if task.holds for seat in task.holds.values()]

    def pending_tasks(self) -> list[Task]:
        return sorted((task for task in self.tasks.values() if task.pending), key=lambda task: task.order)

    def task_deficits(self) -> dict[Task, int]:
        """What each task lacks of its own minimum. These count only if they add up to no more than the job's."""
        tasks = self.tasks.values()
        if sum(task.spec.min_available for task in tasks) > self.spec.min_available:
            return {}
        return {task: lack for task in tasks if (lack := task.spec.min_available - task.ready) > 0}

    def failure_key(self, seat: Seat) -> str:
        """Retries are counted for a gang as a whole, and otherwise for each instance."""
        return "" if self.spec.min_available else f"{seat.index} {seat.task.spec.name}"
