"""Which nodes could make room, cheapest first, by bounds that never rule out a node that would work."""

from bisect import bisect_left
from collections.abc import Iterator
from math import inf
from typing import NamedTuple

import numpy as np

from makeway_daemon.core.placement.ranking import tightness
from makeway_daemon.core.preemption.census import Census
from makeway_daemon.core.preemption.claims import NOBODY, RANKS, Claim, Rank
from makeway_daemon.core.preemption.pieces import is_borrowing
from makeway_daemon.core.settings import Vector
from makeway_daemon.core.state.nodes import Node
from makeway_daemon.core.state.queues import Tier
from makeway_daemon.core.state.shapes import Shape
from makeway_daemon.core.vectors import Array, ascending

THOROUGH = 32
"""The count of victims is exact over at least this many nodes of the best rank."""
_ROUNDING = 1 + 1e-9
_UNREACHABLE = np.iinfo(np.int32).max


class Prospect(NamedTuple):
    """No later node has a plan of a lower rank. Without a node, this only announces the rank to come."""

    rank: Rank
    fewest: float
    """A search that has a plan of this rank with so few victims may stop."""
    node: Node | None


class Reach:
    """The tiers that a claim might take from, as levels of rising rank."""

    def __init__(self, census: Census, claim: Claim) -> None:
        self.census, self.claim, self.cluster = census, claim, claim.cluster
        ranks: dict[Tier, Rank] = {}
        for tier in (
            filter(None, self.cluster.tiers) if claim.reaches_other_leaves() else claim.job.queue.tiers.values()
        ):
            reason = claim.against_tier(tier, None)
            if reason in RANKS and is_borrowing(claim, tier, reason, ()):
                ranks[tier] = (RANKS[reason], tier.job_priority, tier.task_priority)
        for task in claim.job.tasks.values():
            if task.tier and (task.ready > task.finished or task.holds) and claim.against(task, None) in RANKS:
                ranks.setdefault(task.tier, (RANKS["task_priority"], claim.job.priority, task.spec.priority))
        self.tiers = ranks
        self.ranks = sorted(set(ranks.values()))
        if ranks:
            levels = {rank: level for level, rank in enumerate(self.ranks)}
            self._level_of = np.full(len(self.cluster.tiers), _UNREACHABLE, np.int32)
            self._level_of[[tier.number for tier in ranks]] = [levels[rank] for rank in ranks.values()]

    def amounts(self, name: str, level: int) -> Array:
        """What each node would have with every seat up to this level gone."""
        result: Array = self.cluster.columns.later(name).copy()
        for number in range(self.census.shard_count if level >= 0 else 0):
            span, shard = self.census.span(number), self.census.shard(number)
            rows = np.flatnonzero(self._level_of[shard.tier] <= level)
            result[span] += (shard.totals(rows, name, span.stop - span.start) * _ROUNDING).astype(np.int64)
        return result

    def prospects(self, shape: Shape, allowed: Array, may_fit: bool, at_least: Vector) -> Iterator[Prospect]:
        """`may_fit`: some node may need no victim. `at_least` must be freed on the node, whatever room it has."""
        unseen = allowed.copy()
        if may_fit and not at_least:
            yield from self._free_nodes(shape, unseen)
        count, first = self.census.shard_count, self.census.favourite
        shards = [(first + step) % count for step in range(count)]

        def has_new(level: int) -> bool:
            return any(len(self._scan(number, level, shape, unseen, at_least)[0]) for number in shards)

        level = 0
        while level < len(self.ranks):
            rank, seen = self.ranks[level], 0
            for number in shards:
                yield Prospect(rank, inf if seen >= THOROUGH else -1, None)
                indexes, rows, lacks = self._scan(number, level, shape, unseen, at_least)
                if len(indexes):
                    unseen[indexes] = False
                    seen += len(indexes)
                    yield from self._in_order(number, rank, indexes, rows, lacks)
            if level + 1 < len(self.ranks):
                yield Prospect(self.ranks[level + 1], -1, None)
            if level + 1 == len(self.ranks) or not has_new(len(self.ranks) - 1):
                return
            level = bisect_left(range(len(self.ranks) - 1), True, lo=level + 1, key=has_new)

    def _free_nodes(self, shape: Shape, allowed: Array) -> Iterator[Prospect]:
        """Those with room at once go first. A node stays unseen, since its ports or devices may yet need victims."""
        columns, fitting = self.cluster.columns, allowed.copy()
        for name, amount in shape.items:
            fitting &= columns.later(name) >= amount
        if len(indexes := np.flatnonzero(fitting)):
            keys = np.abs(tightness(self.cluster, shape, indexes)) + 1e3 * ~columns.fitting(shape)[indexes]
            for index in ascending(indexes, keys):
                yield Prospect(NOBODY, 0, self.cluster.nodes.by_index[index])

    def _scan(
        self, number: int, level: int, shape: Shape, unseen: Array, at_least: Vector
    ) -> tuple[Array, Array, dict[str, Array]]:
        span = self.census.span(number)
        able, lacks = unseen[span], dict[str, Array]()
        if not able.any():
            return np.zeros(0, np.intp), able, lacks
        shard = self.census.shard(number)
        rows = (self._level_of[shard.tier] <= level).nonzero()[0]
        for name, amount in shape.items:
            lack = amount - self.cluster.columns.later(name)[span]
            lacks[name] = lack = np.maximum(lack, float(at_least[name])) if name in at_least else lack
            able = able & (shard.totals(rows, name, len(able)) * _ROUNDING >= lack)
        return able.nonzero()[0] + span.start, rows, lacks

    def _in_order(
        self, number: int, rank: Rank, indexes: Array, rows: Array, lacks: dict[str, Array]
    ) -> Iterator[Prospect]:
        """By the fewest victims that could do, and then the newest work. A few nodes are all looked at."""
        by_index, shard = self.cluster.nodes.by_index, self.census.shard(number)
        if len(indexes) <= THOROUGH:
            yield from (Prospect(rank, -1, by_index[index]) for index in indexes.tolist())
            return
        tiers = [tier for tier, its_rank in self.tiers.items() if its_rank <= rank]
        local, fewest = indexes - shard.first, np.zeros(len(indexes))
        for name, lack in lacks.items():
            biggest = max(tier.biggest.get(name, 1) for tier in tiers)
            fewest = np.maximum(fewest, np.ceil(lack[local] / biggest))
        if any(tier.held for tier in tiers):
            fewest *= [not by_index[index].holds for index in indexes.tolist()]
        newest = np.zeros(self.census.span(number).stop - shard.first)
        np.maximum.at(newest, shard.node[rows], shard.newest[rows])
        for position in np.lexsort((-newest[local], fewest)):
            yield Prospect(rank, fewest[position], by_index[indexes[position]])
