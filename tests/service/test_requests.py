"""The wire: replies, pipelining, and what a bad client costs."""

import contextlib
import socket

import msgpack
import pytest
from pynvim.msgpack_rpc import socket_session

from makeway_protocol import limits
from makeway_protocol.errors import Invalid, LimitExceeded, NotFound
from tests.support.daemon import wait_until


def asks(count, **fields):
    return [("ask", {"job": f"j{n}", "tasks": [{"resources": {"cpu": 1}}]} | fields) for n in range(count)]


def test_a_client_that_we_did_not_write_asks_and_gets_its_event(daemon):
    session = socket_session(daemon.address.removeprefix("unix:"))
    try:
        session.request("put_node", {"node": "n1", "resources": {"cpu": 4}})
        session.request("subscribe", {"types": ["evaluation"]})
        session.request("ask", {"job": "train", "tasks": [{"resources": {"cpu": 2}}]})
        while (notification := session.next_message()).name != "events":
            pass
    finally:
        session.close()
    assert (notification.args[0]["job"], notification.args[0]["placed"][0]["node"]) == ("train", "n1")


def test_pipelined_requests_take_effect_in_order(start_daemon):
    wire = start_daemon({"partitions": {"default": {}, "other": {}}}).connect()
    requests = []
    for (_, ask), partition in zip(asks(3000), ["default", "other"] * 1500, strict=True):
        job = {"job": ask["job"], "partition": partition}
        requests += [("ask", ask | job), ("cancel", job), ("get_job", job)]
    assert {job["state"] for job in wire.call_all(requests)[2::3]} == {"cancelled"}


def test_a_wrong_request_is_explained_and_the_connection_goes_on(daemon):
    wire = daemon.connect()
    for kind, message, method, params in [
        (Invalid, "did you mean 'put_node'", "put_nod", {}),
        (Invalid, "did you mean 'priority'", "ask", {"job": "j", "tasks": [{}], "priorty": 1}),
        (Invalid, r"tasks\[0\].count is 1000001", "ask", {"job": "j", "tasks": [{"count": 1_000_001}]}),
        (Invalid, "without control characters", "ask", {"job": "a\n\x1b[2Jb", "tasks": [{}]}),
        (Invalid, "partition is 7", "get_job", {"job": "j", "partition": 7}),
        (Invalid, "job is missing", "get_job", {}),
        (Invalid, "did you mean 'evaluation'", "subscribe", {"types": ["evalution"]}),
        (Invalid, "cannot be read", "put_node", {"node": "n", "taints": ["t"] * 2_000_000}),
        (NotFound, "did you mean 'default'", "get_job", {"job": "j", "partition": "defualt"}),
    ]:
        with pytest.raises(kind, match=message):
            wire.call(method, **params)
    assert [event["type"] for event in wire.history()] == ["configured"]


def test_params_may_be_left_out_and_notifications_are_ignored(daemon):
    wire = daemon.connect()
    messages = [[2, "hello", []], [0, 101, "list_queues"], [0, 102, "list_queues", []], [0, 103, "status", None]]
    wire.socket.sendall(b"".join(map(msgpack.packb, [*messages, [0, 104, "list_queues", [1, 2]]])))
    assert wire.result(101) == wire.result(102)
    assert wire.result(103)["partitions"][0]["healthy"]
    with pytest.raises(Invalid, match="expected a list that holds one map"):
        wire.result(104)


def test_no_depth_of_nesting_harms_the_partition(daemon):
    workers = daemon.workers()
    for depth in (20, 500, *range(940, 1030, 6), 100_000):
        with daemon.connect() as wire, pytest.raises((Invalid, ConnectionError)):
            wire.socket.sendall(b"\x94\x00\x01\xa3ask\x91\x82\xa3job\xa1j\xa5tasks" + b"\x91" * depth + b"\x00")
            wire.result(1)
    assert daemon.connect().ask("after")["seq"] == 1
    assert daemon.workers() == workers and "ERROR" not in daemon.log()


