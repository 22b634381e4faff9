"""The commands that sum up: `status`, `queues` and `usage`."""

from collections.abc import Iterator

import click

from makeway.cli import UNREACHABLE
from makeway.cli.common import chosen_partition, client_options, current_client, print_json, print_table, say
from makeway_protocol.control import PartitionStatus, Status
from makeway_protocol.durations import format_duration
from makeway_protocol.errors import NotFound, shown, suggestion
from makeway_protocol.quantities import format_quantity, format_resources
from makeway_protocol.records import Summary
from makeway_protocol.text import WAITING_FOR, columns, counted

_BAR = 20


@click.command()
@client_options
def status(as_json: bool) -> None:
    """Sum up the daemon and each partition. The exit status is 3 if one of them is not working.

    \b
    Examples:
      makeway status
      makeway status --address tls:scheduler.example.org:7420
    """
    result = current_client().status()
    if wanted := chosen_partition():
        known = [partition.partition for partition in result.partitions]
        if wanted not in known:
            raise NotFound(f"no partition {shown(wanted)}{suggestion(wanted, known)}")
        result.partitions = [result.partitions[known.index(wanted)]]
    if as_json:
        print_json(result)
    else:
        you = f"you are {result.you.user}{', an administrator' if result.you.admin else ''}"
        config = f"config {result.config}" if result.config else "no config file"
        say(f"makeway {result.version}, up {format_duration(result.uptime)}, {config}; {you}")
        if result.store:
            say("", *_store_lines(result))
        for partition in result.partitions:
            say("", *_partition_lines(partition))
    if not all(partition.healthy for partition in result.partitions):
        click.get_current_context().exit(UNREACHABLE)


def _store_lines(result: Status) -> Iterator[str]:
    yield f"store {result.store}{f' is NOT WORKING: {result.store_problem}' if result.store_problem else ''}"
    rows = [
        (
            f"{daemon.address}{' (answering)' if daemon.answering else ''}",
            daemon.host,
            ", ".join(daemon.leads) or "-",
            ", ".join(daemon.standing_by) or "-",
        )
        for daemon in sorted(result.daemons, key=lambda daemon: daemon.address)
    ]
    if rows:
        yield from (f"  {line}" for line in columns([("DAEMON", "HOST", "LEADS", "STANDS BY FOR"), *rows]))


def _partition_lines(partition: PartitionStatus) -> Iterator[str]:
    trouble = "" if partition.healthy else " is NOT WORKING; see the daemon's log"
    yield f"partition {partition.partition}{f' (led by {partition.leader})' if partition.leader else ''}{trouble}"
    if partition.summary:
        yield from (f"  {line}" for line in columns(list(_summary_rows(partition.summary))))


def _summary_rows(summary: Summary) -> Iterator[tuple[str, str]]:
    nodes = ", ".join(f"{count:,} {state}" for state, count in summary.nodes.items() if count)
    yield "nodes", nodes or "none; `makeway nodes add` adds one"
    leaving = f", {summary.leaving:,} of them leaving" if summary.leaving else ""
    yield "jobs", f"{summary.jobs:,} with {counted(summary.allocations, 'allocation')}{leaving}"
    for position, (reason, count) in enumerate(item for item in summary.pending.items() if item[1]):
        yield "" if position else "waiting", f"{counted(count, 'instance')}: {WAITING_FOR.get(reason, reason)}"
    if evictions := ", ".join(f"{count:,} by {reason}" for reason, count in summary.evictions.items() if count):
        yield "evicted", evictions
    for resource, capacity in summary.capacity.items():
        used = summary.used.get(resource, 0)
        bar = ("#" * round(_BAR * min(used / capacity, 1))).ljust(_BAR, ".")
        amounts = f"{format_quantity(resource, used)} of {format_quantity(resource, capacity)}"
        yield resource, f"[{bar}] {used / capacity:4.0%}  {amounts}"


@click.command()
@client_options
def queues(as_json: bool) -> None:
    """Show the queue tree, with what each queue uses, is guaranteed and may have.

    \b
    Example:
      makeway queues
    """
    result = current_client().list_queues()
    if as_json:
        return print_json(result)
    tree = sorted((queue for queue in result.queues if queue.queue), key=lambda queue: queue.queue.split("."))
    weighted = any(queue.weight != 1 for queue in tree)
    rows = [
        [
            "  " * queue.queue.count(".") + queue.queue,
            queue.jobs,
            queue.allocations,
            queue.pending,
            *map(format_resources, (queue.used, queue.guaranteed, queue.max)),
            f"{queue.weight:g}" if weighted else "",
        ]
        for queue in tree
    ]
    print_table(["QUEUE", "JOBS", "RUNNING", "WAITING", "USED", "GUARANTEED", "MAX", "WEIGHT"], rows)


@click.command()
@click.option("--queue", "-q", metavar="PATH", help="Only this queue and those below it.")
@click.option("--user", "-u", metavar="NAME", help="Only this user.")
@client_options
def usage(queue: str | None, user: str | None, as_json: bool) -> None:
    """Show resource-hours by queue and user. "Recent" is what still counts for fair share, after decay.

    \b
    Examples:
      makeway usage
      makeway usage --queue research
    """
    result = current_client().get_usage()
    result.rows = [
        row
        for row in result.rows
        if user in (None, row.user) and (queue is None or f"{row.queue}.".startswith(f"{queue}."))
    ]
    if as_json:
        return print_json(result)
    if not result.rows:
        return say("No usage yet." if queue is None and user is None else "No usage matches.")
    resources = sorted({resource for row in result.rows for resource in row.hours})
    units = [f"{'MEMORY GiB' if resource == 'memory' else resource.upper()}-HOURS" for resource in resources]
    rows = [
        [row.queue, row.user, *_hours(row.hours, resources), *_hours(row.recent_hours or {}, resources)]
        for row in result.rows
    ]
    print_table(["QUEUE", "USER", *units, *(f"RECENT {unit}" for unit in units)], rows)


def _hours(hours: dict[str, float], resources: list[str]) -> list[str]:
    return [f"{hours[name] / (2**30 if name == 'memory' else 1):,.2f}" if name in hours else "" for name in resources]
