"""Plays a scenario: at each instant its steps, then the timers, then the scheduler until nothing more can be done."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from makeway_daemon.config import Config
from makeway_daemon.core.access import Caller
from makeway_daemon.core.scheduler import Options, Scheduler
from makeway_daemon.simulation.scenario import Scenario, Step
from makeway_daemon.simulation.scripts import Player
from makeway_protocol.errors import Conflict, MakewayError, NotFound, suggestion
from makeway_protocol.events import AnyEvent
from makeway_protocol.requests import Ask, Plan

_CALLER = Caller("scenario", admin=True)


class _Partition:
    def __init__(self, name: str) -> None:
        self.scheduler = Scheduler(name, Options())
        self.player = Player(self.scheduler.cluster)

    def next_time(self) -> float | None:
        times = self.scheduler.next_timer(), self.player.next_time()
        return min((time for time in times if time is not None), default=None)

    def run(self, now: float) -> list[AnyEvent]:
        scheduler, events = self.scheduler, self._collect()
        while True:
            scheduler.fire_timers(now)
            for request in self.player.requests(now):
                scheduler.handle(request, _CALLER, now)
            scheduler.advance(now)
            events += self._collect()
            if (time := self.next_time()) is None or time > now:
                return events

    def ask(self, ask: Ask, step: Step) -> None:
        try:
            self.scheduler.handle(ask, _CALLER, step.at)
        except (Conflict, NotFound):
            if not (step.optional and any(task.running_on for task in ask.tasks)):
                raise
            # Other work has its nodes in this run, so it waits in line like any job.
            tasks = [replace(task, running_on=()) for task in ask.tasks]
            self.scheduler.handle(replace(ask, tasks=tasks), _CALLER, step.at)
        if step.scripts:
            self.player.scripts.setdefault(ask.job, {}).update(step.scripts)

    def _collect(self) -> list[AnyEvent]:
        events = self.scheduler.take_batch()[0]
        self.player.observe(events)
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
            scheduler.options = Options(config.daemon.job_retention, config.daemon.max_ended_jobs)
            scheduler.configure(settings, now)

    def apply(self, step: Step) -> None:
        if isinstance(step.action, Config):
            self.configure(step.action, step.at)
            return
        request = step.action
        if request.partition not in self.names:
            raise NotFound(f"there is no partition {request.partition!r}{suggestion(request.partition, self.names)}")
        if not isinstance(request, Ask):
            self.partitions[request.partition].scheduler.handle(request, _CALLER, step.at)
        elif not isinstance(request, Plan):
            self.partitions[request.partition].ask(request, step)


def simulate(
    scenario: Scenario,
    metrics_interval: float | None = None,
    on_step: Callable[[int], None] | None = None,
    on_refusal: Callable[[MakewayError], None] | None = None,
) -> Iterator[list[AnyEvent]]:
    """Yields the events of each instant. `on_step` is told how many steps are done, `on_refusal` of each skipped."""
    run, steps, done, now = _Run(scenario.config), scenario.steps, 0, 0.0
    metrics_at = metrics_interval
    while True:
        while done < len(steps) and steps[done].at <= now:
            try:
                run.apply(steps[done])
            except MakewayError as error:
                if not steps[done].optional:
                    raise steps[done].blame(error) from None
                if on_refusal:
                    on_refusal(steps[done].blame(error))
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
