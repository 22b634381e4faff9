"""The room that is kept for one starving job: where it is, when it will be free, and who may borrow it."""

from bisect import bisect_left
from collections import Counter
from heapq import heapify, heappop, heappush
from itertools import takewhile
from math import inf

from makeway_daemon.core.placement.domains import Lineup, Within
from makeway_daemon.core.preemption.claims import RANKS, Claim
from makeway_daemon.core.settings import Vector
from makeway_daemon.core.state.cluster import Cluster
from makeway_daemon.core.state.jobs import Job, Seat, Task
from makeway_daemon.core.state.nodes import Node
from makeway_daemon.core.state.queues import Meter
from makeway_daemon.core.state.shapes import Shape
from makeway_daemon.core.state.timers import Timer
from makeway_daemon.core.vectors import add

_WEIGHED_SINGLY = 16


class Reservation:
    """Room under each max is kept from the start. Nodes are kept too, once no max is in the way."""

    def __init__(self, cluster: Cluster, lineup: Lineup) -> None:
        self.cluster, self.lineup = cluster, lineup
        self.within: Within = ()
        self.job = job = next(iter(lineup)).job
        self.shapes: dict[Node, list[Shape]] = {}
        self.wanted = Claim(cluster, lineup).wanted
        self.limits = job.account.limits
        self.ready_then = self.progress(job)
        self.epoch = cluster.nodes.epoch
        self._start, self._start_as_of = inf, -1
        self._free_times: dict[Node, tuple[int, float]] = {}

    @staticmethod
    def progress(job: Job) -> tuple[int, ...]:
        return job.missing, job.priority, job.held

    def admits(self, task: Task) -> bool:
        """Whether this task may use the reserved room: it goes before the owner, or will be gone in time."""
        job, owner = task.job, self.job
        if job is owner or job.queue.policy.system or (job.queue is owner.queue and job.priority > owner.priority):
            return True
        if (
            job.queue is not owner.queue
            and any(queue.guaranteed for queue in job.queue.chain)
            and Claim(self.cluster, {task: max(job.missing, 1)}).is_entitled(owner.queue, task.shape.names)
        ):
            return True
        if self._yields(task) or self._is_fair_rival(task):
            return True
        return bool(job.spec.time_limit) and self.cluster.now + _longest_run(job) <= self.expected_start() < inf

    def _is_fair_rival(self, task: Task) -> bool:
        """Smaller jobs are what starve a large one. Between it and one as large, the order of service stands."""
        job, owner, capacity, now = task.job, self.job, self.cluster.nodes.capacity, self.cluster.now
        scarcest = max(self.wanted, key=lambda name: self.wanted[name] / capacity.get(name, 1), default="")
        if task.shape.needs.get(scarcest, 0) * max(job.missing, 1) < self.wanted.get(scarcest, 0):
            return False
        if job.queue is not owner.queue:
            return job.queue.goes_before(owner.queue, capacity, now)
        takes_turns = bool(job.queue.half_life) and job.priority == owner.priority
        return takes_turns and job.account.dominant_share(capacity, now) < owner.account.dominant_share(capacity, now)

    def quota_lacks(self) -> list[tuple[Meter, str, int]]:
        lacks = []
        for meter in self.limits:
            kept = reserved_from(meter, next(iter(self.lineup)))
            for name in meter.max.keys() & self.wanted.keys():
                if (lack := meter.claimed(name) + self.wanted[name] + kept.get(name, 0) - meter.max[name]) > 0:
                    lacks.append((meter, name, lack))
        return lacks

    def _quota_free_at(self, meter: Meter, name: str, lack: int) -> float:
        for seat in self.cluster.timers.subjects(Timer.TIME_LIMIT):
            if meter in seat.task.job.account.meters and (lack := lack - seat.task.shape.needs.get(name, 0)) <= 0:
                return float(seat.since + _longest_run(seat.task.job))
        return inf

    def expected_start(self) -> float:
        if self._start_as_of != self.cluster.nodes.changes:
            for node, shapes in self.shapes.items():
                if self._free_times.get(node, (-1, inf))[0] != node.stamp:
                    self._free_times[node] = node.stamp, self._free_at(node, shapes)
            times = [self._free_times[node][1] for node in self.shapes]
            times += [self._quota_free_at(meter, name, lack) for meter, name, lack in self.quota_lacks()]
            self._start = max(times, default=inf)
            self._start_as_of = self.cluster.nodes.changes
        return max(self._start, self.cluster.now)

    def choose(self, candidates: dict[Task, list[Node]]) -> dict[Node, list[Shape]] | None:
        """Each member gets the node where its room comes soonest, or failing that is nearest to free."""
        chosen: dict[Node, list[Shape]] = {}
        for task, count in self.lineup.items():
            heap = [(*cost, node.index) for node in candidates[task] if (cost := self._cost(node, chosen, task.shape))]
            heapify(heap)
            while count:
                if not heap:
                    return None
                node = self.cluster.nodes.by_index[heappop(heap)[-1]]
                shapes = chosen.setdefault(node, [])
                # Ever longer runs, so that thousands of small members are not weighed one by one.
                run = min(count, 1 + len(shapes) // 2 if len(shapes) > _WEIGHED_SINGLY else 1)
                while run > 1 and not node.empty_room(self.cluster.settings.devices).holds_all(
                    shapes + [task.shape] * run
                ):
                    run //= 2
                shapes += [task.shape] * run
                count -= run
                if cost := self._cost(node, chosen, task.shape):
                    heappush(heap, (*cost, node.index))
        return chosen

    def _cost(self, node: Node, chosen: dict[Node, list[Shape]], shape: Shape) -> tuple[float, float, bool] | None:
        shapes = [*chosen.get(node, ()), shape]
        if not node.empty_room(self.cluster.settings.devices).holds_all(shapes):
            return None
        counts = Counter(shapes).items()
        short = (1 - node.later.free[name] / sum(s.needs.get(name, 0) * n for s, n in counts) for name in shape.needs)
        return self._free_at(node, shapes), max(0.0, *short, 0.0), node not in self.shapes

    def _free_at(self, node: Node, shapes: list[Shape]) -> float:
        endings = [(self._end_of(seat), seat.id, seat) for seat in node.allocations.values()]
        endings = sorted(ending for ending in endings if ending[0] < inf)

        def has_room_after(count: int) -> bool:
            room = node.now.copy()
            for _, _, seat in endings[:count]:
                room.take(seat.task.shape, seat.devices, seat.ports, -1)
            return room.holds_all(shapes)

        count = bisect_left(range(len(endings) + 1), True, key=has_room_after)
        return inf if count > len(endings) else max(self.cluster.now, endings[count - 1][0] if count else -inf)

    def _end_of(self, seat: Seat) -> float:
        if seat.departure:
            return seat.departure.deadline
        return self.cluster.now if self._yields(seat.task) else seat.since + _longest_run(seat.task.job)

    def _yields(self, task: Task) -> bool:
        """Whether the owner could take this task's room back at any time."""
        job, policy = task.job, task.job.queue.policy
        if not (self.cluster.settings.preemption and self.job.spec.may_preempt) or job is self.job:
            return False
        if job.queue is self.job.queue:
            if job.priority >= self.job.priority:
                return False
        elif not any(queue.guaranteed for queue in self.job.queue.chain):
            return False
        guarded = any(queue.guaranteed for queue in job.queue.side_against(self.job.queue))
        if guarded or policy.min_runtime or (job.spec.min_available and not policy.evict_whole_gangs):
            return False
        claim = Claim(self.cluster, self.lineup)
        return claim.against(task, frozenset(claim.wanted)) in RANKS


def _longest_run(job: Job) -> float:
    return job.spec.time_limit + job.queue.policy.grace if job.spec.time_limit else inf


def reservations_against(meter: Meter, task: Task) -> list[Reservation]:
    """Those that keep part of a max from this task. Among themselves they go in turn, or each would block the other."""
    earlier = takewhile(lambda reservation: reservation.job is not task.job, meter.reservations)
    return [reservation for reservation in earlier if not reservation.admits(task)]


def reserved_from(meter: Meter, task: Task) -> Vector:
    kept: Vector = {}
    for reservation in reservations_against(meter, task):
        add(kept, reservation.wanted.items())
    return kept
