"""Victims in the units in which they can go, and the limits on taking several of them together."""

from collections.abc import Callable, Collection, Iterable

from makeway_daemon.core.lifecycle import by_job
from makeway_daemon.core.preemption.claims import RANKS, Claim, Rank
from makeway_daemon.core.settings import Vector
from makeway_daemon.core.state.changes import BORROWING_REASONS
from makeway_daemon.core.state.jobs import Job, Seat
from makeway_daemon.core.state.nodes import Node
from makeway_daemon.core.state.queues import Queue, Tier
from makeway_daemon.core.vectors import add


class Piece:
    """One seat, or all that a gang has left. `guards` are the queues whose guarantees limit taking it."""

    __slots__ = ("_by_node", "amounts", "count", "guards", "job", "lump", "rank", "reason", "seats", "started", "whole")

    def __init__(self, seats: list[Seat], whole: bool, reason: str, guards: tuple[Queue, ...]) -> None:
        first = seats[0]
        self.seats, self.whole, self.reason, self.guards = seats, whole, reason, guards
        self.job = job = first.task.job
        self.amounts = self.lump = first.task.shape.needs
        self.count = len(seats) if first.id else 0
        """Allocations: a hold that yields costs nothing."""
        self.started, task_priority = first.since, first.task.spec.priority
        if whole:
            self.amounts = total(seats)
            self.lump = _minimum_of(job) if first.id else self.amounts
            self.started = sum(seat.since for seat in seats) / len(seats)
            task_priority = max(seat.task.spec.priority for seat in seats)
        self.rank: Rank = (RANKS.get(reason, 0), job.priority, task_priority)
        self._by_node: dict[Node, list[Seat]] = {}

    def on(self, node: Node) -> list[Seat]:
        if not self._by_node:
            for seat in self.seats:
                self._by_node.setdefault(seat.node, []).append(seat)
        return self._by_node.get(node, [])


def total(seats: Iterable[Seat]) -> Vector:
    result: Vector = {}
    for seat in seats:
        add(result, seat.task.shape.items)
    return result


def _minimum_of(job: Job) -> Vector:
    """The most of each resource that the gang's minimum could hold."""
    members = job.members()
    size = max(len(members) - job.surplus, 1)
    return {
        name: sum(sorted((seat.task.shape.needs.get(name, 0) for seat in members), reverse=True)[:size])
        for name in total(members)
    }


def may_go_whole(job: Job) -> bool:
    return job.queue.policy.evict_whole_gangs or bool(job.missing)


def keeps_guarantee(
    queue: Queue, names: Iterable[str], short: Collection[str], is_kept: Callable[[str, int], bool]
) -> bool:
    """A victim that holds `names` may go if all the contested guarantees are kept, or with none contested, any."""
    kept = {name: is_kept(name, queue.guaranteed[name]) for name in names if name in queue.guaranteed}
    contested = [ok for name, ok in kept.items() if name in short]
    return all(contested) if contested else not kept or any(kept.values())


def is_borrowing(claim: Claim, tier: Tier, reason: str, short: Collection[str]) -> bool:
    """Whether the guarantees on the tier's side would let one of its members go, for a reason that heeds them."""
    return reason not in BORROWING_REASONS or all(
        keeps_guarantee(queue, tier.names, short, lambda name, promised: queue.claimed(name) > promised)  # noqa: B023
        for queue in tier.leaf.side_against(claim.job.queue)
        if queue.guaranteed
    )


class _Loss:
    """What one queue would lose."""

    __slots__ = ("amounts", "by_weight", "kinds", "lump")

    def __init__(self, before: "_Loss | None") -> None:
        self.amounts: Vector = before.amounts.copy() if before else {}
        self.lump: Vector = before.lump.copy() if before else {}
        self.kinds: set[frozenset[str]] = before.kinds.copy() if before else set()
        self.by_weight: bool = before.by_weight if before else False

    def add(self, piece: Piece) -> None:
        add(self.amounts, piece.amounts.items())
        for name, amount in piece.lump.items():
            self.lump[name] = max(amount, self.lump.get(name, 0))
        self.kinds.update(seat.task.shape.names for seat in piece.seats)
        self.by_weight |= piece.reason == "fair_share"


