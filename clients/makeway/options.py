"""The keyword arguments of the SDK's wider methods."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict, TypeVar

from msgspec.structs import asdict

from makeway_protocol.durations import Duration
from makeway_protocol.errors import Invalid, shown, suggestion
from makeway_protocol.quantities import Quantity
from makeway_protocol.requests import Ask, JobState, Launch, Running, Task
from makeway_protocol.validation import convert

A = TypeVar("A", bound=Ask)


class _OneTask(TypedDict, total=False):
    count: int
    resources: Mapping[str, Quantity]
    ports: Mapping[str, int]
    constraints: Sequence[str]
    prefer: Sequence[str]
    tolerations: Sequence[str]
    required_node: str | None
    running_on: Sequence[str | Running]
    launch: Launch | None


class AskOptions(_OneTask, total=False):
    """The fields of an Ask. Without `tasks`, those of a Task describe the job's one task."""

    tasks: Sequence[Task]
    queue: str | None
    priority: int | None
    min_available: int | None
    preemptible: bool | None
    may_preempt: bool | None
    user: str | None
    after: Sequence[str] | None
    time_limit: Duration | None
    retries: int | None
    requeue: bool | None
    lease: Duration | None
    same: str | None
    prefer_same: str | None
    spread: str | None
    one_per_node: bool | None
    must_be_new: bool


class ReleaseOptions(TypedDict, total=False):
    task: str | None
    index: int | None
    allocation: int | None
    finished: bool
    failed: bool
    requeue: bool
    confirmed: bool
    exit_status: int | None
    message: str | None


class NodeOptions(TypedDict, total=False):
    labels: Mapping[str, str]
    taints: Sequence[str]
    reserved_ports: Sequence[int]
    dynamic_ports: tuple[int, int]
    unhealthy: Mapping[str, Sequence[int]]
    agent: str | None
    address: str | None


class Page(TypedDict, total=False):
    offset: int
    limit: int | None


class JobFilter(Page, total=False):
    queue: str | None
    user: str | None
    states: Sequence[JobState] | None
    waiting: bool
    newest_first: bool


class EventFilter(TypedDict, total=False):
    after: int | Mapping[str, int] | None
    """The last seq seen: in the client's partition, or by partition. By default events come from now on."""
    types: Sequence[str] | None
    job: str | None
    queue: str | None
    node: str | None
    all_partitions: bool
    """Follow every partition, not only the client's."""
    follow: bool
    """With False, the stream ends with the last event that there was when it was opened."""
    on_connection: Callable[[bool], None] | None
    """Called with False when the daemon is lost, and with True when it is back."""


_ASK_KEYWORDS = {*AskOptions.__annotations__, *Ask.__struct_fields__}


def build_ask(kind: type[A], job: str | Ask, options: Mapping[str, Any]) -> A:
    """`options` take precedence over the fields of a given Ask."""
    if unknown := min(options.keys() - _ASK_KEYWORDS, default=None):
        hint = suggestion(unknown, _ASK_KEYWORDS) or f"; a resource is asked for as in resources={{{unknown!r}: 1}}"
        raise Invalid(f"unknown keyword {shown(unknown)}{hint}", {"field": unknown})
    fields: dict[str, Any] = asdict(job) if isinstance(job, Ask) else {"job": job}
    fields.update(options)
    task = {key: fields.pop(key) for key in options if key in _OneTask.__annotations__}
    if "tasks" not in fields:
        fields["tasks"] = [convert(task, Task)]
    elif task:
        raise Invalid(f"both tasks and {next(iter(task))} are given: expected it inside each task")
    return convert(fields, kind)