def test_garbage_costs_that_connection_only(daemon):
    good, stalled = daemon.connect(), daemon.connect()
    stalled.socket.sendall(msgpack.packb([0, 1, "status", [{}]])[:-1])
    too_long = msgpack.packb([0, 1, "ask", [{"job": "x" * limits.MESSAGE_BYTES}]])
    for garbage, code in [(b"\xc1", "invalid"), (b"GET / HTTP/1.1\r\n", "invalid"), (too_long, "limit")]:
        bad = daemon.connect()
        with contextlib.suppress(ConnectionError):
            bad.socket.sendall(garbage)
        assert [(method, reason[0]) for method, reason in bad.messages_until_closed()] == [("closing", code)]
    assert good.ask("fine")["seq"] == 1


def test_a_client_that_never_reads_is_held_back_and_loses_nothing(daemon):
    good, deaf = daemon.connect(), daemon.connect()
    good.call("put_node", node="n", labels={f"label{n}": "x" * 4000 for n in range(25)})
    request = msgpack.packb([0, 0, "get_node", [{"node": "n"}]])
    deaf.socket.sendall(request * 400)
    last = deaf.send("put_node", node="last")
    for _ in range(100):
        assert good.call("list_nodes", limit=0)["total"] == 1
    assert deaf.result(last)["seq"] == 2


def test_replies_still_come_after_the_client_has_closed_its_half(daemon):
    wire = daemon.connect()
    request_id = wire.send("put_node", node="n")
    wire.socket.shutdown(socket.SHUT_WR)
    assert wire.result(request_id) == {"seq": 1}


def test_one_user_cannot_take_every_connection(start_daemon):
    daemon = start_daemon({"daemon": {"max_user_connections": 2}})
    greedy, other = daemon.token("--user", "greedy"), daemon.token("--user", "other")
    first, _ = daemon.connect(token=greedy), daemon.connect(token=greedy)
    with pytest.raises(LimitExceeded, match="user greedy has 2 connections"):
        daemon.connect(token=greedy)
    assert daemon.connect(token=other).call("status")["you"]["user"] == "other"
    first.close()

    def connect_again():
        with contextlib.suppress(LimitExceeded):
            return daemon.connect(token=greedy)

    wait_until(connect_again)


def test_a_listing_of_a_busy_partition_is_as_of_its_seq(daemon):
    wire = daemon.connect()
    wire.call_all(asks(8000))
    wire.send("put_node", node="n", resources={"cpu": 8000})
    listing = wire.call("list_jobs")
    states = {event.get("job"): event.get("state") for event in wire.history()[: listing["seq"]]}
    assert [job["state"] for job in listing["jobs"]] == [states[f"j{n}"] for n in range(8000)]


def test_plans_and_long_listings_change_nothing(daemon):
    wire = daemon.connect()
    wire.call("put_node", node="n", resources={"cpu": 1500})
    wire.call_all(asks(1500))
    wire.call("why", job="j1499")
    listing = wire.call("list_jobs")
    assert [(job["job"], job["state"]) for job in listing["jobs"]] == [(f"j{n}", "running") for n in range(1500)]
    urgent = {"job": "urgent", "priority": 90, "tasks": [{"resources": {"cpu": 2}}]}
    others = [daemon.connect() for _ in range(5)]
    plans = [other.result(sent) for other, sent in [(other, other.send("plan", **urgent)) for other in others]]
    with pytest.raises(NotFound):
        wire.call("plan", queue="nowhere", **urgent)
    assert wire.call("subscribe")["latest"] == {"default": listing["seq"]}
    wire.call("ask", **urgent)
    victims = [victim["allocation"] for victim in wire.event(type="preemption")["victims"]]
    assert [[victim["allocation"] for victim in plan["victims"]] for plan in plans] == [victims] * 5
