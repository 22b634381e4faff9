"""Tries to make room for a task that fits nowhere, and carries out the plan."""

from itertools import islice

from makeway_daemon.core.ledger import describe_victim
from makeway_daemon.core.lifecycle import Lifecycle, by_job, by_task
from makeway_daemon.core.placement.gangs import lineups
from makeway_daemon.core.placement.holders import start_held
from makeway_daemon.core.placement.placer import Placer, allowance, is_capped
from makeway_daemon.core.placement.reservation import reserved_from
from makeway_daemon.core.preemption.draft import Plan
from makeway_daemon.core.preemption.planner import Planner
from makeway_daemon.core.state.jobs import Job, Seat, Task
from makeway_daemon.core.waiting.readiness import may_preempt_at
from makeway_protocol.events import Preemption


def preempt(life: Lifecycle, placer: Placer, planner: Planner, task: Task) -> bool:
    cluster, job = life.cluster, task.job
    at = may_preempt_at(cluster, task)
    if at is None or at > cluster.now or is_capped(job):
        return False
    for lineup in lineups(cluster, job) if job.missing else [{task: 1}]:
        if any(_is_kept_out(member, count) for member, count in lineup.items()):
            continue
        if plan := planner.plan(lineup):
            _carry_out(life, placer, job, plan)
            return True
    return False


def _is_kept_out(task: Task, count: int) -> bool:
    """Room that victims would free under a max would go to the starving job that has reserved it."""
    limits = task.job.account.limits
    return any(meter.reservations and reserved_from(meter, task) for meter in limits) and allowance(task) < count


def _carry_out(life: Lifecycle, placer: Placer, job: Job, plan: Plan) -> None:
    ledger, now = life.ledger, life.cluster.now
    if yielding := [seat for seat in plan.victims if not seat.id]:
        life.end_holds(yielding, job, {seat.task.job: plan.victims[seat] for seat in yielding})
    _number(plan.seats, now)
    evicted = [seat for seat in plan.victims if seat.id]
    victims = [describe_victim(seat, plan.victims[seat], now + seat.task.job.queue.policy.grace) for seat in evicted]
    holds = [seat.as_held() for seat in plan.seats]
    ledger.publish(Preemption(*ledger.head(), job.name, job.queue.path, holds, victims))
    life.expire(evicted)
    for loser in by_job(evicted):
        life.check_gang_holds(loser)
    start_held(ledger, placer, [seat.task.holds[seat.index] for seat in plan.seats if seat.task.holds])


def _number(seats: list[Seat], now: float) -> None:
    """The room goes to the lowest instances that have waited out the delay."""
    for task, its_seats in by_task(seats).items():
        delay = task.job.queue.policy.preemption_delay
        ripe = (index for index, since in task.queued() if not delay or since + delay <= now)
        for seat, index in zip(its_seats, islice(ripe, len(its_seats)), strict=True):
            seat.index = index
