"""What each tier holds on each node, as NumPy rows, so that nodes can be ruled out before any search."""

from collections.abc import Iterator

import numpy as np

from makeway_daemon.core.state.cluster import Cluster
from makeway_daemon.core.state.nodes import Node
from makeway_daemon.core.state.queues import Tier
from makeway_daemon.core.vectors import Array, grown

SHARD_NODES = 1024
"""A search stops at the first shard that has enough nodes of the lowest rank, so its cost is not the cluster's size."""


class Shard:
    """One row for each tier on each node. A vacant row is all zeros."""

    def __init__(self, first: int) -> None:
        self.first = first
        self.node: Array = np.zeros(0, np.intp)
        self.tier: Array = np.zeros(0, np.intp)
        self.running: Array = np.zeros(0)
        self.newest: Array = np.zeros(0)
        self.amounts: dict[str, Array] = {}
        self.stale: set[int] = set()
        self._rows: dict[int, list[int]] = {}
        self._vacant: list[int] = []

    def record(self, node: Node) -> None:
        tallies: dict[Tier | None, tuple[list[float], dict[str, int]]] = {}
        for seat in node.staying():
            tally = tallies.get(seat.task.tier) or tallies.setdefault(seat.task.tier, ([0, seat.since], {}))
            figures, amounts = tally
            figures[0] += seat.id > 0
            if seat.since > figures[1]:
                figures[1] = seat.since
            for name, amount in seat.task.shape.items:
                amounts[name] = amounts.get(name, 0) + amount
        for row in self._rows.pop(node.index, ()):
            self.tier[row] = self.running[row] = self.newest[row] = 0
            for column in self.amounts.values():
                column[row] = 0
            self._vacant.append(row)
        rows = self._rows[node.index] = []
        for tier, ((running, newest), amounts) in tallies.items():
            assert tier
            rows.append(row := self._vacant.pop() if self._vacant else self._grow())
            self.node[row], self.tier[row] = node.index - self.first, tier.number
            self.running[row], self.newest[row] = running, newest
            for name, amount in amounts.items():
                if name not in self.amounts:
                    self.amounts[name] = np.zeros(len(self.node))
                self.amounts[name][row] = amount

    def totals(self, rows: Array, name: str, size: int) -> Array:
        """For each node, the sum of a resource over these rows."""
        if name not in self.amounts:
            return np.zeros(size)
        return np.bincount(self.node[rows], self.amounts[name][rows], size)

    def _grow(self) -> int:
        old = len(self.node)
        size = old + old // 4 + 16
        self.node, self.tier, self.running, self.newest = (
            grown(column, size) for column in (self.node, self.tier, self.running, self.newest)
        )
        self.amounts = {name: grown(column, size) for name, column in self.amounts.items()}
        self._vacant = list(range(size - 1, old, -1))
        return old


class Census:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.favourite = 0
        """The shard that gave the last plan, where the next search begins."""
        self._shards: list[Shard] = []
        self._changes = 0

    @property
    def shard_count(self) -> int:
        return -(-len(self.cluster.nodes.by_index) // SHARD_NODES)

    def favour(self, node: Node) -> None:
        self.favourite = node.index // SHARD_NODES

    def span(self, number: int) -> slice:
        return slice(number * SHARD_NODES, min((number + 1) * SHARD_NODES, len(self.cluster.nodes.by_index)))

    def shard(self, number: int) -> Shard:
        nodes = self.cluster.nodes
        if self._changes != nodes.changes:
            while len(self._shards) < self.shard_count:
                self._shards.append(Shard(len(self._shards) * SHARD_NODES))
            for index in nodes.changed_since(self._changes):
                self._shards[index // SHARD_NODES].stale.add(index)
            self._changes = nodes.changes
        shard = self._shards[number]
        while shard.stale:
            shard.record(nodes.by_index[shard.stale.pop()])
        return shard

    def hosts(self, tier: Tier) -> Iterator[Node]:
        """The nodes that have seats of this tier, the newest first within each shard."""
        for number in range(self.shard_count):
            shard = self.shard(number)
            rows = np.flatnonzero(shard.tier == tier.number)
            indexes = shard.node[rows[np.argsort(-shard.newest[rows], kind="stable")]] + shard.first
            yield from (self.cluster.nodes.by_index[index] for index in dict.fromkeys(indexes.tolist()))
