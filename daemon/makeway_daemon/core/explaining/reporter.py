"""Publishes evaluations: what has started, and who is blocked in a way not yet told."""

from collections import OrderedDict

from makeway_daemon.core.explaining.explainer import Explainer
from makeway_daemon.core.ledger import Ledger
from makeway_daemon.core.placement.reservations import Reservations
from makeway_daemon.core.preemption.census import Census
from makeway_daemon.core.settings import Vector
from makeway_daemon.core.state.books import reports
from makeway_daemon.core.state.jobs import Job, Report
from makeway_daemon.core.vectors import add
from makeway_daemon.core.waiting.backlog import Backlog

_EXPLANATION_WORK = 10


class Reporter:
    def __init__(self, ledger: Ledger, census: Census, backlog: Backlog, reservations: Reservations) -> None:
        self.ledger = ledger
        self.explainer = Explainer(census, backlog, reservations)
        self.unreported = OrderedDict[Job, None]()
        self.blocked: dict[Job, tuple[Report, ...]] = {}
        self.pending_by_reason: Vector = {}
        self.pending_by_leaf: Vector = {}

    def publish(self, work: float, exact: bool) -> bool:
        """Only when nothing is awake, so that whatever still waits is blocked. Returns whether any are left."""
        ledger, explainer = self.ledger, self.explainer
        computed, unreported = explainer.computed, self.unreported
        for job in list(ledger.placed):
            if job.waiting or job in self.blocked:
                unreported.pop(job, None)
                self._report(job, exact)
            else:
                job.reported = ()
                ledger.evaluate(job, {})
        while unreported:
            job = unreported.popitem(last=False)[0]
            if job.waiting or job in self.blocked:
                self._report(job, exact)
                work -= 2
                if work < _EXPLANATION_WORK * (explainer.computed - computed):
                    break
        return bool(unreported)

    def _count(self, job: Job, blocked: tuple[Report, ...], sign: int) -> None:
        add(self.pending_by_reason, ((report.reason, report.pending) for report in blocked), sign)
        add(self.pending_by_leaf, ((job.queue.path, report.pending) for report in blocked), sign)

    def _report(self, job: Job, exact: bool) -> None:
        blocked = self.explainer.blocked(job, exact)
        told, job.reported = job.reported, reports(blocked)
        self._count(job, self.blocked.pop(job, ()), -1)
        if blocked:
            self._count(job, self.blocked.setdefault(job, job.reported), 1)
        if job in self.ledger.placed or (blocked and [one[:3] for one in told] != [one[:3] for one in job.reported]):
            self.ledger.evaluate(job, blocked)
        else:
            job.reported = told if blocked else ()
