"""Turns histories into a scenario: what people and machines did becomes steps, what the scheduler did is left out."""

import re
from collections import Counter
from datetime import UTC, datetime
from typing import Any

from msgspec import to_builtins

from makeway.cli.export.history import History
from makeway.cli.export.jobs import Allocation, JobHistory, TaskHistory
from makeway_protocol import events, limits
from makeway_protocol.records import Placed, TaskSpec, Victim
from makeway_protocol.requests import ANY_USER

Table = dict[str, Any]

# With commands left out, a label keeps their work on the nodes whose agents could run it.
_AGENT_LABEL = "makeway/agent"
_OWNERS_REASONS = ("released", "cancelled")


def to_scenario(histories: list[History]) -> Table:
    origin = min(history.start for history in histories)
    writers = [_Writer(history, origin) for history in histories]
    steps = sorted((step for writer in writers for step in writer.write()), key=lambda step: step["at"])
    until = max(writer.time_of(writer.history.now) for writer in writers)
    # No job is forgotten during the run, so that `after` always finds it.
    daemon = {"job_retention": int(until) + 1, "max_ended_jobs": len(steps) + 1}
    first = tables = {writer.history.partition: writer.first_table or {} for writer in writers}
    for step in steps:
        if step["op"] == "reload":
            tables = tables | {step.pop("partition", "default"): step["config"]}
            step["config"] = {"daemon": daemon, "partitions": tables}
    about = [f"history from {datetime.fromtimestamp(origin, UTC):%Y-%m-%d %H:%M:%S} UTC"]
    about += [f"partition {history.partition}: {note}" for history in histories for note in history.notes]
    config = {"daemon": daemon, "partitions": first}
    return {"about": "; ".join(about), "until": until, "config": config, "steps": steps}


def _label_value(user: str) -> str:
    return re.sub(r"[\s!=(),]", "_", user)


