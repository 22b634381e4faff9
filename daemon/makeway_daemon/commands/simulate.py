"""`makeway simulate`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click
import msgspec

from makeway_daemon.simulation.engine import simulate
from makeway_daemon.simulation.scenario import parse_scenario
from makeway_protocol.describe import event_line
from makeway_protocol.durations import parse_duration
from makeway_protocol.files import read_file

_LARGEST_FILE = 2**30
_LONG_RUN = 5_000

_EXAMPLES = """\b
Examples:
  makeway simulate scenario.toml
  makeway simulate scenario.json --json --metrics 1m
"""


@click.command("simulate", epilog=_EXAMPLES)
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True))
@click.option("--json", "as_json", is_flag=True, help="Print each event as a line of JSON.")
@click.option("--metrics", metavar="DURATION", help="Also print a metrics event this often.")
def command(file: str, as_json: bool, metrics: str | None) -> None:
    """Run a scenario through the real scheduler, on a virtual clock."""
    scenario = parse_scenario(read_file(file, _LARGEST_FILE))
    interval = parse_duration(metrics, "--metrics") or None if metrics else None
    encoder = msgspec.json.Encoder()
    with _progress(len(scenario.steps)) as on_step:
        for events in simulate(scenario, interval, on_step):
            if as_json:
                sys.stdout.buffer.write(encoder.encode_lines(events))
            else:
                sys.stdout.writelines(f"{event_line(event, virtual=True)}\n" for event in events)


@contextmanager
def _progress(steps: int) -> Iterator[Callable[[int], None] | None]:
    """A bar on the terminal, unless the events are scrolling past there anyway."""
    if steps < _LONG_RUN or not sys.stderr.isatty() or sys.stdout.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        bar = progress.add_task("simulating", total=steps)
        yield lambda done: progress.update(bar, completed=done)
