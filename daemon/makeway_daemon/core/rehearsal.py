"""Dry runs. They are real runs, which change the scheduler that they are given: give them a copy."""

from collections import Counter
from dataclasses import replace

from msgspec.structs import asdict

from makeway_daemon.core.access import Caller
from makeway_daemon.core.scheduler import Scheduler
from makeway_daemon.core.settings import PartitionSettings
from makeway_protocol.events import Evaluation, Preemption
from makeway_protocol.requests import Ask, Plan
from makeway_protocol.results import Forecast, PlanResult


def rehearse_ask(scheduler: Scheduler, request: Plan, caller: Caller, now: float) -> PlanResult:
    _settle(scheduler, now)
    scheduler.handle(Ask(**asdict(request)), caller, now)
    scheduler.advance(now)
    job = scheduler.cluster.jobs[request.job]
    result = PlanResult(
        now, [], [hold.as_held() for hold in job.holds()], [], scheduler.handlers.views.why(job).blocked
    )
    for event in scheduler.take_batch()[0]:
        if isinstance(event, Evaluation) and event.job == job.name:
            result.placed += event.placed
        elif isinstance(event, Preemption) and event.job == job.name:
            result.victims += event.victims
    return result


def rehearse_reload(scheduler: Scheduler, settings: PartitionSettings, now: float) -> list[Forecast]:
    """Runs on, with no new input, until the longest delay and the grace periods that follow it have passed."""
    _settle(scheduler, now)
    scheduler.configure(settings, now)
    cluster, policies = scheduler.cluster, [queue.policy for queue in settings.queues.values()]
    end = now + max((one.quota_preemption_delay or 0) + one.preemption_delay + one.min_runtime for one in policies)
    end += 2 * max(policy.grace for policy in policies)
    counts = Counter[tuple[float, str, str, str]]()
    at: float | None = now
    while at is not None and at <= end:
        scheduler.advance(at)
        # No agent is there to confirm that its victims have gone.
        while overdue := [seat for seat in cluster.allocations.values() if seat.departure and seat.departure[0] <= at]:
            for seat in overdue:
                if seat.id in cluster.allocations:
                    scheduler.life.depart(seat)
            scheduler.advance(at)
        for event in scheduler.take_batch()[0]:
            if isinstance(event, Evaluation) and event.placed:
                counts[at - now, event.job, event.queue, "start"] += len(event.placed)
            elif isinstance(event, Preemption):
                counts.update((at - now, victim.job, victim.queue, victim.reason) for victim in event.victims)
        at = scheduler.next_timer()
    return [Forecast(cluster.partition, *key, count) for key, count in counts.items()]


def _settle(scheduler: Scheduler, now: float) -> None:
    scheduler.options = replace(scheduler.options, live=False)
    scheduler.advance(now)
    scheduler.take_batch()
