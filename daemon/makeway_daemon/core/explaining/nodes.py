"""Accounts for every node: filtered, exhausted, or with room."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from makeway_daemon.core.placement.reservation import Reservation
from makeway_daemon.core.state.cluster import Cluster
from makeway_daemon.core.state.nodes import Node
from makeway_daemon.core.state.room import claims_of
from makeway_daemon.core.state.shapes import Shape
from makeway_daemon.core.vectors import Array
from makeway_protocol.quantities import to_number
from makeway_protocol.records import Shortage


class NodeCounts(NamedTuple):
    evaluated: int
    filtered: dict[str, int]
    exhausted: int
    shortages: list[Shortage]

    @property
    def with_room(self) -> int:
        return self.evaluated - sum(self.filtered.values()) - self.exhausted


def count_nodes(cluster: Cluster, shape: Shape, closed: tuple[Reservation, ...]) -> NodeCounts:
    """`closed` are the reservations that keep this shape out."""
    columns, by_index = cluster.columns, cluster.nodes.by_index
    left, filtered = columns.eligible(shape.filter), Counter[str]()
    if np.count_nonzero(left) < len(cluster.nodes):
        left = columns.present()
        for reason, failing in columns.failures(shape.filter):
            if count := int(np.count_nonzero(left & failing)):
                filtered[reason] += count
                left &= ~failing
    exhausted, shortages = np.zeros(len(left), bool), []
    for name, amount in shape.items:
        most = columns.most(name)
        lacking = left & (most < amount)
        if count := int(np.count_nonzero(lacking)):
            best = int(np.where(lacking, most.clip(0), -1).argmax())
            free = to_number(max(int(most[best]), 0))
            shortages.append(Shortage(name, count, to_number(amount), free, by_index[best].name))
            exhausted |= lacking
    if shape.claims:
        shortages += _port_shortages(by_index, shape, left, exhausted)
    reserved = [
        (node, reservation)
        for reservation in closed
        for node in reservation.shapes
        if left[node.index] and not exhausted[node.index] and not node.open.fits(shape)
    ]
    if reserved:
        exhausted[[node.index for node, _ in reserved]] = True
        shortages.append(Shortage("reserved", len(reserved), node=reserved[0][0].name, held_by=reserved[0][1].job.name))
    return NodeCounts(len(cluster.nodes), dict(filtered), int(np.count_nonzero(exhausted)), shortages)


def _port_shortages(by_index: list[Node], shape: Shape, eligible: Array, exhausted: Array) -> list[Shortage]:
    shortages: dict[str, Shortage] = {}
    for index in np.flatnonzero(eligible).tolist():
        node = by_index[index]
        for dimension, blocker in node.usable.lacking_ports(shape).items():
            exhausted[index] = True
            shortage = shortages.get(dimension) or shortages.setdefault(
                dimension, Shortage(dimension, 0, node=node.name)
            )
            shortage.nodes += 1
            if blocker and not shortage.held_by and (holder := _holder(node, blocker)):
                shortage.node, shortage.held_by = node.name, holder
    return list(shortages.values())


def _holder(node: Node, blocker: int | str) -> str | None:
    for seat in (*node.allocations.values(), *node.holds):
        if blocker in claims_of(seat.task.shape, seat.ports):
            return f"{seat.task.job.name}/{seat.task.spec.name}/{seat.index}"
    return None
