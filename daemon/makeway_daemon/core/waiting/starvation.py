"""Finds the job that is first in line in each leaf, and has room reserved for it once it has waited long enough."""

from collections.abc import Iterator
from heapq import merge
from itertools import groupby

from makeway_daemon.core.placement.domains import Lineup
from makeway_daemon.core.placement.gangs import hardest_first, lineups
from makeway_daemon.core.placement.placer import is_capped
from makeway_daemon.core.placement.reservations import Reservations
from makeway_daemon.core.state.queues import Queue
from makeway_daemon.core.state.timers import Timer
from makeway_daemon.core.waiting.backlog import Backlog
from makeway_daemon.core.waiting.lines import Line
from makeway_daemon.core.waiting.readiness import waiting_since

_LINES_CONSIDERED = 64


class Starvation:
    def __init__(self, backlog: Backlog, reservations: Reservations) -> None:
        self.backlog, self.reservations, self.cluster = backlog, reservations, backlog.cluster
        self._denied: dict[Queue, None] = {}

    def end_stale(self) -> None:
        for leaf, reservation in list(self.reservations.by_leaf.items()):
            if not self.reservations.is_valid(reservation):
                self.end(leaf)

    def end(self, leaf: Queue) -> None:
        self.backlog.owners.discard(self.reservations.by_leaf[leaf].job)
        self.reservations.end(leaf)
        self.backlog.changed_leaves |= {leaf: None, **self._denied}
        self._denied = {}

    def review(self) -> None:
        """Once the round has nothing more to place. The longest wait gets the first choice of nodes."""
        leaves, self.backlog.changed_leaves = self.backlog.changed_leaves, {}
        due = []
        for leaf in leaves:
            if reservation := self.reservations.by_leaf.get(leaf):
                self.reservations.add_nodes(reservation)
            elif leaf.policy.reserve_after is not None and (lineup := self._first_in_line(leaf)):
                at = waiting_since(next(iter(lineup))) + leaf.policy.reserve_after
                if at > self.cluster.now:
                    self.cluster.timers.set_if_sooner(Timer.RESERVE, leaf, at)
                else:
                    due.append((at, lineup))
        for _, lineup in sorted(due, key=lambda entry: entry[0]):
            job = next(iter(lineup)).job
            if self.reservations.make(lineup):
                self.backlog.owners.add(job)
            else:
                self._denied[job.queue] = None

    def _first_in_line(self, leaf: Queue) -> Lineup | None:
        """Passes over the jobs that could not start even in an empty cluster."""
        epoch, considered = self.cluster.nodes.epoch, 0
        for line in self._in_order(leaf):
            task = line.head
            if line.hopeless_at == epoch:
                continue
            if not (is_capped(task.job) or task.job.held):
                for lineup in lineups(self.cluster, task.job) if task.job.missing else [{task: 1}]:
                    if self.reservations.could_fit(lineup):
                        return {member: lineup[member] for member in hardest_first(self.cluster, list(lineup))}
                line.hopeless_at = epoch
            elif (considered := considered + 1) == _LINES_CONSIDERED:
                break
        return None

    def _in_order(self, leaf: Queue) -> Iterator[Line]:
        groups = sorted(self.backlog.sleeping.get(leaf, ()), key=lambda group: -group.priority)
        for _, equals in groupby(groups, lambda group: group.priority):
            lines = (group.table.in_order(group.table.live) for group in equals if group.table)
            yield from merge(*lines, key=lambda line: line.members[0][:2])
