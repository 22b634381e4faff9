"""Searches the nodes for the cheapest plan, for one instance or for all that a gang lacks."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from makeway_daemon.core.placement.domains import Lineup, Within, domains, named, room_by_value, viable
from makeway_daemon.core.placement.gangs import hardest_first
from makeway_daemon.core.placement.reservations import Reservations
from makeway_daemon.core.preemption.census import Census
from makeway_daemon.core.preemption.cheapest import EXACT_UP_TO
from makeway_daemon.core.preemption.claims import Claim
from makeway_daemon.core.preemption.draft import Draft, Plan
from makeway_daemon.core.preemption.node_search import NodeSearch
from makeway_daemon.core.preemption.prospects import Reach
from makeway_daemon.core.settings import Vector
from makeway_daemon.core.state.cluster import Cluster
from makeway_daemon.core.state.jobs import Seat, Task
from makeway_daemon.core.state.shapes import Shape
from makeway_daemon.core.vectors import Array

_ATTEMPTS = 4
_SMALL_GANG = 32
_DOMAINS_TRIED = 32
_DOMAINS_COMPARED = 4
_SEATS_COMPARED = 512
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
        search = self._plans_for_one if sum(lineup.values()) == 1 else self._plans_for_several
        plans: list[Plan] = []
        for within in domains(claim.job, lambda key: islice(self._domains(reach, key, lineup), _DOMAINS_TRIED)):
            # A preferred domain is weighed against no domain at all, so that a preference costs no victim.
            if not within or (len(plans) < _DOMAINS_COMPARED and sum(lineup.values()) * len(plans) <= _SEATS_COMPARED):
                for plan in search(reach, lineup, within):
                    is_no_better = (
                        not within and claim.job.spec.prefer_same and any(p.cost[:2] <= plan.cost[:2] for p in plans)
                    )
                    plans += [] if is_no_better else [plan]
        if not plans:
            return None
        best = min(plans, key=lambda plan: plan.cost)
        self.census.favour(best.seats[-1].node)
        return best

    def _plans_for_one(self, reach: Reach, lineup: Lineup, within: Within) -> Iterator[Plan]:
        draft = Draft(reach.claim)
        if draft.shortfalls:
            # Victims on the instance's own node may relieve the max as well, and then no others are needed.
            local = Draft(reach.claim)
            if self._seat(local, reach, lineup, within, with_quota=True) and (plan := local.finish(proven=False)):
                yield plan
        if self._seat(draft, reach, lineup, within) and self._relieve(draft, reach):
            [host] = draft.seated
            exact = draft.was_exact and not (draft.shortfalls or host.holds) and len(host.allocations) <= EXACT_UP_TO
            if plan := draft.finish(proven=exact):
                yield plan

    def _plans_for_several(self, reach: Reach, lineup: Lineup, within: Within) -> Iterator[Plan]:
        """Members are seated one by one, so a failure is tried again with what it has shown."""
        if not self._might_fit(reach, lineup, within):
            return
        short, shunned = frozenset[str](), list[int]()
        for _ in range(_ATTEMPTS if sum(lineup.values()) <= _SMALL_GANG else 2):
            draft = Draft(reach.claim, short)
            seated = self._seat(draft, reach, lineup, within, shunned=shunned) and self._relieve(draft, reach)
            if seated and (plan := draft.finish(proven=False)):
                yield plan
                return
            if seated and short != (together := draft.true_short()):
                short = together
            elif draft.toll.seats:
                # The first victim may have used up a guarantee or a surplus that another node would use better.
                shunned.append(next(iter(draft.toll.seats)).node.index)
            else:
                return

    def _might_fit(self, reach: Reach, lineup: Lineup, within: Within) -> bool:
        top, columns = len(reach.ranks) - 1, self.cluster.columns
        return all(
            columns.headcount(
                self.cluster.shapes.narrowed(task.shape, within), lambda n: reach.amounts(n, top), members
            ).sum()
            >= members
            for task, members in lineup.items()
        )

    def _seat(
        self,
        draft: Draft,
        reach: Reach,
        lineup: Lineup,
        within: Within,
        with_quota: bool = False,
        shunned: Sequence[int] = (),
    ) -> bool:
        may_fit = (
            bool(self.cluster.leaving or draft.shortfalls or self.reservations.by_leaf) or sum(lineup.values()) > 1
        )
        at_least: Vector = {}
        for (_, name), shortfall in draft.shortfalls.items() if with_quota else ():
            at_least[name] = max(shortfall, at_least.get(name, 0))
        for task, members in lineup.items():
            shape = self.cluster.shapes.narrowed(task.shape, within)
            allowed = self._allowed(task, shape, shunned)
            search = NodeSearch(
                draft, reach, shape, allowed, reach.prospects(shape, allowed, may_fit, at_least), with_quota
            )
            seated = all(search.seat(task, left) for left in range(members, 0, -1))
            self.nodes_searched += search.nodes_searched
            if not seated:
                return False
        return True

    def _allowed(self, task: Task, shape: Shape, shunned: Sequence[int]) -> Array:
        allowed = self.cluster.columns.eligible(shape.filter)
        reserved = (
            node.index for one in self.reservations.by_leaf.values() if not one.admits(task) for node in one.shapes
        )
        if closed := [*shunned, *reserved]:
            allowed = allowed.copy()
            allowed[closed] = False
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
            enough &= viable(self.cluster, key, lead.job)
            codes = np.flatnonzero(enough if seen is None else enough & ~seen)
            yield from named(self.cluster, key, codes[np.argsort(-free[codes], kind="stable")])
            seen = enough
