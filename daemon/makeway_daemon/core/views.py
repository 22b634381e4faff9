"""The answers to requests that only read."""

from collections.abc import Iterable
from math import inf
from typing import Any, TypeVar

from makeway_daemon.core.explaining import outlook
from makeway_daemon.core.rounds import Rounds
from makeway_daemon.core.settings import Vector
from makeway_daemon.core.state.jobs import Job, Seat
from makeway_daemon.core.state.nodes import Node
from makeway_daemon.core.state.queues import Queue
from makeway_daemon.core.vectors import add
from makeway_protocol import results
from makeway_protocol.errors import NotFound, suggestion
from makeway_protocol.quantities import WHOLE, to_number, to_numbers
from makeway_protocol.records import QueueInfo, Summary
from makeway_protocol.requests import Listing, ListJobs

T = TypeVar("T")


class Views:
    def __init__(self, rounds: Rounds) -> None:
        self.rounds, self.ledger, self.cluster = rounds, rounds.ledger, rounds.cluster

    def job(self, job: Job) -> results.JobInfo:
        return results.JobInfo(
            *_job_fields(job),
            seq=self.ledger.seq,
            spec=job.spec,
            tasks=[task.spec for task in job.tasks.values()],
            allocations=[_allocation(seat) for seat in job.allocations()],
            holds=[hold.as_held() for hold in job.holds()],
            evictions=list(job.evictions),
            past=list(job.past),
        )  # type: ignore[misc]

    def why(self, job: Job) -> results.Explanation:
        blocked, position, reserved = self.rounds.reporter.explainer.blocked(job, exact=True), None, None
        if blocked and not job.awaited:
            position = self._position(job)
        if reservation := self.rounds.reservations.of(job):
            start = reservation.expected_start()
            reserved = results.ReservationInfo(
                [node.name for node in reservation.shapes], start if start < inf else None
            )
        summary = results.JobSummary(*_job_fields(job))
        ahead = outlook.deadlines(job), outlook.shares(self.cluster, job)
        return results.Explanation(
            self.ledger.seq, self.cluster.now, summary, blocked, position, list(job.evictions), reserved, *ahead
        )

    def _position(self, job: Job) -> int:
        cluster, leaf = self.cluster, job.queue
        accounts = leaf.accounts.values() if leaf.half_life else ()
        shares = {account: account.dominant_share(cluster.nodes.capacity, cluster.now) for account in accounts}
        place = (-job.priority, shares.get(job.account, 0), job.arrival)
        rivals = (other for other in self.rounds.reporter.blocked if other.queue is leaf and not other.awaited)
        return 1 + sum((-other.priority, shares.get(other.account, 0), other.arrival) < place for other in rivals)

    def launch(self, seat: Seat) -> results.LaunchInfo:
        task, job = seat.task, seat.task.job
        if task.launch is None:
            raise NotFound(f"allocation {seat.id} has nothing to launch")
        first_rank, count = {}, 0
        for other in job.tasks.values():
            first_rank[other], count = count, count + other.spec.count
        peers = [
            results.Peer(
                one.id,
                one.task.spec.name,
                one.index,
                first_rank[one.task] + one.index,
                one.node.name,
                one.node.spec.address,
                one.ports,
            )
            for one in (job.members() if job.spec.min_available else ())
        ]
        peers.sort(key=lambda peer: peer.rank)
        rank = first_rank[task] + seat.index
        return results.LaunchInfo(
            _allocation(seat),
            job.account.user,
            task.launch,
            job.queue.policy.grace,
            rank,
            peers,
            count,
            job.spec.requeue,
        )

    def node(self, node: Node) -> results.NodeInfo:
        allocations = [_allocation(seat) for seat in node.allocations.values()]
        return results.NodeInfo(*_node_fields(node), seq=self.ledger.seq, allocations=allocations)  # type: ignore[misc]

    def jobs(self, request: ListJobs) -> results.JobList:
        jobs: Iterable[Job] = self.cluster.jobs.values()
        if request.queue is not None:
            if request.queue not in self.cluster.queues:
                hint = suggestion(request.queue, self.cluster.queues)
                raise NotFound(f"there is no queue {request.queue!r}{hint}", {"field": "queue"})
            inside = {path for path in self.cluster.queues if f"{path}.".startswith(f"{request.queue}.")}
            jobs = [job for job in jobs if job.queue.path in inside]
        if request.user is not None:
            jobs = [job for job in jobs if job.account.user == request.user]
        if request.waiting:
            jobs = [job for job in jobs if job.unfinished > job.allocated]
        if request.states is not None:
            jobs = [job for job in jobs if job.state in request.states]
        matching = list(jobs)
        if request.newest_first:
            matching.reverse()
        page = [results.JobSummary(*_job_fields(job)) for job in _page(matching, request)]
        return results.JobList(self.ledger.seq, self.cluster.now, len(matching), page)

    def nodes(self, request: Listing) -> results.NodeList:
        nodes = list(self.cluster.nodes)
        page = [results.NodeSummary(*_node_fields(node)) for node in _page(nodes, request)]
        return results.NodeList(self.ledger.seq, len(nodes), page)

    def queues(self) -> list[QueueInfo]:
        """Each queue, followed by those below it."""
        pending = self.rounds.reporter.pending_by_leaf
        rows: list[QueueInfo] = []

        def describe(queue: Queue) -> QueueInfo:
            most = {name: to_number(amount) for name, amount in queue.max.items()}
            limits = queue.settings.weight, to_numbers(queue.guaranteed), most, to_numbers(queue.used)
            running = sum(tier.running for tier in queue.tiers.values())
            row = QueueInfo(
                queue.path, not queue.children, *limits, running, queue.unfinished_jobs, pending.get(queue.path, 0)
            )
            rows.append(row)
            for child in map(describe, queue.children):
                row.allocations += child.allocations
                row.jobs += child.jobs
                row.pending += child.pending
            return row

        for top in self.cluster.queues[""].children:
            describe(top)
        return rows

    def summary(self) -> Summary:
        cluster = self.cluster
        used: Vector = {}
        for top in cluster.queues[""].children:
            add(used, top.used.items())
        return Summary(
            nodes=cluster.columns.count_states(),
            capacity=to_numbers(cluster.nodes.capacity),
            used=to_numbers(used),
            jobs=len(cluster.jobs) - len(cluster.ended),
            allocations=len(cluster.allocations),
            leaving=cluster.leaving,
            pending=dict(self.rounds.reporter.pending_by_reason),
            placements=cluster.last_allocation,
            evictions=dict(cluster.evictions),
            queues=self.queues(),
            wait_seconds=cluster.waits.histogram(),
        )

    def usage(self) -> results.UsageResult:
        rows = []
        for queue in self.cluster.queues.values():
            for user, account in sorted(queue.accounts.items()):
                history = account.history.at(account.used, self.cluster.now, account.half_life)
                if hours := _hours(history.total):
                    recent = _hours(history.recent) if account.half_life else None
                    rows.append(results.UsageRow(queue.path, user, hours, recent))
        return results.UsageResult(self.ledger.seq, rows)


