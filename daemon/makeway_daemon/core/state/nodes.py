"""Nodes, and the log of their changes from which every index catches up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from heapq import heappop, heappush
from typing import TYPE_CHECKING

from makeway_daemon.core.settings import Vector
from makeway_daemon.core.state.room import Layout, Room
from makeway_daemon.core.vectors import add
from makeway_protocol.records import NodeSpec

if TYPE_CHECKING:
    from makeway_daemon.core.placement.reservation import Reservation
    from makeway_daemon.core.state.jobs import Seat

_NO_PORTS: frozenset[int] = frozenset()


class Node:
    """A node's room is seen in four ways, which are one object while nothing is leaving, held or reserved.

    `now` is what is free. `later` is what will be, once those leaving have gone and the holders have started.
    `usable` is free in both, and `open` is that less what is reserved for a starving job.
    """

    __slots__ = (
        *("allocations", "capacity", "drain_deadline", "draining", "holds", "index", "later", "leaving", "name"),
        *("now", "open", "reservation", "silent", "spec", "stamp", "usable"),
    )
    spec: NodeSpec
    capacity: Vector
    now: Room
    later: Room
    usable: Room
    open: Room

    def __init__(self, name: str, index: int) -> None:
        self.name = name
        self.index = index
        self.allocations: dict[int, Seat] = {}
        self.holds: dict[Seat, None] = {}
        self.leaving = 0
        self.reservation: Reservation | None = None
        self.silent = False
        self.draining = False
        self.drain_deadline: float | None = None
        self.stamp = 0

    @property
    def state(self) -> str:
        return "silent" if self.silent else "draining" if self.draining else "ready"

    def staying(self) -> list[Seat]:
        """What `later` is occupied by."""
        return [seat for seat in self.allocations.values() if seat.departure is None] + list(self.holds)

    def empty_room(self, devices: tuple[str, ...]) -> Room:
        low, high = self.spec.dynamic_ports
        layout = Layout(frozenset(self.spec.reserved_ports) or _NO_PORTS, range(low, high + 1), self.spec.unhealthy)
        return Room.empty(self.capacity, devices, layout)

    def recount(self, devices: tuple[str, ...]) -> None:
        self.now = self.later = self.empty_room(devices)
        if self.leaving or self.holds:
            self.later = self.now.copy()
            for seat in self.staying():
                self.later.take(seat.task.shape, seat.devices, seat.ports)
        for seat in self.allocations.values():
            self.now.take(seat.task.shape, seat.devices, seat.ports)
        self.refresh()

    def occupy(self, seat: Seat, sign: int = 1) -> None:
        """Counts a running allocation in, or with a sign of -1 out."""
        shape = seat.task.shape
        self.now.take(shape, seat.devices, seat.ports, sign)
        if self.later is not self.now:
            if seat.departure is None:
                self.later.take(shape, seat.devices, seat.ports, sign)
            self.refresh()
        elif self.reservation:
            self.refresh()

    def promise(self, seat: Seat, sign: int) -> None:
        """Counts a seat into `later` alone, or out of it."""
        if self.later is self.now:
            self.later = self.now.copy()
        self.later.take(seat.task.shape, seat.devices, seat.ports, sign)
        self.refresh()

    def refresh(self) -> None:
        if not (self.leaving or self.holds):
            self.later = self.now
        self.open = self.usable = self.now.meet(self.later) if self.holds else self.now
        if self.reservation:
            self.open = self.usable.copy()
            for shape, count in Counter(self.reservation.shapes[self]).items():
                self.open.set_aside(shape, count)


class Nodes:
    """Each node has a small index, by which it is known in columns and in the log."""

    def __init__(self) -> None:
        self.by_name: dict[str, Node] = {}
        self.by_index: list[Node] = []
        self.capacity: Vector = {}
        self.label_keys: Vector = {}
        self.epoch = 0
        """Rises when a node comes, goes, or changes other than in its room."""
        self.changes = 0
        self._log: list[int] = []
        self._vacant: list[int] = []

    def __iter__(self) -> Iterator[Node]:
        return iter(self.by_name.values())

    def __len__(self) -> int:
        return len(self.by_name)

    def put(self, name: str, spec: NodeSpec, capacity: Vector, devices: tuple[str, ...]) -> Node:
        node = self.by_name.get(name)
        if node is None:
            index = heappop(self._vacant) if self._vacant else len(self.by_index)
            node = self.by_name[name] = Node(name, index)
            self.by_index[index : index + 1] = [node]
        else:
            add(self.capacity, node.capacity.items(), -1)
            add(self.label_keys, ((key, 1) for key in node.spec.labels), -1)
        node.spec, node.capacity = spec, capacity
        add(self.capacity, capacity.items())
        add(self.label_keys, ((key, 1) for key in spec.labels))
        node.recount(devices)
        self.redefined(node)
        return node

    def remove(self, node: Node) -> None:
        """The node stays at its index, with no room, until another takes its place."""
        self.put(node.name, NodeSpec({}), {}, ())
        del self.by_name[node.name]
        heappush(self._vacant, node.index)

    def is_present(self, node: Node) -> bool:
        return self.by_name.get(node.name) is node

    def redefined(self, node: Node) -> None:
        self.epoch += 1
        self.touch(node)

    def touch(self, node: Node) -> None:
        self._log.append(node.index)
        node.stamp = self.changes = self.changes + 1

    def changed_since(self, changes: int) -> Collection[int]:
        behind = self.changes - changes
        if behind > len(self._log):
            return range(len(self.by_index))
        return set(self._log[-behind:]) if behind else ()

    def trim_log(self) -> None:
        """A reader that is further behind than this would look at most nodes anyway."""
        keep = 2 * len(self.by_index) + 1024
        if len(self._log) > 2 * keep:
            del self._log[:-keep]
