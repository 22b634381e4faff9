"""`makeway ask`."""

import sys
from collections.abc import Sequence
from typing import Any

import click

from makeway.blocking import Client
from makeway.cli import NOT_PLACED
from makeway.cli.ask_flags import ask_flags, ask_from_flags
from makeway.cli.common import chosen_address, chosen_partition, client_options, print_json, print_table, say
from makeway.errors import JobEnded
from makeway_protocol.describe import devices_and_ports
from makeway_protocol.durations import format_duration, parse_duration
from makeway_protocol.explain import blocked_lines, explain
from makeway_protocol.files import read_file
from makeway_protocol.quantities import format_resources
from makeway_protocol.records import Held, Placed
from makeway_protocol.requests import Ask
from makeway_protocol.results import AllocationInfo, PlanResult
from makeway_protocol.text import counted
from makeway_protocol.validation import convert

_ROWS_SHOWN = 20


@click.command()
@click.argument("job", required=False)
@click.option("--file", "-f", type=click.Path(allow_dash=True, readable=False), help="Read the ask from TOML or JSON.")
@click.option("--dry-run", is_flag=True, help="Say where it would go and whom it would evict. Changes nothing.")
@click.option("--wait", is_flag=True, help="Return only when it is placed.")
@click.option("--timeout", metavar="DURATION", help="Wait, but at most this long.")
@click.option("--new", "must_be_new", is_flag=True, default=None, help="Refuse if the name is in use.")
@ask_flags
@client_options
def ask(
    job: str | None, file: str | None, dry_run: bool, wait: bool, timeout: str | None, as_json: bool, **flags: Any
) -> None:
    """Ask for room for JOB, or add to it. The room is held until it is released.

    \b
    Examples:
      makeway ask train --gpu 2 --memory 16Gi --wait
      makeway ask big -q research.vision -n 4 --gang --gpu 8 --same rack
      makeway ask urgent --gpu 8 --priority 90 --dry-run
      makeway ask --file train.toml
    """
    if file is None and job is not None and job.lower().endswith((".toml", ".json")):
        job, file = None, job
    if job is None and file is None:
        raise click.UsageError("Give the job's name, or --file.")
    written = None if file is None else convert(read_file(file), dict[str, Any])
    request = ask_from_flags(job, chosen_partition(), flags, written=written)
    seconds = None if timeout is None else parse_duration(timeout, "--timeout")
    context = click.get_current_context()
    with Client(chosen_address(context), partition=request.partition) as client:
        if dry_run:
            succeeded = rehearse(client, request, as_json)
        else:
            client.ask(request)
            succeeded = _wait(client, request.job, seconds) if wait or timeout else True
            _report(client, request.job, as_json)
    context.exit(0 if succeeded else NOT_PLACED)


def _wait(client: Client, job: str, timeout: float | None) -> bool:
    with client.watch(job) as watched:
        try:
            if watched.info.pending and sys.stderr.isatty():
                click.echo(f"{explain(client.why(job))}\nwaiting; Ctrl-C leaves the job in line", err=True)
            watched.wait_placed(timeout)
        except (TimeoutError, JobEnded):
            return False
    return True


def _report(client: Client, job: str, as_json: bool) -> None:
    info = client.get_job(job)
    if as_json:
        return print_json(info)
    click.echo(explain(client.why(job)))
    if info.ended is not None:
        say("  Asking again for a job that has ended changes nothing; give it a new name to run it again.")
    _print_spots(info.allocations)


def rehearse(client: Client, request: Ask, as_json: bool) -> bool:
    plan = client.plan(request)
    if as_json:
        print_json(plan)
    else:
        _print_plan(request.job, plan)
    return bool(plan.placed or plan.holds or not plan.blocked)


def _print_plan(job: str, plan: PlanResult) -> None:
    if plan.victims:
        say(f"{job} would evict {counted(len(plan.victims), 'allocation')}:")
        rows = [
            [
                f"{one.job}/{one.task}/{one.index}",
                one.queue,
                one.node,
                format_resources(one.resources),
                one.reason,
                format_duration(one.deadline - plan.time),
            ]
            for one in plan.victims
        ]
        print_table(["VICTIM", "QUEUE", "NODE", "RESOURCES", "RULE", "GRACE"], rows, "  ")
    started = {(placed.task, placed.index) for placed in plan.placed}
    held = [hold for hold in plan.holds if (hold.task, hold.index) not in started]
    for spots, when in ((plan.placed, "now"), (held, "once the room is free")):
        if spots:
            say(f"{job} would start {counted(len(spots), 'instance')} {when}:")
            _print_spots(spots)
    for task, blocked in plan.blocked.items():
        if blocked.pending > sum(hold.task == task for hold in held):
            say(
                f"{job}/{task}: {blocked.pending:,} of {blocked.count:,} would wait", *blocked_lines(blocked, plan.time)
            )
    if not (plan.placed or plan.holds or plan.blocked):
        say(f"{job} has been asked for already; this would change nothing")


def _print_spots(spots: Sequence[Placed | Held | AllocationInfo]) -> None:
    rows = [
        [f"{spot.task}/{spot.index}", spot.node, devices_and_ports(spot.devices, spot.ports)]
        for spot in spots[:_ROWS_SHOWN]
    ]
    if rows:
        print_table(["INSTANCE", "NODE", "GIVEN"], rows, "  ")
    if len(spots) > _ROWS_SHOWN:
        say(f"  and {len(spots) - _ROWS_SHOWN:,} more; --json has them all")
