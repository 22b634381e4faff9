"""A round: react to what changed, give each queue its turns, and report whoever is left waiting."""

from heapq import heappop, heappush

from makeway_daemon.core.explaining.reporter import Reporter
from makeway_daemon.core.lifecycle import Lifecycle, by_task
from makeway_daemon.core.placement.domains import domains, with_room
from makeway_daemon.core.placement.gangs import seat_gang
from makeway_daemon.core.placement.holders import start_holders
from makeway_daemon.core.placement.placer import Placer, allowance, is_capped
from makeway_daemon.core.placement.reservations import Reservations
from makeway_daemon.core.preemption.eviction import preempt
from makeway_daemon.core.preemption.planner import Planner
from makeway_daemon.core.preemption.quota import enforce_quotas
from makeway_daemon.core.state.jobs import Job, Seat, Task
from makeway_daemon.core.state.timers import Timer
from makeway_daemon.core.waiting.backlog import Backlog
from makeway_daemon.core.waiting.lines import Group, Page
from makeway_daemon.core.waiting.starvation import Starvation
from makeway_daemon.core.waiting.waking import Waker

_NODES_PER_STRIDE = 64
"""While room is plentiful a turn places several instances: one for so many nodes that still have room."""
_LONGEST_RUN = 2_000
# Work is counted in units of about ten microseconds.
_SEARCH_WORK = 20
_NODE_SEARCH_WORK = 3
_REST_PER_WORK = 1e-4
"""After failed searches the daemon rests ten times as long as they took, and at most a second."""


