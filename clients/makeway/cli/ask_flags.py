"""The flags that describe a job, for every command that submits one."""

from collections.abc import Mapping
from typing import Any

import click

from makeway.cli.common import F, with_options
from makeway.cli.values import parse_pairs, parse_port, parse_resource_flags
from makeway_protocol.errors import Invalid, shown
from makeway_protocol.requests import Ask, Launch, Task
from makeway_protocol.validation import convert

_TASK_FIELDS = {
    "task": "name",
    "count": "count",
    "task_priority": "priority",
    "task_min_available": "min_available",
    "constraint": "constraints",
    "prefer": "prefer",
    "tolerate": "tolerations",
    "node": "required_node",
    "running_on": "running_on",
}


def ask_flags(function: F) -> F:
    """The command takes them as `**flags`, and gives them to `ask_from_flags`."""
    option = click.option
    return with_options(
        option("--queue", "-q", metavar="PATH", help="A leaf of the queue tree.  [default: default]"),
        option("--priority", "-p", type=int, metavar="N", help="Higher wins.  [default: 50]"),
        option("--count", "-n", type=int, metavar="N", help="How many identical instances.  [default: 1]"),
        option("--gang", is_flag=True, help="Start all instances together, or none."),
        option("--min-available", type=int, metavar="N", help="Start at least this many together."),
        option("--cpu", metavar="CORES", help="For each instance, such as 2 or 500m."),
        option("--memory", metavar="SIZE", help="For each instance, with a unit, such as 4Gi."),
        option("--gpu", metavar="N", help="Whole devices, or a fraction of one."),
        option("--resources", "--resource", multiple=True, metavar="NAME=N,...", help="Any other resources."),
        option("--port", multiple=True, metavar="LABEL[=N]", help="A port; without a number, any free one."),
        option("--constraint", multiple=True, metavar="SELECTOR", help="Only on nodes such as zone=a or '!spot'."),
        option("--prefer", multiple=True, metavar="SELECTOR", help="On such nodes if there is room."),
        option("--tolerate", multiple=True, metavar="TAINT", help="Also on nodes with this taint."),
        option("--node", metavar="NODE", help="Only on this node."),
        option("--same", metavar="LABEL", help="Within one value of a node label, such as rack."),
        option("--prefer-same", metavar="LABEL", help="Likewise, if there is room."),
        option("--spread", metavar="LABEL", help="Evenly over the values of a node label."),
        option("--one-per-node", is_flag=True, default=None, help="No two instances on one node."),
        option("--after", multiple=True, metavar="JOB", help="Wait until this job has finished."),
        option("--time-limit", metavar="DURATION", help="End each instance after this long, such as 1h30m."),
        option("--retries", type=int, metavar="N", help="Try a failed instance again this often."),
        option("--requeue/--no-requeue", default=None, help="When evicted, wait in line again (default) or fail."),
        option("--preemptible/--no-preemptible", default=None, help="Whether higher priorities may evict it."),
        option("--preempt/--no-preempt", "may_preempt", default=None, help="Whether it may evict others."),
        option("--lease", metavar="DURATION", help="Cancel it unless it is renewed this often."),
        option("--task", metavar="NAME", help="The task to create or grow.  [default: main]"),
        option("--task-priority", type=int, metavar="N", help="The task's priority within its job."),
        option("--task-min-available", type=int, metavar="N", help="How many of this task the gang needs."),
        option("--running-on", multiple=True, metavar="NODE", help="Adopt an instance there (administrators)."),
        option("--user", metavar="NAME", help="Ask on this user's behalf (administrators)."),
    )(function)


def ask_from_flags(
    job: str | None,
    partition: str | None,
    flags: Mapping[str, Any],
    launch: Launch | None = None,
    written: Mapping[str, Any] | None = None,
) -> Ask:
    """`written` is an ask from a file. The other arguments take precedence over it."""
    fields = {name: value for name, value in flags.items() if value is not None and value != ()}
    gang = fields.pop("gang", False)
    task = _take_task(fields)
    if written is None:
        fields["tasks"] = [convert(task | {"launch": launch}, Task)]
    elif task:
        raise Invalid(f"a flag sets the task's {next(iter(task))}: expected that in the file, which has the tasks")
    named = {key: value for key, value in (("job", job), ("partition", partition)) if value is not None}
    ask = convert({**(written or {}), **fields, **named}, Ask)
    if gang:
        if "min_available" in fields:
            raise Invalid(f"--min-available is {shown(ask.min_available)} beside --gang: expected one of them")
        ask.min_available = sum(task.count for task in ask.tasks)
    return ask


def _take_task(fields: dict[str, Any]) -> dict[str, Any]:
    task = {field: fields.pop(flag) for flag, field in _TASK_FIELDS.items() if flag in fields}
    named = {name: fields.pop(name, None) for name in ("cpu", "memory", "gpu")}
    if resources := parse_resource_flags(fields.pop("resources", ()), **named):
        task["resources"] = resources
    if ports := parse_pairs("--port", fields.pop("port", ()), "LABEL or LABEL=NUMBER, as in http=8080", default="0"):
        if bare := next((label for label in ports if label.isdigit()), None):
            raise Invalid(f"--port is {shown(bare)}: expected a label with it, as in http={bare}")
        task["ports"] = {label: parse_port("--port", number) for label, number in ports.items()}
    return task
