"""An event as one line for people."""

import time
from collections.abc import Sequence
from functools import lru_cache

from makeway_protocol import events
from makeway_protocol.durations import format_duration
from makeway_protocol.quantities import format_quantity, format_resources
from makeway_protocol.records import Amounts, Blocked, Held, Placed, QuotaShortage, Summary, TaskSpec, Victim
from makeway_protocol.text import WAITING_FOR, counted, printable, some_of

_SHOWN = 3

_RELEASED = {
    "finished": "finished on",
    "preempted": "was preempted from",
    "cancelled": "was cancelled on",
    "node_lost": "lost its node",
    "failed": "failed on",
    "timed_out": "ran out of time on",
    "yielded": "gave back its room on",
}


def event_line(event: events.Event, virtual: bool = False) -> str:
    """Time, seq, type and description. With `virtual` the time is seconds from 0, not a time of day."""
    when = f"{event.time:>9.1f}s" if virtual else local_time(int(event.time))
    seq = event.seq if event.partition == "default" else f"{printable(event.partition)}:{event.seq}"
    return f"{when} {seq:>5}  {event.type:<13} {describe(event)}"


@lru_cache(maxsize=64)
def local_time(second: int) -> str:
    return time.strftime("%b %d %H:%M:%S", time.localtime(second))


def describe(event: events.Event) -> str:
    """What happened, as plain text with no control characters."""
    return printable(_about_job(event) if isinstance(event, events.JobEvent) else _about_partition(event))


def _about_job(event: events.JobEvent) -> str:
    job = event.job
    match event:
        case events.Evaluation():
            return f"{job} {_evaluation(event)}"
        case events.Submitted():
            tasks = some_of([task_shape(task) for task in event.tasks[:_SHOWN]], len(event.tasks))
            gang = f", gang of {event.spec.min_available}" if event.spec.min_available else ""
            return f"{job} asks for {tasks} ({event.user} in {event.queue}, priority {event.priority}{gang})"
        case events.Released():
            text = f"{job}/{event.task}/{event.index} {_RELEASED[event.cause]} {event.node}"
            text += _ending(event.exit_status, event.message)
            if event.retry_at is not None:
                return f"{text}; retry in {format_duration(event.retry_at - event.time)}"
            return f"{text}; back in line" if event.requeued else text
        case events.Notice():
            return f"{job} must give up {_victims(event.victims, event.time)}"
        case events.HoldsEnded():
            taken = f", taken by {event.by} ({event.reason})" if event.by else ""
            return f"{job} no longer holds room for {_spots(event.holds)}{taken}"
        case events.Reserved():
            return (
                f"{job} {'has room reserved for it as it comes free' if event.active else 'gives up its reservation'}"
            )
        case events.Reprioritised():
            return f"{job} now has priority {event.priority}"
        case events.Closing():
            return f"{job} will end as {event.outcome}{_ending(None, event.reason)}"
        case events.Ended():
            verb = "was cancelled" if event.state == "cancelled" else event.state
            return f"{job} {verb}{_ending(event.exit_status, event.reason)}"
    return f"{job} is {event.state}"


def _about_partition(event: events.Event) -> str:
    match event:
        case events.Preemption():
            return _preemption(event)
        case events.Quota():
            words = {"over": "is over its max", "stuck": "is over its max, and nothing there may be evicted"}
            if event.status not in words:
                return f"{event.queue} is within its max again, not counting work that is leaving"
            return f"{event.queue} {words[event.status]}: {_against_max(event.figures)}"
        case events.NodePut():
            labels = ",".join(f"{key}={value}" for key, value in event.spec.labels.items())
            text = f"{event.node} offers {format_resources(event.spec.resources) or 'nothing'}"
            return f"{text} ({labels})" if labels else text
        case events.NodeState():
            return f"{event.node} {_node_state(event)}"
        case events.NodeRemoved():
            return f"{event.node} was removed{': its agent stayed silent' if event.timed_out else ''}"
        case events.Configured():
            queues = list(event.config.get("queues") or ["default"])
            return f"queues: {some_of(queues[:6], len(queues))}"
        case events.Forgotten():
            return f"past retention: {some_of(event.jobs[:_SHOWN], len(event.jobs))}"
        case events.ClockStepped():
            direction = "forward" if event.seconds > 0 else "back"
            return f"the clock jumped {direction} by {format_duration(abs(event.seconds))}, and deadlines with it"
        case events.Metrics():
            return _summary(event.summary)
    return ""


def task_shape(task: TaskSpec) -> str:
    name = "" if task.name == "main" else f"{task.name}: "
    return f"{name}{task.count} x {format_resources(task.resources) or 'nothing'}"


