"""How much of a cluster's GPUs gets allocated when more is asked for than there is, against plain best fit."""

import random

from benchmarks.growth import scaled
from benchmarks.rig import running, settled
from benchmarks.workloads import ask, node

LOAD = 1.3
# (GPUs, cores, GiB): weight
MACHINES = {(8, 96, 768): 5, (8, 64, 512): 2, (4, 48, 256): 2, (1, 16, 64): 1}
# (thousandths of a GPU, cores, GiB): weight. Notebooks and inference, training, and work that needs no GPU.
JOBS = {
    (150, 1, 4): 8,
    (300, 2, 12): 12,
    (400, 6, 24): 12,
    (550, 4, 32): 12,
    (700, 8, 48): 10,
    (1000, 6, 48): 14,
    (1000, 16, 96): 8,
    (2000, 16, 128): 6,
    (4000, 40, 256): 3,
    (8000, 64, 512): 1,
    (0, 8, 16): 8,
    (0, 24, 128): 4,
}


def draw(machine_count, seed):
    rng = random.Random(seed)
    machines, jobs = rng.choices(list(MACHINES), MACHINES.values(), k=machine_count), []
    left = LOAD * 1000 * sum(gpus for gpus, _, _ in machines)
    while left > 0:
        jobs += rng.choices(list(JOBS), JOBS.values())
        left -= jobs[-1][0]
    return machines, jobs


def best_fit(machines, jobs):
    """Thousandths allocated when each job takes the node with the least left over, and there the fullest GPU."""
    rooms, allocated = [{"gpus": [1000] * gpus, "cpu": cpu, "gib": gib} for gpus, cpu, gib in machines], 0
    most_gpus, most_cpu, _ = map(max, zip(*machines, strict=True))
    for thousandths, cpu, gib in jobs:
        share, devices = min(thousandths, 1000), -(-thousandths // 1000)
        fitting = [
            room
            for room in rooms
            if room["cpu"] >= cpu and room["gib"] >= gib and sum(free >= share for free in room["gpus"]) >= devices
        ]
        if fitting:
            room = min(fitting, key=lambda room: room["cpu"] / most_cpu + sum(room["gpus"]) / 1000 / most_gpus)
            for _, index in sorted((free, index) for index, free in enumerate(room["gpus"]) if free >= share)[:devices]:
                room["gpus"][index] -= share
            room["cpu"] -= cpu
            room["gib"] -= gib
            allocated += thousandths
    return allocated


def by_makeway(machines, jobs):
    setup = [node(f"n{number}", cpu, gib, gpus) for number, (gpus, cpu, gib) in enumerate(machines)]
    # Each job is settled before the next arrives, so that it knows no more of the future than best fit does.
    for number, (thousandths, cpu, gib) in enumerate(jobs):
        setup += settled([ask(f"j{number}", cpu, gib, thousandths / 1000)])
    with running(setup, {"preemption": False}) as rig:
        return sum(round(1000 * job["used"].get("gpu", 0)) for job in rig.connect().call("list_jobs")["jobs"])


def packing(scale, seed=1):
    machines, jobs = draw(scaled(500, scale), seed)
    one_percent = 10 * sum(gpus for gpus, _, _ in machines)
    shares = {"makeway": by_makeway(machines, jobs) / one_percent, "best_fit": best_fit(machines, jobs) / one_percent}
    return shares | {"nodes": len(machines), "jobs": len(jobs)}
