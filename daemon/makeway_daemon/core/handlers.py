"""Each request: who may send it, and what it does."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from makeway_daemon.core import fleet
from makeway_daemon.core.access import Caller
from makeway_daemon.core.admission import admit
from makeway_daemon.core.alarms import Alarms
from makeway_daemon.core.rounds import Rounds
from makeway_daemon.core.state.jobs import Job, Seat
from makeway_daemon.core.views import Views
from makeway_protocol import requests, results
from makeway_protocol.errors import Conflict, Forbidden, Invalid, NotFound, suggestion
from makeway_protocol.events import Reprioritised

_NAMES_COMPARED = 2_000


class Handlers:
    def __init__(self, rounds: Rounds, alarms: Alarms) -> None:
        self.rounds, self.alarms = rounds, alarms
        self.life, self.ledger, self.cluster = rounds.life, rounds.ledger, rounds.cluster
        self.views = views = Views(rounds)
        self.changes: dict[type, Callable[[Any, Caller], Struct | None]] = {
            requests.Ask: self._ask,
            requests.Release: self._release,
            requests.Cancel: lambda request, caller: self.life.close(self._own(request.job, caller), "cancelled"),
            requests.Finish: self._finish,
            requests.SetPriority: self._set_priority,
            requests.Renew: lambda request, caller: alarms.renew(self._own(request.job, caller)),
            requests.PutNode: self._put_node,
            requests.RemoveNode: self._remove_node,
            requests.DrainNode: self._drain_node,
            requests.Heartbeat: self._heartbeat,
        }
        self.reads: dict[type, Callable[[Any, Caller], Struct]] = {
            requests.GetJob: lambda request, _: views.job(self._job(request.job)),
            requests.Why: lambda request, _: views.why(self._job(request.job)),
            requests.GetLaunch: self._get_launch,
            requests.GetNode: lambda request, _: views.node(fleet.find_node(self.cluster, request.node)),
            requests.ListJobs: lambda request, _: views.jobs(request),
            requests.ListNodes: lambda request, _: views.nodes(request),
            requests.ListQueues: lambda *_: results.QueueList(self.ledger.seq, views.queues()),
            requests.GetMetrics: lambda *_: results.MetricsResult(self.ledger.seq, self.cluster.now, views.summary()),
            requests.GetUsage: lambda *_: views.usage(),
        }

    def _job(self, name: str) -> Job:
        jobs = self.cluster.jobs
        if name not in jobs:
            hint = suggestion(name, jobs) if len(jobs) <= _NAMES_COMPARED else ""
            raise NotFound(f"there is no job {name!r}{hint}", {"field": "job"})
        return jobs[name]

    def _own(self, name: str, caller: Caller) -> Job:
        job = self._job(name)
        caller.require_owner(job)
        return job

    def _ask(self, request: requests.Ask, caller: Caller) -> None:
        job = admit(self.life, request, caller)
        if job.spec.lease:
            self.alarms.renew(job)
        for task in request.tasks:
            self.rounds.placer.observe(job.tasks[task.name].shape)

    def _release(self, request: requests.Release, caller: Caller) -> None:
        job = self._job(request.job)
        if request.finished + request.failed + request.requeue > 1:
            raise Invalid("expected at most one of finished, failed and requeue")
        if request.task is not None and request.task not in job.tasks:
            hint = suggestion(request.task, job.tasks)
            raise NotFound(f"job {job.name!r} has no task {request.task!r}{hint}", {"field": "task"})
        seats = self._matching(job, request)
        if request.confirmed or caller.node:
            for seat in seats:
                caller.require_node(seat.node.name)
        else:
            caller.require_owner(job)
        self.life.release(job, seats, request)

    def _matching(self, job: Job, request: requests.Release) -> list[Seat]:
        tasks = list(job.tasks.values()) if request.task is None else [job.tasks[request.task]]
        if request.allocation is not None:
            seat = self.cluster.allocations.get(request.allocation)
            return [seat] if seat and seat.task in tasks and request.index in (None, seat.index) else []
        if request.index is not None:
            return [task.running[request.index] for task in tasks if request.index in task.running]
        return [seat for task in tasks for seat in task.running.values()]

    def _finish(self, request: requests.Finish, caller: Caller) -> None:
        self.life.close(self._own(request.job, caller), "failed" if request.failed else "finished")

    def _set_priority(self, request: requests.SetPriority, caller: Caller) -> None:
        job = self._own(request.job, caller)
        if job.outcome:
            raise Conflict(f"job {job.name!r} is {job.state}")
        if request.priority > job.priority:
            caller.require_entry(job.queue, request.priority, preemptible=True)
        if request.priority != job.priority:
            self.ledger.publish(Reprioritised(*self.ledger.head_for(job), request.priority))

    def _put_node(self, request: requests.PutNode, caller: Caller) -> None:
        caller.require_node(request.node)
        self.alarms.heard_from(fleet.put_node(self.life, request))

    def _remove_node(self, request: requests.RemoveNode, caller: Caller) -> None:
        caller.require_node(request.node)
        fleet.remove_node(self.life, fleet.find_node(self.cluster, request.node))

    def _drain_node(self, request: requests.DrainNode, caller: Caller) -> None:
        caller.require_admin("drain a node")
        fleet.drain_node(self.life, request)

    def _heartbeat(self, request: requests.Heartbeat, caller: Caller) -> results.Alive:
        caller.require_node(request.node)
        self.alarms.heard_from(fleet.find_node(self.cluster, request.node))
        return results.Alive(self.alarms.heartbeat_interval, self.alarms.node_timeout)

    def _get_launch(self, request: requests.GetLaunch, caller: Caller) -> results.LaunchInfo:
        seat = self.cluster.allocations.get(request.allocation)
        if seat is None:
            raise NotFound(f"there is no allocation {request.allocation}", {"field": "allocation"})
        if not (caller.owns(seat.task.job) or caller.speaks_for(seat.node.name)):
            raise Forbidden("a command is shown only to its owner, administrators and the agent that runs it")
        return self.views.launch(seat)
