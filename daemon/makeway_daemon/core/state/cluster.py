"""A partition's state, and the changes to its seats. The same methods run live and in recovery."""

from collections import Counter, OrderedDict

from makeway_daemon.core.histograms import Tally
from makeway_daemon.core.settings import PartitionSettings, parse_partition
from makeway_daemon.core.state.columns import Columns
from makeway_daemon.core.state.jobs import Departure, Job, Seat, Task
from makeway_daemon.core.state.nodes import Node, Nodes
from makeway_daemon.core.state.queues import Queue, Tier, arrange
from makeway_daemon.core.state.shapes import Shape, Shapes
from makeway_daemon.core.state.timers import Timer, Timers
from makeway_daemon.core.vectors import add

WAIT_BOUNDS = [0.01, 0.1, 1, 10, 60, 300, 1800, 3600, 4 * 3600, 12 * 3600, 86400, 7 * 86400]


class Cluster:
    def __init__(self, partition: str) -> None:
        self.partition = partition
        self.now = 0.0
        self.settings: PartitionSettings = parse_partition({})
        self.configured = False
        self.queues = arrange({}, self.settings)
        self.nodes = Nodes()
        self.columns = Columns(self.nodes)
        self.shapes = Shapes(self.settings.devices)
        self.timers = Timers()
        self.jobs: dict[str, Job] = {}
        self.ended = OrderedDict[Job, None]()
        self.unfinished_by_user: dict[str, int] = {}
        self.allocations: dict[int, Seat] = {}
        self.holders: dict[Job, None] = {}
        self.starving: dict[Job, None] = {}
        """The jobs for which room is reserved."""
        self.held_shapes = Counter[Shape]()
        self.tiers: list[Tier | None] = []
        self._vacant_tiers: list[int] = []
        self.leaving = 0
        self.version = 0
        """Rises with every change to a seat, other than a trial."""
        self.arrivals = 0
        self.last_asked = ((0, 0.0),)
        self.last_allocation = 0
        self.evictions = Counter[str]()
        self.waits = Tally(list(map(float, WAIT_BOUNDS)))
        # What the next round has to look at.
        self.stirred: dict[Job, None] = {}
        self.freed: dict[Node, None] = {}
        self.suspects: dict[Queue, None] = {}
        """Queues that are, or may be, over their max."""

    def start(self, task: Task, seats: list[Seat], indexes: list[int] | None = None) -> None:
        """Starts pending instances, by default the lowest, on seats whose room is already taken."""
        now, waited, run = self.now, 0.0, 0
        for position, seat in enumerate(seats):
            seat.index, since = task.dequeue(indexes[position] if indexes else None)
            seat.id = self.last_allocation = self.last_allocation + 1
            seat.since = now
            if run and now - since != waited:
                self.waits.add(waited, run)
                run = 0
            waited, run = now - since, run + 1
        self.waits.add(waited, run)
        self.register(task, seats)

    def register(self, task: Task, seats: list[Seat]) -> None:
        job, count = task.job, len(seats)
        for seat in seats:
            self.allocations[seat.id] = seat.node.allocations[seat.id] = task.running[seat.index] = seat
        if limit := job.spec.time_limit:
            for seat in seats:
                self.timers.set(Timer.TIME_LIMIT, seat, seat.since + limit)
        self._count_job(job, count, 0)
        self._use(task, count)
        self._tier(task).running += count
        task.ready += count
        job.ready += count
        if job.broken_until is not None and not job.missing:
            self.set_broken(job, None)

    def give_notice(self, seat: Seat, departure: Departure) -> None:
        task, job, node = seat.task, seat.task.job, seat.node
        if seat.departure is None:
            node.leaving += 1
            node.promise(seat, -1)
            self.nodes.touch(node)
            self.leaving += 1
            for meter in job.account.meters:
                add(meter.leaving, task.shape.items)
            self._stop_running(seat)
        seat.departure = departure
        self.stir(job)

    def end(self, seat: Seat, finished: bool) -> None:
        """Frees an allocation's room. The caller says what becomes of the instance."""
        task, job, node = seat.task, seat.task.job, seat.node
        del self.allocations[seat.id], node.allocations[seat.id], task.running[seat.index]
        if seat.departure:
            self.timers.cancel(Timer.GRACE, seat)
            node.leaving -= 1
            self.leaving -= 1
            for meter in job.account.meters:
                add(meter.leaving, task.shape.items, -1)
        else:
            self._stop_running(seat)
        node.occupy(seat, -1)
        self.free(node)
        self._use(task, -1)
        self._count_job(job, -1, 0)
        if finished:
            task.finished += 1
            task.ready += 1
            job.ready += 1

    def hold(self, seat: Seat) -> None:
        task = seat.task
        if task.holds is None:
            task.holds = {}
        task.holds[seat.index] = seat
        seat.node.holds[seat] = None
        self.holders[task.job] = None
        self._count_hold(seat, 1)

    def end_hold(self, seat: Seat) -> None:
        """The instance is pending again."""
        task = seat.task
        assert task.holds
        del task.holds[seat.index], seat.node.holds[seat]
        self._count_hold(seat, -1)
        self._drop_if_empty(task)
        self.freed[seat.node] = None
        if not task.job.held:
            del self.holders[task.job]
        task.requeue(seat.index, seat.since)
        self.stirred[task.job] = None

    def is_of_age(self, seat: Seat) -> bool:
        """Whether it has run for `min_runtime`. If not, whoever wanted it gets another try when it has."""
        of_age_at = seat.since + seat.task.job.queue.policy.min_runtime
        if of_age_at <= self.now or not seat.id:
            return True
        self.timers.set_if_sooner(Timer.COMING_OF_AGE, None, of_age_at)
        return False

    def free(self, node: Node) -> None:
        self.nodes.touch(node)
        self.freed[node] = None

    def stir(self, job: Job) -> None:
        if job.waiting:
            self.stirred[job] = None

    def set_broken(self, job: Job, until: float | None) -> None:
        job.broken_until = until
        if until is None:
            self.timers.cancel(Timer.GANG, job)
        else:
            self.timers.set(Timer.GANG, job, until)

    def set_priority(self, job: Job, priority: int) -> None:
        staying = job.members() + job.holds()
        for seat in staying:
            self._count_in_tier(seat, -1)
        job.priority = priority
        for seat in staying:
            self._count_in_tier(seat, 1)
            self.nodes.touch(seat.node)
        self.stir(job)

    def _count_in_tier(self, seat: Seat, sign: int) -> None:
        self.version += 1
        tier = self._tier(seat.task) if sign > 0 else seat.task.tier
        assert tier
        if seat.id:
            tier.running += sign
        else:
            tier.held += sign
        self._drop_if_empty(seat.task)

    def _stop_running(self, seat: Seat) -> None:
        task = seat.task
        task.ready -= 1
        task.job.ready -= 1
        self._count_in_tier(seat, -1)
        if task.job.spec.time_limit:
            self.timers.cancel(Timer.TIME_LIMIT, seat)

    def _count_hold(self, seat: Seat, sign: int) -> None:
        task = seat.task
        seat.node.promise(seat, sign)
        self.nodes.touch(seat.node)
        self._count_job(task.job, 0, sign)
        self._tier(task).held += sign
        self.held_shapes[task.shape] += sign
        if not self.held_shapes[task.shape]:
            del self.held_shapes[task.shape]
        for meter in task.job.account.meters:
            add(meter.held, task.shape.items, sign)

    def _count_job(self, job: Job, allocated: int, held: int) -> None:
        self.version += 1
        was_active = job.allocated + job.held > 0
        job.allocated += allocated
        job.held += held
        for meter in job.account.caps:
            meter.active_jobs += (job.allocated + job.held > 0) - was_active

    def _use(self, task: Task, count: int) -> None:
        account, items = task.job.account, task.shape.items
        if account.history.time != self.now:
            account.accrue(self.now)
        for meter in account.meters:
            used = meter.used
            for name, amount in items:
                used[name] = used.get(name, 0) + amount * count

    def _tier(self, task: Task) -> Tier:
        job, shape = task.job, task.shape
        key = (job.priority, task.spec.priority, job.spec.preemptible, shape.names)
        tier = job.queue.tiers.get(key)
        if tier is None:
            number = self._vacant_tiers.pop() if self._vacant_tiers else len(self.tiers)
            tier = job.queue.tiers[key] = Tier(number, job.queue, key)
            self.tiers[number : number + 1] = [tier]
        if task.tier is not tier:
            task.tier, biggest = tier, tier.biggest
            for name, amount in shape.items:
                if amount > biggest.get(name, 0):
                    biggest[name] = amount
        return tier

    def _drop_if_empty(self, task: Task) -> None:
        tier = task.tier
        if tier and not (tier.running or tier.held):
            del tier.leaf.tiers[tier.key]
            self.tiers[tier.number] = None
            self._vacant_tiers.append(tier.number)
