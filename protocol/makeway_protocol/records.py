"""The parts that events and results are made of. Times are seconds on the clock of the events."""

from typing import Literal

from msgspec import Struct

from makeway_protocol.quantities import Number

Amounts = dict[str, Number]
Cause = Literal["finished", "preempted", "cancelled", "node_lost", "failed", "timed_out", "yielded"]
Outcome = Literal["finished", "failed", "cancelled"]
PreemptionStatus = Literal["off", "delayed", "waiting", "no_plan"]


class Record(Struct, gc=False):
    """Output: readers ignore the fields that they do not know."""


class JobSpec(Struct, omit_defaults=True, frozen=True, gc=False):
    """A job's options, other than its queue, owner and priority."""

    min_available: int = 0
    preemptible: bool = True
    may_preempt: bool = True
    after: tuple[str, ...] = ()
    time_limit: float | None = None
    retries: int = 0
    requeue: bool = True
    lease: float | None = None
    same: str | None = None
    prefer_same: str | None = None
    spread: str | None = None
    one_per_node: bool = False


class TaskSpec(Record, omit_defaults=True):
    name: str
    count: int
    resources: Amounts
    priority: int = 0
    min_available: int = 0
    ports: dict[str, int] | None = None
    constraints: tuple[str, ...] = ()
    prefer: tuple[str, ...] = ()
    tolerations: tuple[str, ...] = ()
    required_node: str | None = None
    has_launch: bool = False


class NodeSpec(Record, omit_defaults=True):
    resources: Amounts
    labels: dict[str, str] = {}
    taints: tuple[str, ...] = ()
    reserved_ports: tuple[int, ...] = ()
    dynamic_ports: tuple[int, int] = (20000, 32000)
    unhealthy: dict[str, tuple[int, ...]] = {}
    agent: str | None = None
    address: str | None = None


class Placed(Record, omit_defaults=True):
    allocation: int
    task: str
    index: int
    node: str
    devices: dict[str, list[int]] | None = None
    ports: dict[str, int] | None = None


class Held(Record, omit_defaults=True):
    task: str
    index: int
    node: str
    devices: dict[str, list[int]] | None = None
    ports: dict[str, int] | None = None


class Victim(Record):
    """An allocation that has been told to leave."""

    allocation: int
    job: str
    task: str
    index: int
    queue: str
    node: str
    resources: Amounts
    reason: str
    deadline: float


class Shortage(Record, omit_defaults=True):
    """One entry of `dimension_exhausted`, in detail."""

    dimension: str
    nodes: int
    needs: Number | None = None
    most_free: Number | None = None
    node: str | None = None
    """The node that has `most_free`, or on which `held_by` is."""
    held_by: str | None = None
    """For a port: "job/task/index", or None where the node reserves it. For reserved room: the job."""


class QuotaShortage(Record, omit_defaults=True):
    """A limit that the task would pass. The resource `jobs` stands for a cap on running jobs."""

    queue: str
    resource: str
    max: Number
    used: Number
    needs: Number
    shortfall: Number
    user: str | None = None


class PreemptionReport(Record, omit_defaults=True):
    status: PreemptionStatus
    protected: dict[str, int] | None = None
    allocations: int | None = None
    """With `no_plan`: how many allocations the unfiltered nodes have."""
    outranked_from: int | None = None
    """With `no_plan`: the lowest job priority that is safe from this job in its queue."""
    until: float | None = None
    """When the delay ends, or when the last victim must be gone."""


class Blocked(Record):
    """Why a task's pending instances wait."""

    pending: int
    count: int
    since: float
    gang_missing: int
    nodes_evaluated: int
    nodes_filtered: int
    nodes_exhausted: int
    constraint_filtered: dict[str, int]
    dimension_exhausted: dict[str, int]
    quota_exhausted: list[QuotaShortage]
    shortages: list[Shortage]
    preemption: PreemptionReport
    reason: str
    """The main cause: after, backoff, gang_incomplete, preempting, quota, no_nodes, filtered, gang or capacity."""
    note: str | None = None
    """A cause that the counts do not show, in words."""


class Eviction(Record):
    """One time that a job lost allocations to preemption or a drain."""

    time: float
    reason: str
    by_job: str | None
    by_queue: str | None
    allocations: int
    node: str
    """The node of the first of them."""


class Histogram(Record):
    """`counts[i]` values were at most `bounds[i]` and above the bound before it. The last count has no bound."""

    bounds: list[float]
    counts: list[int]
    sum: float


class QueueInfo(Record):
    queue: str
    leaf: bool
    weight: float
    guaranteed: Amounts
    max: Amounts
    """Unlike elsewhere, a zero is kept: it forbids the resource."""
    used: Amounts
    allocations: int
    jobs: int
    pending: int


class Summary(Record):
    """A partition in figures. `placements`, `evictions` and `wait_seconds` count from its first event."""

    nodes: dict[str, int]
    """By state: ready, draining, silent."""
    capacity: Amounts
    used: Amounts
    jobs: int
    allocations: int
    leaving: int
    pending: dict[str, int]
    """Instances, by the `reason` of `Blocked`."""
    placements: int
    evictions: dict[str, int]
    queues: list[QueueInfo]
    wait_seconds: Histogram
    round_seconds: Histogram | None = None
    commit_seconds: Histogram | None = None
