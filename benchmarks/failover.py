"""Failover and throughput on a three-member etcd on loopback. Run it as `python -m benchmarks.failover`."""

import argparse
import json
import statistics
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager

import makeway
from benchmarks import workloads
from benchmarks.growth import scaled
from benchmarks.rig import Rig, config_of, running
from tests.support.daemon import Daemon
from tests.support.etcd import EtcdCluster, Site

NODES = 5_000
RUNS = 3


@contextmanager
def on_etcd(workload, daemons):
    with ExitStack() as stack:

        def new_daemon(config):
            return stack.enter_context(closing(Daemon(stack.enter_context(tempfile.TemporaryDirectory()), config)))

        etcd = stack.enter_context(EtcdCluster(stack.enter_context(tempfile.TemporaryDirectory())))
        site = Site(new_daemon, etcd.url(), config_of(workload.partition)).start(daemons)
        (rig := Rig(site.leader())).prepare(workload.setup)
        yield site, rig


def failover(scale=1):
    """From kill -9 of the leader until a client of both daemons has its next ask placed."""
    workload, seconds = workloads.mixed(scaled(NODES, scale)), []
    with on_etcd(workload, daemons=2) as (site, rig), makeway.Client(site.addresses) as client:
        rig.time_placing(workload.timed)
        for run in range(RUNS):
            allocations = client.get_metrics().summary.allocations
            leader, started = site.leader(), time.perf_counter()
            leader.kill()
            client.ask(f"after{run}", queue="team0", resources={"cpu": 0.25})
            assert client.get_job(f"after{run}").allocations
            seconds.append(time.perf_counter() - started)
            assert client.get_metrics().summary.allocations == allocations + 1
            leader.start()
            site.await_standbys()
    return {
        "allocations": len(workload.timed),
        "median_seconds": statistics.median(seconds),
        "max_seconds": max(seconds),
    }


def mixed_on_etcd(scale=1):
    """Placements a second, with the stores in turn. All of etcd shares this machine's cores and disk."""
    workload, rates = workloads.mixed(scaled(NODES, scale)), {"sqlite": [], "etcd": [], "etcd_with_standby": []}
    for _ in range(RUNS):
        with running(workload.setup, workload.partition) as rig:
            rates["sqlite"].append(rig.time_placing(workload.timed).rate)
        for name, daemons in (("etcd", 1), ("etcd_with_standby", 2)):
            with on_etcd(workload, daemons) as (_, rig):
                rates[name].append(rig.time_placing(workload.timed).rate)
    medians = {name: round(statistics.median(found)) for name, found in rates.items()}
    return medians | {f"{name}_share": round(medians[name] / medians["sqlite"], 2) for name in list(rates)[1:]}


CASES = {"failover": failover, "mixed_on_etcd": mixed_on_etcd}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    scale = parser.parse_args().scale
    for name, measure in CASES.items():
        print(json.dumps({name: measure(scale)}), flush=True)
