"""The small commands that change something: `release`, `cancel`, `priority` and `reload`."""

from typing import Any

import click

from makeway.blocking import Client
from makeway.cli.common import client_options, complete_job, current_client, print_json, print_table, say
from makeway_protocol.durations import format_duration
from makeway_protocol.explain import job_standing


def _report(client: Client, job: str, as_json: bool) -> None:
    explanation = client.why(job)
    if as_json:
        print_json(explanation.job)
    else:
        say(job_standing(explanation.job, explanation.time))


@click.command()
@click.argument("job", shell_complete=complete_job)
@click.option("--task", metavar="NAME", help="Only this task's allocations.")
@click.option("--index", type=int, metavar="N", help="Only this instance.")
@click.option("--allocation", type=int, metavar="ID", help="Only this allocation.")
@click.option("--finished", is_flag=True, help="The work is done, even if it was being preempted.")
@click.option("--failed", is_flag=True, help="The work failed; it is retried if the job has retries.")
@click.option("--requeue", is_flag=True, help="The work is not done; wait in line again.")
@client_options
def release(job: str, as_json: bool, **options: Any) -> None:
    """Give back JOB's allocations. A running one counts as finished; one under notice goes back in line.

    \b
    Examples:
      makeway release train
      makeway release train --task worker --index 2 --failed
    """
    client = current_client()
    client.release(job, **options)
    _report(client, job, as_json)


@click.command()
@click.argument("jobs", nargs=-1, required=True, metavar="JOB...", shell_complete=complete_job)
@client_options
def cancel(jobs: tuple[str, ...], as_json: bool) -> None:
    """Drop what is pending of each JOB, and release what runs.

    \b
    Examples:
      makeway cancel train
      makeway cancel sweep-1 sweep-2
    """
    client = current_client()
    if len(jobs) > 1:
        for job in jobs:
            client.get_job(job)  # so that a misspelt name cancels nothing
    for job in jobs:
        client.cancel(job)
        _report(client, job, as_json)


@click.command(context_settings={"ignore_unknown_options": True})  # a negative priority is no option
@click.argument("job", shell_complete=complete_job)
@click.argument("new_priority", metavar="PRIORITY", type=int)
@client_options
def priority(job: str, new_priority: int, as_json: bool) -> None:
    """Change the priority of JOB. Higher wins.

    \b
    Example:
      makeway priority sweep 10
    """
    client = current_client()
    client.set_priority(job, new_priority)
    if as_json:
        _report(client, job, as_json)
    else:
        say(f"{job} now has priority {new_priority}")


@click.command()
@click.option("--dry-run", is_flag=True, help="Show the difference and its effects. Changes nothing.")
@client_options
def reload(dry_run: bool, as_json: bool) -> None:
    """Make the daemon read its config file again. A bad file changes nothing.

    \b
    Examples:
      makeway reload --dry-run
      makeway reload
    """
    result = current_client().reload(dry_run=dry_run)
    if as_json:
        return print_json(result)
    if not result.changes:
        return say("The config is as it was.")
    say("A reload would change:" if dry_run else "Reloaded:", *(f"  {change}" for change in result.changes))
    if result.forecast:
        several = any(one.partition != "default" for one in result.forecast)
        rows = [
            [
                f"in {format_duration(one.after)}" if one.after else "at once",
                one.partition if several else "",
                one.job,
                one.queue,
                one.count,
                "start" if one.what == "start" else f"evicted ({one.what})",
            ]
            for one in result.forecast
        ]
        say("and lead to:")
        print_table(["WHEN", "PARTITION", "JOB", "QUEUE", "INSTANCES", "EFFECT"], rows, "  ")
    elif dry_run:
        say("No job would start or be evicted.")
