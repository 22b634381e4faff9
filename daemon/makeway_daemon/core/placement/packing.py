"""Where work on a node with devices does the least harm to the asks that are likely to follow.

A node is worth the device capacity that typical asks could still use on it. The best place for an instance is the one
where that worth falls least, and that leaves the smallest sliver of a device
for which no ask will come. What is typical is learnt from the asks seen so far.
"""

from collections import Counter
from math import exp

import numpy as np

from makeway_daemon.core.state.columns import Column
from makeway_daemon.core.state.nodes import Node, Nodes
from makeway_daemon.core.state.shapes import Shape
from makeway_daemon.core.vectors import Array
from makeway_protocol.quantities import WHOLE

_Needs = tuple[tuple[str, int], ...]
_State = tuple[tuple[int, ...], tuple[int, ...]]
"""The free shares of a node's devices, sorted, and its other free amounts."""

_TYPICAL = 128
_OTHER_RESOURCES = 4
_MEMORY = 20_000
"""After this many asks, the older ones count half."""
_CACHED_SCORES = 500_000
_BATCH = 2_000
_BLEND = 0.25
"""The part of a node's worth that is what one ask could choose from, rather than what a run of them could use."""
_PATIENCE = 60
"""For how many asks a part-used device is expected to wait for a share that suits it."""
_COMMON_SHARES = 16