class _Writer:
    def __init__(self, history: History, origin: float) -> None:
        self.history = history
        self.first_table: Table | None = None
        self._origin, self._now = origin, 0.0
        self._steps: list[Table] = []
        self._jobs: dict[str, JobHistory] = {}
        self._all_jobs: dict[str, JobHistory] = {}
        self._uses = Counter[str]()
        self._first_asks: list[tuple[Table, TaskHistory]] = []

    def time_of(self, time: float) -> float:
        return max(round(time - self._origin, 6), self._now)

    def write(self) -> list[Table]:
        for event in self.history.events:
            if isinstance(event, events.ClockStepped):
                self._origin += event.seconds
            self._now = self.time_of(event.time)
            if isinstance(event, events.Submitted):
                self._submitted(event)
            elif isinstance(event, events.Preemption | events.Notice):
                self._given_notice(event.victims, event.time)
            elif not isinstance(event, events.JobEvent):
                self._cluster_changed(event)
            elif job := self._jobs.get(event.job):
                self._job_changed(job, event)
        for job in self._jobs.values():
            job.stop_recording()
        for table, task in self._first_asks:
            table |= task.script()
            if task.adopted:
                table["running_on"] = [_running(placed) for _, placed in sorted(task.adopted.items())]
        return self._steps

    def _add(self, op: str, **params: Any) -> None:
        where = {} if self.history.partition == "default" else {"partition": self.history.partition}
        self._steps.append({"at": self._now, "op": op} | where | params)

    def _cluster_changed(self, event: events.Event) -> None:
        if isinstance(event, events.Configured) and self.first_table is None:
            self.first_table = event.config
        elif isinstance(event, events.Configured):
            self._add("reload", config=event.config, optional=True)
        elif isinstance(event, events.NodePut):
            spec = to_builtins(event.spec)
            spec.pop("address", None)
            if agent := spec.pop("agent", None):
                spec["labels"] = event.spec.labels | {_AGENT_LABEL: _label_value(agent)}
            self._add("put_node", node=event.node, **spec)
        elif isinstance(event, events.NodeState):
            how: Table = {} if event.silent or event.draining else {"undo": True}
            if event.drain_deadline is not None:
                how["deadline"] = round(max(event.drain_deadline - event.time, 0), 6)
            self._add("drain_node", node=event.node, **how, optional=True)
        elif isinstance(event, events.NodeRemoved):
            self._add("remove_node", node=event.node, optional=True)
        elif isinstance(event, events.Forgotten):
            for name in event.jobs:
                self._jobs.pop(name, None)

    def _submitted(self, event: events.Submitted) -> None:
        job = self._jobs.get(event.job)
        is_new, job = job is None, job or self._new_job(event.job)
        job.closed = False
        tasks = [table for spec in event.tasks if (table := self._task(job, spec, event))]
        options: Table = {}
        if is_new:
            options = {"queue": event.queue, "user": event.user, "priority": event.priority} | to_builtins(event.spec)
            options.pop("lease", None)
            if event.spec.min_available or any(spec.min_available for spec in event.tasks):
                done = sum(len(task.done_before) for task in job.tasks.values())
                options["min_available"] = max(event.spec.min_available - done, 0)
            if event.spec.after:
                options["after"] = [self._jobs[name].name for name in event.spec.after if name in self._jobs]
        if tasks:
            self._add("ask", job=job.name, **options, tasks=tasks, optional=True)
        elif is_new:
            del self._jobs[event.job]

    def _new_job(self, name: str) -> JobHistory:
        unique = name
        while unique in self._all_jobs:
            self._uses[name] += 1
            suffix = f"#{self._uses[name] + 1}"
            unique = name[: limits.NAME_LENGTH - len(suffix)] + suffix
        self._jobs[name] = self._all_jobs[unique] = job = JobHistory(unique)
        return job

    def _task(self, job: JobHistory, spec: TaskSpec, event: events.Submitted) -> Table | None:
        table: Table = {"name": spec.name}
        if (task := job.tasks.get(spec.name)) is None:
            indexes = range(spec.count if event.seq == 0 else 0)  # only a made-up event has a past
            done = frozenset(index for index in indexes if (event.job, spec.name, index) in self.history.done_before)
            task = job.tasks[spec.name] = TaskHistory(done_before=done)
            table = to_builtins(spec)
            if table.pop("has_launch", False):
                agents = f"{_AGENT_LABEL} in ({ANY_USER},{_label_value(event.user)})"
                table["constraints"] = [*spec.constraints, agents]
            if spec.min_available:
                table["min_available"] = max(spec.min_available - len(done), 0)
            self._first_asks.append((table, task))
        if (more := spec.count - len(task.done_before) - task.count) <= 0:
            return None
        job.unfinished += more
        table["count"] = task.count = task.count + more
        return table

    def _given_notice(self, victims: list[Victim], time: float) -> None:
        for victim in victims:
            job = self._jobs.get(victim.job)
            if job and victim.reason not in _OWNERS_REASONS and (allocation := job.allocations.get(victim.allocation)):
                allocation.notice = allocation.notice or (self._now, victim.deadline - time)

    def _job_changed(self, job: JobHistory, event: events.JobEvent) -> None:
        if isinstance(event, events.Evaluation):
            for placed in event.placed:
                if task := job.tasks.get(placed.task):
                    job.allocations[placed.allocation] = Allocation(task, placed.index, self._now)
                    if event.adopted:
                        task.adopted[placed.index] = placed
        elif isinstance(event, events.Released) and event.allocation in job.allocations:
            job.release(event.allocation, self._now, event.cause, event.requeued)
        elif isinstance(event, events.Reprioritised):
            self._add("set_priority", job=job.name, priority=event.priority, optional=True)
        elif isinstance(event, events.Closing) and not (event.outcome == "failed" and event.reason):
            # A failure that has a reason is the scheduler's doing, and follows again by itself.
            if job.allocations:
                job.close(event.outcome)
            elif event.outcome == "cancelled":
                self._add("cancel", job=job.name, optional=True)
            else:
                self._add("finish", job=job.name, failed=event.outcome == "failed", optional=True)


def _running(placed: Placed) -> object:
    details = {key: value for key in ("devices", "ports") if (value := getattr(placed, key))}
    return {"node": placed.node} | details if details else placed.node
