"""Keeping a job within one value of a node label, such as a rack."""

from collections.abc import Callable, Iterator

import numpy as np

from makeway_daemon.core.state.cluster import Cluster
from makeway_daemon.core.state.jobs import Job, Task
from makeway_daemon.core.state.shapes import Shape, has_label, label_is
from makeway_daemon.core.vectors import Array
from makeway_protocol.selectors import Selector

Within = tuple[Selector, ...]
Lineup = dict[Task, int]
"""How many instances of each task are to start together."""


def domains(job: Job, candidates: Callable[[str], Iterator[Within]], afresh: bool = False) -> Iterator[Within]:
    """The confinements to try in turn. `candidates` ranks a label's values, for a job that is not in one yet."""
    if key := job.spec.same or job.spec.prefer_same:
        settled = () if afresh else settled_domain(job, key)
        yield from [settled] if settled else candidates(key)
    if not job.spec.same:
        yield ()


def settled_domain(job: Job, key: str) -> Within:
    for task in job.tasks.values():
        for seats in (task.running, task.holds or {}):
            for seat in seats.values():
                if seat.departure is None and key in seat.node.spec.labels:
                    return (label_is(key, seat.node.spec.labels[key]),)
    return ()


def confined(cluster: Cluster, task: Task) -> Shape:
    """The task's shape, with what `same` requires of any node."""
    key = task.job.spec.same
    return (
        cluster.shapes.narrowed(task.shape, settled_domain(task.job, key) or (has_label(key),)) if key else task.shape
    )


def room_by_value(cluster: Cluster, key: str, task: Task, amounts: Callable[[str], Array]) -> Array:
    """By the label's code: an upper bound on how many of the task's instances fit in these amounts."""
    label = cluster.columns.label(key)
    codes, counts = label.codes(), cluster.columns.headcount(task.shape, amounts, task.spec.count)
    totals = np.bincount(codes, counts, len(label.values))
    totals[0] = 0
    return totals


def named(cluster: Cluster, key: str, codes: Array) -> Iterator[Within]:
    values = cluster.columns.label(key).values
    return ((label_is(key, str(values[code])),) for code in codes.tolist())


def viable(cluster: Cluster, key: str, job: Job) -> Array:
    """By the label's code: the values in which every pending task could run, if there are any such."""
    tasks = job.pending_tasks()
    able = np.ones(len(cluster.columns.label(key).values), bool)
    for task in tasks if len(tasks) > 1 else ():
        able &= room_by_value(cluster, key, task, cluster.columns.capacity) > 0
    return able if able.any() else ~able


def with_room(cluster: Cluster, key: str, lineup: Lineup, amounts: Callable[[str], Array]) -> Iterator[Within]:
    """Values with room for the lineup: the tightest that could take the whole job, or else the roomiest."""
    job = next(iter(lineup)).job
    rooms = {
        task: room_by_value(cluster, key, task, amounts) for task in {**lineup, **dict.fromkeys(job.pending_tasks())}
    }
    enough = np.logical_and.reduce([rooms[task] >= count for task, count in lineup.items()])
    times = np.minimum.reduce([room / max(task.pending, 1) for task, room in rooms.items()])
    codes = np.flatnonzero(enough & viable(cluster, key, job))
    return named(cluster, key, codes[np.lexsort((abs(times[codes] - 1), times[codes] < 1))])
