"""Seeded clusters and work, as (method, params) requests."""

import itertools
import random
from typing import NamedTuple

GIB = 2**30
NODE_CPU, NODE_GIB = 32, 128


class Workload(NamedTuple):
    partition: dict
    setup: list
    timed: list


def node(name, cpu=NODE_CPU, gib=NODE_GIB, gpu=0, **fields):
    resources = {"cpu": cpu, "memory": gib * GIB} | ({"gpu": gpu} if gpu else {})
    return "put_node", {"node": name, "resources": resources, **fields}


def nodes(count, **fields):
    return [node(f"n{number}", **fields) for number in range(count)]


def ask(job, cpu, gib, gpu=0, task=None, **fields):
    resources = {"cpu": cpu, "memory": round(gib * GIB)} | ({"gpu": gpu} if gpu else {})
    return "ask", {"job": job, "tasks": [{"resources": resources, **(task or {})}], **fields}


def in_partition(name, requests):
    return [(method, params | {"partition": name}) for method, params in requests]


def fill(node_count, rng, per_node=8, **fields):
    """Jobs of low priority, of up to 100 instances each, that already run all over the cluster and fill it."""
    places = [f"n{number}" for number in range(node_count) for _ in range(per_node)]
    rng.shuffle(places)
    for start in range(0, len(places), 100):
        task = {"count": len(some := places[start : start + 100]), "running_on": some}
        priority = rng.choice((10, 20, 30))
        yield ask(f"low{start}", NODE_CPU / per_node, NODE_GIB / per_node, task=task, priority=priority, **fields)


def bulk(node_count):
    """Jobs of 500 identical instances in two queues, ten instances a node."""
    queues = itertools.cycle(("left", "right"))
    asks = [ask(f"j{number}", 1, 2, task={"count": 500}, queue=next(queues)) for number in range(node_count // 50)]
    return Workload({"queues": {"left": {}, "right": {}}}, nodes(node_count), asks)


def mixed(node_count):
    """Jobs of one instance, ten a node, in 48 shapes, three priorities and ten queues."""
    rng, queues = random.Random(1), [f"team{number}" for number in range(10)]
    shapes = list(itertools.product((0.25, 0.5, 1, 2, 3, 6), (1, 2, 3, 4, 6, 8, 12, 16)))
    asks = [
        ask(f"j{number}", *rng.choice(shapes), queue=rng.choice(queues), priority=rng.choice((30, 50, 70)))
        for number in range(10 * node_count)
    ]
    return Workload({"queues": {name: {} for name in queues}}, nodes(node_count), asks)


def preempt(node_count):
    """On a full cluster, two urgent asks for every five nodes, each of which needs two to four victims."""
    rng = random.Random(1)
    half = {"cpu": NODE_CPU * node_count // 2, "memory": NODE_GIB * GIB * node_count // 2}
    setup = [*nodes(node_count), *fill(node_count, rng, queue="batch")]
    asks = [
        ask(f"urgent{number}", rng.choice((6, 8, 12, 16)), rng.choice((8, 16, 32)), queue="urgent", priority=90)
        for number in range(2 * node_count // 5)
    ]
    return Workload({"queues": {"batch": {}, "urgent": {"guaranteed": half}}}, setup, asks)


def probe(number, **fields):
    return ask(f"probe{number}", 0.25, 1, **fields)


def puzzles(count):
    """Full nodes with one urgent ask each, and the fewest victims that would do in all, by brute force."""
    rng, setup, asks, fewest = random.Random(1), [], [], 0
    for number in range(count):
        name = f"n{number}"
        holders = [(rng.randint(1, 8), rng.randint(1, 32)) for _ in range(rng.randint(6, 12))]
        size = _total(holders)
        cpu, gib = (round(amount * rng.uniform(0.15, 0.6)) for amount in size)
        choices = (some for length in range(len(holders)) for some in itertools.combinations(holders, length + 1))
        fewest += next(len(some) for some in choices if _total(some)[0] >= cpu and _total(some)[1] >= gib)
        setup.append(node(name, *size))
        for index, shape in enumerate(holders):
            setup.append(ask(f"low{number}.{index}", *shape, task={"running_on": [name]}, priority=10))
        asks.append(ask(f"urgent{number}", cpu, gib, task={"required_node": name}, priority=90))
    return Workload({}, setup, asks), fewest


def _total(shapes):
    return [sum(amounts) for amounts in zip(*shapes, strict=True)]
