"""Room kept, as it comes free, for the job that is first in line in a leaf and has waited too long.

The journal says only whose turn it is. The nodes are chosen again after a restart, as those that are nearest to free.
"""

from collections.abc import Collection, Iterator
from heapq import heapify, heappop, heappush
from math import inf

import numpy as np

from makeway_daemon.core.placement.domains import Lineup, Within, domains, named, room_by_value, with_room
from makeway_daemon.core.preemption.claims import RANKS, Claim
from makeway_daemon.core.state.cluster import Cluster
from makeway_daemon.core.state.jobs import Job, Seat, Task
from makeway_daemon.core.state.nodes import Node
from makeway_daemon.core.state.queues import Queue
from makeway_daemon.core.state.shapes import Shape
from makeway_daemon.core.vectors import lowest

_CANDIDATES = 64
_CANDIDATES_PER_MEMBER = 4


class Reservation:
    """Room under each max is kept from the start. Nodes are kept too, once no max is in the way."""

    def __init__(self, cluster: Cluster, lineup: Lineup) -> None:
        self.cluster, self.lineup = cluster, lineup
        self.within: Within = ()
        self.job = job = next(iter(lineup)).job
        self.shapes: dict[Node, list[Shape]] = {}
        self.wanted = Claim(cluster, lineup).wanted
        self.limits = job.account.limits
        self.ready_then = self.progress(job)
        self.epoch = cluster.nodes.epoch
        self._start, self._start_as_of = inf, -1
        self._free_times: dict[Node, tuple[int, float]] = {}

    @staticmethod
    def progress(job: Job) -> tuple[int, ...]:
        return job.missing, job.priority, job.held

    def admits(self, task: Task) -> bool:
        """Whether this task may use the reserved room: it goes before the owner, or will be gone in time."""
        job, owner = task.job, self.job
        if job is owner or job.queue.policy.system or (job.queue is owner.queue and job.priority > owner.priority):
            return True
        if (
            job.queue is not owner.queue
            and any(queue.guaranteed for queue in job.queue.chain)
            and Claim(self.cluster, {task: 1}).is_entitled(owner.queue, task.shape.names)
        ):
            return True
        if self._yields(task) or self._is_fair_rival(task):
            return True
        return bool(job.spec.time_limit) and self.cluster.now + _longest_run(job) <= self.expected_start() < inf

    def _is_fair_rival(self, task: Task) -> bool:
        """Smaller jobs are what starve a large one. Between it and one as large, the order of service stands."""
        job, owner, capacity, now = task.job, self.job, self.cluster.nodes.capacity, self.cluster.now
        scarcest = max(self.wanted, key=lambda name: self.wanted[name] / capacity.get(name, 1), default="")
        if task.shape.needs.get(scarcest, 0) * max(job.missing, 1) < self.wanted.get(scarcest, 0):
            return False
        if job.queue is not owner.queue:
            return job.queue.goes_before(owner.queue, capacity, now)
        takes_turns = bool(job.queue.half_life) and job.priority == owner.priority
        return takes_turns and job.account.dominant_share(capacity, now) < owner.account.dominant_share(capacity, now)

    def expected_start(self) -> float:
        if not self.shapes:
            return inf
        if self._start_as_of != self.cluster.nodes.changes:
            for node, shapes in self.shapes.items():
                if self._free_times.get(node, (-1, inf))[0] != node.stamp:
                    self._free_times[node] = node.stamp, self._free_at(node, shapes)
            self._start = max(self._free_times[node][1] for node in self.shapes)
            self._start_as_of = self.cluster.nodes.changes
        return max(self._start, self.cluster.now)

    def choose(self, candidates: dict[Task, list[Node]]) -> dict[Node, list[Shape]] | None:
        """Each member gets the node where its room comes soonest, or failing that is nearest to free."""
        chosen: dict[Node, list[Shape]] = {}
        for task, count in self.lineup.items():
            heap = [(*cost, node.index) for node in candidates[task] if (cost := self._cost(node, chosen, task.shape))]
            heapify(heap)
            for _ in range(count):
                if not heap:
                    return None
                node = self.cluster.nodes.by_index[heappop(heap)[-1]]
                chosen.setdefault(node, []).append(task.shape)
                if cost := self._cost(node, chosen, task.shape):
                    heappush(heap, (*cost, node.index))
        return chosen

    def _cost(self, node: Node, chosen: dict[Node, list[Shape]], shape: Shape) -> tuple[float, float, bool] | None:
        shapes = [*chosen.get(node, ()), shape]
        if not node.empty_room(self.cluster.settings.devices).holds_all(shapes):
            return None
        short = (1 - node.later.free[name] / sum(s.needs.get(name, 0) for s in shapes) for name in shape.needs)
        return self._free_at(node, shapes), max(0.0, *short, 0.0), node not in self.shapes

    def _free_at(self, node: Node, shapes: list[Shape]) -> float:
        room, now = node.now.copy(), self.cluster.now
        endings = [(self._end_of(seat), seat.id, seat) for seat in node.allocations.values()]
        for time, _, seat in sorted(ending for ending in endings if ending[0] < inf):
            if room.holds_all(shapes):
                break
            room.take(seat.task.shape, seat.devices, seat.ports, -1)
            now = max(now, time)
        return now if room.holds_all(shapes) else inf

    def _end_of(self, seat: Seat) -> float:
        if seat.departure:
            return seat.departure.deadline
        return self.cluster.now if self._yields(seat.task) else seat.since + _longest_run(seat.task.job)

    def _yields(self, task: Task) -> bool:
        """Whether the owner could take this task's room back at any time."""
        job, policy = task.job, task.job.queue.policy
        if not (self.cluster.settings.preemption and self.job.spec.may_preempt) or job is self.job:
            return False
        if job.queue is self.job.queue:
            if job.priority >= self.job.priority:
                return False
        elif not any(queue.guaranteed for queue in self.job.queue.chain):
            return False
        guarded = any(queue.guaranteed for queue in job.queue.side_against(self.job.queue))
        if guarded or policy.min_runtime or (job.spec.min_available and not policy.evict_whole_gangs):
            return False
        claim = Claim(self.cluster, self.lineup)
        return claim.against(task, frozenset(claim.wanted)) in RANKS


