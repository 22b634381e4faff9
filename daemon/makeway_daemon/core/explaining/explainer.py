"""Puts together the full account of why each of a job's tasks waits."""

from collections.abc import Hashable

from makeway_daemon.core.explaining.nodes import NodeCounts, count_nodes
from makeway_daemon.core.explaining.protections import Protections
from makeway_daemon.core.placement.domains import Lineup, confined, room_by_value
from makeway_daemon.core.placement.gangs import lineups
from makeway_daemon.core.placement.placer import is_capped
from makeway_daemon.core.placement.reservation import reservations_against, reserved_from
from makeway_daemon.core.placement.reservations import Reservations
from makeway_daemon.core.preemption.census import Census
from makeway_daemon.core.preemption.claims import Claim
from makeway_daemon.core.state.jobs import Job, Task
from makeway_daemon.core.state.shapes import Shape
from makeway_daemon.core.waiting.backlog import Backlog
from makeway_daemon.core.waiting.readiness import gate, may_preempt_at
from makeway_protocol.durations import format_duration
from makeway_protocol.errors import suggestion
from makeway_protocol.quantities import format_quantity, to_number
from makeway_protocol.records import Blocked, PreemptionReport, QuotaShortage

_STALE_AFTER = 0.5
_CACHED = 10_000
_NAMES_SHOWN = 5
_TIERS_PER_UNIT = 100


