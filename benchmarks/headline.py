"""The headline measures. Those that Nomad can take part in give figures for each of the two schedulers."""

import multiprocessing
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from benchmarks import nomad, workloads
from benchmarks.growth import scaled
from benchmarks.rig import Line, encode, running, settled
from benchmarks.workloads import Workload, in_partition, nodes, probe

NODES = 5000
NOMAD_SECONDS = 20
REPEATS = 3
"""A run of makeway's is over in a moment, so it is the median of several."""


class _Makeway:
    """Has the methods of `nomad.Server`."""

    def __init__(self, rig):
        self._rig, self._line = rig, rig.connect()
        self.peak_mib, self.time_one = rig.peak_mib, self._line.time_one

    @property
    def victims(self):
        return self._line.victims

    def time_placing(self, asks):
        return self._rig.time_placing(asks, self._line)


@contextmanager
def _makeway(workload):
    with running(workload.setup, workload.partition) as rig:
        yield _Makeway(rig)


def side_by_side(measure, workload, by, repeats=REPEATS):
    runs = []
    for _ in range(repeats):
        with _makeway(workload) as scheduler:
            runs.append(measure(scheduler, workload.timed))
    figures = {"makeway": sorted(runs, key=lambda run: run[by])[repeats // 2]}
    if nomad.find():
        with nomad.running(workload.setup, NOMAD_SECONDS) as scheduler:
            figures["nomad"] = measure(scheduler, workload.timed)
    return figures


def throughput(make_workload, scale):
    def measure(scheduler, asks):
        timing = scheduler.time_placing(asks)
        return {"per_second": timing.rate, "peak_mib": scheduler.peak_mib(), **vars(timing)}

    return side_by_side(measure, make_workload(scaled(NODES, scale)), "per_second")


def latency(scale):
    workload = Workload({}, nodes(scaled(NODES, scale)), [probe(number) for number in range(scaled(500, scale))])
    return side_by_side(_one_by_one, workload, "median_ms")


def victims(scale):
    def measure(scheduler, asks):
        for ask in asks:
            scheduler.time_one(ask)
        return {"victims": scheduler.victims, "fewest": fewest, "puzzles": len(asks)}

    workload, fewest = workloads.puzzles(scaled(100, scale))
    return side_by_side(measure, workload, "victims", repeats=1)


def _one_by_one(scheduler, asks):
    times = []
    for ask in asks:
        times.append(scheduler.time_one(ask) * 1000)
        time.sleep(0.002)  # so that each ask finds the scheduler idle
    times.sort()
    return {"median_ms": statistics.median(times), "p99_ms": times[int(len(times) * 0.99)], "asks": len(times)}


def isolation(scale):
    """Latency in one partition, for as long as another works through `preempt`."""
    partition, setup, asks = workloads.preempt(scaled(NODES, scale))
    setup = in_partition("quiet", nodes(scaled(500, scale))) + in_partition("busy", setup)
    with running(setup, partition, ("quiet", "busy")) as rig:
        busy, quiet = rig.connect(partition="busy"), rig.connect(partition="quiet")
        # A process, since a thread would take the interpreter's lock from the probes.
        storm = multiprocessing.get_context("fork").Process(target=busy.placer(in_partition("busy", asks)))

        def probes():
            for number in range(scaled(20_000, scale)):
                yield probe(number, partition="quiet", queue="batch")
                if not storm.is_alive():
                    return

        storm.start()
        figures = _one_by_one(quiet, probes())
        storm.join()
        assert storm.exitcode == 0, "the busy partition did not place its asks"
        return figures | {"peak_mib": rig.peak_mib()}


def parallel(scale):
    """`mixed` in one partition, and in two at once. There is no subscriber, whose decoding would need a core."""
    workload = workloads.mixed(scaled(NODES, scale))
    return {
        name: statistics.median(_rate_in(workload, partitions) for _ in range(REPEATS))
        for name, partitions in (("one", ["a"]), ("two", ["a", "b"]))
    }


def _rate_in(workload, names):
    setup = [request for name in names for request in in_partition(name, workload.setup)]
    with running(setup, workload.partition, names) as rig, ThreadPoolExecutor() as pool:
        lines = [Line(rig.daemon.connect()) for _ in names]
        data = [encode(settled(in_partition(name, workload.timed))) for name in names]
        with rig.stopwatch(len(workload.timed) * len(names)) as timing:
            list(pool.map(Line.exchange, lines, data, [len(workload.timed) + 1] * len(names)))
        for line, name in zip(lines, names, strict=True):
            assert not line.call("list_jobs", partition=name, waiting=True, limit=0)["total"], "not all were placed"
    return timing.rate
