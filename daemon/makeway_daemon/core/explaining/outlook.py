"""What `why` says besides the lack of room: the deadlines ahead of a job, and its standing by fair share."""

from collections import defaultdict

from makeway_daemon.core.state.cluster import Cluster
from makeway_daemon.core.state.jobs import Job
from makeway_protocol.results import Deadline, Shares


def deadlines(job: Job) -> list[Deadline]:
    """Soonest first."""
    times: dict[tuple[str, bool], list[float]] = defaultdict(list)
    for seat in job.allocations():
        if seat.departure:
            times[seat.departure.reason, True].append(seat.departure.deadline)
            continue
        limit = seat.since + job.spec.time_limit if job.spec.time_limit else None
        ahead = {"time_limit": limit, "drain": seat.node.drain_deadline, "gang_timeout": job.broken_until}
        for reason, time in ahead.items():
            if time is not None:
                times[reason, False].append(time)
    found = [
        Deadline(reason, max(some) if noticed else min(some), len(some), noticed)
        for (reason, noticed), some in times.items()
    ]
    return sorted(found, key=lambda deadline: deadline.time)


def shares(cluster: Cluster, job: Job) -> Shares | None:
    if not (job.waiting and job.queue.half_life):
        return None
    return Shares(*(meter.dominant_share(cluster.nodes.capacity, cluster.now) for meter in (job.queue, job.account)))