class Toll:
    """The pieces taken so far. For a claim the last piece may cross a guarantee; for a quota cut, with none, not."""

    def __init__(self, claim: Claim | None) -> None:
        self.claim = claim
        self.seats: dict[Seat, Piece] = {}
        self.singles: dict[Job, int] = {}
        self._losses: dict[Queue, _Loss] = {}

    def allows(self, pieces: list[Piece], short: Collection[str]) -> bool:
        singles: dict[Job, int] = {}
        wholes = [piece.job for piece in pieces if piece.whole and piece.count]
        for piece in pieces:
            if piece.count and not piece.whole and (job := piece.job).spec.min_available:
                singles[job] = singles.get(job, self.singles.get(job, 0)) + 1
                if singles[job] > job.surplus or job in wholes:
                    return False
        return all(self._is_kept(queue, loss, short) for queue, loss in self._with(pieces).items())

    def could_free(self, pieces: list[Piece], deficits: Vector) -> bool:
        """False if the guarantees plainly leave too little to take of a resource that is short."""
        for name, deficit in deficits.items():
            offered: dict[Queue | None, list[Piece]] = {}
            for piece in pieces:
                guard = next((queue for queue in reversed(piece.guards) if name in queue.guaranteed), None)
                offered.setdefault(guard, []).append(piece)
            for queue, its_pieces in offered.items():
                most = sum(piece.amounts.get(name, 0) for piece in its_pieces)
                if queue:
                    loss = self._losses.get(queue) or _Loss(None)
                    lump = max(loss.lump.get(name, 0), *(piece.lump.get(name, 0) for piece in its_pieces))
                    borrowed = queue.claimed(name) - loss.amounts.get(name, 0) - queue.guaranteed[name]
                    most = max(min(most, borrowed + lump - 1), 0)
                deficit -= most
            if deficit > 0:
                return False
        return True

    def gate(self, short: Collection[str]) -> Callable[[Piece], bool]:
        """Lets pieces through one by one while all together are lawful. This toll stays as it is."""
        trial = Toll(self.claim)
        trial.singles, trial._losses = self.singles.copy(), self._losses.copy()

        def admit(piece: Piece) -> bool:
            if any(seat in trial.seats for seat in piece.seats) or not trial.allows([piece], short):
                return False
            trial.take([piece])
            return True

        return admit

    def take(self, pieces: list[Piece]) -> None:
        self._losses.update(self._with(pieces))
        for piece in pieces:
            self.seats.update(dict.fromkeys(piece.seats, piece))
            if piece.count and not piece.whole and piece.job.spec.min_available:
                self.singles[piece.job] = self.singles.get(piece.job, 0) + 1

    def _with(self, pieces: list[Piece]) -> dict[Queue, _Loss]:
        losses: dict[Queue, _Loss] = {}
        for piece in pieces:
            for queue in piece.guards:
                (losses.get(queue) or losses.setdefault(queue, _Loss(self._losses.get(queue)))).add(piece)
        return losses

    def _is_kept(self, queue: Queue, loss: _Loss, short: Collection[str]) -> bool:
        claim = self.claim

        def is_kept(name: str, promised: int) -> bool:
            if claim:
                return queue.claimed(name) - loss.amounts[name] + loss.lump[name] > promised
            return queue.staying(name) - loss.amounts[name] >= promised

        is_top = claim and loss.by_weight and queue.parent and queue.parent.contains(claim.job.queue)
        if claim and is_top and not claim.keeps_order(queue, loss.amounts):
            return False
        return all(keeps_guarantee(queue, names, short, is_kept) for names in loss.kinds)


def hand_back_spares(
    victims: Iterable[Seat], try_return: Callable[[Seat], bool], retake: Callable[[Seat], None]
) -> None:
    """Offers each victim back, in the order given. A gang that goes whole comes back to its minimum or not at all."""
    victims = list(victims)
    gangs = {
        (job, held): seats
        for held in (False, True)
        for job, seats in by_job(seat for seat in victims if (not seat.id) == held).items()
        if job.spec.min_available and len(seats) > (0 if held and job.missing else len(seats) if held else job.surplus)
    }
    for victim in victims:
        job = victim.task.job
        seats = gangs.get((job, not victim.id))
        if seats is None:
            try_return(victim)
        elif victim is seats[0]:
            returned = [seat for seat in seats if try_return(seat)]
            if len(seats) - len(returned) > (job.surplus if victim.id else 0):
                for seat in returned:
                    retake(seat)
