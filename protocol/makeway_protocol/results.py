"""What a partition answers. `seq` is the last event that the answer takes into account."""

from makeway_protocol.records import (
    Amounts,
    Blocked,
    Eviction,
    Held,
    JobSpec,
    NodeSpec,
    Placed,
    QueueInfo,
    Record,
    Summary,
    TaskSpec,
    Victim,
)
from makeway_protocol.requests import JobState, Launch


class Done(Record):
    """The result of a change. Whatever follows from it comes after `seq`."""

    seq: int


class Alive(Record):
    """The result of a heartbeat."""

    interval: float
    node_timeout: float


class AllocationInfo(Record, omit_defaults=True):
    allocation: int
    job: str
    task: str
    index: int
    node: str
    resources: Amounts
    started: float
    devices: dict[str, list[int]] | None = None
    ports: dict[str, int] | None = None
    has_launch: bool = False
    deadline: float | None = None
    """Set once it has been told to leave, with the `reason`."""
    reason: str | None = None


class PastAllocation(Record):
    allocation: int
    task: str
    index: int
    node: str
    cause: str
    ended: float
    exit_status: int | None


class JobSummary(Record):
    job: str
    queue: str
    user: str
    priority: int
    state: JobState
    submitted: float
    ended: float | None
    instances: int
    pending: int
    running: int
    leaving: int
    finished: int
    failed: int
    used: Amounts
    reason: str | None
    """Why it ended, or else the `reason` of its first blocked task."""
    exit_status: int | None


class JobInfo(JobSummary):
    seq: int
    spec: JobSpec
    tasks: list[TaskSpec]
    allocations: list[AllocationInfo]
    holds: list[Held]
    evictions: list[Eviction]
    past: list[PastAllocation]
    """Ended allocations of tasks that have a launch, oldest first, so that their output can be found."""


class ReservationInfo(Record):
    nodes: list[str]
    expected_start: float | None


class Deadline(Record):
    """When the first of some of a job's allocations must go, for one `reason`."""

    reason: str
    time: float
    allocations: int
    noticed: bool
    """True: they have notice, and are gone by `time`. False: they get notice then."""


class Shares(Record):
    """Dominant shares of the partition, past usage included. The lower go first."""

    queue: float
    user: float


class Explanation(Record):
    """The result of `why`."""

    seq: int
    time: float
    job: JobSummary
    blocked: dict[str, Blocked]
    position: int | None
    """Its place in line in its queue, from 1."""
    evictions: list[Eviction]
    reservation: ReservationInfo | None
    deadlines: list[Deadline] = []
    shares: Shares | None = None
    """For a job that waits under a `usage_half_life`."""


class PlanResult(Record):
    time: float
    placed: list[Placed]
    holds: list[Held]
    victims: list[Victim]
    blocked: dict[str, Blocked]


class Forecast(Record):
    """One thing that a reload would lead to: `count` instances of a job `start`, or are evicted for that reason."""

    partition: str
    after: float
    """Seconds from now."""
    job: str
    queue: str
    what: str
    count: int


class Peer(Record):
    """A running instance of the job. `rank` numbers instances across tasks, in the order listed."""

    allocation: int
    task: str
    index: int
    rank: int
    node: str
    address: str | None
    ports: dict[str, int] | None


class LaunchInfo(Record):
    allocation: AllocationInfo
    user: str
    launch: Launch
    grace: float
    rank: int
    peers: list[Peer]
    """For a gang, every running member, this one included. Otherwise empty."""
    instances: int
    """How many the job has, in all of its tasks."""
    requeue: bool


class NodeSummary(Record):
    node: str
    state: str
    """ready, draining or silent."""
    spec: NodeSpec
    used: Amounts
    device_use: dict[str, list[float]]
    """The share of each device that is allocated."""
    allocation_count: int
    leaving: int
    drain_deadline: float | None
    reserved_for: str | None


class NodeInfo(NodeSummary):
    seq: int
    allocations: list[AllocationInfo]


class JobList(Record):
    seq: int
    time: float
    total: int
    jobs: list[JobSummary]


class NodeList(Record):
    seq: int
    total: int
    nodes: list[NodeSummary]


class QueueList(Record):
    seq: int
    queues: list[QueueInfo]


class MetricsResult(Record):
    seq: int
    time: float
    summary: Summary


class UsageRow(Record):
    """Resource-hours of one user in one leaf: in all, and as decayed by `usage_half_life` where that is set."""

    queue: str
    user: str
    hours: dict[str, float]
    recent_hours: dict[str, float] | None


class UsageResult(Record):
    seq: int
    rows: list[UsageRow]
