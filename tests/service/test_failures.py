"""Crashes, bugs, a full disk and a wall clock that steps."""

import os
import resource
import signal
import time

import pytest

from makeway_protocol.errors import NotFound, Unavailable
from tests.support.crashes import CrashTest
from tests.support.daemon import is_running, wait_until

TWO = {"partitions": {"default": {}, "other": {}}}


def test_kills_at_random_moments_lose_and_double_nothing(new_daemon):
    figures = CrashTest(new_daemon(), seed=4).run(rounds=4)
    assert figures["acknowledged"] and figures["placements"]


def test_even_a_stopped_worker_dies_with_the_daemon(start_daemon):
    daemon = start_daemon(TWO)
    workers = daemon.workers()
    os.kill(workers["other"], signal.SIGSTOP)
    daemon.process.kill()
    daemon.process.wait()
    wait_until(lambda: not any(map(is_running, workers.values())))


def test_a_dead_worker_is_restarted_and_its_subscribers_miss_nothing(start_daemon):
    daemon = start_daemon(TWO)
    wire, worker = daemon.connect(), daemon.workers()["default"]
    wire.call("subscribe", partition="default")
    wire.call("put_node", node="before")
    os.kill(worker, signal.SIGSTOP)
    in_flight = wire.send("put_node", node="in flight")
    assert wire.call("put_node", partition="other", node="unaffected")["seq"] == 1
    os.kill(worker, signal.SIGKILL)
    with pytest.raises(Unavailable):
        wire.result(in_flight)
    wire.when_available("put_node", node="after")
    assert [event["node"] for event in wire.events_through(3)] == ["before", "after"]
    assert "will be restarted from its journal" in daemon.log()


def test_events_that_a_worker_stored_but_never_reported_are_published(new_daemon):
    daemon = new_daemon()
    daemon.run_first_in_workers("""
        import os
        from makeway_daemon.store.sqlite_journal import SqliteJournal
        def append_and_die(self, batch, meta, append=SqliteJournal.append):
            append(self, batch, meta)
            if b"fatal" in batch.events:
                os._exit(1)
        SqliteJournal.append = append_and_die
    """)
    wire = daemon.start().connect()
    wire.call("subscribe")
    with pytest.raises(Unavailable):
        wire.call("put_node", node="fatal", request_id="once")
    assert wire.when_available("put_node", node="fatal", request_id="once") == {"seq": 1}
    assert wire.next_event()["node"] == "fatal"


def test_a_bug_in_a_round_is_loud_and_stays_in_its_partition(new_daemon):
    daemon = new_daemon(TWO)
    daemon.run_first_in_workers("""
        from makeway_daemon.core.scheduler import Scheduler
        advance = Scheduler.advance
        Scheduler.advance = lambda self, *rest: 1 / 0 if self.unfinished_jobs > 1 else advance(self, *rest)
    """)
    wire, workers = daemon.start().connect(), daemon.workers()
    wire.ask("first")
    with pytest.raises(Unavailable):
        wire.ask("second")
    assert [job["job"] for job in wire.when_available("list_jobs")["jobs"]] == ["first"]
    assert daemon.workers()["other"] == workers["other"]
    assert "ZeroDivisionError" in daemon.log()


def test_with_a_full_disk_nothing_is_acknowledged_that_was_not_stored(daemon):
    def limit_files(size):
        for pid in (daemon.process.pid, *daemon.workers().values()):
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    wire, acknowledged = daemon.connect(), 0
    limit_files(300_000)
    with pytest.raises(Unavailable, match="cannot use"):
        while True:
            wire.call("put_node", node=f"n{acknowledged}", labels={"filler": "x" * 4000})
            acknowledged += 1
    limit_files(resource.RLIM_INFINITY)
    wire.when_available("put_node", node="later")
    wire = daemon.restart().connect()
    assert wire.call("list_nodes")["total"] == acknowledged + 1 > 1
    with pytest.raises(NotFound):
        wire.call("get_node", node=f"n{acknowledged}")


def give_notice(wire):
    wire.call("subscribe")
    wire.call("put_node", node="n", resources={"cpu": 1})
    wire.ask("low", priority=10)
    wire.event(type="evaluation")
    wire.ask("high", priority=90)
    return wire.event(type="preemption")


def test_a_hold_and_its_grace_deadline_survive_a_crash(start_daemon):
    daemon = start_daemon({"partitions": {"default": {"grace": 1.5}}})
    plan = give_notice(daemon.connect())
    wire = daemon.restart().connect()
    wire.call("subscribe", after={"default": plan["seq"]}, types=["released", "preemption", "evaluation"])
    assert wire.event(type="released", job="low")["time"] >= plan["victims"][0]["deadline"]
    assert wire.event(job="high", state="running")["placed"][0]["node"] == "n"


@pytest.mark.parametrize(("step", "while_down"), [(-7200, False), (7200, True)])
def test_deadlines_move_with_a_step_of_the_wall_clock(new_daemon, step, while_down):
    daemon = new_daemon({"partitions": {"default": {"grace": 600}}})
    offset = daemon.folder / "offset"
    daemon.run_first_in_workers(f"""
        import os, time
        real = time.time
        time.time = lambda: real() + {step} * os.path.exists({str(offset)!r})
    """)
    plan = give_notice(daemon.start().connect())
    if while_down:
        daemon.kill()
    offset.touch()
    wire = (daemon.start() if while_down else daemon).connect()
    wire.call("subscribe", after={"default": plan["seq"]})
    assert wire.event(type="clock_stepped")["seconds"] == pytest.approx(step, abs=1)
    wire = daemon.restart().connect()
    (leaving,) = wire.call("get_job", job="low")["allocations"]
    assert leaving["deadline"] == pytest.approx(plan["victims"][0]["deadline"] + step, abs=1)


def test_time_down_does_not_count_towards_a_lease(daemon):
    daemon.connect().ask("leased", lease=2)
    daemon.kill()
    down_until = time.time()
    wire = daemon.start().connect()
    wire.call("subscribe", after={"default": 0})
    ended = wire.event(type="ended")
    assert ended["state"] == "cancelled" and ended["time"] >= down_until + 2
