"""The flags that describe a node."""

import click

from makeway.cli.common import F, with_options
from makeway.cli.values import parse_number, parse_pairs, parse_port, parse_resource_flags
from makeway.options import NodeOptions
from makeway_protocol import limits
from makeway_protocol.errors import Invalid, shown


def node_flags(function: F) -> F:
    """The command takes them as `**flags`, and gives them to `node_from_flags`."""
    option = click.option
    return with_options(
        option("--cpu", metavar="CORES"),
        option("--memory", metavar="SIZE", help="With a unit, such as 512Gi."),
        option("--gpu", metavar="N"),
        option("--resources", "--resource", multiple=True, metavar="NAME=N,...", help="Any other resources."),
        option("--label", multiple=True, metavar="KEY[=VALUE]", help="For constraints to select."),
        option("--taint", multiple=True, metavar="TAINT", help="Keeps off work that does not tolerate it."),
        option("--reserved-port", multiple=True, metavar="N", help="Never hand this port out."),
        option("--dynamic-ports", metavar="FIRST-LAST", help="[default: 20000-32000]"),
        option("--unhealthy", multiple=True, metavar="DEVICE=N", help="A device to leave unused, such as gpu=1."),
    )(function)


def node_from_flags(
    resources: tuple[str, ...],
    label: tuple[str, ...],
    taint: tuple[str, ...],
    reserved_port: tuple[str, ...],
    dynamic_ports: str | None,
    unhealthy: tuple[str, ...],
    **named: str | None,
) -> tuple[dict[str, str], NodeOptions]:
    offered = parse_resource_flags(resources, **named)
    options = NodeOptions(
        labels=parse_pairs("--label", label, "KEY=VALUE", default=""),
        taints=taint,
        reserved_ports=[parse_port("--reserved-port", port) for ports in reserved_port for port in ports.split(",")],
        unhealthy=_unhealthy_devices(unhealthy),
    )
    if dynamic_ports is not None:
        options["dynamic_ports"] = _port_range(dynamic_ports)
    return offered, options


def _port_range(text: str) -> tuple[int, int]:
    first, dash, last = text.partition("-")
    if not dash:
        raise Invalid(f"--dynamic-ports is {shown(text)}: expected FIRST-LAST, as in 20000-32000")
    return parse_port("--dynamic-ports", first), parse_port("--dynamic-ports", last)


def _unhealthy_devices(texts: tuple[str, ...]) -> dict[str, list[int]]:
    devices: dict[str, list[int]] = {}
    for text in texts:
        name, _, numbers = text.partition("=")
        for number in numbers.split(","):
            expected = "DEVICE=N, as in gpu=1 or gpu=1,3"
            devices.setdefault(name, []).append(
                parse_number("--unhealthy", number or text, expected, limits.DEVICES_PER_NODE - 1)
            )
    return devices
