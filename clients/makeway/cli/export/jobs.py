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
    leaving_times: list[float | None] = field(default_factory=list)
    """None for an allocation that stayed to its deadline."""
    adopted: dict[int, Placed] = field(default_factory=dict)

    def script(self) -> dict[str, Any]:
        """The keys of a scenario's task under which the same scheduling gives the same runs."""
        script: dict[str, Any] = {}
        if resumes := any(map(_resumed, self.runs.values())):
            script["resumes"] = True
        if self.runs:
            rest = (index for index in range(max(self.runs) + 1) if index not in self.adopted)
            order = [*sorted(self.adopted), *(index for index in rest if index not in self.done_before)]
            runs = [_written(self.runs.get(index, []), resumes) for index in order]
            if any(one is not None for one in runs):
                script["runs_for"] = runs[0] if self.count == 1 and not isinstance(runs[0], list) else runs
        if self.leaving_times and None not in self.leaving_times:
            script["leaves_after"] = round(max(filter(None, self.leaving_times), default=0), 6)
        return script


def _resumed(runs: list[Run]) -> bool:
    """A run that took no longer than one that was cut short cannot have started from nothing."""
    cut_short = -1.0
    for seconds, then, _ in runs:
        if then and seconds <= cut_short:
            return True
        cut_short = -1 if then else max(cut_short, seconds)
    return False


def _written(runs: list[Run], resumes: bool) -> object:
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
    return written[0] if len(written) == 1 else written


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
        elif allocation.notice and not then and cause != "node_lost":
            stayed = now - allocation.notice[0]
            allocation.task.leaving_times.append(stayed if stayed < allocation.notice[1] else None)
        abandoned = not (then or requeued or self.closed)
        allocation.task.runs[allocation.index].append(Run(now - allocation.started, then, abandoned))
        self.unfinished -= not requeued

    def stop_recording(self) -> None:
        """How long the allocations that still run will need is not known."""
        for allocation in self.allocations.values():
            allocation.task.runs[allocation.index].append(Run(0, None))
