"""Takes room for a task's instances on the nodes that suit it best."""

from collections import Counter
from collections.abc import Iterator
from heapq import heapify, heappop, heapreplace
from math import inf

import numpy as np

from makeway_daemon.core.placement.packing import Packer
from makeway_daemon.core.placement.ranking import LARGE_CLUSTER, Ranking, tightness
from makeway_daemon.core.placement.reservation import reserved_from
from makeway_daemon.core.placement.reservations import Reservations
from makeway_daemon.core.settings import Vector
from makeway_daemon.core.state.cluster import Cluster
from makeway_daemon.core.state.jobs import Job, Seat, Task
from makeway_daemon.core.state.nodes import Node
from makeway_daemon.core.state.room import Room
from makeway_daemon.core.state.shapes import Shape
from makeway_protocol import limits
from makeway_protocol.selectors import Selector

_CACHED_RANKINGS = 512


def is_capped(job: Job) -> bool:
    """Whether a cap on running jobs keeps this one from starting."""
    idle = not (job.allocated or job.held)
    return idle and any(meter.active_jobs >= (meter.max_jobs or 0) for meter in job.account.caps)


def allowance(task: Task, spent: Vector | None = None) -> int:
    """How many more instances every max on the way allows, beyond what is `spent` on trial."""
    most = limits.INSTANCES_PER_JOB
    for meter in task.job.account.limits:
        kept = reserved_from(meter, task) if meter.reservations else {}
        for name, amount in task.shape.items:
            if name in meter.max:
                taken = kept.get(name, 0) + (spent.get(name, 0) if spent else 0)
                most = min(most, (meter.headroom(name) - taken) // amount)
    return max(most, 0)


class Placer:
    def __init__(self, cluster: Cluster, reservations: Reservations) -> None:
        self.cluster = cluster
        self.reservations = reservations
        self.spare = 0
        """About how many nodes have room for the shape last placed."""
        self._rankings: dict[Shape, Ranking] = {}
        self._packers: dict[str, Packer] = {}
        self._epoch = -1
        self._present: list[Packer] = []

    def reconfigure(self) -> None:
        devices = self.cluster.settings.devices if self.cluster.settings.placement == "pack" else ()
        self._packers = {name: self._packers.get(name) or Packer(self.cluster.nodes, name) for name in devices}
        self._epoch = -1

    def observe(self, shape: Shape) -> None:
        for name, packer in self._packers.items():
            if name in shape.needs:
                packer.observe(shape)

    def take(
        self, task: Task, count: int, within: tuple[Selector, ...] = (), beside: list[Seat] | None = None
    ) -> list[Seat]:
        """Up to `count` seats, to be started or given back. `beside` are the job's other seats on trial."""
        seats: list[Seat] = []
        shape = self.cluster.shapes.narrowed(task.shape, within) if within else task.shape
        if not (shape.prefer or task.job.spec.spread):
            self._take_best(task, shape, count, seats)
        else:
            for kept in range(len(shape.prefer), -1, -1):
                if len(seats) == count:
                    break
                narrow = self.cluster.shapes.narrowed(shape, shape.prefer[:kept])
                if task.job.spec.spread:
                    self._take_spread(task, narrow, count, seats, beside or [])
                else:
                    self._take_best(task, narrow, count, seats)
        if len(seats) < count and self.reservations.by_leaf and (task.job.missing or not seats):
            # Outside a gang one at a time, since each may use up the reason for which it is let in.
            self._take_reserved(task, shape, count if task.job.missing else 1, seats)
        return seats

    def spare_for(self, task: Task) -> int:
        ranking = self._rankings.get(task.shape)
        return ranking.spare if ranking else 0

    def take_on(self, task: Task, node: Node, room: Room, preferred_share: int | None = None) -> Seat:
        seat = Seat(task, node, room.pick_devices(task.shape, preferred_share), room.pick_ports(task.shape))
        self.occupy(seat)
        return seat

    def occupy(self, seat: Seat, sign: int = 1) -> None:
        seat.node.occupy(seat, sign)
        self.cluster.nodes.touch(seat.node)

    def give_back(self, seats: list[Seat]) -> None:
        for seat in seats:
            self.occupy(seat, -1)

    def _ranking(self, shape: Shape) -> Ranking:
        nodes = self.cluster.nodes
        if self._epoch != nodes.epoch:
            self._epoch, self._rankings = nodes.epoch, {}
            self._present = [packer for name, packer in self._packers.items() if name in nodes.capacity]
        ranking, packer = self._rankings.get(shape), None
        if self._present:
            packer = next((packer for packer in self._present if packer.resource in shape.needs), self._present[0])
            packer.refresh()
        if ranking is None or (packer and ranking.epoch != packer.epoch):
            if len(self._rankings) >= _CACHED_RANKINGS:
                self._rankings = {}
            ranking = self._rankings[shape] = Ranking(self.cluster, shape, packer)
        return ranking

    def _take_best(self, task: Task, shape: Shape, count: int, seats: list[Seat]) -> None:
        ranking, nodes = self._ranking(shape), self.cluster.nodes
        while len(seats) < count and (node := ranking.best()):
            room = node.open
            if room.shares or shape.claims or self.cluster.settings.placement != "pack":
                share = ranking.packer.preferred_share(shape, node) if ranking.packer and room.shares else None
                seats.append(self.take_on(task, node, room, share))
                continue
            # The tightest node only gets tighter, so it stays the best until it is full.
            while True:
                seats.append(seat := Seat(task, node))
                node.occupy(seat)
                if len(seats) == count or not node.open.fits(shape):
                    break
            nodes.touch(node)
            ranking.last = node if len(nodes.by_name) > LARGE_CLUSTER else None
        self.spare = ranking.spare

    def _take_spread(self, task: Task, shape: Shape, count: int, seats: list[Seat], beside: list[Seat]) -> None:
        """Each instance goes to the label value that has the fewest of its job. Nodes without the label come last."""
        job, by_index = task.job, self.cluster.nodes.by_index
        codes = self.cluster.columns.label(job.spec.spread or "").codes()
        indexes = np.flatnonzero(self.cluster.columns.fitting(shape))
        self.spare = len(indexes)
        indexes = indexes[np.lexsort((tightness(self.cluster, shape, indexes), codes[indexes]))]
        values, starts = np.unique(codes[indexes], return_index=True)
        present = Counter(codes[[seat.node.index for seat in job.members() + beside + seats]].tolist())
        spans = zip(values.tolist(), starts.tolist(), [*starts[1:].tolist(), len(indexes)], strict=False)
        heap = [(present[code] if code else inf, start, stop) for code, start, stop in spans]
        heapify(heap)
        while heap and len(seats) < count:
            members, at, stop = heap[0]
            if at == stop:
                heappop(heap)
            elif (node := by_index[indexes[at]]).open.fits(shape):
                seats.append(self.take_on(task, node, node.open))
                heapreplace(heap, (members + 1, at, stop))
            else:
                heapreplace(heap, (members, at + 1, stop))

    def _take_reserved(self, task: Task, shape: Shape, count: int, seats: list[Seat]) -> None:
        for node in self._reserved_nodes(task, shape):
            while len(seats) < count and node.usable.fits(shape):
                seats.append(self.take_on(task, node, node.usable))
            if len(seats) == count:
                return

    def _reserved_nodes(self, task: Task, shape: Shape) -> Iterator[Node]:
        eligible = self.cluster.columns.eligible(shape.filter)
        for reservation in self.reservations.by_leaf.values():
            fitting = [node for node in reservation.shapes if node.usable.fits(shape) and eligible[node.index]]
            if fitting and reservation.admits(task):
                yield from fitting
