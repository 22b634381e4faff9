"""Room kept, as it comes free, for the job that is first in line in a leaf and has waited too long.

The journal says only whose turn it is. The nodes are chosen again after a restart, as those that are nearest to free.
"""

from collections.abc import Collection, Iterator

import numpy as np

from makeway_daemon.core.placement.domains import Lineup, Within, domains, named, room_by_value, with_room
from makeway_daemon.core.placement.reservation import Reservation
from makeway_daemon.core.preemption.claims import Claim
from makeway_daemon.core.state.cluster import Cluster
from makeway_daemon.core.state.jobs import Job, Task
from makeway_daemon.core.state.nodes import Node
from makeway_daemon.core.state.queues import Queue
from makeway_daemon.core.state.room import Room, claims_of
from makeway_daemon.core.state.shapes import Shape
from makeway_daemon.core.vectors import Array, lowest

_CANDIDATES = 64
_CANDIDATES_PER_MEMBER = 4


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
            return any(
                self._fits_when_empty(lineup, within)
                for within in domains(claim.job, lambda _: with_room(self.cluster, key, lineup, columns.capacity))
            )
        return self._fits_when_empty(lineup, ())

    def _fits_when_empty(self, lineup: Lineup, within: Within) -> bool:
        cluster, rooms = self.cluster, dict[int, Room]()
        for task, count in lineup.items():
            for index in np.flatnonzero(self._able(task, within)).tolist():
                room = rooms.get(index) or cluster.nodes.by_index[index].empty_room(cluster.settings.devices)
                rooms[index] = room
                if not (count := count - room.fill(task.shape, count)):
                    break
            else:
                return False
        return True

    def _able(self, task: Task, within: Within) -> Array:
        """The nodes that are large enough, less those where the job itself has the port that it would wait for."""
        columns, shape = self.cluster.columns, self.cluster.shapes.narrowed(task.shape, within)
        able: Array = columns.headcount(shape, columns.capacity, 1) > 0
        if wanted := claims_of(shape, shape.ports) - {0}:
            able[
                [seat.node.index for seat in task.job.members() if wanted & claims_of(seat.task.shape, seat.ports)]
            ] = False
        return able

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
        lineup = reservation.lineup
        if reservation.shapes or reservation.quota_lacks():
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
        columns, shape, able = self.cluster.columns, task.shape, self._able(task, reservation.within)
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
