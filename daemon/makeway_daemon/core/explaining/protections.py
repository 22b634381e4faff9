"""Counts the allocations that a failed search could not take even alone, by what protects each."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from makeway_daemon.core.preemption.census import Census
from makeway_daemon.core.preemption.claims import RANKS, Claim
from makeway_daemon.core.preemption.pieces import is_borrowing, may_go_whole
from makeway_daemon.core.state.jobs import Seat
from makeway_daemon.core.state.queues import Tier
from makeway_daemon.core.state.shapes import Shape
from makeway_daemon.core.vectors import Array

_ORDER = (
    "not_preemptible",
    "fence",
    "not_entitled",
    "outranked",
    "minimum_met",
    "guarantee",
    "gang_minimum",
    "min_runtime",
)
_SHORT_BITS = 30


class Protections:
    def __init__(self, census: Census, claim: Claim, shape: Shape) -> None:
        self.census, self.claim, self.cluster, self.shape = census, claim, claim.cluster, shape
        self.eligible = self.cluster.columns.eligible(shape.filter)
        self._quota_short = frozenset(name for _, name in claim.quota_shortfalls())
        self._codes: Array = np.zeros(len(self.eligible), np.int64)
        if claim.reaches_other_leaves():
            # Across leaves the verdict depends on what each node is short of: one bit for each resource.
            for bit, (name, amount) in enumerate(shape.items[:_SHORT_BITS]):
                column = (
                    self.cluster.columns.most if name in self.cluster.settings.devices else self.cluster.columns.later
                )
                self._codes |= (column(name) < amount).astype(np.int64) << bit

    def count(self) -> tuple[dict[str, int], int]:
        """The protected by protection, and how many allocations there are in all."""
        verdicts = Counter[str]()
        for tier, code, count in self._tiers():
            verdicts[self._of_tier(tier, self._short(code))] += count
        for seat in self._special_seats():
            assert seat.task.tier
            short = self._short(int(self._codes[seat.node.index]))
            verdict = self._of_tier(seat.task.tier, short)
            verdicts[verdict] -= 1
            verdicts[self._of_seat(seat, verdict, short)] += 1
        return {name: verdicts[name] for name in _ORDER if verdicts[name]}, verdicts.total()

    def _short(self, code: int) -> frozenset[str]:
        return (
            self._quota_short.union(name for bit, name in enumerate(self.shape.needs) if code >> bit & 1)
            if code
            else self._quota_short
        )

    def _tiers(self) -> Iterator[tuple[Tier, int, int]]:
        tiers, codes = self.cluster.tiers, self._codes[self.eligible]
        if not len(codes):
            return
        if len(codes) == len(self.cluster.nodes) and codes.min() == codes.max():
            yield from ((tier, int(codes[0]), tier.running) for tier in tiers if tier)
            return
        marked = np.where(self.eligible, self._codes, -1)
        for code in np.unique(codes).tolist():
            counts = np.zeros(len(tiers))
            for number in range(self.census.shard_count if tiers else 0):
                shard = self.census.shard(number)
                counts += np.bincount(
                    shard.tier, shard.running * (marked[shard.node + shard.first] == code), len(tiers)
                )
            yield from (
                (tier, code, int(count)) for tier, count in zip(tiers, counts.tolist(), strict=True) if tier and count
            )

    def _special_seats(self) -> Iterator[Seat]:
        """Those that may differ from the rest of their tier."""
        seats = self.claim.job.members()
        for tier in filter(None, self.cluster.tiers):
            policy = tier.leaf.policy
            if (policy.min_runtime or not policy.evict_whole_gangs) and self.claim.against_tier(tier, None) in RANKS:
                seats += [
                    seat
                    for node in self.census.hosts(tier)
                    for seat in node.staying()
                    if seat.id and seat.task.tier is tier and seat.task.job is not self.claim.job
                ]
        return (seat for seat in seats if self.eligible[seat.node.index])

    def _of_tier(self, tier: Tier, short: frozenset[str]) -> str:
        verdict = self.claim.against_tier(tier, short)
        return verdict if is_borrowing(self.claim, tier, verdict, short) else "guarantee"

    def _of_seat(self, seat: Seat, verdict: str, short: frozenset[str]) -> str:
        job = seat.task.job
        if job is self.claim.job:
            verdict = self.claim.against(seat.task, short)
        if verdict not in RANKS:
            return verdict
        if not job.surplus and (job is self.claim.job or not may_go_whole(job)):
            return "gang_minimum"
        return verdict if seat.since + job.queue.policy.min_runtime <= self.cluster.now else "min_runtime"
