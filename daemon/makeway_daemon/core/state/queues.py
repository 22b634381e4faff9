"""The queue tree, and everything else that counts usage against a limit."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from makeway_daemon.core.settings import PartitionSettings, QueueSettings, Vector, parent_path

if TYPE_CHECKING:
    from makeway_daemon.core.placement.reservation import Reservation
    from makeway_daemon.core.state.jobs import Job

TierKey = tuple[int, int, bool, frozenset[str]]
_NOTHING: Vector = {}


class History:
    """Usage over time, in thousandth-seconds: in all, and decayed."""

    __slots__ = ("recent", "time", "total")

    def __init__(self) -> None:
        self.total: dict[str, float] = {}
        self.recent: dict[str, float] = {}
        self.time = 0.0

    def accrue(self, used: Vector, now: float, half_life: float | None) -> None:
        elapsed, self.time = now - self.time, now
        for name, amount in used.items():
            self.total[name] = self.total.get(name, 0) + amount * elapsed
        if half_life:
            kept = 0.5 ** (elapsed / half_life)
            gained = (1 - kept) * half_life / math.log(2)
            self.recent = {name: self.recent.get(name, 0) * kept + used.get(name, 0) * gained for name in self.total}

    def at(self, used: Vector, now: float, half_life: float | None) -> History:
        """A copy as of now. Reading must leave no trace, or a replay would round differently."""
        result = History()
        result.total, result.recent, result.time = self.total.copy(), self.recent, self.time
        result.accrue(used, now, half_life)
        return result


class Meter:
    """Usage under one limit. `used` includes those leaving, and not the holds."""

    def __init__(self, path: str, user: str | None = None) -> None:
        self.path = path
        self.user = user
        self.max: Vector = {}
        self.max_jobs: int | None = None
        self.half_life: float | None = None
        self.history = History()
        self.reset()

    def reset(self) -> None:
        self.used: Vector = {}
        self.leaving: Vector = {}
        self.held: Vector = {}
        self.active_jobs = 0
        self.reservations: list[Reservation] = []

    def staying(self, name: str) -> int:
        return self.used.get(name, 0) - self.leaving.get(name, 0)

    def claimed(self, name: str) -> int:
        """Usage once those leaving have gone and the holders have started."""
        return self.used.get(name, 0) - self.leaving.get(name, 0) + self.held.get(name, 0)

    def headroom(self, name: str) -> int:
        """What a newcomer may take under `max`, both now and later."""
        return self.max[name] - max(self.used.get(name, 0), self.claimed(name))

    def dominant_share(self, capacity: Vector, now: float, extra: Vector = _NOTHING) -> float:
        amounts: dict[str, float] | Vector = self.used
        if self.held or self.leaving or extra:
            amounts = {name: self.claimed(name) + extra.get(name, 0) for name in self.used | self.held | extra}
        if self.half_life:
            recent, window = self.history.at(self.used, now, self.half_life).recent, self.half_life / math.log(2)
            amounts = {name: amounts.get(name, 0) + recent.get(name, 0) / window for name in {**amounts, **recent}}
        share = 0.0
        for name, amount in amounts.items():
            if name in capacity and amount > share * capacity[name]:
                share = amount / capacity[name]
        return share


class Queue(Meter):
    def __init__(self, path: str, parent: Queue | None) -> None:
        super().__init__(path)
        self.parent = parent
        self.chain: tuple[Queue, ...] = (self, *parent.chain) if parent else ()
        """This queue and those above it, the root left out."""
        self.children: list[Queue] = []
        self.tiers: dict[TierKey, Tier] = {}
        self.accounts: dict[str, Account] = {}
        self.user_meters: dict[str, Meter] = {}
        self.unfinished_jobs = 0
        self.reclaimers: dict[Job, None] = {}
        """In a top-level queue: the jobs below it that have reclaimed."""
        self.over_since: float | None = None
        self.stuck = False
        self.configure(QueueSettings())

    def configure(self, settings: QueueSettings) -> None:
        self.settings = settings
        self.policy = settings.policy
        self.guaranteed = settings.guaranteed
        self.max, self.max_jobs, self.half_life = settings.max, settings.max_jobs, settings.policy.usage_half_life
        self.shielded = self.policy.system or not self.policy.preemptible

    def account(self, user: str) -> Account:
        return self.accounts.get(user) or self.accounts.setdefault(user, Account(self, user))

    def contains(self, other: Queue) -> bool:
        depth = len(self.chain)
        return not depth or (len(other.chain) >= depth and other.chain[-depth] is self)

    def side_against(self, other: Queue) -> tuple[Queue, ...]:
        """The queues of this chain that are below the common ancestor with `other`."""
        ours, theirs, shared = self.chain, other.chain, 0
        while shared < min(len(ours), len(theirs)) and ours[-1 - shared] is theirs[-1 - shared]:
            shared += 1
        return ours[: len(ours) - shared]

    def standing(self, capacity: Vector, now: float, extra: Vector = _NOTHING) -> tuple[float, float]:
        """Lower goes first: those under their guarantee, least served first; then by dominant share and weight."""
        served = 1.0
        if self.guaranteed:
            parts = ((self.claimed(name) + extra.get(name, 0)) / promised for name, promised in self.guaranteed.items())
            served = min(max(parts), 1)
        return served, self.dominant_share(capacity, now, extra) / self.settings.weight

    def goes_before(self, other: Queue, capacity: Vector, now: float, extra: Vector = _NOTHING) -> bool:
        """Whether this leaf's turn comes before another's, even if it had `extra` already."""
        ours, theirs = self.side_against(other)[-1], other.side_against(self)[-1]
        return ours.standing(capacity, now, extra) < theirs.standing(capacity, now)

    def excess(self) -> Vector:
        return {name: over for name, most in self.max.items() if (over := self.staying(name) - most) > 0}


class Account(Meter):
    """One user in one leaf, with every meter that this user's jobs there count against."""

    user: str

    def __init__(self, leaf: Queue, user: str) -> None:
        super().__init__(leaf.path, user)
        self.leaf = leaf
        self.connect()

    def connect(self) -> None:
        leaf, meters = self.leaf, list[Meter](self.leaf.chain)
        root = leaf.chain[-1].parent
        assert root
        if root.max_jobs is not None:
            meters.append(root)
        for queue in (*leaf.chain, root):
            if queue.settings.user_max or queue.settings.user_max_jobs is not None:
                meter = queue.user_meters.setdefault(self.user, Meter(queue.path, self.user))
                meter.max, meter.max_jobs = queue.settings.user_max, queue.settings.user_max_jobs
                meters.append(meter)
        self.half_life = leaf.half_life
        self.meters = (self, *meters)
        self.limits = tuple(meter for meter in meters if meter.max)
        self.caps = tuple(meter for meter in meters if meter.max_jobs is not None)
        self.recorders = (self, *(meter for meter in meters if meter.half_life))
        self.personal = any(meter.user for meter in meters)

    def accrue(self, now: float) -> None:
        for meter in self.recorders:
            meter.history.accrue(meter.used, now, meter.half_life)


class Tier:
    """The allocations and holds of a leaf that every asker sees alike."""

    __slots__ = (
        *("biggest", "held", "job_priority", "key", "leaf", "names"),
        *("number", "preemptible", "running", "task_priority"),
    )

    def __init__(self, number: int, leaf: Queue, key: TierKey) -> None:
        self.number = number
        self.leaf = leaf
        self.key = key
        self.job_priority, self.task_priority, self.preemptible, self.names = key
        self.running = 0
        self.held = 0
        self.biggest: Vector = {}
        """An upper bound on what one member holds."""


def arrange(queues: dict[str, Queue], settings: PartitionSettings) -> dict[str, Queue]:
    """The tree for these settings. Queues that stay keep their identity; their meters are left at zero."""
    tree: dict[str, Queue] = {}
    for path, queue_settings in settings.queues.items():
        parent = tree[parent_path(path)] if path else None
        queue = tree[path] = queues.get(path) or Queue(path, parent)
        queue.configure(queue_settings)
        queue.reset()
        queue.children, queue.user_meters = [], {}
        if parent:
            parent.children.append(queue)
    for queue in tree.values():
        for account in queue.accounts.values():
            account.reset()
            account.connect()
    return tree
