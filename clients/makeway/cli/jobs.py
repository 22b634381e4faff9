"""`makeway jobs`."""

import time
from typing import get_args

import click
import msgspec

from makeway.cli.common import client_options, complete_job, current_client, print_json, print_table, say
from makeway_protocol.describe import devices_and_ports
from makeway_protocol.durations import format_duration
from makeway_protocol.explain import eviction_line, job_note, job_standing, settings, task_line
from makeway_protocol.quantities import format_resources
from makeway_protocol.requests import JobState
from makeway_protocol.results import JobInfo, JobSummary

_UNFINISHED: tuple[JobState, ...] = ("pending", "running", "stopping")
_DEFAULT_ROWS = 1000


@click.command()
@click.argument("job", required=False, shell_complete=complete_job)
@click.option("--all", "-a", "with_ended", is_flag=True, help="Also jobs that have ended.")
@click.option("--queue", "-q", metavar="PATH", help="Only this queue and those below it.")
@click.option("--user", "-u", metavar="NAME", help="Only this user's.")
@click.option("--state", "states", multiple=True, type=click.Choice(get_args(JobState)), help="Only in this state.")
@click.option("--waiting", is_flag=True, help="Only jobs with an instance that waits.")
@click.option(
    "--limit", type=click.IntRange(1), help=f"Only the newest N.  [default: {_DEFAULT_ROWS}; with --json, all]"
)
@client_options
def jobs(
    job: str | None,
    with_ended: bool,
    queue: str | None,
    user: str | None,
    states: tuple[JobState, ...],
    waiting: bool,
    limit: int | None,
    as_json: bool,
) -> None:
    """List unfinished jobs, oldest first, or show JOB with its allocations.

    \b
    Examples:
      makeway jobs --queue research --waiting
      makeway jobs --all --user "$USER"
      makeway jobs train
    """
    client = current_client()
    if job is not None:
        return (print_json if as_json else _print_job)(client.get_job(job))
    listing = client.list_jobs(
        queue=queue,
        user=user,
        states=states or (None if with_ended else _UNFINISHED),
        waiting=waiting,
        limit=limit or (None if as_json else _DEFAULT_ROWS),
        newest_first=True,
    )
    listing.jobs.reverse()
    if as_json:
        return print_json(listing)
    if not listing.jobs:
        none = "No such jobs" if queue or user or states or waiting else "No jobs"
        return say(f"{none}." if with_ended or states else f"{none}; --all includes those that have ended.")
    headings = ["JOB", "QUEUE", "USER", "PRIORITY", "STATE", "RUNNING", "AGE", "USES", "NOTE"]
    print_table(headings, (_row(summary, listing.time) for summary in listing.jobs))
    if listing.total > len(listing.jobs):
        click.echo(f"These are the newest {len(listing.jobs):,} of {listing.total:,}; --limit shows more.", err=True)


def _row(job: JobSummary, now: float) -> list[object]:
    running, age = f"{job.running}/{job.instances}", format_duration(round(now - job.submitted))
    return [
        job.job,
        job.queue,
        job.user,
        job.priority,
        job.state,
        running,
        age,
        format_resources(job.used),
        job_note(job),
    ]


def _print_job(job: JobInfo) -> None:
    now = time.time()
    options = [f"user {job.user}", f"priority {job.priority}", *settings(msgspec.to_builtins(job.spec))]
    say(job_standing(job, now), f"  {', '.join(options)}")
    for task in job.tasks:
        say(f"  {task_line(task)}")
    for eviction in job.evictions:
        say(f"  {eviction_line(eviction, now)}")
    rows = [
        [
            one.allocation,
            f"{one.task}/{one.index}",
            one.node,
            devices_and_ports(one.devices, one.ports),
            format_duration(round(now - one.started)),
            "" if one.deadline is None else f"within {format_duration(one.deadline - now)} ({one.reason})",
        ]
        for one in job.allocations
    ]
    if rows:
        print_table(["ALLOCATION", "INSTANCE", "NODE", "GIVEN", "AGE", "LEAVES"], rows, "  ")
    if job.pending:
        say(f"  `makeway why` says what the {job.pending:,} waiting {'lacks' if job.pending == 1 else 'lack'}")
