"""Plays a scenario: at each instant its steps, then the timers, then the scheduler until nothing more can be done."""

from collections.abc import Callable, Iterator
from heapq import heappop, heappush

from makeway_daemon.config import Config
from makeway_daemon.core.access import Caller
from makeway_daemon.core.scheduler import Options, Scheduler
from makeway_daemon.simulation.scenario import RunTimes, Scenario, Step
from makeway_protocol.errors import Conflict, MakewayError, NotFound, suggestion
from makeway_protocol.events import AnyEvent, Evaluation
from makeway_protocol.requests import Ask, Plan, Release

_CALLER = Caller("scenario", admin=True)


class _Partition:
    def __init__(self, name: str) -> None:
        self.scheduler = Scheduler(name, Options())
        self.run_times: dict[str, RunTimes] = {}
        self._endings: list[tuple[float, int, str]] = []

    def next_time(self) -> float | None:
        while self._endings and self._endings[0][1] not in self.scheduler.cluster.allocations:
            heappop(self._endings)
        times = [self.scheduler.next_timer(), self._endings[0][0] if self._endings else None]
        return min((time for time in times if time is not None), default=None)

    def run(self, now: float) -> list[AnyEvent]:
        scheduler, events = self.scheduler, self._collect()
        while True:
            scheduler.fire_timers(now)
            while self._endings and self._endings[0][0] <= now:
                _, allocation, job = heappop(self._endings)
                if allocation in scheduler.cluster.allocations:
                    scheduler.handle(Release(job, allocation=allocation, finished=True, confirmed=True), _CALLER, now)
            scheduler.advance(now)
            events += self._collect()
            if (time := self.next_time()) is None or time > now:
                return events

    def _collect(self) -> list[AnyEvent]:
        events = self.scheduler.take_batch()[0]
        for event in events if self.run_times else ():
            if isinstance(event, Evaluation) and (by_task := self.run_times.get(event.job)):
                for placed in event.placed:
                    times = by_task.get(placed.task)
                    seconds = (
                        (times[placed.index : placed.index + 1] or [None])[0] if isinstance(times, list) else times
                    )
                    if seconds is not None:
                        heappush(self._endings, (event.time + seconds, placed.allocation, event.job))
        return events


class _Run:
    def __init__(self, config: Config) -> None:
        self.partitions: dict[str, _Partition] = {}
        self.configure(config, 0.0)

    def configure(self, config: Config, now: float) -> None:
        for name, partition in self.partitions.items():
            if name in config.partitions:
                partition.scheduler.check_settings(config.partitions[name])
            elif partition.scheduler.unfinished_jobs:
                raise Conflict(f"partition {name!r} has unfinished jobs, and the config lacks it")
        self.names = config.partitions.keys()
        for name, settings in config.partitions.items():
            scheduler = (self.partitions.get(name) or self.partitions.setdefault(name, _Partition(name))).scheduler
            scheduler.options = Options(job_retention=config.daemon.job_retention)
            scheduler.configure(settings, now)

    def apply(self, step: Step) -> None:
        if isinstance(step.action, Config):
            self.configure(step.action, step.at)
            return
        request = step.action
        if request.partition not in self.names:
            raise NotFound(f"there is no partition {request.partition!r}{suggestion(request.partition, self.names)}")
        if not isinstance(request, Plan):
            partition = self.partitions[request.partition]
            is_new = isinstance(request, Ask) and request.job not in partition.scheduler.cluster.jobs
            partition.scheduler.handle(request, _CALLER, step.at)
            if isinstance(request, Ask) and is_new:
                partition.run_times.pop(request.job, None)
            if isinstance(request, Ask) and step.run_times:
                partition.run_times.setdefault(request.job, {}).update(step.run_times)


def simulate(
    scenario: Scenario, metrics_interval: float | None = None, on_step: Callable[[int], None] | None = None
) -> Iterator[list[AnyEvent]]:
    """Yields the events of each instant. `on_step` is told how many steps are done."""
    run, steps, done, now = _Run(scenario.config), scenario.steps, 0, 0.0
    metrics_at = metrics_interval
    while True:
        while done < len(steps) and steps[done].at <= now:
            try:
                run.apply(steps[done])
            except MakewayError as error:
                raise steps[done].blame(error) from None
            done += 1
        for partition in run.partitions.values():
            events = partition.run(now)
            if now == metrics_at:
                partition.scheduler.publish_metrics(now)
                events += partition.scheduler.take_batch()[0]
            if events:
                yield events
        if on_step:
            on_step(done)
        if metrics_interval and now == metrics_at:
            metrics_at = now + metrics_interval
        times = [time for partition in run.partitions.values() if (time := partition.next_time()) is not None]
        times += [step.at for step in steps[done : done + 1]]
        if metrics_at and (times or scenario.until is not None):
            times.append(metrics_at)
        if not times or (scenario.until is not None and min(times) > scenario.until):
            return
        now = min(times)
