"""Puts new settings in force, and counts what runs into the new queue tree."""

from makeway_daemon.core.settings import PartitionSettings
from makeway_daemon.core.state.books import pardon
from makeway_daemon.core.state.cluster import Cluster
from makeway_daemon.core.state.jobs import Job
from makeway_daemon.core.state.queues import arrange
from makeway_daemon.core.state.shapes import Shapes
from makeway_daemon.core.vectors import add


def configure(cluster: Cluster, settings: PartitionSettings) -> None:
    for queue in cluster.queues.values():
        pardon(cluster, queue)
        for meter in (queue, *queue.accounts.values()):
            meter.history.accrue(meter.used, cluster.now, meter.half_life)
    devices, cluster.settings, cluster.configured = cluster.settings.devices, settings, True
    cluster.queues = arrange(cluster.queues, settings)
    cluster.suspects = dict.fromkeys(cluster.queues.values())
    for queue in cluster.queues.values():
        queue.history.time = cluster.now
        if not queue.half_life:
            queue.history.total = {}
            for meter in (queue, *queue.accounts.values()):
                meter.history.recent = {}
    if devices != settings.devices:
        cluster.shapes = Shapes(settings.devices)
        for node in cluster.nodes:
            node.recount(settings.devices)
            cluster.nodes.redefined(node)
    for job in cluster.jobs.values():
        if job.allocated or job.held:
            _recount(job)
        cluster.stir(job)


def _recount(job: Job) -> None:
    for task in job.tasks.values():
        leaving = len(task.running) - (task.ready - task.finished)
        for meter in job.account.meters:
            add(meter.used, task.shape.items, len(task.running))
            add(meter.leaving, task.shape.items, leaving)
            add(meter.held, task.shape.items, len(task.holds or ()))
    for meter in job.account.caps:
        meter.active_jobs += 1