def _longest_run(job: Job) -> float:
    return job.spec.time_limit + job.queue.policy.grace if job.spec.time_limit else inf


class Reservations:
    """At most one for each leaf, and one on each node."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.by_leaf: dict[Queue, Reservation] = {}
        self.eased = False
        """Whether one has ended, and so given back room under a max."""

    def of(self, job: Job) -> Reservation | None:
        reservation = self.by_leaf.get(job.queue)
        return reservation if reservation and reservation.job is job else None

    def could_fit(self, lineup: Lineup) -> bool:
        columns, claim = self.cluster.columns, Claim(self.cluster, lineup)
        maxes = [(meter.max, name) for meter in claim.job.account.limits for name in meter.max]
        if any(claim.wanted.get(name, 0) > most[name] for most, name in maxes):
            return False
        if key := claim.job.spec.same:
            return any(with_room(self.cluster, key, lineup, columns.capacity))
        return all(columns.headcount(task.shape, columns.capacity, n).sum() >= n for task, n in lineup.items())

    def make(self, lineup: Lineup) -> bool:
        reservation = Reservation(self.cluster, lineup)
        if not self.add_nodes(reservation):
            return False
        self.by_leaf[reservation.job.queue] = reservation
        for meter in reservation.limits:
            meter.reservations.append(reservation)
        return True

    def add_nodes(self, reservation: Reservation) -> bool:
        """False if it needs nodes and cannot have them."""
        cluster, lineup = self.cluster, reservation.lineup
        if reservation.shapes or Claim(cluster, lineup).quota_shortfalls():
            return True
        for within in domains(reservation.job, lambda key: self._domains(key, lineup)):
            reservation.within = within
            if chosen := reservation.choose({task: self._nearest(reservation, task) for task in lineup}):
                self._put(reservation, chosen)
                return True
        return False

    def _domains(self, key: str, lineup: Lineup) -> Iterator[Within]:
        """Those that could ever take the lineup, the nearest to it first."""
        cluster, lead = self.cluster, next(iter(lineup))
        possible = set(with_room(cluster, key, lineup, cluster.columns.capacity))
        order = np.argsort(-room_by_value(cluster, key, lead, cluster.columns.later)[1:], kind="stable") + 1
        return (within for within in named(cluster, key, order) if within in possible)

    def end(self, leaf: Queue) -> None:
        reservation = self.by_leaf.pop(leaf)
        self._put(reservation, {})
        for meter in reservation.limits:
            meter.reservations = [other for other in meter.reservations if other is not reservation]
        self.eased = True
        self.cluster.stir(reservation.job)

    def is_valid(self, reservation: Reservation) -> bool:
        job, columns = reservation.job, self.cluster.columns
        if reservation.progress(job) != reservation.ready_then or not all(
            task.pending >= count for task, count in reservation.lineup.items()
        ):
            return False
        if reservation.epoch == self.cluster.nodes.epoch:
            return True
        reservation.epoch = self.cluster.nodes.epoch
        return all(
            all(columns.eligible(shape.filter)[node.index] for shape in shapes)
            and self.cluster.nodes.is_present(node)
            and node.empty_room(self.cluster.settings.devices).holds_all(shapes)
            for node, shapes in reservation.shapes.items()
        )

    def follow(self, freed: Collection[Node]) -> None:
        """Moves members' reservations to nodes that have come free, from those that have not."""
        for reservation in self.by_leaf.values():
            if sum(reservation.lineup.values()) == 1 or not reservation.shapes:
                continue
            offers = {task: self._open_among(reservation, task, freed) for task in reservation.lineup}
            if any(offers.values()):
                own = {task: self._eligible(reservation, task, reservation.shapes) for task in offers}
                if chosen := reservation.choose({task: own[task] + offers[task] for task in offers}):
                    self._put(reservation, chosen)

    def _open_among(self, reservation: Reservation, task: Task, nodes: Collection[Node]) -> list[Node]:
        free = [node for node in nodes if not node.reservation and node.usable.fits(task.shape)]
        return self._eligible(reservation, task, free) if free else []

    def _eligible(self, reservation: Reservation, task: Task, nodes: Collection[Node]) -> list[Node]:
        eligible = self.cluster.columns.eligible(self.cluster.shapes.narrowed(task.shape, reservation.within).filter)
        return [node for node in nodes if eligible[node.index] and self.cluster.nodes.is_present(node)]

    def _nearest(self, reservation: Reservation, task: Task) -> list[Node]:
        """The unreserved nodes that could hold the task and lack the least for it now."""
        columns, shape = self.cluster.columns, self.cluster.shapes.narrowed(task.shape, reservation.within)
        able = columns.headcount(shape, columns.capacity, 1) > 0
        able[[node.index for other in self.by_leaf.values() for node in other.shapes]] = False
        indexes = np.flatnonzero(able)
        short = np.zeros(len(indexes))
        for name, amount in shape.items:
            short = np.maximum(short, 1 - columns.later(name)[indexes] / amount)
        count = _CANDIDATES + _CANDIDATES_PER_MEMBER * sum(reservation.lineup.values())
        return [self.cluster.nodes.by_index[index] for index in indexes[lowest(short, count)].tolist()]

    def _put(self, reservation: Reservation, chosen: dict[Node, list[Shape]]) -> None:
        before, reservation.shapes = reservation.shapes, chosen
        for node in {**before, **chosen}:
            if before.get(node) != chosen.get(node):
                node.reservation = reservation if node in chosen else None
                node.refresh()
                self.cluster.nodes.touch(node)
                if node in before:
                    self.cluster.freed[node] = None
