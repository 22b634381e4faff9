"""Whose turn it is: down the queue tree, and in a leaf by priority, user and arrival."""

from heapq import heappop, heappush
from itertools import count
from typing import Any

from makeway_daemon.core.state.cluster import Cluster
from makeway_daemon.core.state.queues import Queue
from makeway_daemon.core.waiting.lines import Group


class Turns:
    """Each queue has a heap of those children that have someone awake. A turn takes one path out, and puts it back."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.uncontested = False
        """Whether the group just taken would be next again, however much it placed."""
        self._heaps: dict[Queue, list[tuple[Any, ...]]] = {}
        self._entered: dict[Queue | Group, None] = {}
        self._tickets = count()

    def __bool__(self) -> bool:
        return bool(self._entered)

    def enter(self, group: Group) -> None:
        if group in self._entered:
            return
        self._entered[group] = None
        share = group.account.dominant_share(self.cluster.nodes.capacity, self.cluster.now) if group.account else 0
        entry = (-group.priority, share, group.awake[0][0], next(self._tickets), group)
        heappush(self._heaps.setdefault(group.leaf, []), entry)
        self._enter_above(group.leaf)

    def take(self) -> Group:
        contender: Any = self.cluster.queues[""]
        uncontested = True
        while type(contender) is Queue:
            heap, is_leaf = self._heaps[contender], not contender.children
            contender = heappop(heap)[-1]
            del self._entered[contender]
            uncontested &= is_leaf or not heap
        self.uncontested = uncontested and not contender.account
        group: Group = contender
        return group

    def put_back(self, group: Group) -> None:
        if group.awake:
            self.enter(group)
        else:
            self._enter_above(group.leaf)

    def rejudge(self) -> None:
        """After usage has changed other than by the turns themselves."""
        groups = [group for group in self._entered if isinstance(group, Group)]
        self._heaps, self._entered = {}, {}
        for group in groups:
            if group.awake:
                self.enter(group)

    def _enter_above(self, leaf: Queue) -> None:
        capacity, now = self.cluster.nodes.capacity, self.cluster.now
        for queue in leaf.chain:
            if queue in self._entered:
                return
            if self._heaps.get(queue):
                assert queue.parent
                self._entered[queue] = None
                standing = queue.standing(capacity, now) if len(queue.parent.children) > 1 else ()
                heappush(self._heaps.setdefault(queue.parent, []), (*standing, queue.path, queue))
