"""Growth of what surrounds the scheduler: subscribers, agents, replay, the SDK, reads, snapshots and recovery."""

import json
import random
import resource
import selectors
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import trio

import makeway
from benchmarks import workloads
from benchmarks.growth import Case
from benchmarks.rig import Timing, config_of, running, settled
from benchmarks.workloads import ask, fill, node, nodes
from tests.support.daemon import MAKEWAY
from tests.support.wire import PATIENCE


def subscribers(count, filtered):
    """100 asks for each subscriber. Each follows a queue of its own, or everything."""
    queues = [f"team{number}" for number in range(count)]
    asks = [ask(f"j{number}", 1, 2, queue=queues[number % count]) for number in range(100 * count)]
    with running(nodes(4 * count), {"queues": {name: {} for name in queues}}) as rig, ThreadPoolExecutor() as pool:
        markers = {}
        for queue in queues:
            (wire := rig.daemon.connect()).call("subscribe", queue=queue if filtered else None)
            markers[wire.socket] = f"last of {queue if filtered else queues[-1]}.".encode()
        place = (line := rig.connect()).placer(asks)
        # An ask gives two events.
        with rig.stopwatch(2 * len(asks) * (1 if filtered else count)) as timing:
            reading = pool.submit(_drain_until, markers)
            place()
            line.run([ask(f"last of {queue}.", 1, 2, queue=queue) for queue in queues])
            reading.result()
    return timing


def _drain_until(markers):
    """Reads each socket until its marker has come. Decoding would time this program and not the daemon."""
    with selectors.DefaultSelector() as waiting:
        for socket in markers:
            waiting.register(socket, selectors.EVENT_READ, b"")
        while waiting.get_map():
            if not (ready := waiting.select(PATIENCE)):
                raise TimeoutError("a subscriber was sent nothing more")
            for socket, _, mask, tail in (key for key, _ in ready):
                if not (data := socket.recv(2**18)):
                    raise ConnectionError("the daemon dropped a subscriber")
                if markers[socket] in tail + data:
                    waiting.unregister(socket)
                else:
                    waiting.modify(socket, mask, (tail + data[-64:])[-64:])


def heartbeats(agents, rounds=20):
    """Each agent has a connection of its own, and all of them beat at once."""
    with running(nodes(agents, agent="*")) as rig:
        wires = [rig.daemon.connect() for _ in range(agents)]
        with rig.stopwatch(agents * rounds) as timing:
            for _ in range(rounds):
                sent = [wire.send("heartbeat", node=f"n{number}") for number, wire in enumerate(wires)]
                for wire, request in zip(wires, sent, strict=True):
                    wire.result(request)
    return timing


