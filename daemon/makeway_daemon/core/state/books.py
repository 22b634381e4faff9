"""Entries in the books of jobs that asks, events and snapshots all make."""

from makeway_daemon.core.state.cluster import Cluster
from makeway_daemon.core.state.jobs import Job, Report, Task
from makeway_daemon.core.state.queues import Queue
from makeway_daemon.core.state.shapes import Shape
from makeway_daemon.core.state.timers import Timer
from makeway_protocol import limits
from makeway_protocol.records import Blocked, JobSpec, TaskSpec


def new_job(cluster: Cluster, name: str, leaf: Queue, user: str, priority: int, spec: JobSpec) -> Job:
    account = leaf.account(user)
    cluster.arrivals += 1
    job = cluster.jobs[name] = Job(name, cluster.arrivals, account, leaf, priority, priority, spec, cluster.now)
    count_unfinished(cluster, job, 1)
    for other in spec.after:
        if (before := cluster.jobs.get(other)) and before.state != "finished":
            _wait_for(job, before)
    return job


def _wait_for(job: Job, before: Job) -> None:
    job.awaited += 1
    if before.ended is None:
        before.dependents = before.dependents or []
        before.dependents.append(job)


def count_unfinished(cluster: Cluster, job: Job, sign: int) -> None:
    job.queue.unfinished_jobs += sign
    user = job.account.user
    cluster.unfinished_by_user[user] = cluster.unfinished_by_user.get(user, 0) + sign


def put_task(cluster: Cluster, job: Job, spec: TaskSpec, shape: Shape) -> Task:
    """Adds a task, or raises its count."""
    if job.ended is not None:
        _reopen(cluster, job)
    task, asked = job.tasks.get(spec.name), ((spec.count, cluster.now),)
    # Many jobs are alike, and sharing these parts saves a fifth of their memory.
    spec = shape.spec = shape.spec if shape.spec == spec else spec
    asked = cluster.last_asked = cluster.last_asked if cluster.last_asked == asked else asked
    if task is None:
        order = len(job.tasks) - spec.priority * limits.TASKS_PER_JOB
        task = job.tasks[spec.name] = Task(job, spec, shape, order, spec.count, asked)
        job.unfinished += spec.count
    else:
        more = spec.count - task.spec.count
        task.spec, task.asked = spec, task.asked + asked
        task.pending += more
        job.unfinished += more
    cluster.stirred[job] = None
    return task


def _reopen(cluster: Cluster, job: Job) -> None:
    job.outcome = job.ended = job.reason = None
    job.queue = leaf = cluster.queues[job.queue.path]
    job.account = leaf.account(job.account.user)
    del cluster.ended[job]
    count_unfinished(cluster, job, 1)


def shape_of(cluster: Cluster, job: Job, spec: TaskSpec) -> Shape:
    agent_for = job.account.user if spec.has_launch else None
    return cluster.shapes.of(spec, agent_for, job.name if job.spec.one_per_node else None)


def reports(blocked: dict[str, Blocked]) -> tuple[Report, ...]:
    return tuple(Report(name, why.pending, why.preemption.status, why.reason) for name, why in blocked.items())


def rest(cluster: Cluster, task: Task, index: int, until: float) -> None:
    task.resting = task.resting or {}
    task.resting[index] = until
    cluster.timers.set(Timer.BACKOFF, (task, index), until)


def end_rest(cluster: Cluster, task: Task, index: int) -> None:
    assert task.resting
    cluster.timers.cancel(Timer.BACKOFF, (task, index))
    task.requeue(index, task.resting.pop(index))
    task.resting = task.resting or None
    cluster.stirred[task.job] = None


def mark_reclaimed(job: Job) -> None:
    job.reclaimed = True
    job.queue.chain[-1].reclaimers[job] = None


def pardon(cluster: Cluster, top: Queue) -> None:
    for job in top.reclaimers:
        if job.barred:
            cluster.stir(job)
        job.reclaimed = job.barred = False
    top.reclaimers.clear()
