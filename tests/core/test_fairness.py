import pytest

from makeway_protocol.records import QuotaShortage
from tests.core.bench import Bench, task


def starving_gang(**small):
    """Two full nodes, a gang that needs both, and ten minutes of waiting."""
    bench = Bench()
    bench.nodes(2, gpu=2)
    for number in range(4):
        bench.ask(f"old{number}", gpu=1, **small)
    bench.ask("gang", gpu=2, count=2, min_available=2)
    bench.wait(600)
    return bench


@pytest.mark.parametrize("upset", ["nothing", "replay", "snapshot", "reload", "node"])
def test_room_is_reserved_as_it_comes_free(upset):
    bench = starving_gang()
    bench.ask("small", gpu=1, count=4)
    for number in range(4):
        assert bench.running("small", "gang") == [0, 0]
        bench.call("release", job=f"old{number}")
        if upset in ("replay", "snapshot"):
            bench.restart(from_snapshot=upset == "snapshot")
        elif upset == "reload":
            bench.reload()
        elif upset == "node":
            bench.node("n0", gpu=2, labels={"round": str(number)})
        if number == 0:
            assert bench.blocked("small").shortages[-1].held_by == "gang"
    assert bench.running("small", "gang") == [0, 2]


def test_nothing_is_reserved_early_or_for_a_job_that_could_never_fit():
    bench = Bench()
    bench.node("n", gpu=2)
    bench.ask("old", gpu=1)
    bench.ask("impossible", gpu=3)
    bench.wait(100)
    bench.ask("large", gpu=2)
    bench.wait(599)
    assert not bench.of_type("reserved")
    bench.wait(1)
    assert [event.job for event in bench.of_type("reserved")] == ["large"]


def test_reserved_room_is_lent_to_work_that_ends_in_time():
    bench = starving_gang(time_limit=1000)
    bench.call("release", job="old0")
    assert bench.send("why", job="gang").reservation.expected_start == 1000
    bench.ask("long", gpu=1, time_limit=401)
    bench.ask("short", gpu=1, time_limit=400)
    assert bench.running("long", "short") == [0, 1]
    bench.wait(400)
    assert bench.running("gang") == 2


def test_reserved_room_is_lent_to_work_that_can_be_preempted():
    bench = starving_gang()
    bench.call("release", job="old0")
    bench.ask("filler", gpu=1, priority=10)
    assert bench.running("filler") == 1
    for number in (1, 2, 3):
        bench.call("release", job=f"old{number}")
    assert (bench.running("gang"), bench.victims()) == (2, [("filler", "priority")])


def test_a_higher_priority_takes_over_the_reservation():
    bench = starving_gang(preemptible=False)
    bench.ask("urgent", gpu=2, priority=90)
    bench.wait(600)
    assert [(event.job, event.active) for event in bench.of_type("reserved")] == [
        ("gang", True),
        ("gang", False),
        ("urgent", True),
    ]


def test_room_under_a_max_is_reserved_too():
    bench = Bench(queues={"default": {"max": {"gpu": 2}}})
    bench.node("n", gpu=8)
    bench.ask("old", gpu=1, count=2)
    bench.ask("large", gpu=2)
    bench.ask("small", gpu=1, count=5)
    bench.wait(600)
    bench.call("release", job="old", index=0)
    assert "reserved for large" in bench.blocked("small").note
    bench.call("release", job="old", index=1)
    assert bench.running("large", "small") == [1, 0]


@pytest.mark.parametrize("rivals", [{"queue": ("a", "b")}, {"user": ("ann", "bob"), "queue": ("a", "a")}])
def test_whoever_had_the_cluster_all_night_goes_second(rivals):
    night, day = ({key: values[which] for key, values in rivals.items()} for which in (0, 1))
    for config, winner in (({"reserve_after": "never"}, "again"), ({"usage_half_life": "12h"}, "fresh")):
        bench = Bench(**config, queues={"a": {}, "b": {}})
        bench.node("n", gpu=4)
        bench.ask("night", gpu=4, **night)
        bench.ask("again", gpu=2, count=2, min_available=2, **night)
        bench.ask("fresh", gpu=2, count=2, min_available=2, **day)
        bench.wait(12 * 3600)
        bench.restart(from_snapshot=True)
        bench.call("release", job="night")
        assert bench.running(winner) == 2
    [row] = bench.send("get_usage").rows
    assert (row.hours, row.recent_hours) == ({"gpu": 48}, {"gpu": pytest.approx(48 * 0.7213, rel=1e-3)})


