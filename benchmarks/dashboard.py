"""The dashboard on a large cluster: how soon it is usable, and what having it open costs a mixed workload.

Run it as `python -m benchmarks.dashboard`. It needs chromium, which shares the machine with the daemon.
"""

import argparse
import json
import os
import random
import statistics
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

from tests.support.daemon import Daemon
from tests.support.web import HTTP, chromium

QUEUES = [f"q{number}" for number in range(10)]
PAGES = ["queues", "nodes", "node?node=n0", "jobs", "jobs?state=waiting", "job?job=j0", "evictions", "events"]
# Resolves once the page is drawn, with the time since its navigation began.
DRAWN = """() => new Promise(done => {
    const drawn = () => setTimeout(() => done(performance.now()));
    const look = () => document.querySelector("main section") ? drawn() : requestAnimationFrame(look);
    requestAnimationFrame(look);
})"""


def asks(nodes):
    """Ten one-instance jobs a node, in many shapes, which take about two thirds of the cores."""
    rng = random.Random(1)
    for number in range(10 * nodes):
        resources = {"cpu": rng.choice([0.25, 0.5, 1, 2, 3, 6]), "memory": rng.randint(1, 12) * 2**30}
        options = {"queue": rng.choice(QUEUES), "priority": rng.choice([30, 50, 70])}
        yield "ask", {"job": f"j{number}", "tasks": [{"resources": resources}], **options}


@contextmanager
def cluster(nodes):
    config = {"daemon": HTTP, "partitions": {"default": {"queues": {queue: {} for queue in QUEUES}}}}
    with tempfile.TemporaryDirectory() as folder, closing(Daemon(folder, config)) as daemon:
        wire, resources = daemon.start().connect(), {"cpu": 32, "memory": "128Gi", "gpu": 8}
        wire.call_all([("put_node", {"node": f"n{number}", "resources": resources}) for number in range(nodes)])
        yield daemon, wire


def cpu_seconds(daemon):
    pids = [daemon.process.pid, *daemon.workers().values()]
    fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(one[11]) + int(one[12]) for one in fields) / os.sysconf("SC_CLK_TCK")


def run_workload(daemon, wire, nodes):
    """Seconds until all is placed, by the clock and of the daemon's CPU."""
    requests = list(asks(nodes))
    began, cpu = time.perf_counter(), cpu_seconds(daemon)
    wire.call_all(requests)
    wire.call("why", job="j0")  # waits for the scheduling that is owed
    figures = time.perf_counter() - began, cpu_seconds(daemon) - cpu
    assert wire.call("get_metrics")["summary"]["allocations"] == len(requests)
    return figures


def load(page, url):
    """Milliseconds from the start of a fresh load until the page is drawn."""
    page.goto("about:blank")
    page.goto(url, wait_until="commit")
    return round(page.evaluate(DRAWN))


def time_to_usable(browser, nodes):
    with cluster(nodes) as (daemon, wire), browser.new_context() as context:
        page = context.new_page()
        run_workload(daemon, wire, nodes)
        figures = {"overview": load(page, wire.call("dashboard")["url"])}
        root = page.url
        return figures | {name: load(page, f"{root}#{name}") for name in PAGES}


def cost_while_open(browser, nodes, rounds):
    """Runs take turns, so that a drift of the machine falls on both kinds."""
    runs = {False: [], True: []}
    for watched in [False, True] * rounds:
        with cluster(nodes) as (daemon, wire), browser.new_context() as context:
            page = context.new_page()
            if watched:
                load(page, wire.call("dashboard")["url"])
            runs[watched].append(run_workload(daemon, wire, nodes))
    figures = {}
    for position, name in enumerate(["seconds", "daemon_cpu_seconds"]):
        closed, opened = (statistics.median(run[position] for run in runs[watched]) for watched in runs)
        figures[name] = {"closed": round(closed, 2), "open": round(opened, 2)}
        figures[name]["cost_percent"] = round(100 * (opened / closed - 1), 1)
    return figures


def measure(nodes=5_000, rounds=5):
    with chromium() as browser:
        usable = time_to_usable(browser, nodes)
        return {"nodes": nodes, "jobs": 10 * nodes, "usable_ms": usable} | cost_while_open(browser, nodes, rounds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5_000)
    parser.add_argument("--rounds", type=int, default=5)
    print(json.dumps(measure(**vars(parser.parse_args()))))
