"""`makeway agent`."""

import socket
import sys
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from makeway.agent.spool import SMALLEST_LIMIT
from makeway.cli.common import chosen_address, chosen_partition, connection_options
from makeway.cli.node_flags import node_flags, node_from_flags
from makeway_protocol.addresses import default_state_dir
from makeway_protocol.errors import Invalid, shown
from makeway_protocol.quantities import WHOLE, parse_quantity
from makeway_protocol.requests import PutNode
from makeway_protocol.validation import convert


@click.command()
@click.option("--node", metavar="NAME", help="The node's name.  [default: the host name]")
@click.option("--work-dir", type=click.Path(file_okay=False, path_type=Path), help="For output and exit statuses.")
@node_flags
@click.option("--node-address", metavar="HOST", help="Where a gang's members reach this node.  [default: host name]")
@click.option("--cgroup", metavar="PATH|none", help="The cgroup to put commands' cgroups in.  [default: detected]")
@click.option("--output-limit", default="64Mi", metavar="SIZE", show_default=True, help="Kept of each command.")
@click.option("--keep-output", default="4Gi", metavar="SIZE", show_default=True, help="Kept of all that have ended.")
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text", show_default=True)
@click.option("--until-stdin-closes", is_flag=True, hidden=True)
@connection_options
def agent(
    node: str | None,
    work_dir: Path | None,
    node_address: str | None,
    cgroup: str | None,
    output_limit: str,
    keep_output: str,
    log_format: str,
    until_stdin_closes: bool,
    **flags: Any,
) -> None:
    """Offer this machine as a node, and run the commands that are placed on it.

    CPUs, memory and NVIDIA GPUs are detected unless given. As root it runs each command as its owner; otherwise it
    takes only its own user's. Stopping the agent leaves the commands running, for the next one to take over.

    \b
    Examples:
      makeway agent
      makeway agent --node gpu7 --resources cpu=8,gpu=2 --label rack=r1
    """
    if sys.platform != "linux":
        raise Invalid("the agent runs only on Linux")
    from makeway.agent.service import Settings, run_agent, set_up_log  # not for --help

    resources, options = node_from_flags(**flags)
    name, partition = socket.gethostname() if node is None else node, chosen_partition() or "default"
    fields = {"node": name, "partition": partition, "resources": resources, "address": node_address, **options}
    description = convert(fields, PutNode)
    # By node, since machines may share a home folder.
    work_dir = work_dir or Path(f"{default_state_dir()}-agent", quote(f"{name}@{partition}", safe="@"))
    sizes = _size("--output-limit", output_limit), _size("--keep-output", keep_output)
    if sizes[1] < sizes[0]:
        raise Invalid(f"--keep-output is {shown(keep_output)}: expected at least --output-limit, {output_limit}")
    set_up_log(as_json=log_format == "json")
    address = chosen_address(click.get_current_context())
    run_agent(Settings(address, description, work_dir, cgroup, *sizes, until_stdin_closes))


def _size(flag: str, text: str) -> int:
    if (size := parse_quantity("memory", text, flag) // WHOLE) < SMALLEST_LIMIT:
        raise Invalid(f"{flag} is {shown(text)}: expected at least 1Mi")
    return size
