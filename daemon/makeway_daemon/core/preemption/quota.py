"""Cuts a queue that has stayed over a lowered max."""

from collections.abc import Iterator
from heapq import heapify, heappop, heapreplace
from itertools import groupby

from makeway_daemon.core.ledger import describe_victim
from makeway_daemon.core.lifecycle import Lifecycle, by_job
from makeway_daemon.core.preemption.pieces import Piece, Toll, hand_back_spares, may_go_whole
from makeway_daemon.core.settings import Vector
from makeway_daemon.core.state.cluster import Cluster
from makeway_daemon.core.state.jobs import Job, Seat
from makeway_daemon.core.state.queues import Queue
from makeway_daemon.core.state.timers import Timer
from makeway_daemon.core.vectors import add
from makeway_protocol.events import Preemption, Quota, QuotaFigures
from makeway_protocol.quantities import to_number, to_numbers


def enforce_quotas(life: Lifecycle, may_retry: bool) -> int:
    """The deepest queues go first, since their cuts count towards their parents'. Returns how many cuts failed."""
    cluster, ledger, failures = life.cluster, life.ledger, 0
    for queue in sorted(cluster.suspects, key=lambda queue: -len(queue.chain)):
        if queue.over_since is None and queue.excess():
            ledger.publish(Quota(*ledger.head(), queue.path, "over", _figures(queue)))
        delay = queue.policy.quota_preemption_delay
        if queue.over_since is not None and delay is not None and cluster.settings.preemption:
            if queue.over_since + delay > cluster.now:
                cluster.timers.set(Timer.ROUND, queue, queue.over_since + delay)
            elif may_retry or not queue.stuck:
                failures += not _cut_until_within(life, queue)
    for queue in list(cluster.suspects):
        if not queue.excess():
            del cluster.suspects[queue]
            cluster.timers.cancel(Timer.ROUND, queue)
            if queue.over_since is not None:
                ledger.publish(Quota(*ledger.head(), queue.path, "within", _figures(queue)))
    return failures


def _cut_until_within(life: Lifecycle, queue: Queue) -> bool:
    ledger, now = life.ledger, life.cluster.now
    while queue.excess():
        seats = _Cut(life.cluster, queue).victims()
        if not seats:
            if not queue.stuck:
                ledger.publish(Quota(*ledger.head(), queue.path, "stuck", _figures(queue)))
            return False
        victims = [describe_victim(seat, "quota", now + seat.task.job.queue.policy.grace) for seat in seats]
        ledger.publish(Preemption(*ledger.head(), None, queue.path, [], victims, _figures(queue)))
        life.expire(seats)
        for job in by_job(seats):
            life.check_gang_holds(job)
    return True


def _figures(queue: Queue) -> QuotaFigures:
    most = {name: to_number(amount) for name, amount in queue.max.items()}
    return QuotaFigures(most, to_numbers(queue.guaranteed), to_numbers(queue.used), to_numbers(queue.excess()))


