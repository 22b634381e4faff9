"""Finds the job that is first in line in each leaf, and has room reserved for it once it has waited long enough."""

from collections.abc import Iterator
from itertools import groupby, islice

from makeway_daemon.core.ledger import Ledger
from makeway_daemon.core.placement.domains import Lineup
from makeway_daemon.core.placement.gangs import hardest_first, lineups
from makeway_daemon.core.placement.reservations import Reservations
from makeway_daemon.core.preemption.claims import Claim
from makeway_daemon.core.state.jobs import Job, Task
from makeway_daemon.core.state.queues import Queue
from makeway_daemon.core.state.timers import Timer
from makeway_daemon.core.waiting.backlog import Backlog
from makeway_daemon.core.waiting.lines import Group, Line
from makeway_daemon.core.waiting.readiness import gate, waiting_since
from makeway_protocol.events import Reserved

_LINES_PASSED_OVER = 64
_RIVALS = 8


class Starvation:
    def __init__(self, ledger: Ledger, backlog: Backlog, reservations: Reservations) -> None:
        self.ledger, self.backlog, self.reservations, self.cluster = ledger, backlog, reservations, ledger.cluster
        self._denied: dict[Queue, None] = {}
        """Leaves whose nodes are all reserved for others."""
        self._deferred: dict[Queue, float] = {}
        """Leaves that have more than their share, with when to look at them again."""

    def renew_stale(self) -> None:
        """Chooses the room afresh wherever it no longer suits, before anyone else can be given it."""
        reservations, starving = self.reservations, self.cluster.starving
        for leaf, reservation in list(reservations.by_leaf.items()):
            if reservation.job not in starving or not reservations.is_valid(reservation):
                self._give_up(leaf)
        for job in [job for job in starving if not reservations.of(job)]:
            tasks = job.pending_tasks() if job.queue.policy.reserve_after is not None and not gate(job) else []
            lineup = next(filter(None, map(self._lineup, tasks[:1] if job.missing else tasks)), None)
            if job.held or not (lineup and reservations.make(lineup)):
                self._publish(job, False)

    def forget_room(self) -> None:
        self._deferred = {}
        for leaf in list(self.reservations.by_leaf):
            self._give_up(leaf)

    def end(self, job: Job) -> None:
        if self.reservations.of(job):
            self._give_up(job.queue)
        self._publish(job, False)

    def review(self) -> None:
        """Once the round has nothing more to place. Leaves choose their nodes in the order of service."""
        cluster, leaves = self.cluster, self.backlog.changed_leaves
        self.backlog.changed_leaves = {}
        due = {}
        for leaf in leaves:
            if current := self.reservations.by_leaf.get(leaf):
                self.reservations.add_nodes(current)
            if leaf.policy.reserve_after is None or self._deferred.get(leaf, cluster.now) > cluster.now:
                continue
            if (earliest := self.backlog.oldest.get(leaf, cluster.now) + leaf.policy.reserve_after) > cluster.now:
                if leaf in self.backlog.oldest:
                    cluster.timers.set_if_sooner(Timer.RESERVE, leaf, earliest)
            elif lineup := self._first_in_line(leaf, current.job if current else None):
                at = waiting_since(next(iter(lineup))) + leaf.policy.reserve_after
                if at > cluster.now:
                    cluster.timers.set_if_sooner(Timer.RESERVE, leaf, at)
                else:
                    due[leaf] = lineup
        order = sorted(self.backlog.sleeping, key=self._place_in_order) if due else []
        for leaf in filter(due.__contains__, order):
            job = next(iter(due[leaf])).job
            if any(self._is_owed_first(rival, due[leaf]) for rival in order[:_RIVALS] if rival is not leaf):
                self._deferred[leaf] = cluster.now + (leaf.policy.reserve_after or 0) / 10
                continue
            if outranked := self.reservations.by_leaf.get(leaf):
                self.end(outranked.job)
            if self.reservations.make(due[leaf]):
                self._publish(job, True)
            else:
                self._denied[leaf] = None

    def recall_deferred(self) -> None:
        """When room has come free, since the shares may have evened out."""
        for leaf in [leaf for leaf, until in self._deferred.items() if until <= self.cluster.now]:
            del self._deferred[leaf]
            self.backlog.changed_leaves[leaf] = None

    def _place_in_order(self, leaf: Queue) -> list[tuple[tuple[float, float], str]]:
        capacity, now = self.cluster.nodes.capacity, self.cluster.now
        return [(queue.standing(capacity, now), queue.path) for queue in reversed(leaf.chain)]

    def _is_owed_first(self, rival: Queue, lineup: Lineup) -> bool:
        """Whether the rival waits for such room too, and would be ahead even after getting it."""
        cluster, lead = self.cluster, next(iter(lineup))
        wanted, eligible = Claim(cluster, lineup).wanted, cluster.columns.eligible(lead.shape.filter)
        if not rival.goes_before(lead.job.queue, cluster.nodes.capacity, cluster.now, wanted):
            return False
        room = dict.fromkeys(cluster.nodes.capacity, 0) | lead.shape.needs
        for page in (page for group in self.backlog.sleeping[rival] for page in group.pages):
            for line in islice(page.in_order(page.within(room) & ~page.limited), _RIVALS):
                task = line.head
                if not task.job.missing and (eligible & cluster.columns.eligible(task.shape.filter)).any():
                    return not task.shape.claims and self.reservations.could_fit({task: 1})
        return False

    def _publish(self, job: Job, active: bool) -> None:
        self.ledger.publish(Reserved(*self.ledger.head_for(job), active))

    def _give_up(self, leaf: Queue) -> None:
        self.reservations.end(leaf)
        self.backlog.changed_leaves |= {leaf: None, **self._denied}
        self._denied = {}

    def _first_in_line(self, leaf: Queue, above: Job | None) -> Lineup | None:
        """Passes over the jobs that could not start even in an empty cluster."""
        epoch, passed_over = self.cluster.nodes.epoch, 0
        for line in self._in_order(leaf, above):
            if line.is_outsized and not line.head.job.held:
                if lineup := self._lineup(line.head):
                    return lineup
                line.page.hopeless_at[line.row] = epoch
            elif (passed_over := passed_over + 1) == _LINES_PASSED_OVER:
                break
        return None

    def _lineup(self, task: Task) -> Lineup | None:
        for lineup in lineups(self.cluster, task.job) if task.job.missing else [{task: 1}]:
            if self.reservations.could_fit(lineup):
                return {member: lineup[member] for member in hardest_first(self.cluster, list(lineup))}
        return None

    def _in_order(self, leaf: Queue, above: Job | None) -> Iterator[Line]:
        capacity, now = self.cluster.nodes.capacity, self.cluster.now

        def turn(group: Group) -> tuple[int, float]:
            return -group.priority, group.account.dominant_share(capacity, now) if group.account else 0

        groups = [
            group for group in self.backlog.sleeping.get(leaf, ()) if not above or group.priority > above.priority
        ]
        for _, equals in groupby(sorted(groups, key=turn), turn):
            for page in sorted((page for group in equals for page in group.pages), key=lambda page: page.first):
                yield from page.in_order(page.live & (page.hopeless_at != self.cluster.nodes.epoch))
