"""Seats one task's instances in a draft, each where its victims cost least."""

from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count

from makeway_daemon.core.preemption.claims import NOBODY, Rank
from makeway_daemon.core.preemption.draft import Draft, Offer
from makeway_daemon.core.preemption.prospects import THOROUGH, Prospect, Reach
from makeway_daemon.core.state.jobs import Task
from makeway_daemon.core.state.nodes import Node
from makeway_daemon.core.state.shapes import Shape
from makeway_daemon.core.vectors import Array


class NodeSearch:
    """Best first over the nodes, for the instances of one task. A node is searched only while it might be the best."""

    def __init__(
        self, draft: Draft, reach: Reach, shape: Shape, allowed: Array, prospects: Iterator[Prospect], with_quota: bool
    ):
        self.draft, self.shape, self.allowed, self.with_quota = draft, shape, allowed, with_quota
        self.reach = reach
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
                self._search(coming.node, members_left, coming.rank)
            self._next = next(self._prospects, None)

    def _is_good_enough(self, coming: Prospect) -> bool:
        rank, count = self._offers[0][:2]
        if rank != coming.rank:
            return rank < coming.rank
        if count <= coming.fewest or len(self._offers) < THOROUGH:
            return count <= coming.fewest
        return sum(offer[0] == rank for offer in self._offers[: 4 * THOROUGH]) >= THOROUGH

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

    def _search(self, node: Node, members_left: int, likely: Rank = NOBODY) -> None:
        if not self.allowed[node.index]:
            return
        self.nodes_searched += 1
        offer = self._current[node] = self._offer(node, likely)
        if offer:
            served = 1
            if members_left > 1 and offer.rank != NOBODY:
                served = max(self.draft.members_served(node, self.shape, offer, members_left, self.allowed), 1)
            heappush(self._offers, (offer.rank, offer.victims / served, offer.lost, next(self._tickets), node, offer))

    def _offer(self, node: Node, likely: Rank) -> Offer | None:
        """The seats up to the rank that the bounds promised are usually enough, and fewer to look through."""
        ranks = self.reach.tiers
        candidates = [seat for seat in node.staying() if seat.task.tier in ranks]
        cheap = [seat for seat in candidates if seat.task.tier and ranks[seat.task.tier] <= likely]
        if 0 < len(cheap) < len(candidates):
            offer = self.draft.offer(node, self.shape, cheap, self.with_quota)
            if offer and offer.rank <= likely:
                return offer
        return self.draft.offer(node, self.shape, candidates, self.with_quota)
