"""Measures makeway over real sockets with the journal on, beside Nomad if `nomad` is on PATH or named by $NOMAD."""

import argparse
import json
import os
import platform
import re
import resource
import signal
import sys
import time
import traceback
from pathlib import Path

from benchmarks import nomad, report
from benchmarks.catalogue import DEFAULT, GROUPS, MEASURES

QUICK = 0.1


def machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30),
        "python": platform.python_version(),
        "nomad": nomad.find() and nomad.version(),
    }


def run(names, scale):
    """One measure that fails does not cost the others. Returns the figures by name, and the names that failed."""
    figures, failed = {}, []
    for name in names:
        started = time.monotonic()
        try:
            figures[name] = MEASURES[name](scale)
        except Exception:
            traceback.print_exc()
            failed.append(name)
        print(f"{name}: {'failed after ' * (name in failed)}{time.monotonic() - started:.0f} s", file=sys.stderr)
    return figures, failed


def parse_options():
    groups = "\n".join(f"  {group}: {' '.join(measures)}" for group, measures in GROUPS.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog=f"groups, and their measures:\n{groups}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"groups or measures (default: {' '.join(DEFAULT)})")
    add("--scale", type=float, default=1.0, help="multiply every size by this")
    add("--quick", dest="scale", action="store_const", const=QUICK, help=f"a scale of {QUICK}")
    add("--load", type=Path, metavar="JSON", help="start from saved results, and run only what is named")
    add("--save", type=Path, metavar="JSON", help="write the results")
    add("--page", type=Path, metavar="MARKDOWN", help="renew the tables and the chart of docs/performance.md")
    options = parser.parse_args()
    if not 0.01 <= options.scale <= 10:
        parser.error(f"--scale is {options.scale}: expected 0.01 to 10")
    for name in options.names:
        if name not in GROUPS | MEASURES:
            parser.error(f"{name!r} is not a group or a measure: expected one of {', '.join(GROUPS | MEASURES)}")
    for path in (options.load, options.page):
        if path and not path.is_file():
            parser.error(f"{path} is not a file")
    options.results = {"machine": machine(), "scale": options.scale, "figures": {}}
    if options.load:
        options.results = json.loads(options.load.read_text())
    return options


def main():
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the daemons are stopped then too
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # for a connection an agent
    chosen, results = options.names or ([] if options.load else DEFAULT), options.results
    figures, failed = run([name for choice in chosen for name in GROUPS.get(choice, [choice])], results["scale"])
    results["figures"] |= figures
    if options.save:
        options.save.write_text(json.dumps(results, indent=1) + "\n")
    print("\n\n".join(report.sections(results).values()))
    if options.page:
        report.renew_page(options.page, results)
    return f"failed: {' '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
