"""Wakes the lines that a change might help, a few at a time and in order, and stops once the room is gone."""

from collections.abc import Collection, Iterator
from heapq import heappush
from itertools import islice
from math import inf

import numpy as np

from makeway_daemon.core.settings import Vector
from makeway_daemon.core.state.nodes import Node
from makeway_daemon.core.state.queues import Queue
from makeway_daemon.core.vectors import Array, add
from makeway_daemon.core.waiting.backlog import Backlog
from makeway_daemon.core.waiting.lines import Group, Page

_FEW_NODES = 32
_LAST_IN_JOB = 2**62


class Waker:
    def __init__(self, backlog: Backlog) -> None:
        self.backlog, self.cluster = backlog, backlog.cluster
        self._freed: list[Node] = []
        self._most_as_of: object = None
        self._last_most: Vector = {}
        self._lowest: tuple[Queue | None, int, float] = None, 0, inf
        self._touched: Collection[int] = ()
        self._searched_at = self.cluster.nodes.changes
        self._version = -1
        self.search_everything = False

    @property
    def search_is_owed(self) -> bool:
        return bool(self.backlog.sleeping) and (self.search_everything or self._version != self.cluster.version)

    def offer_room(self, freed: list[Node]) -> None:
        backlog = self.backlog
        if not backlog.sleeping:
            return
        backlog.room_pass += 1
        self._version = -1
        start = len(self._freed)
        self._freed += freed
        most = self._most(start)
        for group in self._groups():
            for page in group.pages:
                if page.any_limited or page.is_covered_by(most):
                    page.freed_from = start if page.freed_from is None else page.freed_from
                    self._arm(page)

    def retry_searches(self) -> None:
        """For the lines whose search for victims failed before the latest changes."""
        backlog, nodes = self.backlog, self.cluster.nodes
        backlog.search_pass += 1
        self._touched = range(len(nodes.by_index)) if self.search_everything else nodes.changed_since(self._searched_at)
        self._searched_at, self._version, self.search_everything = nodes.changes, self.cluster.version, False
        for group in self._groups():
            is_possible = self._has_victims(group) or self._is_owed(group.leaf)
            reach = self._within_reach(group) if is_possible and not self._is_owed(group.leaf) else None
            for page in group.pages:
                may_help = is_possible and (reach is None or page.any_limited or page.is_covered_by(reach))
                if page.any_preempts and (may_help or page.any_solo):
                    page.searching = True
                    self._arm(page)

    def settled(self) -> None:
        self._freed, self._most_as_of = [], None
        if not self.backlog.sleeping:
            self._searched_at = self.cluster.nodes.changes

    def wake_some(self, page: Page, ticket: int) -> None:
        if ticket != page.ticket:
            return
        backlog, group = self.backlog, page.group
        mask = self._with_room(page) if page.count else None
        if page.searching and page.count:
            hopeful = page.preempts & (page.searched != backlog.search_pass) & self._hopeful(page)
            mask = hopeful if mask is None else mask | hopeful
        page.batch *= 2
        lines = [] if mask is None else list(islice((one for one in page.in_order(mask) if not one.awake), page.batch))
        for line in lines:
            line.awake = True
            backlog.wake(group, line.head)
        if len(lines) == page.batch:
            heappush(group.awake, (lines[-1].head.job.arrival, _LAST_IN_JOB, ticket, page))
            return
        if mask is not None and not lines:
            page.tighten()
        page.ticket, page.freed_from, page.searching = 0, None, False
        group.pages_waking -= 1

    def _groups(self) -> Iterator[Group]:
        return (group for groups in self.backlog.sleeping.values() for group in groups)

    def _arm(self, page: Page) -> None:
        page.group.pages_waking += not page.ticket
        page.ticket, page.batch = self.backlog.ticket(), 1
        heappush(page.group.awake, (page.first, -_LAST_IN_JOB, page.ticket, page))
        self.backlog.turns.enter(page.group)

    def _with_room(self, page: Page) -> Array | None:
        most = None if page.freed_from is None else self._most(page.freed_from)
        if most is None or not (page.any_limited or page.is_covered_by(most)):
            return None
        untried = page.offered != self.backlog.room_pass
        fitting = page.within(most) & untried
        headroom: Vector = {}
        for queue in page.group.leaf.chain:
            for name in queue.max:
                headroom[name] = min(queue.headroom(name), headroom.get(name, queue.max[name]))
        allowed = page.within(headroom)
        if headroom and (held_back := fitting & ~allowed).any():
            # The room will not be offered again, so these must wake when their max has room.
            page.limited |= held_back
            page.any_limited = True
        result: Array = (fitting | (page.limited & untried)) & allowed
        return result

    def _most(self, start: int) -> Vector:
        """The most of each resource on any node that has been freed, from this position on."""
        as_of, names = (start, len(self._freed), self.cluster.nodes.changes), self.cluster.nodes.capacity
        if as_of != self._most_as_of:
            nodes, self._most_as_of = self._freed[start:], as_of
            if len(nodes) > _FEW_NODES:
                indexes = np.array([node.index for node in nodes])
                self._last_most = {name: int(self.cluster.columns.most(name)[indexes].max(initial=0)) for name in names}
            else:
                self._last_most = {name: max([0, *(one.usable.most.get(name, 0) for one in nodes)]) for name in names}
        return self._last_most

    def _has_victims(self, group: Group) -> bool:
        """Whether its own leaf has anyone that it outranks, or anyone at all is leaving."""
        highest = group.priority - self.cluster.settings.priority_gap
        if self._lowest[:2] != (group.leaf, self.cluster.version):
            lowest = min((tier.job_priority for tier in group.leaf.tiers.values()), default=inf)
            self._lowest = group.leaf, self.cluster.version, lowest
        return bool(self.cluster.leaving) or self._lowest[2] <= highest

    def _is_owed(self, leaf: Queue) -> bool:
        if leaf.policy.system or self.cluster.settings.reclaim_by_weight:
            return True
        return any(
            queue.claimed(name) < promised for queue in leaf.chain for name, promised in queue.guaranteed.items()
        )

    def _hopeful(self, page: Page) -> Array:
        leaf = page.group.leaf
        if leaf.policy.system or self.cluster.settings.reclaim_by_weight:
            return page.live
        hopeful = page.solo.copy()
        for queue in leaf.chain:
            for name, promised in queue.guaranteed.items():
                if name in page.needs and promised > queue.claimed(name):
                    hopeful |= page.needs[name] <= promised - queue.claimed(name)
        if self._has_victims(page.group):
            reach = self._within_reach(page.group)
            hopeful |= page.live if reach is None else page.limited | page.within(reach)
        result: Array = hopeful & page.live
        return result

    def _within_reach(self, group: Group) -> Vector | None:
        """Where nothing but priority decides, a plan can only appear on a node that has changed. None if unknown."""
        policy = group.leaf.policy
        if policy.min_runtime or not policy.evict_whole_gangs or len(self._touched) > _FEW_NODES:
            return None
        most = dict.fromkeys(self.cluster.nodes.capacity, 0)
        highest = group.priority - self.cluster.settings.priority_gap
        for index in self._touched:
            node = self.cluster.nodes.by_index[index]
            amounts = node.later.free.copy()
            for seat in node.staying():
                if seat.task.job.queue is group.leaf and seat.task.job.priority <= highest:
                    add(amounts, seat.task.shape.items)
            for name, amount in amounts.items():
                most[name] = max(amount, most.get(name, 0))
        return most
