from pathlib import Path

import pytest

from makeway_daemon.simulation.engine import simulate
from makeway_daemon.simulation.scenario import parse_scenario
from makeway_protocol.describe import describe
from makeway_protocol.files import read_file

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("reason", ["reclaim", "required_node", "fair_share", "priority", "task_priority", "quota"])
def test_the_manual_shows_what_each_example_really_does(reason):
    scenario = parse_scenario(read_file(str(ROOT / f"examples/preemption/{reason}.toml")))
    lines = [describe(event) for events in simulate(scenario) for event in events if event.type == "preemption"]
    shown = (ROOT / "docs/preemption.md").read_text().split(f"### {reason}\n")[1].split("```")[1]
    assert lines == shown.strip().splitlines()
