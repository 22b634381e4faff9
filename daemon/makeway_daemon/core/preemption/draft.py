"""A plan in the making: victims and seats, on copies of the nodes' rooms. No seat or room of the cluster changes."""

from collections.abc import Iterable
from typing import NamedTuple

from makeway_daemon.core.lifecycle import by_job
from makeway_daemon.core.preemption.cheapest import Law, Option, Patience, cheapest
from makeway_daemon.core.preemption.claims import NOBODY, RANKS, Claim, Rank
from makeway_daemon.core.preemption.devices import DeviceNeed, without
from makeway_daemon.core.preemption.pieces import Piece, Toll, hand_back_spares, may_go_whole, total
from makeway_daemon.core.settings import Vector
from makeway_daemon.core.state.changes import BORROWING_REASONS
from makeway_daemon.core.state.jobs import Job, Seat, Task
from makeway_daemon.core.state.nodes import Node
from makeway_daemon.core.state.queues import Queue
from makeway_daemon.core.state.room import Room, claims_of
from makeway_daemon.core.state.shapes import Shape
from makeway_daemon.core.vectors import Array

_HOLD_LOSS = 1e-6
"""So that no hold yields for nothing."""
_NODES_COUNTED = 64

Shortfalls = dict[tuple[int, str], int]


class Offer(NamedTuple):
    """The cheapest way to make room for one instance on one node."""

    rank: Rank
    victims: int
    lost: float
    pieces: list[Piece]
    short: frozenset[str]


class Plan(NamedTuple):
    cost: tuple[Rank, int, float]
    seats: list[Seat]
    victims: dict[Seat, str]
    """Allocations and holds, with the reason for each."""


