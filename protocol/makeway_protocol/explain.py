"""The answer to "why does my job wait?" and "why was it killed?", in words."""

import re
from collections.abc import Iterator

import msgspec

from makeway_protocol.describe import local_time, quota_limit, task_shape
from makeway_protocol.durations import format_duration
from makeway_protocol.quantities import format_quantity
from makeway_protocol.records import Blocked, Eviction, PreemptionReport, Shortage, TaskSpec
from makeway_protocol.results import Deadline, Explanation, JobSummary, ReservationInfo
from makeway_protocol.text import WAITING_FOR, columns, counted, printable, some_of

_EVICTIONS_SHOWN = 5

# The rules whose names do not speak for themselves.
RULES = {
    "task_priority": "another of its own tasks has a higher priority",
    "reclaim": "that queue took back room that this one had borrowed",
    "fair_share": "this queue had more than its weighted share",
    "required_node": "it is system work that must run on that node",
    "quota": "the queue was over its max",
}

# What is said of one node, and of several.
_FILTERS = {
    "required_node": ("is not the required node", "are not the required node"),
    "draining": ("is draining", "are draining"),
    "silent": ("is silent", "are silent"),
    "no agent": ("has no agent", "have no agent"),
    "agent of another user": ("has the agent of another user", "have the agent of another user"),
}

# What is said of one allocation, and of several.
_PROTECTIONS = {
    "not_preemptible": ("is not preemptible", "are not preemptible"),
    "fence": ("is outside this queue's fence", "are outside this queue's fence"),
    "not_entitled": (
        "is in another queue and no guarantee covers this ask",
        "are in other queues and no guarantee covers this ask",
    ),
    "outranked": ("has {priority}", "have {priority}"),
    "minimum_met": ("is safe now that this gang has its minimum", "are safe now that this gang has its minimum"),
    "guarantee": ("is within its queue's guarantee", "are within their queue's guarantee"),
    "gang_minimum": ("is needed for its gang's minimum", "are needed for their gang's minimum"),
    "min_runtime": ("has not yet had its min_runtime", "have not yet had their min_runtime"),
}


def explain(explanation: Explanation) -> str:
    """The result of `why`, as lines of plain text."""
    job, now = explanation.job, explanation.time
    line = f", {_ordinal(explanation.position)} in line" if explanation.position else ""
    lines = [] if explanation.blocked else [job_standing(job, now)]
    for task, blocked in explanation.blocked.items():
        waited = f" for {format_duration(now - blocked.since)}" if now - blocked.since >= 1 else ""
        lines.append(f"{job.job}/{task}: {blocked.pending:,} of {blocked.count:,} waiting{waited}{line} in {job.queue}")
        lines.extend(blocked_lines(blocked, now))
    if explanation.reservation:
        lines.append(f"  {_reservation(explanation.reservation, now)}")
    if shares := explanation.shares:
        lines.append(
            f"  fair share: with past usage, {job.queue} counts as holding {shares.queue:.0%} of the partition,"
            f" and {job.user} there {shares.user:.0%}; the lower go first"
        )
    lines.extend(f"  {_deadline(deadline, now)}" for deadline in explanation.deadlines)
    if earlier := len(explanation.evictions[:-_EVICTIONS_SHOWN]):
        lines.append(f"  ({counted(earlier, 'earlier eviction')} not shown)")
    lines.extend(f"  {eviction_line(eviction, now)}" for eviction in explanation.evictions[-_EVICTIONS_SHOWN:])
    return "\n".join(map(printable, lines))


def job_standing(job: JobSummary, now: float) -> str:
    if job.ended is not None:
        status = f" with status {job.exit_status}" if job.exit_status else ""
        return f"{job.job}: {job.state}{status} {_ago(job.ended, now)}{f': {job.reason}' if job.reason else ''}"
    counts = {"leaving": job.leaving, "waiting": job.pending, "finished": job.finished, "failed": job.failed}
    others = "".join(f", {count:,} {word}" for word, count in counts.items() if count)
    stopping = "stopping, " if job.state == "stopping" else ""
    return f"{job.job}: {stopping}{job.running:,} of {job.instances:,} running in {job.queue}{others}"


