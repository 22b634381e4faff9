"""What sums cannot tell the search for victims: whether enough single devices come free."""

from collections.abc import Hashable
from math import ceil, inf

from makeway_daemon.core.preemption.pieces import Piece
from makeway_daemon.core.state.jobs import Seat
from makeway_daemon.core.state.nodes import Node
from makeway_daemon.core.state.room import Room
from makeway_daemon.core.state.shapes import Shape
from makeway_protocol.quantities import WHOLE


def without(room: Room, node: Node, pieces: list[Piece]) -> Room:
    room = room.copy()
    for seat in dict.fromkeys(seat for piece in pieces for seat in piece.on(node)):
        room.take(seat.task.shape, seat.devices, seat.ports, -1)
    return room


class DeviceNeed:
    """For an instance that lacks these device resources on a node."""

    def __init__(self, node: Node, room: Room, shape: Shape, names: list[str], pieces: list[Piece]) -> None:
        self.node, self.room, self.shape, self.names = node, room, shape, names
        seats = dict.fromkeys(seat for piece in pieces for seat in piece.on(node))
        # For each device: what is free, and its holders, the largest first, each with the part of a victim it is.
        self._devices: dict[str, list[tuple[int, list[tuple[int, float, Seat]]]]] = {}
        for name in names:
            devices = self._devices[name] = [(free, []) for free in room.shares[name]]
            for seat in sorted(seats, key=lambda seat: -seat.task.shape.needs.get(name, 0)):
                numbers = (seat.devices or {}).get(name, ())
                for number in (number for number in numbers if number < len(devices)):
                    part = 1 / len(numbers) if seat.id else 0
                    devices[number][1].append((min(seat.task.shape.needs[name], WHOLE), part, seat))

    def is_met(self, chosen: list[Piece]) -> bool:
        return without(self.room, self.node, chosen).fits(self.shape)

    def fewest_more(self, chosen: list[Piece], left: list[Piece]) -> float:
        """A lower bound on the victims still needed from among those `left`."""
        gone, fewest = {seat for piece in chosen for seat in piece.on(self.node)}, 0.0
        available = {seat for piece in left for seat in piece.on(self.node)} - gone
        for name, devices in self._devices.items():
            need, costs = self.shape.needs[name], []
            for free, holders in devices:
                lack, cost = min(need, WHOLE) - free - sum(share for share, _, seat in holders if seat in gone), 0.0
                for share, part, seat in holders:
                    if lack > 0 and seat in available:
                        lack, cost = lack - share, cost + part
                costs.append(cost if lack <= 0 else inf)
            fewest = max(fewest, sum(sorted(costs)[: -(-need // WHOLE)]))
        return fewest if fewest == inf else ceil(fewest - 1e-9)

    def kind(self, seats: list[Seat]) -> Hashable:
        """Whole devices are all alike, on a node where all are sound. Shares are known by their device."""
        kind = []
        for name in self.names:
            for seat in seats:
                if held := (seat.devices or {}).get(name):
                    amount, is_sound = seat.task.shape.needs[name], not self.node.spec.unhealthy
                    is_alike = amount >= WHOLE and is_sound and max(held) < len(self.room.shares[name])
                    kind.append((name, amount, () if is_alike else tuple(held)))
        return tuple(kind)
