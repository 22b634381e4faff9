"""Seeded random requests that use every feature together."""

import random

from makeway_protocol.errors import MakewayError
from tests.core.bench import Bench, task

LEAVES = ["a", "b.x", "b.y", "c.z", "sys"]


class Chaos:
    """`size` scales the nodes and the jobs; above 1 the searches pass their exact bounds."""

    def __init__(self, seed, size=1, options=None):
        self.rng, self.size = random.Random(seed), size
        self.jobs, self.nodes = [], []
        self.lasting = self._lasting_config()
        self.bench = Bench(options, **self.config())
        for _ in range(self.rng.randint(2, 5) * size):
            self.bench.send("put_node", **self.new_node())
        self.bench.settle()

    def maybe(self, chance, **choices):
        return {key: self.rng.choice(values) for key, values in choices.items() if self.rng.random() < chance}

    def _lasting_config(self):
        return {
            "grace": self.rng.choice((0, 0, 3)),
            **self.maybe(0.25, preemption_delay=[2], evict_whole_gangs=[False], placement=["spread"], min_runtime=[4]),
            **self.maybe(0.25, reclaim_by_weight=[True], reclaim_respects_priority=[True], usage_half_life=[20]),
            **self.maybe(0.6, reserve_after=[0, 5], quota_preemption_delay=[0, 2], gang_timeout=[4]),
        }

    def config(self):
        def scaled(**choices):
            return {name: amount * self.size for name, amount in self.maybe(0.5, **choices).items()}

        queues = {
            leaf: {
                "guaranteed": scaled(cpu=(2, 4), gpu=(1, 2)),
                "weight": self.rng.choice((1, 1, 3)),
                **self.maybe(0.3, max=[scaled(cpu=(4, 8), gpu=(2, 3))]),
                **self.maybe(0.1, user_max=[scaled(cpu=(3, 6))], max_jobs=[2 * self.size], user_max_jobs=[self.size]),
            }
            for leaf in LEAVES[:-1]
        }
        parent = {"guaranteed": scaled(cpu=[8]), **self.maybe(0.3, fence=[True], max=[scaled(cpu=[10])])}
        return self.lasting | {"queues": queues | {"b": parent, "sys": {"system": True}}}

    def node(self, name):
        rng = self.rng
        resources = {"cpu": rng.choice((4, 6, 8, 24)), "memory": rng.choice((16, 64)), **self.maybe(0.6, gpu=(2, 4))}
        return {
            "node": name,
            "resources": resources,
            "labels": self.maybe(0.9, zone="ab", rack="123"),
            "dynamic_ports": [20000, 20003],
            **self.maybe(0.1, taints=[["spot"]], reserved_ports=[[80], [20001]]),
            **self.maybe(0.1 * ("gpu" in resources), unhealthy=[{"gpu": [1]}]),
            **self.maybe(0.6, agent="*"),
        }

    def new_node(self):
        self.nodes.append(f"n{len(self.nodes)}")
        return self.node(self.nodes[-1])

    def task(self, name):
        rng = self.rng
        return task(
            name,
            count=rng.randint(1, 3 * self.size),
            priority=rng.randint(0, 2),
            cpu=rng.choice((0.5, 1, 1, 1.5, 2, 4, 7)),
            **self.maybe(0.6, memory=(1, 2, 5, 9)),
            **self.maybe(0.3, gpu=(0.3, 0.5, 1, 1, 2)),
            **self.maybe(0.2, ports=[{"a": 80}, {"a": 0}, {"a": 20000, "b": 0}]),
            **self.maybe(
                0.1, constraints=[["zone=a"], ["rack notin (1)"]], prefer=[["zone=b"]], tolerations=[["spot"]]
            ),
            **self.maybe(0.1, launch=[{"command": ["true"]}], min_available=[1]),
        )

    def ask(self):
        rng = self.rng
        tasks = [self.task(f"t{number}") for number in range(rng.choice((1, 1, 2, 3)))]
        queue = rng.choice(LEAVES[:-1]) if rng.random() < 0.95 else "sys"
        if queue == "sys" and rng.random() < 0.8:
            tasks = [tasks[0] | {"required_node": rng.choice(self.nodes), "count": 1}]
        return {
            "job": f"j{len(self.jobs)}",
            "queue": queue,
            "priority": rng.choice((10, 30, 50, 70, 90)),
            "user": rng.choice(("ann", "bob")),
            "tasks": tasks,
            **self.maybe(0.3, min_available=[rng.randint(1, sum(one["count"] for one in tasks))]),
            **self.maybe(0.06, preemptible=[False], may_preempt=[False], requeue=[False], one_per_node=[True]),
            **self.maybe(0.15, time_limit=(3, 10), retries=(1, 2), spread=["zone"]),
            **self.maybe(0.15, **{rng.choice(("same", "prefer_same")): ["rack"]}),
            **self.maybe(0.05 * bool(self.jobs), after=[self.jobs[-1:]]),
        }

    def request(self):
        rng, roll = self.rng, self.rng.random()
        if roll < 0.45 or not self.jobs:
            params = self.ask()
            self.jobs.append(params["job"])
            return "ask", params
        job, node, seats = rng.choice(self.jobs), rng.choice(self.nodes), list(self.bench.cluster.allocations.values())
        if roll < 0.7 and seats:
            seat = rng.choice([seat for seat in seats if seat.departure] * 3 + seats)
            how = self.maybe(0.5, **{rng.choice(("finished", "failed", "requeue")): [True]})
            return "release", {"job": seat.task.job.name, "allocation": seat.id, "confirmed": rng.random() < 0.8, **how}
        return rng.choice(
            [
                *[("cancel", {"job": job})] * 3,
                ("finish", {"job": job}),
                ("release", {"job": job}),
                ("set_priority", {"job": job, "priority": rng.choice((10, 50, 90))}),
                ("ask", {"job": job, "tasks": [{"name": "t0", "count": 4 * self.size}, self.task("late")]}),
                ("ask", {"job": job, "tasks": [self.task("adopted") | {"running_on": [node]}]}),
                ("put_node", self.node(node)),
                ("remove_node", {"node": node}),
                ("drain_node", {"node": node, **self.maybe(0.6, deadline=(0, 2))}),
                ("drain_node", {"node": node, "undo": True}),
            ]
        )

    def step(self):
        """A few requests at one instant, and then some time."""
        bench = self.bench
        for _ in range(self.rng.choice((1, 1, 1, 3))):
            method, params = self.request()
            seq = bench.scheduler.seq
            try:
                bench.send(method, **params)
            except MakewayError:
                assert bench.scheduler.seq == seq
        if self.rng.random() < 0.04:
            bench.reload(**self.config())
        bench.settle()
        bench.wait(self.rng.choice((0, 1, 1, 2.5)))