@pytest.mark.parametrize(("nodes", "light_size"), [(1, 1), (1, 2), (4, 1), (4, 2)])
def test_reservations_do_not_undo_the_weights_under_a_long_backlog(nodes, light_size):
    bench = Bench(recount=False, queues={"heavy": {"weight": 3}, "light": {}})
    bench.ask("light", gpu=light_size, count=1000, queue="light")
    bench.ask("heavy", gpu=1, count=1000, queue="heavy")
    bench.nodes(nodes, gpu=8)
    for _ in range(300):
        bench.wait(900)
        oldest = next(iter(bench.cluster.allocations.values()))
        bench.call("release", job=oldest.task.job.name, allocation=oldest.id)
    hours = {row.queue: row.hours["gpu"] for row in bench.send("get_usage").rows}
    assert 0.65 < hours["heavy"] / sum(hours.values()) < 0.8


def test_a_large_job_starts_although_both_queues_keep_up_a_stream_of_small_ones():
    bench = Bench(recount=False, queues={"a": {}, "b": {}})
    bench.nodes(4, gpu=4)
    bench.ask("b", gpu=1, count=1000, queue="b", settle=False)
    bench.ask("early", gpu=1, count=8, queue="a")
    bench.ask("large", gpu=4, count=2, min_available=2, queue="a")
    bench.ask("a", gpu=1, count=1000, queue="a")
    for _ in range(20):
        bench.wait(900)
        oldest = next(iter(bench.cluster.allocations.values()))
        bench.call("release", job=oldest.task.job.name, allocation=oldest.id)
    assert any(event.placed for event in bench.of_type("evaluation") if event.job == "large")


def test_reclaim_by_weight_reaches_the_weighted_shares_and_stops():
    bench = Bench(reclaim_by_weight=True, queues={"a": {"weight": 3}, "b": {}})
    bench.node("n", gpu=8)
    bench.ask("b", gpu=1, count=8, queue="b")
    bench.ask("a", gpu=1, count=8, queue="a")
    bench.wait(3600)
    assert (bench.running("a", "b"), bench.victims()) == ([6, 2], [("b", "fair_share")] * 6)


def test_reclaim_by_weight_does_not_swap_places():
    bench = Bench(reclaim_by_weight=True, queues={"a": {}, "b": {}})
    bench.node("n", gpu=8)
    bench.ask("b", gpu=4, count=2, min_available=2, queue="b")
    bench.ask("a", gpu=4, queue="a")
    assert not bench.victims()
    assert bench.blocked("a").preemption.status == "no_plan"


def test_user_max_counts_across_queues_and_a_user_may_preempt_their_own_work_under_it():
    bench = Bench(user_max={"gpu": 2}, queues={"a": {}, "b": {}})
    bench.node("n", gpu=8)
    bench.ask("anns", gpu=1, count=2, user="ann", queue="a", priority=10)
    bench.ask("bobs", gpu=1, count=2, user="bob", queue="a", priority=5)
    bench.ask("more", gpu=1, user="ann", queue="b")
    assert bench.blocked("more").quota_exhausted == [QuotaShortage("", "gpu", 2, 2, 1, 1, "ann")]
    bench.ask("urgent", gpu=1, count=2, min_available=2, user="ann", queue="a")
    assert bench.victims() == [("anns", "priority")] * 2


@pytest.mark.parametrize(("cap", "running"), [("max_jobs", [2, 0, 0]), ("user_max_jobs", [2, 0, 2])])
def test_caps_on_running_jobs(cap, running):
    bench = Bench(queues={"default": {cap: 1}})
    bench.node("n", cpu=8)
    for name, user in (("first", "ann"), ("second", "ann"), ("other", "bob")):
        bench.ask(name, cpu=1, count=2, min_available=2, user=user)
    assert bench.running("first", "second", "other") == running
    assert bench.blocked("second").quota_exhausted[0].resource == "jobs"
    bench.call("release", job="first")
    assert bench.running("second") == 2


