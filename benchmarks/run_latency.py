"""From `makeway run` to its command's start, on an idle cluster. Run it as `python -m benchmarks.run_latency`."""

import argparse
import json
import statistics
import tempfile
import time
from contextlib import closing

from tests.support.agents import Lab
from tests.support.daemon import Daemon

TARGET_SECONDS = 0.4


def measure(runs: int = 20) -> dict[str, float]:
    """Seconds from the creation of the client's process: until the command reads the clock, and until the end."""
    starts, ends = [], []
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Daemon(folder)) as daemon,
        closing(Lab(daemon.start())) as lab,
    ):
        lab.agent()
        for _ in range(runs):
            began = time.time()
            starts.append(float(lab.makeway("run", "--", "date", "+%s.%N").stdout) - began)
            ends.append(time.time() - began)
    return {
        "start_median": round(statistics.median(starts), 3),
        "start_worst": round(max(starts), 3),
        "exit_median": round(statistics.median(ends), 3),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    figures = measure(parser.parse_args().runs)
    print(json.dumps(figures))
    raise SystemExit(figures["start_median"] > TARGET_SECONDS)
