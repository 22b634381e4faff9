"""What each page of the dashboard asks of a partition. Every listing is one page long."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import urlencode

import msgspec
from msgspec import Meta, Struct

from makeway_daemon.core.access import Caller
from makeway_daemon.service.cluster import Cluster
from makeway_daemon.service.filters import filter_of
from makeway_daemon.service.partition import Partition
from makeway_daemon.web.history import History, evictions
from makeway_daemon.web.rendering import render
from makeway_protocol import requests, results
from makeway_protocol.control import Subscribe
from makeway_protocol.errors import Invalid, NotFound, shown
from makeway_protocol.events import EVENT_TYPES
from makeway_protocol.records import Summary
from makeway_protocol.requests import JobState, Name
from makeway_protocol.validation import convert

T = TypeVar("T")
Context = dict[str, Any]

VIEWER = Caller("dashboard")
"""Pages are shared among viewers, so they hold only what every user may read."""

_ROWS = 100
_NODES = 500
_NODES_AT_A_GLANCE = 60
_ROWS_AT_A_GLANCE = 6
_QUEUES_AT_A_GLANCE = 12
_MOST_ALLOCATIONS_FETCHED = 20_000
_TYPES = tuple(name for name in EVENT_TYPES if name != "metrics")
_STATES: dict[str, tuple[JobState, ...] | None] = {
    "unfinished": ("pending", "running", "stopping"),
    "waiting": None,
    "running": ("running",),
    "finished": ("finished",),
    "failed": ("failed",),
    "cancelled": ("cancelled",),
    "all": None,
}


class Query(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    partition: Name | None = None
    job: Name | None = None
    node: Name | None = None
    queue: Name | None = None
    user: Name | None = None
    type: Name | None = None
    resource: Name | None = None
    state: Literal["unfinished", "waiting", "running", "finished", "failed", "cancelled", "all"] = "unfinished"
    offset: Annotated[int, Meta(ge=0, le=2**31)] = 0
    before: Annotated[int, Meta(ge=1)] | None = None


class Pages:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._history = History(cluster.store)

    @staticmethod
    def parse(parameters: Mapping[str, str]) -> Query:
        fields: dict[str, str | int] = {key: value.strip() for key, value in parameters.items() if value.strip()}
        for key in ("offset", "before"):
            if (text := parameters.get(key, "")).isdecimal() and len(text) < 19:
                fields[key] = int(text)
        return convert(fields, Query)

    async def render(self, page: str, query: Query) -> str:
        partitions = self._cluster.partitions
        partition = self._cluster.partition(query.partition or next(iter(partitions)))
        if page not in _PAGES:
            raise NotFound(f"there is no page {shown(page)}")
        frame = {
            "page": page,
            "query": query,
            "partition": partition.name,
            "partitions": list(partitions),
            "link": partial(_link, partition=query.partition),
            "same_but": partial(_link, page, **msgspec.to_builtins(query)),
            "rows": _ROWS,
        }
        try:
            return render(page, **frame, **await _PAGES[page](_Visit(partition, self._history, query)))
        except (NotFound, Invalid) as error:
            return render("problem", **frame, message=error.message)


def _link(page: str, /, **parameters: object) -> str:
    return f"#{page}?{urlencode({key: value for key, value in parameters.items() if value})}".removesuffix("?")


class _Visit:
    def __init__(self, partition: Partition, history: History, query: Query) -> None:
        self._partition = partition
        self._history = history
        self._query = query

    async def overview(self) -> Context:
        queues = await self.queues()
        waiting = await self._ask(requests.ListJobs(waiting=True, limit=_ROWS_AT_A_GLANCE), results.JobList)
        nodes = await self._ask(requests.ListNodes(limit=_NODES_AT_A_GLANCE), results.NodeList)
        return queues | {
            "queues": queues["summary"].queues[:_QUEUES_AT_A_GLANCE],
            "waiting": waiting,
            "nodes": nodes,
            "evictions": (await self.evictions())["evictions"][:_ROWS_AT_A_GLANCE],
        }

    async def queues(self) -> Context:
        metrics = await self._ask(requests.GetMetrics(), results.MetricsResult)
        summary, offset = metrics.summary, self._query.offset
        resources = _resources(summary)
        return {
            "summary": summary,
            "now": metrics.time,
            "queues": summary.queues[offset : offset + _ROWS],
            "resources": resources,
            "resource": self._query.resource or next(iter(resources), "cpu"),
        }

    async def nodes(self) -> Context:
        request = requests.ListNodes(offset=self._query.offset, limit=_NODES)
        return {"nodes": await self._ask(request, results.NodeList), "page_size": _NODES}

    async def node(self) -> Context:
        request = convert({"node": self._query.node}, requests.GetNode)
        return {"node": await self._ask(request, results.NodeInfo)}

    async def jobs(self) -> Context:
        query, waiting = self._query, self._query.state == "waiting"
        request = requests.ListJobs(
            query.queue, query.user, _STATES[query.state], waiting, not waiting, offset=query.offset, limit=_ROWS
        )
        return {"jobs": await self._ask(request, results.JobList), "states": list(_STATES)}

    async def job(self) -> Context:
        request = convert({"job": self._query.job}, requests.Why)
        why, info = await self._ask(request, results.Explanation), None
        if why.job.running + why.job.leaving <= _MOST_ALLOCATIONS_FETCHED:
            info = await self._ask(requests.GetJob(request.job), results.JobInfo)
        return {"why": why, "info": info} | await self._events(Subscribe(job=request.job))

    async def evictions(self) -> Context:
        events = await self._events(Subscribe(types=("preemption",), job=self._query.job, queue=self._query.queue))
        return events | {"evictions": evictions(events["found"].entries)}

    async def events(self) -> Context:
        query = self._query
        types = (query.type,) if query.type else _TYPES
        request = Subscribe(types=types, job=query.job, queue=query.queue, node=query.node)
        return await self._events(request) | {"types": list(EVENT_TYPES)}

    async def _events(self, request: Subscribe) -> Context:
        feed = self._partition.feed
        found = await self._history.search(feed, filter_of(request), self._query.before)
        return {"found": found, "has_earlier": found.low >= feed.oldest}

    async def _ask(self, request: requests.Request, result: type[T]) -> T:
        return await self._partition.call(
            msgspec.structs.replace(request, partition=self._partition.name), VIEWER, result
        )


def _resources(summary: Summary) -> list[str]:
    """Those that most queues limit come first, since they are what the teams compete for."""
    limited = Counter(resource for queue in summary.queues for resource in queue.guaranteed | queue.max)
    return sorted(limited.keys() | summary.capacity.keys(), key=lambda name: (-limited[name], name != "gpu", name))


_PAGES: dict[str, Callable[[_Visit], Awaitable[Context]]] = {
    page.__name__: page
    for page in (
        *(_Visit.overview, _Visit.queues, _Visit.nodes, _Visit.node),
        *(_Visit.jobs, _Visit.job, _Visit.evictions, _Visit.events),
    )
}