class Rounds:
    def __init__(self, life: Lifecycle) -> None:
        self.life, self.ledger, self.cluster = life, life.ledger, life.cluster
        self.reservations = Reservations(self.cluster)
        self.placer = Placer(self.cluster, self.reservations)
        self.planner = Planner(self.cluster, self.reservations)
        self.backlog = Backlog(self.cluster)
        self.waker = Waker(self.backlog)
        self.starvation = Starvation(self.ledger, self.backlog, self.reservations)
        self.reporter = Reporter(self.ledger, self.planner.census, self.backlog, self.reservations)
        self.exact = True
        self._work_left = 0.0
        self._wasted = 0
        self._rest_until = 0.0
        self._cut_at = -1

    def reset(self) -> None:
        """After a change to the rules or the clock, which no cached verdict outlives."""
        self.starvation.forget_room()
        self.placer.reconfigure()
        self.backlog.reset()
        self.reporter.explainer.forget()
        self._rest_until, self._cut_at = 0, -1

    def search_again(self) -> None:
        """For when time alone may have made a victim lawful."""
        self.waker.search_everything, self._cut_at = True, -1

    def run(self, work: float) -> bool:
        """Returns whether there is more to do."""
        cluster, turns = self.cluster, self.backlog.turns
        self._work_left = work
        if not turns:
            self._retry()
        elif cluster.freed:
            turns.rejudge()
        while True:
            self._absorb_changes()
            if self._work_left <= 0:
                self.ledger.flush()
                return True
            if turns:
                group = turns.take()
                self._serve(group, turns.uncontested)
                turns.put_back(group)
                self.backlog.drop_if_idle(group)
            elif not self._retry() and not self._wind_up():
                break
        self.waker.settled()
        cluster.nodes.trim_log()
        if self._wasted and not self.exact:
            self._rest_until = cluster.now + min(self._wasted * _REST_PER_WORK, 1)
        self._wasted = 0
        return self.reporter.publish(self._work_left, self.exact)

    def _absorb_changes(self) -> None:
        cluster, reservations = self.cluster, self.reservations
        while cluster.freed or cluster.stirred or reservations.eased:
            if reservations.by_leaf or cluster.starving:
                self.starvation.renew_stale()
            if cluster.freed or reservations.eased:
                freed, cluster.freed, reservations.eased = list(cluster.freed), {}, False
                if cluster.holders:
                    start_holders(self.ledger, self.placer, freed)
                reservations.follow(freed)
                self.starvation.recall_deferred()
                self.waker.offer_room(freed)
            stirred, cluster.stirred = cluster.stirred, {}
            for job in stirred:
                self.backlog.file(job)
                self.reporter.unreported[job] = None

    def _retry(self) -> bool:
        """Tries again the quota cuts and the searches that a change may have made possible. Returns whether any is."""
        cluster, seq = self.cluster, self.ledger.seq
        rested = self.exact or cluster.now >= self._rest_until
        cut_is_owed = bool(cluster.suspects) and self._cut_at != cluster.version
        if cluster.suspects:
            failures = enforce_quotas(self.life, rested and cut_is_owed)
            self._wasted += failures * len(cluster.allocations) // 10
            self._cut_at = cluster.version if rested else self._cut_at
        if not rested and (cut_is_owed or self.waker.search_is_owed):
            cluster.timers.set_if_sooner(Timer.ROUND, None, self._rest_until)
        elif self.waker.search_is_owed:
            self.waker.retry_searches()
        return bool(self.backlog.turns) or seq != self.ledger.seq

    def _wind_up(self) -> bool:
        """Returns whether that changed anything."""
        cluster = self.cluster
        if cluster.holders and not cluster.leaving:
            # With nobody left to wait for, a holder that has not started never will.
            self.life.end_holds([hold for job in cluster.holders for hold in job.holds()])
        elif self.backlog.changed_leaves:
            self.starvation.review()
        return bool(cluster.stirred or cluster.freed)

    def _serve(self, group: Group, uncontested: bool) -> None:
        """One turn. It ends when it has had its stride, or when a try has changed more than its own task."""
        awake, backlog, cluster, placed = group.awake, self.backlog, self.cluster, 0
        while awake and self._work_left > 0:
            entry = heappop(awake)
            task = entry[3]
            if isinstance(task, Page):
                self._work_left -= 1
                self.waker.wake_some(task, entry[2])
                continue
            if task.ticket != entry[2]:
                continue
            self._work_left -= 1
            if group.lines and not (task.line or group.pages_waking) and backlog.join_sleepers(group, task):
                continue
            job = task.job
            if job.ready < job.spec.min_available:
                started = self._start_gang(job)
            else:
                wanted = 1 if task.pending == 1 else min(task.pending, self._stride(task, uncontested))
                started = self._start_some(task, wanted)
            if not started:
                self._fail(group, task)
            elif job in cluster.stirred:
                pass
            elif task.pending:
                heappush(awake, entry)
            else:
                backlog.withdraw(task)
            placed += started
            if cluster.stirred or cluster.freed:
                return
            if started and not uncontested and (job.account.limits or placed * _NODES_PER_STRIDE > self.placer.spare):
                return

    def _stride(self, task: Task, uncontested: bool) -> int:
        if any(meter.reservations for meter in task.job.account.limits):
            return 1
        if uncontested:
            return _LONGEST_RUN
        # Each turn of a job that is spread counts its members, so its turns grow with it.
        spare = task.job.allocated * 2 if task.job.spec.spread else self.placer.spare_for(task)
        return 1 + (min(spare, allowance(task)) if task.job.account.limits else spare) // _NODES_PER_STRIDE

    def _start_some(self, task: Task, count: int) -> int:
        job, cluster = task.job, self.cluster
        if job.account.limits or job.account.caps:
            count = 0 if is_capped(job) else min(count, allowance(task))
        seats: list[Seat] = []
        if count and not (job.spec.same or job.spec.prefer_same):
            seats = self.placer.take(task, count)
        elif count:
            for within in domains(job, lambda key: with_room(cluster, key, {task: 1}, cluster.columns.free)):
                if seats := self.placer.take(task, count, within):
                    break
        if seats:
            self._start(task, seats)
            self._end_reservation(job)
        return len(seats)

    def _start_gang(self, job: Job) -> int:
        seats = [] if is_capped(job) else seat_gang(self.placer, job) or []
        for task, its_seats in sorted(by_task(seats).items(), key=lambda entry: entry[0].order):
            self._start(task, its_seats)
            self.cluster.stirred[job] = None
        if seats:
            self._end_reservation(job)
        self._work_left -= _SEARCH_WORK
        return len(seats)

    def _start(self, task: Task, seats: list[Seat]) -> None:
        job = task.job
        self.ledger.start(task, seats)
        self._work_left -= len(seats) / 2
        if job.waiting or job.reported:
            self.reporter.unreported[job] = None
            if len(job.tasks) > 1 and job.allocated == len(seats):
                self.cluster.stirred[job] = None  # its other tasks now fare differently from their lines
        elif job not in self.reporter.blocked:
            self.reporter.unreported.pop(job, None)

    def _end_reservation(self, job: Job) -> None:
        if job in self.cluster.starving:
            self.starvation.end(job)

    def _fail(self, group: Group, task: Task) -> None:
        searched = self.planner.nodes_searched
        found = preempt(self.life, self.placer, self.planner, task)
        work = _SEARCH_WORK + _NODE_SEARCH_WORK * (self.planner.nodes_searched - searched)
        self._work_left -= work
        if not found:
            self._wasted += work if task.line else 0
            self.backlog.sleep(group, task)
        else:
            self._end_reservation(task.job)
