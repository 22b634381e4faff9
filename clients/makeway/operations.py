"""Every method of the SDK, written once. `Client` and `AsyncClient` are this with their own way of waiting."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, Unpack
from weakref import WeakSet

from msgspec.structs import replace

from makeway.options import AskOptions, EventFilter, JobFilter, NodeOptions, Page, ReleaseOptions, build_ask
from makeway.requester import AnyRequest, Requester
from makeway.router import Router
from makeway.stream import AsyncEventStream
from makeway_protocol import control, requests, results
from makeway_protocol.durations import Duration
from makeway_protocol.errors import MakewayError
from makeway_protocol.quantities import Quantity
from makeway_protocol.validation import convert

R = TypeVar("R")


class Operations:
    def __init__(self, router: Router, partition: str, timeout: float) -> None:
        self.partition = partition
        self._router = router
        self._timeout = timeout
        self._requester = Requester(router, timeout)
        self._streams: WeakSet[AsyncEventStream] = WeakSet()

    def close(self) -> None:
        """Closes the client's connections and event streams."""
        self._requester.close()
        for stream in self._streams:
            stream.close()

    def sibling(self, partition: str, timeout: float | None = None) -> "Operations":
        """A client for the same daemon, with connections of its own."""
        return Operations(self._router, partition, timeout or self._timeout)

    async def call(self, request: AnyRequest, result: type[R]) -> R:
        """Sends any request as it is. It goes to the client's partition, unless it names one besides "default"."""
        return await self._requester.call(self._addressed(request), result)

    async def pipeline(self, changes: Iterable[requests.Request]) -> list[results.Done | MakewayError]:
        """Sends many changes without waiting in between. A refusal is returned in its place, not raised."""
        return await self._requester.call_all(map(self._addressed, changes), results.Done)

    async def ask(self, job: str | requests.Ask, **options: Unpack[AskOptions]) -> results.Done:
        """Creates or grows a job. Returns once that is stored, not once it is placed."""
        return await self.call(build_ask(requests.Ask, job, options), results.Done)

    async def ask_many(self, asks: Iterable[requests.Ask]) -> list[results.Done]:
        """Pipelines asks. All are sent; then the first refusal, if any, is raised."""
        outcomes = await self.pipeline(asks)
        if refusal := next((outcome for outcome in outcomes if isinstance(outcome, MakewayError)), None):
            raise refusal
        return [outcome for outcome in outcomes if isinstance(outcome, results.Done)]

    async def plan(self, job: str | requests.Ask, **options: Unpack[AskOptions]) -> results.PlanResult:
        """Where the ask would go, whom it would evict, or why it would wait. Changes nothing."""
        return await self.call(build_ask(requests.Plan, job, options), results.PlanResult)

    async def release(self, job: str, **options: Unpack[ReleaseOptions]) -> results.Done:
        """Ends the job's allocations, or those that `task`, `index` or `allocation` match."""
        return await self._send(requests.Release, results.Done, job=job, **options)

    async def cancel(self, job: str) -> results.Done:
        """Drops what is pending and releases what runs."""
        return await self._send(requests.Cancel, results.Done, job=job)

    async def finish(self, job: str, *, failed: bool = False) -> results.Done:
        """Like `cancel`, but the job ends as finished, or as failed."""
        return await self._send(requests.Finish, results.Done, job=job, failed=failed)

    async def set_priority(self, job: str, priority: int) -> results.Done:
        return await self._send(requests.SetPriority, results.Done, job=job, priority=priority)

    async def renew(self, job: str) -> None:
        """Starts the job's lease again."""
        await self._send(requests.Renew, object, job=job)

    async def put_node(
        self, node: str, resources: Mapping[str, Quantity], **options: Unpack[NodeOptions]
    ) -> results.Done:
        """Adds or replaces a node."""
        return await self._send(requests.PutNode, results.Done, node=node, resources=resources, **options)

    async def remove_node(self, node: str) -> results.Done:
        """Removes a node at once. Its work goes back in line."""
        return await self._send(requests.RemoveNode, results.Done, node=node)

    async def drain_node(self, node: str, deadline: Duration | None = None, *, undo: bool = False) -> results.Done:
        """Stops placing on a node. Its work is moved off after `deadline`, or else stays until it ends."""
        return await self._send(requests.DrainNode, results.Done, node=node, deadline=deadline, undo=undo)

    async def heartbeat(self, node: str) -> results.Alive:
        return await self._send(requests.Heartbeat, results.Alive, node=node)

    async def get_job(self, job: str) -> results.JobInfo:
        return await self._send(requests.GetJob, results.JobInfo, job=job)

    async def why(self, job: str) -> results.Explanation:
        """Why the job waits, and who has preempted it."""
        return await self._send(requests.Why, results.Explanation, job=job)

    async def get_launch(self, allocation: int) -> results.LaunchInfo:
        return await self._send(requests.GetLaunch, results.LaunchInfo, allocation=allocation)

    async def get_node(self, node: str) -> results.NodeInfo:
        return await self._send(requests.GetNode, results.NodeInfo, node=node)

    async def list_jobs(self, **filters: Unpack[JobFilter]) -> results.JobList:
        """Jobs as of the result's `seq`. `events(after=seq)` follows on from there."""
        return await self._send(requests.ListJobs, results.JobList, **filters)

    async def list_nodes(self, **page: Unpack[Page]) -> results.NodeList:
        """Nodes as of the result's `seq`. `events(after=seq)` follows on from there."""
        return await self._send(requests.ListNodes, results.NodeList, **page)

    async def list_queues(self) -> results.QueueList:
        return await self._send(requests.ListQueues, results.QueueList)

    async def get_metrics(self) -> results.MetricsResult:
        return await self._send(requests.GetMetrics, results.MetricsResult)

    async def get_usage(self) -> results.UsageResult:
        """Resource-hours by queue and user."""
        return await self._send(requests.GetUsage, results.UsageResult)

    async def status(self) -> control.Status:
        """The daemon and all of its partitions."""
        return await self.call(control.GetStatus(), control.Status)

    async def reload(self, *, dry_run: bool = False) -> control.Reloaded:
        """Has the daemon read its config again, or with `dry_run` say what that would do."""
        return await self.call(control.Reload(dry_run=dry_run), control.Reloaded)

    def events(self, **filters: Unpack[EventFilter]) -> AsyncEventStream:
        """A stream of events on a connection of its own. It subscribes when it is entered or first read."""
        fields: dict[str, Any] = dict(filters)
        follow, after = fields.pop("follow", True), fields.pop("after", None)
        on_connection = fields.pop("on_connection", None)
        fields["partition"] = None if fields.pop("all_partitions", False) else self.partition
        fields["after"] = {self.partition: after} if isinstance(after, int) else after or {}
        stream = AsyncEventStream(self._router, convert(fields, control.Subscribe), follow, self._timeout)
        stream.on_connection = on_connection
        self._streams.add(stream)
        return stream

    async def _send(self, kind: type[requests.Request], result: type[R], /, **fields: Any) -> R:
        return await self.call(convert(fields, kind), result)

    def _addressed(self, request: AnyRequest) -> AnyRequest:
        if request.partition == "default" and self.partition != "default":
            return replace(request, partition=self.partition)
        return request
