"""Kills a real daemon under load at random moments, and checks that nothing is lost and nothing doubled."""

import contextlib
import os
import random
import signal
import threading
import time
from collections import Counter

import msgpack

from makeway_protocol.errors import Gap, Unavailable
from tests.support.daemon import is_running, wait_until

NODES, CPUS = 20, 8
# Small enough for snapshots and trimming to be under way when the kill comes.
CONFIG = {"daemon": {"event_retention_size": "1Mi"}, "partitions": {"default": {"grace": 0.05}}}


class Audit:
    """Follows the events, and asserts that each could have happened."""

    def __init__(self):
        self.digests = [None]
        self.cpus, self.running, self.finished, self.allocations = {}, {}, set(), set()
        self.used, self.ended = Counter(), set()

    @property
    def seq(self):
        return len(self.digests) - 1

    def see(self, event):
        digest = hash(msgpack.packb(event))
        if event["seq"] <= self.seq:
            assert self.digests[event["seq"]] == digest, f"a published event has changed: {event}"
            return
        assert event["seq"] == self.seq + 1, f"a gap before {event}"
        self.digests.append(digest)
        job = event.get("job")
        if event["type"] == "submitted":
            assert job not in self.cpus, f"{job} was submitted twice"
            self.cpus[job] = event["tasks"][0]["resources"]["cpu"]
        elif event["type"] == "released":
            assert self.running.pop((job, event["index"])) == event["allocation"]
            self.used[event["node"]] -= self.cpus[job]
            if not event["requeued"]:
                self.finished.add((job, event["index"]))
        elif event["type"] == "ended":
            self.ended.add(job)
        for placed in event.get("placed", ()):
            instance = job, placed["index"]
            assert instance not in self.running, f"{instance} was placed twice"
            assert instance not in self.finished and job not in self.ended, f"{instance} ran again after finishing"
            assert placed["allocation"] not in self.allocations, "an allocation's id was used again"
            self.allocations.add(placed["allocation"])
            self.running[instance] = placed["allocation"]
            self.used[placed["node"]] += self.cpus[job]
            assert self.used[placed["node"]] <= CPUS, f"{placed['node']} is overbooked"


class CrashTest:
    def __init__(self, daemon, seed):
        self.daemon, self.random, self.audit = daemon, random.Random(seed), Audit()
        self.unanswered, self.acknowledged, self.open_jobs = [], [], []
        self.counts = Counter()
        daemon.configure(CONFIG)
        nodes = [("put_node", {"node": f"n{number}", "resources": {"cpu": CPUS}}) for number in range(NODES)]
        daemon.start().connect().call_all(nodes)

    def run(self, rounds):
        for _ in range(rounds):
            with self._resume() as wire:
                self._load_until_killed(wire)
            wait_until(lambda: not any(map(is_running, self.workers)), "the workers to die with the daemon")
            self.daemon.restart()
        with self._resume() as wire:
            wire.call_all(self.unanswered)
            self._compare_with_state(wire)
        return dict(self.counts, rounds=rounds, events=self.audit.seq, placements=len(self.audit.allocations))

    def _resume(self):
        """Reads again what is still held of the last events seen, and checks every acknowledgement against them."""
        wire = self.daemon.connect()
        try:
            subscribed = wire.call("subscribe", after={"default": max(self.audit.seq - 200, 0)})
        except Gap:
            subscribed = wire.call("subscribe", after={"default": self.audit.seq})
        if subscribed["latest"] != subscribed["after"]:
            for event in wire.events_through(subscribed["latest"]["default"]):
                self.audit.see(event)
        for method, job in self.acknowledged:
            assert job in (self.audit.ended if method == "cancel" else self.audit.cpus), f"lost: {method} {job}"
        self.acknowledged.clear()
        return wire

    def _load_until_killed(self, wire):
        self.workers = list(self.daemon.workers().values())
        pid = self.daemon.process.pid
        targets = {"all": -pid, "front": pid, "worker": self.workers[0]}
        self.counts[f"killed_{(target := self.random.choice(list(targets)))}"] += 1
        killer = threading.Timer(self.random.uniform(0, 1.3), os.kill, [targets[target], signal.SIGKILL])
        killer.start()
        with contextlib.suppress(ConnectionError, Unavailable):
            while is_running(self.workers[0]):
                self.unanswered += [self._request() for _ in range(self.random.choice((1, 5, 100)))]
                for request_id in [wire.send(method, **params) for method, params in self.unanswered]:
                    wire.result(request_id)
                    method, params = self.unanswered.pop(0)
                    self.acknowledged.append((method, params["job"]))
                    self.counts["acknowledged"] += 1
        killer.join()
        self.counts["retried"] += len(self.unanswered)
        while wire.unread_events:
            self.audit.see(wire.unread_events.popleft())

    def _request(self):
        number = self.counts["requests"] = self.counts["requests"] + 1
        params = {"request_id": f"r{number}"}
        if len(self.open_jobs) < self.random.randrange(100):
            self.open_jobs.append(job := f"j{number}")
            task = {"count": self.random.randint(1, 4), "resources": {"cpu": self.random.randint(1, 4)}}
            # With must_be_new, a retry that acted again would be refused.
            fields = {"job": job, "priority": self.random.randrange(100), "tasks": [task], "must_be_new": True}
            return "ask", params | fields
        if self.open_jobs and self.random.random() < 0.3:
            return "release", params | {"job": self.random.choice(self.open_jobs), "index": 0, "finished": True}
        if self.open_jobs:
            return "cancel", params | {"job": self.open_jobs.pop(self.random.randrange(len(self.open_jobs)))}
        return self._request()

    def _compare_with_state(self, wire):
        def as_of_one_moment():
            nodes = wire.call_all([("get_node", {"node": f"n{number}"}) for number in range(NODES)])
            return nodes if nodes[0]["seq"] == nodes[-1]["seq"] else time.sleep(0.1)

        nodes = wait_until(as_of_one_moment)
        while self.audit.seq < nodes[0]["seq"]:
            self.audit.see(wire.next_event())
        held = {(one["job"], one["index"]): one["allocation"] for node in nodes for one in node["allocations"]}
        assert held == self.audit.running, "the recovered state differs from its events"
