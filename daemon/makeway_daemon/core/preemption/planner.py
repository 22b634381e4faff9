"""Searches the nodes for the cheapest plan, for one instance or for all that a gang lacks."""

from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count, islice

import numpy as np

from makeway_daemon.core.placement.domains import Lineup, Within, domains, named, room_by_value
from makeway_daemon.core.placement.gangs import hardest_first
from makeway_daemon.core.placement.reservations import Reservations
from makeway_daemon.core.preemption.census import SHARD_NODES, Census
from makeway_daemon.core.preemption.claims import NOBODY, Claim, Rank
from makeway_daemon.core.preemption.draft import Draft, Offer, Plan
from makeway_daemon.core.preemption.prospects import THOROUGH, Prospect, Reach
from makeway_daemon.core.settings import Vector
from makeway_daemon.core.state.cluster import Cluster
from makeway_daemon.core.state.jobs import Seat, Task
from makeway_daemon.core.state.nodes import Node
from makeway_daemon.core.state.shapes import Shape
from makeway_daemon.core.vectors import Array

_DOMAINS_TRIED = 32
_DOMAINS_COMPARED = 4
_LEVELS_SAMPLED = 8
_RELIEF_CANDIDATES = 256


class Planner:
    def __init__(self, cluster: Cluster, reservations: Reservations) -> None:
        self.cluster, self.reservations = cluster, reservations
        self.census = Census(cluster)
        self.nodes_searched = 0

    def plan(self, lineup: Lineup) -> Plan | None:
        claim = Claim(self.cluster, lineup)
        reach = Reach(self.census, claim)
        if not (reach.ranks or self.cluster.leaving) or not self._could_relieve(claim, reach):
            return None
        lineup = {task: lineup[task] for task in hardest_first(self.cluster, list(lineup))}
        plans: list[Plan] = []
        for within in domains(claim.job, lambda key: islice(self._domains(reach, key, lineup), _DOMAINS_TRIED)):
            if plans and (not within or len(plans) == _DOMAINS_COMPARED):
                break
            plans += self._plans(reach, lineup, within)
        if not plans:
            return None
        best = min(plans, key=lambda plan: plan.cost)
        self.census.favourite = best.seats[-1].node.index // SHARD_NODES
        return best

    def _plans(self, reach: Reach, lineup: Lineup, within: Within) -> Iterator[Plan]:
        claim, single = reach.claim, sum(lineup.values()) == 1
        draft = Draft(claim)
        if not single and not self._might_fit(reach, lineup, within):
            return
        if single and draft.shortfalls:
            # Victims on the instance's own node may relieve the max as well, and then no others are needed.
            local = Draft(claim)
            if self._seat(local, reach, lineup, within, True) and (plan := local.finish(proven=False)):
                yield plan
        for attempt in range(2):
            if not (self._seat(draft, reach, lineup, within, False) and self._relieve(draft, reach)):
                return
            exact = single and not draft.shortfalls and len(draft.toll.seats) == 1
            if plan := draft.finish(proven=exact):
                yield plan
                return
            if not attempt:
                # The members were judged one by one; try again knowing what they are short of together.
                draft = Draft(claim, draft.true_short())

    def _might_fit(self, reach: Reach, lineup: Lineup, within: Within) -> bool:
        top, columns = len(reach.ranks) - 1, self.cluster.columns
        return all(
            columns.headcount(
                self.cluster.shapes.narrowed(task.shape, within), lambda n: reach.amounts(n, top), members
            ).sum()
            >= members
            for task, members in lineup.items()
        )

    def _seat(self, draft: Draft, reach: Reach, lineup: Lineup, within: Within, with_quota: bool) -> bool:
        may_fit = (
            bool(self.cluster.leaving or draft.shortfalls or self.reservations.by_leaf) or sum(lineup.values()) > 1
        )
        at_least: Vector = {}
        for (_, name), shortfall in draft.shortfalls.items() if with_quota else ():
            at_least[name] = max(shortfall, at_least.get(name, 0))
        for task, members in lineup.items():
            shape = self.cluster.shapes.narrowed(task.shape, within)
            allowed = self._allowed(task, shape)
            search = _Search(draft, shape, allowed, reach.prospects(shape, allowed, may_fit, at_least), with_quota)
            seated = all(search.seat(task, left) for left in range(members, 0, -1))
            self.nodes_searched += search.nodes_searched
            if not seated:
                return False
        return True

    def _allowed(self, task: Task, shape: Shape) -> Array:
        allowed = self.cluster.columns.eligible(shape.filter)
        if closed := [
            reservation for reservation in self.reservations.by_leaf.values() if not reservation.admits(task)
        ]:
            allowed = allowed.copy()
            allowed[[node.index for reservation in closed for node in reservation.shapes]] = False
        return allowed

    def _could_relieve(self, claim: Claim, reach: Reach) -> bool:
        limits = claim.job.account.limits
        return all(
            shortfall
            <= sum(
                tier.biggest.get(name, 0) * (tier.running + tier.held)
                for tier in reach.tiers
                if self.cluster.queues[limits[position].path].contains(tier.leaf)
            )
            for (position, name), shortfall in claim.quota_shortfalls().items()
        )

    def _relieve(self, draft: Draft, reach: Reach) -> bool:
        """Looks at the cheapest and newest seats under the limits, and at more only if those will not do."""
        if not draft.shortfalls:
            return True
        if reach.claim.pinned:
            return draft.relieve(())
        candidates, pool = self._under_limits(draft, reach), list[Seat]()
        size = _RELIEF_CANDIDATES
        while True:
            pool += islice(candidates, size - len(pool))
            if draft.relieve(pool):
                return True
            if len(pool) < size:
                return False
            size *= 8

    def _under_limits(self, draft: Draft, reach: Reach) -> Iterator[Seat]:
        limits = reach.claim.job.account.limits
        tight = [(self.cluster.queues[limits[position].path], name) for position, name in draft.shortfalls]
        tiers = [
            tier
            for tier in sorted(reach.tiers, key=reach.tiers.__getitem__)
            if any(name in tier.names and queue.contains(tier.leaf) for queue, name in tight)
        ]
        for tier in tiers:
            for node in self.census.hosts(tier):
                yield from (seat for seat in node.staying() if seat.task.tier is tier)

    def _domains(self, reach: Reach, key: str, lineup: Lineup) -> Iterator[Within]:
        """A label's values: those that could take the lineup at the lowest rank, and of them the emptiest, first."""
        top = len(reach.ranks) - 1
        levels = sorted({-1, *(top * step // (_LEVELS_SAMPLED - 1) for step in range(_LEVELS_SAMPLED) if top >= 0)})
        lead, seen = next(iter(lineup)), None
        free = room_by_value(self.cluster, key, lead, self.cluster.columns.later)
        for level in levels:
            rooms = {task: room_by_value(self.cluster, key, task, lambda n: reach.amounts(n, level)) for task in lineup}  # noqa: B023
            enough = np.logical_and.reduce([rooms[task] >= members for task, members in lineup.items()])
            codes = np.flatnonzero(enough if seen is None else enough & ~seen)
            yield from named(self.cluster, key, codes[np.argsort(-free[codes], kind="stable")])
            seen = enough


class _Search:
    """Best first over the nodes, for the instances of one task. A node is searched only while it might be the best."""

    def __init__(self, draft: Draft, shape: Shape, allowed: Array, prospects: Iterator[Prospect], with_quota: bool):
        self.draft, self.shape, self.allowed, self.with_quota = draft, shape, allowed, with_quota
        self.nodes_searched = 0
        self._prospects = prospects
        self._next = next(prospects, None)
        self._offers: list[tuple[Rank, float, float, int, Node, Offer]] = []
        self._current: dict[Node, Offer | None] = {}
        self._tickets = count()
        self._gained = list(draft.rooms)

    def seat(self, task: Task, members_left: int) -> bool:
        for node in self._gained:
            self._search(node, members_left)
        best = self._best(members_left)
        if best is None:
            return False
        node, offer = best
        self._gained = list(dict.fromkeys([node, *self.draft.take(offer)]))
        self.draft.seat(node, task)
        return True

    def _best(self, members_left: int) -> tuple[Node, Offer] | None:
        offers = self._offers
        while True:
            self._drop_stale(members_left)
            coming = self._next
            if coming is None or (offers and self._is_good_enough(coming)):
                return offers[0][-2:] if offers else None
            if coming.node and coming.node not in self._current:
                self._search(coming.node, members_left)
            self._next = next(self._prospects, None)

    def _is_good_enough(self, coming: Prospect) -> bool:
        rank, count = self._offers[0][:2]
        if rank != coming.rank:
            return rank < coming.rank
        return count <= coming.fewest or (
            len(self._offers) >= THOROUGH and sum(o[0] == rank for o in self._offers[: 4 * THOROUGH]) >= THOROUGH
        )

    def _drop_stale(self, members_left: int) -> None:
        """Victims taken for one member may use up a guarantee or a gang's surplus that an offer counted on."""
        offers, toll = self._offers, self.draft.toll
        while offers:
            node, offer = offers[0][-2:]
            if self._current[node] is not offer:
                heappop(offers)
            elif toll.seats and (
                any(seat in toll.seats for piece in offer.pieces for seat in piece.seats)
                or not toll.allows(offer.pieces, offer.short)
            ):
                self._search(node, members_left)
            else:
                return

    def _search(self, node: Node, members_left: int) -> None:
        if not self.allowed[node.index]:
            return
        self.nodes_searched += 1
        offer = self._current[node] = self.draft.offer(node, self.shape, self.with_quota)
        if offer:
            served = 1
            if members_left > 1 and offer.rank != NOBODY:
                served = max(self.draft.members_served(node, self.shape, offer, members_left, self.allowed), 1)
            heappush(self._offers, (offer.rank, offer.victims / served, offer.lost, next(self._tickets), node, offer))
