"""Finds the seats of instances that already run, without changing anything."""

from makeway_daemon.core.state.cluster import Cluster
from makeway_daemon.core.state.jobs import Job
from makeway_daemon.core.state.nodes import Node
from makeway_daemon.core.state.room import Devices, Ports, Room
from makeway_daemon.core.state.shapes import Shape
from makeway_protocol.errors import Conflict, Invalid, NotFound, shown
from makeway_protocol.quantities import WHOLE
from makeway_protocol.records import TaskSpec
from makeway_protocol.requests import Ask, Running, Task

Place = tuple[Node, Devices, Ports]


def plan_adoption(
    cluster: Cluster, ask: Ask, job: Job | None, additions: list[tuple[Task, TaskSpec, Shape]]
) -> dict[str, list[Place]]:
    rooms: dict[Node, Room] = {}
    entries = []
    for task, _, shape in additions:
        if job and task.name in job.tasks:
            continue
        field = f"tasks[{ask.tasks.index(task)}].running_on"
        if len(task.running_on) > task.count:
            raise Invalid(f"{field} has {len(task.running_on)} entries: expected at most count, {task.count}")
        for entry in task.running_on:
            entries.append((task.name, shape, Running(entry) if isinstance(entry, str) else entry, field))
    # Those that name their devices and ports go first, so that the others are given what is left.
    places: dict[int, Place] = {}
    for position in sorted(range(len(entries)), key=lambda at: not (entries[at][2].devices or entries[at][2].ports)):
        _, shape, running, field = entries[position]
        node = cluster.nodes.by_name.get(running.node)
        if node is None:
            raise NotFound(f"{field} names {running.node!r}, and there is no such node", {"field": field})
        if node not in rooms:
            rooms[node] = node.now.copy()
        places[position] = (node, *_take(rooms[node], shape, running, field))
    result: dict[str, list[Place]] = {}
    for position, (name, *_) in enumerate(entries):
        result.setdefault(name, []).append(places[position])
    return result


def _take(room: Room, shape: Shape, running: Running, field: str) -> tuple[Devices, Ports]:
    if not room.fits(shape):
        raise Conflict(f"{field} names {running.node!r}, which lacks {', '.join(room.lacks(shape))}", {"field": field})
    if not (running.devices or running.ports):
        return room.seat(shape)
    devices = room.pick_devices(shape) or {}
    for name, numbers in (running.devices or {}).items():
        expected = -(-shape.needs[name] // WHOLE) if name in devices else 0
        if not expected == len(numbers) == len(set(numbers)):
            raise Invalid(f"{field} has {name} devices {shown(numbers)}: expected {expected} different numbers")
        if numbers:
            devices[name] = list(numbers)
    for label, port in (running.ports or {}).items():
        if not port or shape.ports.get(label) not in (0, port):
            raise Invalid(f"{field} has port {label}={port}: expected one of the task's, {shown(shape.ports)}")
    ports = room.pick_ports(shape, running.ports)
    if not room.admits(shape, devices, ports) or len(set((ports or {}).values())) < len(shape.ports):
        raise Conflict(f"{field} names a device or port on {running.node!r} that is not free", {"field": field})
    room.take(shape, devices, ports)
    return devices or None, ports
