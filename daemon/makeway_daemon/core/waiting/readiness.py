"""What keeps a pending task from being tried at all, or from preempting."""

from makeway_daemon.core.placement.gangs import is_incomplete
from makeway_daemon.core.state.cluster import Cluster
from makeway_daemon.core.state.jobs import Job, Task


def gate(job: Job) -> str | None:
    """Why none of the job may start, whatever room there is."""
    if job.awaited:
        return "after"
    if job.ready >= job.spec.min_available:
        return None
    if job.held:
        return "preempting"
    if any(task.resting for task in job.tasks.values()):
        return "backoff"
    return "gang_incomplete" if is_incomplete(job) else None


def waiting_since(task: Task) -> float:
    """A gang has waited as long as its newest member; other instances count one by one, so it is the oldest."""
    job = task.job
    if job.missing:
        return max(time for other in job.tasks.values() for time in other.pending_times())
    return min(task.pending_times())


def may_preempt_at(cluster: Cluster, task: Task) -> float | None:
    """None if preemption is off for this job."""
    job = task.job
    if not (cluster.settings.preemption and job.spec.may_preempt):
        return None
    delay = job.queue.policy.preemption_delay
    return waiting_since(task) + delay if delay else cluster.now
