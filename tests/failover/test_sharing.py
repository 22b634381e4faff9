"""What several daemons have in common: partitions, tokens and the config in force."""

import json

import pytest

import makeway
from makeway_protocol.errors import Conflict, NotLeader, Unauthenticated
from tests.support.daemon import wait_until
from tests.support.etcd import freeze
from tests.support.web import HTTP, fetch, origin, sign_in


def quota(cpus, *other_queues):
    return {
        "partitions": {"default": {"queues": {"team": {"max": {"cpu": cpus}}} | {name: {} for name in other_queues}}}
    }


def test_partitions_spread_and_clients_find_their_leaders(new_site):
    site = new_site({"partitions": {"a": {}, "b": {}}}).start(1)
    first, second = site.daemons[0], site.add().start()

    def leaders():
        return {one["partition"]: one.get("leader") for one in first.connect().call("status")["partitions"]}

    wait_until(lambda: set(leaders().values()) == {first.address, second.address}, "the partitions to spread")
    with makeway.Client(first.address) as client, client.events(all_partitions=True, types=["node_put"]) as events:
        for name in "ab":
            client.call(makeway.PutNode("n1", partition=name, resources={"cpu": 4}), dict)
            assert next(events).partition == name
    site.await_standbys()
    shown = second.run("status").stdout
    assert all(f"partition {name} (led by {address})" in shown for name, address in leaders().items())
    assert shown.count("0 of 4") == 2
    assert second.stop() == 0
    wait_until(lambda: set(leaders().values()) == {first.address}, "the partitions to come back")


def test_a_standby_knows_all_that_the_leader_has_acknowledged(new_site):
    leader, standby = new_site({"daemon": HTTP}).start(2).daemons
    wire, other = leader.connect(), standby.connect()
    for number in range(20):
        seq = wire.ask(f"j{number}")["seq"]
        assert other.call("subscribe", after={"default": seq + 1})["latest"]["default"] > seq
    summaries = [one.call("status")["partitions"][0]["summary"] for one in (wire, other)]
    assert summaries[0]["pending"] == summaries[1]["pending"] != {}
    with pytest.raises(NotLeader):
        other.call("read_output", node="n1", job="j0", allocation=1)
    assert fetch(f"{origin(standby)}/healthz").status == 200
    page = fetch(f"{origin(standby)}/view/job?job=j7", sign_in(other.call("dashboard")["url"]))
    assert (page.status, "j7" in page.text) == (200, True)


def test_an_old_file_never_brings_back_an_old_quota(new_site):
    site = new_site(quota(8, "spare")).start(2)
    first, second = site.daemons
    first.connect().call("put_node", node="n1", resources={"cpu": 8})
    first.connect().ask("idle", resources={"cpu": 100}, queue="spare")
    second.configure(site.on_etcd(quota(2)))
    with pytest.raises(Conflict, match="unfinished"):
        second.connect().call("reload")
    first.connect().call("cancel", job="idle")
    assert second.connect().call("reload", dry_run=True)["changes"]
    second.connect().call("reload")
    second.kill()
    first.restart()
    assert "differs from the file" in first.log()
    with makeway.Client(site.addresses) as client:
        client.ask("big", queue="team", count=8, resources={"cpu": 1})
        assert len(client.get_job("big").allocations) == 2
        assert "spare" not in [queue.queue for queue in client.list_queues().queues]


def test_a_reload_adds_and_removes_partitions_everywhere(new_site):
    site = new_site({"partitions": {"a": {}}}).start(2)
    first, second = site.daemons
    second.configure(site.on_etcd({"partitions": {"b": {}}}))
    second.connect().call("reload")
    assert [one["partition"] for one in first.connect().call("status")["partitions"]] == ["b"]
    with makeway.Client(first.address, partition="b") as client:
        client.ask("job", resources={"cpu": 1})
        assert client.get_job("job").state == "pending"


def test_tokens_are_the_same_everywhere(new_site, monkeypatch):
    site = new_site({"daemon": {"listen": ["tcp:127.0.0.1:0"]}}).start(2)
    leader, standby = site.daemons
    token = standby.token("--user", "guest")
    with makeway.Client(standby.listening("tcp"), token=token) as client:
        client.ask("job", resources={"cpu": 1})
        assert client.get_job("job").user == "guest"
    for name in ("MAKEWAY_TOKEN", "MAKEWAY_TOKEN_FILE"):
        monkeypatch.delenv(name, raising=False)
    with makeway.Client(standby.address) as client, pytest.raises(Unauthenticated, match="needs a token"):
        client.get_job("job")
    wire = leader.connect(leader.listening("tcp"), token)
    [listed] = json.loads(leader.run("token", "list", "--json").stdout)
    standby.run("token", "revoke", listed["id"], check=True)
    assert wire.notification("closing")[0] == "unauthenticated"


def test_a_failover_counts_towards_no_deadline_whatever_the_clocks_say(new_site):
    site = new_site({"daemon": {"metrics_interval": 0.1, "node_timeout": 1.5}}).start(1)
    leader, ahead = site.daemons[0], site.add()
    ahead.run_first_in_workers("""
        import pathlib, time
        from makeway_daemon.service.worker import clock
        wall = time.time
        time.time, clock._BOOT_ID = lambda: wall() + 3600, pathlib.Path(__file__)
    """)
    ahead.start()
    watcher = ahead.connect()
    watcher.call("subscribe")
    for _ in range(5):
        watcher.event(type="metrics")
    with makeway.Client(site.addresses) as client:
        client.put_node("n1", resources={"cpu": 2}, agent="*")
        client.ask("job", resources={"cpu": 1}, lease=1.5, time_limit=600)
        before = client.get_job("job").allocations
        freeze(leader)
        site.leader(among=[ahead])
        wire = ahead.connect()
        wire.call("heartbeat", node="n1")
        job = wire.call("get_job", job="job")
        assert (job["state"], job["allocations"][0]["allocation"]) == ("running", before[0].allocation)
        assert watcher.event(type="clock_stepped")["seconds"] == pytest.approx(3600, abs=1)
