"""Follows the events as a client would, with books of its own, and objects to anything unsafe."""

from collections import Counter, defaultdict
from fractions import Fraction

from makeway_daemon.core.settings import parse_partition


def exact(resources):
    return Counter({name: int(Fraction(str(amount)) * 1000) for name, amount in resources.items()})


class Watcher:
    def __init__(self, bench):
        self.bench, self.seen = bench, 0
        self.nodes, self.jobs, self.tasks, self.running = {}, {}, {}, {}
        self.closed_nodes, self.leaving, self.finished = set(), set(), defaultdict(set)

    def catch_up(self):
        for event in self.bench.events[self.seen :]:
            getattr(self, f"on_{event.type}", lambda event: None)(event)
        self.seen = len(self.bench.events)

    def on_configured(self, event):
        self.queues = parse_partition(event.config).queues

    def on_node_put(self, event):
        self.nodes[event.node] = event.spec

    def on_node_state(self, event):
        (self.closed_nodes.add if event.draining or event.silent else self.closed_nodes.discard)(event.node)

    def on_node_removed(self, event):
        del self.nodes[event.node]
        self.closed_nodes.discard(event.node)

    def on_submitted(self, event):
        self.jobs[event.job] = event
        self.tasks.update({(event.job, task.name): task for task in event.tasks})

    def on_evaluation(self, event):
        job = self.jobs[event.job]
        for placed in event.placed:
            instance = (placed.task, placed.index)
            assert instance not in self.finished[job.job] and instance not in {
                (other.task, other.index) for other in self.members(job.job, leaving=True)
            }
            self.running[placed.allocation] = (job, placed, exact(self.tasks[job.job, placed.task].resources))
            self.check_room(job, placed, event.adopted)
        if event.placed and not event.adopted:
            assert self.ready(job.job) >= job.spec.min_available, "a gang started in part"

    def check_room(self, job, placed, adopted):
        node, needs = self.nodes[placed.node], self.running[placed.allocation][2]
        used = self.usage(lambda _, other: other.node == placed.node)
        assert all(used[name] <= exact(node.resources)[name] for name in needs), "a node is overbooked"
        assert not set((placed.devices or {}).get("gpu", ())) & set(node.unhealthy.get("gpu", ()))
        assert len((placed.devices or {}).get("gpu", ())) == -(-needs["gpu"] // 1000)
        assert all((placed.ports or {}).values()) and not set((placed.ports or {}).values()) & set(node.reserved_ports)
        if job.spec.one_per_node:
            assert sum(other.node == placed.node for other in self.members(job.job, leaving=True)) == 1
        if adopted:
            return
        task = self.tasks[job.job, placed.task]
        assert placed.node not in self.closed_nodes and set(node.taints) <= set(task.tolerations)
        assert (node.agent or not task.has_launch) and (not job.spec.same or job.spec.same in node.labels)
        for path, queue in self.queues.items():
            if path and f"{job.queue}.".startswith(f"{path}."):
                for most, user in ((queue.max, None), (queue.user_max, job.user)):
                    used = self.usage(
                        lambda other, _, path=path, user=user: (
                            f"{other.queue}.".startswith(f"{path}.") and user in (None, other.user)
                        )
                    )
                    assert all(used[name] <= most[name] for name in needs if name in most), "a max is passed"

    def on_preemption(self, event):
        self.leaving.update(victim.allocation for victim in event.victims)
        for name in {victim.job for victim in event.victims}:
            assert self.ready(name) >= self.jobs[name].spec.min_available or not self.members(name), "a gang is broken"
            assert not self.queues[self.jobs[name].queue].policy.system

    def on_notice(self, event):
        self.leaving.update(victim.allocation for victim in event.victims)

    def on_released(self, event):
        del self.running[event.allocation]
        if event.cause == "finished":
            self.finished[event.job].add((event.task, event.index))

    def usage(self, counts):
        return sum((needs for job, placed, needs in self.running.values() if counts(job, placed)), Counter())

    def members(self, name, leaving=False):
        return [
            placed
            for job, placed, _ in self.running.values()
            if job.job == name and (leaving or placed.allocation not in self.leaving)
        ]

    def ready(self, name):
        return len(self.members(name)) + len(self.finished[name])
