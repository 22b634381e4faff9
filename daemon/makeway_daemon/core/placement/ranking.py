"""The best node for a shape, kept up to date from the log of changed nodes rather than by looking at them all."""

from collections.abc import Collection, Iterator
from heapq import heappop, heappush
from math import inf

import numpy as np

from makeway_daemon.core.placement.packing import Packer
from makeway_daemon.core.state.cluster import Cluster
from makeway_daemon.core.state.nodes import Node
from makeway_daemon.core.state.shapes import Shape
from makeway_daemon.core.vectors import Array, lowest

_DEVICE_NODE = 1e6
"""Added to the score of a node with devices, so that work which needs none goes there last."""
LARGE_CLUSTER = 1024
_RECENT = 32


def tightness(cluster: Cluster, shape: Shape, indexes: Array) -> Array:
    """Lower is better: the share of each node that the instance would leave free, or under `spread` its negative."""
    scores = np.zeros(len(indexes))
    for name, amount in shape.items:
        scores += (cluster.columns.free(name)[indexes] - amount) / np.maximum(
            cluster.columns.capacity(name)[indexes], 1
        )
    return scores if cluster.settings.placement == "pack" else -scores


class Ranking:
    """A heap of the best nodes. Any node that fits and is not in it scores `horizon` or worse."""

    __slots__ = (
        "changes",
        "cluster",
        "depth",
        "eligible",
        "epoch",
        "heap",
        "horizon",
        "last",
        "packer",
        "shape",
        "unseen",
    )

    def __init__(self, cluster: Cluster, shape: Shape, packer: Packer | None) -> None:
        nodes = cluster.nodes
        self.cluster, self.shape, self.packer = cluster, shape, packer
        self.epoch = packer.epoch if packer else 0
        self.eligible = cluster.columns.eligible(shape.filter).data
        self.heap: list[tuple[float, int, int]] = []
        self.depth = 4
        self.unseen = 0
        self.last: Node | None = None
        """In a large cluster, the node that this shape is filling, which it keeps to without looking further."""
        self.changes, self.horizon = nodes.changes, -inf
        if len(nodes) > LARGE_CLUSTER and cluster.settings.placement == "pack":
            # The nodes being filled are nearly the best, and trying them first spares a one-off shape the scan.
            self.changes, self.horizon = nodes.changes - _RECENT, _DEVICE_NODE / 2

    @property
    def spare(self) -> int:
        """About how many nodes have room."""
        return self.unseen + len(self.heap)

    def best(self) -> Node | None:
        nodes, heap = self.cluster.nodes, self.heap
        if self.last and self.last.open.fits(self.shape):
            return self.last
        if self.changes != nodes.changes:
            changed = nodes.changed_since(self.changes)
            self.changes = nodes.changes
            if len(changed) > 64 + len(nodes.by_index) // 16 or len(heap) > 256 + 2 * len(nodes.by_index):
                heap.clear()
                self.horizon = -inf
            else:
                self._reconsider(changed)
        by_index = nodes.by_index
        while heap:
            score, index, stamp = heap[0]
            node = by_index[index]
            if node.stamp == stamp:
                return node if score <= self.horizon else self._scan()
            heappop(heap)
        return None if self.horizon == inf else self._scan()

    def _reconsider(self, changed: Collection[int]) -> None:
        by_index, shape, heap, eligible = self.cluster.nodes.by_index, self.shape, self.heap, self.eligible
        sign, with_devices = 1 if self.cluster.settings.placement == "pack" else -1, []
        for index in changed:
            node = by_index[index]
            room = node.open
            if room.fits(shape) and eligible[index]:
                if room.shares and self.packer:
                    with_devices.append(index)
                    continue
                score, free, capacity = 0.0, room.free, node.capacity
                for name, amount in shape.items:
                    score += (free[name] - amount) / capacity[name]
                heappush(heap, (score * sign, index, node.stamp))
        if with_devices:
            for score, index in zip(self._device_scores(with_devices).tolist(), with_devices, strict=True):
                heappush(heap, (score, index, by_index[index].stamp))

    def _scan(self) -> Node | None:
        """Each scan keeps more than the last, so a shape in steady use scans seldom."""
        by_index, heap = self.cluster.nodes.by_index, self.heap
        self.depth = min(self.depth * 4, max(len(by_index) // 4, 64))
        heap.clear()
        self.horizon = inf
        for score, index in self._candidates():
            if by_index[index].open.fits(self.shape):
                heap.append((score, index, by_index[index].stamp))
                if len(heap) == self.depth:
                    self.horizon = score
                    break
        return by_index[heap[0][1]] if heap else None

    def _candidates(self) -> Iterator[tuple[float, int]]:
        columns = self.cluster.columns
        indexes = np.flatnonzero(columns.fitting(self.shape))
        self.unseen = max(len(indexes) - self.depth, 0)
        with_devices = np.zeros(len(indexes), bool)
        for name in self.cluster.settings.devices if self.packer else ():
            with_devices |= columns.capacity(name)[indexes] > 0
        if len(plain := indexes[~with_devices]):
            yield from self._in_order(plain, tightness(self.cluster, self.shape, plain))
        if len(rest := indexes[with_devices]):
            yield from self._in_order(rest, self._device_scores(rest))

    def _in_order(self, indexes: Array, scores: Array) -> Iterator[tuple[float, int]]:
        for start, stop in ((0, self.depth), (self.depth, len(indexes))):
            positions = lowest(scores, stop)[start:]
            yield from zip(scores[positions].tolist(), indexes[positions].tolist(), strict=True)

    def _device_scores(self, indexes: list[int] | Array) -> Array:
        assert self.packer
        return self.packer.scores(self.shape, indexes) + _DEVICE_NODE
