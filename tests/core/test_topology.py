from collections import Counter

from tests.core.bench import Bench, task


def racks(sizes, **config):
    bench = Bench(**config)
    for rack, size in sizes.items():
        for number in range(size):
            bench.node(f"{rack}{number}", gpu=2, labels={"rack": rack})
    return bench


def by_rack(bench, job):
    return Counter(node[0] for node in bench.where(job))


def test_same_takes_the_tightest_rack_that_holds_the_job():
    bench = racks({"a": 4, "b": 1, "c": 2})
    bench.ask("gang", gpu=2, count=2, min_available=2, same="rack")
    bench.ask("loose", gpu=2, count=5, same="rack")
    assert (by_rack(bench, "gang"), by_rack(bench, "loose")) == ({"c": 2}, {"a": 4})
    assert bench.blocked("loose").constraint_filtered == {"rack=a": 3}


def test_same_as_a_requirement_waits_and_as_a_preference_gives_way():
    bench = racks({"a": 2, "b": 2})
    bench.ask("strict", gpu=2, count=3, min_available=3, same="rack")
    assert "the roomiest has room for 2" in bench.blocked("strict").note
    bench.ask("lenient", gpu=2, count=3, min_available=3, prefer_same="rack")
    assert bench.running("strict", "lenient") == [0, 3]


def test_preemption_clears_one_rack_and_the_cheapest():
    bench = racks({"a": 2, "b": 2, "c": 2}, grace=10)
    for node, priority in (("a0", 1), ("a1", 40), ("b0", 2), ("b1", 30), ("c0", 20), ("c1", 20)):
        bench.ask(node, gpu=2, priority=priority, running_on=[node])
    bench.ask("gang", gpu=2, count=2, min_available=2, same="rack", priority=90, settle=False)
    [plan] = [event for event in bench.settle() if event.type == "preemption"]
    assert sorted(victim.job for victim in plan.victims) == ["c0", "c1"]
    bench.node("d0", gpu=2, labels={"rack": "d"})
    bench.wait(10)
    assert by_rack(bench, "gang") == {"c": 2}


def test_spread_evens_a_job_over_the_values_as_far_as_there_is_room():
    bench = racks({"a": 4, "b": 4, "c": 1})
    bench.ask("gang", gpu=1, count=6, min_available=6, spread="rack")
    assert by_rack(bench, "gang") == {"a": 2, "b": 2, "c": 2}
    bench.ask("gang", gpu=1, count=10)
    assert by_rack(bench, "gang") == {"a": 4, "b": 4, "c": 2}


def test_one_per_node_holds_through_preemption():
    bench = racks({"a": 2})
    bench.ask("low", gpu=2, priority=10, running_on=["a1"])
    bench.ask("job", gpu=1, count=3, one_per_node=True)
    assert (bench.where("job"), bench.victims()) == (["a0", "a1"], [("low", "priority")])
    assert bench.blocked("job").dimension_exhausted == {"one per node": 2}


def test_preferred_constraints_give_way_last_first_and_evict_nobody():
    bench = racks({"a": 1, "b": 1, "c": 1, "d": 1})
    bench.ask("low", gpu=2, priority=10, running_on=["d0"])
    bench.ask("job", gpu=2, count=3, prefer=["rack in (b,c,d)", "rack!=b"])
    assert [allocation.node for allocation in bench.job("job").allocations] == ["c0", "b0", "a0"]
    assert not bench.victims()


def test_a_preferred_rack_costs_no_extra_victim():
    bench = racks({"a": 1, "b": 1, "c": 2})
    bench.ask("low", gpu=2, priority=1, running_on=["b0"])
    bench.ask("mid", gpu=1, count=4, priority=40, constraints=["rack=c"])
    bench.ask("gang", gpu=2, count=2, min_available=2, prefer_same="rack")
    assert [victim.job for victim in bench.of_type("preemption")[0].victims] == ["low"]


def test_a_holder_with_nothing_running_starts_in_another_rack():
    bench = racks({"a": 1}, grace=600)
    bench.ask("low", gpu=2, priority=1)
    bench.ask("job", gpu=2, same="rack")
    bench.node("b0", gpu=2, labels={"rack": "b"})
    assert bench.where("job") == ["b0"]


def test_same_does_not_settle_where_another_task_could_never_run():
    bench = Bench()
    bench.node("c", cpu=8, labels={"rack": "c"})
    bench.node("g", cpu=8, gpu=8, labels={"rack": "g"})
    bench.ask("old", cpu=8, gpu=8)
    bench.ask("job", task("head", cpu=1), task("worker", cpu=1, gpu=1), same="rack")
    bench.call("finish", job="old")
    assert bench.where("job") == ["g", "g"]
