import random
from itertools import combinations

import pytest

from tests.core.bench import Bench, task


def fewest_by_brute_force(node, victims, need):
    """The best set's (top priority, count, time lost). A victim is (priority, cpu, memory, devices, port, age)."""
    best = None
    for size in range(1, len(victims) + 1):
        for gone in combinations(victims, size):
            staying = [victim for victim in victims if not any(victim is other for other in gone)]
            shares = [1000 - sum(v[3].get(device, 0) for v in staying) for device in range(node["gpu"])]
            fits = (
                sum(v[1] for v in staying) + need["cpu"] <= node["cpu"]
                and sum(v[2] for v in staying) + need["memory"] <= node["memory"]
                and sum(share >= min(need["gpu"], 1) * 1000 for share in shares) >= need["gpu"]
                and not (need["ports"] and any(v[4] for v in staying))
            )
            cost = (max(v[0] for v in gone), size, sum(v[5] for v in gone))
            if fits and (best is None or cost < best):
                best = cost
    return best


@pytest.mark.parametrize("seed", range(60))
def test_the_victims_are_those_that_brute_force_finds(seed):
    rng, bench = random.Random(seed), Bench(recount=False)
    need = {"cpu": rng.randint(4, 14), "memory": rng.randint(4, 30), "gpu": rng.choice((0, 0.7, 1, 2))}
    need["ports"] = rng.choice(({}, {"web": 80}))
    nodes = {}
    for name in ("n0", "n1", "n2"):
        shapes = [(rng.randint(1, 6), rng.randint(1, 12)) for _ in range(rng.randint(4, 8))]
        node = {"cpu": sum(cpu for cpu, _ in shapes), "memory": sum(memory for _, memory in shapes) + 2, "gpu": 2}
        bench.node(name, **node)
        nodes[name] = node, (jobs := [])
        for number, (cpu, memory) in enumerate(shapes):
            gpu, ports = rng.choice((0, 0.2, 0.25)), {"web": 80} if number == 1 else {}
            place = {"node": name, "devices": {"gpu": [number % 2] if gpu else []}}
            jobs.append(f"{name}-{number}")
            bench.ask(
                jobs[-1],
                cpu=cpu,
                memory=memory,
                gpu=gpu,
                ports=ports,
                priority=rng.choice((10, 10, 20)),
                running_on=[place],
            )
            bench.wait(rng.randint(1, 9))
    facts = {}
    for job in map(bench.job, list(bench.cluster.jobs)):
        [one] = job.allocations
        devices = dict.fromkeys((one.devices or {}).get("gpu", ()), one.resources.get("gpu", 0) * 1000)
        facts[job.job] = (
            job.priority,
            one.resources["cpu"],
            one.resources["memory"],
            devices,
            one.ports,
            bench.now - one.started,
        )
    costs = [fewest_by_brute_force(node, [facts[job] for job in jobs], need) for node, jobs in nodes.values()]
    bench.ask("urgent", priority=90, **need)
    taken = [
        facts[victim.job] for event in bench.of_type("preemption") if event.job == "urgent" for victim in event.victims
    ]
    found = (max(v[0] for v in taken), len(taken), sum(v[5] for v in taken)) if taken else None
    assert found == min(filter(None, costs), default=None)


def test_the_lowest_rank_is_found_on_one_node_among_thousands():
    bench = Bench(recount=False)
    bench.nodes(2500, cpu=2)
    everywhere = [f"n{number}" for number in range(2500) if number != 2222]
    bench.ask("common", cpu=2, count=2499, priority=20, running_on=everywhere)
    bench.ask("rare", cpu=1, count=2, priority=10, running_on=["n2222"] * 2)
    bench.ask("urgent", cpu=2, priority=90)
    assert bench.victims() == [("rare", "priority")] * 2


def test_among_many_nodes_the_fewest_and_newest_go():
    bench = Bench(recount=False)
    bench.nodes(200, cpu=2)
    bench.ask("pairs", cpu=1, count=380, priority=10)
    for number in range(10):
        bench.wait(1)
        bench.ask(f"single{number}", cpu=2, priority=10)
    bench.wait(1)
    bench.ask("urgent", cpu=2, priority=90)
    assert bench.victims() == [("single9", "priority")]


def test_beyond_the_exact_search_nobody_is_spare():
    bench = Bench()
    bench.node("n", cpu=100, memory=100)
    for number in range(50):
        bench.ask(f"j{number}", cpu=1 + number % 3, memory=3 - number % 3, priority=10)
    bench.ask("urgent", cpu=41, memory=23, priority=90)
    freed = [victim.resources for victim in bench.of_type("preemption")[0].victims]
    assert bench.running("urgent") == 1
    for spared in freed:
        assert any(
            sum(one[name] for one in freed) - spared[name] < need for name, need in (("cpu", 40), ("memory", 23))
        )


def test_held_room_waits_for_the_grace_and_survives_a_restart():
    bench = Bench(grace=30)
    bench.node("n", cpu=4)
    bench.ask("low", cpu=2, priority=10)
    bench.ask("high", cpu=4, priority=90)
    bench.wait(10)
    for from_snapshot in (False, True):
        bench.restart(from_snapshot)
    bench.ask("small", cpu=1, priority=10)
    assert bench.blocked("high").preemption.until == 30
    bench.wait(19)
    assert bench.running("low", "high", "small") == [1, 0, 0]
    bench.wait(1)
    assert bench.running("low", "high", "small") == [0, 1, 0]


