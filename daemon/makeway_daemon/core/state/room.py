"""What is free on one node. Placement, preemption and explanations all ask this one class whether an instance fits."""

from collections import Counter
from collections.abc import Collection, Mapping
from itertools import chain, islice
from typing import NamedTuple

from makeway_daemon.core.settings import Vector
from makeway_daemon.core.state.shapes import Shape
from makeway_protocol.quantities import WHOLE

Devices = dict[str, list[int]] | None
Ports = dict[str, int] | None

DYNAMIC_PORTS = "dynamic ports"
ONE_PER_NODE = "one per node"


class Layout(NamedTuple):
    """What allocations do not change."""

    reserved_ports: frozenset[int]
    dynamic_ports: range
    unhealthy: Mapping[str, tuple[int, ...]]


class Room:
    """`free` is the total of each resource. `most` is the most that one instance could get: less, for devices."""

    __slots__ = ("dynamic_free", "free", "layout", "most", "shares", "taken")

    def __init__(
        self, free: Vector, shares: dict[str, list[int]], taken: set[int | str], dynamic_free: int, layout: Layout
    ) -> None:
        self.free = free
        self.shares = shares
        self.taken = taken
        self.dynamic_free = dynamic_free
        self.layout = layout
        self.most = free
        if shares:
            self._measure()

    @classmethod
    def empty(cls, capacity: Vector, devices: tuple[str, ...], layout: Layout) -> "Room":
        free, shares = dict(capacity), {}
        for name in devices:
            if name in capacity:
                out = layout.unhealthy.get(name, ())
                shares[name] = [0 if number in out else WHOLE for number in range(capacity[name] // WHOLE)]
                free[name] = sum(shares[name])
        reserved = sum(port in layout.dynamic_ports for port in layout.reserved_ports)
        return cls(free, shares, set(), len(layout.dynamic_ports) - reserved, layout)

    def copy(self) -> "Room":
        shares = {name: row.copy() for name, row in self.shares.items()} if self.shares else self.shares
        return Room(self.free.copy(), shares, self.taken.copy(), self.dynamic_free, self.layout)

    def meet(self, other: "Room") -> "Room":
        """What is free in both."""
        free = {name: min(amount, other.free.get(name, 0)) for name, amount in self.free.items()}
        shares = {name: list(map(min, row, other.shares[name])) for name, row in self.shares.items()}
        lost = self.count_dynamic(other.taken - self.taken) if other.taken else 0
        return Room(free, shares, self.taken | other.taken, self.dynamic_free - lost, self.layout)

    def fits(self, shape: Shape) -> bool:
        most = self.most
        for name, amount in shape.items:
            if most.get(name, 0) < amount:
                return False
        return not (shape.claims and self.lacking_ports(shape))

    def lacks(self, shape: Shape) -> list[str]:
        """Every dimension in which the instance does not fit."""
        short = [name for name, amount in shape.items if self.most.get(name, 0) < amount]
        return short + list(self.lacking_ports(shape)) if shape.claims else short

    def lacking_ports(self, shape: Shape) -> dict[str, int | str | None]:
        """The dimensions other than resources that are short, each with the port or token in the way."""
        short: dict[str, int | str | None] = {
            f"port {label}={port}": port for label, port in shape.ports.items() if port and not self.is_free(port)
        }
        if shape.dynamic and self.dynamic_shortfall(shape) > 0:
            short[DYNAMIC_PORTS] = None
        if shape.token in self.taken:
            short[ONE_PER_NODE] = shape.token
        return short

    def dynamic_shortfall(self, shape: Shape) -> int:
        static = sum(self._is_dynamic(port) and port not in self.taken for port in shape.ports.values())
        return shape.dynamic + static - self.dynamic_free

    def is_free(self, port: int) -> bool:
        return port not in self.taken and port not in self.layout.reserved_ports

    def admits(self, shape: Shape, devices: Devices, ports: Ports) -> bool:
        """Whether the instance fits with just these devices and ports."""
        if any(self.free.get(name, 0) < amount for name, amount in shape.items) or shape.token in self.taken:
            return False
        for name, numbers in (devices or {}).items():
            row, share = self.shares.get(name, []), min(shape.needs[name], WHOLE)
            if any(number >= len(row) or row[number] < share for number in numbers):
                return False
        return not ports or all(map(self.is_free, ports.values()))

    def pick_devices(self, shape: Shape, preferred: int | None = None) -> Devices:
        """A share goes on a device that has `preferred` free, or else on the fullest that can take it."""
        picked = {}
        for name, row in self.shares.items():
            if (amount := shape.needs.get(name, 0)) >= WHOLE:
                picked[name] = [number for number, share in enumerate(row) if share == WHOLE][: amount // WHOLE]
            elif amount:
                fitting = [share for share in row if share >= amount]
                picked[name] = [row.index(preferred if preferred in fitting else min(fitting))] if fitting else []
        return picked or None

    def pick_ports(self, shape: Shape, given: Ports = None, avoid: Collection[int] = ()) -> Ports:
        if not shape.ports:
            return None
        ports, span = shape.ports | (given or {}), self.layout.dynamic_ports
        # Starting past the ports in use finds a free one at once, however many there are.
        start, fixed = min(len(self.taken), len(span)), {*ports.values(), *avoid}
        spare = (port for port in chain(span[start:], span[:start]) if port not in fixed and self.is_free(port))
        return {label: port or next(spare, 0) for label, port in ports.items()}

    def take(self, shape: Shape, devices: Devices, ports: Ports, sign: int = 1) -> None:
        """With a sign of -1, gives back. For a simple shape the sign may be any count."""
        free = self.free
        for name, amount in shape.items:
            free[name] = free.get(name, 0) - amount * sign
        if self.shares:
            for name, numbers in (devices or {}).items():
                self._take_devices(name, numbers, min(shape.needs[name], WHOLE) * sign)
            self._measure()
        if shape.claims:
            claimed = claims_of(shape, ports)
            changed = claimed - self.taken if sign > 0 else claimed & self.taken
            self.taken ^= changed
            self.dynamic_free -= self.count_dynamic(changed) * sign

    def seat(self, shape: Shape) -> tuple[Devices, Ports]:
        """Takes room for one instance, as far as there is any."""
        devices, ports = self.pick_devices(shape), self.pick_ports(shape)
        self.take(shape, devices, ports)
        return devices, ports

    def seat_all(self, shapes: list[Shape]) -> tuple[list[tuple[Devices, Ports]], list[str]]:
        """The devices and ports that several instances would get, and what is short. Takes nothing."""
        if len(shapes) == 1:
            return [(self.pick_devices(shapes[0]), self.pick_ports(shapes[0]))], self.lacks(shapes[0])
        room, short = self.copy(), list[str]()
        places: list[tuple[Devices, Ports]] = [(None, None)] * len(shapes)

        def hardest_first(position: int) -> tuple[list[int], int]:
            shape = shapes[position]
            return [-shape.needs.get(name, 0) for name in self.shares], shape.dynamic - len(shape.ports)

        static = {port for shape in shapes for port in shape.ports.values() if port}
        for position in sorted(range(len(shapes)), key=hardest_first):
            shape = shapes[position]
            short += room.lacks(shape)
            places[position] = devices, ports = room.pick_devices(shape), room.pick_ports(shape, avoid=static)
            if ports and not all(ports.values()):
                short.append(DYNAMIC_PORTS)
            room.take(shape, devices, ports)
        return places, short

    def holds_all(self, shapes: list[Shape]) -> bool:
        counts, wanted = Counter(shapes), Counter[str]()
        for shape, count in counts.items():
            wanted.update({name: amount * count for name, amount in shape.items})
        if any(self.free.get(name, 0) < amount for name, amount in wanted.items()):
            return False
        return all(map(self.is_simple, counts)) or not self.seat_all(shapes)[1]

    def is_simple(self, shape: Shape) -> bool:
        """Whether sums say all there is to say: it needs no port and none of these devices."""
        return not shape.claims and self.shares.keys().isdisjoint(shape.needs)

    def fill(self, shape: Shape, most: int) -> int:
        """Seats as many instances as fit, up to `most`."""
        if self.is_simple(shape):
            count = max(min([most, *(self.free.get(name, 0) // amount for name, amount in shape.items)]), 0)
            self.take(shape, None, None, count)
            return count
        count = 0
        while count < most and self.fits(shape):
            self.seat(shape)
            count += 1
        return count

    def set_aside(self, shape: Shape, count: int) -> None:
        """Keeps for some instances as much of what they need as is free so far."""
        if self.is_simple(shape):
            self.take(shape, None, None, count)
            return
        for _ in range(count):
            devices = {
                name: list(islice(sorted(range(len(row)), key=row.__getitem__, reverse=True), -(-amount // WHOLE)))
                for name, row in self.shares.items()
                if (amount := shape.needs.get(name))
            }
            self.take(shape, devices, self.pick_ports(shape))

    def count_dynamic(self, claimed: set[int | str]) -> int:
        return sum(map(self._is_dynamic, claimed))

    def _is_dynamic(self, port: int | str) -> bool:
        return isinstance(port, int) and port in self.layout.dynamic_ports and port not in self.layout.reserved_ports

    def _take_devices(self, name: str, numbers: list[int], share: int) -> None:
        row = self.shares.get(name, [])
        for number in numbers:
            if number in self.layout.unhealthy.get(name, ()):
                self.free[name] += share  # the device is already left out of the total
            elif number < len(row):
                row[number] -= share

    def _measure(self) -> None:
        self.most = most = self.free.copy()
        for name, row in self.shares.items():
            most[name] = min(most[name], row.count(WHOLE) * WHOLE or max(row, default=0))


def claims_of(shape: Shape, ports: Ports) -> set[int | str]:
    claimed: set[int | str] = set(ports.values()) if ports else set()
    return claimed | {shape.token} if shape.token else claimed
