"""`makeway export`."""

import sys
from typing import Any

import click
import msgspec

from makeway.cli.common import chosen_address, chosen_partition, connection_options, current_client
from makeway.cli.export.history import read_history
from makeway.cli.export.steps import to_scenario
from makeway_protocol.text import printable


@click.command()
@connection_options
def export() -> None:
    """Print the history that the daemon still holds as a scenario for `makeway simulate`, in JSON.

    Commands and environments are left out. Without --partition it covers them all.

    \b
    Examples:
      makeway export > week.json
      makeway simulate week.json --config today.toml --config proposed.toml
    """
    only = chosen_partition()
    names = [only] if only else [one.partition for one in current_client().status().partitions]
    address = chosen_address(click.get_current_context())
    histories = [read_history(address, name) for name in names]
    _write(to_scenario(histories))
    for history in histories:
        for note in history.notes:
            click.echo(f"makeway: partition {history.partition}: {printable(note)}", err=True)


def _write(scenario: dict[str, Any]) -> None:
    """A step a line, so that the file can be searched and edited."""
    encode, steps = msgspec.json.Encoder().encode, scenario.pop("steps")
    sys.stdout.buffer.write(encode(scenario)[:-1] + b',"steps":[\n' + b",\n".join(map(encode, steps)) + b"\n]}\n")
