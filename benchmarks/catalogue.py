"""Every measure, by group. A measure takes the scale, and returns figures that JSON can hold."""

from functools import partial
from importlib import import_module

from benchmarks import headline, packing, scheduling, serving, workloads
from benchmarks.growth import scaled


def _script(name):
    """Imported only when it runs, since some need more than makeway does, such as a browser."""
    return import_module(f"benchmarks.{name}")


GROUPS = {
    "headline": {
        "bulk": partial(headline.throughput, workloads.bulk),
        "mixed": partial(headline.throughput, workloads.mixed),
        "preempt": partial(headline.throughput, workloads.preempt),
        "latency": headline.latency,
        "victims": headline.victims,
    },
    "alone": {
        "isolation": headline.isolation,
        "parallel": headline.parallel,
        "commands": serving.command_milliseconds,
        "packing": packing.packing,
    },
    "nodes": scheduling.NODES,
    "scheduling": scheduling.CASES,
    "serving": serving.CASES,
    "optional": {
        "run_latency": lambda scale: _script("run_latency").measure(runs=scaled(20, scale)),
        "dashboard": lambda scale: _script("dashboard").measure(nodes=scaled(5000, scale), rounds=scaled(5, scale)),
        "week": lambda scale: _script("week").week(days=scaled(7, scale)),
        "failover": lambda scale: _script("failover").failover(scale),
        "mixed_on_etcd": lambda scale: _script("failover").mixed_on_etcd(scale),
    },
}
DEFAULT = [group for group in GROUPS if group != "optional"]
MEASURES = {name: measure for measures in GROUPS.values() for name, measure in measures.items()}
