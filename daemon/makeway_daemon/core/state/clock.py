"""Moves every time in the state, so that a step in the wall clock changes no age and no deadline."""

from msgspec.structs import replace

from makeway_daemon.core.state.cluster import Cluster
from makeway_daemon.core.state.jobs import Job, Task


def shift(cluster: Cluster, seconds: float) -> None:
    cluster.timers.shift(seconds)
    for queue in cluster.queues.values():
        queue.over_since = _moved(queue.over_since, seconds)
        for meter in (queue, *queue.accounts.values()):
            meter.history.time += seconds
    for node in cluster.nodes:
        node.drain_deadline = _moved(node.drain_deadline, seconds)
        cluster.nodes.touch(node)
    for job in cluster.jobs.values():
        _shift_job(job, seconds)
        cluster.stir(job)


def _moved(time: float | None, seconds: float) -> float | None:
    return None if time is None else time + seconds


def _shift_job(job: Job, seconds: float) -> None:
    job.submitted += seconds
    job.ended, job.broken_until = _moved(job.ended, seconds), _moved(job.broken_until, seconds)
    job.evictions = tuple(replace(eviction, time=eviction.time + seconds) for eviction in job.evictions)
    for past in job.past:
        past.ended += seconds
    for task in job.tasks.values():
        _shift_task(task, seconds)


def _shift_task(task: Task, seconds: float) -> None:
    task.asked = tuple((count, time + seconds) for count, time in task.asked)
    for times in (task.requeued, task.resting):
        if times:
            times.update({index: time + seconds for index, time in times.items()})
    for seat in (*task.running.values(), *(task.holds or {}).values()):
        seat.since += seconds
        if seat.departure:
            seat.departure = seat.departure._replace(deadline=seat.departure.deadline + seconds)
