"""A simulated week of mixed GPU work: what reserving room gives large gangs, and what it costs.

Run it as `python -m benchmarks.week`. The work is made up, and the same for a given seed.
"""

import argparse
import json
import math
import random
import time
from typing import NamedTuple

from makeway_daemon.simulation.figures import waiting_of
from makeway_daemon.simulation.scenario import parse_scenario
from makeway_daemon.simulation.whatif import Variant, play

HOUR = 3600
DAY = 24 * HOUR
GPUS_PER_NODE = 8
TEAMS = ("language", "speech", "vision", "robotics")
TIME_LIMITS = (1, 2, 4, 8, 12, 24, 48)


class Kind(NamedTuple):
    name: str
    share: float
    """Of the GPU-hours asked for."""
    gpus: tuple[int, ...]
    members: tuple[int, ...]
    median_hours: float


KINDS = (
    Kind("small", 0.30, (1, 1, 1, 2), (1,), 0.75),
    Kind("medium", 0.30, (4, 4, 8), (1,), 2),
    Kind("gang", 0.15, (8,), (2, 4), 3),
    Kind("large", 0.25, (8,), (8, 16), 4),
)


def draw_job(rng, kind):
    """An ask without its name and time, and the GPU-seconds that it needs."""
    gpus, members = rng.choice(kind.gpus), rng.choice(kind.members)
    seconds = round(min(rng.lognormvariate(math.log(kind.median_hours * HOUR), 0.8), DAY))
    task = {"count": members, "resources": {"gpu": gpus, "cpu": 8 * gpus, "memory": f"{96 * gpus}Gi"}}
    ask = {"op": "ask", "queue": rng.choice(TEAMS), "tasks": [task | {"runs_for": seconds}]}
    if members > 1:
        ask["min_available"] = members
    # People ask for a round number well above what they need.
    wanted = seconds * rng.uniform(1.2, 2)
    ask["time_limit"] = next(hours * HOUR for hours in TIME_LIMITS if hours * HOUR >= wanted)
    return ask, gpus * members * seconds


def draw_arrival(rng, days):
    """Three times as many jobs arrive at the afternoon's peak as in the dead of night."""
    while True:
        at = rng.uniform(0, days * DAY)
        if rng.uniform(0, 3) < 2 + math.cos((at / HOUR - 15) * math.tau / 24):
            return round(at)


def make_steps(seed, nodes, load, days, time_limits):
    rng = random.Random(seed)
    resources = {"gpu": GPUS_PER_NODE, "cpu": 96, "memory": "1Ti"}
    steps = [{"op": "put_node", "node": f"n{number}", "resources": resources} for number in range(nodes)]
    for kind in KINDS:
        left = kind.share * load * nodes * GPUS_PER_NODE * days * DAY
        while left > 0:
            ask, needs = draw_job(rng, kind)
            if not time_limits:
                del ask["time_limit"]
            steps.append(ask | {"job": f"{kind.name}-{len(steps)}", "at": draw_arrival(rng, days)})
            left -= needs
    return steps


def week(seed=1, nodes=64, load=0.9, days=7, time_limits=True):
    """The figures with reservation "on" (the default settings) and "off". Waits are in hours."""
    steps, figures = make_steps(seed, nodes, load, days, time_limits), {}
    for name, settings in (("on", {}), ("off", {"reserve_after": "never"})):
        config = {"partitions": {"default": settings | {"queues": {team: {} for team in TEAMS}}}}
        started = time.process_time()
        result = play(Variant(name, parse_scenario({"config": config, "steps": steps, "until": days * DAY})))
        figures[name] = {
            "jobs": result.figures.jobs,
            "gpu_utilisation": round(result.figures.utilisation["gpu"], 4),
            "cpu_seconds": round(time.process_time() - started, 1),
        }
        for kind in KINDS:
            waiting = waiting_of([wait for wait in result.timeline.waits if wait.job.startswith(kind.name)])
            hours = {key: round(getattr(waiting, key) / HOUR, 2) for key in ("median", "p95", "longest")}
            figures[name][kind.name] = {"count": waiting.count, "never_started": waiting.never_started} | hours
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--nodes", type=int, default=64, help=f"of {GPUS_PER_NODE} GPUs each")
    parser.add_argument("--load", type=float, default=0.9, help="GPU-hours asked for, over those that there are")
    parser.add_argument("--days", type=int, default=7)
    parser.add_argument("--time-limits", action=argparse.BooleanOptionalAction, default=True)
    for reservation, figures in week(**vars(parser.parse_args())).items():
        print(json.dumps({"reservation": reservation} | figures))


if __name__ == "__main__":
    main()
