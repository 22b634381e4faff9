"""What client commands share: finding the daemon, and printing for people or for programs."""

import functools
import shlex
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import click
import msgspec

from makeway.blocking import Client
from makeway_protocol.errors import MakewayError
from makeway_protocol.text import columns, printable

F = TypeVar("F", bound=Callable[..., Any])


def with_options(*options: Callable[[F], F]) -> Callable[[F], F]:
    """Several click options as one decorator, shown in this order."""
    return lambda function: functools.reduce(lambda inner, option: option(inner), reversed(options), function)


def client_options(function: F) -> F:
    """The connection's options, and --json as `as_json`."""
    as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
    return as_json(connection_options(function))


def connection_options(function: F) -> F:
    """Adds --address and --partition, for `current_client` to find. They may also stand on a group."""
    function = _remembered("--address", metavar="ADDRESS", help="The daemon.  [default: MAKEWAY_ADDRESS]")(function)
    return _remembered("--partition", metavar="NAME", envvar="MAKEWAY_PARTITION", help="[default: default]")(function)


def _remembered(flag: str, **settings: Any) -> Callable[[F], F]:
    def remember(context: click.Context, parameter: click.Parameter, value: str | None) -> None:
        from_environment = context.get_parameter_source(flag[2:]) == click.core.ParameterSource.ENVIRONMENT
        if value is not None and not (from_environment and flag in context.meta):
            context.meta[flag] = value

    return click.option(flag, expose_value=False, callback=remember, **settings)


def chosen_partition() -> str | None:
    partition: str | None = click.get_current_context().meta.get("--partition")
    return partition


def chosen_address(context: click.Context) -> str | None:
    address: str | None = context.meta.get("--address") or context.find_root().params.get("address")
    return address


def current_client() -> Client:
    """A client for the daemon and partition that the command line names. It closes with the command."""
    context = click.get_current_context()
    return context.with_resource(Client(chosen_address(context), partition=chosen_partition() or "default"))


def complete_job(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    return _complete(
        context, start, lambda client: [job.job for job in client.list_jobs(limit=2000, newest_first=True).jobs]
    )


def complete_node(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    return _complete(context, start, lambda client: [node.node for node in client.list_nodes(limit=10_000).nodes])


def _complete(context: click.Context, start: str, names: Callable[[Client], list[str]]) -> list[str]:
    try:
        with Client(chosen_address(context), partition=context.meta.get("--partition", "default"), timeout=1) as client:
            # Bash puts a completion on the line unquoted, and these names are other people's.
            return [name for name in names(client) if name.startswith(start) and shlex.quote(name) == name]
    except MakewayError:
        return []


def say(*lines: str) -> None:
    click.echo("\n".join(map(printable, lines)))


def print_json(value: object) -> None:
    click.echo(msgspec.json.encode(value))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """Columns with nothing in them are left out."""
    cells = [["" if cell is None else str(cell) for cell in row] for row in rows]
    kept = [position for position in range(len(headings)) if any(row[position] for row in cells)]
    heading, *lines = columns([[row[position] or "-" for position in kept] for row in [headings, *cells]])
    click.echo(indent + click.style(heading, bold=True))
    click.echo("\n".join(indent + line for line in lines), color=True)  # nothing to strip, so skip the search