class Packer:
    """For one device resource."""

    def __init__(self, nodes: Nodes, resource: str) -> None:
        self.nodes = nodes
        self.resource = resource
        self.epoch = 0
        self._seen: dict[_Needs, float] = {}
        self._count = 0
        self._learn_at = 0
        self._others: list[str] = []
        self._forget_states()

    def observe(self, shape: Shape) -> None:
        self._seen[shape.items] = self._seen.get(shape.items, 0) + 1
        self._count += 1

    def refresh(self) -> None:
        """Learns again when enough is new, since that costs every score."""
        if self._count >= self._learn_at:
            self._learn()
        elif self._scored > _CACHED_SCORES:
            self._forget_states()

    def scores(self, shape: Shape, indexes: list[int] | Array) -> Array:
        states = self._column.current(self.nodes, self._number)[indexes]
        known = self._scores.setdefault(shape.items, {})
        distinct, inverse = np.unique(states, return_inverse=True) if len(states) > 64 else (states, slice(None))
        numbers = distinct.tolist()
        unknown = [number for number in dict.fromkeys(numbers) if number not in known]
        for start in range(0, len(unknown), _BATCH):
            known.update(self._rate(shape, unknown[start : start + _BATCH]))
        self._scored += len(unknown)
        result: Array = np.array([known[number][0] for number in numbers])[inverse]
        return result

    def preferred_share(self, shape: Shape, node: Node) -> int | None:
        """What is free on the device that a share should go on."""
        best = self._scores.get(shape.items, {}).get(self._number(node))
        return best[1] if best else None

    def _forget_states(self) -> None:
        self.epoch += 1
        self._column = Column(np.int32)
        self._numbers: dict[_State, int] = {}
        self._states: list[_State] = []
        self._scores: dict[_Needs, dict[int, tuple[float, int]]] = {}
        self._scored = 0

    def _number(self, node: Node) -> int:
        room = node.usable
        state = tuple(sorted(room.shares.get(self.resource, ()))), tuple([room.free.get(n, 0) for n in self._others])
        number = self._numbers.get(state)
        if number is None:
            number = self._numbers[state] = len(self._states)
            self._states.append(state)
        return number

    def _learn(self) -> None:
        ranked = sorted(self._seen.items(), key=lambda entry: -entry[1])
        if self._count >= _MEMORY:
            self._seen, self._count = {needs: count / 2 for needs, count in ranked[: _MEMORY // 10]}, self._count // 2
        self._learn_at = self._count + max(self._count // 2, 1)
        typical = [(dict(needs), count) for needs, count in ranked if self.resource in dict(needs)][:_TYPICAL]
        typical = typical or [({self.resource: WHOLE}, 1)]
        names = dict.fromkeys(name for needs, _ in typical for name in needs if name != self.resource)
        self._others = list(names)[:_OTHER_RESOURCES]
        self._weights = np.array([count for _, count in typical]) / sum(count for _, count in typical)
        self._wanted = np.array([needs[self.resource] for needs, _ in typical], float)
        self._other_needs = [np.array([needs.get(name, 0) for needs, _ in typical], float) for name in self._others]
        # By a device's free share and a typical ask: how much of that share the ask could use, and how many times.
        free, unit = np.arange(WHOLE + 1)[:, None], np.minimum(self._wanted, WHOLE)
        self._within_reach = np.where(free >= unit, free, 0.0)
        self._consumable = free // unit * unit
        shares = Counter[int]()
        for (needs, _), weight in zip(typical, self._weights.tolist(), strict=True):
            if needs[self.resource] < WHOLE:
                shares[needs[self.resource]] += weight
        self._slivers = _slivers(shares)
        self._forget_states()

    def _rate(self, shape: Shape, numbers: list[int]) -> dict[int, tuple[float, int]]:
        need = shape.needs.get(self.resource, 0)
        share, devices = min(need, WHOLE), -(-need // WHOLE)
        states = [self._states[number] for number in numbers]
        width = max(len(shares) for shares, _ in states)
        rows = np.array([(0,) * (width - len(shares)) + shares for shares, _ in states], int).clip(0)
        others = np.array([amounts for _, amounts in states], float)
        reach, consumable = self._within_reach[rows].sum(1), self._consumable[rows].sum(1)
        before = self._worth(reach, consumable, others)
        # One option for each distinct device that could take the share.
        options = [
            (position, free)
            for position, (shares, _) in enumerate(states)
            for free in ([free for free in dict.fromkeys(shares) if free >= share] if 0 < need < WHOLE else [share])
        ]
        at, old = np.array(options).T
        after = self._worth(
            reach[at] + devices * (self._within_reach[old - share] - self._within_reach[old]),
            consumable[at] + devices * (self._consumable[old - share] - self._consumable[old]),
            others[at] - [shape.needs.get(name, 0) for name in self._others],
        )
        # Between equal losses, the fuller node.
        slivers = self._slivers[old - share] - self._slivers[old]
        losses = (before[at] - after + slivers + rows.sum(1)[at] * 1e-4) / WHOLE
        best: dict[int, tuple[float, int]] = {}
        for (position, free), loss in zip(options, losses.round(9).tolist(), strict=True):
            best[numbers[position]] = min((loss, free), best.get(numbers[position], (loss, free)))
        return best

    def _worth(self, reach: Array, consumable: Array, others: Array) -> Array:
        """The mean, over typical asks, of the capacity that one could choose from and that a run of them could use."""
        count = consumable // self._wanted
        for position, needs in enumerate(self._other_needs):
            count = np.minimum(count, (others[:, position, None].clip(0) + 0.5) // np.maximum(needs, 1e-9))
        usable = _BLEND * reach * (count >= 1) + (1 - _BLEND) * count * self._wanted
        result: Array = (usable * self._weights).sum(1)
        return result


def _slivers(shares: Counter[int]) -> Array:
    """By a device's free share: how much of it is likely never to be used, given how common each share is."""
    chances = [(share, 1 - exp(-_PATIENCE * weight)) for share, weight in shares.most_common(_COMMON_SHARES)]
    wasted = [0.0] * (WHOLE + 1)
    for free in range(1, WHOLE if chances else 0):
        expected, unfilled = 0.0, 1.0
        for left, chance in sorted([(wasted[free - share], chance) for share, chance in chances if share <= free]):
            expected, unfilled = expected + unfilled * chance * left, unfilled * (1 - chance)
        wasted[free] = expected + unfilled * free
    return np.array(wasted)
