"""Requests about nodes, and the clearing of a drained one."""

from makeway_daemon.core.lifecycle import Lifecycle, by_job
from makeway_daemon.core.state.cluster import Cluster
from makeway_daemon.core.state.nodes import Node
from makeway_daemon.core.state.shapes import parse_needs
from makeway_protocol import limits
from makeway_protocol.durations import parse_duration
from makeway_protocol.errors import Invalid, LimitExceeded, NotFound, suggestion
from makeway_protocol.events import NodePut, NodeRemoved, NodeState
from makeway_protocol.quantities import WHOLE, to_number, to_numbers
from makeway_protocol.records import NodeSpec
from makeway_protocol.requests import DrainNode, PutNode

_NAMES_COMPARED = 10_000


def find_node(cluster: Cluster, name: str) -> Node:
    nodes = cluster.nodes.by_name
    if name not in nodes:
        hint = suggestion(name, nodes) if len(nodes) <= _NAMES_COMPARED else ""
        raise NotFound(f"there is no node {name!r}{hint}", {"field": "node"})
    return nodes[name]


def check_device_count(name: str, amount: int, field: str) -> None:
    if amount % WHOLE or amount > limits.DEVICES_PER_NODE * WHOLE:
        expected = f"a whole number of devices, at most {limits.DEVICES_PER_NODE}"
        raise Invalid(f"{field}.{name} is {to_number(amount)}: expected {expected}", {"field": f"{field}.{name}"})


def put_node(life: Lifecycle, request: PutNode) -> Node:
    cluster, spec = life.cluster, _check(life.cluster, request)
    node = cluster.nodes.by_name.get(request.node)
    if node is None or node.spec != spec:
        life.ledger.publish(NodePut(*life.ledger.head(), request.node, spec))
        node = cluster.nodes.by_name[request.node]
        life.check_node_holds(node)
        life.expire(list(node.allocations.values()))
    return node


def _check(cluster: Cluster, request: PutNode) -> NodeSpec:
    capacity, devices = parse_needs(request.resources, "resources"), cluster.settings.devices
    for name in devices:
        check_device_count(name, capacity.get(name, 0), "resources")
    for name, numbers in request.unhealthy.items():
        count = capacity.get(name, 0) // WHOLE if name in devices else 0
        if any(number >= count for number in numbers):
            expected = f"the numbers of the node's devices, of which it has {count}"
            raise Invalid(f"unhealthy.{name} is {list(numbers)}: expected {expected}", {"field": f"unhealthy.{name}"})
    low, high = request.dynamic_ports
    if low > high:
        raise Invalid(f"dynamic_ports is [{low}, {high}]: expected the lower one first", {"field": "dynamic_ports"})
    if len(capacity.keys() | cluster.nodes.capacity.keys()) > limits.RESOURCE_NAMES:
        raise LimitExceeded(f"a partition's nodes may have at most {limits.RESOURCE_NAMES} different resources")
    if len(cluster.nodes) >= limits.NODES and request.node not in cluster.nodes.by_name:
        raise LimitExceeded(f"a partition may have at most {limits.NODES} nodes")
    return NodeSpec(
        to_numbers(capacity),
        request.labels,
        request.taints,
        request.reserved_ports,
        request.dynamic_ports,
        {name: numbers for name, numbers in request.unhealthy.items() if numbers},
        request.agent,
        request.address,
    )


def remove_node(life: Lifecycle, node: Node, timed_out: bool = False) -> None:
    life.lose(node)
    life.ledger.publish(NodeRemoved(*life.ledger.head(), node.name, timed_out))


def drain_node(life: Lifecycle, request: DrainNode) -> None:
    node, deadline = find_node(life.cluster, request.node), None
    if request.deadline is not None and not request.undo:
        deadline = life.cluster.now + parse_duration(request.deadline, "deadline")
    set_state(life, node, node.silent, not request.undo, deadline)


def clear_drained(life: Lifecycle, node: Node) -> None:
    """At a drain's deadline. A gang that would fall below its minimum goes whole."""
    for job, seats in by_job(node.allocations.values()).items():
        seats = [seat for seat in seats if seat.departure is None and seat.id in node.allocations]
        whole = job.spec.min_available and len(seats) > job.surplus
        life.give_notice(job, job.members() if whole else seats, "drain", "preempted", job.spec.requeue)


def set_state(life: Lifecycle, node: Node, silent: bool, draining: bool, deadline: float | None) -> None:
    if (node.silent, node.draining, node.drain_deadline) != (silent, draining, deadline):
        life.ledger.publish(NodeState(*life.ledger.head(), node.name, silent, draining, deadline))
        life.check_node_holds(node)
