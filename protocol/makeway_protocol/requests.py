"""What a client may send to a partition. `METHODS` maps each method to its parameters."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from makeway_protocol import limits
from makeway_protocol.durations import Duration
from makeway_protocol.quantities import Quantity

# Control characters, line separators and direction overrides could forge a line in a log or a table.
_PLAIN = r"\A[^\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]*\Z"
# A space at either end cannot be seen, so two different names would look the same.
_TRIMMED = rf"\A(?!\s){_PLAIN}(?<!\s)"

Name = Annotated[str, Meta(min_length=1, max_length=limits.NAME_LENGTH, pattern=_TRIMMED)]
Text = Annotated[str, Meta(max_length=4096, pattern=_PLAIN)]
Names = Annotated[tuple[Name, ...], Meta(max_length=limits.LIST_LENGTH)]
Selectors = Annotated[tuple[Text, ...], Meta(max_length=limits.LIST_LENGTH)]
Resources = Annotated[dict[str, Quantity], Meta(max_length=limits.RESOURCES_PER_TABLE)]
Priority = Annotated[int, Meta(ge=-limits.PRIORITY, le=limits.PRIORITY)]
Count = Annotated[int, Meta(ge=0, le=limits.INSTANCES_PER_JOB)]
Port = Annotated[int, Meta(ge=1, le=65535)]
Ports = Annotated[dict[Name, Annotated[int, Meta(ge=0, le=65535)]], Meta(max_length=limits.LIST_LENGTH)]
DeviceNumber = Annotated[int, Meta(ge=0, lt=limits.DEVICES_PER_NODE)]
Devices = Annotated[dict[Name, tuple[DeviceNumber, ...]], Meta(max_length=limits.RESOURCES_PER_TABLE)]
JobState = Literal["pending", "running", "stopping", "finished", "failed", "cancelled"]

ANY_USER = "*"
MASTER_PORT = "master"
"""The label of the port that a gang's members are given as MASTER_PORT."""


class Message(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """Input: an unknown key is a mistake, never ignored."""


class Request(Message, kw_only=True):
    partition: str = "default"
    request_id: Name | None = None
    """A repeat with the same id gets the first result and does not act again."""


class Launch(Message):
    """What an agent runs for a task. Kept out of events; the scheduler only stores it."""

    command: Annotated[list[str], Meta(min_length=1)]
    directory: str = "/"
    environment: dict[str, str] = {}
    umask: Annotated[int, Meta(ge=0, le=0o777)] = 0o022


class Running(Message):
    """An instance that already runs, with the devices and ports that it uses."""

    node: Name
    devices: Devices | None = None
    ports: Ports | None = None


class Task(Message):
    """Identical instances. None means the default on a new task, and no change on an existing one."""

    name: Name = "main"
    count: Annotated[int, Meta(ge=1, le=limits.INSTANCES_PER_JOB)] = 1
    resources: Resources | None = None
    priority: Priority | None = None
    min_available: Count | None = None
    ports: Ports | None = None
    constraints: Selectors | None = None
    prefer: Annotated[tuple[Text, ...], Meta(max_length=limits.PREFERENCES)] | None = None
    tolerations: Names | None = None
    required_node: Name | None = None
    running_on: tuple[Name | Running, ...] = ()
    launch: Launch | None = None


class Ask(Request):
    """Creates or grows a job. None means the default on a new job, and no change on an existing one."""

    job: Name
    tasks: Annotated[list[Task], Meta(min_length=1, max_length=limits.TASKS_PER_JOB)]
    queue: Name | None = None
    priority: Priority | None = None
    min_available: Count | None = None
    preemptible: bool | None = None
    may_preempt: bool | None = None
    user: Name | None = None
    after: Annotated[tuple[Name, ...], Meta(max_length=limits.DEPENDENCIES)] | None = None
    time_limit: Duration | None = None
    retries: Annotated[int, Meta(ge=0, le=limits.RETRIES)] | None = None
    requeue: bool | None = None
    lease: Duration | None = None
    same: Name | None = None
    prefer_same: Name | None = None
    spread: Name | None = None
    one_per_node: bool | None = None
    must_be_new: bool = False
    """Refuse the ask if the name is in use, even by the same job."""


class Plan(Ask):
    """A dry run of an ask."""


class Release(Request):
    job: Name
    task: Name | None = None
    index: Count | None = None
    allocation: int | None = None
    finished: bool = False
    failed: bool = False
    requeue: bool = False
    """Give the room back and wait in line again."""
    confirmed: bool = False
    """From the node's agent: the allocation's processes are gone."""
    exit_status: Annotated[int, Meta(ge=-255, le=255)] | None = None
    message: Text | None = None


class Cancel(Request):
    job: Name


class Finish(Request):
    """Like `cancel`, but the job ends as finished, or as failed."""

    job: Name
    failed: bool = False


class SetPriority(Request):
    job: Name
    priority: Priority


class Renew(Request):
    """Starts the job's lease again."""

    job: Name


class PutNode(Request):
    node: Name
    resources: Resources = {}
    labels: Annotated[dict[Name, Text], Meta(max_length=limits.LIST_LENGTH)] = {}
    taints: Names = ()
    reserved_ports: Annotated[tuple[Port, ...], Meta(max_length=65535)] = ()
    dynamic_ports: tuple[Port, Port] = (20000, 32000)
    unhealthy: Devices = {}
    agent: Name | None = None
    """Whose commands the node's agent runs: a user's name, or ANY_USER. Such a node must send heartbeats."""
    address: Name | None = None


class RemoveNode(Request):
    node: Name


class DrainNode(Request):
    """Without a `deadline` the work stays until it ends."""

    node: Name
    deadline: Duration | None = None
    undo: bool = False


class Heartbeat(Request):
    node: Name


class GetJob(Request):
    job: Name


class Why(Request):
    job: Name


class GetLaunch(Request):
    allocation: int


class GetNode(Request):
    node: Name


class Listing(Request, kw_only=True):
    offset: Annotated[int, Meta(ge=0, le=2**31)] = 0
    limit: Annotated[int, Meta(ge=0, le=2**31)] | None = None


class ListJobs(Listing):
    """Jobs in order of arrival. `queue` includes the queues below it."""

    queue: Name | None = None
    user: Name | None = None
    states: tuple[JobState, ...] | None = None
    waiting: bool = False
    """Only jobs that have a pending instance."""
    newest_first: bool = False


class ListNodes(Listing):
    pass


class ListQueues(Request):
    pass


class GetMetrics(Request):
    pass


class GetUsage(Request):
    pass


METHODS: dict[str, type[Request]] = {
    "ask": Ask,
    "plan": Plan,
    "release": Release,
    "cancel": Cancel,
    "finish": Finish,
    "set_priority": SetPriority,
    "renew": Renew,
    "put_node": PutNode,
    "remove_node": RemoveNode,
    "drain_node": DrainNode,
    "heartbeat": Heartbeat,
    "get_job": GetJob,
    "why": Why,
    "get_launch": GetLaunch,
    "get_node": GetNode,
    "list_jobs": ListJobs,
    "list_nodes": ListNodes,
    "list_queues": ListQueues,
    "get_metrics": GetMetrics,
    "get_usage": GetUsage,
}
