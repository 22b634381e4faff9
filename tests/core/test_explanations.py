import pytest

from makeway_protocol.records import QuotaShortage, Shortage
from tests.core.bench import Bench


@pytest.mark.parametrize("preemption", [True, False])
def test_every_node_is_counted_and_every_shortage_is_named(preemption):
    bench = Bench(preemption=preemption)
    bench.node("far", gpu=8, labels={"zone": "b"}, taints=["spot"])
    bench.node("other", gpu=8, labels={"zone": "b"})
    bench.node("small", gpu=2, labels={"zone": "a"})
    bench.node("taken", gpu=4, labels={"zone": "a"})
    bench.ask("web", gpu=3, ports={"http": 8080}, constraints=["zone=a"], priority=70)
    bench.ask("train", gpu=4, ports={"http": 8080}, constraints=["zone=a"])
    blocked = bench.blocked("train")
    assert (blocked.nodes_evaluated, blocked.nodes_filtered, blocked.nodes_exhausted) == (4, 2, 2)
    assert blocked.constraint_filtered == {"taint spot": 1, "zone=a": 1}
    assert blocked.shortages == [
        Shortage("gpu", 2, needs=4, most_free=2, node="small"),
        Shortage("port http=8080", 1, node="taken", held_by="web/main/0"),
    ]
    assert blocked.preemption.protected == ({"outranked": 1} if preemption else None)
    assert blocked == bench.of_type("evaluation")[-1].blocked["main"]


def test_a_quota_gives_its_figures():
    bench = Bench(queues={"lab": {"max": {"gpu": 3}}, "lab.a": {}})
    bench.node("n", gpu=8)
    bench.ask("job", gpu=2, count=2, queue="lab.a")
    blocked = bench.blocked("job")
    assert (blocked.reason, blocked.quota_exhausted) == ("quota", [QuotaShortage("lab", "gpu", 3, 2, 2, 1)])


def test_only_allocations_on_unfiltered_nodes_count_as_protected():
    bench = Bench(
        queues={"a": {"guaranteed": {"gpu": 4}}, "b": {"guaranteed": {"gpu": 4}}, "c": {"preemptible": False}}
    )
    bench.node("wanted", gpu=2, labels={"zone": "a"})
    bench.node("elsewhere", gpu=2)
    bench.ask("b", gpu=1, count=3, queue="b", running_on=["wanted", "elsewhere", "elsewhere"])
    bench.ask("c", gpu=1, queue="c")
    bench.ask("a", gpu=1, queue="a", constraints=["zone=a"])
    report = bench.blocked("a").preemption
    assert (report.protected, report.allocations) == ({"not_preemptible": 1, "guarantee": 1}, 2)


def test_each_kind_of_wait_has_its_reason():
    bench = Bench()
    bench.ask("alone", cpu=1)
    assert bench.blocked("alone").reason == "no_nodes"
    bench.node("n", cpu=4)
    bench.ask("picky", cpu=1, constraints=["ssd"])
    bench.ask("gang", cpu=2, count=2, min_available=2)
    bench.ask("half", cpu=1, min_available=2)
    bench.ask("next", cpu=1, after=["alone"])
    bench.ask("huge", cpu=5)
    bench.ask("typo", {"resources": {"cpus": 1}})
    assert {name: (bench.blocked(name).reason, bench.blocked(name).note) for name in list(bench.cluster.jobs)[1:]} == {
        "picky": ("filtered", None),
        "gang": ("gang", "the gang needs 2 at once; there is room for at most 1 of these"),
        "half": ("gang_incomplete", "the job has too few instances to reach its minimum of 2"),
        "next": ("after", "waits for alone to finish"),
        "huge": ("capacity", "it needs 5 cpu, and the largest node that it may use has 4"),
        "typo": ("capacity", "no node has any cpus; did you mean 'cpu'?"),
    }
    assert bench.send("why", job="gang").position == 2
    assert bench.send("get_metrics").summary.pending == {
        "filtered": 1,
        "gang": 2,
        "gang_incomplete": 1,
        "after": 1,
        "capacity": 2,
    }
