import pytest

from makeway_protocol.errors import Conflict, Invalid, LimitExceeded, NotFound
from tests.core.bench import Bench, task


def test_pack_fills_the_fullest_node_and_spread_the_emptiest():
    for placement, expected in (("pack", ["n1", "n1"]), ("spread", ["n0", "n2"])):
        bench = Bench(placement=placement)
        bench.nodes(3, cpu=8)
        bench.ask("old", cpu=4, running_on=["n1"])
        bench.ask("new", cpu=2, count=2)
        assert bench.where("new") == expected


def test_work_without_a_gpu_keeps_off_gpu_nodes_while_it_can():
    bench = Bench()
    bench.node("gpus", cpu=4, gpu=2)
    bench.node("plain", cpu=64)
    bench.ask("cpus", cpu=4, count=17)
    assert bench.where("cpus") == ["gpus"] + ["plain"] * 16
    assert [placed.node for placed in bench.of_type("evaluation")[0].placed][-1] == "gpus"


def test_shares_fill_a_gpu_before_they_break_into_another():
    bench = Bench()
    bench.node("n", cpu=8, gpu=2)
    bench.ask("whole", gpu=1)
    bench.call("cancel", job="whole")
    bench.ask("halves", gpu=0.5, count=2)
    bench.ask("next", gpu=1)
    assert [allocation.devices for allocation in bench.job("halves").allocations] == [{"gpu": [0]}] * 2
    assert bench.running("next") == 1


def test_an_unhealthy_gpu_is_skipped_and_the_others_stay_usable():
    bench = Bench()
    bench.node("n", gpu=3)
    bench.ask("first", gpu=1)
    bench.node("n", gpu=3, unhealthy={"gpu": [0]})
    bench.ask("rest", gpu=1, count=3)
    bench.call("cancel", job="first")
    assert [allocation.devices["gpu"] for allocation in bench.job("rest").allocations] == [[1], [2]]


def test_a_node_that_shrinks_keeps_its_work_and_takes_no_more():
    bench = Bench()
    bench.node("n", cpu=4)
    bench.ask("old", cpu=2, count=2)
    bench.node("n", cpu=2)
    bench.ask("new", cpu=1)
    bench.call("release", job="old", index=0)
    assert bench.running("old", "new") == [1, 0]
    bench.call("release", job="old")
    assert bench.running("new") == 1


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        ("zone=a", ["a"]),
        ("zone != a", ["b", "bare"]),
        ("zone in (a, b)", ["a", "b"]),
        ("zone notin (b)", ["a", "bare"]),
        ("zone", ["a", "b"]),
        ("!zone", ["bare"]),
    ],
)
def test_constraints(constraint, expected):
    bench = Bench()
    for name, labels in (("a", {"zone": "a"}), ("b", {"zone": "b"}), ("bare", {})):
        bench.node(name, cpu=1, labels=labels)
    bench.ask("job", cpu=1, count=3, constraints=[constraint])
    assert bench.where("job") == expected


def test_a_queue_under_its_guarantee_goes_first_and_then_weights_decide():
    bench = Bench(queues={"owed": {"guaranteed": {"cpu": 6}}, "heavy": {"weight": 2}, "light": {}}, preemption=False)
    for queue in ("light", "heavy", "owed"):
        bench.ask(queue, cpu=1, count=100, queue=queue)
    bench.node("n", cpu=12)
    assert bench.running("owed", "heavy", "light") == [6, 4, 2]


def test_weights_hold_in_a_large_cluster_where_turns_are_longer():
    bench = Bench(recount=False, queues={"a": {"weight": 3}, "b": {}})
    bench.nodes(1000, cpu=4)
    bench.ask("a", cpu=1, count=4000, queue="a", settle=False)
    bench.ask("b", cpu=1, count=4000, queue="b")
    assert bench.running("a", "b") == [3000, 1000]


def test_freed_room_goes_by_priority_and_arrival_whatever_the_shapes():
    bench = Bench(preemption=False)
    bench.node("n", cpu=10)
    bench.ask("full", cpu=10)
    for number in range(40):
        bench.ask(f"j{number}", cpu=1 + number / 1000, priority=70 if number == 30 else 50)
    bench.call("cancel", job="full")
    started = [event.job for event in bench.of_type("evaluation") if event.placed][1:]
    assert started == ["j30", *(f"j{number}" for number in range(8))]


