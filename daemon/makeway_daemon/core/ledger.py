"""Numbers the events, and applies each to the state as it is published."""

from collections import OrderedDict

from makeway_daemon.core.private import PrivateRecord, Receipt
from makeway_daemon.core.state.changes import apply
from makeway_daemon.core.state.cluster import Cluster
from makeway_daemon.core.state.jobs import Job, Seat, Task
from makeway_protocol.events import AnyEvent, Evaluation, JobEvent
from makeway_protocol.records import Blocked, Placed, Victim
from makeway_protocol.requests import JobState

_RECEIPTS_KEPT = 100_000


class Ledger:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.seq = 0
        self.events: list[AnyEvent] = []
        self.private: list[PrivateRecord] = []
        self.receipts = OrderedDict[tuple[str, str], Receipt]()
        self.placed: dict[Job, list[Placed]] = {}
        """Started and not yet published, so that a job's instances share one event."""

    def head(self) -> tuple[int, float, str]:
        """The first fields of the next event."""
        if self.placed:
            self.flush()
        self.seq += 1
        return self.seq, self.cluster.now, self.cluster.partition

    def head_for(self, job: Job) -> tuple[int, float, str, str, str, JobState]:
        return *self.head(), job.name, job.queue.path, "pending"

    def publish(self, event: AnyEvent) -> None:
        apply(self.cluster, event)
        if isinstance(event, JobEvent):
            event.state = self.cluster.jobs[event.job].state
        self.events.append(event)

    def remember(self, receipt: Receipt) -> None:
        self.receipts[receipt.user, receipt.request_id] = receipt
        if len(self.receipts) > _RECEIPTS_KEPT:
            self.receipts.popitem(last=False)

    def start(self, task: Task, seats: list[Seat], indexes: list[int] | None = None) -> None:
        """Starts instances at once. Their evaluation follows before any other event."""
        self.cluster.start(task, seats, indexes)
        name, placed = task.spec.name, self.placed.setdefault(task.job, [])
        for seat in seats:
            placed.append(Placed(seat.id, name, seat.index, seat.node.name, seat.devices, seat.ports))

    def evaluate(self, job: Job, blocked: dict[str, Blocked], adopted: bool = False) -> None:
        self.seq += 1
        cluster, placed = self.cluster, self.placed.pop(job, [])
        self.events.append(
            Evaluation(
                self.seq, cluster.now, cluster.partition, job.name, job.queue.path, job.state, placed, blocked, adopted
            )
        )

    def flush(self) -> None:
        """Publishes what has started, without waiting to see what stays blocked."""
        for job in list(self.placed):
            job.reported = ()
            self.evaluate(job, {})


def describe_victim(seat: Seat, reason: str, deadline: float) -> Victim:
    task, job = seat.task, seat.task.job
    return Victim(
        seat.id,
        job.name,
        task.spec.name,
        seat.index,
        job.queue.path,
        seat.node.name,
        task.shape.public,
        reason,
        deadline,
    )
