"""Everything that happens in a partition. The journal is these events, and recovery replays them."""

from typing import Any, ClassVar, get_args

from msgspec import Struct

from makeway_protocol.records import (
    Amounts,
    Blocked,
    Cause,
    Held,
    JobSpec,
    NodeSpec,
    Outcome,
    Placed,
    Record,
    Summary,
    TaskSpec,
    Victim,
)
from makeway_protocol.requests import JobState


class Event(Struct, tag_field="type", omit_defaults=True, gc=False):
    seq: int
    time: float
    partition: str
    type: ClassVar[str]


class JobEvent(Event):
    job: str
    queue: str
    state: JobState
    """The job's state after this event."""


class Submitted(JobEvent, tag="submitted"):
    """A job was created or grown. `tasks` has those that are new or larger."""

    user: str
    priority: int
    tasks: list[TaskSpec]
    spec: JobSpec = JobSpec()


class Evaluation(JobEvent, tag="evaluation"):
    placed: list[Placed]
    blocked: dict[str, Blocked]
    adopted: bool = False


class Released(JobEvent, tag="released"):
    allocation: int
    task: str
    index: int
    node: str
    cause: Cause
    requeued: bool
    retry_at: float | None = None
    exit_status: int | None = None
    message: str | None = None


class Notice(JobEvent, tag="notice"):
    """Allocations must leave, though no ask or quota needs their room. They will be released with `cause`."""

    victims: list[Victim]
    cause: Cause
    requeue: bool


class HoldsEnded(JobEvent, tag="holds_ended"):
    """Room is no longer held for these instances. `reason` is the rule by which job `by` took it."""

    holds: list[Held]
    by: str | None = None
    reason: str | None = None


class Reserved(JobEvent, tag="reserved"):
    """The job has waited so long that room is kept for it as it comes free; or, if not `active`, no longer is."""

    active: bool


class Reprioritised(JobEvent, tag="reprioritised"):
    priority: int


class Closing(JobEvent, tag="closing"):
    """Nothing more of the job will start. It ends as `outcome` when its last allocation is released."""

    outcome: Outcome
    reason: str | None = None


class Ended(JobEvent, tag="ended"):
    reason: str | None = None
    exit_status: int | None = None


class QuotaFigures(Record):
    """A queue just before a cut. `preemptable` is what it has above its max."""

    max: Amounts
    guaranteed: Amounts
    allocated: Amounts
    preemptable: Amounts


class Preemption(Event, tag="preemption"):
    job: str | None
    queue: str
    holds: list[Held]
    victims: list[Victim]
    quota: QuotaFigures | None = None


class Quota(Event, tag="quota"):
    """A queue went `over` its max, is `stuck` there for want of a lawful victim, or is `within` it again."""

    queue: str
    status: str
    figures: QuotaFigures


class NodePut(Event, tag="node_put"):
    node: str
    spec: NodeSpec


class NodeState(Event, tag="node_state"):
    node: str
    silent: bool
    draining: bool
    drain_deadline: float | None = None


class NodeRemoved(Event, tag="node_removed"):
    node: str
    timed_out: bool = False


class Configured(Event, tag="configured"):
    """`config` is the partition's table, as in config.toml."""

    config: dict[str, Any]


class Forgotten(Event, tag="forgotten"):
    """Ended jobs are past their retention, and their names are free."""

    jobs: list[str]


class ClockStepped(Event, tag="clock_stepped"):
    """The wall clock jumped by `seconds`, and every deadline has moved with it."""

    seconds: float


class Metrics(Event, tag="metrics"):
    summary: Summary


AnyEvent = (
    Submitted
    | Evaluation
    | Released
    | Notice
    | HoldsEnded
    | Reserved
    | Reprioritised
    | Closing
    | Ended
    | Preemption
    | Quota
    | NodePut
    | NodeState
    | NodeRemoved
    | Configured
    | Forgotten
    | ClockStepped
    | Metrics
)

EVENT_TYPES: dict[str, type[Event]] = {kind.__struct_config__.tag: kind for kind in get_args(AnyEvent)}
for _name, _kind in EVENT_TYPES.items():
    _kind.type = _name