def test_young_work_is_no_victim_and_the_asker_wakes_when_it_comes_of_age():
    bench = Bench(min_runtime=60)
    bench.node("n", cpu=2)
    bench.ask("young", cpu=1, count=2, min_available=2, priority=10)
    bench.wait(10)
    bench.ask("urgent", cpu=1, priority=90)
    assert bench.blocked("urgent").preemption.protected == {"min_runtime": 2}
    bench.restart()
    bench.wait(100)
    assert [event.time for event in bench.of_type("preemption")] == [60]


def test_two_reservations_under_one_max_go_in_turn():
    bench = Bench(queues={"t": {"max": {"gpu": 8}}, "t.a": {}, "t.b": {}, "t.c": {}})
    bench.node("n", gpu=16)
    for name, gpus in (("c", 8), ("a", 6), ("b", 5)):
        bench.ask(name, queue=f"t.{name}", gpu=gpus)
    bench.wait(700)
    bench.call("finish", job="c")
    assert bench.running("a", "b") == [1, 0]
    bench.call("finish", job="a")
    assert bench.running("b") == 1


@pytest.mark.parametrize("tasks", [[task(gpu=8)], [task("a", gpu=5), task("b", gpu=5)]])
def test_a_job_that_only_seems_to_fit_the_cluster_is_passed_over(tasks):
    bench = Bench(queues={"default": {"max": {"gpu": 10}}})
    bench.node("n", gpu=8, unhealthy={"gpu": [0]})
    bench.ask("small", gpu=3)
    bench.ask("hopeless", *tasks, min_available=len(tasks))
    bench.ask("large", gpu=7)
    bench.wait(700)
    assert [event.job for event in bench.of_type("reserved")] == ["large"]


def test_a_cap_on_jobs_that_small_ones_keep_filling_does_not_starve_a_large_one():
    bench = Bench(max_jobs=2)
    bench.node("n", gpu=8)
    for name, gpus in (("s0", 1), ("s1", 1), ("large", 8), ("s2", 1), ("s3", 1)):
        bench.ask(name, gpu=gpus)
    bench.call("finish", job="s0")
    bench.wait(600)
    for name in ("s1", "s2"):
        bench.call("finish", job=name)
    assert bench.running("large", "s3") == [1, 0]


def test_a_guarantee_opens_reserved_room_only_as_far_as_it_goes():
    bench = Bench(queues={"a": {}, "b": {"guaranteed": {"gpu": 1}}})
    bench.node("n", gpu=8)
    bench.ask("small", gpu=1, queue="a")
    bench.ask("large", gpu=8, queue="a")
    bench.wait(700)
    bench.ask("owed", gpu=1, count=7, queue="b")
    assert bench.running("owed") == 1


def test_room_reserved_under_a_max_has_an_expected_start_and_is_lent_until_then():
    bench = Bench(queues={"default": {"max": {"gpu": 8}}})
    bench.node("n", gpu=16)
    bench.ask("old", gpu=4, time_limit=5000)
    bench.ask("large", gpu=8)
    bench.wait(700)
    bench.ask("endless", gpu=1)
    bench.ask("short", gpu=1, time_limit=10)
    assert bench.send("why", job="large").reservation.expected_start == 5000
    assert bench.running("endless", "short") == [0, 1]


def test_a_job_reserves_no_room_that_its_own_instance_is_in_the_way_of():
    bench = Bench()
    bench.nodes(2, gpu=8)
    bench.ask("each", gpu=4, count=3, one_per_node=True)
    bench.wait(700)
    assert not bench.of_type("reserved")


def test_thousands_of_small_members_get_their_reservation():
    bench = Bench(recount=False)
    bench.node("n", cpu=64)
    bench.ask("old", cpu=60)
    bench.ask("gang", cpu=0.01, count=3000, min_available=3000)
    bench.wait(600)
    assert bench.send("why", job="gang").reservation.nodes == ["n"]