def job_note(job: JobSummary) -> str:
    """For a row of a listing: why it waits, or why it ended."""
    note = job.reason or ""
    if job.pending and job.ended is None:
        note = f"{job.pending:,} waiting{': ' if note else ''}{WAITING_FOR.get(note, note)}"
    if job.leaving:
        note = "; ".join(filter(None, [f"{job.leaving:,} leaving", note]))
    return note


def task_line(task: TaskSpec) -> str:
    rest = {key: value for key, value in msgspec.to_builtins(task).items() if key not in ("name", "count", "resources")}
    return ", ".join([task_shape(task), *settings(rest)])


def settings(fields: dict[str, object]) -> list[str]:
    def written(value: object) -> str:
        return format_duration(value) if isinstance(value, float) else msgspec.json.encode(value).decode()

    return [f"{key} {written(value)}" for key, value in fields.items()]


def blocked_lines(blocked: Blocked, now: float) -> Iterator[str]:
    """The indented lines under a waiting task's heading."""
    held_back = blocked.reason in ("after", "backoff", "gang_incomplete")
    if blocked.note or held_back:
        yield f"  {blocked.note or WAITING_FOR[blocked.reason]}"
    if held_back:
        return  # room is not what it waits for
    if blocked.gang_missing > 1 and blocked.reason != "gang":  # otherwise the note has said it
        yield f"  gang: {blocked.gang_missing:,} instances must start together, or none does"
    for quota in blocked.quota_exhausted:
        needs, short = (format_quantity(quota.resource, amount) for amount in (quota.needs, quota.shortfall))
        yield f"  quota: {quota_limit(quota)}; this needs {needs}, which is {short} too many"
    yield f"  {_nodes(blocked)}"
    rows = [
        [shortage.dimension, counted(shortage.nodes, "node"), _shortage(shortage)] for shortage in blocked.shortages
    ]
    yield from (f"    {row}" for row in columns(rows))
    if blocked.constraint_filtered.get("no agent") == blocked.nodes_evaluated:
        yield "  a command needs a node with an agent; `makeway agent` starts one"
    if blocked.nodes_evaluated > blocked.nodes_filtered and not _is_too_large(blocked):
        yield f"  preemption: {_preemption(blocked.preemption, now)}"


def eviction_line(eviction: Eviction, now: float) -> str:
    others = f" and {eviction.allocations - 1:,} more" if eviction.allocations > 1 else ""
    where = f"an allocation on {eviction.node}{others}"
    when = f"{_ago(eviction.time, now)} ({local_time(int(eviction.time))})"
    if eviction.reason == "drain":
        return f"moved {when} because the node was drained: {where}"
    if eviction.by_job:
        by = f" by {eviction.by_job} in {eviction.by_queue}"
    else:
        by = f" by a cut of {eviction.by_queue}" if eviction.by_queue else ""
    rule = f" ({RULES[eviction.reason]})" if eviction.reason in RULES else ""
    return f"preempted {when}{by}, rule {eviction.reason}{rule}: {where}"


def _nodes(blocked: Blocked) -> str:
    if not blocked.nodes_evaluated:
        return "there are no nodes; `makeway agent` offers this machine, and `makeway nodes add` adds others"
    if blocked.constraint_filtered.get("required_node") == blocked.nodes_evaluated:
        return f"{counted(blocked.nodes_evaluated, 'node')}: the required node is not among them"
    parts = [_filtered(name, count) for name, count in blocked.constraint_filtered.items()]
    if blocked.nodes_exhausted and _is_too_large(blocked):
        parts.append(_said_of(blocked.nodes_exhausted, "is too small", "are too small"))
    elif blocked.nodes_exhausted and blocked.preemption.allocations == 0:
        parts.append(_said_of(blocked.nodes_exhausted, "lacks room though idle", "lack room though idle"))
    elif blocked.nodes_exhausted:
        parts.append(_said_of(blocked.nodes_exhausted, "is full", "are full"))
    if (roomy := blocked.nodes_evaluated - blocked.nodes_filtered - blocked.nodes_exhausted) > 0:
        but = ", but not for the whole gang" if blocked.reason == "gang" else ""
        parts.append(_said_of(roomy, "has room", "have room") + but)
    return f"{counted(blocked.nodes_evaluated, 'node')}: {', '.join(parts)}"


