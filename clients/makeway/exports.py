"""The names that `import makeway` offers, besides AsyncClient."""

from makeway.blocking import Client, EventStream, Job
from makeway.errors import JobEnded, Unreachable
from makeway.job import AsyncJob, Interruption
from makeway.stream import AsyncEventStream
from makeway_protocol import events
from makeway_protocol.describe import describe
from makeway_protocol.errors import (
    Conflict,
    Forbidden,
    Gap,
    Invalid,
    LimitExceeded,
    MakewayError,
    NotFound,
    Unauthenticated,
    Unavailable,
)
from makeway_protocol.explain import explain
from makeway_protocol.requests import Ask, Cancel, Launch, PutNode, Release, Running, Task
from makeway_protocol.results import AllocationInfo, Explanation, JobInfo, PlanResult

__all__ = [
    "AllocationInfo",
    "Ask",
    "AsyncEventStream",
    "AsyncJob",
    "Cancel",
    "Client",
    "Conflict",
    "EventStream",
    "Explanation",
    "Forbidden",
    "Gap",
    "Interruption",
    "Invalid",
    "Job",
    "JobEnded",
    "JobInfo",
    "Launch",
    "LimitExceeded",
    "MakewayError",
    "NotFound",
    "PlanResult",
    "PutNode",
    "Release",
    "Running",
    "Task",
    "Unauthenticated",
    "Unavailable",
    "Unreachable",
    "describe",
    "events",
    "explain",
]
