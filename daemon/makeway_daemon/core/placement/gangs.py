"""Seats for all that a gang lacks, or for none of it."""

from collections.abc import Iterator

from makeway_daemon.core.placement.domains import Lineup, Within, domains, with_room
from makeway_daemon.core.placement.placer import Placer, allowance
from makeway_daemon.core.settings import Vector
from makeway_daemon.core.state.cluster import Cluster
from makeway_daemon.core.state.jobs import Job, Seat, Task
from makeway_daemon.core.vectors import add

_LEAD_TASKS = 8


def is_incomplete(job: Job) -> bool:
    """Whether the gang has too few pending instances to reach its minimums, whatever the room."""
    pending = sum(task.pending for task in job.tasks.values())
    return pending < job.missing or any(task.pending < lack for task, lack in job.task_deficits().items())


def lineups(cluster: Cluster, job: Job) -> list[Lineup]:
    """Ways to reach the minimums: with the tasks in their order, the smallest first, and each of a few first."""
    tasks, deficits = job.pending_tasks(), job.task_deficits()
    capacity = cluster.nodes.capacity
    by_size = sorted(tasks, key=lambda task: sum(need / capacity.get(name, 1) for name, need in task.shape.items))
    leads = tasks if job.missing == 1 else tasks[:_LEAD_TASKS]
    result: list[Lineup] = []
    for order in (tasks, by_size, *([lead, *tasks] for lead in leads)):
        lineup, lacking = dict(deficits), job.missing - sum(deficits.values())
        for task in order:
            if lacking <= 0:
                break
            if more := min(lacking, task.pending - lineup.get(task, 0)):
                lineup[task] = lineup.get(task, 0) + more
                lacking -= more
        if lineup not in result:
            result.append(lineup)
    return result


def hardest_first(cluster: Cluster, tasks: list[Task]) -> list[Task]:
    """The hardest is the one of which the fewest would fit on the empty nodes."""
    if len(tasks) == 1:
        return tasks
    columns = cluster.columns
    return sorted(tasks, key=lambda task: int(columns.headcount(task.shape, columns.capacity, 1000).sum()))


def seat_gang(placer: Placer, job: Job) -> list[Seat] | None:
    cluster = placer.cluster
    for lineup, fillers in _attempts(cluster, job):
        if not all(_might_fit(cluster, task, count) for task, count in lineup.items()):
            continue
        ranked = lineup or {fillers[0]: 1}
        for within in domains(job, lambda key: with_room(cluster, key, ranked, cluster.columns.free)):  # noqa: B023
            if seats := _try(placer, job, lineup, fillers, within):
                return seats
    return None


def _attempts(cluster: Cluster, job: Job) -> Iterator[tuple[Lineup, list[Task]]]:
    """What must be seated, in order, and the tasks from which to make up the rest with whatever fits."""
    tasks = hardest_first(cluster, job.pending_tasks())
    for lineup in lineups(cluster, job):
        yield {task: lineup[task] for task in tasks if task in lineup}, []
    if len(tasks) > 1:
        deficits = job.task_deficits()
        for order in (tasks, tasks[::-1]):
            yield {task: deficits[task] for task in order if task in deficits}, order


def _might_fit(cluster: Cluster, task: Task, count: int) -> bool:
    columns = cluster.columns
    return allowance(task) >= count and int(columns.headcount(task.shape, columns.free, count).sum()) >= count


def _try(placer: Placer, job: Job, lineup: Lineup, fillers: list[Task], within: Within) -> list[Seat] | None:
    seats: list[Seat] = []
    spent: Vector = {}

    def take(task: Task, count: int) -> int:
        taken = placer.take(task, count, within, seats) if (count := min(count, allowance(task, spent))) > 0 else []
        seats.extend(taken)
        add(spent, task.shape.items, len(taken))
        return len(taken)

    if all(take(task, count) == count for task, count in lineup.items()):
        for task in fillers:
            take(task, min(job.missing - len(seats), task.pending - lineup.get(task, 0)))
        if len(seats) >= job.missing:
            return seats
    placer.give_back(seats)
    return None
