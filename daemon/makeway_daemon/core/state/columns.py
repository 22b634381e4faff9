"""The nodes as NumPy columns, for the questions that concern all of them. Brought up to date when asked."""

from collections.abc import Callable, Iterator

import numpy as np

from makeway_daemon.core.state.nodes import Node, Nodes
from makeway_daemon.core.state.shapes import Filter, Shape
from makeway_daemon.core.vectors import Array, grown
from makeway_protocol.requests import ANY_USER
from makeway_protocol.selectors import Selector

_CACHED_MASKS = 256
_CACHED_LABELS = 256


class Column:
    __slots__ = ("changes", "values")

    def __init__(self, dtype: type) -> None:
        self.values: Array = np.zeros(0, dtype)
        self.changes = 0

    def current(self, nodes: Nodes, read: Callable[[Node], int]) -> Array:
        by_index = nodes.by_index
        if self.changes != nodes.changes:
            if len(self.values) < len(by_index):
                self.values = grown(self.values, 2 * len(by_index))
            changed = nodes.changed_since(self.changes) if self.changes else range(len(by_index))
            if len(changed) > 8:
                self.values[list(changed)] = [read(by_index[index]) for index in changed]
            else:
                for index in changed:
                    self.values[index] = read(by_index[index])
            self.changes = nodes.changes
        return self.values[: len(by_index)]


class Categories:
    """A column of values that repeat, such as one label's. `values[code]` is the value, and code 0 is None."""

    def __init__(self, nodes: Nodes, read: Callable[[Node], object]) -> None:
        self._nodes, self._read = nodes, read
        self._column = Column(np.int32)
        self._epoch = -1
        self._codes: Array = np.zeros(0, np.int32)
        self._code_of: dict[object, int] = {None: 0}
        self.values: list[object] = [None]

    def codes(self) -> Array:
        if self._epoch != self._nodes.epoch:
            self._codes, self._epoch = self._column.current(self._nodes, self._encode), self._nodes.epoch
        return self._codes

    def among(self, values: tuple[str, ...]) -> Array:
        codes = self.codes()
        wanted = np.zeros(len(self.values), bool)
        wanted[[self._code_of[value] for value in values if value in self._code_of]] = True
        return wanted[codes]

    def _encode(self, node: Node) -> int:
        value = self._read(node)
        if value not in self._code_of:
            self._code_of[value] = len(self.values)
            self.values.append(value)
        return self._code_of[value]


class Columns:
    def __init__(self, nodes: Nodes) -> None:
        self.nodes = nodes
        self._amounts: dict[tuple[str, str], Column] = {}
        self._labels: dict[str, Categories] = {}
        self._states = Categories(nodes, lambda node: node.state if nodes.is_present(node) else None)
        self._taints = Categories(nodes, lambda node: node.spec.taints or None)
        self._agents = Categories(nodes, lambda node: node.spec.agent)
        self._no_label = Categories(nodes, lambda node: None)
        self._fixed: dict[object, Array] = {}
        self._epoch = -1

    def most(self, name: str) -> Array:
        """The most of a resource that one instance could get on each node, reservations aside."""
        return self._amount("most", name, lambda node: node.usable.most.get(name, 0))

    def free(self, name: str) -> Array:
        return self._amount("free", name, lambda node: node.usable.free.get(name, 0))

    def later(self, name: str) -> Array:
        return self._amount("later", name, lambda node: node.later.free.get(name, 0))

    def capacity(self, name: str) -> Array:
        return self._until_redefined(
            name, lambda: self._amount("capacity", name, lambda node: node.capacity.get(name, 0))
        )

    def label(self, key: str) -> Categories:
        if key not in self.nodes.label_keys:
            return self._no_label
        if key not in self._labels:
            if len(self._labels) >= _CACHED_LABELS:
                self._labels.clear()
            self._labels[key] = Categories(self.nodes, lambda node: node.spec.labels.get(key))
        return self._labels[key]

    def present(self) -> Array:
        result: Array = self._states.codes() != 0
        return result

    def count_states(self) -> dict[str, int]:
        return {state: int(np.count_nonzero(self._states.among((state,)))) for state in ("ready", "draining", "silent")}

    def eligible(self, node_filter: Filter) -> Array:
        """Which nodes pass. The result is shared: do not write to it."""

        def compute() -> Array:
            passing = self.present()
            for _, failing in self.failures(node_filter):
                passing &= ~failing
            return passing

        return self._until_redefined(node_filter, compute)

    def fitting(self, shape: Shape) -> Array:
        """Eligible nodes with room in every resource. Ports and reservations are left to `Room.fits`."""
        mask = self.eligible(shape.filter).copy()
        for name, amount in shape.items:
            mask &= self.most(name) >= amount
        return mask

    def headcount(self, shape: Shape, amounts: Callable[[str], Array], most: int) -> Array:
        """An upper bound on how many instances each node could take out of these amounts."""
        one_each = shape.token or any(shape.ports.values())
        counts: Array = self.eligible(shape.filter) * (1 if one_each else most)
        for name, amount in shape.items:
            counts = np.minimum(counts, np.maximum(amounts(name), 0) // amount)
        return counts

    def failures(self, node_filter: Filter) -> Iterator[tuple[str, Array]]:
        """Each test with the nodes that fail it, in the order in which a filtered node is counted."""
        if node_filter.required_node is not None:
            others = np.ones(len(self.nodes.by_index), bool)
            if node := self.nodes.by_name.get(node_filter.required_node):
                others[node.index] = False
            yield "required_node", others
        yield from self._untolerated(node_filter.tolerations)
        for selector in node_filter.selectors:
            yield selector.text, ~self._matching(selector)
        if user := node_filter.agent_for:
            yield "no agent", self._agents.codes() == 0
            yield "agent of another user", ~self._agents.among((ANY_USER, user))
        for state in ("draining", "silent"):
            yield state, self._states.among((state,))

    def _untolerated(self, tolerations: frozenset[str]) -> Iterator[tuple[str, Array]]:
        codes = self._taints.codes()
        firsts = [
            next((taint for taint in taints if taint not in tolerations), None) if isinstance(taints, tuple) else None
            for taints in self._taints.values
        ]
        for taint in dict.fromkeys(filter(None, firsts)):
            yield f"taint {taint}", np.array([first == taint for first in firsts])[codes]

    def _matching(self, selector: Selector) -> Array:
        label = self.label(selector.key)
        matching: Array = label.codes() != 0 if selector.values is None else label.among(selector.values)
        return ~matching if selector.negated else matching

    def _until_redefined(self, key: object, compute: Callable[[], Array]) -> Array:
        if self._epoch != self.nodes.epoch or len(self._fixed) >= _CACHED_MASKS:
            self._fixed, self._epoch = {}, self.nodes.epoch
        if key not in self._fixed:
            self._fixed[key] = compute()
        return self._fixed[key]

    def _amount(self, view: str, name: str, read: Callable[[Node], int]) -> Array:
        if name not in self.nodes.capacity:
            return np.zeros(len(self.nodes.by_index), np.int64)
        column = self._amounts.get((view, name)) or self._amounts.setdefault((view, name), Column(np.int64))
        return column.current(self.nodes, read)
