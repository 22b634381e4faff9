"""How allocations and jobs come to an end: release, notice, failure and cancelling."""

from collections import defaultdict, deque
from collections.abc import Iterable

from makeway_daemon.core.ledger import Ledger, describe_victim
from makeway_daemon.core.state.jobs import Job, Seat, Task
from makeway_daemon.core.state.nodes import Node
from makeway_protocol.events import Closing, Ended, HoldsEnded, Notice, Released
from makeway_protocol.records import Cause, Outcome
from makeway_protocol.requests import Release

FIRST_BACKOFF = 2.0
LONGEST_BACKOFF = 300.0


def is_supervised(seat: Seat) -> bool:
    """Whether the room stays taken until the node's agent says that the work is gone."""
    return seat.task.spec.has_launch and seat.node.spec.agent is not None


def by_job(seats: Iterable[Seat]) -> dict[Job, list[Seat]]:
    groups = defaultdict[Job, list[Seat]](list)
    for seat in seats:
        groups[seat.task.job].append(seat)
    return groups


def by_task(seats: Iterable[Seat]) -> dict[Task, list[Seat]]:
    groups = defaultdict[Task, list[Seat]](list)
    for seat in seats:
        groups[seat.task].append(seat)
    return groups


class Lifecycle:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.cluster = ledger.cluster
        self._doomed: deque[tuple[Job, str]] = deque()

    def release(self, job: Job, seats: list[Seat], request: Release) -> None:
        cause: Cause = "failed" if request.failed else "yielded" if request.requeue else "finished"
        if not request.confirmed:
            supervised = [seat for seat in seats if is_supervised(seat) and (request.finished or not seat.departure)]
            self.give_notice(job, supervised, "released", cause, request.requeue)
            seats = [seat for seat in seats if not is_supervised(seat)]
        for seat in seats:
            if seat.id not in self.cluster.allocations:
                continue  # it went with a member of its gang
            if seat.departure and not request.finished:
                self.depart(seat, request.exit_status, request.message)
            else:
                self.conclude(seat, cause, request.requeue, request.exit_status, request.message)

    def depart(self, seat: Seat, exit_status: int | None = None, message: str | None = None) -> None:
        """Ends an allocation as its notice said."""
        assert seat.departure
        cause = "cancelled" if seat.task.job.outcome == "cancelled" else seat.departure.cause
        self.conclude(seat, cause, seat.departure.requeue, exit_status, message)

    def expire(self, seats: Iterable[Seat]) -> None:
        """Ends those whose grace is over, unless an agent has to confirm it."""
        for seat in seats:
            overdue = seat.departure and seat.departure.deadline <= self.cluster.now
            if overdue and seat.id in self.cluster.allocations and not is_supervised(seat):
                self.depart(seat)

    def conclude(
        self, seat: Seat, cause: Cause, requeue: bool, exit_status: int | None = None, message: str | None = None
    ) -> None:
        job, retry_at = seat.task.job, None
        crashed = cause == "failed" and not requeue and not job.outcome
        if crashed and (failures := (job.failures or {}).get(job.failure_key(seat), 0)) < job.spec.retries:
            retry_at = self.cluster.now + min(FIRST_BACKOFF * 2**failures, LONGEST_BACKOFF)
        requeued = (requeue or retry_at is not None) and not job.outcome
        head, where = self.ledger.head_for(job), (seat.task.spec.name, seat.index, seat.node.name)
        self.ledger.publish(Released(*head, seat.id, *where, cause, requeued, retry_at, exit_status, message))
        if job.spec.min_available and not job.outcome and job.unfinished:
            self._keep_gang_whole(job, crashed, requeued)
        self._end_if_done(job)

    def give_notice(self, job: Job, seats: list[Seat], reason: str, cause: Cause, requeue: bool) -> None:
        if not seats:
            return
        deadline = self.cluster.now + job.queue.policy.grace
        victims = [describe_victim(seat, reason, seat.departure[0] if seat.departure else deadline) for seat in seats]
        self.ledger.publish(Notice(*self.ledger.head_for(job), victims, cause, requeue))
        self.check_gang_holds(job)
        self.expire(seats)

    def close(self, job: Job, outcome: Outcome, reason: str | None = None) -> None:
        """Drops what is pending and releases what runs."""
        if job.outcome:
            return
        self.ledger.publish(Closing(*self.ledger.head_for(job), outcome, reason))
        seats = job.allocations()
        self.give_notice(job, [seat for seat in job.members() if is_supervised(seat)], "cancelled", outcome, False)
        for seat in seats:
            if not is_supervised(seat):
                self.conclude(seat, outcome, False)
        self._end_if_done(job)

    def lose(self, node: Node) -> None:
        self.end_holds(list(node.holds))
        for seat in list(node.allocations.values()):
            if seat.id in node.allocations:
                requeue = seat.task.job.spec.requeue and (not seat.departure or seat.departure.requeue)
                asked_to_finish = seat.departure and seat.departure.cause == "finished"
                self.conclude(seat, "finished" if asked_to_finish else "node_lost", requeue)

    def end_holds(self, holds: list[Seat], by: Job | None = None, reasons: dict[Job, str] | None = None) -> None:
        """A gang's holds end together."""
        for job, ending in by_job(holds).items():
            held = [seat.as_held() for seat in (job.holds() if job.missing else ending)]
            head = self.ledger.head_for(job)
            self.ledger.publish(HoldsEnded(*head, held, by.name if by else None, (reasons or {}).get(job)))

    def check_gang_holds(self, job: Job) -> None:
        """Holds that would no longer complete the gang are of no use to it."""
        if job.held and job.missing:
            short = any(len(task.holds or ()) < lack for task, lack in job.task_deficits().items())
            if short or job.held < job.missing:
                self.end_holds(job.holds())

    def check_node_holds(self, node: Node) -> None:
        """Ends the holds that a changed node can no longer honour."""
        if not node.holds:
            return
        room, lost = node.empty_room(self.cluster.settings.devices), []
        for seat in node.staying():
            shape = seat.task.shape
            passes = seat.id or self.cluster.columns.eligible(shape.filter)[node.index]
            if seat.id or (passes and room.admits(shape, seat.devices, seat.ports)):
                room.take(shape, seat.devices, seat.ports)
            else:
                lost.append(seat)
        self.end_holds(lost)

    def check_quota_holds(self) -> None:
        """Ends holds, the newest first, until none is left over a max."""
        for job in reversed(list(self.cluster.holders)):
            for seat in job.holds():
                over = any(
                    meter.claimed(name) > meter.max[name]
                    for meter in job.account.limits
                    for name in seat.task.shape.names & meter.max.keys()
                )
                if over and seat in seat.node.holds:
                    self.end_holds([seat])

    def _keep_gang_whole(self, job: Job, crashed: bool, requeued: bool) -> None:
        if crashed and requeued:
            self.give_notice(job, job.members(), "gang_failed", "failed", True)
        elif crashed or (job.failed and job.unfinished + _finished(job) < job.spec.min_available):
            self.ledger.publish(Closing(*self.ledger.head_for(job), "failed", job.reason))
            self.give_notice(job, job.members(), "gang_failed", "failed", False)
        self.check_gang_holds(job)

    def _end_if_done(self, job: Job) -> None:
        if job.unfinished or job.ended is not None:
            return
        dependents = job.dependents
        self.ledger.publish(Ended(*self.ledger.head_for(job), job.reason, job.exit_status))
        if dependents and job.outcome != "finished":
            self.fail_dependents(job, dependents)

    def fail_dependents(self, job: Job, dependents: Iterable[Job]) -> None:
        # A queue rather than recursion: a chain of jobs may be thousands long.
        already_failing = bool(self._doomed)
        what = "was cancelled" if job.outcome == "cancelled" else "failed"
        self._doomed.extend((dependent, f"it waited for {job.name}, which {what}") for dependent in dependents)
        while self._doomed and not already_failing:
            self.close(self._doomed[0][0], "failed", self._doomed[0][1])
            self._doomed.popleft()


def _finished(job: Job) -> int:
    return sum(task.finished for task in job.tasks.values())
