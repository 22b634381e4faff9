"""Who may take whom: the table of reasons, and what protects a victim."""

from collections.abc import Collection

from makeway_daemon.core.settings import Vector
from makeway_daemon.core.state.cluster import Cluster
from makeway_daemon.core.state.jobs import Task
from makeway_daemon.core.state.queues import Queue, Tier
from makeway_daemon.core.vectors import add

RANKS = {"reclaim": 0, "required_node": 0, "fair_share": 1, "priority": 2, "task_priority": 3}
"""The reasons, cheapest first. Any other verdict names a protection."""

Rank = tuple[int, int, int]
"""A victim's reason, job priority and task priority."""
NOBODY: Rank = (-1, 0, 0)

Short = Collection[str] | None
"""The resources that a plan is short of. None asks whether any shortage could do."""


class Claim:
    """What some instances of one job, asking together, may take."""

    def __init__(self, cluster: Cluster, lineup: dict[Task, int]) -> None:
        self.cluster = cluster
        self.job = job = next(iter(lineup)).job
        self.wanted: Vector = {}
        for task, count in lineup.items():
            add(self.wanted, task.shape.items, count)
        self.task_priority = min(task.spec.priority for task in lineup)
        self.pinned = job.queue.policy.system and all(task.spec.required_node for task in lineup)
        self._across: dict[tuple[Queue, Short], str] = {}

    def against(self, task: Task, short: frozenset[str] | None) -> str:
        """The reason for which this task's instances may be taken, or else what protects them."""
        job = task.job
        if job is not self.job:
            return self._verdict(job.queue, job.priority, job.spec.preemptible, short)
        if job.queue.shielded or not job.spec.preemptible:
            return "not_preemptible"
        return "task_priority" if task.spec.priority < self.task_priority else "outranked"

    def against_tier(self, tier: Tier, short: frozenset[str] | None) -> str:
        """For the members of a tier that belong to other jobs."""
        return self._verdict(tier.leaf, tier.job_priority, tier.preemptible, short)

    def reaches_other_leaves(self) -> bool:
        if self.pinned or self.cluster.settings.reclaim_by_weight:
            return True
        return not self.job.barred and any(self._within_guarantee(queue, None) for queue in self.job.queue.chain)

    def is_entitled(self, victim_leaf: Queue, short: Short) -> bool:
        ours = self.job.queue.side_against(victim_leaf)
        return not self.job.barred and any(self._within_guarantee(queue, short) for queue in ours)

    def quota_shortfalls(self) -> dict[tuple[int, str], int]:
        """By the position of a limit on the account and the resource: how much must be freed under it."""
        return {
            (position, name): shortfall
            for position, meter in enumerate(self.job.account.limits)
            for name, amount in self.wanted.items()
            if name in meter.max and (shortfall := meter.claimed(name) + amount - meter.max[name]) > 0
        }

    def _verdict(self, leaf: Queue, priority: int, preemptible: bool, short: frozenset[str] | None) -> str:
        job, settings = self.job, self.cluster.settings
        if leaf.shielded or (leaf is job.queue and not preemptible):
            return "not_preemptible"
        if self.pinned:
            return "required_node" if priority <= job.priority else "outranked"
        if leaf is job.queue:
            if priority + settings.priority_gap > job.priority:
                return "outranked"
            return "minimum_met" if 0 < job.spec.min_available <= job.ready else "priority"
        verdict = self._across.get((leaf, short))
        if verdict is None:
            verdict = self._across[leaf, short] = self._across_leaves(leaf, short)
        if verdict in RANKS and settings.reclaim_respects_priority and priority > job.priority:
            return "outranked"
        return verdict

    def _across_leaves(self, leaf: Queue, short: Short) -> str:
        if any(queue.settings.fence for queue in self.job.queue.side_against(leaf)):
            return "fence"
        if self.is_entitled(leaf, short):
            return "reclaim"
        by_weight = self.cluster.settings.reclaim_by_weight and not self.job.barred
        return "fair_share" if by_weight and self._is_owed_a_share(leaf) else "not_entitled"

    def _within_guarantee(self, queue: Queue, short: Short) -> bool:
        within = {
            name: queue.claimed(name) + self.wanted[name] <= promised
            for name, promised in queue.guaranteed.items()
            if name in self.wanted
        }
        if short is None:
            return any(within.values())
        judged = [ok for name, ok in within.items() if name in short] or within.values()
        return bool(judged) and all(judged)

    def _is_owed_a_share(self, leaf: Queue) -> bool:
        """Whether our side has borrowed less than its weighted part of what is borrowed, and theirs more."""
        ours, theirs = self.job.queue.side_against(leaf)[-1], leaf.side_against(self.job.queue)[-1]
        assert ours.parent
        rivals = [queue for queue in ours.parent.children if queue is ours or self.borrowed(queue, {})]
        weights = sum(queue.settings.weight for queue in rivals)
        level = sum(self.borrowed(queue, {}) * queue.settings.weight for queue in rivals) / weights
        return self.borrowed(ours, {}) < level < self.borrowed(theirs, {})

    def keeps_order(self, theirs: Queue, taken: Vector) -> bool:
        """Whether their side would still have borrowed no less than ours, so that the two do not swap places."""
        ours = self.job.queue.side_against(theirs)[-1]
        return self.borrowed(ours, self.wanted) <= self.borrowed(theirs, add({}, taken.items(), -1)) + 1e-12

    def borrowed(self, queue: Queue, change: Vector) -> float:
        """A queue's dominant share above its guarantee, by weight, in the resources that are wanted."""
        capacity = self.cluster.nodes.capacity
        shares = (
            (queue.claimed(name) + change.get(name, 0) - queue.guaranteed.get(name, 0)) / capacity[name]
            for name in self.wanted
            if name in capacity
        )
        return max(0.0, *shares, 0.0) / queue.settings.weight