def devices_and_ports(devices: dict[str, list[int]] | None, ports: dict[str, int] | None) -> str:
    """Such as "gpu[0,1] http:8080"."""
    parts = [f"{name}[{','.join(map(str, numbers))}]" for name, numbers in (devices or {}).items()]
    return " ".join(parts + [f"{label}:{port}" for label, port in (ports or {}).items()])


def use_of(used: Amounts, capacity: Amounts) -> str:
    """Such as "cpu 3/8, gpu 2/4"."""
    return ", ".join(
        f"{name} {format_quantity(name, used.get(name, 0))}/{format_quantity(name, amount)}"
        for name, amount in capacity.items()
    )


def quota_limit(shortage: QuotaShortage) -> str:
    """Such as "research uses 14 of its max of 16 gpu"."""
    used, most = (format_quantity(shortage.resource, amount) for amount in (shortage.used, shortage.max))
    queue = shortage.queue or "the partition"
    who = f"{shortage.user} in {queue}" if shortage.user else queue
    unit = "running jobs" if shortage.resource == "jobs" else shortage.resource
    return f"{who} uses {used} of a max of {most} {unit}"


def _evaluation(event: events.Evaluation) -> str:
    parts = [f"{'adopted' if event.adopted else 'starts'} {_spots(event.placed)}"] if event.placed else []
    for task, blocked in list(event.blocked.items())[:_SHOWN]:
        which = f"{blocked.pending} of {blocked.count}{'' if task == 'main' else f' in {task}'}"
        parts.append(f"waits ({which}): {_main_cause(blocked)}")
    return "; ".join(parts) or "no longer waits"


def _main_cause(blocked: Blocked) -> str:
    cause = WAITING_FOR.get(blocked.reason, blocked.reason)
    if blocked.reason == "quota" and blocked.quota_exhausted:
        first = blocked.quota_exhausted[0]
        cause = f"{quota_limit(first)} and this needs {format_quantity(first.resource, first.needs)}"
    elif blocked.reason == "filtered":
        cause += f" ({', '.join(blocked.constraint_filtered)})"
    elif blocked.reason == "capacity" and blocked.dimension_exhausted:
        cause += f" ({', '.join(blocked.dimension_exhausted)})"
    elif blocked.note and blocked.reason != "after":
        cause = blocked.note
    is_about_room = blocked.reason in ("capacity", "gang", "quota")
    return cause + (", and no way to preempt" if is_about_room and blocked.preemption.status == "no_plan" else "")


def _preemption(event: events.Preemption) -> str:
    if event.job is None:
        figures = f" ({_against_max(event.quota)})" if event.quota else ""
        return f"{event.queue} is over its max{figures} and loses {_victims(event.victims, event.time)}"
    if event.victims:
        return f"{event.job} evicts {_victims(event.victims, event.time)}"
    return f"{event.job} holds room that is coming free for {_spots(event.holds)}"


def _spots(spots: Sequence[Placed | Held]) -> str:
    texts = [
        f"{spot.task}/{spot.index} on {spot.node} {devices_and_ports(spot.devices, spot.ports)}".rstrip()
        for spot in spots[:_SHOWN]
    ]
    return some_of(texts, len(spots))


def _victims(victims: Sequence[Victim], now: float) -> str:
    if not victims:
        return "nothing"
    names = [f"{victim.job}/{victim.task}/{victim.index} on {victim.node}" for victim in victims[:_SHOWN]]
    reasons = ", ".join(dict.fromkeys(victim.reason for victim in victims))
    grace = max(victim.deadline for victim in victims) - now
    notice = f"{format_duration(grace)} to leave" if grace > 0 else "at once"
    return f"{some_of(names, len(victims))} ({reasons}; {notice})"


def _against_max(figures: events.QuotaFigures) -> str:
    return use_of(figures.allocated, figures.max)


def _node_state(event: events.NodeState) -> str:
    if event.silent:
        return "has gone silent"
    if event.drain_deadline is not None:
        return f"is draining; its work moves in {format_duration(event.drain_deadline - event.time)}"
    return "is draining" if event.draining else "is ready"


def _summary(summary: Summary) -> str:
    counts = f"{counted(sum(summary.nodes.values()), 'node')}, {counted(summary.allocations, 'allocation')}"
    return f"{counts}, {sum(summary.pending.values()):,} waiting; {use_of(summary.used, summary.capacity)}".rstrip("; ")


def _ending(exit_status: int | None, reason: str | None) -> str:
    return (f" with status {exit_status}" if exit_status else "") + (f": {reason}" if reason else "")
