"""Kills a real daemon under load, again and again. Run it as `python -m benchmarks.crash`."""

import argparse
import json
import tempfile
from contextlib import closing

from tests.support.crashes import CrashTest
from tests.support.daemon import Daemon

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, closing(Daemon(folder)) as daemon:
        print(json.dumps(CrashTest(daemon, options.seed).run(options.rounds)))
