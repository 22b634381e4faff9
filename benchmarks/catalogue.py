"""Every measure, by group. A measure takes the scale, and returns figures that JSON can hold."""

from functools import partial
from importlib import import_module

from benchmarks import headline, packing, scheduling, serving, workloads
from benchmarks.growth import scaled


def _script(module, function, **sizes):
    """It is imported only when it runs, since some need more than makeway does, such as a browser."""

    def measure(scale):
        arguments = {name: scaled(size, scale) for name, size in sizes.items()}
        return getattr(import_module(f"benchmarks.{module}"), function)(**arguments)

    return measure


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
        "run_latency": _script("run_latency", "measure", runs=20),
        "dashboard": _script("dashboard", "measure", nodes=5000, rounds=5),
        "week": _script("week", "week", days=7),
    },
}
DEFAULT = [group for group in GROUPS if group != "optional"]
MEASURES = {name: measure for measures in GROUPS.values() for name, measure in measures.items()}
