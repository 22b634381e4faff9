"""The benchmark suite runs, at a tiny size, and writes its page. No figure is judged."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from benchmarks import packing, workloads

ROOT = Path(__file__).parent.parent
SAMPLE = ["bulk", "preempt", "victims", "isolation", "packing", "churn", "gang-same", "filtered", "full-cluster"]


def bench(*arguments):
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=os.environ | {"NOMAD": ""}, capture_output=True, text=True)


def test_a_tiny_run_is_saved_and_renews_the_page(tmp_path):
    saved, page = tmp_path / "results.json", shutil.copy(ROOT / "docs/performance.md", tmp_path)
    run = bench("--scale", 0.01, "--save", saved, *SAMPLE)
    assert run.returncode == 0, run.stderr
    figures = json.loads(saved.read_text())["figures"]
    assert list(figures) == SAMPLE
    assert figures["bulk"]["makeway"]["work"] == 500
    assert figures["victims"]["makeway"]["victims"] == figures["victims"]["makeway"]["fewest"]

    assert bench("--load", saved, "--page", page).stdout == run.stdout
    text = Path(page).read_text()
    assert all(section in text for section in run.stdout.strip().split("\n\n"))
    assert "makeway" in ElementTree.parse(tmp_path / "images/performance.svg").getroot().itertext()


def test_an_unknown_name_is_refused_with_the_choices():
    run = bench("bulky")
    assert run.returncode == 2
    assert "'bulky' is not a group or a measure: expected one of headline" in run.stderr


def test_the_baseline_takes_the_fullest_node_and_gpu_that_fit():
    machines = [(2, 8, 64), (1, 8, 64)]
    shares_first = [(600, 1, 1), (400, 1, 1), (2000, 1, 1)]
    assert packing.best_fit(machines, shares_first) == 3000
    assert packing.best_fit(machines, [(600, 1, 1)] * 4) == 1800
    assert packing.best_fit(machines, [(1000, 9, 1)]) == 0


def test_the_preempt_workload_starts_from_a_full_cluster():
    _, setup, _ = workloads.preempt(30)
    free = {params["node"]: params["resources"]["cpu"] for method, params in setup if method == "put_node"}
    for [task] in (params["tasks"] for method, params in setup if method == "ask"):
        for node in task["running_on"]:
            free[node] -= task["resources"]["cpu"]
    assert set(free.values()) == {0}