class _Cut:
    def __init__(self, cluster: Cluster, queue: Queue) -> None:
        self.cluster, self.queue = cluster, queue
        self.over = queue.excess()
        self.left = dict(self.over)
        """What is still over; at or below zero once enough has gone."""
        self.toll = Toll(None)
        self.seats: dict[Queue, list[Seat]] = {}
        for seat in cluster.allocations.values():
            leaf = seat.task.job.queue
            if seat.departure is None and not leaf.shielded and queue.contains(leaf):
                self.seats.setdefault(leaf, []).append(seat)

    def victims(self) -> list[Seat]:
        for piece in self._from(self.queue):
            self.toll.take([piece])
            add(self.left, ((name, piece.amounts.get(name, 0)) for name in self.over), -1)
            if not self._still_over():
                break
        victims = dict.fromkeys(self.toll.seats)
        achieved = {name: max(self.left.get(name, 0), 0) for name in self.over}

        def count(seat: Seat, sign: int) -> None:
            add(self.left, ((name, seat.task.shape.needs.get(name, 0)) for name in self.over), sign)

        def retake(seat: Seat) -> None:
            count(seat, -1)
            victims[seat] = None

        def try_return(seat: Seat) -> bool:
            if any(
                self.left.get(name, 0) + seat.task.shape.needs.get(name, 0) > most for name, most in achieved.items()
            ):
                return False
            count(seat, 1)
            del victims[seat]
            return True

        hand_back_spares(list(reversed(victims)), try_return, retake)
        return list(victims)

    def _still_over(self) -> Vector:
        return {name: amount for name, amount in self.left.items() if amount > 0}

    def _weight(self, amounts: Vector) -> float:
        """Amounts of several resources on one scale, on which the whole excess of each is 1."""
        return sum(max(amounts.get(name, 0), 0) / over for name, over in self.over.items())

    def _from(self, queue: Queue) -> Iterator[Piece]:
        """Lawful pieces, each chosen after the last was taken. Children give in proportion to what they borrow."""
        if not queue.children:
            yield from self._from_leaf(queue)
            return
        heap = []
        for position, child in enumerate(queue.children):
            above = self._weight({name: child.staying(name) - child.guaranteed.get(name, 0) for name in self.over})
            if above > 0:
                source = self._from(child)
                heap.append((0.0, -above, position, source))
        heapify(heap)
        while heap:
            given, minus_above, position, source = heap[0]
            if piece := next(source, None):
                given -= self._weight(piece.amounts) / minus_above
                heapreplace(heap, (round(given, 12), minus_above, position, source))
                yield piece
            else:
                heappop(heap)

    def _from_leaf(self, leaf: Queue) -> Iterator[Piece]:
        guards = tuple(queue for queue in leaf.chain if queue.guaranteed and self.queue.contains(queue))
        pieces = [
            piece
            for job, seats in by_job(self.seats.get(leaf, ())).items()
            for piece in self._pieces(job, seats, guards)
        ]
        pieces.sort(key=lambda piece: (piece.rank, -piece.started, piece.whole, -piece.seats[0].id))
        for _, equals in groupby(pieces, lambda piece: piece.rank):
            yield from self._from_equals(list(equals))

    def _pieces(self, job: Job, seats: list[Seat], guards: tuple[Queue, ...]) -> list[Piece]:
        of_age = [seat for seat in seats if self.cluster.is_of_age(seat)]
        pieces = [Piece([seat], False, "quota", guards) for seat in of_age if job.surplus]
        if len(seats) > job.surplus and may_go_whole(job) and len(of_age) == len(seats):
            pieces.append(Piece(seats, True, "quota", guards))
        return pieces

    def _from_equals(self, pieces: list[Piece]) -> Iterator[Piece]:
        """The newest piece that fits within what is still over; if none does, the one that overshoots least."""
        while pieces:
            too_large, names = [], self._still_over().keys()
            for position, piece in enumerate(pieces):
                over = self._still_over()
                if over.keys() != names:
                    too_large += pieces[position:]  # what was too large in a resource now within its max may fit
                    break
                if (rest := self._rest_of(piece, over)) is None:
                    continue
                if any(rest.amounts.get(name, 0) > amount for name, amount in over.items()):
                    too_large.append(piece)
                else:
                    yield rest
            over = self._still_over()
            if over.keys() == names:
                rests = [rest for piece in too_large if (rest := self._rest_of(piece, over))]
                if not rests:
                    return
                yield min(rests, key=lambda rest: self._weight({n: rest.amounts.get(n, 0) - over[n] for n in over}))
            pieces = too_large

    def _rest_of(self, piece: Piece, over: Vector) -> Piece | None:
        """What is left of a piece, if that helps and may go."""
        seats = [seat for seat in piece.seats if seat not in self.toll.seats]
        if seats and len(seats) < len(piece.seats):
            piece = Piece(seats, True, piece.reason, piece.guards)
        helps = seats and not over.keys().isdisjoint(piece.amounts)
        return piece if helps and self.toll.allows([piece], self.over) else None