class Explainer:
    def __init__(self, census: Census, backlog: Backlog, reservations: Reservations) -> None:
        self.census, self.backlog, self.reservations, self.cluster = census, backlog, reservations, census.cluster
        self.computed = 0
        self.forget()

    def forget(self) -> None:
        self._counts: dict[Hashable, NodeCounts] = {}
        self._no_plans: dict[Hashable, PreemptionReport] = {}
        self._size_notes: dict[Shape, str | None] = {}
        self._as_of = self.cluster.nodes.changes, self.cluster.now

    def blocked(self, job: Job, exact: bool) -> dict[str, Blocked]:
        if not job.waiting:
            return {}
        changes, time = self._as_of
        is_old = (changes, time) != (self.cluster.nodes.changes, self.cluster.now)
        if (is_old and (exact or not 0 <= self.cluster.now - time < _STALE_AFTER)) or len(self._counts) > _CACHED:
            self.forget()
        closed = gate(job)
        lineup = lineups(self.cluster, job)[0] if job.missing and not closed else None
        return {
            name: self._explain(task, closed, lineup or {task: 1}) for name, task in job.tasks.items() if task.waiting
        }

    def _explain(self, task: Task, closed: str | None, lineup: Lineup) -> Blocked:
        job, shape = task.job, confined(self.cluster, task)
        quota = self._quota(task, lineup) if (job.account.limits or job.account.caps) and not task.holds else []
        if closed is None and (task.holds or not task.pending):
            closed = "preempting" if task.holds else "backoff"
        counts = self._count_nodes(task, shape, should_be_full=not (closed or quota or job.missing))
        filtered = sum(counts.filtered.values())
        if closed or quota:
            reason = closed or "quota"
        elif counts.with_room and job.missing:
            reason = "gang"
        else:
            reason = "capacity" if filtered < counts.evaluated else "filtered" if filtered else "no_nodes"
        times = [*task.pending_times(), *(hold.since for hold in (task.holds or {}).values())]
        return Blocked(
            task.waiting,
            task.spec.count,
            min(times, default=self.cluster.now),
            job.missing,
            counts.evaluated,
            filtered,
            counts.exhausted,
            counts.filtered,
            {shortage.dimension: shortage.nodes for shortage in counts.shortages},
            quota,
            counts.shortages,
            self._preemption(task, shape, closed, lineup),
            reason,
            self._note(task, reason),
        )

    def _count_nodes(self, task: Task, shape: Shape, should_be_full: bool) -> NodeCounts:
        closed = tuple(
            reservation for reservation in self.reservations.by_leaf.values() if not reservation.admits(task)
        )
        counts = self._counts.get((shape, closed))
        if counts is None or (should_be_full and counts.with_room):
            counts = self._counts[shape, closed] = count_nodes(self.cluster, shape, closed)
            self.computed += 1
        return counts

    def _quota(self, task: Task, lineup: Lineup) -> list[QuotaShortage]:
        account, shortages = task.job.account, []
        wanted = Claim(self.cluster, lineup).wanted
        for meter in account.limits:
            kept = reserved_from(meter, task)
            for name, amount in wanted.items():
                if name in meter.max and (shortfall := amount + kept.get(name, 0) - meter.headroom(name)) > 0:
                    figures = meter.max[name], meter.max[name] - meter.headroom(name), amount, shortfall
                    most, used, needs, short = map(to_number, figures)
                    shortages.append(QuotaShortage(meter.path, name, most, used, needs, short, meter.user))
        for meter in account.caps if is_capped(task.job) else ():
            if (over := meter.active_jobs + 1 - (meter.max_jobs or 0)) > 0:
                shortages.append(
                    QuotaShortage(meter.path, "jobs", meter.max_jobs or 0, meter.active_jobs, 1, over, meter.user)
                )
        return shortages

    def _preemption(self, task: Task, shape: Shape, closed: str | None, lineup: Lineup) -> PreemptionReport:
        cluster, job = self.cluster, task.job
        if closed == "preempting":
            nodes = {hold.node: None for hold in job.holds()}
            leaving = (seat.departure for node in nodes for seat in node.allocations.values())
            return PreemptionReport("waiting", until=max((gone.deadline for gone in leaving if gone), default=None))
        if not (cluster.settings.preemption and job.spec.may_preempt):
            return PreemptionReport("off")
        if closed in ("after", "backoff"):
            return PreemptionReport("delayed")
        if not closed and (at := may_preempt_at(cluster, task)) and at > cluster.now:
            return PreemptionReport("delayed", until=at)
        key = (job.queue, job.priority, shape, task if closed else self.backlog.key(task), job.allocated and job)
        if key not in self._no_plans:
            protected, allocations = Protections(self.census, Claim(cluster, lineup), shape).count()
            safe_from = job.priority - cluster.settings.priority_gap + 1
            self._no_plans[key] = PreemptionReport("no_plan", protected, allocations, safe_from)
            self.computed += 1 + len(cluster.tiers) // _TIERS_PER_UNIT
        return self._no_plans[key]

    def _note(self, task: Task, reason: str) -> str | None:
        cluster, job = self.cluster, task.job
        if reason == "after":
            jobs = cluster.jobs
            names = [name for name in job.spec.after if name in jobs and jobs[name].state != "finished"]
            more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
            return f"waits for {', '.join(names[:_NAMES_SHOWN])}{more} to finish"
        if reason == "backoff":
            until = min(time for other in job.tasks.values() for time in (other.resting or {}).values())
            return f"failed, and is retried in {format_duration(until - cluster.now)}"
        if reason == "gang_incomplete":
            if any(seat.departure for seat in job.allocations()):
                return "the gang starts again once its leaving members have gone"
            return f"the job has too few instances to reach its minimum of {job.spec.min_available}"
        if reason == "capacity":
            return self._size_note(confined(cluster, task))
        if reason == "gang":
            return self._gang_note(task)
        for meter in job.account.limits if reason == "quota" else ():
            for reservation in reservations_against(meter, task):
                return f"room under the max is reserved for {reservation.job.name}, which has waited long"
        return None

    def _size_note(self, shape: Shape) -> str | None:
        """For an instance that would not fit even if every node were empty."""
        known, columns = self.cluster.nodes.capacity, self.cluster.columns
        usual = ("cpu", "memory", *self.cluster.settings.devices)
        if shape not in self._size_notes:
            self._size_notes[shape] = None
            for name, amount in shape.items:
                if name not in known:
                    self._size_notes[shape] = (
                        f"no node has any {name}{'' if name in usual else suggestion(name, known)}"
                    )
                elif amount > (largest := columns.capacity(name).max(initial=0, where=columns.eligible(shape.filter))):
                    needs, has = (format_quantity(name, to_number(int(one))) for one in (amount, largest))
                    self._size_notes[shape] = f"it needs {needs} {name}, and the largest node that it may use has {has}"
        return self._size_notes[shape]

    def _gang_note(self, task: Task) -> str:
        cluster, job = self.cluster, task.job
        for reservation in self.reservations.by_leaf.values():
            if not reservation.admits(task) and any(node.usable.fits(task.shape) for node in reservation.shapes):
                return (
                    f"the gang needs {job.missing} at once, and part of the room is reserved for {reservation.job.name}"
                )
        if key := job.spec.same:
            room = int(room_by_value(cluster, key, task, cluster.columns.free).max())
            return f"the gang needs {job.missing} at once with one {key}; the roomiest has room for {room} of these"
        room = int(cluster.columns.headcount(task.shape, cluster.columns.free, task.pending).sum())
        return f"the gang needs {job.missing} at once; there is room for at most {min(room, task.pending)} of these"
