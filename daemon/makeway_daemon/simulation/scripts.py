"""What a task's instances do once they have started, and the player that acts it out."""

from collections.abc import Iterator
from heapq import heappop, heappush
from math import inf
from typing import Any, Literal, NamedTuple

from msgspec import field

from makeway_daemon.core.state.cluster import Cluster
from makeway_protocol.durations import Duration, parse_duration
from makeway_protocol.errors import Invalid
from makeway_protocol.events import AnyEvent, Evaluation, Forgotten, Notice, Preemption, Released
from makeway_protocol.records import Placed
from makeway_protocol.requests import Cancel, Finish, Message, Release, Request
from makeway_protocol.validation import convert

SCRIPT_KEYS = frozenset(("runs_for", "resumes", "leaves_after"))

Ending = Literal["finish", "fail", "requeue", "finish_job", "fail_job", "cancel_job"]


class _RunTable(Message):
    seconds: Duration = field(name="for")
    then: Ending = "finish"


class Run(NamedTuple):
    seconds: float
    then: Ending = "finish"


_FOREVER = (Run(inf),)


class Script(NamedTuple):
    """An instance goes on to its next run when one ends by itself, and repeats its last."""

    by_instance: list[tuple[Run, ...]]
    others: tuple[Run, ...]
    resumes: bool
    leaves_after: float

    def run(self, index: int, attempt: int) -> Run:
        runs = self.by_instance[index] if index < len(self.by_instance) else self.others
        return runs[min(attempt, len(runs) - 1)]


def parse_script(task: dict[str, Any], where: str) -> Script:
    runs, name = task.get("runs_for"), f"{where}.runs_for"
    return Script(
        [_parse_runs(one, f"{name}[{index}]") for index, one in enumerate(runs)] if isinstance(runs, list) else [],
        _FOREVER if isinstance(runs, list) else _parse_runs(runs, name),
        convert(task.get("resumes", False), bool, f"{where}.resumes"),
        parse_seconds(task["leaves_after"], f"{where}.leaves_after") if "leaves_after" in task else inf,
    )


def parse_seconds(value: Any, where: str) -> float:
    return parse_duration(value if type(value) in (int, float) else convert(value, str, where), where)


def _parse_runs(value: object, where: str) -> tuple[Run, ...]:
    runs = tuple(_parse_run(one, where) for one in (value if isinstance(value, list) else [value]))
    if not runs or runs[-1].then == "requeue":
        raise Invalid(f'{where} lacks a last run: expected one that does not end in "requeue"', {"field": where})
    return runs


def _parse_run(value: object, where: str) -> Run:
    if isinstance(value, dict):
        table = convert(value, _RunTable, where)
        return Run(parse_duration(table.seconds, f"{where}.for"), table.then)
    return Run(inf if value is None or value == "forever" else parse_seconds(value, where))


class Player:
    """Stands in for the programs that run in a partition's allocations."""

    def __init__(self, cluster: Cluster) -> None:
        self.scripts: dict[str, dict[str, Script]] = {}
        self._cluster = cluster
        self._due: list[tuple[float, int, Ending | Literal["leave"]]] = []
        self._progress: dict[str, dict[tuple[str, int], tuple[int, float]]] = {}
        """By job and instance: which run it is at, and how much of that is done."""
        self._resumable_since: dict[int, float] = {}

    def next_time(self) -> float | None:
        while self._due and self._due[0][1] not in self._cluster.allocations:
            heappop(self._due)
        return self._due[0][0] if self._due else None

    def requests(self, now: float) -> Iterator[Request]:
        """Each must be handled before the next is taken."""
        while (time := self.next_time()) is not None and time <= now:
            _, allocation, ending = heappop(self._due)
            seat = self._cluster.allocations[allocation]
            job = seat.task.job.name
            if ending in ("fail", "requeue"):
                progress, instance = self._progress.setdefault(job, {}), (seat.task.spec.name, seat.index)
                progress[instance] = progress.get(instance, (0, 0))[0] + 1, 0
                self._resumable_since.pop(allocation, None)
            if ending.endswith("_job"):
                yield Cancel(job) if ending == "cancel_job" else Finish(job, ending == "fail_job")
            else:
                finished, failed, requeue = ending == "finish", ending == "fail", ending == "requeue"
                yield Release(job, None, None, allocation, finished, failed, requeue, confirmed=True)

    def observe(self, events: list[AnyEvent]) -> None:
        for event in events if self.scripts else ():
            if isinstance(event, Evaluation):
                for placed in event.placed:
                    self._started(event, placed)
            elif isinstance(event, Released) and event.allocation in self._resumable_since:
                progress, instance = self._progress.setdefault(event.job, {}), (event.task, event.index)
                attempt, done = progress.get(instance, (0, 0))
                progress[instance] = attempt, done + event.time - self._resumable_since.pop(event.allocation)
            elif isinstance(event, Preemption | Notice):
                for victim in event.victims:
                    if script := self.scripts.get(victim.job, {}).get(victim.task):
                        self._plan(event.time, script.leaves_after, victim.allocation, "leave")
            elif isinstance(event, Forgotten):
                for job in event.jobs:
                    self.scripts.pop(job, None)
                    self._progress.pop(job, None)

    def _started(self, event: Evaluation, placed: Placed) -> None:
        if script := self.scripts.get(event.job, {}).get(placed.task):
            attempt, done = self._progress.get(event.job, {}).get((placed.task, placed.index), (0, 0))
            run = script.run(placed.index, attempt)
            self._plan(event.time, run.seconds - done, placed.allocation, run.then)
            if script.resumes:
                self._resumable_since[placed.allocation] = event.time

    def _plan(self, now: float, seconds: float, allocation: int, ending: Ending | Literal["leave"]) -> None:
        if seconds < inf:
            # Rounded, so that a run from 0.1 for 0.2 ends at the instant of a step at 0.3.
            heappush(self._due, (max(now, round(now + seconds, 6)), allocation, ending))
