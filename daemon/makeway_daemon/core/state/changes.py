"""What each event does to the state. Live, the ledger applies an event here as it publishes it; recovery does too."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from makeway_daemon.core.settings import parse_partition
from makeway_daemon.core.state.books import (
    count_unfinished,
    end_rest,
    mark_reclaimed,
    new_job,
    pardon,
    put_task,
    reports,
    rest,
    shape_of,
)
from makeway_daemon.core.state.clock import shift
from makeway_daemon.core.state.cluster import Cluster
from makeway_daemon.core.state.jobs import Departure, Job, Seat, Task
from makeway_daemon.core.state.reconfiguring import configure
from makeway_daemon.core.state.shapes import parse_needs
from makeway_daemon.core.state.timers import Timer
from makeway_protocol import events
from makeway_protocol.records import Eviction, Placed, Victim
from makeway_protocol.results import PastAllocation

BORROWING_REASONS = ("reclaim", "fair_share")
_EVICTIONS_KEPT = 10
_PAST_KEPT = 10_000


def _depart(cluster: Cluster, seat: Seat, departure: Departure) -> None:
    cluster.give_notice(seat, departure)
    if departure.deadline > cluster.now:  # else it is released at once, or when its agent confirms
        cluster.timers.set(Timer.GRACE, seat, departure.deadline)


def _submitted(cluster: Cluster, event: events.Submitted) -> None:
    job = cluster.jobs.get(event.job) or new_job(
        cluster, event.job, cluster.queues[event.queue], event.user, event.priority, event.spec
    )
    for spec in event.tasks:
        put_task(cluster, job, spec, shape_of(cluster, job, spec))


def _evaluation(cluster: Cluster, event: events.Evaluation) -> None:
    job = cluster.jobs[event.job]
    job.reported = reports(event.blocked) if event.blocked else ()
    for placed in event.placed:
        _start_again(cluster, job.tasks[placed.task], placed)


def _start_again(cluster: Cluster, task: Task, placed: Placed) -> None:
    if task.holds and placed.index in task.holds:
        cluster.end_hold(task.holds[placed.index])
    if task.resting and placed.index in task.resting:
        end_rest(cluster, task, placed.index)
    seat = Seat(task, cluster.nodes.by_name[placed.node], placed.devices, placed.ports)
    seat.node.occupy(seat)
    cluster.nodes.touch(seat.node)
    # Placements are published job by job, and so not always in the order of their ids.
    last, cluster.last_allocation = cluster.last_allocation, placed.allocation - 1
    cluster.start(task, [seat], [placed.index])
    cluster.last_allocation = max(last, placed.allocation)


def _released(cluster: Cluster, event: events.Released) -> None:
    seat = cluster.allocations[event.allocation]
    task, job = seat.task, seat.task.job
    finished = event.cause == "finished"
    cluster.end(seat, finished)
    if event.retry_at is not None:
        job.failures = job.failures or {}
        job.failures[job.failure_key(seat)] = job.failures.get(job.failure_key(seat), 0) + 1
        rest(cluster, task, seat.index, event.retry_at)
    elif event.requeued:
        task.requeue(seat.index, cluster.now)
    else:
        job.unfinished -= 1
        if not (finished or job.outcome):
            job.failed += 1
            job.reason = job.reason or _failure_in_words(event)
        if event.exit_status is not None and not job.exit_status and not (job.outcome and event.cause != "finished"):
            job.exit_status = event.exit_status
    if task.spec.has_launch:
        job.past = job.past or []
        job.past.append(
            PastAllocation(seat.id, event.task, seat.index, event.node, event.cause, cluster.now, event.exit_status)
        )
        del job.past[:-_PAST_KEPT]
    timeout = job.queue.policy.gang_timeout
    if event.cause == "node_lost" and job.missing and job.broken_until is None and timeout is not None:
        cluster.set_broken(job, cluster.now + timeout)
    if job.broken_until is not None and not job.allocated:
        cluster.set_broken(job, None)
    if event.cause != "preempted" and job.queue.chain[-1].reclaimers:
        pardon(cluster, job.queue.chain[-1])
    cluster.stir(job)


def _failure_in_words(event: events.Released) -> str:
    what = {
        "timed_out": "passed its time limit",
        "preempted": "was preempted and may not be requeued",
        "node_lost": f"lost node {event.node} and may not be requeued",
    }.get(event.cause) or (f"exited with status {event.exit_status}" if event.exit_status else "failed")
    return f"{event.task}/{event.index} {what}" + (f": {event.message}" if event.message else "")


def _preemption(cluster: Cluster, event: events.Preemption) -> None:
    asker = cluster.jobs[event.job] if event.job else None
    for job, victims in _record_evictions(cluster, event.victims, event.job, event.queue).items():
        job.barred |= job.reclaimed and job is not asker
        for victim in victims:
            departure = Departure(victim.deadline, victim.reason, "preempted", job.spec.requeue)
            _depart(cluster, cluster.allocations[victim.allocation], departure)
    if asker is None:
        cluster.queues[event.queue].stuck = False
        return
    if any(victim.reason in BORROWING_REASONS for victim in event.victims):
        mark_reclaimed(asker)
    for held in event.holds:
        task = asker.tasks[held.task]
        if task.resting and held.index in task.resting:
            end_rest(cluster, task, held.index)
        index, since = task.dequeue(held.index)
        cluster.hold(Seat(task, cluster.nodes.by_name[held.node], held.devices, held.ports, index, 0, since))
    cluster.stirred[asker] = None


def _record_evictions(
    cluster: Cluster, victims: list[Victim], by_job: str | None, by_queue: str | None
) -> dict[Job, list[Victim]]:
    by_owner = defaultdict[Job, list[Victim]](list)
    for victim in victims:
        by_owner[cluster.jobs[victim.job]].append(victim)
    for job, lost in by_owner.items():
        cluster.evictions[lost[0].reason] += len(lost)
        eviction = Eviction(cluster.now, lost[0].reason, by_job, by_queue, len(lost), lost[0].node)
        job.evictions = (*job.evictions[1 - _EVICTIONS_KEPT :], eviction)
    return by_owner


def _notice(cluster: Cluster, event: events.Notice) -> None:
    if event.cause == "preempted":
        _record_evictions(cluster, event.victims, None, None)
    for victim in event.victims:
        departure = Departure(victim.deadline, victim.reason, event.cause, event.requeue)
        _depart(cluster, cluster.allocations[victim.allocation], departure)
    job = cluster.jobs[event.job]
    if job.broken_until is not None and not job.members():
        cluster.set_broken(job, None)


def _holds_ended(cluster: Cluster, event: events.HoldsEnded) -> None:
    job = cluster.jobs[event.job]
    for held in event.holds:
        cluster.end_hold((job.tasks[held.task].holds or {})[held.index])
    for name in dict.fromkeys(held.node for held in event.holds if held.ports or job.spec.one_per_node):
        cluster.nodes.by_name[name].recount(cluster.settings.devices)  # adopted work may have the same port
    if event.by is not None and event.by != job.name:
        job.barred |= job.reclaimed
        if event.reason in BORROWING_REASONS:
            mark_reclaimed(cluster.jobs[event.by])


def _reserved(cluster: Cluster, event: events.Reserved) -> None:
    job = cluster.jobs[event.job]
    if event.active:
        cluster.starving[job] = None
    else:
        del cluster.starving[job]
    cluster.stir(job)


def _closing(cluster: Cluster, event: events.Closing) -> None:
    job = cluster.jobs[event.job]
    job.outcome, job.reason, job.reported = event.outcome, event.reason, ()
    cluster.starving.pop(job, None)
    for seat in job.holds():
        cluster.end_hold(seat)
    for task in job.tasks.values():
        for index in task.resting or ():
            cluster.timers.cancel(Timer.BACKOFF, (task, index))
        task.pending, task.fresh, task.requeued, task.resting = 0, task.spec.count, None, None
    job.unfinished = job.allocated
    cluster.stirred[job] = None


def _ended(cluster: Cluster, event: events.Ended) -> None:
    job = cluster.jobs[event.job]
    job.outcome = job.outcome or ("failed" if job.failed else "finished")
    job.ended = cluster.now
    cluster.ended[job] = None
    cluster.starving.pop(job, None)
    count_unfinished(cluster, job, -1)
    if job.reclaimed:
        del job.queue.chain[-1].reclaimers[job]
        job.reclaimed = job.barred = False
    if job.spec.lease:
        cluster.timers.cancel(Timer.LEASE, job)
    for task in job.tasks.values():
        task.requeued = task.holds = task.tier = None
        task.running = {}
    for dependent in job.dependents:
        if job.outcome == "finished" and not dependent.outcome:
            _dependency_met(cluster, dependent)
    job.dependents = ()


def _dependency_met(cluster: Cluster, job: Job) -> None:
    job.awaited -= 1
    if not job.awaited:
        for task in job.tasks.values():
            task.asked = ((task.spec.count, cluster.now),)
        cluster.stir(job)


def _forgotten(cluster: Cluster, event: events.Forgotten) -> None:
    for name in event.jobs:
        job = cluster.jobs.pop(name)
        del cluster.ended[job]
        if job not in cluster.stirred:
            job.tasks.clear()  # breaks the cycle, so that the memory is free at once


def _node_put(cluster: Cluster, event: events.NodePut) -> None:
    capacity = parse_needs(dict(event.spec.resources), "resources")
    node = cluster.nodes.put(event.node, event.spec, capacity, cluster.settings.devices)
    cluster.freed[node] = None


def _node_state(cluster: Cluster, event: events.NodeState) -> None:
    node = cluster.nodes.by_name[event.node]
    node.silent, node.draining, node.drain_deadline = event.silent, event.draining, event.drain_deadline
    cluster.timers.cancel(Timer.DRAIN, node)
    if event.drain_deadline is not None:
        cluster.timers.set(Timer.DRAIN, node, event.drain_deadline)
    cluster.nodes.redefined(node)
    cluster.freed[node] = None


def _node_removed(cluster: Cluster, event: events.NodeRemoved) -> None:
    node = cluster.nodes.by_name[event.node]
    cluster.timers.cancel(Timer.DRAIN, node)
    cluster.timers.cancel(Timer.NODE, node)
    cluster.nodes.remove(node)


def _quota(cluster: Cluster, event: events.Quota) -> None:
    queue = cluster.queues[event.queue]
    queue.stuck = event.status == "stuck"
    if not queue.stuck:
        queue.over_since = cluster.now if event.status == "over" else None


def apply(cluster: Cluster, event: events.AnyEvent) -> None:
    _CHANGES[type(event)](cluster, event)


_CHANGES: dict[type, Callable[[Cluster, Any], None]] = {
    events.Submitted: _submitted,
    events.Evaluation: _evaluation,
    events.Released: _released,
    events.Preemption: _preemption,
    events.Notice: _notice,
    events.HoldsEnded: _holds_ended,
    events.Reprioritised: lambda cluster, event: cluster.set_priority(cluster.jobs[event.job], event.priority),
    events.Reserved: _reserved,
    events.Closing: _closing,
    events.Ended: _ended,
    events.Forgotten: _forgotten,
    events.NodePut: _node_put,
    events.NodeState: _node_state,
    events.NodeRemoved: _node_removed,
    events.Quota: _quota,
    events.Configured: lambda cluster, event: configure(cluster, parse_partition(event.config)),
    events.ClockStepped: lambda cluster, event: shift(cluster, event.seconds),
    events.Metrics: lambda cluster, event: None,
}