def _is_too_large(blocked: Blocked) -> bool:
    """A lack of room comes with a note only if no node would do, even empty."""
    return blocked.reason == "capacity" and blocked.note is not None


def _filtered(name: str, count: int) -> str:
    if name in _FILTERS:
        return _said_of(count, *_FILTERS[name])
    if name.startswith("taint "):
        return _said_of(count, f"has the {name}", f"have the {name}")
    if re.fullmatch(r"[\w./-]+", name):
        return _said_of(count, f"lacks the label {name}", f"lack the label {name}")
    return _said_of(count, f"fails {name}", f"fail {name}")


def _shortage(shortage: Shortage) -> str:
    if shortage.needs is not None:
        needs = f"needs {format_quantity(shortage.dimension, shortage.needs)}"
        if not shortage.most_free:
            return f"{needs}, none free"
        return f"{needs}, at most {format_quantity(shortage.dimension, shortage.most_free)} free ({shortage.node})"
    if shortage.held_by:
        if shortage.dimension == "reserved":
            return f"for {shortage.held_by}, which has waited longer"
        return f"held by {shortage.held_by}{f' on {shortage.node}' if shortage.nodes > 1 else ''}"
    return f"reserved on {shortage.node}" if shortage.dimension.startswith("port ") and shortage.node else ""


def _preemption(report: PreemptionReport, now: float) -> str:
    left = "" if report.until is None else format_duration(report.until - now)
    if report.status == "off":
        return "off for this job or partition"
    if report.status == "delayed":
        return f"may begin in {left}" if left else "delayed"
    if report.status == "waiting":
        return "room is held and its victims are leaving" + (f", in {left} at the latest" if left else "")
    if not report.allocations:
        return "no plan. Nothing runs there that could make room"
    return f"no plan. Of {counted(report.allocations, 'allocation')} there, {_protections(report, report.allocations)}"


def _protections(report: PreemptionReport, allocations: int) -> str:
    protected = report.protected or {}
    priority = "too high a priority" if report.outranked_from is None else f"priority {report.outranked_from} or more"
    parts = []
    for name, count in sorted(protected.items(), key=lambda item: -item[1]):
        one, several = _PROTECTIONS.get(name, (f"is protected ({name})", f"are protected ({name})"))
        parts.append(_said_of(count, one, several).replace("{priority}", priority))
    if (rest := allocations - sum(protected.values())) > 0:
        parts.append(f"{rest:,} could be evicted but would not make enough room")
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def _reservation(reservation: ReservationInfo, now: float) -> str:
    text = f"reserved: room on {some_of(reservation.nodes[:4], len(reservation.nodes))} is kept for it as it comes free"
    if reservation.expected_start is None:
        return f"{text}; no start can be foreseen, since work there has no time limit"
    start = reservation.expected_start
    return f"{text}; expected to start within {format_duration(start - now)} ({local_time(int(start))})"


def _deadline(deadline: Deadline, now: float) -> str:
    left, count = format_duration(deadline.time - now), deadline.allocations
    which = counted(count, "allocation")
    if deadline.noticed:
        return f"leaving: {which} must be gone within {left} ({deadline.reason})"
    if deadline.reason == "gang_timeout":
        return f"gang_timeout: unless the gang is back at its minimum in {left}, it gives up its {which}"
    who = f"{which} gets" if count == 1 else f"the first of {which} gets"
    return f"{deadline.reason}: {who} notice in {left}"


def _said_of(count: int, one: str, several: str) -> str:
    return f"{count:,} {one if count == 1 else several}"


def _ago(moment: float, now: float) -> str:
    return f"{format_duration(now - moment)} ago" if now - moment >= 1 else "just now"


def _ordinal(number: int) -> str:
    ending = "th" if 11 <= number % 100 <= 13 else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number:,}{ending}"
