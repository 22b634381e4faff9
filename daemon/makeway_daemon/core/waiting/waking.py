"""Wakes the lines that a change might help, a few at a time and in order, and stops once the room is gone."""

from collections.abc import Collection
from heapq import heappush
from itertools import islice

import numpy as np

from makeway_daemon.core.settings import Vector
from makeway_daemon.core.state.nodes import Node
from makeway_daemon.core.state.queues import Queue
from makeway_daemon.core.vectors import Array, add
from makeway_daemon.core.waiting.backlog import Backlog
from makeway_daemon.core.waiting.lines import Group, LineTable

_FEW_NODES = 32
_LAST_IN_JOB = 2**62


class Waker:
    def __init__(self, backlog: Backlog) -> None:
        self.backlog, self.cluster = backlog, backlog.cluster
        self._freed: list[Node] = []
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
        most = self._most(freed)
        for groups in backlog.sleeping.values():
            for group in groups:
                assert group.table
                if group.table.any_limited or _covers(most, group.table):
                    group.freed_from = start if group.freed_from is None else group.freed_from
                    self._arm(group)

    def retry_searches(self) -> None:
        """For the lines whose search for victims failed before the latest changes."""
        backlog, nodes = self.backlog, self.cluster.nodes
        backlog.search_pass += 1
        self._touched = range(len(nodes.by_index)) if self.search_everything else nodes.changed_since(self._searched_at)
        self._searched_at, self._version, self.search_everything = nodes.changes, self.cluster.version, False
        for groups in backlog.sleeping.values():
            for group in groups:
                table = group.table
                if (
                    table
                    and table.any_preempts
                    and (table.any_solo or self._has_victims(group) or self._is_owed(group.leaf))
                ):
                    group.searching = True
                    self._arm(group)

    def settled(self) -> None:
        self._freed = []
        if not self.backlog.sleeping:
            self._searched_at = self.cluster.nodes.changes

    def wake_some(self, group: Group, ticket: int) -> None:
        if ticket != group.scan_ticket:
            return
        table, backlog = group.table, self.backlog
        lines = []
        if table:
            mask = self._with_room(group, table)
            if group.searching:
                mask |= table.preempts & (table.searched != backlog.search_pass) & self._hopeful(group, table)
            group.batch *= 2
            lines = list(islice((line for line in table.in_order(mask) if not line.awake), group.batch))
        for line in lines:
            line.awake = True
            backlog.wake(group, line.head)
        if len(lines) == group.batch:
            heappush(group.awake, (lines[-1].head.job.arrival, _LAST_IN_JOB, ticket, None))
        else:
            group.scan_ticket, group.freed_from, group.searching = 0, None, False

    def _arm(self, group: Group) -> None:
        group.scan_ticket, group.batch = self.backlog.ticket(), 1
        heappush(group.awake, (0, 0, group.scan_ticket, None))
        self.backlog.turns.enter(group)

    def _with_room(self, group: Group, table: LineTable) -> Array:
        most = None if group.freed_from is None else self._most(self._freed[group.freed_from :])
        if most is None or not (table.any_limited or _covers(most, table)):
            return np.zeros(len(table.lines), bool)
        untried = table.offered != self.backlog.room_pass
        fitting = table.within(most) & untried
        headroom: Vector = {}
        for queue in group.leaf.chain:
            for name in queue.max:
                headroom[name] = min(queue.headroom(name), headroom.get(name, queue.max[name]))
        allowed = table.within(headroom)
        if headroom and (held_back := fitting & ~allowed).any():
            # The room will not be offered again, so these must wake when their max has room.
            table.limited |= held_back
            table.any_limited = True
        result: Array = (fitting | (table.limited & untried)) & allowed
        return result

    def _most(self, nodes: list[Node]) -> Vector:
        """The most of each resource on any of these nodes."""
        names = self.cluster.nodes.capacity
        if len(nodes) > _FEW_NODES:
            indexes = np.array([node.index for node in nodes])
            return {name: int(self.cluster.columns.most(name)[indexes].max()) for name in names}
        return {name: max([0, *(node.usable.most.get(name, 0) for node in nodes)]) for name in names}

    def _has_victims(self, group: Group) -> bool:
        """Whether its own leaf has anyone that it outranks, or anyone at all is leaving."""
        highest = group.priority - self.cluster.settings.priority_gap
        return bool(self.cluster.leaving) or any(tier.job_priority <= highest for tier in group.leaf.tiers.values())

    def _is_owed(self, leaf: Queue) -> bool:
        if leaf.policy.system or self.cluster.settings.reclaim_by_weight:
            return True
        return any(
            queue.claimed(name) < promised for queue in leaf.chain for name, promised in queue.guaranteed.items()
        )

    def _hopeful(self, group: Group, table: LineTable) -> Array:
        leaf = group.leaf
        if leaf.policy.system or self.cluster.settings.reclaim_by_weight:
            return table.live
        hopeful = table.solo.copy()
        for queue in leaf.chain:
            for name, promised in queue.guaranteed.items():
                if name in table.needs and promised > queue.claimed(name):
                    hopeful |= table.needs[name] <= promised - queue.claimed(name)
        if self._has_victims(group):
            # Where nothing but priority decides, a plan can only appear on a node that has changed.
            is_local = (
                leaf.policy.evict_whole_gangs and not leaf.policy.min_runtime and len(self._touched) <= _FEW_NODES
            )
            hopeful |= table.limited | table.within(self._within_reach(group)) if is_local else table.live
        result: Array = hopeful & table.live
        return result

    def _within_reach(self, group: Group) -> Vector:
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


def _covers(amounts: Vector, table: LineTable) -> bool:
    return all(amounts.get(name, 0) >= least for name, least in (table.least or {}).items())
