"""Puts a site's rows and nodes together: a scenario to play, and what happened under Slurm to compare it with."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from makeway_daemon.simulation.scenario import Scenario, parse_scenario
from makeway_daemon.simulation.slurm.nodes import Node, includes, parse_nodes
from makeway_daemon.simulation.slurm.sacct import Accounting, Row, Unusable, parse_sacct
from makeway_daemon.simulation.timeline import ONE_WAITING, Eviction, Span, Timeline, Wait
from makeway_protocol import limits
from makeway_protocol.errors import Invalid, MakewayError, shown
from makeway_protocol.files import file_name, read_text
from makeway_protocol.quantities import format_resources
from makeway_protocol.requests import Name
from makeway_protocol.text import counted
from makeway_protocol.validation import convert

Table = dict[str, Any]

_MODELLED_GRES = {"gres/gpu", "gres/gpumem", "gres/gpuutil"}  # the last two are measurements


@dataclass(frozen=True)
class Site:
    scenario: Scenario
    recorded: Timeline
    unusable: list[Unusable]
    notes: list[str]


def _word(text: str) -> str:
    """Fit for a label and a selector."""
    return re.sub(r"[^\w.:/-]", "_", text)


def _joined(names: Iterable[str]) -> str:
    """A node is in several partitions, and a label has one value."""
    return "+".join(sorted(map(_word, names)))


class _Fleet:
    def __init__(self, nodes: dict[str, Node]) -> None:
        self.nodes = nodes
        self.has_memory = any("memory" in node.resources for node in nodes.values())
        self.ignored = Counter[str]()
        self._kinds = Counter(
            (frozenset(node.partitions), node.gpu_types, node.features, tuple(node.resources.items()))
            for node in nodes.values()
        )
        self._match = cache(self._matching)

    def steps(self) -> list[Table]:
        return [
            {"op": "put_node", "node": name, "resources": node.resources, "labels": self._labels(node)}
            for name, node in self.nodes.items()
        ]

    @staticmethod
    def _labels(node: Node) -> dict[str, str]:
        labels = {"partitions": _joined(node.partitions), "gpu_types": _joined(node.gpu_types)}
        return labels | {f"feature/{_word(feature)}": "" for feature in sorted(node.features)}

    def tasks(self, row: Row) -> list[Table]:
        """An instance a node. Slurm does not record each node's part, so the totals are shared out evenly."""
        each: dict[str, float] = {"cpu": row.totals["cpu"] * 1000 // row.nodes / 1000}
        if self.has_memory and "memory" in row.totals:
            each["memory"] = row.totals["memory"] // row.nodes
        gpus, with_more = divmod(row.totals.get("gpu", 0), row.nodes)
        if not re.fullmatch(r"[\w.:/&,-]*", features := row.constraints):
            self.ignored["Constraints that have alternatives or counts"] += 1
            features = ""
        constraints, sizes = self._match(row.groups.get("partition", ""), row.gpu_type, features)
        name, tasks, wanted = f"part{row.component}" if row.component else "main", [], 0
        for suffix, count, gpu in (("-larger", with_more, gpus + 1), ("", row.nodes - with_more, gpus)):
            if count:
                resources, wanted = each | ({"gpu": gpu} if gpu else {}), wanted + count
                able = sum(n for size, n in sizes if all(size.get(key, 0) >= resources[key] for key in resources))
                if able < wanted:
                    needs = " and ".join([format_resources(resources), *constraints])
                    raise Invalid(f"the job needs {counted(wanted, 'node')} with {needs}: the node list has {able}")
                tasks.append(
                    {"name": name + suffix, "count": count, "resources": resources, "constraints": constraints}
                )
        return tasks

    def _matching(
        self, partition: str, gpu_type: str | None, features: str
    ) -> tuple[list[str], list[tuple[Table, int]]]:
        """A job's constraints, and the sizes of the nodes that meet them with how many there are of each."""
        kinds, constraints = list(self._kinds), []
        if partition and any(kind[0] for kind in kinds):
            kinds = [kind for kind in kinds if not kind[0].isdisjoint(partition.split(","))]
            if not kinds:
                raise Invalid(f"Partition is {shown(partition)}: no node in the node list is in it")
            constraints.append(f"partitions in ({','.join(sorted({_joined(kind[0]) for kind in kinds}))})")
        if gpu_type and any(kind[1] for kind in self._kinds):
            kinds = [kind for kind in kinds if gpu_type in kind[1]]
            constraints.append(f"gpu_types in ({','.join(sorted({_joined(kind[1]) for kind in kinds})) or gpu_type})")
        for feature in filter(None, re.split("[&,]", features)):
            kinds = [kind for kind in kinds if feature in kind[2]]
            constraints.append(f"feature/{feature}")
        return constraints, [(dict(kind[3]), self._kinds[kind]) for kind in kinds]


def read_site(sacct_path: str, nodes_path: str, queue_by: str | None, limit: int) -> Site:
    node_list, source = read_text(nodes_path, limit), file_name(sacct_path)
    fleet = _Fleet(parse_nodes(node_list, file_name(nodes_path)))
    accounting = parse_sacct(read_text(sacct_path, limit), source)
    if queue_by and queue_by not in accounting.columns:
        raise Invalid(f"--queue-by is {queue_by}, but {source} has no such column")
    jobs = _jobs(accounting, fleet, queue_by or "account")
    unusable = sorted({one.line: one for one in accounting.unusable}.values(), key=lambda one: one.line)
    if not jobs:
        first = f"; line {unusable[0].line}: {unusable[0].reason}" if unusable else ""
        raise Invalid(f"{source} has no job that can be used{first}")
    rows = [row for parts, _ in jobs for row in parts]
    origin = min(row.arrival for row in rows)
    until = max(max(row.arrival, (row.start or 0) + row.elapsed, row.end or 0) for row in rows) - origin
    steps = fleet.steps() + [step for parts, ask in jobs for step in _steps(parts[0], ask, origin)]
    queues: Table = {queue: {} for queue in sorted({ask["queue"] for _, ask in jobs})}
    scenario = parse_scenario(
        {"config": {"partitions": {"default": {"queues": queues}}}, "until": until, "steps": steps}
    )
    notes = [f"read {counted(len(jobs), 'job')} and {counted(len(fleet.nodes), 'node')}"]
    notes += [f"passed over {counted(accounting.steps, 'job step')}, which run inside jobs"] * bool(accounting.steps)
    notes += [f"ignored {what}, in {counted(count, 'row')}" for what, count in fleet.ignored.items()]
    notes += [f"ignored the resource {name}" for name in sorted(accounting.other_gres - _MODELLED_GRES)]
    notes += [f"did not read {name}, which the node list includes" for name in includes(node_list)]
    return Site(scenario, _recorded(jobs, fleet, origin, until), unusable, notes)


def _jobs(accounting: Accounting, fleet: _Fleet, queue_by: str) -> list[tuple[list[Row], Table]]:
    """Each job's rows and its ask. A requeued job has a row for each run, and each becomes a job."""
    runs: dict[tuple[str, float], dict[str | None, Row]] = {}
    for row in accounting.rows:
        # Components start together, but need not become eligible together.
        parts = runs.setdefault((row.job, row.start or 0 if row.component else row.arrival), {})
        if earlier := parts.get(row.component):
            accounting.unusable.append(Unusable(earlier.line, f"line {row.line} has the same job, and is used instead"))
        parts[row.component] = row
    jobs, uses = [], Counter[str]()
    for (job, _), parts in runs.items():
        rows = list(parts.values())
        uses[job] += 1
        try:
            jobs.append((rows, _ask(job if uses[job] == 1 else f"{job}#{uses[job]}", rows, fleet, queue_by)))
        except MakewayError as error:
            accounting.unusable += [Unusable(row.line, error.message) for row in rows]
    return jobs


def _ask(name: str, rows: list[Row], fleet: _Fleet, queue_by: str) -> Table:
    groups, tasks = rows[0].groups, list[Table]()
    for row in rows:
        if max(row.elapsed, row.time_limit or 0) > limits.DURATION:
            raise Invalid("Elapsed or Timelimit is more than 100 years")
        has_run = row.start is not None and row.end is not None
        tasks += [task | ({"runs_for": row.elapsed} if has_run else {}) for task in fleet.tasks(row)]
    # A dot would make a queue the child of another.
    queue = convert(groups.get(queue_by, "default").replace(".", "_"), Name, queue_by)
    ask: Table = {"op": "ask", "job": name, "queue": queue, "tasks": tasks, "optional": True}
    if "user" in groups:
        ask["user"] = convert(groups["user"], Name, "user")
    if (nodes := sum(row.nodes for row in rows)) > 1:
        ask |= {"min_available": nodes, "one_per_node": len(rows) == 1}
    if all(row.time_limit for row in rows):
        # Slurm lets a job run a little over.
        ask["time_limit"] = max(max(row.time_limit or 0, row.elapsed) for row in rows)
    return ask


def _steps(row: Row, ask: Table, origin: float) -> list[Table]:
    steps = [ask | {"at": row.arrival - origin}]
    if row.start is None and row.end is not None:
        steps.append({"op": "cancel", "job": ask["job"], "at": row.end - origin, "optional": True})
    return steps


def _recorded(jobs: list[tuple[list[Row], Table]], fleet: _Fleet, origin: float, until: float) -> Timeline:
    timeline = Timeline(until, [Span(0, until, dict(node.resources)) for node in fleet.nodes.values()], jobs=len(jobs))
    for rows, ask in jobs:
        first, queue = rows[0], ask["queue"]
        arrival, left_line = first.arrival - origin, (first.start or first.end or origin + until) - origin
        timeline.in_line.append(Span(arrival, left_line, ONE_WAITING, queue))
        timeline.waits.append(Wait(ask["job"], queue, left_line - arrival, first.start is not None))
        timeline.ended_jobs += first.end is not None
        for row in rows if first.start else ():
            span = Span(left_line, min(left_line + row.elapsed, until) if row.end else until, dict(row.totals), queue)
            timeline.used.append(span)
            if row.preempted:
                timeline.lost.append(span)
                timeline.evictions += [Eviction(span.end, queue, "preempted")] * row.nodes
    return timeline
