"""Growth of the scheduler's own work: backlogs, awkward asks, large plans and large trees."""

import random
from functools import partial

from benchmarks import workloads
from benchmarks.growth import Case
from benchmarks.rig import config_of, running
from benchmarks.workloads import ask, fill, node, nodes


def placing(setup, asks, partition=None):
    with running(setup, partition) as rig:
        return rig.time_placing(asks)


def headline_at(workload, node_count):
    partition, setup, asks = workload(node_count)
    return placing(setup, asks, partition)


def churn(backlog, shapes):
    """Each step ends a running job, asks for one more, and waits until a blocked job has taken the room.

    The half of the backlog that is first in line is too large for that room, and stays blocked.
    """
    slots = steps = 4 * min(backlog // 4 + 1, 100)

    def job(number, cpu=8):
        return ask(f"j{number}", cpu, 1 + (number % shapes if shapes else number) / 2**14)

    large = [job(number, cpu=16) for number in range(slots, slots + backlog // 2)]
    setup = [*nodes(slots // 4), *map(job, range(slots)), *large, *map(job, range(slots + len(large), slots + backlog))]
    with running(setup) as rig:
        line = rig.connect(types=["evaluation"])
        with rig.stopwatch(steps) as timing:
            for step in range(steps):
                line.run([("finish", {"job": f"j{step}"}), job(slots + backlog + step)], placed=1)
    return timing


def distinct_shapes(count):
    rng = random.Random(1)
    asks = [ask(f"j{number}", rng.randint(100, 4000) / 1000, rng.uniform(1, 12)) for number in range(count)]
    return placing(nodes(count // 10 + 1), asks)


def constraints(count):
    """Nodes have twelve labels. Each ask has five selectors of its own, which about one node in six passes."""
    rng, keys, values = random.Random(1), [f"key{number}" for number in range(12)], "abcd"
    setup = [node(f"n{n}", labels={key: rng.choice(values) for key in keys}) for n in range(count // 10 + 200)]

    def selectors():
        first, *others = rng.sample(keys, 5)
        return [f"{first} in ({','.join(rng.sample(values, 2))})", *(f"{key}!={rng.choice(values)}" for key in others)]

    return placing(setup, [ask(f"j{number}", 1, 2, task={"constraints": selectors()}) for number in range(count)])


def ports(count):
    """Each ask has two dynamic ports and one of 40 static ones."""
    tasks = ({"ports": {"http": 8000 + number % 40, "rpc": 0, "debug": 0}} for number in range(count))
    return placing(nodes(count // 10 + 1), [ask(f"j{number}", 1, 2, task=task) for number, task in enumerate(tasks)])


def fractional_gpus(count):
    rng = random.Random(1)
    asks = [ask(f"j{n}", rng.choice((1, 2, 4)), 8, gpu=rng.randint(1, 19) / 20) for n in range(count)]
    return placing(nodes(count // 10 + 1, cpu=64, gib=512, gpu=8), asks)


def preempting_gang(members, **fields):
    """A member takes half a node, and so four victims. The cluster has four zones, of which any one would do."""
    node_count = 4 * (members * 5 // 8 + 1)
    setup = [node(f"n{number}", labels={"zone": f"z{number % 4}"}) for number in range(node_count)]
    gang = ask("gang", 16, 64, task={"count": members}, min_available=members, priority=90, **fields)
    return placing([*setup, *fill(node_count, random.Random(1))], [gang])


def quota_cut(victims):
    """A reload halves the max of a queue that fills the cluster."""
    node_count = victims // 4 + 1
    with running([*nodes(node_count), *fill(node_count, random.Random(1))]) as rig:
        queue = {"max": {"cpu": 4 * (8 * node_count - victims)}, "quota_preemption_delay": 0}
        rig.daemon.configure(config_of({"queues": {"default": queue}}))
        line = rig.connect()
        with rig.stopwatch(victims) as timing:
            line.run([("reload", {})], victims=victims)
            line.run([("why", {"job": "low0"})])  # answered once the victims are back in line
    return timing


def deep_queues(leaves):
    """Ten asks a leaf, in a tree six deep in which every leaf has a guarantee and a max."""
    rng, limits = random.Random(1), {"guaranteed": {"cpu": 8}, "max": {"cpu": 1000}}
    paths = [
        ".".join(f"q{number // 4**level % 4}" for level in range(5)) + f".leaf{number}" for number in range(leaves)
    ]
    asks = [ask(f"j{number}", rng.choice((1, 2, 3)), 4, queue=rng.choice(paths)) for number in range(10 * leaves)]
    return placing(nodes(leaves), asks, {"queues": dict.fromkeys(paths, limits)})


NODES = {
    f"{load.__name__}-nodes": Case(
        f"`{load.__name__}` on N nodes", "placement", 5000, 50_000, partial(headline_at, load)
    )
    for load in (workloads.bulk, workloads.mixed, workloads.preempt)
}
CASES = {
    "churn": Case("N blocked jobs in 8 shapes, with churn", "step", 1000, 100_000, partial(churn, shapes=4)),
    "churn-distinct": Case("N blocked jobs, all different", "step", 1000, 100_000, partial(churn, shapes=None)),
    "shapes": Case("N asks, each a different shape", "ask", 2000, 20_000, distinct_shapes),
    "constraints": Case("N asks with five constraints each", "ask", 2000, 20_000, constraints),
    "ports": Case("N asks with three ports each", "ask", 2000, 20_000, ports),
    "fractions": Case("N asks for a fraction of a GPU", "ask", 2000, 20_000, fractional_gpus),
    "gang": Case("a gang of N that must preempt", "member", 512, 4096, preempting_gang),
    "gang-same": Case("the same, in one zone (`same`)", "member", 512, 4096, partial(preempting_gang, same="zone")),
    "quota": Case("a quota cut of N allocations", "victim", 2000, 20_000, quota_cut),
    "queues": Case("N queues, six deep", "ask", 200, 2000, deep_queues),
}