class Draft:
    def __init__(self, claim: Claim, short: frozenset[str] = frozenset()) -> None:
        self.claim, self.now = claim, claim.cluster.now
        self.shortfalls = claim.quota_shortfalls()
        self.short = short | {name for _, name in self.shortfalls}
        self.toll = Toll(claim)
        self._patience = Patience()
        self.seated: dict[Node, list[Task]] = {}
        self.rooms: dict[Node, Room] = {}
        """With the victims gone and the members seated."""
        self._cleared: dict[Node, Room] = {}
        self._guards: dict[tuple[Queue, str], tuple[Queue, ...]] = {}
        self._wholes: dict[tuple[Job, bool, str, int], Piece | None] = {}

    def offer(self, node: Node, shape: Shape, candidates: list[Seat], with_quota: bool) -> Offer | None:
        room = self.rooms.get(node, node.later)
        lacks, shortfalls = room.lacks(shape), self.shortfalls if with_quota else {}
        if not (lacks or shortfalls):
            return Offer(NOBODY, 0, 0, [], self.short)
        short = self.short.union(lacks)
        pieces = self.pieces(candidates, short)
        deficits = {name: lack for name, amount in shape.items if (lack := amount - room.free.get(name, 0)) > 0}
        in_the_way = room.lacking_ports(shape) if shape.claims else {}
        blockers = [blocker for blocker in in_the_way.values() if blocker]
        dynamic = [room.dynamic_shortfall(shape)] if None in in_the_way.values() else []
        names = [name for name in lacks if name in room.shares]
        devices = DeviceNeed(node, room, shape, names, pieces) if names else None
        options = []
        for piece in pieces:
            seats, amounts = piece.seats, piece.amounts
            if piece.whole:
                seats = piece.on(node)
                amounts = total(seats)
            frees = [amounts.get(name, 0) for name in deficits]
            if in_the_way:
                claimed = {claim for seat in seats for claim in claims_of(seat.task.shape, seat.ports)}
                frees += [blocker in claimed for blocker in blockers]
                others = claimed - set(shape.ports.values())
                frees += [room.count_dynamic(others) for _ in dynamic]
            if shortfalls:
                frees += self._relief(piece, shortfalls)
            held = devices.kind(seats) if devices else None
            if any(frees) or held:
                options.append(self._option(piece, frees, held))
        needed = [*deficits.values(), *[1] * len(blockers), *dynamic, *shortfalls.values()]
        return self._cheapest(options, needed, short, devices, deficits)

    def relieve(self, candidates: Iterable[Seat]) -> bool:
        """Takes victims from any node until every max has room."""
        left = self._shortfalls_left()
        if not left:
            return True
        options = [
            self._option(piece, frees, None)
            for piece in self.pieces(candidates, self.short)
            if any(frees := self._relief(piece, left))
        ]
        offer = self._cheapest(options, list(left.values()), self.short, None, {})
        if offer:
            self.take(offer)
        return offer is not None

    def take(self, offer: Offer) -> list[Node]:
        """Returns the nodes that gain room."""
        self.toll.take(offer.pieces)
        self.short |= offer.short
        seats = [seat for piece in offer.pieces for seat in piece.seats]
        for seat in seats:
            for room in self._rooms_of(seat.node):
                room.take(seat.task.shape, seat.devices, seat.ports, -1)
        return list({seat.node: None for seat in seats})

    def seat(self, node: Node, task: Task) -> None:
        self._rooms_of(node)[0].seat(task.shape)
        self.seated.setdefault(node, []).append(task)

    def members_served(self, node: Node, shape: Shape, offer: Offer, most: int, allowed: Array) -> int:
        """How many instances the offer makes room for: a large victim, or a whole gang, may serve several."""
        served, elsewhere = 0, (seat.node for piece in offer.pieces for seat in piece.seats[:_NODES_COUNTED])
        for host in dict.fromkeys([node, *elsewhere]):
            room = without(self.rooms.get(host, host.later), host, offer.pieces)
            served += room.fill(shape, most - served) if allowed[host.index] else 0
        return served

    def true_short(self) -> frozenset[str]:
        """What the plan as a whole is short of, which is what the rules judge it by."""
        short = {name for _, name in self.shortfalls}
        for node, tasks in self.seated.items():
            short.update(node.later.seat_all([task.shape for task in tasks])[1])
        return frozenset(short)

    def finish(self, proven: bool) -> Plan | None:
        """Hands back whoever is spare and checks the rest, unless the search has `proven` both already."""
        victims = self.toll.seats
        pieces = list(dict.fromkeys(victims.values()))
        if not proven:
            self._hand_back()
            if (lawful := self._lawful_pieces()) is None:
                return None
            pieces = lawful
        seats = []
        for node, tasks in self.seated.items():
            places, short = self._cleared[node].seat_all([task.shape for task in tasks])
            if short:
                return None
            seats += [Seat(task, node, *place) for task, place in zip(tasks, places, strict=True)]
        cost = max((piece.rank for piece in pieces), default=NOBODY), *self._cost(pieces)
        return Plan(cost, seats, {seat: piece.reason for piece in pieces for seat in piece.seats})

    def pieces(self, seats: Iterable[Seat], short: frozenset[str]) -> list[Piece]:
        """The ways in which these seats may go. A gang's member may be in two: alone, and with all the others."""
        pieces, wholes = [], dict[Piece | None, None]()
        for seat in seats:
            reason = self.claim.against(seat.task, short)
            if reason not in RANKS or seat in self.toll.seats:
                continue
            job = seat.task.job
            taken = self.toll.singles.get(job, 0)
            alone = not job.spec.min_available or (job.surplus > taken if seat.id else not job.missing)
            if alone and self.claim.cluster.is_of_age(seat):
                pieces.append(Piece([seat], False, reason, self._guards_of(job.queue, reason)))
            if job.spec.min_available:
                key = (job, bool(seat.id), reason, taken)
                if key not in self._wholes:
                    self._wholes[key] = self._whole(job, bool(seat.id), reason)
                wholes[self._wholes[key]] = None
        return pieces + [piece for piece in wholes if piece]

    def _whole(self, job: Job, running: bool, reason: str) -> Piece | None:
        seats = job.members() if running else job.holds()
        possible = may_go_whole(job) and len(seats) > job.surplus if running else job.missing
        if not possible or job is self.claim.job or not all(map(self.claim.cluster.is_of_age, seats)):
            return None
        left = [seat for seat in seats if seat not in self.toll.seats]
        return Piece(left, True, reason, self._guards_of(job.queue, reason))

    def _guards_of(self, leaf: Queue, reason: str) -> tuple[Queue, ...]:
        guards = self._guards.get((leaf, reason))
        if guards is None:
            side = leaf.side_against(self.claim.job.queue) if reason in BORROWING_REASONS else ()
            by_weight = side[-1] if reason == "fair_share" else None
            guards = self._guards[leaf, reason] = tuple(q for q in side if q.guaranteed or q is by_weight)
        return guards

    def _relief(self, piece: Piece, shortfalls: Shortfalls) -> list[int]:
        limits, meters = self.claim.job.account.limits, piece.job.account.meters
        return [piece.amounts.get(name, 0) if limits[position] in meters else 0 for position, name in shortfalls]

    def _shortfalls_left(self) -> Shortfalls:
        left = dict(self.shortfalls)
        for piece in dict.fromkeys(self.toll.seats.values()) if left else ():
            for key, freed in zip(self.shortfalls, self._relief(piece, self.shortfalls), strict=True):
                left[key] -= freed
        return {key: shortfall for key, shortfall in left.items() if shortfall > 0}

    def _option(self, piece: Piece, frees: list[int], devices: object) -> Option:
        seat, job = piece.seats[0], piece.job
        guarded = (job.queue, seat.task.shape.items) if piece.guards else None
        kind = (tuple(frees), piece.count, devices, guarded, job.spec.min_available and job, piece.whole)
        return Option(piece, tuple(frees), self._lost(piece), kind)

    def _lost(self, piece: Piece) -> float:
        return (self.now - piece.started) * piece.count if piece.count else _HOLD_LOSS

    def _cost(self, pieces: list[Piece]) -> tuple[int, float]:
        return sum(piece.count for piece in pieces), sum(map(self._lost, pieces))

    @property
    def was_exact(self) -> bool:
        return self._patience.steps > 0

    def _cheapest(
        self,
        options: list[Option],
        deficits: list[int],
        short: frozenset[str],
        devices: DeviceNeed | None,
        resources: Vector,
    ) -> Offer | None:
        """The lowest top rank at which there is a set, and the cheapest set there."""
        delicate = any(option.piece.guards or option.piece.job.spec.min_available for option in options)
        law = Law(self.toll, short) if delicate else None
        for rank in sorted({option.piece.rank for option in options}):
            within = [option for option in options if option.piece.rank <= rank]
            if law and not self.toll.could_free([option.piece for option in within], resources):
                continue
            if pieces := cheapest(within, deficits, law, devices, self._patience):
                return Offer(rank, *self._cost(pieces), pieces, short)
        return None

    def _rooms_of(self, node: Node) -> tuple[Room, Room]:
        if node not in self.rooms:
            self.rooms[node], self._cleared[node] = node.later.copy(), node.later.copy()
        return self.rooms[node], self._cleared[node]

    def _hand_back(self) -> None:
        victims, limits = self.toll.seats, self.claim.job.account.limits
        pieces, left = dict(victims), dict(self.shortfalls)

        def count(seat: Seat, sign: int) -> None:
            self._cleared[seat.node].take(seat.task.shape, seat.devices, seat.ports, sign)
            count_relief(seat, sign)

        def count_relief(seat: Seat, sign: int) -> None:
            for position, name in left:
                if limits[position] in seat.task.job.account.meters:
                    left[position, name] += seat.task.shape.needs.get(name, 0) * sign

        def retake(seat: Seat) -> None:
            count(seat, -1)
            victims[seat] = pieces[seat]

        def try_return(seat: Seat) -> bool:
            count(seat, 1)
            del victims[seat]
            shapes = [task.shape for task in self.seated.get(seat.node, ())]
            if max(left.values(), default=0) <= 0 and (not shapes or self._cleared[seat.node].holds_all(shapes)):
                return True
            retake(seat)
            return False

        for seat in victims:
            count_relief(seat, -1)
        dearest_first = sorted(victims, key=lambda seat: (pieces[seat].rank, bool(seat.id), -seat.since), reverse=True)
        hand_back_spares(dearest_first, try_return, retake)

    def _lawful_pieces(self) -> list[Piece] | None:
        victims, short, pieces = self.toll.seats, self.true_short(), []
        for running in (True, False):
            for job, seats in by_job(seat for seat in victims if bool(seat.id) == running).items():
                reason = self.claim.against(seats[0].task, short)
                if reason not in RANKS:
                    return None
                guards = self._guards_of(job.queue, reason)
                if job.spec.min_available and (len(seats) > job.surplus if running else job.missing):
                    pieces.append(Piece(seats, True, reason, guards))
                else:
                    pieces += [Piece([seat], False, reason, guards) for seat in seats]
        return pieces if Toll(self.claim).allows(pieces, short) else None
