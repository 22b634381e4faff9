import pytest
import trio

from makeway_daemon.config import parse_config
from makeway_daemon.core.access import Caller
from makeway_daemon.service.cluster import Cluster
from makeway_daemon.service.following import follow
from makeway_daemon.store import open_store
from makeway_protocol.control import Subscribe
from makeway_protocol.errors import Forbidden, Gap
from makeway_protocol.requests import PutNode
from makeway_protocol.results import Done
from tests.support.daemon import wait_until

QUEUES = {"a.x": {"guaranteed": {"cpu": 2}}, "b": {}, "ab": {}}


def bulky_nodes(count):
    """Each makes an event of 40 kB."""
    labels = {f"label{n}": "x" * 4000 for n in range(10)}
    return [("put_node", {"node": f"n{n}", "labels": labels}) for n in range(count)]


def test_filters_match_every_role_both_live_and_in_a_replay(start_daemon):
    daemon = start_daemon({"partitions": {"default": {"grace": 0, "queues": QUEUES}}})
    filters = [{"job": "low"}, {"queue": "b"}, {"queue": "a"}, {"node": "n1"}, {"node": "n1", "types": ["released"]}]
    live = [daemon.connect() for _ in filters]
    for wire, wanted in zip(live, filters, strict=True):
        wire.call("subscribe", **wanted)
    wire = daemon.connect()
    wire.call("put_node", node="n1", resources={"cpu": 2})
    wire.call("put_node", node="n2")
    for job, queue, cpu in [("low", "b", 2), ("high", "a.x", 2), ("apart", "ab", 9)]:
        wire.ask(job, 1, {"cpu": cpu}, queue=queue)
        wire.call("why", job=job)
    replays = [wire.history(**wanted) for wanted in filters]
    told = [[(event["type"], event.get("job")) for event in events if not event.get("blocked")] for events in replays]
    placed, evicted = [("submitted", "low"), ("evaluation", "low")], [("preemption", "high"), ("released", "low")]
    assert told == [
        placed + evicted,
        placed + evicted,
        [("submitted", "high"), ("preemption", "high"), ("evaluation", "high")],
        [("node_put", None), ("evaluation", "low"), *evicted, ("evaluation", "high")],
        [("released", "low")],
    ]
    assert [one.events_through(replay[-1]["seq"]) for one, replay in zip(live, replays, strict=True)] == replays


def test_a_filtered_cursor_keeps_advancing(daemon):
    wire = daemon.connect()
    wire.call("subscribe", job="absent")
    seq = wire.call("put_node", node="n")["seq"] + 1
    assert wire.notification("cursor") == [{"default": seq}]
    assert not wire.unread_events


def test_a_subscriber_resumes_within_a_batch_after_a_crash(daemon):
    daemon.connect().call_all([("put_node", {"node": f"n{n}"}) for n in range(50)])
    before = daemon.connect().history()
    wire = daemon.restart().connect()
    wire.call("subscribe", after={"default": 20})
    events = wire.events_through(wire.call("put_node", node="new")["seq"] + 1)
    assert events[:-1] == before[20:]
    assert (events[-1]["seq"], events[-1]["node"]) == (len(before) + 1, "new")


def test_a_slow_subscriber_gets_everything_once(daemon):
    slow = daemon.connect()
    slow.call("subscribe")
    last = daemon.connect().call_all(bulky_nodes(200))[-1]["seq"] + 1
    assert [event["seq"] for event in slow.events_through(last)] == list(range(2, last + 1))
    daemon.connect().call("put_node", node="live again")
    assert slow.event(type="node_put")["node"] == "live again"


def test_past_the_retention_there_is_a_gap(start_daemon):
    daemon = start_daemon({"daemon": {"event_retention_size": "1Mi", "metrics_interval": "1h"}})
    slow, wire = daemon.connect(), daemon.connect()
    slow.call("subscribe")
    last = wire.call_all(bulky_nodes(200))[-1]["seq"] + 1
    wait_until(lambda: wire.call("status")["partitions"][0]["oldest_seq"] > last - 27)
    assert slow.notification("subscription_ended")[0] == "gap"
    assert [event["seq"] for event in slow.unread_events] == list(range(2, len(slow.unread_events) + 2))
    wire = daemon.restart().connect()
    for cursor in (last + 1, 1):
        with pytest.raises(Gap) as gap:
            wire.call("subscribe", after={"default": cursor})
    assert gap.value.details["partition"] == "default"
    wire.call("subscribe", after={"default": gap.value.details["oldest_seq"] - 1})
    assert wire.call("list_nodes", limit=0)["total"] == 200
    wire.call("put_node", node="one more")
    assert wire.next_event()["seq"] == gap.value.details["oldest_seq"]


def test_metrics_are_published_periodically(start_daemon):
    wire = start_daemon({"daemon": {"metrics_interval": 0.05}}).connect()
    wire.call("put_node", node="n", resources={"cpu": 4})
    wire.call("subscribe", types=["metrics"])
    summary = wire.next_event()["summary"]
    assert summary["capacity"] == {"cpu": 4} and sum(summary["commit_seconds"]["counts"]) >= 2


async def test_a_task_within_the_daemon_calls_and_follows(tmp_path):
    config = parse_config({"daemon": {"state_dir": str(tmp_path)}})
    async with trio.open_nursery() as nursery:
        cluster = Cluster(config, None, open_store(str(tmp_path)), nursery)
        await cluster.start()
        assert cluster.partitions["default"].healthy
        with pytest.raises(Forbidden):
            await cluster.call(PutNode("n"), Caller("user"), Done)
        async with follow(cluster, Subscribe(types=("node_put",)), Caller("user")) as following:
            done = await cluster.call(PutNode("n"), Caller("root", admin=True), Done)
            method, events = await anext(following)
        assert (method, [event["seq"] for event in events]) == ("events", [done.seq + 1])
        await cluster.stop()
