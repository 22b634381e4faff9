import pytest

from makeway_daemon.core.access import Caller
from makeway_daemon.core.scheduler import Options
from makeway_protocol.errors import Forbidden, NotFound
from tests.core.bench import Bench

LAUNCH = {"command": ["train", "--secret"]}
ANN, BOB = Caller("ann", groups=("lab",)), Caller("bob")


def causes(bench):
    return [(event.time, event.job, event.cause) for event in bench.of_type("released")]


def test_a_failed_instance_backs_off_and_then_fails_for_good():
    bench = Bench()
    bench.node("n", cpu=1)
    bench.ask("job", cpu=1, retries=2)
    for pause in (2, 4):
        bench.call("release", job="job", failed=True, exit_status=3)
        bench.restart()
        bench.wait(pause - 0.5)
        assert bench.blocked("job").reason == "backoff"
        bench.wait(0.5)
    bench.call("release", job="job", failed=True, exit_status=3)
    job = bench.job("job")
    assert (job.state, job.exit_status, job.reason) == ("failed", 3, "main/0 exited with status 3")


def test_a_failed_member_restarts_its_gang_and_then_fails_it():
    bench = Bench(grace=5)
    bench.node("n", cpu=3)
    bench.ask("gang", cpu=1, count=3, min_available=3, retries=1)
    bench.call("release", job="gang", index=1, failed=True)
    bench.wait(4)
    assert bench.job("gang").running == 0
    bench.wait(1)
    assert bench.job("gang").running == 3
    bench.call("release", job="gang", index=0, failed=True)
    assert bench.job("gang").state == "stopping"
    bench.wait(5)
    assert bench.job("gang").state == "failed"


def test_a_job_that_may_not_be_requeued_fails_when_preempted():
    bench = Bench()
    bench.node("n", cpu=1)
    bench.ask("once", cpu=1, requeue=False)
    bench.ask("urgent", cpu=1, priority=90)
    assert bench.job("once").state == "failed"


def test_an_agents_room_is_reissued_only_when_it_confirms():
    bench = Bench(grace=5)
    bench.node("bare", cpu=1, taints=["closed"])
    bench.node("n", cpu=1, agent="*")
    bench.ask("first", cpu=1, launch=LAUNCH, tolerations=["closed"])
    bench.ask("second", cpu=1)
    bench.call("cancel", job="first")
    bench.wait(60)
    assert (bench.job("first").state, bench.running("second")) == ("stopping", 0)
    bench.call("release", Caller("agent", node="n"), job="first", confirmed=True, exit_status=-15)
    assert (bench.job("first").state, bench.running("second")) == ("cancelled", 1)
    assert b"secret" not in repr(bench.events).encode()


def test_a_silent_node_gets_no_work_and_is_lost_after_the_timeout():
    bench = Bench(Options(live=True, node_timeout=100))
    bench.node("n", cpu=2, agent="*")
    bench.ask("old", cpu=1)
    bench.wait(6)
    bench.ask("new", cpu=1)
    assert bench.blocked("new").constraint_filtered == {"silent": 1}
    bench.wait(90)
    bench.restart(down_for=1000)
    bench.wait(99)
    assert bench.running("old") == 1
    bench.wait(1)
    assert causes(bench) == [(1196, "old", "node_lost")]


def test_a_lease_runs_out_unless_renewed_and_not_while_the_daemon_is_down():
    bench = Bench(Options(live=True))
    bench.node("n", cpu=1)
    bench.ask("job", cpu=1, lease=10)
    bench.wait(9)
    bench.call("renew", job="job")
    bench.wait(9)
    bench.restart(down_for=100)
    bench.wait(10)
    assert causes(bench) == [(128, "job", "cancelled")]


def test_a_request_id_acts_once_even_across_a_restart():
    for from_snapshot in (False, True):
        bench = Bench()
        bench.node("n", cpu=1)
        bench.ask("job", cpu=1, count=2)
        first = bench.call("release", job="job", request_id="once")
        bench.restart(from_snapshot)
        assert bench.call("release", job="job", request_id="once") == first
        assert bench.running("job") == 1


def test_ended_jobs_are_forgotten_by_age_and_by_number():
    bench = Bench(Options(live=True, job_retention=100, max_ended_jobs=2))
    for name in "abc":
        bench.ask(name, cpu=1)
        bench.call("cancel", job=name)
    assert list(bench.cluster.jobs) == ["b", "c"]
    bench.wait(110)
    with pytest.raises(NotFound):
        bench.job("c")


