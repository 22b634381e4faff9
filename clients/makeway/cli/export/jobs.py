"""What a job's history says of its work: how long each instance needs, and how it ends."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from makeway_protocol.records import Outcome, Placed

_OWN_ENDINGS = {"finished": "finish", "failed": "fail", "yielded": "requeue"}
_JOB_ENDINGS = {"finished": "finish_job", "failed": "fail_job", "cancelled": "cancel_job"}
_LONGER = 1.0


class Run(NamedTuple):
    """An allocation. `then` is how it ended by itself, or None if the scheduler ended it or it still runs."""

    seconds: float
    then: str | None
    abandoned: bool = False
    """The scheduler ended it for good. All that is known is that it needed longer."""


@dataclass
class TaskHistory:
    count: int = 0
    done_before: frozenset[int] = frozenset()
    runs: dict[int, list[Run]] = field(default_factory=lambda: defaultdict(list))
    leaving_times: dict[int, list[float | None]] = field(default_factory=lambda: defaultdict(list))
    """For each notice, or None if the allocation did not leave early because of it."""
    adopted: dict[int, Placed] = field(default_factory=dict)

    def script(self) -> dict[str, Any]:
        """The keys of a scenario's task under which the same scheduling gives the same runs."""
        rest = (index for index in range(max(self.runs, default=-1) + 1) if index not in self.adopted)
        order = [*sorted(self.adopted), *(index for index in rest if index not in self.done_before)]
        resumes = any(map(_resumed, self.runs.values()))
        script = {
            "runs_for": self._series([_written(self.runs[index], resumes) for index in order]),
            "leaves_after": self._series([self.leaving_times[index] or [None] for index in order]),
            "resumes": resumes or None,
        }
        return {key: value for key, value in script.items() if value is not None}

    def _series(self, by_instance: list[list[Any]]) -> object:
        """In the shortest form."""
        if all(value is None for values in by_instance for value in values):
            return None
        entries = [values[0] if len(values) == 1 else values for values in by_instance]
        return entries[0] if self.count == 1 and len(by_instance[0]) == 1 else entries


def _resumed(runs: list[Run]) -> bool:
    """A run that took no longer than one that was cut short cannot have started from nothing."""
    cut_short = -1.0
    for seconds, then, _ in runs:
        if then and seconds <= cut_short:
            return True
        cut_short = -1 if then else max(cut_short, seconds)
    return False


def _written(runs: list[Run], resumes: bool) -> list[object]:
    written: list[object] = []
    done, last = 0.0, None
    for seconds, last, abandoned in runs:
        done = done + seconds if resumes else max(done, seconds)
        if abandoned:
            done, last = done + _LONGER, "finish"
        if last:
            written.append(round(done, 6) if last == "finish" else {"for": round(done, 6), "then": last})
            done = 0
    if last in (None, "requeue"):
        written.append(None)
    return written


@dataclass
class Allocation:
    task: TaskHistory
    index: int
    started: float
    notice: tuple[float, float] | None = None
    """When the scheduler told it to leave, and how long it gave."""
    ending: str | None = None


@dataclass
class JobHistory:
    name: str
    """In the scenario, where no name is used twice."""
    tasks: dict[str, TaskHistory] = field(default_factory=dict)
    allocations: dict[int, Allocation] = field(default_factory=dict)
    unfinished: int = 0
    closed: bool = False

    def close(self, outcome: Outcome) -> None:
        """Its owner ends the job while it runs. That counts as the end of the work, not as a fixed time."""
        self.closed = True
        if outcome == "finished" and self.unfinished == len(self.allocations):
            for allocation in self.allocations.values():
                allocation.ending = "finish"
        else:
            next(iter(self.allocations.values())).ending = _JOB_ENDINGS[outcome]

    def release(self, number: int, now: float, cause: str, requeued: bool) -> None:
        allocation = self.allocations.pop(number)
        then = allocation.ending
        if not self.closed and (allocation.notice is None or cause == "finished"):
            then = _OWN_ENDINGS.get(cause)
        if allocation.notice and allocation.notice[1]:
            stayed = round(now - allocation.notice[0], 6)
            early = stayed < round(allocation.notice[1], 6) and not (then or self.closed or cause == "node_lost")
            allocation.task.leaving_times[allocation.index].append(stayed if early else None)
        abandoned = not (then or requeued or self.closed)
        allocation.task.runs[allocation.index].append(Run(now - allocation.started, then, abandoned))
        self.unfinished -= not requeued

    def stop_recording(self) -> None:
        """How long the allocations that still run will need is not known."""
        for allocation in self.allocations.values():
            allocation.task.runs[allocation.index].append(Run(0, None))
            if allocation.notice:
                allocation.task.leaving_times[allocation.index].append(None)
