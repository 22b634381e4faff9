"""`makeway simulate`."""

import sys

import click
import msgspec

from makeway_daemon.commands.progress import progress_bar
from makeway_daemon.simulation.engine import simulate
from makeway_daemon.simulation.scenario import Scenario, read_scenario
from makeway_protocol.describe import event_line
from makeway_protocol.durations import parse_duration
from makeway_protocol.errors import MakewayError
from makeway_protocol.text import printable

_EXAMPLES = """\b
Examples:
  makeway simulate scenario.toml
  makeway simulate scenario.json --json --metrics 1m
  makeway simulate week.json --config today.toml --config proposed.toml --report out.html
  makeway simulate sacct.txt --nodes nodes.txt
"""
_FILE = click.Path(dir_okay=False, allow_dash=True)


@click.command("simulate", epilog=_EXAMPLES)
@click.argument("file", type=_FILE)
@click.option("--json", "as_json", is_flag=True, help="Print JSON: a line for each event, or the figures.")
@click.option("--metrics", metavar="DURATION", help="Also print a metrics event this often.")
@click.option("--summary", is_flag=True, help="Print figures in place of events, as do all the options below.")
@click.option(
    "--config",
    "configs",
    multiple=True,
    type=click.Path(dir_okay=False),
    help="Run it under this config. Repeat it to compare; a single one is compared with the scenario's own.",
)
@click.option("--report", type=click.Path(dir_okay=False), help="Also write a page of HTML, with plots over time.")
@click.option(
    "--nodes",
    type=_FILE,
    help="The output of `scontrol show nodes`, or slurm.conf. FILE is then that of `sacct --parsable2`.",
)
@click.option(
    "--queue-by",
    type=click.Choice(["account", "partition", "qos", "user"], case_sensitive=False),
    help="Which of a Slurm job's fields is its queue.  [default: account]",
)
def command(
    file: str,
    as_json: bool,
    metrics: str | None,
    summary: bool,
    configs: tuple[str, ...],
    report: str | None,
    nodes: str | None,
    queue_by: str | None,
) -> None:
    """Run a scenario through the real scheduler, on a virtual clock. Print its events, or compare configs on it."""
    if queue_by and not nodes:
        raise click.UsageError("--queue-by is for Slurm's records, and needs --nodes.")
    if not (summary or configs or report or nodes):
        _print_events(read_scenario(file), as_json, parse_duration(metrics, "--metrics") or None if metrics else None)
    elif metrics:
        raise click.UsageError("--metrics adds to the events, which --summary, --config, --report and --nodes replace.")
    else:
        from makeway_daemon.commands.compare import compare  # not loaded for a plain run, which starts faster so

        compare(file, configs, nodes, queue_by, report, as_json)


def _print_events(scenario: Scenario, as_json: bool, interval: float | None) -> None:
    def warn(error: MakewayError) -> None:
        click.echo(f"makeway: left out {printable(error.message)}", err=True)

    encoder = msgspec.json.Encoder()
    # On a terminal the events show the progress themselves.
    with progress_bar("simulating", 0 if sys.stdout.isatty() else len(scenario.steps)) as on_step:
        for events in simulate(scenario, interval, on_step, warn):
            if as_json:
                sys.stdout.buffer.write(encoder.encode_lines(events))
            else:
                sys.stdout.writelines(f"{event_line(event, virtual=True)}\n" for event in events)
