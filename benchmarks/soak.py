"""Jobs come and go, while memory and disk should level off. Run it as `python -m benchmarks.soak`."""

import argparse
import json
import re
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tests.support.daemon import Daemon

WAVE = 2_000
NODES = 500


def resident_mib(pid):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) // 1024


def wave(start):
    """Asks for a wave of jobs, and ends the wave before it."""
    for number in range(start, start + WAVE):
        task = {"resources": {"cpu": 1 + number % 4, "memory": f"{1 + number % 7}Gi"}}
        yield "ask", {"job": f"job{number}", "tasks": [task], "request_id": f"ask{number}"}
        if start:
            yield ("finish", "cancel")[number % 2], {"job": f"job{number - WAVE}"}


def soak(daemon, jobs):
    wire, began = daemon.start().connect(), time.monotonic()
    resources = {"cpu": 32, "memory": "128Gi"}
    wire.call_all([("put_node", {"node": f"n{number}", "resources": resources}) for number in range(NODES)])
    for done in range(WAVE, jobs + 1, WAVE):
        wire.call_all(wave(done - WAVE))
        if done % max(jobs // 10, WAVE) < WAVE:
            yield {
                "jobs": done,
                "seconds": round(time.monotonic() - began),
                "front_mib": resident_mib(daemon.process.pid),
                "worker_mib": resident_mib(daemon.workers()["default"]),
                "disk_mib": sum(path.stat().st_size for path in daemon.state_dir.rglob("*")) // 2**20,
            }
    daemon.kill()
    began = time.monotonic()
    daemon.start()
    yield {"restart_seconds": round(time.monotonic() - began, 1)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--retention-size", default="128Mi", help="below the default, so that the run reaches it")
    options = parser.parse_args()
    config = {"daemon": {"event_retention_size": options.retention_size}}
    with tempfile.TemporaryDirectory() as folder, closing(Daemon(folder, config)) as daemon:
        for figures in soak(daemon, options.jobs):
            print(json.dumps(figures), flush=True)
