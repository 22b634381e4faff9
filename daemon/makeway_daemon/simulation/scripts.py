"""What a task's instances do once they have started, and the player that acts it out."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from heapq import heappop, heappush
from math import inf
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from msgspec import field

from makeway_daemon.core.state.cluster import Cluster
from makeway_protocol.durations import Duration, parse_duration
from makeway_protocol.errors import Invalid
from makeway_protocol.events import AnyEvent, Evaluation, Forgotten, Notice, Preemption, Released
from makeway_protocol.records import Placed, Victim
from makeway_protocol.requests import Cancel, Finish, Message, Release, Request
from makeway_protocol.validation import convert

T = TypeVar("T")

SCRIPT_KEYS = frozenset(("runs_for", "resumes", "leaves_after"))

Ending = Literal["finish", "fail", "requeue", "finish_job", "fail_job", "cancel_job"]


class _RunTable(Message):
    seconds: Duration = field(name="for")
    then: Ending = "finish"


class Run(NamedTuple):
    seconds: float
    then: Ending = "finish"


@dataclass(frozen=True, slots=True)
class Series(Generic[T]):
    """For each instance, a value for its first time, its second and so on. The last repeats."""

    by_instance: list[tuple[T, ...]]
    others: tuple[T, ...]

    def at(self, index: int, time: int) -> T:
        values = self.by_instance[index] if index < len(self.by_instance) else self.others
        return values[min(time, len(values) - 1)]


class Script(NamedTuple):
    runs: Series[Run]
    """An instance goes on to its next run when one ends by itself."""
    resumes: bool
    leaving_times: Series[float] | None


def parse_script(task: dict[str, Any], where: str) -> Script:
    runs, leaves = _parse_series(task.get("runs_for"), f"{where}.runs_for", _parse_run), task.get("leaves_after")
    if any(series[-1].then == "requeue" for series in (*runs.by_instance, runs.others)):
        raise Invalid(
            f'{where}.runs_for ends in "requeue": expected a last run after it', {"field": f"{where}.runs_for"}
        )
    return Script(
        runs,
        convert(task.get("resumes", False), bool, f"{where}.resumes"),
        None if leaves is None else _parse_series(leaves, f"{where}.leaves_after", _parse_length),
    )


def parse_seconds(value: Any, where: str) -> float:
    return parse_duration(value if type(value) in (int, float) else convert(value, str, where), where)


def _parse_series(value: object, where: str, parse: Callable[[object, str], T]) -> Series[T]:
    if not isinstance(value, list):
        return Series([], (parse(value, where),))
    by_instance = [
        tuple(parse(one, f"{where}[{index}]") for one in (entry if entry and isinstance(entry, list) else [entry]))
        for index, entry in enumerate(value)
    ]
    return Series(by_instance, (parse(None, where),))


def _parse_run(value: object, where: str) -> Run:
    if isinstance(value, dict):
        table = convert(value, _RunTable, where)
        return Run(parse_duration(table.seconds, f"{where}.for"), table.then)
    return Run(_parse_length(value, where))


def _parse_length(value: object, where: str) -> float:
    return inf if value is None or value == "forever" else parse_seconds(value, where)


@dataclass(slots=True)
class _Progress:
    """How far an instance has come."""

    runs: int = 0
    done: float = 0
    """Seconds of the present run, for work that resumes."""
    notices: int = 0
    told: int = 0
    """The last allocation that was told to leave."""


class Player:
    """Stands in for the programs that run in a partition's allocations."""

    def __init__(self, cluster: Cluster) -> None:
        self.scripts: dict[str, dict[str, Script]] = {}
        self._cluster = cluster
        self._due: list[tuple[float, int, Ending | Literal["leave"]]] = []
        self._progress: dict[str, dict[tuple[str, int], _Progress]] = defaultdict(lambda: defaultdict(_Progress))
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
                progress = self._progress[job][seat.task.spec.name, seat.index]
                progress.runs, progress.done = progress.runs + 1, 0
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
                seconds = event.time - self._resumable_since.pop(event.allocation)
                self._progress[event.job][event.task, event.index].done += seconds
            elif isinstance(event, Preemption | Notice):
                for victim in event.victims:
                    self._told_to_leave(event.time, victim)
            elif isinstance(event, Forgotten):
                for job in event.jobs:
                    self.scripts.pop(job, None)
                    self._progress.pop(job, None)

    def _started(self, event: Evaluation, placed: Placed) -> None:
        if script := self.scripts.get(event.job, {}).get(placed.task):
            progress = self._progress.get(event.job, {}).get((placed.task, placed.index)) or _Progress()
            run = script.runs.at(placed.index, progress.runs)
            self._plan(event.time, run.seconds - progress.done, placed.allocation, run.then)
            if script.resumes:
                self._resumable_since[placed.allocation] = event.time

    def _told_to_leave(self, now: float, victim: Victim) -> None:
        script = self.scripts.get(victim.job, {}).get(victim.task)
        if script and script.leaving_times and victim.deadline > now:
            progress = self._progress[victim.job][victim.task, victim.index]
            if progress.told != victim.allocation:
                self._plan(now, script.leaving_times.at(victim.index, progress.notices), victim.allocation, "leave")
                progress.notices, progress.told = progress.notices + 1, victim.allocation

    def _plan(self, now: float, seconds: float, allocation: int, ending: Ending | Literal["leave"]) -> None:
        if seconds < inf:
            # Rounded, so that a run from 0.1 for 0.2 ends at the instant of a step at 0.3.
            heappush(self._due, (max(now, round(now + seconds, 6)), allocation, ending))