def test_a_step_in_the_clock_neither_fires_nor_stalls_a_deadline():
    for jump in (-3600, 3600):
        bench = Bench(grace=30)
        bench.node("n", cpu=1)
        bench.ask("low", cpu=1, priority=10)
        bench.ask("high", cpu=1, priority=90)
        bench.now += jump
        bench.scheduler.shift_clock(jump, bench.now)
        bench.wait(29)
        bench.restart()
        assert bench.running("high") == 0
        bench.wait(1)
        assert bench.running("high") == 1


def test_a_hold_ends_with_its_node_and_the_asker_looks_again():
    bench = Bench(grace=30)
    bench.nodes(2, cpu=1)
    bench.ask("low", cpu=1, count=2, priority=10)
    bench.ask("high", cpu=1, priority=90)
    [first] = bench.job("high").holds
    bench.call("remove_node", node=first.node)
    assert [hold.node for hold in bench.job("high").holds] == [{"n0": "n1", "n1": "n0"}[first.node]]


def test_a_gang_prefers_one_victim_that_serves_all_its_members():
    bench = Bench()
    bench.nodes(3, cpu=4)
    bench.ask("large", cpu=4, priority=10, running_on=["n0"])
    bench.wait(5)
    bench.ask("small", cpu=2, count=4, priority=10)
    bench.ask("gang", cpu=2, count=2, min_available=2, priority=90)
    assert bench.victims() == [("large", "priority")]


def test_a_gang_does_not_spend_a_borrowers_one_spare_allocation_on_the_wrong_node():
    bench = Bench(queues={"owner": {"guaranteed": {"cpu": 4}}, "a": {"guaranteed": {"cpu": 4}}, "b": {}})
    bench.node("large", cpu=4)
    bench.node("small", cpu=2)
    bench.ask("b", cpu=1, queue="b", running_on=["large"], priority=20)
    bench.ask("a-large", cpu=3, queue="a", running_on=["large"], priority=20)
    bench.ask("a-small", cpu=2, queue="a", running_on=["small"], priority=10)
    bench.ask("gang", cpu=2, count=2, min_available=2, queue="owner")
    assert bench.running("gang") == 2


def test_a_gang_relieves_its_queues_max_with_victims_on_other_nodes():
    bench = Bench(queues={"default": {"max": {"cpu": 4}}})
    bench.node("cheap", cpu=4)
    bench.node("fast", cpu=8, labels={"fast": ""})
    bench.ask("low", cpu=1, count=4, priority=10, constraints=["!fast"])
    bench.ask("gang", cpu=1, count=3, min_available=3, priority=90, constraints=["fast"])
    assert (bench.running("low"), bench.where("gang")) == (1, ["fast"] * 3)


def test_a_gang_of_mixed_shapes_makes_up_its_minimum_with_whatever_fits():
    bench = Bench()
    bench.node("a", cpu=1)
    bench.node("b", gpu=2)
    bench.ask("gang", task("cpus", cpu=1, count=3), task("gpus", gpu=1, count=3), min_available=3)
    assert bench.where("gang") == ["a", "b", "b"]


def test_reclaim_stops_at_the_guarantee_and_why_names_the_evictor():
    bench = Bench(queues={"owner": {"guaranteed": {"gpu": 2}}, "guest": {}})
    bench.node("n", gpu=4)
    bench.ask("guest", gpu=1, count=4, queue="guest", priority=99)
    bench.wait(7)
    bench.ask("owner", gpu=1, count=3, queue="owner", priority=1)
    assert bench.running("owner", "guest") == [2, 2]
    assert bench.blocked("owner").preemption.protected == {"not_entitled": 2, "outranked": 2}
    eviction = bench.send("why", job="guest").evictions[-1]
    assert (eviction.time, eviction.reason, eviction.by_job, eviction.by_queue) == (7, "reclaim", "owner", "owner")


def test_an_ask_that_predates_every_gpu_still_claims_its_guarantee():
    bench = Bench(queues={"a": {}, "owner": {"guaranteed": {"gpu": 1}}})
    bench.ask("owner", cpu=1, gpu=1, queue="owner")
    bench.node("n", cpu=1, gpu=1, taints=["closed"])
    bench.ask("guest", cpu=1, queue="a", tolerations=["closed"])
    bench.node("n", cpu=1, gpu=1)
    assert bench.running("owner", "guest") == [1, 0]


def test_a_cut_that_finds_no_victim_says_so_once_and_acts_when_it_can():
    bench = Bench(quota_preemption_delay=10, evict_whole_gangs=False)
    bench.node("n", cpu=8)
    bench.ask("gang", cpu=1, count=4, min_available=4)
    bench.reload(queues={"default": {"max": {"cpu": 2}}})
    bench.wait(5)
    bench.restart(down_for=1)
    for number in range(9):
        bench.ask(f"noise{number}", memory=1)
        bench.wait(1)
    assert [(event.time, event.status) for event in bench.of_type("quota")] == [(0, "over"), (10, "stuck")]
    bench.reload(evict_whole_gangs=True)
    assert bench.victims() == [("gang", "quota")] * 4
    assert bench.of_type("preemption")[0].quota.preemptable == {"cpu": 2}


def test_a_cut_in_two_resources_spares_whoever_it_can():
    bench = Bench(quota_preemption_delay=0)
    bench.node("n", cpu=16, gpu=4)
    bench.ask("both", cpu=4, gpu=2, priority=20)
    bench.ask("cpus", cpu=2, priority=10)
    bench.reload(queues={"default": {"max": {"cpu": 4, "gpu": 1}}})
    assert bench.victims() == [("both", "quota")]


def test_one_gpu_is_cleared_of_a_thousand_tiny_shares_and_no_more():
    bench = Bench(recount=False)
    bench.node("n", gpu=2)
    bench.ask("tiny", gpu=0.001, count=2000, priority=1)
    bench.ask("whole", gpu=1)
    assert (bench.running("whole"), len(bench.victims())) == (1, 1000)
