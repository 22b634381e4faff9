"""Starts the instances that hold room, there or anywhere, ahead of everyone else."""

from collections import Counter
from itertools import chain, takewhile

from makeway_daemon.core.ledger import Ledger
from makeway_daemon.core.lifecycle import by_job, by_task
from makeway_daemon.core.placement.domains import domains, with_room
from makeway_daemon.core.placement.placer import Placer
from makeway_daemon.core.preemption.pieces import total
from makeway_daemon.core.state.jobs import Job, Seat
from makeway_daemon.core.state.nodes import Node
from makeway_daemon.core.state.room import Room
from makeway_daemon.core.state.shapes import Shape


def start_holders(ledger: Ledger, placer: Placer, freed: list[Node]) -> None:
    """All take their own room first, so that none goes looking for room that another is about to leave unused."""
    cluster = ledger.cluster
    nearby = [hold for node in freed for hold in node.holds]
    nearby += [hold for job in cluster.holders if job.account.limits for hold in job.holds()]
    start_held(ledger, placer, nearby)
    nowhere = {shape for shape in cluster.held_shapes if not any(node.usable.fits(shape) for node in freed)}
    if len(nowhere) < len(cluster.held_shapes):
        nearby += [hold for job in cluster.holders for hold in job.holds() if hold.task.shape not in nowhere]
    start_held(ledger, placer, nearby, set())


def start_held(ledger: Ledger, placer: Placer, holds: list[Seat], nowhere: set[Shape] | None = None) -> None:
    """With `nowhere`, the shapes found not to fit, any node will do; without, only the room that is held."""
    for job, its_holds in by_job(hold for hold in dict.fromkeys(holds) if hold in hold.node.holds).items():
        for group in [job.holds()] if job.missing else ([hold] for hold in its_holds):
            if _within_limits(job, group) and (seats := _seats(placer, job, group, nowhere)):
                _start(ledger, group, seats, placer)


def _within_limits(job: Job, holds: list[Seat]) -> bool:
    """The holds already count against each max, but those leaving may not have gone yet."""
    wanted = total(holds) if job.account.limits else {}
    return all(
        meter.used.get(name, 0) + amount <= meter.max[name]
        for meter in job.account.limits
        for name, amount in wanted.items()
        if name in meter.max
    )


def _seats(placer: Placer, job: Job, holds: list[Seat], nowhere: set[Shape] | None) -> list[Seat] | None:
    """A seat for each hold, its room not yet taken."""
    rooms: dict[Node, Room] = {}
    seats: dict[Seat, Seat] = {}
    for hold in holds:
        shape, room = hold.task.shape, rooms.get(hold.node, hold.node.now)
        if room.admits(shape, hold.devices, hold.ports):
            seats[hold] = Seat(hold.task, hold.node, hold.devices, hold.ports)
            if len(holds) > 1:
                rooms[hold.node] = room = room.copy() if room is hold.node.now else room
                room.take(shape, hold.devices, hold.ports)
        elif nowhere is None:
            return None
    if nowhere is not None and len(seats) < len(holds):
        if len(holds) == 1 and (seat := _other_devices(holds[0])):
            return [seat]
        if not _move(placer, job, [hold for hold in holds if hold not in seats], seats, nowhere):
            return None
    return [seats[hold] for hold in holds]


def _other_devices(hold: Seat) -> Seat | None:
    """The node may have room already, though not on the devices or ports that are held."""
    shape, node = hold.task.shape, hold.node
    if not ((hold.devices or hold.ports) and node.now.fits(shape)):
        return None
    later = node.later.copy()
    later.take(shape, hold.devices, hold.ports, -1)
    room = node.now.meet(later)
    return Seat(hold.task, node, room.pick_devices(shape), room.pick_ports(shape)) if room.fits(shape) else None


def _move(placer: Placer, job: Job, holds: list[Seat], seats: dict[Seat, Seat], nowhere: set[Shape]) -> bool:
    if any(hold.task.shape in nowhere for hold in holds):
        return False
    cluster, staying, lineup = placer.cluster, list(seats.values()), dict(Counter(hold.task for hold in holds))
    all_move = len(holds) == job.held and not job.allocated
    moved: list[Seat] = []
    _count_now(placer, staying, 1)
    for within in domains(job, lambda key: with_room(cluster, key, lineup, cluster.columns.free), afresh=all_move):
        moved = list(chain.from_iterable(takewhile(bool, (placer.take(hold.task, 1, within) for hold in holds))))
        placer.give_back(moved)
        if len(moved) == len(holds):
            seats.update(zip(holds, moved, strict=True))
            break
        if not (within or moved or staying or placer.reservations.by_leaf):
            nowhere.add(holds[0].task.shape)
    _count_now(placer, staying, -1)
    return len(moved) == len(holds)


def _count_now(placer: Placer, seats: list[Seat], sign: int) -> None:
    """For seats that `later` already counts, as holds."""
    for seat in seats:
        seat.node.now.take(seat.task.shape, seat.devices, seat.ports, sign)
        seat.node.refresh()
        placer.cluster.nodes.touch(seat.node)


def _start(ledger: Ledger, holds: list[Seat], seats: list[Seat], placer: Placer) -> None:
    if any((hold.node, hold.ports) != (seat.node, seat.ports) for hold, seat in zip(holds, seats, strict=True)):
        ledger.flush()  # or whoever gets the room that was held could be published first
    for hold in holds:
        ledger.cluster.end_hold(hold)
    for hold, seat in zip(holds, seats, strict=True):
        placer.occupy(seat)
        seat.index = hold.index
    for task, its_seats in by_task(seats).items():
        ledger.start(task, its_seats, [seat.index for seat in its_seats])