def test_an_evaluation_is_published_on_a_change_and_not_on_every_retry():
    bench = Bench()
    bench.node("n", cpu=4)
    bench.ask("big", cpu=8)
    for number in range(5):
        bench.ask(f"small{number}", cpu=1)
        bench.call("release", job=f"small{number}")
    bench.restart()
    bench.ask("big", cpu=8, count=2)
    assert [event.blocked["main"].pending for event in bench.of_type("evaluation") if event.job == "big"] == [1, 2]


def test_an_ask_may_be_repeated_or_grown_but_not_contradicted():
    bench = Bench()
    bench.node("n", cpu=8)
    bench.ask("job", cpu="500m", count=2, priority=10)
    seq = bench.scheduler.seq
    bench.ask("job", cpu=0.5, count=1)
    for change in ({"cpu": 1}, {"cpu": 0.5, "priority": 11}, {"cpu": 0.5, "must_be_new": True}):
        with pytest.raises(Conflict):
            bench.ask("job", **change)
    assert bench.scheduler.seq == seq
    bench.call("release", job="job")
    assert bench.job("job").state == "finished"
    bench.call("ask", job="job", tasks=[{"count": 3}])
    assert [allocation.index for allocation in bench.job("job").allocations] == [2]


@pytest.mark.parametrize(
    ("fields", "error", "words"),
    [
        ({"cpu": -1}, Invalid, "tasks[0].resources.cpu is -1"),
        ({"cpu": float("nan")}, Invalid, "cpu is nan"),
        ({"cpu": float("inf")}, Invalid, "cpu is inf"),
        ({"memory": "4m"}, Invalid, '"4Mi"'),
        ({"gpu": 1.5}, Invalid, "whole number of devices"),
        ({"count": 1_000_001}, Invalid, "at most 1000000"),
        ({"ports": {"a": 80, "b": 80}}, Invalid, "each port once"),
        ({"constraints": ["a=b,c=d"]}, Invalid, "one selector"),
        ({"queue": "reserch.vision"}, NotFound, "did you mean 'research.vision'"),
        ({"queue": "research"}, Invalid, "expected a leaf"),
        ({"after": ["nobody"]}, NotFound, "no such job"),
        ({"time_limit": 0}, Invalid, "above 0"),
        ({"running_on": ["gone"]}, NotFound, "no such node"),
        ({"cpu": 3, "count": 2, "running_on": ["n", "n"]}, Conflict, "lacks cpu"),
        ({"gpu": 1, "running_on": [{"node": "n", "devices": {"gpu": [7]}}]}, Conflict, "not free"),
    ],
)
def test_a_bad_ask_names_its_fault_and_changes_nothing(fields, error, words):
    bench = Bench(queues={"default": {}, "research.vision": {}})
    bench.node("n", cpu=4, gpu=2)
    with pytest.raises(error) as refusal:
        bench.ask("job", **fields)
    assert words in refusal.value.message
    assert not bench.settle() and not bench.cluster.jobs


def test_a_job_has_at_most_a_million_instances_over_all_its_tasks():
    with pytest.raises(LimitExceeded):
        Bench().ask("job", task("a", count=600_000), task("b", count=600_000))


def test_adopted_work_keeps_its_devices_and_ports_whatever_the_filters_say():
    bench = Bench(queues={"default": {"max": {"gpu": 1}}})
    bench.node("n", gpu=2, taints=["closed"])
    named = {"node": "n", "devices": {"gpu": [0]}, "ports": {"web": 20000}}
    bench.ask("job", gpu=1, count=2, ports={"web": 0}, running_on=["n", named])
    first, second = bench.job("job").allocations
    assert (first.devices, second.devices, second.ports) == ({"gpu": [1]}, {"gpu": [0]}, {"web": 20000})


def test_a_reload_may_not_take_away_what_unfinished_jobs_use():
    bench = Bench(queues={"a": {}, "b": {}})
    bench.ask("job", gpu=1, queue="a")
    for change in ({"queues": {"b": {}}}, {"queues": {"a.x": {}}}, {"devices": []}):
        with pytest.raises(Conflict):
            bench.reload(**change)
    bench.call("cancel", job="job")
    bench.reload(queues={"b": {}})
    bench.restart(from_snapshot=True)
    assert bench.job("job").queue == "a"