def _hours(amounts: dict[str, float]) -> dict[str, float]:
    return {name: amount / WHOLE / 3600 for name, amount in sorted(amounts.items()) if amount}


def _page(items: list[T], request: Listing) -> list[T]:
    return items[request.offset : None if request.limit is None else request.offset + request.limit]


def _allocation(seat: Seat) -> results.AllocationInfo:
    task, gone = seat.task, seat.departure
    return results.AllocationInfo(
        *(seat.id, task.job.name, task.spec.name, seat.index, seat.node.name, task.shape.public, seat.since),
        *(seat.devices, seat.ports, task.spec.has_launch),
        deadline=gone.deadline if gone else None,
        reason=gone.reason if gone else None,
    )


def _job_fields(job: Job) -> tuple[Any, ...]:
    """Those of JobSummary, in order."""
    instances = finished = 0
    used: Vector = {}
    for task in job.tasks.values():
        instances += task.spec.count
        finished += task.finished
        add(used, task.shape.items, len(task.running))
    running = job.ready - finished
    reason = job.reported[0].reason if job.reported and not job.outcome else job.reason
    return (
        *(job.name, job.queue.path, job.account.user, job.priority, job.state, job.submitted, job.ended, instances),
        *(
            job.waiting,
            running,
            job.allocated - running,
            finished,
            job.failed,
            to_numbers(used),
            reason,
            job.exit_status,
        ),
    )


def _node_fields(node: Node) -> tuple[Any, ...]:
    """Those of NodeSummary, in order."""
    used: Vector = {}
    device_use = {name: [0.0] * len(row) for name, row in node.now.shares.items()}
    for seat in node.allocations.values():
        add(used, seat.task.shape.items)
        for name, numbers in (seat.devices or {}).items():
            row = device_use.get(name, [])
            for number in (number for number in numbers if number < len(row)):
                row[number] = round(row[number] + min(seat.task.shape.needs[name], WHOLE) / WHOLE, 3)
    owner = node.reservation.job.name if node.reservation else None
    counts = len(node.allocations), node.leaving
    return node.name, node.state, node.spec, to_numbers(used), device_use, *counts, node.drain_deadline, owner
