"""Daemons and members of etcd fail while a client works and `tail` follows. Nothing is lost, and nothing doubled."""

import itertools
import json
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

import makeway
from makeway_protocol.errors import NotLeader, Unavailable
from tests.support.crashes import CPUS, NODES, Audit
from tests.support.daemon import MAKEWAY, wait_until
from tests.support.etcd import freeze, thaw


class Load:
    def __init__(self, site, pool, tail_path):
        self.site, self.tail_path = site, tail_path
        self.asked, self.cancelled, self.rounds = set(), set(), 0
        self.stopping = Event()
        self.work = pool.submit(self._work)

    def _work(self):
        rng, names, open_jobs = random.Random(1), (f"j{number}" for number in itertools.count()), []
        with makeway.Client(self.site.addresses) as client:
            while not self.stopping.wait(0.01):
                task = makeway.Task(count=rng.randint(1, 3), resources={"cpu": rng.randint(1, 4)})
                # With must_be_new, a retry that acted again would be refused.
                asks = [
                    makeway.Ask(job, priority=rng.randrange(100), tasks=[task], must_be_new=True)
                    for job in itertools.islice(names, rng.choice((1, 10)))
                ]
                open_jobs += [ask.job for ask in asks]
                rng.shuffle(open_jobs)
                cancels, open_jobs = [makeway.Cancel(job) for job in open_jobs[50:]], open_jobs[:50]
                assert not [one for one in client.pipeline([*asks, *cancels]) if isinstance(one, Exception)]
                self.asked.update(ask.job for ask in asks)
                self.cancelled.update(cancel.job for cancel in cancels)
                self.rounds += 1

    def await_progress(self):
        goal = self.rounds + 10
        wait_until(lambda: self.rounds >= goal or (self.work.done() and self.work.result()), "more work to be done")

    def verify(self):
        self.await_progress()
        self.stopping.set()
        self.work.result()
        wire = self.site.leader().connect()

        def as_of_one_moment():
            nodes = wire.call_all([("get_node", {"node": f"n{number}"}) for number in range(NODES)])
            return nodes[0]["seq"] == nodes[-1]["seq"] and nodes

        seq = (nodes := wait_until(as_of_one_moment))[0]["seq"]
        wait_until(lambda: self.tail_path.read_bytes().count(b"\n") >= seq, "tail to catch up")
        tailed = [json.loads(line) for line in self.tail_path.read_text().splitlines()[:seq]]
        assert [event["seq"] for event in tailed] == list(range(1, seq + 1))
        stored, audit = wire.history()[:seq], Audit()
        assert [(one["time"], one["type"]) for one in tailed] == [(one["time"], one["type"]) for one in stored]
        for event in stored:
            audit.see(event)
        assert (audit.cpus.keys(), audit.ended) == (self.asked, self.cancelled)
        held = {(one["job"], one["index"]): one["allocation"] for node in nodes for one in node["allocations"]}
        assert held == audit.running


@pytest.fixture
def load(new_site, tmp_path):
    site = new_site({"partitions": {"default": {"grace": 0.05}}}).start(2)
    nodes = [("put_node", {"node": f"n{number}", "resources": {"cpu": CPUS}}) for number in range(NODES)]
    site.leader().connect().call_all(nodes)
    command = [*MAKEWAY, "tail", "--json", "--after=0", f"--address={site.addresses}"]
    with (tmp_path / "tail").open("wb") as output, ThreadPoolExecutor() as pool:
        tail = subprocess.Popen(command, stdout=output, env=site.daemons[0].environment)
        load = Load(site, pool, tmp_path / "tail")
        try:
            wait_until(lambda: load.tail_path.stat().st_size, "tail to start")
            load.await_progress()
            yield load
        finally:
            load.stopping.set()
            tail.kill()
            tail.wait()


def test_the_leader_is_killed(load):
    first = load.site.leader()
    first.kill()
    load.await_progress()
    second = load.site.leader()
    first.start()
    second.kill()
    load.verify()


def test_the_leader_is_stopped_past_its_lease_and_resumed(load):
    old = load.site.leader()
    [other] = [daemon for daemon in load.site.daemons if daemon is not old]
    wire = old.connect()
    wire.call("put_node", node="with-agent", resources={"disk": 1}, agent="*")
    freeze(old)
    # They wait in its socket, and are the first thing that it sees when it wakes.
    ask = wire.send("ask", job="stale", tasks=[{"resources": {"cpu": 1}}])
    others = [wire.send("heartbeat", node="with-agent"), wire.send("list_queues")]
    load.site.leader(among=[other])
    load.await_progress()
    thaw(old)
    for request in (ask, *others):
        with pytest.raises(Unavailable):
            wire.result(request)
    load.site.await_standbys()
    with pytest.raises(NotLeader) as refusal:
        wire.call("list_queues")
    assert refusal.value.details["leader"] == other.address
    load.verify()


def test_etcd_loses_a_member(load, etcd):
    etcd.kill(etcd.leader())
    load.await_progress()
    load.verify()


@pytest.fixture
def leased_job(new_site):
    """In a store of its own. Its lease is shorter than an outage."""
    with makeway.Client(new_site().add().start().address) as client:
        client.put_node("n1", resources={"cpu": 1})
        with client.job("leased", resources={"cpu": 1}, lease=4):
            yield lambda: client.get_job("leased")


def test_etcd_loses_its_quorum_and_regains_it(load, leased_job, etcd):
    etcd.kill(0)
    etcd.kill(1)
    for daemon in load.site.daemons:
        wire = daemon.connect()
        with pytest.raises(Unavailable):
            wire.ask("j0")
        wait_until(lambda wire=wire: wire.call("status").get("store_problem"))
        with pytest.raises(Unavailable, match="no quorum"):
            wire.call("list_queues")
    status = load.site.daemons[0].run("status")
    assert (status.returncode, "no quorum" in status.stdout) == (3, True)
    etcd.restore()
    load.verify()
    assert leased_job().state == "running"