def replay(events):
    """The events are those of jobs that come and go."""
    with running(nodes(100)) as rig:
        line, wave = rig.connect(types=["configured"]), min(events // 4 + 1, 2000)
        while (latest := line.call("status")["partitions"][0]["seq"]) < events:
            jobs = [f"j{latest}.{number}" for number in range(wave)]
            line.run([*settled([ask(job, 1, 2) for job in jobs]), *(("finish", {"job": job}) for job in jobs)])
        rig.prepare([])
        timings = {}
        for name, options in (("as JSON", ["--json"]), ("as text", [])):
            with rig.stopwatch(latest) as timings[name]:
                _command(rig, "tail", "--all", "--no-follow", *options)
    return timings


def sdk(count):
    """`ask_many` sends N asks; `ask` sends a twentieth as many, each after the answer to the last."""
    resources, singles, timings = {"cpu": 1}, count // 20 + 1, {}

    def many(prefix):
        return [makeway.Ask(f"{prefix}{number}", [makeway.Task(resources=resources)]) for number in range(count)]

    async def asynchronously():
        async with makeway.AsyncClient(rig.daemon.address) as client:
            with rig.stopwatch(singles) as timings["async `ask`"]:
                for number in range(singles):
                    await client.ask(f"a{number}", resources=resources)
            with rig.stopwatch(count) as timings["async `ask_many`"]:
                await client.ask_many(many("b"))

    with running(nodes(count // 10 + 1)) as rig:
        with makeway.Client(rig.daemon.address) as client:
            with rig.stopwatch(singles) as timings["blocking `ask`"]:
                for number in range(singles):
                    client.ask(f"c{number}", resources=resources)
            with rig.stopwatch(count) as timings["blocking `ask_many`"]:
                client.ask_many(many("d"))
        rig.prepare([ask("between", 1, 1)])
        trio.run(asynchronously)
    return timings


def full_cluster(node_count, repeats=5):
    """Eight allocations a node, and a blocked job for each node."""
    waiting = [ask(f"waiting{number}", 16, 64, priority=5) for number in range(node_count)]
    setup = [*nodes(node_count), node("spare", cpu=8), *fill(node_count, random.Random(1)), *waiting]
    reads = {
        "`why`": ("why", {"job": f"waiting{node_count - 1}"}),
        "`plan` that preempts": ("plan", ask("urgent", 16, 64, priority=90)[1]),
        "`status`": ("status", {}),
    }
    timings = {}
    with running(setup) as rig:
        line = rig.connect(types=["evaluation"])
        for name, request in reads.items():
            with rig.stopwatch(repeats) as timings[name]:
                for _ in range(repeats):
                    line.run([request])
        with rig.stopwatch(repeats) as timings["the command `makeway jobs`"]:
            for _ in range(repeats):
                _command(rig, "jobs")
        timings["the slowest ask during a snapshot"] = _slowest_during_snapshot(rig, line)
        rig.daemon.kill()
        started = time.perf_counter()
        rig.daemon.start().connect().when_available("get_node", node="spare")
        timings["recovery after a kill"] = Timing(1, time.perf_counter() - started, *rig.cpu())
    return timings


def _slowest_during_snapshot(rig, line):
    # Only what a snapshot covers can be trimmed, so a short retention calls for one.
    rig.daemon.configure(config_of() | {"daemon": {"event_retention": 1}})
    line.run([("reload", {})])
    waits, begun, deadline = [], False, time.monotonic() + PATIENCE
    while (forked := rig.has_forks()) or not begun:
        assert time.monotonic() < deadline, "no snapshot was finished"
        begun |= forked
        waits.append(line.time_one(ask(f"probe{len(waits)}", 0.001, 0.001)))
        time.sleep(0.01)
    return Timing(1, max(waits), None, None)


def simulate(count):
    partition, setup, asks = workloads.mixed(count // 10 + 1)
    steps = [{"op": method, **params} for method, params in setup + asks]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "mixed.json")).write_text(json.dumps({"config": config_of(partition), "steps": steps}))
        started, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([*MAKEWAY, "simulate", path, "--json"], stdout=subprocess.DEVNULL, check=True)
        seconds, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    return Timing(len(asks), seconds, 0, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def command_milliseconds(scale):
    """From start to exit, the median of several runs."""

    def once(arguments):
        with rig.stopwatch(1) as timing:
            _command(rig, *arguments.split())
        return timing.seconds * 1000

    with running([*nodes(100), ask("job", 1, 1)]) as rig:
        # An installed makeway has its bytecode, even where the environment forbids writing any.
        rig.daemon.environment |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(rig.daemon.folder)}
        commands = ("status", "jobs", "why job")
        for name in commands:
            once(name)
        return {name: statistics.median(once(name) for _ in range(1 + round(14 * scale))) for name in commands}


def _command(rig, *arguments):
    rig.daemon.run(*arguments, capture_output=False, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)


CASES = {
    "subscribers": Case("N subscribers to everything", "event sent", 20, 200, partial(subscribers, filtered=False)),
    "filtered": Case("N subscribers to a queue each", "event sent", 20, 200, partial(subscribers, filtered=True)),
    "heartbeats": Case("N agents' heartbeats", "heartbeat", 100, 1000, heartbeats),
    "replay": Case("`makeway tail` of N events, {}", "event", 100_000, 1_000_000, replay),
    "sdk": Case("the SDK's {}", "ask", 2000, 20_000, sdk),
    "simulate": Case("`makeway simulate` of `mixed` with N jobs", "job", 5000, 50_000, simulate),
    "full-cluster": Case("N full nodes: {}", "call", 5000, 50_000, full_cluster),
}