def test_a_time_limit_gives_notice_and_grace():
    bench = Bench(grace=5)
    bench.node("n", cpu=2)
    bench.ask("gang", cpu=1, count=2, min_available=2, time_limit="1m")
    bench.wait(30)
    bench.restart(from_snapshot=True)
    bench.wait(100)
    assert {event.time for event in bench.of_type("notice")} == {60}
    assert (causes(bench), bench.job("gang").state) == ([(65, "gang", "timed_out")] * 2, "failed")


def test_after_waits_for_all_and_a_failure_runs_down_the_chain():
    bench = Bench(recount=False)
    bench.node("n", cpu=8)
    bench.ask("a", cpu=1)
    bench.ask("b", cpu=1)
    bench.ask("j0", cpu=1, count=2, min_available=2, after=["a", "b"])
    for number in range(1, 1500):
        bench.ask(f"j{number}", cpu=1, after=[f"j{number - 1}"])
    bench.call("release", job="a")
    bench.restart(from_snapshot=True)
    assert bench.running("j0") == 0
    bench.call("release", job="b")
    assert bench.running("j0") == 2
    bench.call("cancel", job="j0")
    bench.ask("late", cpu=1, after=["j0"])
    assert bench.job("j1").reason == bench.job("late").reason == "it waited for j0, which was cancelled"
    assert bench.job("j1499").state == "failed"


def test_a_gang_that_lost_a_node_gives_up_after_its_timeout_unless_it_recovers():
    for recovers in (False, True):
        bench = Bench()
        bench.nodes(2, cpu=1)
        bench.ask("gang", cpu=1, count=2, min_available=2)
        bench.call("remove_node", node="n0")
        bench.wait(299)
        bench.restart()
        if recovers:
            bench.node("spare", cpu=1)
        bench.wait(1)
        assert (bench.running("gang"), bench.job("gang").pending) == ((2, 0) if recovers else (0, 2))


def test_a_drain_moves_gangs_whole_at_its_deadline_and_can_be_undone():
    bench = Bench(grace=5)
    bench.nodes(2, cpu=2)
    bench.ask("gang", cpu=1, count=2, min_available=2, one_per_node=True)
    bench.call("drain_node", node="n0", deadline=10)
    bench.call("drain_node", node="n0", undo=True)
    bench.wait(20)
    bench.call("drain_node", node="n0", deadline=10)
    bench.ask("new", cpu=1, count=2)
    assert bench.where("new") == ["n1"]
    bench.restart(from_snapshot=True)
    bench.wait(20)
    assert causes(bench) == [(35, "gang", "preempted")] * 2
    assert bench.send("why", job="gang").evictions[0].reason == "drain"


def test_a_raised_priority_moves_a_job_up_and_lets_it_preempt():
    bench = Bench()
    bench.node("n", cpu=1)
    for name in ("running", "first", "second"):
        bench.ask(name, cpu=1)
    bench.call("set_priority", job="second", priority=60)
    assert bench.running("running", "first", "second") == [0, 0, 1]


def test_users_are_kept_to_their_own_jobs_and_their_queues_rules():
    bench = Bench(queues={"default": {}, "lab": {"submitters": ["@lab"], "max_priority": 80}, "sys": {"system": True}})
    bench.node("n", cpu=8, agent="*")
    bench.ask("anns", cpu=1, queue="lab", priority=80, launch=LAUNCH, caller=ANN)
    agent, stranger = Caller("agent", node="n"), Caller("ann", node="other")
    assert bench.send("get_launch", agent, allocation=1) == bench.send("get_launch", ANN, allocation=1)
    seq = bench.scheduler.seq
    for fields in (
        {"queue": "lab"},
        {"queue": "sys"},
        {"priority": 51},
        {"preemptible": False},
        {"user": "ann"},
        {"running_on": ["n"]},
    ):
        with pytest.raises(Forbidden):
            bench.ask("bobs", cpu=1, caller=BOB, **fields)
    for caller in (BOB, stranger):
        for method, params in (
            *((method, {"job": "anns"}) for method in ("cancel", "finish", "release", "renew")),
            ("ask", {"job": "anns", "tasks": [{"count": 2}]}),
            ("set_priority", {"job": "anns", "priority": 1}),
            ("get_launch", {"allocation": 1}),
            *((method, {"node": "n"}) for method in ("put_node", "remove_node", "drain_node", "heartbeat")),
        ):
            with pytest.raises(Forbidden):
                bench.send(method, caller, **params)
    for method, params in (("release", {"confirmed": True}), ("set_priority", {"priority": 81})):
        with pytest.raises(Forbidden):
            bench.send(method, ANN, job="anns", **params)
    for method, params in (("list_jobs", {}), ("get_job", {"job": "anns"}), ("get_node", {"node": "n"})):
        with pytest.raises(Forbidden):
            bench.send(method, stranger, **params)
    assert bench.scheduler.seq == seq
