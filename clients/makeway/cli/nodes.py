"""`makeway nodes` and its subcommands."""

import time
from typing import Any

import click

from makeway.cli.common import client_options, complete_node, current_client, print_json, print_table, say
from makeway.cli.node_flags import node_flags, node_from_flags
from makeway_protocol.describe import devices_and_ports, use_of
from makeway_protocol.durations import format_duration
from makeway_protocol.quantities import format_resources
from makeway_protocol.results import NodeSummary
from makeway_protocol.text import counted


@click.group(invoke_without_command=True)
@client_options
@click.pass_context
def nodes(context: click.Context, as_json: bool) -> None:
    """List, add, drain and remove nodes. Alone, it lists them.

    \b
    Examples:
      makeway nodes
      makeway nodes add n1 --cpu 64 --memory 512Gi --gpu 8 --label rack=r1
      makeway nodes drain n1 --deadline 2h
    """
    if context.invoked_subcommand is None:
        context.invoke(list_nodes, as_json=as_json)


@nodes.command("list")
@client_options
def list_nodes(as_json: bool) -> None:
    """List the nodes, with what is in use on each."""
    listing = current_client().list_nodes()
    if as_json:
        print_json(listing)
    elif listing.nodes:
        _print_nodes(listing.nodes)
    else:
        say("No nodes yet. Add one with: makeway nodes add NAME --cpu 8 --memory 32Gi")


@nodes.command()
@click.argument("node", shell_complete=complete_node)
@client_options
def show(node: str, as_json: bool) -> None:
    """Show NODE with its allocations."""
    info = current_client().get_node(node)
    if as_json:
        return print_json(info)
    _print_nodes([info])
    rows = [
        [
            one.allocation,
            f"{one.job}/{one.task}/{one.index}",
            format_resources(one.resources),
            devices_and_ports(one.devices, one.ports),
            one.reason,
        ]
        for one in info.allocations
    ]
    if rows:
        say("")
        print_table(["ALLOCATION", "INSTANCE", "RESOURCES", "GIVEN", "LEAVING FOR"], rows)


@nodes.command()
@click.argument("names", nargs=-1, required=True, metavar="NODE...")
@node_flags
@client_options
def add(names: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Add each NODE, or replace what is known of it.

    \b
    Example:
      makeway nodes add n1 n2 --cpu 64 --memory 512Gi --gpu 8 --label rack=r1
    """
    offered, options = node_from_flags(**flags)
    if not offered:
        raise click.UsageError("Say what the node offers, with --cpu, --memory, --gpu or --resources.")
    client = current_client()
    for name in names:
        client.put_node(name, offered, **options)
        info = client.get_node(name)
        _report(info, f"{name} offers {format_resources(info.spec.resources)}", as_json)


@nodes.command()
@click.argument("node", shell_complete=complete_node)
@client_options
def remove(node: str, as_json: bool) -> None:
    """Remove NODE at once. Its work goes back in line; `drain` gives notice first."""
    client = current_client()
    lost = client.get_node(node).allocation_count
    done = client.remove_node(node)
    _report(done, f"{node} is removed" + (f"; it had {counted(lost, 'allocation')}" if lost else ""), as_json)


@nodes.command()
@click.argument("node", shell_complete=complete_node)
@click.option("--deadline", metavar="DURATION", help="Move the work off after this long. Else it stays until it ends.")
@click.option("--undo", is_flag=True, help="Take work again.")
@client_options
def drain(node: str, deadline: str | None, undo: bool, as_json: bool) -> None:
    """Place nothing more on NODE.

    \b
    Examples:
      makeway nodes drain n1 --deadline 2h
      makeway nodes drain n1 --undo
    """
    if undo and deadline is not None:
        raise click.UsageError("--undo takes no --deadline.")
    client = current_client()
    client.drain_node(node, deadline, undo=undo)
    info = client.get_node(node)
    _report(info, f"{node} is {_state(info)}, with {counted(info.allocation_count, 'allocation')}", as_json)


def _report(result: object, text: str, as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        say(text)


def _print_nodes(summaries: list[NodeSummary]) -> None:
    rows = [
        [
            node.node,
            _state(node),
            node.allocation_count,
            use_of(node.used, node.spec.resources),
            ",".join(f"{key}={value}" if value else key for key, value in node.spec.labels.items()),
            ",".join(node.spec.taints),
            devices_and_ports({name: list(numbers) for name, numbers in node.spec.unhealthy.items()}, None),
            node.reserved_for,
        ]
        for node in summaries
    ]
    print_table(["NODE", "STATE", "ALLOCATIONS", "USED", "LABELS", "TAINTS", "UNHEALTHY", "RESERVED FOR"], rows)


def _state(node: NodeSummary) -> str:
    left = 0 if node.drain_deadline is None else node.drain_deadline - time.time()
    return f"{node.state} (work moves in {format_duration(left)})" if left > 0 else node.state
